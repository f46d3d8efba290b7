"""The public measures."""
