"""Conversion of numbers to bin codes, and the predicate by which trees split on codes."""

from typing import Any

import numpy as np

from howfar.numerics.lanes import iterate_lanes
from howfar.runtime.jit import jitable, kernel

BIN_COUNT = 256
"""Code 0 is a missing value, and codes 1 to 255 are in the order of the values."""


@jitable
def _search_edges(edges: np.ndarray, depth: int, value: Any) -> Any:
    """Return how many of the 2^depth - 1 sorted `edges` are below `value`, without a branch."""
    edge_count = 0
    for power in range(depth - 1, -1, -1):
        edge_count += (edges[np.uint64(edge_count + (1 << power) - 1)] < value) << power
    return edge_count


@kernel
def fill_edge_counts(values: np.ndarray, edges: np.ndarray, depth: int, counts: np.ndarray) -> None:
    """Store the number of edges below each value. `edges` is padded with inf to length 2^depth - 1."""
    for rows in iterate_lanes(len(values)):
        counts[rows] = _search_edges(edges, depth, values[rows])


@kernel
def fill_bin_codes(values: np.ndarray, edges: np.ndarray, codes: np.ndarray) -> None:
    """Encode each value as 1 plus the number of edges below it. `edges` is padded with inf to length 255."""
    for rows in iterate_lanes(len(values)):
        value = values[rows]
        codes[rows] = (_search_edges(edges, 8, value) + 1) * (value == value)


@jitable
def is_left_branch(code: int, low: int, high: int) -> bool:
    """A split is a range of codes. `low` = 0 includes missing values, and `low` = 1 excludes them."""
    return (low <= code) & (code <= high)
