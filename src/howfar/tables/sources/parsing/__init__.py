"""Parsers for the formats in which people and programs write numbers, dates and strings."""
