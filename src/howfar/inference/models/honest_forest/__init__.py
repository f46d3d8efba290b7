"""The honest random forest."""
