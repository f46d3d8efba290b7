"""Compiled binning, shared by the tree models."""
