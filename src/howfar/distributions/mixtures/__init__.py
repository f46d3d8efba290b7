"""Finite mixtures of distributions."""
