"""Kernels that mirror a tile of distances in the matrix, or search it for neighbors.

The current neighbors of a query are a max-heap of (distance, index), so ties go to the lower index
in any order of insertion.
"""

import numpy as np

from howfar.runtime.jit import jitable, kernel

Heaps = tuple[np.ndarray, np.ndarray]
"""Distances and indices, each of shape (query_count, k)."""

_GROUP_SIZE = 64


@kernel
def mirror_tile(out: np.ndarray, rows: tuple[int, int], columns: tuple[int, int]) -> None:
    """Copy the entries of this tile that are above the diagonal to their transposed positions."""
    for j in range(*columns):
        for i in range(np.uint64(rows[0]), np.uint64(min(rows[1], j))):
            out[np.uint64(j), i] = out[i, np.uint64(j)]


@jitable
def _is_nearer(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    return distance < other_distance or (distance == other_distance and index < other_index)


@kernel
def _push_candidate(distances: np.ndarray, indices: np.ndarray, distance: float, index: int) -> None:
    if not _is_nearer(distance, index, distances[0], indices[0]):
        return
    node = 0
    while 2 * node + 1 < len(distances):
        child = 2 * node + 1
        if child + 1 < len(distances):
            child += _is_nearer(distances[child], indices[child], distances[child + 1], indices[child + 1])
        if not _is_nearer(distance, index, distances[child], indices[child]):
            break
        distances[node], indices[node], node = distances[child], indices[child], child
    distances[node], indices[node] = distance, index


@kernel
def push_candidates(heaps: Heaps, rows: np.ndarray, indices: np.ndarray, distances: np.ndarray) -> None:
    """Push each (distance, index) onto the heap of its query in `rows`, if it is near enough."""
    for n in range(len(rows)):
        _push_candidate(heaps[0][rows[n]], heaps[1][rows[n]], distances[n], indices[n])


@jitable
def _add_relative_error(value: float, relative_error: float) -> float:
    return value * (1.0 + relative_error) if value > 0 else value * (1.0 - relative_error)


@kernel
def select_candidates(
    tile: np.ndarray, error: float, heaps: Heaps, columns: np.ndarray, flat_indices: np.ndarray
) -> int:
    """Fill `flat_indices` with the entries that could be neighbors, and return their count.

    Entries have a relative error of at most `error`, or are NaN if unknown. `columns` index q.
    """
    height, width = tile.shape
    distances, indices = np.empty(heaps[0].shape[1]), np.empty(heaps[0].shape[1], np.int64)
    count = 0
    for i in range(height):
        values, limit, candidate_count = tile[i], _add_relative_error(heaps[0][i, 0], 2 * error), 0
        for j in range(width):
            candidate_count += not values[j] > limit
        if not candidate_count:
            continue
        max_distance, max_index = heaps[0][i, 0], heaps[1][i, 0]
        if candidate_count > len(distances):
            # The nearest entries of this tile exclude the others.
            for n in range(len(distances)):
                distances[n], indices[n] = heaps[0][i, n], heaps[1][i, n]
            for j in range(width):
                if values[j] <= distances[0]:
                    _push_candidate(distances, indices, _add_relative_error(values[j], error), columns[j])
            max_distance, max_index = distances[0], indices[0]
        for j in range(width):
            if not _is_nearer(max_distance, max_index, _add_relative_error(values[j], -error), columns[j]):
                flat_indices[count] = i * width + j
                count += 1
    return count


@kernel
def select_above_cutoffs(tile: np.ndarray, cutoffs: np.ndarray, flat_indices: np.ndarray) -> int:
    """Fill `flat_indices` with the entries not below their cutoff. Return the count, or −1 on overflow."""
    height, width = tile.shape
    count = 0
    for i in range(height):
        values, cutoff, candidate_count = tile[i], cutoffs[i], np.int32(0)
        for j in range(width):
            candidate_count = np.int32(candidate_count + np.int32(not values[j] < cutoff))
        if count + candidate_count > len(flat_indices):
            return -1
        start, stop = 0, count + candidate_count
        while count < stop:
            group, has_candidate = values[start : start + _GROUP_SIZE], False
            for j in range(len(group)):
                has_candidate |= not group[j] < cutoff
            for j in range(len(group) if has_candidate else 0):
                if not group[j] < cutoff:
                    flat_indices[count] = i * width + start + j
                    count += 1
            start += _GROUP_SIZE
    return count
