"""Distribution types, the dispatch of formulas between them, and adapters for SciPy and torch."""
