"""Hypothesis tests and estimators that work on samples."""
