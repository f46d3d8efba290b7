"""The categorical distribution, and measures between rows of weights on NumPy arrays and tensors."""
