"""Compiled loops over the memory of containers."""
