"""Estimators of distances from samples."""
