"""Which values could identify a person. They are counted, but quoted only with `show_values=True`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from howfar.containers.tokenizer import EMAIL_PATTERN

REDACTED = "(redacted)"
"""Stands for an identifying value in any output."""

MIN_QUOTED_ROW_COUNT = 10
MAX_ORDINARY_DISTINCT_COUNT = 200


def is_rare_value(row_counts: np.ndarray, distinct_count: float | np.ndarray) -> np.ndarray:
    """Return whether a value in `row_counts` rows is too rare to quote, given the column's cardinality."""
    return (row_counts < MIN_QUOTED_ROW_COUNT) & (distinct_count > MAX_ORDINARY_DISTINCT_COUNT)


def find_identifying_values(
    values: pl.Series | Sequence[str],
    row_counts: np.ndarray | Sequence[float],
    distinct_count: float,
    *,
    is_key: bool = False,
) -> np.ndarray:
    """Return a Boolean mask of the `values` that could identify a person.

    Parameters
    ----------
    values : strings, shape (n,)
    row_counts : shape (n,)
        The number of rows that hold each value, in all tables together.
    distinct_count
        The number of distinct values in the column; `math.inf` for the words of free text.
    is_key
        Whether the column is a key, all of whose values are identifying.
    """
    is_identifying = is_rare_value(np.asarray(row_counts), distinct_count) | is_key
    labels = pl.Series(values, dtype=pl.String)
    # Python scans a few labels in less time than Polars takes to start a query.
    if len(labels) <= MAX_ORDINARY_DISTINCT_COUNT and "@" not in "".join(labels.to_list()):
        return is_identifying
    return is_identifying | labels.str.contains(EMAIL_PATTERN).to_numpy()
