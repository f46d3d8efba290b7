"""Numba kernels of the segment search."""
