"""Two-sample tests and distances that need only counts, not rows."""
