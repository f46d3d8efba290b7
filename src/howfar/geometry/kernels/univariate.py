"""Distances between two sorted univariate samples, each computed in one merge pass.

The values are both float64 or both int64. The weights are both float64 or both None.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import bitcast_to_int, fma, where
from howfar.numerics.lanes import (
    accumulate_sums,
    add_lanes,
    get_last_lane,
    is_any_lane,
    iterate_lane_values,
    raise_maximum,
    shift_lanes,
)
from howfar.runtime.jit import jitable, kernel

Triple = tuple[float, float, float]

# CDF levels this close, relative to the nearer end of [0, 1], differ only by rounding error.
_LEVEL_TOLERANCE = 2.0**-96
# A sum of powers below this may have lost terms to underflow.
_MIN_SAFE_COST = 1e-280
_SUM_BLOCK_SIZE = 1024
_COARSE_STRIDE = 256


@jitable
def _compute_distance(a: Any, b: Any) -> Any:
    if isinstance(get_last_lane(a), float):
        return abs(a - b)
    # Unsigned, since the difference of two int64 can overflow.
    return np.float64(np.uint64(where(a > b, a, b)) - np.uint64(where(a > b, b, a)))


@jitable
def _add_compensated(total: float, compensation: float, term: Any) -> tuple[float, float]:
    """Add a non-negative term to the compensated sum `total + compensation`."""
    new_total = accumulate_sums(total, term)
    return get_last_lane(new_total), add_lanes(
        compensation, (shift_lanes(total, new_total) - new_total) + term
    )


@jitable
def _add_exactly(parts: Triple, term: float) -> Triple:
    """Add to a sum of three floats, each of which holds the rounding errors of the previous one."""
    high, error = add_with_error(parts[0], term)
    middle, error = add_with_error(parts[1], error)
    return high, middle, parts[2] + error


@jitable
def _reduce_to_pair(parts: Triple) -> tuple[float, float]:
    high, error = add_with_error(parts[0], parts[1])
    return high, error + parts[2]


@kernel
def _compute_cdf_levels(weights: np.ndarray) -> np.ndarray:
    """Return the n + 1 cumulative proportions of the weights, as double-double rows (high, low).

    Levels above ½ are stored minus 1, with a negative sign, so that both tails keep their precision.
    """
    n = len(weights)
    max_weight = 2.0**-1000
    for weight in weights:
        max_weight = max(max_weight, weight)
    scale = math.ldexp(1.0, -math.frexp(max_weight)[1])
    parts = (0.0, 0.0, 0.0)
    for weight in weights:
        parts = _add_exactly(parts, weight * scale)
    total, total_low = _reduce_to_pair(parts)
    levels = np.empty((n + 1, 2))
    level_count = 0
    for end in range(2):
        parts = (0.0, 0.0, 0.0)
        for step in range(n + 1 - level_count):
            high, low = _reduce_to_pair(parts)
            proportion = high / total
            if proportion > 0.5 and not end:
                break
            row = n - step if end else step
            levels[row, 0] = -abs(proportion) if end else proportion
            levels[row, 1] = (fma(-proportion, total, high) + (low - proportion * total_low)) / total
            parts = _add_exactly(parts, (-weights[row - 1] if end else weights[row]) * scale)
            level_count += 1
    return levels


@jitable
def _get_level(levels: np.ndarray, index: int) -> tuple[float, float]:
    return levels[index, 0], levels[index, 1]


@jitable
def _subtract_levels(a: tuple[float, float], b: tuple[float, float]) -> float:
    """Return a − b for two rows of `_compute_cdf_levels`."""
    if bitcast_to_int(a[0]) ^ bitcast_to_int(b[0]) >= 0:
        difference = (a[0] - b[0]) + (a[1] - b[1])
    else:
        shift = math.copysign(0.5, b[0])
        first, first_error = add_with_error(a[0], shift)
        second, second_error = add_with_error(b[0], -shift)
        difference = (first - second) + ((a[1] - b[1]) + (first_error - second_error))
    return where(abs(difference) > _LEVEL_TOLERANCE * abs(a[0]), difference, 0.0)


@kernel
def compute_monotone_plan(
    x_weights: np.ndarray, y_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (rows, columns, masses) that match quantiles, which is the optimal univariate plan."""
    n, m = len(x_weights), len(y_weights)
    a, b = _compute_cdf_levels(x_weights), _compute_cdf_levels(y_weights)
    rows, columns, masses = np.empty(n + m, np.int32), np.empty(n + m, np.int32), np.empty(n + m)
    i = j = count = 0
    excess = 0.0
    while i < n and j < m:
        x_level, y_level = _get_level(a, i + 1), _get_level(b, j + 1)
        x_mass, y_mass = (
            _subtract_levels(x_level, _get_level(a, i)),
            _subtract_levels(y_level, _get_level(b, j)),
        )
        # Of the point that was partly matched, only its excess mass remains.
        mass = min(where(excess > 0, excess, x_mass), where(excess < 0, -excess, y_mass))
        rows[count], columns[count], masses[count] = i, j, mass
        count += mass > 0
        excess = _subtract_levels(x_level, y_level)
        i += not excess > 0
        j += not excess < 0
    return rows[:count], columns[:count], masses[:count]


@jitable
def _add_arc_cost(cost: Triple, length: Any, mass: Any, order: float, scale: float) -> Any:
    total, compensation, max_length = cost
    ratio = length / scale
    power = ratio if order == 1 else ratio * ratio if order == 2 else ratio**order
    total, compensation = _add_compensated(total, compensation, mass * power)
    return total, compensation, raise_maximum(max_length, length)


@kernel
def _compute_plan_cost(
    x: np.ndarray, y: np.ndarray, plan: Any, order: float, scale: float
) -> tuple[float, float]:
    """Return the mean of (length / scale)^order, and the maximum length. `plan=None` means equal weights."""
    cost = (0.0, 0.0, 0.0)
    if plan is not None:
        rows, columns, masses = plan
        for k in range(len(rows)):
            cost = _add_arc_cost(cost, _compute_distance(x[rows[k]], y[columns[k]]), masses[k], order, scale)
        return cost[0] + cost[1], cost[2]
    if len(x) < len(y):
        x, y = y, x
    # In units of 1/nm each x has mass m and each y has mass n, so an x is matched to at most two y.
    n, m = len(x), len(y)
    # It is rounded down, so that j is never too large, and it is faster than an integer division.
    ratio = m / n * (1 - 2.0**-50)
    for i in iterate_lane_values(n):
        j = np.int64(i * ratio)
        j = j + ((j + 1) * n <= i * m)
        capacity, value = (j + 1) * n - i * m, x[np.uint64(i)]
        mass = where(capacity < m, capacity, m)
        cost = _add_arc_cost(cost, _compute_distance(value, y[np.uint64(j)]), mass + 0.0, order, scale)
        if is_any_lane(mass < m):
            length = _compute_distance(value, y[np.uint64(j + (mass < m))])
            cost = _add_arc_cost(cost, length, m - mass + 0.0, order, scale)
    return (cost[0] + cost[1]) / (n * m), cost[2]


@kernel(reorder=True)
def _compute_paired_cost(x: np.ndarray, y: np.ndarray, squared: bool) -> float:
    """Return the mean of |x − y| or of its square. Blocked sums vectorize, with negligible rounding."""
    total = compensation = 0.0
    for start in range(0, len(x), _SUM_BLOCK_SIZE):
        block_sum = 0.0
        for i in range(np.uint64(start), np.uint64(min(start + _SUM_BLOCK_SIZE, len(x)))):
            length = _compute_distance(x[i], y[i])
            block_sum += length * (length if squared else 1.0)
        total, compensation = _add_compensated(total, compensation, block_sum)
    return (total + compensation) / len(x)


@kernel
def compute_plan_distance(x: np.ndarray, y: np.ndarray, plan: Any, order: float) -> float:
    """Return the Wasserstein distance under `plan`, or between equally weighted samples if it is None."""
    cost, max_length = _compute_plan_cost(x, y, plan, 1.0 if order == np.inf else order, 1.0)
    if order == np.inf or max_length == 0 or max_length == np.inf:
        return max_length
    if _MIN_SAFE_COST < cost < np.inf:
        return cost if order == 1 else math.sqrt(cost) if order == 2 else cost ** (1 / order)
    return max_length * _compute_plan_cost(x, y, plan, order, max_length)[0] ** (1 / order)


@kernel
def compute_sorted_wasserstein(
    x: np.ndarray, y: np.ndarray, x_weights: Any, y_weights: Any, order: float
) -> float:
    """Return the Wasserstein distance; inf if the difference of two values overflows."""
    if x_weights is None:
        if len(x) == len(y) and (order == 1 or order == 2):
            cost = _compute_paired_cost(x, y, order == 2)
            if _MIN_SAFE_COST < cost < np.inf:
                return cost if order == 1 else math.sqrt(cost)
        return compute_plan_distance(x, y, None, order)
    return compute_plan_distance(x, y, compute_monotone_plan(x_weights, y_weights), order)


@kernel
def _compute_cdf_norms(x: np.ndarray, y: np.ndarray, a: Any, b: Any, scale: float) -> tuple[float, float]:
    """Return sup |F − G| and scale √(2 ∫ (F − G)²), given the CDF levels, or None for equal weights."""
    n, m = len(x), len(y)
    i = j = 0
    max_height = area = compensation = 0.0
    previous = min(x[0], y[0])
    last = max(x[n - 1], y[m - 1])
    while True:
        u, v = x[i] if i < n else last, y[j] if j < m else last
        value = where(u < v, u, v)
        height = abs(
            float(i * m - j * n) if a is None else _subtract_levels(_get_level(a, i), _get_level(b, j))
        )
        # Within a run of ties the counts are not yet those of the CDFs.
        height = where(value != previous, height, 0.0)
        max_height = where(height > max_height, height, max_height)
        height *= scale
        area, compensation = _add_compensated(
            area, compensation, height * (height * _compute_distance(value, previous))
        )
        if not value < last:
            break
        i += not u > v
        j += not v > u
        previous = value
    normalizer = float(n * m) if a is None else 1.0
    return max_height / normalizer, math.sqrt(2 * (area + compensation)) / normalizer


@jitable
def _count_at_most(values: np.ndarray, count: int, limit: Any) -> int:
    """Return the number of `values` that are at most `limit`, by galloping from the lower bound `count`."""
    step, is_growing = 1, True
    while step:
        is_within_limit = count + step <= len(values) and values[count + step - 1] <= limit
        count += step * is_within_limit
        is_growing &= is_within_limit
        step = 2 * step if is_growing else step // 2
    return count


@jitable
def _find_max_cdf_excess(x: np.ndarray, y: np.ndarray, max_excess: int, stride: int) -> int:
    """Return the maximum of `max_excess` and nm (F − G) at every `stride`-th x, for equal weights."""
    n, m = len(x), len(y)
    i = j = 0
    while i < n:
        j = _count_at_most(y, j, x[i])
        max_excess = max(max_excess, (i + 1) * m - j * n)
        # G is non-decreasing, so no skipped x can give a larger excess.
        i = max(i + stride, (max_excess + j * n) // m)
    return max_excess


@kernel
def compute_sorted_ks(x: np.ndarray, y: np.ndarray, x_weights: Any, y_weights: Any) -> float:
    """Return the Kolmogorov–Smirnov distance."""
    if x_weights is None:
        excess = 0
        # A coarse pass finds a lower bound that lets the fine pass skip most values.
        for stride in (_COARSE_STRIDE, 1):
            excess = _find_max_cdf_excess(y, x, _find_max_cdf_excess(x, y, excess, stride), stride)
        return excess / (len(x) * len(y))
    return _compute_cdf_norms(x, y, _compute_cdf_levels(x_weights), _compute_cdf_levels(y_weights), 1.0)[0]


@kernel
def compute_sorted_energy(x: np.ndarray, y: np.ndarray, x_weights: Any, y_weights: Any) -> float:
    """Return the energy distance; a non-finite value if the integral overflows."""
    if x_weights is None:
        return _compute_cdf_norms(x, y, None, None, 1.0)[1]
    a, b = _compute_cdf_levels(x_weights), _compute_cdf_levels(y_weights)
    norm = _compute_cdf_norms(x, y, a, b, 1.0)[1]
    if norm * norm < _MIN_SAFE_COST:
        norm = _compute_cdf_norms(x, y, a, b, 1e200)[1] / 1e200
    return norm


@jitable
def _get_row(table: np.ndarray, index: int) -> np.ndarray:
    # A table of one row is broadcast over the batch.
    return table[index % len(table)]


def _create_batched_kernel(distance: Callable[..., float]) -> Callable[..., None]:
    @kernel
    def compute_batch(
        x: np.ndarray,
        y: np.ndarray,
        x_weights: Any,
        y_weights: Any,
        pairs: Any,
        out: np.ndarray,
        options: Any,
    ) -> None:
        """Set `out[k]` to the distance between row `pairs[0][k]` of x and row `pairs[1][k]` of y."""
        for k in range(len(out)):
            i, j = pairs[0][k], pairs[1][k]
            if x_weights is None:
                out[k] = distance(_get_row(x, i), _get_row(y, j), None, None, *options)
            else:
                out[k] = distance(
                    _get_row(x, i), _get_row(y, j), _get_row(x_weights, i), _get_row(y_weights, j), *options
                )

    return compute_batch


BATCHED_KERNELS = {
    distance: _create_batched_kernel(distance)
    for distance in (compute_sorted_wasserstein, compute_sorted_ks, compute_sorted_energy)
}
