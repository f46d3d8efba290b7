"""Numba kernels for measures between rows of weights."""
