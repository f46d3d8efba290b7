"""Numerically stable functions of the ratio of two parameters, used by the closed forms.

Each also takes the difference of the two, which the caller may have to higher accuracy.
"""

from howfar.backends.arrays import Array, detach, get_namespace
from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import exp, expm1, fma, log, log1p, overload_in_kernels, where
from howfar.numerics.remainders import (
    compute_expm1_remainder,
    compute_kl_term,
    compute_log_quotient,
    compute_log_ratio_and_kl_term,
    expand_log_ratio,
)
from howfar.runtime.jit import JIT_DISABLED, jitable


def _split_significand(x: Array, precision: int) -> tuple[Array, Array]:
    """Return (high, low) with half of the `precision` bits each (Veltkamp splitting)."""
    scaled = x * 2.0 ** ((precision + 1) // 2) + x
    high = detach(scaled - (scaled - x))
    return high, x - high


@overload_in_kernels(lambda a, b, c: fma(a, b, c))
def compute_fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """Return a b + c, accurate under cancellation. Outside a kernel it uses Dekker's product."""
    precision = 24 if getattr(a, "dtype", None) == get_namespace(a).float32 else 53
    a_high, a_low = _split_significand(a, precision)
    b_high, b_low = _split_significand(b + 0 * a, precision)
    return (((c + a_high * b_high) + a_high * b_low) + a_low * b_high) + a_low * b_low


@overload_in_kernels(lambda p, q, difference: expand_log_ratio(p, q, difference)[1])
def compute_positive_kl_term(p: Array, q: Array, difference: Array) -> Array:
    """Return `compute_kl_term` for positive normal floats, which is faster in a kernel."""
    return compute_kl_term(p, q, difference)


@overload_in_kernels(lambda p, q, difference: expand_log_ratio(p, q, difference)[1])
def compute_fast_kl_term(p: Array, q: Array, difference: Array) -> Array:
    """Return `compute_positive_kl_term`; on tensors in fewer operations, to 1 ulp of `difference`."""
    # An interpreted kernel calls this body, and needs the accuracy of the compiled one.
    if JIT_DISABLED and isinstance(difference, float):
        return compute_positive_kl_term(p, q, difference)
    is_close = abs(difference) < 0.5 * q
    return p * where(is_close, log1p(where(is_close, difference, 0.0) / q), log(p) - log(q)) - difference


@overload_in_kernels(lambda x, y, increase: expand_log_ratio(x, y, 0.0 - increase)[2])
def compute_ratio_remainder(x: Array, y: Array, increase: Array) -> Array:
    """Return y/x − 1 − ln(y/x), for positive normal floats with increase = y − x."""
    if JIT_DISABLED and isinstance(increase, float):
        return expand_log_ratio(x, y, 0.0 - increase)[2]
    return compute_fast_kl_term(x, y, -increase) / x


@overload_in_kernels(lambda p, q, difference: expand_log_ratio(p, q, difference)[0])
def compute_positive_log_ratio(p: Array, q: Array, difference: Array) -> Array:
    """Return `compute_accurate_log_ratio` for positive normal floats, which is faster in a kernel."""
    return compute_accurate_log_ratio(p, q, difference)


@overload_in_kernels(lambda p, q, difference: compute_log_ratio_and_kl_term(p, q, difference)[0])
def compute_accurate_log_ratio(p: Array, q: Array, difference: Array) -> Array:
    """Return ln(p/q) for positive p and q, with difference = p − q."""
    is_close = abs(difference) < 0.5 * q
    relative_difference = where(is_close, difference, 0.0) / where(is_close, q, 1.0)
    return where(is_close, log1p(relative_difference), compute_log_quotient(p, q))


@jitable
def compute_mean_difference(p: Array, difference: Array, log_ratio: Array, weight: float) -> Array:
    """Return p^(1−w) q^w − (1 − w) p − w q for a weight w of at most ½, given p − q and ln(p/q)."""
    is_close = abs(log_ratio) < 1
    x = -weight * log_ratio
    series = p * (
        compute_expm1_remainder(where(is_close, x, 0.0))
        - weight * compute_expm1_remainder(where(is_close, -log_ratio, 0.0))
    )
    # e^x can overflow even if p e^x does not.
    is_large = x > 30
    growth = where(is_large, exp(log(where(is_large, p, 1.0)) + x) - p, p * expm1(where(is_large, 0.0, x)))
    return where(is_close, series, growth + weight * difference)


@jitable
def interpolate_linearly(a: Array, b: Array, weight: float) -> Array:
    """Return w a + (1 − w) b for w ≥ 0. For w > 1 it compensates for cancellation."""
    if weight > 1:
        difference, error = add_with_error(a, -b)
        return compute_fused_multiply_add(difference, weight, b) + weight * error
    return weight * a + (1.0 - weight) * b
