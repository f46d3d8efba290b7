"""Numba kernels for joint tables. They do not validate their input."""
