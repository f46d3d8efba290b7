"""Numba kernels of the transport solvers. They do not validate their input."""
