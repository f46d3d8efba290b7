"""Parametric families, one in each module. Each declares its formulas and its SciPy and torch equivalents."""
