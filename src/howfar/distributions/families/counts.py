"""Log-probabilities of counts without the cancellation of ln k!, and expectations over counts."""

import math
from collections.abc import Callable

import numpy as np

from howfar.backends.arrays import Array, convert_to_tensors, detach, get_namespace, has_any_tensor
from howfar.numerics.elementary import exp, where
from howfar.numerics.elementwise import Elementwise, evaluate_on_tensors
from howfar.numerics.log_gamma import compute_log_factorial_remainder
from howfar.numerics.ratios import compute_fused_multiply_add
from howfar.numerics.remainders import compute_kl_term
from howfar.runtime.jit import jitable
from howfar.runtime.threads import map_blocks

# The terms range from 9 standard deviations below the mean to 11 above.
_TERM_COUNT, _TERM_COUNT_BELOW_MEAN, _TERMS_PER_SD = 128, 56, 6.0
_NS_PER_TERM = 15.0

MAX_LOGIT = 600.0
"""Beyond this magnitude a log-probability is linear in the logit, and the probability may underflow."""


def compute_sigmoid(logits: Array) -> Array:
    """Return 1/(1 + exp(−logits)), with no overflow in the value or its gradient."""
    is_positive = logits > 0
    odds = exp(where(is_positive, -logits, logits))
    return where(is_positive, 1.0, odds) / (1.0 + odds)


@jitable
def compute_poisson_surprisal(k: Array, rate: Array, excess: Array) -> Array:
    """Return −ln P(k) for a Poisson count, with excess = k − rate."""
    return compute_log_factorial_remainder(k) + compute_kl_term(k, rate, excess)


@jitable
def compute_binomial_surprisal(k: Array, n: Array, p: Array, excess: Array) -> Array:
    """Return −ln P(k) for k successes in n trials, with 0 ≤ k ≤ n and excess = k − n p."""
    remainders = compute_log_factorial_remainder(k) + (
        compute_log_factorial_remainder(n - k) - compute_log_factorial_remainder(n)
    )
    return remainders + compute_kl_term(k, n * p, excess) + compute_kl_term(n - k, n * (1.0 - p), -excess)


@jitable
def _compute_count_and_excess(
    mean: Array, start: Array, steps: Array, mean_error: Array
) -> tuple[Array, Array]:
    """Return a count and its excess over the mean, which stays exact even if the count is rounded."""
    return start + steps, ((start - mean) - mean_error) + steps


@Elementwise
def _compute_poisson_term(rate: Array, start: Array, steps: Array) -> Array:
    k, excess = _compute_count_and_excess(rate, start, steps, 0.0)
    is_possible = (rate > 0) | (k == 0)
    surprisal = compute_poisson_surprisal(k, where(is_possible, rate, 1.0), excess)
    return where(is_possible, surprisal * exp(-surprisal), 0.0)


@Elementwise
def _compute_binomial_term(n: Array, p: Array, start: Array, steps: Array, is_binomial: float) -> Array:
    k, excess = _compute_count_and_excess(n * p, start, steps, compute_fused_multiply_add(n, p, -(n * p)))
    is_possible = (k <= n) & ((p > 0) | (k == 0))
    k, excess = where(is_possible, k, 0.0), where(is_possible, excess, -(n * p))
    surprisal = compute_binomial_surprisal(k, n, p, excess)
    return where(
        is_possible,
        exp(-surprisal) * (surprisal if is_binomial else compute_poisson_surprisal(k, n * p, excess)),
        0.0,
    )


def _sum_near_mean(
    compute_term: Callable[..., Array], mean: Array, variance: Array, *parameters: Array
) -> Array:
    """Sum the terms over all counts near the mean or, if there are many, over a strided subset.

    The terms are as smooth as the probabilities, so with six per standard deviation the error of the stride
    is below e^(−70).
    """
    xp = get_namespace(mean)
    step = xp.clip(xp.ceil(xp.sqrt(detach(variance)) / _TERMS_PER_SD), min=1.0)
    start = xp.round(detach(mean))
    indices = np.arange(_TERM_COUNT, dtype=np.float64)
    indices = convert_to_tensors(indices, mean)[0] if has_any_tensor(mean) else indices
    steps = indices * step[..., None] - xp.minimum(start, _TERM_COUNT_BELOW_MEAN * step)[..., None]
    terms = compute_term(*(parameter[..., None] for parameter in parameters), start[..., None], steps)
    return step * terms.sum(-1)


def _evaluate_in_blocks(compute_mean: Callable[..., Array], *parameters: Array) -> Array:
    if has_any_tensor(*parameters):
        return evaluate_on_tensors(
            compute_mean, lambda *arrays: _evaluate_in_blocks(compute_mean, *arrays), *parameters
        )
    shape = np.broadcast(*parameters).shape
    flat_parameters = [
        np.broadcast_to(parameter, shape).astype(np.float64).ravel() for parameter in parameters
    ]
    blocks = map_blocks(
        lambda start, stop: compute_mean(*(each[start:stop] for each in flat_parameters)),
        math.prod(shape),
        _TERM_COUNT * _NS_PER_TERM,
    )
    return np.concatenate(blocks).reshape(shape)


def compute_poisson_entropy(rate: Array) -> Array:
    """Return the entropy of Poisson(rate)."""
    return _evaluate_in_blocks(lambda rate: _sum_near_mean(_compute_poisson_term, rate, rate, rate), rate)


def compute_mean_surprisal(n: Array, p: Array, as_poisson: bool = False) -> Array:
    """Return the entropy of Binomial(n, p), or its cross-entropy with the Poisson of the same mean."""

    def compute_term(*operands: Array) -> Array:
        return _compute_binomial_term(*operands, options=(float(not as_poisson),))

    return _evaluate_in_blocks(lambda n, p: _sum_near_mean(compute_term, n * p, n * p * (1 - p), n, p), n, p)
