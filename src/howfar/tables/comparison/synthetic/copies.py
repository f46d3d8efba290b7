"""Whether table B is largely a copy of table A, when there is no holdout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from howfar.tables.column_types.features import Feature
from howfar.tables.comparison.synthetic.row_points import (
    compute_distance_ratios,
    encode_rows,
    find_distinct_rows,
    find_neighbors,
)

_MIN_COPIED_FRACTION, _MIN_LOWER_BOUND = 0.5, 0.3
_MIN_ROW_COUNT, _QUERY_COUNT = 30, 256
_MAX_MATCH_RATIO = 0.4
# With a smaller sample of A, too few copies have their original in it.
_MIN_SAMPLING_RATE = 0.1


def find_exact_copy(shared_rows: dict[str, Any], b_row_count: int) -> dict[str, Any] | None:
    """Return the report's `copy` if most rows of B are in A, with or without their keys."""
    counts = [
        one["rows"][1] for one in (shared_rows, shared_rows["apart_from_ids"]) if one and not one["by_chance"]
    ]
    fraction = max(counts, default=0) / b_row_count
    return {"fraction": fraction, "exact": True} if fraction >= _MIN_COPIED_FRACTION else None


def find_near_copy(
    a: pl.DataFrame, b: pl.DataFrame, features: Sequence[Feature], a_row_count: int
) -> dict[str, Any] | None:
    """Return the report's `copy` if most rows of B are far nearer to a row of A than A's are to each other.

    `a` and `b` are shuffled samples, and A has `a_row_count` rows.
    """
    sampling_rate, b = a.height / a_row_count, b.head(_QUERY_COUNT)
    if min(a.height, b.height) < _MIN_ROW_COUNT or sampling_rate < _MIN_SAMPLING_RATE:
        return None
    distinct, inverse = find_distinct_rows(a)
    if len(distinct) < _MIN_ROW_COUNT:
        return None
    points = encode_rows(pl.concat([a, b]), features)
    references = points[distinct]
    rate = np.mean(
        compute_distance_ratios(find_neighbors(points[a.height :], references, 2).distances)
        <= _MAX_MATCH_RATIO
    )
    if rate < _MIN_COPIED_FRACTION * sampling_rate:
        return None
    # The control: A's own rows, each without itself.
    own = inverse[:_QUERY_COUNT]
    ratios = compute_distance_ratios(find_neighbors(references[own], references, 3).distances[:, 1:])
    control_rate = np.mean((ratios <= _MAX_MATCH_RATIO) | (np.bincount(inverse)[own] > 1))
    error = math.sqrt((rate * (1 - rate) + 0.02) / b.height + control_rate * (1 - control_rate) / len(own))
    excess, max_excess = rate - control_rate, sampling_rate * (1 - control_rate)
    if excess < _MIN_COPIED_FRACTION * max_excess or excess - 4 * error < _MIN_LOWER_BOUND * max_excess:
        return None
    return {"fraction": min(float(excess / max_excess), 1.0), "exact": False}
