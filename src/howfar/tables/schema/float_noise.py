"""The rounding that merges floats which differ only in their last bits.

Any grid separates some close values at its edges, so a column is rounded only if it shows such noise, and
then to a grid on which its near-equal values are unlikely to be separated.
"""

import math
from collections.abc import Sequence

import numpy as np

from howfar.tables.schema.kernels.precision import find_buckets
from howfar.tables.schema.rounding import LAST_BITS, MAX_RELATIVE_NOISE, Rounding, measure_scale
from howfar.tables.schema.statistics import ValueRange, sort_distinct

_MAX_SPACING_TO_SPREAD = 1e-4
_GRIDS_BY_PREFERENCE = [Rounding("digits", digits) for digits in (12, 11, 10, 9, 8, 13, 14)]
_NEGLIGIBLE_SPLIT_COUNT = 1e-4


def infer_noise_roundings(
    ranges: Sequence[ValueRange], samples: Sequence[np.ndarray], has_noise: bool
) -> list[Rounding]:
    """Return the roundings for a column, given each table's range and its sorted sample of values.

    `has_noise` is evidence from outside the samples.
    """
    pooled = sort_distinct(np.concatenate(samples))
    magnitudes, roundings = np.abs(pooled), []
    largest = max(max(-own.low, own.high) for own in ranges)
    # Cancellation, as in 0.1 + 0.2 - 0.3, leaves a small multiple of a power of two in place of zero.
    residues = magnitudes[magnitudes <= LAST_BITS * largest]
    if len(residues) and largest < math.inf and not (residues.view(np.uint64) << np.uint64(20)).any():
        roundings.append(Rounding("residue", float(residues.max())))
    # In a dense cluster, the sampled extremes of adjacent buckets are close without being noise.
    buckets = find_buckets(pooled.view(np.uint64))
    pairs = np.flatnonzero(buckets[1:] == buckets[:-1])
    pairs = pairs[pooled[pairs + 1] - pooled[pairs] < MAX_RELATIVE_NOISE * magnitudes[pairs]]
    if not (has_noise or len(pairs)):
        return roundings
    lower, upper = pooled[pairs], pooled[pairs + 1]
    magnitude, spread = measure_scale(samples)
    # Values with a large offset and a small spread are this close by chance.
    if not has_noise and len(pairs) <= 100 * len(pooled) ** 2 * float(np.median(upper - lower)) / spread:
        return roundings
    # The grid must contain the values of a table of integers.
    integers = [
        max(-own.low, own.high) for own in ranges if own.is_integer and own.is_within(-(2**53), 2**53)
    ]
    min_digits = len(str(int(max(integers, default=0))))
    grids = [
        grid
        for grid in _GRIDS_BY_PREFERENCE
        if grid.precision >= min_digits and grid.compute_spacing(magnitude) <= _MAX_SPACING_TO_SPREAD * spread
    ]
    # Nor may it merge a narrow cluster that the spread does not show.
    min_distinct_count = 0.99 * (len(pooled) - len(pairs)) - 1
    grids = [grid for grid in grids if len(sort_distinct(grid.round_values(pooled))) >= min_distinct_count]
    if grids:
        roundings.append(
            min(
                grids,
                key=lambda grid: max(_estimate_split_count(grid, lower, upper), _NEGLIGIBLE_SPLIT_COUNT),
            )
        )
    return roundings


def _estimate_split_count(grid: Rounding, lower: np.ndarray, upper: np.ndarray) -> float:
    """Return how many near-equal pairs `grid` separates, plus how many it would among as many others."""
    rounded = grid.round_values(lower)
    split_count = int(np.count_nonzero(rounded != grid.round_values(upper)))
    # Noise around the values of the grid is never split.
    if (np.abs(rounded - lower) <= MAX_RELATIVE_NOISE / 20 * np.abs(lower)).all():
        return split_count
    return split_count + float(((upper - lower) / np.abs(upper)).sum()) * 10.0 ** (grid.precision - 0.5)
