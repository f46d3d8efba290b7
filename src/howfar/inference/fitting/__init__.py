"""Goodness of fit of a family with estimated parameters."""
