"""Optimal transport: univariate, exact, entropic and sliced."""
