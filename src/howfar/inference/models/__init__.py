"""Classifiers that discriminate between samples."""
