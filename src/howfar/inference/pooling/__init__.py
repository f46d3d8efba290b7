"""Conversion of several samples to one matrix of matched columns."""
