"""The analysis of whole rows: the joint test, changed correlations and segment rules."""
