"""Readers that present a file, directory or frame as a `SourceTable`: named columns in chunks of rows."""
