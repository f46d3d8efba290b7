"""Confidence intervals of the geometric distances, and the equivalence test that follows from them."""
