"""`compare` and its `Report`: the per-column tests, the verdict, the thresholds and the groups."""
