"""Null distributions of a 2 × k contingency table with float64 count vectors `a` and `b`.

The null hypothesis is a random split of the pooled rows, under which each count is hypergeometric.
"""

import math
from typing import Any

import numpy as np

from howfar.numerics.elementary import where
from howfar.numerics.lanes import (
    accumulate_products,
    add_lanes,
    compute_libm_log,
    iterate_lane_values,
    iterate_lanes,
)
from howfar.runtime.jit import jitable, kernel


@jitable
def _compute_deviance(a: Any, b: Any, size_a: Any, size_b: Any) -> Any:
    proportion = (a + b) / (size_a + size_b)
    log_ratio_a = compute_libm_log(where(a > 0, a / (proportion * size_a), 1.0))
    log_ratio_b = compute_libm_log(where(b > 0, b / (proportion * size_b), 1.0))
    return 2 * (a * log_ratio_a + b * log_ratio_b)


@jitable
def compute_overlap(a: Any, b: Any) -> Any:
    # Adding 0.25 cancels the leading bias of sqrt(count); the floor of 1.8 compensates for zero counts.
    product = where(a + 0.25 > 1.8, a + 0.25, 1.8) * where(b + 0.25 > 1.8, b + 0.25, 1.8)
    return where((a > 0) & (b > 0), np.sqrt(product), 0.0)


@jitable
def _compute_pmf_ratio(count: Any, total: float, size_a: float, size_b: float) -> Any:
    """Return P(count + 1) / P(count) for the count of `a` in a bin of `total` rows."""
    return (total - count) * (size_a - count) / ((count + 1) * (size_b - total + count + 1))


@jitable
def _compute_null_moments(
    total: float, size_a: float, size_b: float, is_deviance: bool
) -> tuple[float, float]:
    """Return the null mean and variance of a bin's deviance, or else of its overlap.

    The term that is linear in the count cancels across bins, and is excluded from the overlap's variance.
    """
    min_size, max_size = (size_a, size_b) if size_a < size_b else (size_b, size_a)
    size = min_size + max_size
    mean = total * min_size / size
    variance = mean * (max_size / size) * (size - total) / (size - 1)
    min_count = int(max(max(mean - 7 * math.sqrt(variance) - 7, total - max_size), 0.0))
    max_count = int(min(min(mean + 7 * math.sqrt(variance) + 7, total), min_size))
    center = 0.0 if is_deviance else math.sqrt(mean * (total - mean))
    weight, weight_sum, value_sum, square_sum, covariance_sum = 1.0, 0.0, 0.0, 0.0, 0.0
    for integer in iterate_lane_values(min_count, max_count + 1):
        count = integer + 0.0
        ratio = where(integer > min_count, _compute_pmf_ratio(count - 1, total, min_size, max_size), 1.0)
        weight = accumulate_products(weight, ratio)
        if is_deviance:
            value = _compute_deviance(count, total - count, min_size, max_size)
        else:
            value = compute_overlap(count, total - count) - center
            covariance_sum = add_lanes(covariance_sum, weight * value * (count - mean))
        weight_sum = add_lanes(weight_sum, weight)
        value_sum = add_lanes(value_sum, weight * value)
        square_sum = add_lanes(square_sum, weight * value * value)
    value_mean, covariance = value_sum / weight_sum, covariance_sum / weight_sum
    value_variance = square_sum / weight_sum - value_mean * value_mean - covariance * covariance / variance
    return center + value_mean, max(value_variance, 0.0)


@kernel
def fill_null_moments(
    totals: np.ndarray,
    sizes_a: np.ndarray,
    sizes_b: np.ndarray,
    is_deviance: bool,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Write `_compute_null_moments` of each bin. Runs of equal bins are cheap."""
    total = size_a = size_b = mean = variance = 0.0
    for index in range(len(totals)):
        if totals[index] != total or sizes_a[index] != size_a or sizes_b[index] != size_b:
            total, size_a, size_b = totals[index], sizes_a[index], sizes_b[index]
            mean, variance = _compute_null_moments(total, size_a, size_b, is_deviance)
        means[index], variances[index] = mean, variance


@kernel
def fill_deviances(
    a: np.ndarray, b: np.ndarray, sizes_a: np.ndarray, sizes_b: np.ndarray, deviances: np.ndarray
) -> None:
    """Write each bin's term of the G statistic to `deviances`."""
    for lanes in iterate_lanes(len(a)):
        deviances[lanes] = _compute_deviance(a[lanes], b[lanes], sizes_a[lanes], sizes_b[lanes])


@kernel
def compute_fisher_p_value(a: float, b: float, size_a: float, size_b: float) -> float:
    """Return the two-sided p-value of Fisher's exact test for `a` of `size_a` against `b` of `size_b`."""
    total = a + b
    mode = float(int((total + 1) * (size_a + 1) / (size_a + size_b + 2)))
    observed_weight, count = 1.0, mode
    while count != a and observed_weight > 1e-300:
        if count < a:
            observed_weight *= _compute_pmf_ratio(count, total, size_a, size_b)
            count += 1
        else:
            count -= 1
            observed_weight /= _compute_pmf_ratio(count, total, size_a, size_b)
    observed_weight *= 1 + 1e-9
    weight_sum, tail_weight = 1.0, 1.0 if observed_weight >= 1 else 0.0
    # Sum upward from the mode, then swap the samples to sum downward.
    for _ in range(2):
        weight, count = 1.0, mode
        while weight > max(1e-17 * observed_weight, 1e-305):
            weight *= _compute_pmf_ratio(count, total, size_a, size_b)
            count += 1
            weight_sum += weight
            tail_weight += weight if weight <= observed_weight else 0.0
        mode, size_a, size_b = total - mode, size_b, size_a
    return tail_weight / weight_sum


@kernel
def compute_chi_square_tail(scales: np.ndarray, degrees_of_freedom: float, x: float) -> float:
    """Return P(Σ scale · χ² > x) for independent χ² terms, by Barndorff-Nielsen's saddlepoint formula."""
    max_scale = mean = 0.0
    for scale in scales:
        max_scale = max(max_scale, scale)
        mean += degrees_of_freedom * scale
    if x <= 1e-9 * mean:
        return 1.0
    # The formula is 0/0 at the mean.
    if abs(x - mean) < 1e-4 * mean:
        x = 0.9999 * mean
    # 1/K' is concave and decreasing, so Newton's method never overshoots when started from the right.
    saddlepoint = (1 - degrees_of_freedom * max_scale / x) / (2 * max_scale)
    second_derivative = 1.0
    for _ in range(50):
        derivative = second_derivative = 0.0
        for scale in scales:
            term = scale / (1 - 2 * saddlepoint * scale)
            derivative += degrees_of_freedom * term
            second_derivative += 2 * degrees_of_freedom * term * term
        if abs(derivative - x) < 1e-12 * x:
            break
        saddlepoint += derivative * (1 - derivative / x) / second_derivative
    exponent = 2 * saddlepoint * x
    for scale in scales:
        exponent += degrees_of_freedom * math.log1p(-2 * saddlepoint * scale)
    signed_root = math.copysign(math.sqrt(exponent), saddlepoint)
    correction = math.log(saddlepoint * math.sqrt(second_derivative) / signed_root) / signed_root
    return 0.5 * math.erfc((signed_root + correction) / math.sqrt(2))
