"""Distances between points, independent of any distribution type."""
