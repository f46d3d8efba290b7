"""The quantities that the measures read for one outcome of two probability vectors."""

import math
from typing import NamedTuple

from howfar.backends.arrays import Array
from howfar.numerics.elementary import (
    compute_normal_float_log,
    log,
    multiply_add,
    overload_in_kernels,
    sqrt,
    where,
)
from howfar.numerics.remainders import (
    MIN_RATIO_OPERAND,
    compute_kl_term,
    expand_log_ratio,
)
from howfar.runtime.jit import jitable

UNIT_EXPONENT = 400
UNIT = 2.0**UNIT_EXPONENT
"""Probabilities are scaled to sum to this, which gives subnormal ones full precision."""

DOMINANT_THRESHOLD = 0.75 * UNIT
"""The logarithm of a probability above this is computed from the sum of the others."""


class Outcome(NamedTuple):
    """Each field keeps its relative accuracy, and is finite: the logarithm of 0 is a placeholder.

    A kernel builds all fields, and the compiler eliminates those that its measure does not read.
    """

    p: Array
    q: Array
    difference: Array
    """p − q."""
    log_p: Array
    log_q: Array
    log_ratio: Array
    kl_term: Array
    """p ln(p/q) − p + q."""
    affinity: Array
    """√(p q)."""
    squared_root_difference: Array
    """(√p − √q)²."""
    only_in_p: Array
    """Whether p is positive and q is not."""
    only_in_q: Array
    low_precision: bool
    """Whether an error of one rounding of p or q is acceptable in each field."""


@jitable
def _expand_probability_ratio(p: float, q: float, difference: float) -> tuple[float, float, float]:
    """Return `expand_log_ratio`, with a negligible placeholder for a probability of 0."""
    p = where(p < MIN_RATIO_OPERAND, MIN_RATIO_OPERAND, p)
    return expand_log_ratio(p, where(q < MIN_RATIO_OPERAND, MIN_RATIO_OPERAND, q), difference)


@jitable
def _compute_outcome_kl_term(p: float, q: float, difference: float, low_precision: bool) -> float:
    if low_precision:
        ratio = p / q
        return where(
            ratio == math.inf, math.nan, multiply_add(p, compute_normal_float_log(ratio), -difference)
        )
    return _expand_probability_ratio(p, q, difference)[1]


@overload_in_kernels(
    lambda p, mixture, difference, low_precision: _compute_outcome_kl_term(
        p, mixture, difference, low_precision
    )
)
def compute_mixture_kl_term(p: Array, mixture: Array, difference: Array, low_precision: bool) -> Array:
    """Return p ln(p/m) − p + m, for a mixture m that includes p and so is 0 only where p is."""
    if low_precision:
        # With these placeholders the gradient is correct where both are 0, since there p/m tends to 2.
        return p * (log(where(p > 0, p, 1.0)) - log(where(mixture > 0, mixture, 0.5))) - difference
    return compute_kl_term(p, mixture, difference)


@jitable
def _compute_log_probability(p: float, dominant_log: float, low_precision: bool) -> float:
    direct_log = compute_normal_float_log(p, UNIT_EXPONENT)
    return direct_log if low_precision else where(p > DOMINANT_THRESHOLD, dominant_log, direct_log)


@jitable
def create_outcome(
    p: float, q: float, difference: float, dominant_log: float, low_precision: bool
) -> Outcome:
    """Return the fields for probabilities scaled by `UNIT`, each 0 or a normal float. For kernels only."""
    if low_precision:
        affinity = sqrt(p * q)
        squared_root_difference = p + q - 2.0 * affinity
    else:
        affinity = sqrt(p) * sqrt(q)
        squared_sum = p + q + 2.0 * affinity
        squared_root_difference = difference * (difference / where(squared_sum > 0, squared_sum, 1.0))
    return Outcome(
        p,
        q,
        difference,
        _compute_log_probability(p, dominant_log, low_precision),
        _compute_log_probability(q, dominant_log, low_precision),
        _expand_probability_ratio(p, q, difference)[0],
        _compute_outcome_kl_term(p, q, difference, low_precision),
        affinity,
        squared_root_difference,
        (p > 0) & (q == 0),
        (q > 0) & (p == 0),
        low_precision,
    )
