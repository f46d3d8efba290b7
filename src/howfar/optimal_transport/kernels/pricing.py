"""Integer arc costs, and the pricing step that finds the arcs of lowest reduced cost."""

import math

import numpy as np

from howfar.numerics.elementary import bitcast_to_int, exp, log
from howfar.runtime.jit import jitable, kernel

MAX_COST = 2.0**52
"""The cost of an arc whose length is at least the length cap."""
_MAX_COST_BITS = 0x4330000000000000
NO_ARC = 2**63 - 1
# A row's columns are interleaved over this many SIMD lanes, and each lane yields its cheapest arc.
_LANE_COUNT = 128


@jitable
def _round_cost(relative_cost: float) -> int:
    # Adding 2^52 leaves the rounded value in the low bits; AVX2 has no conversion to int64.
    return (
        bitcast_to_int((relative_cost if relative_cost < 1.0 else 1.0) * MAX_COST + MAX_COST) - _MAX_COST_BITS
    )


@kernel
def fill_costs(squares: np.ndarray, length_cap: float, order: float, out: np.ndarray) -> None:
    """Set `out` to min(length / length_cap, 1)^order × MAX_COST, rounded, from squared lengths."""
    scale = 1 / (length_cap * length_cap)
    if order == 2:
        for j in range(len(squares)):
            out[j] = _round_cost(squares[j] * scale)
    elif order == 1:
        for j in range(len(squares)):
            out[j] = _round_cost(math.sqrt(squares[j] * scale))
    else:
        for j in range(len(squares)):
            out[j] = _round_cost(exp(0.5 * order * log(squares[j] * scale)))


@kernel
def find_cheapest_arcs(
    squares: np.ndarray,
    length_cap: float,
    order: float,
    potentials: np.ndarray,
    limits: np.ndarray,
    first_row: int,
    columns: np.ndarray,
    costs: np.ndarray,
) -> None:
    """For each row, store the lowest arcs whose cost − potential is below its limit, in ascending order.

    Unused elements of `columns` are not modified.
    """
    m = squares.shape[1]
    lane_count = min(m, _LANE_COUNT)
    row_costs, lane_minima = np.empty(m, np.int64), np.empty(lane_count, np.int64)
    for i in range(len(squares)):
        fill_costs(squares[i], length_cap, order, row_costs)
        for lane in range(lane_count):
            lane_minima[lane] = NO_ARC
        for start in range(0, m, lane_count):
            # Signed indices might be negative, and checking that would keep the loop scalar.
            offset = np.uint64(start)
            for k in range(np.uint64(min(lane_count, m - start))):
                lane_minima[k] = min(lane_minima[k], row_costs[offset + k] - potentials[offset + k])
        for slot in range(columns.shape[1]):
            minimum = NO_ARC
            for lane in range(lane_count):
                minimum = min(minimum, lane_minima[lane])
            if minimum >= limits[i]:
                break
            # Each row starts its search elsewhere; otherwise all rows would break ties with the same columns.
            j = (first_row + i) * 7919 % m
            lane = j % lane_count
            j -= lane
            while lane_minima[lane] != minimum:
                lane = lane + 1 if lane + 1 < lane_count else 0
            j += lane
            while j >= m or row_costs[j] - potentials[j] != minimum:
                j = j + lane_count if j < m else lane
            columns[i, slot], costs[i, slot] = j, row_costs[j]
            lane_minima[lane] = NO_ARC
