"""Compiled loops of the hypothesis tests."""
