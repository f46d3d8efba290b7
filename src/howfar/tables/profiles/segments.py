"""Operations on an array that holds several samples one after another.

Segment `i` is `values[offsets[i]:offsets[i + 1]]`. One sample is the case `offsets = [0, len(values)]`.
"""

import itertools
from typing import NamedTuple

import numpy as np


class Runs(NamedTuple):
    """The runs of equal values in sorted segments."""

    starts: np.ndarray
    stops: np.ndarray
    offsets: np.ndarray
    """The segments of the runs."""


def compute_offsets(lengths: np.ndarray | list[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def sort_segments(values: np.ndarray, offsets: np.ndarray) -> None:
    """Sort each segment in place. That is many times as fast as one sort by segment and value."""
    for start, stop in itertools.pairwise(offsets.tolist()):
        values[start:stop].sort()


def find_runs(values: np.ndarray, offsets: np.ndarray) -> Runs:
    is_boundary = np.empty(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_boundary[1:-1])
    is_boundary[offsets] = True
    boundaries = np.flatnonzero(is_boundary)
    return Runs(boundaries[:-1], boundaries[1:], boundaries.searchsorted(offsets))


def reduce_segments(function: np.ufunc, values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Reduce each segment by `function`. The result for an empty segment is 0."""
    is_nonempty = offsets[1:] > offsets[:-1]
    reduced = function.reduceat(values, offsets[:-1][is_nonempty])
    results = np.zeros(len(is_nonempty), reduced.dtype)
    results[is_nonempty] = reduced
    return results


def repeat_by_segment(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return for each element the entry of `values` that belongs to its segment."""
    return values.repeat(offsets[1:] - offsets[:-1])


def select_elements(is_selected: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the selected elements, and the offsets of their segments."""
    indices = np.flatnonzero(is_selected)
    return indices, indices.searchsorted(offsets)


def find_count_thresholds(counts: np.ndarray, offsets: np.ndarray, max_count: int) -> np.ndarray:
    """Return for each segment the least count that at most `max_count` of its `counts` exceed."""
    thresholds = np.zeros(len(offsets) - 1, np.int64)
    segments = np.flatnonzero(offsets[1:] - offsets[:-1] > max_count)
    if len(segments):
        ordered = counts.copy()
        sort_segments(ordered, offsets)
        thresholds[segments] = ordered[offsets[segments + 1] - max_count - 1]
    return thresholds
