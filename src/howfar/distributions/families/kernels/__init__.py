"""Numba kernels of the parametric families."""
