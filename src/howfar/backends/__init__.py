"""The array libraries: NumPy, torch and JAX. No other package tests which one an array belongs to."""
