"""Numba kernels for distances between points. They do not validate their input."""
