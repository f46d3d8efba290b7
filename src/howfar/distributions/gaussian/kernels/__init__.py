"""Numba kernels of the multivariate normal distribution."""
