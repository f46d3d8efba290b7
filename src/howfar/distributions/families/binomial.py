"""The binomial distribution."""

import math
from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array, is_traced
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import COUNT, PROBABILITY, multiply_by_count, promote_arrays
from howfar.distributions.families.counts import (
    MAX_LOGIT,
    compute_binomial_surprisal,
    compute_mean_surprisal,
    compute_sigmoid,
)
from howfar.distributions.families.probability import ProbabilityFamily
from howfar.distributions.families.trials import register_repeated_trials
from howfar.distributions.quadrature.specification import DensitySpecification, specify_lattice_density
from howfar.numerics.elementary import where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_fused_multiply_add


class Binomial(ProbabilityFamily):
    """The number of successes in `n` independent trials that each succeed with probability `p`.

    Parameters
    ----------
    n : int, array_like or tensor
        The number of trials, from 0 to 2**53.
    p : float, array_like or tensor
        The success probability, from 0 to 1. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.entropy(howfar.Binomial(2, 0.5), base=2), 12)
    1.5
    """

    domains: ClassVar = {"n": COUNT, "p": PROBABILITY}
    scipy_equivalents: ClassVar = dict.fromkeys(("binom", "Binomial"), lambda n, p: Binomial(n, p))
    torch_equivalents: ClassVar = {
        "Binomial": lambda d: Binomial(d.total_count, d.probs),
        "Binomial(logits)": lambda d: Binomial.from_logits(d.logits, d.total_count),
    }
    discrete = True
    n: Array

    def __init__(self, n: Array, p: Array) -> None:
        super().__init__(n, p)

    def specify_density(self) -> DensitySpecification:
        n, p, logit = self.n, self.p, self.logits

        def compute_log_mass(k: np.ndarray) -> np.ndarray:
            if logit is None:
                return _compute_log_mass(k, n, p)
            rare_count, magnitude = n - k if logit > 0 else k, min(abs(logit), MAX_LOGIT)
            log_mass = _compute_log_mass(rare_count, n, compute_sigmoid(-magnitude))
            return log_mass - multiply_by_count(rare_count, abs(logit) - magnitude)

        can_fail, can_succeed = (p < 1, p > 0) if logit is None else (logit < math.inf, logit > -math.inf)
        low, high = 0.0 if can_fail else n, n if can_succeed else 0.0
        return specify_lattice_density(compute_log_mass, low, high, n * p, math.sqrt(n * p * self.complement))


@Elementwise
def _compute_log_mass(k: Array, n: Array, p: Array) -> Array:
    return -compute_binomial_surprisal(k, n, p, compute_fused_multiply_add(-n, p, k))


def _handle_unequal_counts(name: str, is_equal: Array, value: Array, **options: Any) -> Array:
    if is_traced(is_equal):
        return where(is_equal, value, math.nan)
    return value if is_equal is not False and is_equal.all() else NotImplemented


register_repeated_trials(Binomial, _handle_unequal_counts)


@register_formula("entropy", Binomial)
def _compute_entropy(p: Binomial) -> Array:
    n, probability, complement = promote_arrays(p.n, p.p, p.complement)
    return compute_mean_surprisal(n, where(probability > 0.5, complement, probability))
