"""Numba kernels for tiles of a distance matrix."""
