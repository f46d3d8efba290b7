"""A test of the mean vector, which finds a small shift of all rows that leaves the groups as they were."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howfar.inference.contingency.counts import ContingencyTable
from howfar.tables.accumulators.summaries import SampleSplit, pool_samples
from howfar.tables.column_types.embedding.codebook import generate_fixed_signs

_PROBE_COUNT = 64
_MIN_ROW_COUNT = 20
# Covers the error of the variance as estimated from the probes.
_VARIANCE_MARGIN = 1.25


@functools.lru_cache(maxsize=4)
def _get_probes(width: int) -> np.ndarray:
    """Return G (width, probe_count) with E[G Gᵀ] = I, and with equality if the width is small."""
    probes = generate_fixed_signs(width, _PROBE_COUNT) / math.sqrt(_PROBE_COUNT)
    return (np.eye(width) if width <= _PROBE_COUNT else probes).astype(np.float32)


class _Sums(NamedTuple):
    row_count: Any
    total: np.ndarray
    sketch: np.ndarray
    """Σ z zᵀ G, from which the spectrum of the covariance is estimated."""


@dataclass(frozen=True)
class MeanSummary:
    """Sums of vectors z of norm at most 1, with one entry per sample."""

    sums: _Sums

    def compute_p_value(self, split: SampleSplit) -> float | None:
        """Test the squared distance between the means, whose null distribution is that of Σ λᵢ χ²₁."""
        from scipy.special import chdtrc

        (n, m), totals, sketches = (pool_samples(values, split) for values in self.sums)
        if min(n, m) < _MIN_ROW_COUNT:
            return None
        difference, count = totals[0] / n - totals[1] / m, n + m
        statistic = difference @ difference * n * m * (count - 1) / count**2
        eigenvalues = np.linalg.svdvals(sum(sketches) / count)
        if not eigenvalues[0]:
            return 1.0
        # Σ λᵢ is at most 1. With the largest λ as its scale, the chi-square is at least as skewed as the sum.
        variance = _VARIANCE_MARGIN * max(eigenvalues @ eigenvalues - 1 / count, eigenvalues[0] ** 2)
        degrees_of_freedom = variance / eigenvalues[0] ** 2
        chi_square = max(degrees_of_freedom + (statistic - 1) / eigenvalues[0], 0.0)
        # Sums in float32 depend slightly on the chunk boundaries, and the report must not.
        return float(chdtrc(float(f"{degrees_of_freedom:.3g}"), float(f"{chi_square:.3g}"))) or 1e-300

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> None:
        """Return None: a difference of means implies no particular Hellinger distance."""

    def apply_design(self, samples: Any, design: Any) -> list[Any]:
        """Return no test, since this one assumes independent rows. Those of the components remain."""
        return []


@dataclass(frozen=True)
class MeanAccumulator:
    """The `ValueAccumulator` of an array column."""

    def summarize_values(self, values: pl.Series) -> _Sums:
        signs = values.to_numpy()
        sketch = signs.T @ (signs @ _get_probes(signs.shape[1]))
        return _Sums(
            int(signs.any(axis=1).sum()), signs.sum(axis=0, dtype=np.float64), sketch.astype(np.float64)
        )

    def merge_summaries(self, first: _Sums, second: _Sums) -> _Sums:
        return _Sums(*(one + other for one, other in zip(first, second, strict=True)))

    def finish_pass(self, summaries: list[_Sums], previous_state: None) -> MeanSummary:
        return MeanSummary(_Sums(*map(np.array, zip(*summaries, strict=True))))
