"""Comparison of tables: reading, type inference, summaries, tests and reports."""
