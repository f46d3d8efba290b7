"""`tolerance=`: numbers within a relative difference of each other become one value.

A fixed grid would separate close values at each of its edges, so the values of all tables are clustered.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from howfar.tables.schema.kernels.precision import find_cluster_starts
from howfar.tables.schema.statistics import merge_all, sort_distinct

# Dense values would chain into a single cluster, so none is wider than this many tolerances.
_MAX_CLUSTER_WIDTH = 3


def _truncate_bits(values: np.ndarray, bit_count: int) -> np.ndarray:
    """Clear the `bit_count` low bits of 64-bit floats or integers, which preserves their order."""
    shift = np.uint64(bit_count)
    return (values.view(np.uint64) >> shift << shift).view(values.dtype)


@dataclass(frozen=True, eq=False)
class DistinctValues:
    """The sorted distinct values of a column, without as many low bits as it takes to fit `max_count`."""

    values: np.ndarray
    max_count: int
    dropped_bits: int = 0

    @classmethod
    def from_values(cls, values: np.ndarray, max_count: int, dropped_bits: int = 0) -> "DistinctValues":
        """Summarize int64, uint64 or float64 `values`, of which at least `dropped_bits` are dropped."""
        values = sort_distinct(_truncate_bits(values, dropped_bits))
        while len(values) > max_count:
            dropped_bits += 1
            values = sort_distinct(_truncate_bits(values, dropped_bits))
        return cls(values, max_count, dropped_bits)

    def __or__(self, other: "DistinctValues") -> "DistinctValues":
        values = np.concatenate([self.values, other.values])
        return DistinctValues.from_values(values, self.max_count, max(self.dropped_bits, other.dropped_bits))


@dataclass(frozen=True, eq=False)
class ValueClusters:
    """A partition of a column's numbers into intervals, each of which is replaced by its median member."""

    starts: np.ndarray
    representatives: np.ndarray
    dropped_bits: int

    @classmethod
    def from_tables(cls, tables: Sequence[DistinctValues], tolerance: float) -> "ValueClusters | None":
        """Cluster the values of all `tables`; or return None if no two are within `tolerance`."""
        distinct = merge_all(tables)
        floats = distinct.values.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.diff(floats) / np.maximum(np.abs(floats[1:]), np.abs(floats[:-1]))
        # A gap of exactly `tolerance` may be computed as slightly more.
        starts = np.flatnonzero(
            find_cluster_starts(gaps, tolerance * (1 + 1e-9), _MAX_CLUSTER_WIDTH * tolerance)
        )
        if len(starts) >= len(floats):
            return None
        medians = (starts + np.append(starts[1:], len(floats)) - 1) // 2
        return cls(distinct.values[starts], distinct.values[medians], distinct.dropped_bits)

    def replace_values(self, column: pl.Series) -> pl.Series:
        """Return the representative of each value."""
        values = _truncate_bits(column.fill_null(0).to_numpy(), self.dropped_bits)
        indices = np.maximum(self.starts.searchsorted(values, "right") - 1, 0)
        return pl.Series(self.representatives[indices]).zip_with(column.is_not_null(), column)
