"""The non-negative term of one outcome in each measure, from log-probabilities, for Triton kernels."""

import triton
import triton.language as tl

from howfar.numerics.triton_elementary import (
    INF,
    LN2,
    compute_exp_complement,
    compute_exp_remainder,
    exp,
    log2,
)


@triton.jit
def compute_log_ratio_magnitude(log_ratio: tl.tensor) -> tl.tensor:
    """Return |log_ratio|, capped where e^-x is 0. NaN, from two impossible outcomes, gives the cap."""
    return tl.where(tl.abs(log_ratio) < 200.0, tl.abs(log_ratio), 200.0)


@triton.jit
def compute_log_mixture_ratio(smaller_by_larger: tl.tensor) -> tl.tensor:
    """Return ln(max(p, q) / m) for the mixture m = (p + q) / 2."""
    return LN2 - LN2 * log2(1 + smaller_by_larger)


@triton.jit
def compute_term(
    log_p: tl.tensor, log_q: tl.tensor, log_ratio: tl.tensor, MEASURE: tl.constexpr
) -> tl.tensor:
    """Return the term, whose sum over the outcomes is the measure; for "hellinger", its square.

    `log_ratio` is `log_p - log_q`, with its own relative accuracy, which the term keeps.
    """
    magnitude = compute_log_ratio_magnitude(log_ratio)
    larger = exp(tl.maximum(log_p, log_q))
    if MEASURE == "cross_entropy":
        term = tl.where(log_p == -INF, 0.0, tl.where(log_q == -INF, INF, -exp(log_p) * log_q))
    elif MEASURE == "kl":
        p, q = exp(log_p), exp(log_q)
        term = tl.where(magnitude < 0.25, p * compute_exp_remainder(log_ratio), p * log_ratio - (p - q))
        term = tl.where(log_p == -INF, q, tl.where(log_q == -INF, INF, term))
    elif MEASURE == "psi":
        term = larger * compute_exp_complement(magnitude) * tl.abs(log_ratio)
        term = tl.where(log_p == -INF, tl.where(log_q == -INF, 0.0, INF), tl.where(log_q == -INF, INF, term))
    elif MEASURE == "js":
        ratio, square = exp(-magnitude), magnitude * magnitude
        # The series of (x tanh x - ln cosh x) / 2 at x = magnitude / 2.
        near = (1 + ratio) * square * (1 / 16 - square * (1 / 128 - square * (1 / 1152)))
        far = 0.5 * ((1 + ratio) * compute_log_mixture_ratio(ratio) - ratio * magnitude)
        term = larger * tl.where(magnitude < 0.4, near, far)
    elif MEASURE == "total_variation":
        term = 0.5 * larger * compute_exp_complement(magnitude)
    else:
        root_difference = compute_exp_complement(0.5 * magnitude)
        term = 0.5 * larger * root_difference * root_difference
    return term
