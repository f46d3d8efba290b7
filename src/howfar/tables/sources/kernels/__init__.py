"""Compiled scans of delimited text."""
