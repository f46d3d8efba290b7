"""Elementary functions that work in kernels and on floats, arrays and tensors.

In a kernel the logarithms and exponentials are branch-free and call no library, so the enclosing
loops vectorize. Their error is at most 2 ulp.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from howfar.backends.arrays import Array, get_backend, get_namespace, is_tensor
from howfar.numerics.expressions import Expression
from howfar.runtime.jit import get_inline_options, intrinsic, jitable

LN2 = math.log(2)
SMALLEST_NORMAL = 2.0**-1022

# ln 2 in two parts; the high part has trailing zeros, so that exponent * _LN2_HIGH is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# A Chebyshev fit to 2 (atanh(s) - s) / s³ in s², for |s| up to 3 - 2√2.
_ATANH = (
    0.666666666666667,
    0.39999999999899505,
    0.28571428625975487,
    0.2222221113479508,
    0.18182889125261723,
    0.15331721600556042,
    0.14616449685043406,
)
_SQRT_HALF_BITS, _ONE_BITS = 0x3FE6A09E667F3BCD, 0x3FF0000000000000
# Adding this rounds a float to an integer, which is then stored in the low bits of the significand.
ROUNDING_OFFSET = 1.5 * 2.0**52
_ROUNDING_OFFSET_BITS = 0x4338000000000000


@intrinsic(fallback=lambda x: np.float64(x).view(np.int64))
def bitcast_to_int(context: Any, x: Any) -> Any:
    """Reinterpret a float64 as an int64. For kernels only."""
    return types.int64(types.float64), lambda c, b, s, a: b.bitcast(a[0], c.get_value_type(types.int64))


@intrinsic(fallback=lambda bits: np.uint64(int(bits) % 2**64).view(np.float64))
def bitcast_to_float(context: Any, bits: Any) -> Any:
    """Reinterpret an int64 as a float64. For kernels only."""
    return types.float64(types.int64), lambda c, b, s, a: b.bitcast(a[0], c.get_value_type(types.float64))


def _emulate_fma(a: float, b: float, c: float) -> float:
    try:
        return np.float64(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))
    except (OverflowError, ValueError):
        # An operand or the result is not finite.
        return np.float64(a) * b + c


@intrinsic(fallback=_emulate_fma)
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c with a single rounding. For kernels only."""
    return types.float64(types.float64, types.float64, types.float64), lambda c, b, s, a: b.fma(*a)


@intrinsic(fallback=lambda condition, a, b: a if condition else b)
def _select(context: Any, condition: Any, a: Any, b: Any) -> Any:
    common_type = context.unify_types(a, b)
    return common_type(types.boolean, common_type, common_type), lambda c, b, s, a: b.select(*a)


@intrinsic(fallback=lambda a, b, c: np.float64(a) * b + c)
def multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c: fused if the processor supports it and, unlike `fma`, never emulated."""

    def generate_code(context: Any, builder: Any, signature: Any, a: Any) -> Any:
        return builder.fadd(builder.fmul(a[0], a[1], flags=["contract"]), a[2], flags=["contract"])

    float_type = types.float32 if a == b == c == types.float32 else types.float64
    return float_type(float_type, float_type, float_type), generate_code


def overload_in_kernels(implementation: Callable[..., Any]) -> Callable[[Any], Any]:
    """Make kernels call `implementation` in place of the decorated function."""

    def decorate(function: Any) -> Any:
        options = get_inline_options(reorder=False)
        overload(function, jit_options=options, strict=False)(lambda *arguments: implementation)
        return function

    return decorate


@jitable
def convert_small_int_to_float(n: int) -> float:
    """Return float(n) for |n| < 2^51, in a way that vectorizes without AVX-512. For kernels only."""
    return bitcast_to_float(n + _ROUNDING_OFFSET_BITS) - ROUNDING_OFFSET


@jitable
def compute_normal_float_log(x: float, shift: int = 0) -> float:
    """Return ln(x / 2^shift) for a positive normal float, else some finite value. For kernels only."""
    # x = 2^e m with m in [√½, √2), and ln m = 2 atanh(s). The bias keeps e positive, since AVX2
    # cannot shift signed 64-bit integers.
    biased = np.uint64(bitcast_to_int(x) + (_ONE_BITS - _SQRT_HALF_BITS))
    exponent = np.int64(biased >> np.uint64(52)) - 1023
    m = bitcast_to_float(np.int64(biased & np.uint64(2**52 - 1)) + _SQRT_HALF_BITS)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    w = z * z
    low = multiply_add(w, multiply_add(z, _ATANH[3], _ATANH[2]), multiply_add(z, _ATANH[1], _ATANH[0]))
    high = multiply_add(w, _ATANH[6], multiply_add(z, _ATANH[5], _ATANH[4]))
    fraction = s * multiply_add(z, multiply_add(w * w, high, low), 2.0)
    return multiply_add(convert_small_int_to_float(exponent - shift), LN2, fraction)


def _compute_log(x: float) -> float:
    is_subnormal = x < SMALLEST_NORMAL
    result = compute_normal_float_log(_select(is_subnormal, x * 2.0**54, x), _select(is_subnormal, 54, 0))
    return _select(x > 0, _select(x < np.inf, result, np.inf), _select(x == 0, -np.inf, np.nan))


def _compute_log1p(x: float) -> float:
    u = 1.0 + x
    # The second term corrects for the rounding error of 1 + x.
    return log(u) + _select((u > 0) & (u < 2.0**53), (x - (u - 1.0)) / u, 0.0)


@jitable
def _split_exp(x: float) -> tuple[float, float, float]:
    """Return (a, b, r), where e^x = a b (1 + r) and a and b are powers of 2."""
    x = _select(x < -750.0, -750.0, _select(x > 710.0, 710.0, x))
    shifted = x * (1 / LN2) + ROUNDING_OFFSET
    k = shifted - ROUNDING_OFFSET
    t = multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, x))
    u = t * t
    even = multiply_add(u, multiply_add(u, 1 / 479001600, 1 / 3628800), 1 / 40320)
    even = multiply_add(u, multiply_add(u, multiply_add(u, even, 1 / 720), 1 / 24), 1 / 2)
    odd = multiply_add(u, multiply_add(u, 1 / 6227020800, 1 / 39916800), 1 / 362880)
    odd = multiply_add(u, multiply_add(u, multiply_add(u, odd, 1 / 5040), 1 / 120), 1 / 6)
    exponent = bitcast_to_int(shifted) - _ROUNDING_OFFSET_BITS
    half = exponent >> 1
    remainder = multiply_add(u, multiply_add(t, odd, even), t)
    return bitcast_to_float((half + 1023) << 52), bitcast_to_float((exponent - half + 1023) << 52), remainder


def _compute_exp(x: float) -> float:
    a, b, remainder = _split_exp(x)
    return multiply_add(a, remainder, a) * b


def _compute_expm1(x: float) -> float:
    a, b, remainder = _split_exp(x)
    return multiply_add(a, remainder, a - 1.0 / b) * b


def _create_generic_function(name: str, implementation: Callable[[float], float]) -> Callable[[Array], Array]:
    """Return the function `name` for any operand type; kernels call `implementation`."""
    math_function, numpy_function = getattr(math, name), getattr(np, name)

    def function(x: Array) -> Array:
        if type(x) is float:
            try:
                return math_function(x)
            except (ValueError, OverflowError):
                pass
        elif is_tensor(x):
            return getattr(get_namespace(x), name)(x)
        elif type(x) is Expression:
            return Expression(function, x)
        with np.errstate(all="ignore"):
            return numpy_function(x)

    function.__name__ = function.__qualname__ = name
    return overload_in_kernels(implementation)(function)


log = _create_generic_function("log", _compute_log)
log1p = _create_generic_function("log1p", _compute_log1p)
exp = _create_generic_function("exp", _compute_exp)
expm1 = _create_generic_function("expm1", _compute_expm1)
sqrt = _create_generic_function("sqrt", lambda x: math.sqrt(x))


@overload_in_kernels(lambda condition, a, b: _select(condition, a, b))
def where(condition: Array, a: Array, b: Array) -> Array:
    """Return `a` where `condition` holds, else `b`. Both are evaluated, so mask their inputs too."""
    if isinstance(condition, (bool, np.bool_)):
        return a if condition else b
    if type(condition) is Expression:
        return Expression(where, condition, a, b)
    return get_backend(condition, a, b).where(condition, a, b)
