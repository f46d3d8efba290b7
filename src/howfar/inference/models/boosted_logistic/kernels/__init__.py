"""Compiled loops of the logistic regression and the boosted trees."""
