"""A scan of overlapping neighborhoods, which finds a diffuse topic that the groups would cut into pieces.

A row's level in a neighborhood is 0 outside it, and grows with its cosine similarity to the center.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howfar.inference.contingency.counts import ContingencyTable
from howfar.tables.accumulators.summaries import SampleSplit, pool_samples

_MIN_ROW_COUNT, _MAX_NEIGHBORHOOD_COUNT, _MIN_ROWS_PER_NEIGHBORHOOD = 400, 256, 15
# The proportions of rows that place a center, and that are in its neighborhood.
_CORE_PROPORTION, _MEMBER_PROPORTION = 0.025, 0.05
_MEAN_SHIFT_COUNT, _MAX_CENTER_SIMILARITY = 3, 0.9
_LEVEL_COUNT, _LEVEL_STEP = 12, 0.04
_TESTED_COUNT = 3


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return float32 rows of norm 1; a row of zeros stays."""
    rows = rows.astype(np.float32)
    rows /= np.maximum(np.sqrt(np.vecdot(rows, rows)), 1e-30)[:, None]
    return rows


class Neighborhoods(NamedTuple):
    centers: np.ndarray
    """Unit vectors, of shape (neighborhood_count, width)."""
    thresholds: np.ndarray

    @classmethod
    def fit_points(cls, points: np.ndarray) -> "Neighborhoods | None":
        """Move some of the centered `points`, which are in random order, toward the nearest mode."""
        if len(points) < _MIN_ROW_COUNT:
            return None
        directions = normalize_rows(points)
        centers = directions[: min(len(points) // _MIN_ROWS_PER_NEIGHBORHOOD, _MAX_NEIGHBORHOOD_COUNT)]
        for _ in range(_MEAN_SHIFT_COUNT):
            similarities = centers @ directions.T
            is_core = similarities >= _find_top_quantiles(similarities, _CORE_PROPORTION)[:, None]
            centers = normalize_rows(is_core.astype(np.float32) @ directions)
        # Centers that reached the same mode would only add to the correction for multiple tests.
        centers = centers[~np.tril(centers @ centers.T > _MAX_CENTER_SIMILARITY, -1).any(axis=1)]
        return cls(centers, _find_top_quantiles(centers @ directions.T, _MEMBER_PROPORTION))

    def compute_levels(self, points: np.ndarray) -> np.ndarray:
        """Return the levels (row_count, neighborhood_count) of centered `points`."""
        similarities = normalize_rows(points) @ self.centers.T
        # Few points are inside any one neighborhood.
        indices = np.flatnonzero(similarities > self.thresholds)
        inside = similarities.take(indices) - self.thresholds[indices % len(self.thresholds)]
        levels = np.zeros(similarities.shape, np.uint8)
        levels.put(indices, np.rint(inside / _LEVEL_STEP).clip(max=_LEVEL_COUNT - 1).astype(np.uint8))
        return levels


def _find_top_quantiles(values: np.ndarray, proportion: float) -> np.ndarray:
    index = -round(proportion * values.shape[1])
    return np.partition(values, index, axis=1)[:, index]


@dataclass(frozen=True)
class NeighborhoodSummary:
    counts: np.ndarray
    """Of shape (sample, neighborhood, level)."""

    def compute_p_value(self, split: SampleSplit) -> float | None:
        """Test each neighborhood's sum of levels, with Bonferroni's correction."""
        from howfar.inference.contingency.saddlepoint import compute_sum_p_value

        first, second = pool_samples(self.counts, split)
        pooled, levels = first + second, np.arange(_LEVEL_COUNT, dtype=float)
        if not (first.any() and second.any()):
            return None
        means = pooled @ levels / pooled[0].sum()
        deviations = np.sqrt(np.vecdot(pooled, (levels - means[:, None]) ** 2))
        scores = np.abs(second @ levels - means * second[0].sum()) / np.maximum(deviations, 1e-9)
        p_values = [
            compute_sum_p_value(levels[is_present], pooled[index, is_present], second[index, is_present])
            for index in np.argsort(-scores, kind="stable")[:_TESTED_COUNT]
            if (is_present := pooled[index] > 0).sum() > 1
        ]
        return min(max(len(pooled) * min(p_values, default=1.0), 1e-300), 1.0)

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> None:
        """Return None: the neighborhood with the largest difference would overstate the distance."""

    def apply_design(self, samples: Any, design: Any) -> list[Any]:
        """Return no test, since this one assumes independent rows. That of the groups remains."""
        return []


@dataclass(frozen=True)
class NeighborhoodAccumulator:
    """The `ValueAccumulator` of an array column of levels."""

    def summarize_values(self, values: pl.Series) -> np.ndarray:
        levels = values.to_numpy()
        indices = np.flatnonzero(levels > 0)
        cells = indices % levels.shape[1] * _LEVEL_COUNT + levels.take(indices)
        counts = np.bincount(cells, minlength=levels.shape[1] * _LEVEL_COUNT).reshape(-1, _LEVEL_COUNT)
        counts[:, 0] = len(levels) - counts.sum(axis=1)
        return counts

    def merge_summaries(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    def finish_pass(self, summaries: list[np.ndarray], previous_state: None) -> NeighborhoodSummary:
        return NeighborhoodSummary(np.array(summaries, float))
