"""Compiled kernels for contingency tables."""
