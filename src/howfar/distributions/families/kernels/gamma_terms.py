"""The terms of the KL divergence between gamma or Dirichlet distributions.

With x and y the concentrations of two Dirichlet distributions, and X and Y their totals, the KL is

    Σ D(y_i, x_i Y/X)  +  Σ G(x_i, y_i) − G(X, Y),

where D is `compute_kl_term` and G is `compute_stirling_bregman`. Both parts are non-negative. A gamma
distribution has one such term, with rates instead of totals.
"""

import math

from howfar.backends.arrays import Array, get_namespace
from howfar.numerics.elementary import SMALLEST_NORMAL, overload_in_kernels, where
from howfar.numerics.log_gamma import compute_digamma_remainder, compute_stirling_bregman, compute_trigamma
from howfar.numerics.ratios import (
    compute_fused_multiply_add,
    compute_positive_kl_term,
    compute_positive_log_ratio,
    interpolate_linearly,
)
from howfar.runtime.jit import jitable


@overload_in_kernels(lambda x: 2.0**990)
def _get_rescaling_factor(x: Array) -> float:
    """Return a power of two near the top of the range of the dtype of `x`."""
    return 2.0**110 if getattr(x, "dtype", None) == get_namespace(x).float32 else 2.0**990


@jitable
def _rescale_proportion(
    x: Array, x_total: Array, x_error: Array, y_total: Array
) -> tuple[Array, Array, Array]:
    """Scale x and X exactly by a common factor, so that Y/X is in range whenever x Y/X is."""
    factor = _get_rescaling_factor(x_total)
    unit = 1.0 + 0.0 * x_total
    scale = where(y_total > factor * x_total, factor * unit, unit)
    scale = where(x_total > factor * y_total, (1 / factor) * unit, scale)
    return x * scale, x_total * scale, x_error * scale


@jitable
def compute_proportion_shift(
    a: Array, b: Array, a_total: Array, b_total: Array, a_error: Array, b_error: Array
) -> Array:
    """Return b − a B/A without cancellation. Each total is given as a float and its rounding error."""
    a, a_total, a_error = _rescale_proportion(a, a_total, a_error, b_total)
    ratio = b_total / a_total
    residual = compute_fused_multiply_add(-ratio, a_total, b_total) + (b_error - ratio * a_error)
    return compute_fused_multiply_add(-ratio, a, b) - where(a == a_total, residual, a * (residual / a_total))


@jitable
def compute_blend_shift(
    a: Array,
    b: Array,
    a_total: Array,
    b_total: Array,
    a_error: Array,
    b_error: Array,
    start: float,
    end: float,
) -> Array:
    """Return y − x Y/X for the blends x and y of weights `start` and `end`."""
    # It equals (start − end)(b A − a B)/X. Factoring out the total that dominates X prevents overflow.
    x_total = interpolate_linearly(a_total, b_total, start)
    if start < 1:
        swap, zero = b_total > 2.0**20 * a_total, 0.0 * a_total
        a, b = where(swap, b, a), where(swap, a, b)
        a_error, b_error = where(swap, b_error + zero, a_error), where(swap, a_error + zero, b_error)
        a_total, b_total = where(swap, b_total, a_total), where(swap, a_total, b_total)
        x_total = where(swap, -x_total, x_total)
    shift = compute_proportion_shift(a, b, a_total, b_total, a_error, b_error)
    return (start - end) * (a_total / x_total) * shift


@jitable
def compute_deviance_in_range(y: Array, expected: Array, shift: Array) -> Array:
    """Return D(y, expected) for normal floats, with shift = y − expected."""
    # The accurate shift may have overflowed where it is not needed.
    difference = where(abs(y - expected) < 0.5 * y, shift, y - expected)
    return compute_positive_kl_term(y, expected + SMALLEST_NORMAL, difference)


@jitable
def compute_deviance(y: Array, x: Array, x_total: Array, y_total: Array, shift: Array) -> Array:
    """Return D(y, x Y/X) for positive numbers, given shift = y − x Y/X, also if Y/X is out of range."""
    scaled_x, scaled_total, _ = _rescale_proportion(x, x_total, 0.0, y_total)
    expected = scaled_x * (y_total / scaled_total)
    underflows = ((scaled_x < SMALLEST_NORMAL) | (expected < 1e16 * SMALLEST_NORMAL)) & (expected < 0.5 * y)
    log_ratio = compute_positive_log_ratio(y, x, y - x) - compute_positive_log_ratio(
        y_total, x_total, y_total - x_total
    )
    deviance = where(expected == math.inf, expected, compute_deviance_in_range(y, expected, shift))
    return where(underflows, y * (log_ratio - 1.0) + expected, deviance)


@jitable
def compute_gamma_kl(
    a: Array,
    b: Array,
    a_total: Array,
    b_total: Array,
    a_error: Array,
    b_error: Array,
    start: float,
    end: float,
) -> Array:
    """Return one outcome's term D + G of the KL between the blends of weights `start` and `end`."""
    x, y = interpolate_linearly(a, b, start), interpolate_linearly(a, b, end)
    x_total = interpolate_linearly(a_total, b_total, start)
    y_total = interpolate_linearly(a_total, b_total, end)
    is_proper = (y > 0) & (y_total > 0)
    y, y_total = where(is_proper, y, x), where(is_proper, y_total, x_total)
    shift = compute_blend_shift(a, b, a_total, b_total, a_error, b_error, start, end)
    term = compute_deviance(y, x, x_total, y_total, shift)
    term = term + compute_stirling_bregman(x, y, (start - end) * (b - a))
    return where(is_proper & (term < math.inf), term, math.inf)


@jitable
def compute_bregman_of_totals(a: Array, b: Array, difference: Array, start: float, end: float) -> Array:
    """Return G(X, Y) for the blends of the totals `a` and `b`, with difference = b − a."""
    x, y = interpolate_linearly(a, b, start), interpolate_linearly(a, b, end)
    return compute_stirling_bregman(x, where(y > 0, y, x), (start - end) * difference)


@jitable
def differentiate_log_gamma_bregman(x: float, y: float) -> tuple[float, float]:
    """Return the derivatives of ln Γ(y) − ln Γ(x) − (y − x) ψ(x) by x and y, or NaN unless y is positive."""
    log_ratio = compute_positive_log_ratio(y + 3.0, x + 3.0, y - x)
    by_y = log_ratio + (compute_digamma_remainder(y) - compute_digamma_remainder(x))
    return (x - y) * compute_trigamma(x), where(y > 0, by_y, math.nan)


@jitable
def compute_blend_gradients(by_start: float, by_end: float, start: float, end: float) -> tuple[float, float]:
    """Apply the chain rule: from a blend KL's derivatives by its two blends to those by p and by q."""
    return start * by_start + end * by_end, (1.0 - start) * by_start + (1.0 - end) * by_end
