"""Comparison of two samples of embedding vectors."""
