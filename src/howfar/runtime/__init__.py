"""Kernel compilation and caching, threads, progress reporting, errors and optional dependencies."""
