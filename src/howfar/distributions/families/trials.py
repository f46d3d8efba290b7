"""Counts of n independent trials, whose additive divergences are n times those of one trial."""

import math
from collections.abc import Callable
from typing import Any

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import ADDITIVE_PRIMITIVES, dispatch_formula, register_delegate
from howfar.distributions.families.base import multiply_by_count, promote_arrays
from howfar.distributions.families.probability import ProbabilityFamily
from howfar.numerics.elementary import exp, log, log1p, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.remainders import compute_expm1_remainder, compute_kl_term, compute_small_log1p_remainder


@Elementwise
def _compute_probability_kl(p: Array, q: Array) -> Array:
    return compute_kl_term(p, q, p - q) + compute_kl_term(1.0 - p, 1.0 - q, q - p)


@_compute_probability_kl.register_derivatives
def _differentiate_probability_kl(p: float, q: float) -> tuple[float, float]:
    return log(p / q * ((1.0 - q) / (1.0 - p))), (q - p) / q / (1.0 - q)


@Elementwise
def _compute_logit_kl(p: Array, q: Array) -> Array:
    """Return the Bregman divergence of ln(1 + e^x), for the outcome that is the rarer under p."""
    x, y = where(p > 0, -p, p), where(p > 0, -q, q)
    x_odds, y_odds = exp(x), exp(where(y > 0, -y, y))
    probability = x_odds / (1.0 + x_odds)
    step = where(probability > 0, y, 0.0) - where(probability > 0, x, 0.0)
    is_near = (abs(step) < 0.4) & (probability > 0)
    near_step = where(is_near, step, 0.0)
    remainder = probability * compute_expm1_remainder(near_step)
    near = remainder - compute_small_log1p_remainder(probability * near_step + remainder)
    far = (log1p(y_odds) - log1p(x_odds)) - probability * where(abs(y) < math.inf, step, 0.0)
    far = far + where(y > 0, y, 0.0)
    return where((y == -math.inf) & (x > y), math.inf, where(is_near, near, far))


@_compute_logit_kl.register_derivatives
def _differentiate_logit_kl(p: float, q: float) -> tuple[float, float]:
    x, y = where(p > 0, -p, p), where(p > 0, -q, q)
    x_odds, y_odds = exp(x), exp(-abs(y))
    probability = x_odds / (1.0 + x_odds)
    increase = where(y > 0, 1.0, y_odds) / (1.0 + y_odds) - probability
    return (p - q) * probability * (1.0 - probability), where(p > 0, -increase, increase)


def compute_trial_kl(p: ProbabilityFamily, q: ProbabilityFamily) -> Array:
    """Return the KL between one trial of each."""
    if p.logits is None and q.logits is None:
        return _compute_probability_kl(p.p, q.p)
    if p.logits is None or q.logits is None:
        return dispatch_formula("kl", p.trial, q.trial)
    return _compute_logit_kl(p.logits, q.logits)


def _compute_per_trial(name: str, p: Any, q: Any, **options: Any) -> Array:
    if name == "kl" and isinstance(p, ProbabilityFamily):
        return compute_trial_kl(p, q)
    return dispatch_formula(name, p.trial, q.trial, **options)


def register_repeated_trials(family: type, handle_unequal_counts: Callable[..., Array]) -> None:
    """Register the divergences of a family that has a count `n` and a Categorical `trial`.

    If the counts may differ, it returns `handle_unequal_counts(name, is_equal, value_if_equal, **options)`.
    """

    def compute_divergence(name: str, p: Any, q: Any, **options: Any) -> Array:
        p_count, q_count, per_trial = p.n, q.n, _compute_per_trial(name, p, q, **options)
        if type(p_count) is type(q_count) is float and p_count == q_count:
            return multiply_by_count(p_count, per_trial)
        p_count, q_count, per_trial = promote_arrays(p_count, q_count, per_trial)
        value = multiply_by_count(0.5 * (p_count + q_count), per_trial)
        return handle_unequal_counts(name, p_count == q_count, value, **options)

    register_delegate(compute_divergence, ADDITIVE_PRIMITIVES, family, family)
