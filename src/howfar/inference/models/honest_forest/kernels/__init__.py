"""Compiled loops of the honest forest."""
