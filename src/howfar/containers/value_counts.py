"""Frequency of each distinct value of a column."""

import polars as pl

# The streaming engine is several times as fast, but takes a millisecond to start.
_STREAMING_THRESHOLD = 100_000


def count_values(column: pl.Series) -> pl.DataFrame:
    """Return the distinct values, under the name of `column`, and their `count`, in unspecified order."""
    if len(column) < _STREAMING_THRESHOLD:
        return column.value_counts()
    return column.to_frame().lazy().group_by(column.name).len("count").collect(engine="streaming")
