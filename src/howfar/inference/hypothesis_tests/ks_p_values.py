"""P-values of the Kolmogorov–Smirnov statistic that are valid with ties.

`direction` is 1 for the statistic sup (F − G), −1 for sup (G − F), and 0 for sup |F − G|.
"""

import math
from typing import NamedTuple

import numpy as np

from howfar.inference.hypothesis_tests.kernels.boundary_crossing import (
    MAX_STEPPED_RUN_LENGTH,
    propagate_crossing_probabilities,
)
from howfar.inference.hypothesis_tests.kernels.multinomial_crossing import sum_first_crossings

# The unit of cost is one update of one count by one observation, a fraction of a nanosecond.
_COST_PER_TERM = 8
_COST_BUDGET = 3e7
_COST_BUDGET_PER_OBSERVATION = 300
_MAX_COST_PER_CALL = 5e8
_TIME_BATCH_SIZE = 100_000
EXACT_SIZE_THRESHOLD = 10_000
"""Samples up to this size get the exact p-value regardless of the cost."""
# Beyond this many standard errors the p-value is below the smallest float.
_UNDERFLOW_THRESHOLD = 20
# Distances this close to the observed one differ from it only by rounding.
_TIE_TOLERANCE = 1e-12
# A one-sided test also gets a boundary on its other side, to keep the band narrow. Its squared scaled
# distance is larger by this much, so it adds about e^−40 of the p-value.
_FAR_BOUNDARY_OFFSET = 20
_MIN_ONE_SIDED_SCALED_DISTANCE = 0.005
_RELATIVE_CUTOFF, _MIN_CUTOFF = 1e-20, 1e-307


class PValue(NamedTuple):
    value: float
    exact: bool


def _compute_boundaries(distance: float, effective_size: float, direction: int) -> tuple[float, float]:
    """Return the distances from 0 of the lower and the upper boundary of F − G."""
    far = math.sqrt(distance**2 + _FAR_BOUNDARY_OFFSET / effective_size)
    return far if direction > 0 else distance, far if direction < 0 else distance


def compute_two_sample_p_value(
    distance: float, n: int, m: int, run_ends: np.ndarray, direction: int = 0
) -> PValue:
    """Return the proportion of partitions into sizes n and m with a statistic of at least `distance`.

    `run_ends` holds, for each distinct value, the number of pooled values that do not exceed it.
    """
    if n > m:
        n, m, direction = m, n, -direction
    effective_size = n * m / (n + m)
    boundaries = _compute_boundaries(distance, effective_size, direction)
    scaled_distance, band_width = (
        distance * math.sqrt(effective_size),
        min(sum(boundaries) * effective_size, n),
    )
    if scaled_distance > _UNDERFLOW_THRESHOLD:
        return PValue(0.0, True)
    if len(run_ends) == 2 * n == 2 * m:
        return PValue(_compute_reflection_p_value(round(distance * n), n, direction), True)
    has_long_runs = n + m - len(run_ends) >= MAX_STEPPED_RUN_LENGTH
    run_lengths = np.diff(run_ends, prepend=0) if has_long_runs else run_ends[:0]
    long_runs = run_lengths[run_lengths > MAX_STEPPED_RUN_LENGTH]
    cost = band_width * (
        n + m - long_runs.sum() + _estimate_term_counts(long_runs / 4).sum() * _COST_PER_TERM
    )
    if m > EXACT_SIZE_THRESHOLD and cost > max(_COST_BUDGET, _COST_BUDGET_PER_OBSERVATION * (n + m)):
        return _compute_asymptotic_p_value(scaled_distance, run_ends / (n + m), direction)
    return PValue(_compute_partition_probability(boundaries, n, m, run_ends, cost), True)


def compute_discrete_p_value(
    distance: float, n: int, levels: np.ndarray, is_jump: np.ndarray, direction: int = 0
) -> PValue:
    """Return the probability that the empirical CDF of n draws is at least `distance` from the true CDF.

    The CDF takes the `levels` from 0 to 1. Each increment is one jump (`is_jump`) or many negligible ones.
    """
    scaled_distance, (below, above) = distance * math.sqrt(n), _compute_boundaries(distance, n, direction)
    lower_width, upper_width = n * (below - _TIE_TOLERANCE), n * (above - _TIE_TOLERANCE)
    if scaled_distance > _UNDERFLOW_THRESHOLD:
        return PValue(0.0, True)
    if len(levels) > n or not is_jump.all():
        # Only the levels next to those at which the band changes can be the first to be crossed.
        breakpoints = _list_breakpoints(distance, n, direction)
        increment_indices = levels.searchsorted(breakpoints) - 1
        jumps = increment_indices[is_jump[increment_indices]]
        levels = np.concatenate([levels[jumps], levels[jumps + 1], breakpoints[~is_jump[increment_indices]]])
        levels.sort()
    levels = np.concatenate([[0.0], levels, [1.0]])
    increments = levels[1:] - levels[:-1]
    levels, increments = levels[1:][increments > 0], increments[increments > 0]
    cost = (lower_width + upper_width) * _estimate_term_counts(n * increments).sum() * _COST_PER_TERM
    if cost > 30 * _COST_BUDGET:
        return _compute_asymptotic_p_value(scaled_distance, levels, direction)
    levels = levels[:-1]
    lows = np.maximum(np.floor(n * levels - lower_width) + 1, 0).astype(np.int64)
    highs = np.minimum(np.ceil(n * levels + upper_width) - 1, n).astype(np.int64)
    if min(lower_width, upper_width) <= 0 or np.count_nonzero(lows > highs):
        return PValue(1.0, True)
    # The cutoff is relative to the result. Each pass gives a lower bound, and the first has a guess.
    workspace, lower_bound = np.empty((3, n + 1)), 1e-3 * math.exp(-2 * scaled_distance**2)
    while True:
        cutoff = max(_RELATIVE_CUTOFF * lower_bound, _MIN_CUTOFF)
        value = sum_first_crossings(levels, lows, highs, cutoff, workspace)
        if value >= lower_bound or cutoff == _MIN_CUTOFF:
            return PValue(min(value, 1.0), True)
        lower_bound = value / 2


def _list_breakpoints(distance: float, n: int, direction: int) -> np.ndarray:
    """Return the CDF levels in (0, 1) at which the band of the counts of n draws changes."""
    below, above = _compute_boundaries(distance, n, direction)
    breakpoints = (np.arange(n + 1) / n + [[-above], [below]]).ravel()
    return breakpoints[(breakpoints > 0) & (breakpoints < 1)]


def compute_highest_breakpoint(distance: float, n: int, direction: int) -> float:
    """Return the CDF level above which the band of the counts of n draws is constant."""
    breakpoints = _list_breakpoints(distance, n, direction)
    return breakpoints[breakpoints < 1 - _TIE_TOLERANCE / 2].max(initial=0.0)


def _compute_reflection_p_value(count_difference: int, n: int, direction: int) -> float:
    """For equal sizes without ties: 2 Σ (−1)^(k−1) C(2n, n − k lead) / C(2n, n), or one term for one side."""
    j = np.arange(min(n, count_difference + 7 * math.isqrt(n) + 7))
    terms = np.cumprod((n - j) / (n + 1 + j))[count_difference - 1 :: count_difference]
    return float(terms[0]) if direction else min(2 * float(terms[::2].sum() - terms[1::2].sum()), 1.0)


def _estimate_term_counts(variances: np.ndarray) -> np.ndarray:
    """Return the approximate number of non-negligible terms in the distribution of each count."""
    return 18 * np.sqrt(variances) + 12


def _compute_asymptotic_p_value(scaled_distance: float, proportions: np.ndarray, direction: int) -> PValue:
    """Substitute two smaller samples: asymptotically, only `scaled_distance` and the tie positions matter."""
    if direction:
        scaled_distance = max(scaled_distance, _MIN_ONE_SIDED_SCALED_DISTANCE)
    half_width = sum(_compute_boundaries(scaled_distance, 1, direction)) / 2
    count_difference = math.ceil((_COST_BUDGET * scaled_distance**3 / half_width) ** (1 / 3))
    n = round((count_difference / scaled_distance) ** 2 / 2)
    # A position among the 2n substitutes ends a run if it is the nearest to some of `proportions`.
    is_run_end = np.diff(proportions.searchsorted((np.arange(2 * n + 1) + 0.5) / (2 * n))) > 0
    return PValue(
        _compute_partition_probability(
            _compute_boundaries(count_difference / n, n / 2, direction),
            n,
            n,
            np.flatnonzero(is_run_end) + 1,
            _COST_BUDGET,
        ),
        False,
    )


def _compute_partition_probability(
    boundaries: tuple[float, float], n: int, m: int, run_ends: np.ndarray, cost: float
) -> float:
    """Return P(i/n − j/m reaches a boundary at some run end), for cumulative counts i of n and j of m."""
    below, above = (round(distance * (n * m)) for distance in boundaries)
    probabilities, times = np.zeros((2, n + 3)), np.concatenate([[0], run_ends])
    batch_size = min(_TIME_BATCH_SIZE, math.ceil(len(times) / (1 + cost / _MAX_COST_PER_CALL)))
    for start in range(0, len(times) - 1, batch_size):
        block = times[start : start + batch_size + 1]
        lows = np.maximum((block * n - below) // (n + m) + 1, np.maximum(block - m, 0))
        highs = np.minimum((block * n + above - 1) // (n + m), np.minimum(block, n))
        if start == 0:
            highs[0] = 0
        if (lows > highs).any():
            return 1.0
        propagate_crossing_probabilities(probabilities, block.astype(float), lows, highs)
    return min(float(probabilities[0, n + 1]), 1.0)
