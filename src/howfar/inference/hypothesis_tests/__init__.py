"""Tests of the null hypothesis that samples share one distribution."""
