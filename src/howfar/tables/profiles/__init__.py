"""Summaries of complete tables."""
