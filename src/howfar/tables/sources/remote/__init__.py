"""Objects at http://, https:// and s3:// URLs, which fsspec copies to a temporary directory."""
