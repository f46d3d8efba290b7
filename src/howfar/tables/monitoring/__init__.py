"""Batches checked against the batches before them."""
