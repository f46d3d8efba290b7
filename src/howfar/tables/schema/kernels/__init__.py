"""Compiled loops of type inference."""
