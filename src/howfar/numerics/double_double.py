"""Arithmetic to about 30 digits on NumPy arrays, for recorded formulas whose terms cancel in float64.

An infinite operand, or a result beyond 1e300, gives NaN. The caller silences NumPy's warnings.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from howfar.backends.arrays import Array
from howfar.numerics import elementary, log_gamma
from howfar.numerics.compensated import add_with_error
from howfar.numerics.expressions import Expression, replay_operations
from howfar.numerics.ratios import compute_fused_multiply_add

# Stirling's series is used from this argument up, where these Bernoulli numbers B₂, B₄, ... suffice.
_MIN_STIRLING_ARGUMENT = 32
_BERNOULLI_NUMBERS = "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798 -174611/330 854513/138"


class DoubleDouble:
    """The unevaluated sum of `high` and a `low` that is below its rounding error."""

    __array_ufunc__ = None

    def __init__(self, high: Array, low: Array = 0.0) -> None:
        self.high, self.low = add_with_error(high, low)

    def __add__(self, other: Any) -> "DoubleDouble":
        other = convert_number(other)
        total, error = add_with_error(self.high, other.high)
        return DoubleDouble(total, error + (self.low + other.low))

    def __mul__(self, other: Any) -> "DoubleDouble":
        other = convert_number(other)
        product = self.high * other.high
        error = compute_fused_multiply_add(self.high, other.high, -product)
        return DoubleDouble(product, error + (self.high * other.low + self.low * other.high))

    def __truediv__(self, other: Any) -> "DoubleDouble":
        other = convert_number(other)
        quotient = self.high / other.high
        return DoubleDouble(quotient, (self - other * quotient).high / other.high)

    def __neg__(self) -> "DoubleDouble":
        return DoubleDouble(-self.high, -self.low)

    def __sub__(self, other: Any) -> "DoubleDouble":
        return self + -other

    def __abs__(self) -> "DoubleDouble":
        return select_number(self.high < 0, -self, self)

    def multiply_by_power_of_two(self, exponent: Array) -> "DoubleDouble":
        """Return this number times 2^exponent, which is exact."""
        return DoubleDouble(np.ldexp(self.high, exponent), np.ldexp(self.low, exponent))


def convert_number(value: Any) -> DoubleDouble:
    """Convert a float, an array or a `Fraction`."""
    if type(value) is Fraction:
        return DoubleDouble(float(value), float(value - Fraction(float(value))))
    return value if type(value) is DoubleDouble else DoubleDouble(np.float64(value))


def select_number(condition: Array, a: Any, b: Any) -> DoubleDouble:
    """Return `a` where `condition` holds, else `b`."""
    a, b = convert_number(a), convert_number(b)
    return DoubleDouble(np.where(condition, a.high, b.high)[()], np.where(condition, a.low, b.low)[()])


_LN2 = DoubleDouble(elementary.LN2, 2.3190468138462996e-17)
_HALF_LOG_TAU = DoubleDouble(log_gamma.HALF_LOG_TAU, log_gamma.HALF_LOG_TAU_ERROR)
_ONE = convert_number(1.0)
_EXPM1_SERIES = [convert_number(Fraction(1, math.factorial(k))) for k in range(1, 23)]
_ATANH_SERIES = [convert_number(Fraction(2, k)) for k in range(1, 42, 2)]
_STIRLING_SERIES, _DIGAMMA_SERIES = (
    [
        convert_number(Fraction(number) / (2 * k * (1 if is_derivative else 2 * k - 1)))
        for k, number in enumerate(_BERNOULLI_NUMBERS.split(), 1)
    ]
    for is_derivative in (False, True)
)


def _sum_series(coefficients: Sequence[DoubleDouble], x: DoubleDouble) -> DoubleDouble:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def compute_log(x: DoubleDouble) -> DoubleDouble:
    """Return ln x for a positive x."""
    exponent = np.frexp(x.high * math.sqrt(0.5))[1]
    significand = x.multiply_by_power_of_two(-exponent)
    s = (significand - 1.0) / (significand + 1.0)
    return s * _sum_series(_ATANH_SERIES, s * s) + _LN2 * exponent


def compute_exp(x: DoubleDouble, offset: float = 0.0) -> DoubleDouble:
    """Return e^x + offset. With the offset −1 it keeps its relative accuracy near 0."""
    x = select_number(x.high < -800, -800.0, x)
    exponent = np.rint(x.high / elementary.LN2)
    reduced = x - _LN2 * exponent
    power = convert_number(np.exp2(exponent))
    return power * reduced * _sum_series(_EXPM1_SERIES, reduced) + (power + offset)


def _compute_sqrt(x: DoubleDouble) -> DoubleDouble:
    root = convert_number(np.sqrt(x.high))
    return root + (x - root * root).high / (2 * root.high)


def _expand_log_gamma(x: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
    """Return the s(x) and s′(x) of `log_gamma`."""
    is_small = x.high < _MIN_STIRLING_ARGUMENT
    shifted = select_number(is_small, x + _MIN_STIRLING_ARGUMENT, x)
    inverse, log_shifted = _ONE / shifted, compute_log(shifted)
    square = inverse * inverse
    value = _HALF_LOG_TAU - log_shifted * 0.5 + inverse * _sum_series(_STIRLING_SERIES, square)
    derivative = -(inverse * 0.5 + square * _sum_series(_DIGAMMA_SERIES, square))
    if not np.any(is_small):
        return value, derivative
    product, product_derivative, log_x = x, _ONE, compute_log(x)
    for step in range(1, _MIN_STIRLING_ARGUMENT):
        factor = x + step
        product, product_derivative = product * factor, product_derivative * factor + product
    value_change = shifted * log_shifted - x * log_x - compute_log(product) - _MIN_STIRLING_ARGUMENT
    derivative_change = log_shifted - log_x - product_derivative / product
    return value + select_number(is_small, value_change, 0.0), derivative + select_number(
        is_small, derivative_change, 0.0
    )


def _compute_gamma_entropy(x: DoubleDouble, digamma_count: DoubleDouble) -> DoubleDouble:
    value, derivative = _expand_log_gamma(x)
    return value - x * derivative + (digamma_count + 1.0) * (compute_log(x) + derivative)


def _compute_digamma_increment(x: DoubleDouble, difference: DoubleDouble) -> DoubleDouble:
    y = x + difference
    return compute_log(y) - compute_log(x) + _expand_log_gamma(y)[1] - _expand_log_gamma(x)[1]


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        each: each for each in (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, abs)
    },
    elementary.log: compute_log,
    elementary.log1p: lambda x: compute_log(x + 1.0),
    elementary.exp: compute_exp,
    elementary.expm1: lambda x: compute_exp(x, -1.0),
    elementary.sqrt: _compute_sqrt,
    log_gamma.compute_stirling_remainder: lambda x: _expand_log_gamma(x)[0],
    log_gamma.compute_gamma_entropy: _compute_gamma_entropy,
    log_gamma.compute_digamma_increment: _compute_digamma_increment,
}


def evaluate_expressions(
    results: Sequence[Any],
    arguments: Mapping[Expression, Array],
    other_functions: Mapping[Any, Callable[..., Any]],
) -> list[DoubleDouble]:
    """Evaluate `results` at float arguments. A function without a version here runs on rounded operands."""
    functions = _FUNCTIONS | dict(other_functions)

    def apply_function(function: Any, *operands: Any) -> Any:
        if function is elementary.where:
            return select_number(*operands)
        if function in functions:
            return functions[function](*map(convert_number, operands))
        return function(*(x.high if type(x) is DoubleDouble else x for x in operands))

    return list(map(convert_number, replay_operations(results, dict(arguments), apply_function)))
