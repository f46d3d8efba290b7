"""Mergeable summaries of chunks of rows, and the passes that compute them."""
