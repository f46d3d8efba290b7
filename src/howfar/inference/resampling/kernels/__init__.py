"""Compiled generation of permutations."""
