"""The merging of ordered fine bins into quantile bins. Only `count` elements of a buffer are used."""

import math

import numpy as np

from howfar.numerics.lanes import (
    accumulate_sums,
    add_at,
    add_integer_lanes,
    append_lanes,
    iterate_lane_values,
    iterate_lanes,
)
from howfar.runtime.jit import kernel

STRICT_ALPHA = 1e-3
"""Sample labels may influence the bins only on evidence that is significant at this level."""

_MIN_EXCLUSIVE_PROPORTION = 0.97


@kernel
def mark_quantile_bin_starts(
    proportions: np.ndarray,
    count: int,
    bin_count: int,
    tail_split_count: int,
    midranks: np.ndarray,
    is_start: np.ndarray,
) -> None:
    """Mark where equal-frequency bins start. The outermost bins are halved `tail_split_count` times."""
    cumulative, min_common = 0.0, 1 / bin_count
    for lanes in iterate_lanes(count):
        cumulative = accumulate_sums(cumulative, proportions[lanes])
        midranks[lanes] = cumulative - proportions[lanes] / 2
    for index in iterate_lane_values(1, count):
        current, previous = np.uint64(index), np.uint64(index - 1)
        is_start[current] = (proportions[current] >= min_common) | (proportions[previous] >= min_common)
    is_start[0], low = True, 0
    for step in range(1 - tail_split_count, bin_count + tail_split_count):
        if step < 1:
            level = 1 / (2 << -step) / bin_count
        else:
            level = step / bin_count if step < bin_count else 1 - 1 / (2 << (step - bin_count)) / bin_count
        # A bin starts at the first midrank above each level.
        high = count
        while low < high:
            middle = (low + high) >> 1
            low, high = (low, middle) if midranks[middle] > level else (middle + 1, high)
        if low < count:
            is_start[low] = True


@kernel
def _mark_exclusive_run_edges(
    counts: np.ndarray,
    other_counts: np.ndarray,
    count: int,
    size: float,
    other_size: float,
    is_start: np.ndarray,
) -> None:
    """Mark the edges of the long runs in which `other_counts` is 0, if they hold nearly all of `counts`.

    A bin across such an edge would show an overlap that does not exist. If the samples overlap
    gradually instead, an edge at the last row of one sample would hide a real overlap.
    """
    min_run_size = math.log((other_size + 1) / STRICT_ALPHA) / math.log1p(other_size / size)
    for is_marking in range(2):
        max_exclusive_size, run_size, run_start = size, 0.0, 0
        for index in range(count + 1):
            if index < count and other_counts[index] == 0:
                run_size += counts[index]
                continue
            if run_size < min_run_size:
                max_exclusive_size -= run_size
            elif is_marking:
                is_start[run_start] = is_start[index] = True
            max_exclusive_size -= counts[index] if index < count else 0.0
            if max_exclusive_size < _MIN_EXCLUSIVE_PROPORTION * size:
                return
            run_size, run_start = 0.0, index + 1


@kernel
def merge_ordered_counts(
    counts: np.ndarray,
    sizes: np.ndarray,
    pairs: np.ndarray,
    occupied: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    proportions: np.ndarray,
    midranks: np.ndarray,
    is_start: np.ndarray,
    merged: np.ndarray,
) -> int:
    """Add each pair's bins to the flattened `merged` (pair, bin, sample), and return the most bins of any.

    A row of `pairs` holds two row indices of `counts` (sample, fine bin), a bin count and a tail split
    count. A pair with too many bins for `merged` is skipped. The buffers are longer than a row of `counts`.
    """
    width, max_bin_count = len(merged) // (2 * len(pairs)), 0
    for pair in range(len(pairs)):
        first, second, bin_count = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        size_a, size_b, count = sizes[first], sizes[second], 0
        for index in iterate_lane_values(counts.shape[1]):
            count = append_lanes(occupied, count, index, counts[first, index] + counts[second, index] > 0)
        for lanes in iterate_lanes(count):
            fine_bin = np.uint64(occupied[lanes])
            a[lanes], b[lanes], is_start[lanes] = counts[first, fine_bin], counts[second, fine_bin], True
        if count > bin_count:
            for lanes in iterate_lanes(count):
                proportions[lanes] = (a[lanes] / size_a + b[lanes] / size_b) / 2
            mark_quantile_bin_starts(proportions, count, bin_count, pairs[pair, 3], midranks, is_start)
            _mark_exclusive_run_edges(a, b, count, size_a, size_b, is_start)
            _mark_exclusive_run_edges(b, a, count, size_b, size_a, is_start)
        start_count = 0
        for lanes in iterate_lanes(count):
            start_count = add_integer_lanes(start_count, is_start[lanes])
        max_bin_count = start_count if start_count > max_bin_count else max_bin_count
        if start_count <= width:
            merged_bin = pair * width - 1
            for lanes in iterate_lanes(count):
                merged_bin = accumulate_sums(merged_bin, np.int64(is_start[lanes]))
                add_at(merged, 2 * merged_bin, a[lanes])
                add_at(merged, 2 * merged_bin + 1, b[lanes])
    return max_bin_count
