"""Periods in which a column is far outside the variation between the other table's periods.

A fault in a few periods inflates the variance of its own table, so no valid test of the means finds it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from howfar.tables.column_types.formatters import format_percentages, join_with_arrow
from howfar.tables.comparison.design.slot_counts import OTHER_BIN_COUNT, FeatureCounts
from howfar.tables.comparison.design.time_blocks import TimeBlocks

_MIN_PERIOD_COUNT = 3
# A period with less than this fraction of the median row count is partial, and so unrepresentative.
_MIN_RELATIVE_SIZE = 0.25
# An extract that starts or ends within a period lacks some times of day, on which values often depend.
_MIN_RELATIVE_EDGE_SIZE = 0.9
# An outlying period is this many times as far from the reference as any of the reference's own periods,
# and this many times as far as the median period of its own table.
_MIN_REFERENCE_RATIO, _MIN_MEDIAN_RATIO = 1.5, 3
_MIN_DISTANCE = 0.1
# The squared distance must exceed sampling noise by this many standard deviations of a chi-square.
_MIN_Z_SCORE = 6


def count_by_period(blocks: TimeBlocks, counts: np.ndarray) -> np.ndarray:
    """Sum counts of shape (sample, slot, bin) over the blocks of each period, without the null times."""
    return np.add.reduceat(counts[:, :-1], blocks.starts.searchsorted(blocks.period_starts), axis=1)


def find_outlying_periods(
    name: str, blocks: TimeBlocks, features: Sequence[FeatureCounts]
) -> Iterator[dict[str, Any]]:
    """Yield at most one entry of the report's `outlying_periods` for each of two samples."""
    by_period = [count_by_period(blocks, feature.counts) for feature in features]
    # The null rate is judged first and alone, since the variation of the values could hide it.
    nulls = by_period[0][..., -OTHER_BIN_COUNT]
    by_presence = np.stack([nulls, by_period[0].sum(axis=2) - nulls], axis=2)
    for sample in (1, 0):
        for counts in (by_presence, *by_period):
            min_edge_size = _MIN_RELATIVE_SIZE if counts is by_presence else _MIN_RELATIVE_EDGE_SIZE
            indices, distance = _find_outliers(counts[sample], counts[1 - sample], min_edge_size)
            if len(indices):
                change = f"distance {distance:.2f} from the other table"
                if counts is by_presence:
                    usual, outlying = counts[1 - sample].sum(axis=0), counts[sample, indices].sum(axis=0)
                    rates = format_percentages(usual[0] / usual.sum(), outlying[0] / outlying.sum())
                    change = f"missing {join_with_arrow(rates)}"
                periods = list(map(blocks.format_period, indices.tolist()))
                yield {"column": name, "sample": sample, "periods": periods, "change": change}
                break


def _flag_complete_periods(counts: np.ndarray, min_edge_size: float) -> np.ndarray:
    """Flag the rows of `counts` (period, bin) that are not partial; `min_edge_size` applies to both ends."""
    sizes, min_sizes = counts.sum(axis=1), np.full(len(counts), _MIN_RELATIVE_SIZE)
    min_sizes[[0, -1]] = min_edge_size
    return sizes >= min_sizes * np.median(sizes)


def _find_outliers(
    counts: np.ndarray, reference: np.ndarray, min_edge_size: float
) -> tuple[np.ndarray, float]:
    """Return the outlying rows of `counts` (period, bin), and their smallest distance from `reference`."""
    indices, reference = np.flatnonzero(counts.any(axis=1)), reference[reference.any(axis=1)]
    if min(len(indices), len(reference)) < _MIN_PERIOD_COUNT:
        return indices[:0], 0.0
    pooled = reference.sum(axis=0)
    degrees = max(int(np.count_nonzero(pooled)) - 1, 1)

    def compute_distances(periods: np.ndarray, others: np.ndarray, noise: float) -> np.ndarray:
        """Return the Hellinger distances, less a chi-square of `noise`."""
        sizes, other_sizes = periods.sum(axis=-1), others.sum(axis=-1)
        squares = (
            1 - np.sqrt(periods * others).sum(axis=-1) / np.sqrt(sizes * other_sizes) - noise / 8 / sizes
        )
        return np.sqrt(squares.clip(0))

    reference = reference[_flag_complete_periods(reference, min_edge_size)]
    usual = compute_distances(reference, (pooled - reference).clip(0), degrees).max()
    distances = compute_distances(counts[indices], pooled, degrees)
    is_outlying = distances > max(
        _MIN_REFERENCE_RATIO * usual, _MIN_MEDIAN_RATIO * np.median(distances), _MIN_DISTANCE
    )
    is_outlying &= (
        compute_distances(counts[indices], pooled, 2 * degrees + 2 * _MIN_Z_SCORE * np.sqrt(2 * degrees)) > 0
    )
    is_outlying &= _flag_complete_periods(counts[indices], min_edge_size)
    return indices[is_outlying], float(distances.min(where=is_outlying, initial=1))
