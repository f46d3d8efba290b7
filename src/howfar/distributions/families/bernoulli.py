"""The Bernoulli distribution."""

import math
from typing import Any, ClassVar

from howfar.backends.arrays import Array, has_any_tensor
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import (
    DENSITY_PRIMITIVES,
    dispatch_formula,
    register_delegate,
    register_formula,
)
from howfar.distributions.families.base import PROBABILITY, Family, promote_arrays
from howfar.distributions.families.binomial import Binomial
from howfar.distributions.families.poisson import Poisson
from howfar.distributions.families.trials import compute_trial_kl
from howfar.numerics.elementary import log, log1p, sqrt, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.remainders import compute_kl_term


class Bernoulli(Binomial):
    """The distribution that gives 1 with probability `p`, and otherwise 0.

    Parameters
    ----------
    p : float, array_like or tensor
        The success probability, from 0 to 1. An array gives a batch.

    Raises
    ------
    ValueError
        If an entry of `p` is not a probability.

    Examples
    --------
    >>> import howfar
    >>> howfar.total_variation(howfar.Bernoulli(0.5), howfar.Bernoulli(0.75))
    0.25
    """

    domains: ClassVar = {"p": PROBABILITY}
    scipy_equivalents: ClassVar = {"bernoulli": lambda p: Bernoulli(p)}
    torch_equivalents: ClassVar = {
        "Bernoulli": lambda d: Bernoulli(d.probs),
        "Bernoulli(logits)": lambda d: Bernoulli.from_logits(d.logits),
    }
    n = 1.0

    def __init__(self, p: Array) -> None:
        Family.__init__(self, p)


@Elementwise
def _compute_entropy(p: Array) -> Array:
    return 0.0 - p * log(where(p > 0, p, 1.0)) - (1.0 - p) * log1p(-where(p < 1, p, 0.0))


@Elementwise
def _compute_hellinger(p: Array, q: Array) -> Array:
    # Each √p − √q is written as (p − q)/(√p + √q), which does not cancel.
    ones, zeros = sqrt(p) + sqrt(q), sqrt(1.0 - p) + sqrt(1.0 - q)
    return where(p == q, 0.0, abs(p - q) / ones / zeros * sqrt(0.5 * (ones * ones + zeros * zeros)))


@register_formula("hellinger", Bernoulli, Bernoulli)
def _evaluate_hellinger(p: Bernoulli, q: Bernoulli, squared: bool) -> Array:
    if has_any_tensor(p.p, q.p) or p.logits is not None or q.logits is not None:
        return NotImplemented
    return _compute_hellinger(p.p, q.p) ** (2 if squared else 1)


@register_formula("entropy", Bernoulli)
def _evaluate_entropy(p: Bernoulli) -> Array:
    return _compute_entropy(p.p) if p.logits is None else dispatch_formula("entropy", p.trial)


register_formula("kl", Bernoulli, Bernoulli)(compute_trial_kl)


@Elementwise
def _compute_poisson_kl(p: Array, complement: Array, rate: Array) -> Array:
    return compute_kl_term(p, rate, p - rate) + compute_kl_term(complement, 1.0 + 0.0 * p, -p)


@_compute_poisson_kl.register_derivatives
def _differentiate_poisson_kl(p: float, complement: float, rate: float) -> tuple[float, float, float]:
    return log(p / rate), log(complement), (rate - p) / rate


register_formula("kl", Bernoulli, Poisson)(lambda p, q: _compute_poisson_kl(p.p, p.complement, q.rate))


def _dispatch_as_categorical(name: str, *distributions: Any, **options: Any) -> Array:
    others = [each for each in distributions if isinstance(each, Categorical)]
    if any(other.labels or other.support is not None or other.weights.shape[-1] != 2 for other in others):
        return NotImplemented
    trials = (each.trial if isinstance(each, Bernoulli) else each for each in distributions)
    return dispatch_formula(name, *trials, **options)


for _types in ((Bernoulli, Bernoulli), (Bernoulli, Categorical), (Categorical, Bernoulli)):
    register_delegate(_dispatch_as_categorical, (*DENSITY_PRIMITIVES, "hellinger"), *_types)


@register_formula("ks", Bernoulli, Bernoulli)
def _compute_moved_mass(p: Bernoulli, q: Bernoulli) -> Array:
    """Return the probability mass that moves between 0 and 1."""
    first, second = promote_arrays(p.p, q.p)
    if p.logits is None and q.logits is None:
        return abs(first - second)
    p_complement, q_complement = promote_arrays(p.complement, q.complement)
    return abs(where(first + second > 1, p_complement - q_complement, first - second))


@register_formula("wasserstein", Bernoulli, Bernoulli)
def _compute_wasserstein(p: Bernoulli, q: Bernoulli, order: float) -> Array:
    mass = _compute_moved_mass(p, q)
    return where(mass == 0, mass, where(mass == 0, 1.0, mass) ** (1 / order))


register_formula("energy", Bernoulli, Bernoulli)(lambda p, q: math.sqrt(2) * _compute_moved_mass(p, q))
