"""Sampling, rounding and clustering of float64 values.

The kernels that every comparison runs allocate no arrays and create no views: loading such a kernel from
the cache imports Numba's array implementation, which takes 30 ms.
"""

import math
from typing import Any

import numpy as np

from howfar.numerics.compensated import multiply_with_error
from howfar.numerics.elementary import where
from howfar.numerics.lanes import is_any_lane, iterate_lanes, lower_at
from howfar.runtime.jit import jitable, kernel

MAX_DIGIT_COUNT = 17
"""The significant digits that identify any float64."""
MIN_SAMPLED_INTEGER = 1e7
"""Smaller integers show neither rounding nor an encoded time, so they are not sampled."""

_SLOT_BITS = 10
# Values that agree to about 10 digits form one bucket, and are sampled together.
_BUCKET_BITS, _HALF_BUCKET = np.uint64(20), np.uint64(2**19)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_EMPTY_SLOT = np.uint64(2**64 - 1)
_MAX_EXPONENT = 308
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])
# For each binary exponent, the power of ten that gives 7 or 8 integer digits, or NaN if that is inexact.
_SHORT_DECIMAL_SCALES = np.array(
    [
        float(10**decimals) if 0 <= decimals <= 22 else np.nan
        for decimals in (6 - math.floor((exponent - 1023) * math.log10(2)) for exponent in range(2048))
    ]
)


@jitable
def _get_power_of_ten(exponent: int) -> float:
    return _POWERS_OF_TEN[exponent + _MAX_EXPONENT]


@jitable
def _find_decade(value: float) -> int:
    """Return floor(log10(abs(value))), at least -308."""
    exponent = int((np.float64(value).view(np.uint64) >> np.uint64(52)) & np.uint64(0x7FF)) - 1023
    # 78913 / 2**18 is log10(2), so this is the decade or one less.
    decade = min(max((exponent * 78913) >> 18, -_MAX_EXPONENT), _MAX_EXPONENT - 1)
    return decade + (abs(value) >= _get_power_of_ten(decade + 1))


@jitable
def _round_to_decimals(value: float, decimals: int) -> float:
    """Return what printf and strtod give, provided that abs(decimals) <= 22."""
    if abs(decimals) > _MAX_EXPONENT or not abs(value) < 1e308:
        return value
    scale = _get_power_of_ten(abs(decimals))
    if decimals > 0 and abs(value) >= 2.0**53 / scale:
        return value
    scaled = value * scale if decimals >= 0 else value / scale
    rounded = np.rint(scaled)
    if abs(scaled - rounded) == 0.5:
        # The tie may be an artifact of the scaling, whose exact error then decides.
        if decimals >= 0:
            error = multiply_with_error(value, scale)[1]
        else:
            product, product_error = multiply_with_error(scaled, scale)
            error = (value - product) - product_error
        if error:
            rounded = scaled + (0.5 if error > 0 else -0.5)
    return rounded / scale if decimals >= 0 else rounded * scale


@kernel
def fill_rounded(values: np.ndarray, precision: int, is_significant: bool, rounded: np.ndarray) -> None:
    """Round to `precision` significant digits if `is_significant`, and otherwise to so many decimals."""
    for index in range(len(values)):
        decimals = precision - 1 - _find_decade(values[index]) if is_significant else precision
        rounded[index] = _round_to_decimals(values[index], decimals)


@kernel
def fill_digit_counts(values: np.ndarray, digits: np.ndarray, decimals: np.ndarray) -> None:
    """Store the fewest significant digits, and the decimals, that give each value to about 2 ulp."""
    for index in range(len(values)):
        value, digit_count = values[index], 1
        decade = _find_decade(value)
        while digit_count < MAX_DIGIT_COUNT and (
            abs(_round_to_decimals(value, digit_count - 1 - decade) - value) > 4e-16 * abs(value)
        ):
            digit_count += 1
        digits[index], decimals[index] = digit_count, digit_count - 1 - decade


@jitable
def find_buckets(words: Any) -> Any:
    """Return the bucket of each float64, given as uint64. The offset keeps 0.5 away from a bucket's edge."""
    return np.add(words, _HALF_BUCKET) >> _BUCKET_BITS


class ValueSampler:
    """A min-hash sample of distinct finite values.

    Each slot keeps the extremes of the bucket with the least hash, so a sample of samples is the sample of
    the union, and two tables sample the same neighborhoods.
    """

    def __init__(self) -> None:
        self._priorities = np.full(2**_SLOT_BITS, _EMPTY_SLOT)
        self._minima, self._negated_maxima = np.full((2, 2**_SLOT_BITS), np.inf)

    def add_values(self, values: np.ndarray) -> None:
        _fill_slots(values, values.view(np.uint64), self._priorities, self._minima, self._negated_maxima)

    def get_values(self) -> np.ndarray:
        """Return the sample, in unspecified order and with repeats."""
        is_filled = self._minima < np.inf
        return np.concatenate([self._minima[is_filled], -self._negated_maxima[is_filled]])


@kernel
def _fill_slots(
    values: np.ndarray,
    words: np.ndarray,
    priorities: np.ndarray,
    minima: np.ndarray,
    negated_maxima: np.ndarray,
) -> None:
    for lanes in iterate_lanes(len(values)):
        priority = np.multiply(find_buckets(words[lanes]), _HASH_MULTIPLIER)
        slot, value = priority >> np.uint64(64 - _SLOT_BITS), values[lanes]
        previous = priorities[slot]
        # One rarely taken branch, so that ties cost no mispredictions.
        if is_any_lane((priority <= previous) & (value != minima[slot])):
            is_sampled = (abs(value) < np.inf) & (
                (abs(value) >= MIN_SAMPLED_INTEGER) | (value != np.rint(value))
            )
            if is_any_lane(is_sampled):
                lower_at(priorities, slot, where(is_sampled, priority, _EMPTY_SLOT))
                is_replaced, is_kept = (
                    priorities[slot] < previous,
                    is_sampled & (priorities[slot] == priority),
                )
                minima[slot] = where(is_replaced, np.inf, minima[slot])
                negated_maxima[slot] = where(is_replaced, np.inf, negated_maxima[slot])
                lower_at(minima, slot, where(is_kept, value, np.inf))
                lower_at(negated_maxima, slot, where(is_kept, -value, np.inf))


@kernel
def has_noisy_decimal(values: np.ndarray, words: np.ndarray) -> bool:
    """Return whether any value is up to about 20 ulp off a decimal of 7 or 8 digits, as 0.1 + 0.2 is.

    `words` is the uint64 view of `values`.
    """
    is_found = False
    for lanes in iterate_lanes(len(values)):
        value = values[lanes]
        scale = _SHORT_DECIMAL_SCALES[(words[lanes] >> np.uint64(52)) & np.uint64(0x7FF)]
        nearest = np.rint(value * scale)
        is_found |= is_any_lane(
            (abs(value * scale - nearest) <= 4e-15 * abs(nearest)) & (nearest / scale != value)
        )
    return is_found


@kernel
def find_cluster_starts(gaps: np.ndarray, tolerance: float, max_width: float) -> np.ndarray:
    """Return whether each of n sorted values starts a cluster, given the n - 1 relative gaps between them.

    A gap above `tolerance` starts a cluster. A chain of smaller gaps that would exceed `max_width` is cut
    at its widest gap past the first `tolerance` of its width.
    """
    is_start = np.zeros(len(gaps) + 1, np.bool_)
    start = 0
    while start <= len(gaps):
        is_start[start] = True
        index, width, cut = start, 0.0, -1
        while index < len(gaps) and gaps[index] <= tolerance and width <= max_width:
            width += gaps[index]
            if width > tolerance and (cut < 0 or gaps[index] > gaps[cut]):
                cut = index
            index += 1
        start = (cut if width > max_width else index) + 1
    return is_start
