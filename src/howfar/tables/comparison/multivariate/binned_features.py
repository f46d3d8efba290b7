"""Binned features of the pooled rows, for the searches for correlation changes and rules.

The bins do not depend on the sample labels, so tests on the binned rows keep their type I error rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.models.binning import compute_bin_codes, compute_bin_edges
from howfar.tables.accumulators.passes import map_threads_if_large
from howfar.tables.column_types.features import Feature, count_common_values
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.schema.plans import ColumnSchema

NULL_BIN = 0
"""The bin of null values. The other bins start at 1."""
RARE_BIN = 255
"""The bin of all categories other than the most common ones."""

# The rule search tries every range of bins, so beyond this count every three adjacent bins are merged.
_MAX_ORDERED_BIN_COUNT = 85


@dataclass(frozen=True)
class BinnedFeature:
    """The bin index of a feature in every row."""

    feature: Feature
    codes: np.ndarray
    bin_count: int
    """Excluding `NULL_BIN` and `RARE_BIN`."""
    levels: Sequence[Any] = ()
    """`levels[i]` is the category of bin i + 1."""


class PooledRows:
    """The typed rows of two samples, those of `a` first, and the binned features of `columns`."""

    def __init__(
        self, a: pl.DataFrame, b: pl.DataFrame, columns: Sequence[ColumnSchema], show_values: bool = False
    ) -> None:
        self.a, self.b = a, b
        self.rows = pl.concat([a, b])
        self.features = extract_features(self.rows, columns, show_values)

        def bin_feature(feature: Feature) -> BinnedFeature:
            values = feature.extract_values(self.rows)
            if feature.is_ordered:
                return _bin_ordered_values(feature, values)
            return _bin_categories(feature, values, show_values)

        binned = map_threads_if_large(bin_feature, self.features, [a.height, b.height])
        self.binned_features = [one for one in binned if one.codes.min() != one.codes.max()]


def count_features(columns: Sequence[ColumnSchema]) -> int:
    """Return the approximate number of features of `columns`, before any row is read."""
    return sum(get_column_type(column).max_row_feature_count for column in columns)


def extract_features(
    rows: pl.DataFrame, columns: Sequence[ColumnSchema], show_values: bool = False
) -> list[Feature]:
    return [
        feature
        for column in columns
        for feature in get_column_type(column).extract_features(column, rows, show_values)
    ]


def _bin_categories(feature: Feature, values: pl.Series, show_values: bool) -> BinnedFeature:
    labels = values.cast(pl.String)
    counts, distinct_count = count_common_values(labels, RARE_BIN - 1)
    indices = labels.cast(pl.Enum(list(counts)), strict=False).to_physical().to_numpy()
    codes = np.nan_to_num(indices + 1, nan=RARE_BIN).astype(np.uint8)
    codes[values.is_null().to_numpy()] = NULL_BIN
    if values.dtype == pl.Boolean:
        return BinnedFeature(feature, codes, len(counts), [label == "true" for label in counts])
    if not show_values:
        feature = feature.redact_values(counts, distinct_count, get_column_type(feature.schema).is_key)
    return BinnedFeature(feature, codes, len(counts), list(counts))


def _bin_ordered_values(feature: Feature, values: pl.Series) -> BinnedFeature:
    numbers = values.to_numpy()
    codes = compute_bin_codes(numbers, compute_bin_edges(numbers))
    if codes.max() > _MAX_ORDERED_BIN_COUNT:
        codes = ((np.arange(RARE_BIN + 1) + 2) // 3).astype(np.uint8).take(codes)
    return BinnedFeature(feature, codes, int(codes.max()))
