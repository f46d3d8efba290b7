"""The negative binomial distribution."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import ADDITIVE_PRIMITIVES, dispatch_formula, register_delegate
from howfar.distributions.families.base import (
    NON_NEGATIVE,
    Domain,
    are_equal_constants,
    multiply_by_count,
    promote_arrays,
)
from howfar.distributions.families.counts import MAX_LOGIT, compute_sigmoid
from howfar.distributions.families.probability import ProbabilityFamily
from howfar.distributions.families.trials import compute_trial_kl
from howfar.distributions.quadrature.specification import DensitySpecification, specify_lattice_density
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import exp, expm1, log, log1p, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import compute_log_factorial_remainder
from howfar.numerics.ratios import compute_accurate_log_ratio, compute_ratio_remainder
from howfar.numerics.remainders import compute_kl_term

SUCCESS_PROBABILITY = Domain(1e-300, 1.0, "a positive probability, from 1e-300 to 1")


def _convert_torch_probability(d: Any) -> "NegativeBinomial":
    # torch's `probs` is the probability of the counted outcome, and 1 − probs would round a small one.
    logits = log1p(-d.probs) - log(d.probs)
    return NegativeBinomial.from_logits(logits, d.total_count)


class NegativeBinomial(ProbabilityFamily):
    """The number of failures before the `n`-th success, in trials that succeed with probability `p`.

    Parameters
    ----------
    n : float, array_like or tensor
        The number of successes, from 0 to 1e300. It need not be an integer.
    p : float, array_like or tensor
        The success probability, from 1e-300 to 1. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.kl(howfar.NegativeBinomial(3, 1), howfar.NegativeBinomial(3, 0.5), base=2), 12)
    3.0
    """

    domains: ClassVar = {"n": NON_NEGATIVE, "p": SUCCESS_PROBABILITY}
    scipy_equivalents: ClassVar = {"nbinom": lambda n, p: NegativeBinomial(n, p)}
    torch_equivalents: ClassVar = {
        "NegativeBinomial": _convert_torch_probability,
        "NegativeBinomial(logits)": lambda d: NegativeBinomial.from_logits(-d.logits, d.total_count),
    }
    discrete = True
    n: Array

    def __init__(self, n: Array, p: Array) -> None:
        super().__init__(n, p)

    def specify_density(self) -> DensitySpecification:
        n, success, failure, log_shortfall = self.n, self.p, self.complement, 0.0
        if self.logits is not None and MAX_LOGIT < self.logits < math.inf:
            failure, log_shortfall = compute_sigmoid(-MAX_LOGIT), self.logits - MAX_LOGIT
        if n == 0 or failure == 0:
            return specify_lattice_density(np.zeros_like, 0.0, 0.0, 0.0, 0.0)

        def compute_log_mass(k: np.ndarray) -> np.ndarray:
            return _compute_log_mass(k, n, failure, success) - k * log_shortfall

        mean = min(n * failure / success, 1e300)
        return specify_lattice_density(
            compute_log_mass, 0.0, math.inf, mean, min(math.sqrt(mean / success), 1e300)
        )


@Elementwise
def _compute_log_mass(k: Array, n: Array, failure: Array, success: Array) -> Array:
    """Return ln P(k), as n/(n + k) times the binomial probability of k failures in n + k trials."""
    total, excess = n + k, k * success - n * failure
    remainders = compute_log_factorial_remainder(k) + (
        compute_log_factorial_remainder(n) - compute_log_factorial_remainder(total)
    )
    deviance = compute_kl_term(k, total * failure, excess) + compute_kl_term(n, total * success, -excess)
    return -(remainders + deviance + log1p(k / n))


@Elementwise
def _compute_unit_kl(p: Array, q: Array) -> Array:
    return compute_ratio_remainder(p, q, q - p) + compute_kl_term(1.0 - p, 1.0 - q, q - p) / p


@_compute_unit_kl.register_derivatives
def _differentiate_unit_kl(p: float, q: float) -> tuple[float, float]:
    return log1p((p - q) / (1.0 - p)) / p / p, (q - p) / p / q / (1.0 - q)


def _compute_kl(p: NegativeBinomial, q: NegativeBinomial) -> Array:
    if p.logits is None and q.logits is None:
        return _compute_unit_kl(p.p, q.p)
    per_trial, success = promote_arrays(compute_trial_kl(p, q), p.p)
    return per_trial / success


def compute_log_complement(p: Array, complement: Array) -> Array:
    """Return ln(1 − p) from whichever of p and 1 − p is smaller, or 0 if it is infinite."""
    return where(p < 0.5, log1p(-where(p < 0.5, p, 0.0)), log(where(complement > 0, complement, 1.0)))


@ArrayFormula
def _convert_trial_affinity(
    per_trial: Array, p: Array, p_complement: Array, q: Array, q_complement: Array, alpha: float
) -> Array:
    """Return ln(S/(1 − F)), where S and F are the terms of one trial's affinity for success and failure."""
    log_s = log(q) + alpha * compute_accurate_log_ratio(p, q, p - q)
    log_p, log_q = compute_log_complement(p, p_complement), compute_log_complement(q, q_complement)
    log_f = log_q + alpha * (log_p - log_q)
    log_f = where(
        p_complement == 0, -math.inf, where(q_complement == 0, math.copysign(math.inf, alpha - 1), log_f)
    )
    # (1 − F)/S = 1 + (1 − affinity)/S, which keeps the accuracy of `per_trial` when p is close to q.
    excess = -expm1(per_trial) * exp(-log_s)
    is_near = abs(excess) < 0.5
    direct = where(log_f < 0, log_s - log(-expm1(where(log_f < 0, log_f, -1.0))), math.inf)
    return where(is_near, -log1p(where(is_near, excess, 0.0)), direct)


def _compute_log_affinity(p: NegativeBinomial, q: NegativeBinomial, alpha: float) -> Array:
    per_trial = dispatch_formula("log_affinity", p.trial, q.trial, alpha=alpha)
    return _convert_trial_affinity(per_trial, p.p, p.complement, q.p, q.complement, options=(alpha,))


@ArrayFormula
def _compute_max_log_ratio(p: Array, p_complement: Array, q: Array, q_complement: Array) -> Array:
    difference = where(p + q > 1.5, q_complement - p_complement, p - q)
    return where(difference >= 0, compute_accurate_log_ratio(p, q, difference), math.inf)


_UNIT_FORMULAS: dict[str, Callable[..., Array]] = {
    "kl": _compute_kl,
    "log_affinity": _compute_log_affinity,
    "max_log_ratio": lambda p, q: _compute_max_log_ratio(p.p, p.complement, q.p, q.complement),
}


def _compute_divergence(name: str, p: NegativeBinomial, q: NegativeBinomial, **options: float) -> Array:
    """Return n times the value at n = 1. Unequal n, or a gradient with respect to n, needs summation."""
    if not are_equal_constants(p.n, q.n):
        return NotImplemented
    value = _UNIT_FORMULAS[name](p, q, **options)
    if type(p.n) is type(q.n) is float:
        return value if p.n == 1 else multiply_by_count(p.n, value)
    p_count, q_count = promote_arrays(p.n, q.n)
    return multiply_by_count(0.5 * (p_count + q_count), value)


register_delegate(_compute_divergence, ADDITIVE_PRIMITIVES, NegativeBinomial, NegativeBinomial)
