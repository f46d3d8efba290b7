"""The inner loops of the search for a segment of rows that is more frequent in one table."""

import functools
from typing import Any

import numpy as np

from howfar.numerics.elementary import where
from howfar.numerics.lanes import add_at, is_any_lane, iterate_lanes, update_maximum
from howfar.runtime.jit import jitable, kernel

BIN_COUNT = 256

# The penalty on a two-sided range, which is harder to read than a single bound.
_TWO_SIDED_GAIN_FACTOR = 0.97
_TWO_SIDED_GAIN_PENALTY = 3.0


@kernel
def count_rows_by_bin(codes: np.ndarray, labels: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    """Add `rows` of `codes` (row, feature) to the flattened `counts` (feature, label, bin)."""
    for lanes in iterate_lanes(len(rows)):
        row = rows[lanes]
        offset = BIN_COUNT * np.intp(labels[row])
        for feature in range(codes.shape[1]):
            add_at(counts, 2 * BIN_COUNT * feature + offset + codes[row, feature], 1)


@jitable
def compute_split_gain(count_a: Any, count_b: Any, size_a: int, size_b: int, x_log_x: np.ndarray) -> Any:
    """Return the log-likelihood gain from giving a segment its own proportion of the two tables.

    The gain is 0 for a segment of over half the rows, which its complement describes better.
    """
    rest_a, rest_b = size_a - count_a, size_b - count_b
    inside = x_log_x[count_a] + x_log_x[count_b] - x_log_x[count_a + count_b]
    outside = x_log_x[rest_a] + x_log_x[rest_b] - x_log_x[rest_a + rest_b]
    unsplit = x_log_x[size_a] + x_log_x[size_b] - x_log_x[size_a + size_b]
    return (inside + outside - unsplit) * (count_a * size_b + count_b * size_a <= size_a * size_b)


@functools.cache
def list_bin_ranges(bin_count: int, is_ordered: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows (first bin, last bin, is negated) of all ranges, and (factor, penalty) of gains.

    The null bin 0 and each category form single-bin ranges, and only those may be negated.
    """
    # A negated category is harder to read, so it has a penalty of 1. Two categories never need it.
    negations = [0, 1] if bin_count > 2 else [0]
    if is_ordered:
        first, last = np.add(np.triu_indices(bin_count), 1)
        is_negated = np.zeros_like(first)
    else:
        first = last = np.arange(1, bin_count + 1).repeat(len(negations))
        is_negated = np.tile(negations, bin_count)
    is_two_sided = (first > 1) & (first < last) & (last < bin_count)
    factors = np.where(is_two_sided, _TWO_SIDED_GAIN_FACTOR, 1.0)
    penalties = np.where(is_two_sided, _TWO_SIDED_GAIN_PENALTY, is_negated)
    ranges = np.hstack([[[0, 0], [0, 0], [0, 1]], [first, last, is_negated]]).astype(np.uint16)
    return ranges, np.hstack([[[1, 1], [0, 0]], [factors, penalties]])


@kernel
def find_best_bin_ranges(
    cumulative_counts: np.ndarray,
    ranges: np.ndarray,
    adjustments: np.ndarray,
    spans: np.ndarray,
    size_a: int,
    size_b: int,
    x_log_x: np.ndarray,
    gains: np.ndarray,
    range_indices: np.ndarray,
) -> None:
    """Write the gain of each feature's best range, if it is positive, and its index in `ranges`.

    `cumulative_counts` (feature, label, bin) count the rows below each bin, and then all rows. `ranges`
    and `adjustments` are concatenated results of `list_bin_ranges`, and `spans` locate each feature's.
    """
    for feature in range(len(spans)):
        below_a, below_b = cumulative_counts[feature, 0], cumulative_counts[feature, 1]
        best_gain, best_index = 0.0, spans[feature, 0]
        for lanes in iterate_lanes(spans[feature, 0], spans[feature, 1]):
            start, stop = np.uint64(ranges[0, lanes]), np.uint64(ranges[1, lanes] + 1)
            count_a, count_b = below_a[stop] - below_a[start], below_b[stop] - below_b[start]
            is_negated = ranges[2, lanes] != 0
            if is_any_lane(is_negated):
                count_a = where(is_negated, below_a[BIN_COUNT] - count_a, count_a)
                count_b = where(is_negated, below_b[BIN_COUNT] - count_b, count_b)
            gain = compute_split_gain(count_a, count_b, size_a, size_b, x_log_x)
            gain = gain * adjustments[0, lanes] - adjustments[1, lanes]
            best_gain, best_index = update_maximum(best_gain, best_index, gain, lanes)
        gains[feature], range_indices[feature] = best_gain, best_index
