"""The measures of probability vectors, each a per-outcome term and a finalizer.

The same two functions serve the kernels, NumPy arrays and tensors. A term returns two numbers; the
finalizer receives their sums over the outcomes, and the `unit` to which probabilities sum.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from howfar.backends.arrays import Array
from howfar.numerics.elementary import LN2, exp, expm1, log1p, sqrt, where
from howfar.numerics.outcomes import Outcome, compute_mixture_kl_term
from howfar.numerics.remainders import compute_expm1_remainder, compute_log_quotient
from howfar.runtime.jit import jitable

ValuePair = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class VectorMeasure:
    """finalize(Σ term(outcome, power)[0], Σ term(outcome, power)[1], unit)."""

    term: Callable[[Outcome, float], ValuePair]
    finalize: Callable[[Array, Array, float], Array]
    low_precision_threshold: float = math.inf
    """A first sum above this is accurate to 1e-12 even from the faster low-precision fields."""
    uses_differences: bool = True
    """Whether the term compares p with q; if not, it may read only p, `log_p` and `log_q`."""
    reads_q: bool = True
    reduces_by_max: bool = False
    """Whether the first numbers of the terms are reduced to their maximum, not their sum."""


@jitable
def _compute_entropy_term(outcome: Outcome, _: float) -> ValuePair:
    return -outcome.p * outcome.log_p, 0.0


@jitable
def _compute_cross_entropy_term(outcome: Outcome, _: float) -> ValuePair:
    return where(outcome.only_in_p, math.inf, -outcome.p * outcome.log_q), 0.0


@jitable
def _compute_kl_term(outcome: Outcome, _: float) -> ValuePair:
    return where(outcome.only_in_p, math.inf, outcome.kl_term), 0.0


@jitable
def _compute_psi_term(outcome: Outcome, _: float) -> ValuePair:
    return where(outcome.only_in_p | outcome.only_in_q, math.inf, outcome.difference * outcome.log_ratio), 0.0


@jitable
def _compute_js_term(outcome: Outcome, _: float) -> ValuePair:
    mixture, half_difference = 0.5 * (outcome.p + outcome.q), 0.5 * outcome.difference
    p_term = compute_mixture_kl_term(outcome.p, mixture, half_difference, outcome.low_precision)
    q_term = compute_mixture_kl_term(outcome.q, mixture, -half_difference, outcome.low_precision)
    return p_term + q_term, outcome.p * outcome.q


@jitable
def _compute_total_variation_term(outcome: Outcome, _: float) -> ValuePair:
    return 0.5 * abs(outcome.difference), where(outcome.p < outcome.q, outcome.p, outcome.q)


@jitable
def _compute_hellinger_term(outcome: Outcome, _: float) -> ValuePair:
    return 0.5 * outcome.squared_root_difference, outcome.affinity


@jitable
def _compute_chernoff_term(outcome: Outcome, power: float) -> ValuePair:
    """Return the weighted arithmetic mean of p and q minus p^(1−power) q^power, and the latter."""
    has_zero = outcome.only_in_p | (outcome.p == 0)
    x = where(has_zero, 0.0, -power * outcome.log_ratio)
    # Apply half of the exponent at a time, since p may be tiny where e^x overflows.
    root, root_minus_1 = exp(0.5 * x), expm1(0.5 * x)
    direct = power * outcome.difference + where(has_zero, -outcome.p, outcome.p * root_minus_1 * (root + 1.0))
    series = outcome.p * compute_expm1_remainder(where(x > 1, 0.0, x)) - power * outcome.kl_term
    excess = where(has_zero | (abs(outcome.log_ratio) > 1) | (x > 1), direct, series)
    geometric_mean = where(has_zero, 0.0, outcome.p * root * root)
    return where(outcome.only_in_p & (power < 0), -math.inf, -excess), geometric_mean


@jitable
def _compute_support_term(outcome: Outcome, _: float) -> ValuePair:
    return where(outcome.only_in_q, outcome.q, 0.0), where(outcome.only_in_q, 0.0, outcome.q)


@jitable
def _compute_log_ratio_term(outcome: Outcome, _: float) -> ValuePair:
    return where(outcome.only_in_p, math.inf, where(outcome.only_in_q, 0.0, outcome.log_ratio)), 0.0


@jitable
def _finalize_sum(total: Array, _: Array, unit: float) -> Array:
    return (total if unit == 1 else total / unit) + 0.0


@jitable
def _finalize_maximum(maximum: Array, _: Array, unit: float) -> Array:
    return maximum


@jitable
def _finalize_js(total: Array, similarity: Array, unit: float) -> Array:
    value = 0.5 * total / unit
    return where((value > LN2) | ((similarity == 0) & (value > 0.5)), LN2, value)


@jitable
def _finalize_distance(distance: Array, similarity: Array, unit: float) -> Array:
    # The two sum to 1, and only the smaller has full relative accuracy.
    return where(distance < similarity, distance / unit, 1.0 - similarity / unit)


@jitable
def _finalize_root_distance(distance: Array, similarity: Array, unit: float) -> Array:
    squared = where(distance < similarity, distance, unit - similarity)
    return where(squared == 0, 0.0, sqrt(where(squared == 0, 1.0, squared)) / math.sqrt(unit))


@jitable
def _finalize_negative_log(distance: Array, similarity: Array, unit: float) -> Array:
    is_close, is_disjoint = distance < similarity, (similarity == 0) & (distance > 0)
    log_similarity = compute_log_quotient(where(is_close | is_disjoint, unit, similarity), unit)
    log_complement = log1p(-where(is_close, distance, 0.0) / unit)
    return where(is_disjoint, math.inf, 0.0 - (log_complement + log_similarity))


ENTROPY = VectorMeasure(
    _compute_entropy_term, _finalize_sum, low_precision_threshold=0.1, uses_differences=False, reads_q=False
)
CROSS_ENTROPY = VectorMeasure(
    _compute_cross_entropy_term, _finalize_sum, low_precision_threshold=0.1, uses_differences=False
)
KL = VectorMeasure(_compute_kl_term, _finalize_sum, low_precision_threshold=2e-3)
PSI = VectorMeasure(_compute_psi_term, _finalize_sum, low_precision_threshold=2e-3)
JS = VectorMeasure(_compute_js_term, _finalize_js, low_precision_threshold=2e-3)
TOTAL_VARIATION = VectorMeasure(_compute_total_variation_term, _finalize_distance)
SQUARED_HELLINGER = VectorMeasure(_compute_hellinger_term, _finalize_distance, low_precision_threshold=2e-3)
HELLINGER = VectorMeasure(_compute_hellinger_term, _finalize_root_distance, low_precision_threshold=2e-3)
BHATTACHARYYA = VectorMeasure(_compute_hellinger_term, _finalize_negative_log, low_precision_threshold=2e-3)
CHERNOFF = VectorMeasure(_compute_chernoff_term, _finalize_negative_log)
"""−ln Σ p^(1−power) q^power, for a power of at most ½."""
NEGATIVE_LOG_SUPPORT_MASS = VectorMeasure(_compute_support_term, _finalize_negative_log)
"""−ln Q(p > 0)."""
MAX_LOG_RATIO = VectorMeasure(_compute_log_ratio_term, _finalize_maximum, reduces_by_max=True)
