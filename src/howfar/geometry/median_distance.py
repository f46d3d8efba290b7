"""The exact median of the pairwise distances in a point cloud, in bounded memory.

Non-negative floats are ordered like their bit patterns, so the search works on those as int64.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.geometry.distance_matrix import TILE_SIZE, SquaredDistanceMatrix

_MAX_STORED_COUNT = 4_000_000
_LOG2_BIN_COUNT = 14
_MIN_POSITIVE_BITS, _INFINITY_BITS = np.array([5e-324, np.inf]).view(np.int64).tolist()


class _RangeSummary(NamedTuple):
    """The numbers of non-zero squared distances below, inside and above a range."""

    below_count: int
    inside_count: int
    above_count: int
    contents: np.ndarray
    """The values inside the range, or their histogram if there are more than `_MAX_STORED_COUNT`."""


def compute_median_distance(points: np.ndarray) -> float:
    """Return the median non-zero distance between `points` (n, d); a positive number if there is none."""
    return compute_matrix_median(SquaredDistanceMatrix.from_points(points))


def compute_matrix_median(matrix: SquaredDistanceMatrix) -> float:
    """Return `compute_median_distance` of the points of a symmetric `matrix`."""
    if len(matrix.x) <= TILE_SIZE:
        # Each pair is counted twice, which does not change the median.
        squares = matrix.compute_block(slice(None), slice(None)).ravel()
        rank = len(squares) - np.count_nonzero(squares.view(np.int64)) // 2 - 1
        if rank == len(squares) - 1:
            return matrix.unit
        squares.partition(rank)
        upper = squares[rank + 1 :]
        return (math.sqrt(squares[rank]) + math.sqrt(upper[upper.argmin()])) / 2 * matrix.unit
    summarize = functools.cache(functools.partial(_summarize_range, matrix))
    bracket = _estimate_bracket(matrix.x)
    count = sum(summarize(*bracket)[:3])
    if not count:
        return matrix.unit
    middle = [_select_by_rank(summarize, rank, *bracket) for rank in ((count - 1) // 2, count // 2)]
    return float(np.sqrt(np.array(middle).view(np.float64)).mean() * matrix.unit)


def _estimate_bracket(points: np.ndarray) -> tuple[int, int]:
    """Return a range of squared distances that contains the median with high probability."""
    # Only the running time depends on this sample.
    pair_count = min(8 * len(points), 2**22 // points.shape[1] + 100)
    first, second = np.random.default_rng(0).integers(len(points), size=(2, pair_count))
    differences = points[first] - points[second]
    bits = np.sort(np.einsum("ij,ij->i", differences, differences)).view(np.int64)
    bits = bits[bits > 0]
    if len(bits) < 100:
        return _MIN_POSITIVE_BITS, _INFINITY_BITS
    margin = int(2 * math.sqrt(len(bits)))
    return int(bits[len(bits) // 2 - margin]), int(bits[len(bits) // 2 + margin]) + 1


def _summarize_range(matrix: SquaredDistanceMatrix, low: int, high: int) -> _RangeSummary:
    """Scan all pairs, and summarize them relative to the range [low, high)."""

    def scan_tile(rows: slice, columns: slice) -> tuple[int, int, np.ndarray]:
        tile = matrix.compute_block(rows, columns)
        bits = (np.triu(tile, 1) if rows == columns else tile).view(np.int64).ravel()
        is_not_below = bits >= low
        inside = bits[is_not_below & (bits < high)]
        return int(np.count_nonzero(bits)), int(np.count_nonzero(is_not_below)), inside

    total_count = not_below_count = inside_count = 0
    stored, histogram = [], np.zeros(2**_LOG2_BIN_COUNT, dtype=np.int64)
    for tile_total, tile_not_below, inside in matrix.map_tiles(scan_tile, "Median distance"):
        total_count += tile_total
        not_below_count += tile_not_below
        inside_count += len(inside)
        stored.append(inside)
        while stored and inside_count > _MAX_STORED_COUNT:
            bin_indices = (stored.pop() - low) >> _compute_bin_shift(low, high)
            histogram += np.bincount(bin_indices, minlength=len(histogram))
    contents = histogram if inside_count > _MAX_STORED_COUNT else np.concatenate(stored)
    return _RangeSummary(
        total_count - not_below_count, inside_count, not_below_count - inside_count, contents
    )


def _compute_bin_shift(low: int, high: int) -> int:
    return max((high - low - 1).bit_length() - _LOG2_BIN_COUNT, 0)


def _select_by_rank(summarize: Callable[[int, int], _RangeSummary], rank: int, low: int, high: int) -> int:
    """Return the bits of the non-zero squared distance with this rank, starting from [low, high)."""
    while True:
        below_count, inside_count, _, contents = summarize(low, high)
        if rank < below_count:
            low, high = _MIN_POSITIVE_BITS, low
        elif rank >= below_count + inside_count:
            low, high = high, _INFINITY_BITS
        elif inside_count <= _MAX_STORED_COUNT:
            return int(np.partition(contents, rank - below_count)[rank - below_count])
        else:
            shift = _compute_bin_shift(low, high)
            low += int(np.searchsorted(contents.cumsum(), rank - below_count, side="right")) << shift
            high = low + (1 << shift)
            if not shift:
                return low
