"""Permutations and cross-fitting."""
