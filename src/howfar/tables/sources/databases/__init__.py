"""SQL databases. A query runs once, read-only, and its rows are streamed to a temporary file."""
