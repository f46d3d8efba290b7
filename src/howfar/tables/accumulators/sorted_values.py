"""The sorted values of an ordered column in one sample, and their counts on a common grid."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from howfar.geometry.kernels.univariate import (
    compute_plan_distance,
    compute_sorted_ks,
    compute_sorted_wasserstein,
)

_TOTAL_EDGE_COUNT = 1024
_MIN_EDGE_COUNT = 16
_MAX_INTERPRETED_ROW_COUNT = 300_000
# After scaling by this, the difference of any two floats times any count is finite.
_OVERFLOW_SCALE = 2.0**-200
SIGN_BIT = np.uint64(2**63)
"""Flipping this bit maps uint64 to int64, preserving order and differences."""


@dataclass(frozen=True)
class SortedValues:
    """Sorted float64, int64 or uint64 values. If `counts` is None, each value is one row."""

    values: np.ndarray
    counts: np.ndarray | None = None
    rank_error: float = 0.0
    """The largest proportion of the rows that were rounded to one value."""
    mean_error: float = 0.0
    """A bound on the mean absolute rounding error."""

    @functools.cached_property
    def _cumulative_counts(self) -> np.ndarray | None:
        return None if self.counts is None else np.concatenate([[0], self.counts.cumsum()])

    @property
    def row_count(self) -> int:
        return len(self.values) if self._cumulative_counts is None else int(self._cumulative_counts[-1])

    def get_values_at(self, ranks: np.ndarray) -> np.ndarray:
        """Return the values of the rows with these zero-based ranks."""
        cumulative = self._cumulative_counts
        return self.values[ranks if cumulative is None else cumulative.searchsorted(ranks, "right") - 1]

    def count_rows_below(self, limits: np.ndarray, inclusive: bool = False) -> np.ndarray:
        indices = self.values.searchsorted(limits, "right" if inclusive else "left")
        return indices if self._cumulative_counts is None else self._cumulative_counts[indices]

    def compute_quantiles(self, probabilities: np.ndarray) -> list[float]:
        """Interpolate linearly, as NumPy does. Integers keep all their digits."""
        ranks = probabilities * (self.row_count - 1)
        lower = self.get_values_at(np.floor(ranks).astype(int)).tolist()
        upper = self.get_values_at(np.ceil(ranks).astype(int)).tolist()
        return list(map(_interpolate_linearly, lower, upper, (ranks % 1).tolist()))


def merge_sorted_values(samples: Sequence[SortedValues]) -> SortedValues:
    """Return the values of all `samples` together, without their error bounds."""
    values = np.concatenate([sample.values for sample in samples])
    if all(sample.counts is None for sample in samples):
        return SortedValues(np.sort(values))
    counts = [np.ones(len(one.values), int) if one.counts is None else one.counts for one in samples]
    order = np.argsort(values, kind="stable")
    return SortedValues(values[order], np.concatenate(counts)[order])


def _interpolate_linearly(low: float, high: float, fraction: float) -> float:
    if low == high or math.isinf(high - low):
        return low if fraction < 0.5 else high
    step = (high - low) * fraction
    return low + (round(step) if isinstance(low, int) and abs(low) >= 2**49 else step)


def compute_fine_edges(samples: Sequence[SortedValues]) -> np.ndarray:
    """Return the union of the samples' quantiles and extremes."""
    step_count = max(_TOTAL_EDGE_COUNT // len(samples), _MIN_EDGE_COUNT)
    edges = [sample.get_values_at(_compute_edge_ranks(sample.row_count, step_count)) for sample in samples]
    return np.unique(np.concatenate(edges))


def compute_fine_counts(samples: Sequence[SortedValues], edges: np.ndarray) -> np.ndarray:
    """Return counts of shape (sample, 2 * len(edges) - 1): even bins are edges, odd bins the intervals."""
    cumulative = np.empty((len(samples), 2 * len(edges)))
    for row, sample in zip(cumulative, samples, strict=True):
        row[0::2], row[1::2] = sample.count_rows_below(edges), sample.count_rows_below(edges, inclusive=True)
    return np.diff(cumulative)


@functools.lru_cache(maxsize=256)
def _compute_edge_ranks(row_count: int, step_count: int) -> np.ndarray:
    if row_count <= step_count:
        return np.arange(row_count)
    tail_ranks = 2 ** np.arange(0, math.log2(row_count / step_count) + 2, 0.5) - 1
    even_ranks = np.arange(step_count // 2 + 1) * (row_count - 1) / step_count
    lower_ranks = np.concatenate([tail_ranks, even_ranks]).astype(int)
    return np.unique(np.concatenate([lower_ranks, row_count - 1 - lower_ranks]))


def compute_ks_and_wasserstein(a: SortedValues, b: SortedValues) -> tuple[float, float]:
    """Compare two non-empty samples. The Wasserstein distance is infinite if any value is."""
    x, y = a.values, b.values
    if x.dtype == np.uint64:
        x, y = (x ^ SIGN_BIT).view(np.int64), (y ^ SIGN_BIT).view(np.int64)
    ks = compute_sorted_ks(x, y, a.counts, b.counts)
    if not np.isfinite([x[[0, -1]], y[[0, -1]]]).all():
        return ks, math.inf

    def compute_wasserstein(x: np.ndarray, y: np.ndarray) -> float:
        # The general function has a faster kernel for equal sizes, which a first run would have to compile.
        if a.counts is None and len(x) < _MAX_INTERPRETED_ROW_COUNT:
            return compute_plan_distance(x, y, None, 1.0)
        return compute_sorted_wasserstein(x, y, a.counts, b.counts, 1.0)

    wasserstein = compute_wasserstein(x, y)
    if not math.isfinite(wasserstein):
        wasserstein = compute_wasserstein(x * _OVERFLOW_SCALE, y * _OVERFLOW_SCALE) / _OVERFLOW_SCALE
    return ks, wasserstein
