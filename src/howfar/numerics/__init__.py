"""Numerically stable formulas that run in kernels and on floats, arrays and tensors."""
