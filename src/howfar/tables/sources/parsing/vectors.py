"""Lists of numbers as vectors, from a list column or from text such as [0.1, -2e-3] or [0.1 -0.002]."""

import numpy as np
import polars as pl

from howfar.containers.dtypes import is_numeric_list
from howfar.containers.string_views import iterate_string_views

_VIEW_THRESHOLD = 5000


def may_hold_vectors(column: pl.Series) -> bool:
    """Return whether `column` holds lists of numbers, or any text that starts as one does."""
    if column.dtype != pl.String:
        return is_numeric_list(column.dtype)
    # Most columns are ruled out without the cost of a Polars query.
    if len(column) < _VIEW_THRESHOLD * column.n_chunks():
        is_possible = str(column.min())[:1] <= "[" <= str(column.max())
    else:
        # The fifth byte of a view is the first of its string.
        first_bytes = (views.views.view(np.uint8)[:, 4] for _, views in iterate_string_views(column))
        is_possible = any((own == ord("[")).any() for own in first_bytes)
    return is_possible and bool(column.str.starts_with("[").any())


def parse_vectors(column: pl.Series) -> pl.Series:
    """Return a list column, with null for each value that is not a list of numbers."""
    if is_numeric_list(column.dtype):
        return column
    texts = column.cast(pl.String)
    is_bracketed = texts.str.starts_with("[") & texts.str.ends_with("]")
    texts = (
        texts.str.slice(1).str.strip_suffix("]").str.strip_chars().set(~is_bracketed.fill_null(False), None)
    )
    if (texts.str.contains(r"\s") & ~texts.str.contains(",", literal=True)).any():
        texts = texts.str.replace_all(r"\s*,\s*|\s+", ",")
    texts = texts.str.replace_many([" ", "null", "None"], ["", "nan", "nan"])
    vectors = texts.str.split(",").cast(pl.List(pl.Float64), strict=False)
    is_invalid = vectors.list.len() != vectors.list.drop_nulls().list.len()
    return (
        pl.select(pl.when(texts == "").then(pl.lit([], vectors.dtype)).when(~is_invalid).then(vectors))
        .to_series()
        .alias(column.name)
    )
