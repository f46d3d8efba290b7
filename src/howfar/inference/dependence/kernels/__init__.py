"""Numba kernels of the nearest-neighbor estimator."""
