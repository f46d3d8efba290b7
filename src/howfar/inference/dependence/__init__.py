"""Dependence between paired columns: tests of conditional independence, and mutual information."""
