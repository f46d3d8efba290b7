"""The measures of probability vectors, each as a sum over the outcomes that two rows share.

An outcome's term combines features that belong to one row alone, so logarithms and roots are computed
once per row, not once per pair. Where the term is a product, all the sums are a matrix product.

The sums cancel for nearly equal rows. A finalizer receives a cancellation `threshold`, below which
a result may have lost too many digits, and returns NaN for such a result.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from howfar.numerics.elementary import LN2, SMALLEST_NORMAL, compute_normal_float_log, exp, sqrt, where
from howfar.runtime.jit import jitable


class RowEntry(NamedTuple):
    """One outcome of one row."""

    p: float
    low: float
    """The rounding error of p from normalizing the row."""
    exponent: float


Features = tuple[float, float]
FeaturesAndRowTerm = tuple[float, float, float]

MIN_PROBABILITY = 1e-290
"""The sums are inaccurate for a row that has a smaller positive probability."""

# Represents an infinite feature: times 0 it is 0, and times a probability it exceeds any finite result.
_INFINITY_SENTINEL = 1e300
_MAX_FEATURE = 1e140


@jitable
def _compute_log(p: float) -> float:
    return where(p > 0, compute_normal_float_log(p), -_INFINITY_SENTINEL)


@jitable
def _compute_p_log_p(p: float) -> float:
    return p * compute_normal_float_log(p)


@jitable
def _extract_probability(entry: RowEntry) -> FeaturesAndRowTerm:
    return entry.p, 0.0, 0.0


@jitable
def _extract_probability_and_entropy(entry: RowEntry) -> FeaturesAndRowTerm:
    return entry.p, 0.0, _compute_p_log_p(entry.p)


@jitable
def _extract_log(entry: RowEntry) -> FeaturesAndRowTerm:
    return _compute_log(entry.p), 0.0, 0.0


@jitable
def _extract_probability_and_log(entry: RowEntry) -> FeaturesAndRowTerm:
    return entry.p, _compute_log(entry.p), _compute_p_log_p(entry.p)


@jitable
def _extract_log_and_probability(entry: RowEntry) -> FeaturesAndRowTerm:
    return _compute_log(entry.p), entry.p, _compute_p_log_p(entry.p)


@jitable
def _extract_half_and_entropy(entry: RowEntry) -> FeaturesAndRowTerm:
    return 0.5 * entry.p, _compute_p_log_p(0.5 * entry.p), 0.0


@jitable
def _extract_double_double(entry: RowEntry) -> FeaturesAndRowTerm:
    return entry.p, entry.low, 0.0


@jitable
def _extract_square_root(entry: RowEntry) -> FeaturesAndRowTerm:
    return sqrt(entry.p), 0.0, 0.0


@jitable
def _mark_out_of_range(p: float, power: float, at_zero: float) -> FeaturesAndRowTerm:
    """Return `power` as the feature, with a NaN row term if its products could overflow or underflow."""
    is_in_range = (p == 0) | (power > 1 / _MAX_FEATURE) & (power < _MAX_FEATURE)
    return where(p > 0, power, at_zero), 0.0, where(is_in_range, 0.0, math.nan)


@jitable
def _extract_power(entry: RowEntry) -> FeaturesAndRowTerm:
    power = exp(entry.exponent * compute_normal_float_log(entry.p))
    return _mark_out_of_range(entry.p, power, where(entry.exponent < 0, _INFINITY_SENTINEL, 0.0))


@jitable
def _extract_numerator(entry: RowEntry) -> FeaturesAndRowTerm:
    return _mark_out_of_range(entry.p, entry.p, 0.0)


@jitable
def _extract_reciprocal(entry: RowEntry) -> FeaturesAndRowTerm:
    return _mark_out_of_range(entry.p, 1.0 / entry.p, _INFINITY_SENTINEL)


@jitable(reorder=True)
def multiply_features(p: Features, q: Features) -> float:
    """Return the term of a measure that is one matrix product."""
    return p[0] * q[0]


@jitable
def multiply_feature_pairs(p: Features, q: Features) -> float:
    """Return the term of a measure that is the sum of two matrix products."""
    return p[0] * q[0] + p[1] * q[1]


@jitable
def count_outcome(p: Features, q: Features) -> float:
    """Return the term that counts the shared outcomes."""
    return 1.0


@jitable
def _take_minimum(p: Features, q: Features) -> float:
    return where(p[0] < q[0], p[0], q[0])


@jitable
def _compute_mixing_term(p: Features, q: Features) -> float:
    """Return (p + q) ln(p + q) − p ln p − q ln q."""
    return _compute_p_log_p(p[0] + q[0]) - (p[1] + q[1])


@jitable
def _compute_js_series_term(p: Features, q: Features) -> float:
    """Return the term of JS as a series in s = (p − q)/(p + q), or NaN if s is too large."""
    difference = (p[0] - q[0]) + (p[1] - q[1])
    s = difference / (p[0] + q[0] + SMALLEST_NORMAL)
    return where(abs(s) < 0.15, difference * s * _evaluate_js_series(s * s), math.nan)


@jitable(reorder=True)
def _evaluate_js_series(z: float) -> float:
    return 1 / 4 + z * (1 / 24 + z * (1 / 60 + z * (1 / 112 + z * (1 / 180 + z * (1 / 264)))))


@jitable(reorder=True)
def add_terms(a: float, b: float) -> float:
    """Return a + b, in a form that the compiler may reassociate."""
    return a + b


@jitable
def _take_maximum(a: float, b: float) -> float:
    return where(a > b, a, b)


@jitable
def _finalize_unbounded(total: float, row_sums: float, threshold: float, _: float) -> float:
    value = row_sums - total
    value = where(total < -0.1 * _INFINITY_SENTINEL * MIN_PROBABILITY, value + math.inf, value)
    return where(value >= threshold * (1.0 - total), value, math.nan)


@jitable
def _finalize_bounded(total: float, row_sums: float, threshold: float, upper_bound: float) -> float:
    value = (upper_bound + row_sums) - total
    return where(value > threshold, where(value < upper_bound, value, upper_bound), math.nan)


@jitable
def _finalize_series(total: float, row_sums: float, _: float, min_total: float) -> float:
    return where(total + row_sums > min_total, total, math.nan)


@jitable
def _finalize_bounded_root(total: float, row_sums: float, threshold: float, upper_bound: float) -> float:
    return sqrt(_finalize_bounded(total, row_sums, threshold, upper_bound))


@jitable
def _finalize_scaled_log(total: float, row_sums: float, threshold: float, scale: float) -> float:
    log_total = compute_normal_float_log(total)
    value = where((total == 0) | (total > 1e10 * _MAX_FEATURE), math.inf, scale * log_total)
    return where(abs(log_total) > threshold + row_sums, value, math.nan)


@dataclass(frozen=True, eq=False)
class FactoredMeasure:
    """finalize(Σ term(extract_p(p), extract_q(q)), Σ row terms of p and q, threshold, constant)."""

    extract_p: Callable[[RowEntry], FeaturesAndRowTerm]
    extract_q: Callable[[RowEntry], FeaturesAndRowTerm]
    term: Callable[[Features, Features], float]
    finalize: Callable[[float, float, float, float], float]
    constant: float = 0.0
    exponents: tuple[float, float] = (0.0, 0.0)
    """The `RowEntry.exponent` for `extract_p` and for `extract_q`."""
    feature_count: int = 1
    """How many of the two features the term reads."""
    merge: Callable[[float, float], float] = add_terms
    requires_support: tuple[bool, bool] = (False, False)
    """Whether the measure is inf if p has an outcome that q lacks, and the reverse."""
    series_form: "FactoredMeasure | None" = None
    """A sum over all outcomes that does not cancel, for nearly equal rows."""


KL = FactoredMeasure(
    _extract_probability_and_entropy,
    _extract_log,
    multiply_features,
    _finalize_unbounded,
    requires_support=(True, False),
)
CROSS_ENTROPY = FactoredMeasure(
    _extract_probability, _extract_log, multiply_features, _finalize_unbounded, requires_support=(True, False)
)
PSI = FactoredMeasure(
    _extract_probability_and_log,
    _extract_log_and_probability,
    multiply_feature_pairs,
    _finalize_unbounded,
    feature_count=2,
    requires_support=(True, True),
)
# The rounding of the rows' totals adds up to 1e-31 to this sum.
_JS_SERIES = FactoredMeasure(
    _extract_double_double,
    _extract_double_double,
    _compute_js_series_term,
    _finalize_series,
    1e-20,
    feature_count=2,
)
JS = FactoredMeasure(
    _extract_half_and_entropy,
    _extract_half_and_entropy,
    _compute_mixing_term,
    _finalize_bounded,
    LN2,
    feature_count=2,
    series_form=_JS_SERIES,
)
TOTAL_VARIATION = FactoredMeasure(
    _extract_probability, _extract_probability, _take_minimum, _finalize_bounded, 1.0
)
SQUARED_HELLINGER = FactoredMeasure(
    _extract_square_root, _extract_square_root, multiply_features, _finalize_bounded, 1.0
)
HELLINGER = FactoredMeasure(
    _extract_square_root, _extract_square_root, multiply_features, _finalize_bounded_root, 1.0
)
BHATTACHARYYA = FactoredMeasure(
    _extract_square_root, _extract_square_root, multiply_features, _finalize_scaled_log, -1.0
)
MAX_LOG_RATIO = FactoredMeasure(
    _extract_numerator,
    _extract_reciprocal,
    multiply_features,
    _finalize_scaled_log,
    1.0,
    merge=_take_maximum,
    requires_support=(True, False),
)


@functools.lru_cache(maxsize=16)
def create_renyi_measure(alpha: float) -> FactoredMeasure:
    """Return the Rényi divergence of order `alpha` in factored form."""
    if alpha in (1, math.inf):
        return KL if alpha == 1 else MAX_LOG_RATIO
    exponents = alpha, 1 - alpha
    return FactoredMeasure(
        _extract_power,
        _extract_power,
        multiply_features,
        _finalize_scaled_log,
        1 / (alpha - 1),
        exponents,
        requires_support=(alpha > 1, False),
    )
