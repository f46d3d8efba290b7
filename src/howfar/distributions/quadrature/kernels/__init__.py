"""Numba kernels of quadrature."""
