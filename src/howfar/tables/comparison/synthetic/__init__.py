"""Synthetic tables: fidelity, coverage and memorization, and tables that are copies."""
