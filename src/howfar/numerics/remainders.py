"""Second-order series remainders and KL terms, computed without the cancellation of their definitions.

Each works in kernels and on floats, arrays and tensors, with a relative error of about 2e-15 in float64.
"""

import math

import numpy as np

from howfar.backends.arrays import Array
from howfar.numerics.elementary import (
    LN2,
    bitcast_to_float,
    bitcast_to_int,
    convert_small_int_to_float,
    expm1,
    log,
    log1p,
    multiply_add,
    overload_in_kernels,
    where,
)
from howfar.runtime.jit import jitable

SERIES_RADIUS = 0.2
"""The largest |s| for which `compute_atanh_remainder` is accurate to rounding."""
MIN_RATIO_OPERAND = 2.0**-1021

# A Chebyshev fit to (atanh(s) − s)/s³ in s², lowest power first.
_ATANH = (
    0.3333333333333333,
    0.200000000000039,
    0.14285714283669596,
    0.11111111518903621,
    0.09090869227361513,
    0.07694417338900958,
    0.0660518024256631,
    0.06802007853562039,
)


@jitable(reorder=True)
def compute_atanh_remainder(s: Array) -> Array:
    """Return atanh(s)/s − 1, for |s| up to `SERIES_RADIUS`."""
    z = s * s
    w = z * z
    low = (_ATANH[0] + z * _ATANH[1]) + w * (_ATANH[2] + z * _ATANH[3])
    high = (_ATANH[4] + z * _ATANH[5]) + w * (_ATANH[6] + z * _ATANH[7])
    return z * (low + w * w * high)


@jitable
def expand_log_ratio(p: float, q: float, difference: float) -> tuple[float, float, float]:
    """Return ln(p/q), p ln(p/q) − p + q, and the latter divided by p. For kernels only.

    p and q are at least `MIN_RATIO_OPERAND`, and `difference` is p − q. Unused results cost nothing.
    """
    # p/q = 2^e (1 + s)/(1 - s), with e taken from the exponent bits so that |s| is at most about 0.2.
    exponent_bits = (bitcast_to_int(p) - bitcast_to_int(q) + (1 << 51)) & -(1 << 52)
    is_near = exponent_bits == 0
    shifted = bitcast_to_float(bitcast_to_int(q) + exponent_bits)
    s = where(is_near, difference, p - shifted) / (p + shifted)
    remainder = 2.0 * compute_atanh_remainder(s)
    # AVX2 cannot shift signed 64-bit integers.
    biased_exponent = np.int64((np.uint64(exponent_bits) ^ np.uint64(1 << 63)) >> np.uint64(52))
    exponent = convert_small_int_to_float(biased_exponent - 2048)
    log_ratio = multiply_add(exponent, LN2, s * (2.0 + remainder))
    kl_term = where(
        is_near, s * multiply_add(p, remainder, difference), multiply_add(p, log_ratio, -difference)
    )
    relative = difference / p
    return log_ratio, kl_term, where(is_near, s * (remainder + relative), log_ratio - relative)


@jitable
def compute_log_ratio_and_kl_term(p: float, q: float, difference: float) -> tuple[float, float]:
    """Extend `expand_log_ratio` to subnormal floats. At 0 the logarithm is a finite placeholder."""
    is_tiny = where(p < q, p, q) < MIN_RATIO_OPERAND
    p_scale, q_scale = where(is_tiny & (p < 1), 2.0**64, 1.0), where(is_tiny & (q < 1), 2.0**64, 1.0)
    x, y = p * p_scale, q * q_scale
    x, y = (
        where(x < MIN_RATIO_OPERAND, MIN_RATIO_OPERAND, x),
        where(y < MIN_RATIO_OPERAND, MIN_RATIO_OPERAND, y),
    )
    log_ratio, kl_term, _ = expand_log_ratio(x, y, difference * p_scale)
    log_ratio = multiply_add(q_scale - p_scale, 2.0**-64 * 64 * LN2, log_ratio)
    is_far = abs(log_ratio) > 1
    return log_ratio, where(is_far, multiply_add(p, log_ratio, -difference), kl_term / p_scale)


@jitable
def compute_small_log1p_remainder(d: Array) -> Array:
    """Return d − ln(1 + d), for d from −1/3 to 1/2."""
    s = d / (2.0 + d)
    return s * (d - 2.0 * compute_atanh_remainder(s))


@jitable
def compute_log1p_remainder(d: Array) -> Array:
    """Return d − ln(1 + d), for d ≥ −1."""
    is_small = (d > -1 / 3) & (d < 1 / 2)
    return where(is_small, compute_small_log1p_remainder(where(is_small, d, 0.0)), d - log1p(d))


@jitable
def compute_expm1_remainder(x: Array) -> Array:
    """Return e^x − 1 − x."""
    is_small = abs(x) < 0.4
    t = where(is_small, x, 0.0)
    u = t * t
    even = 1 / 720 + u * (1 / 40320 + u * (1 / 3628800 + u * (1 / 479001600 + u * (1 / 87178291200))))
    odd = 1 / 120 + u * (1 / 5040 + u * (1 / 362880 + u * (1 / 39916800 + u * (1 / 6227020800))))
    return where(is_small, u * (1 / 2 + u * (1 / 24 + u * even) + t * (1 / 6 + u * odd)), expm1(x) - x)


@jitable
def compute_log_quotient(p: Array, q: Array) -> Array:
    """Return ln(p/q) for positive p and q, even if p/q would overflow or underflow."""
    is_in_range = (p * 1e-15 < q) & (q * 1e-15 < p)
    return log(p / where(is_in_range, q, 1.0)) - log(where(is_in_range, 1.0, q))


@overload_in_kernels(
    lambda p, q, difference: where(
        (q == 0) & (p > 0), math.inf, compute_log_ratio_and_kl_term(p, q, difference)[1]
    )
)
def compute_kl_term(p: Array, q: Array, difference: Array) -> Array:
    """Return p ln(p/q) − p + q, for p, q ≥ 0. `difference` is p − q, as accurately as the caller has it."""
    is_close = abs(difference) < SERIES_RADIUS * (p + q)
    s = where(is_close, difference, 0.0) / where(is_close, p + q, 1.0)
    is_positive = (p > 0) & (q > 0)
    direct = p * compute_log_quotient(where(is_positive, p, 1.0), where(is_positive, q, 1.0)) - difference
    direct = where((q == 0) & (p > 0), math.inf, direct)
    return where(is_close, s * (difference + 2.0 * p * compute_atanh_remainder(s)), direct)
