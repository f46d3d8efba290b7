"""The Poisson distribution."""

import math
from typing import ClassVar

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import order_by_weight
from howfar.distributions.families.base import NON_NEGATIVE
from howfar.distributions.families.counts import compute_poisson_entropy, compute_poisson_surprisal
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification, specify_lattice_density
from howfar.numerics.elementary import log, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_accurate_log_ratio, compute_mean_difference
from howfar.numerics.remainders import compute_kl_term


class Poisson(Univariate):
    """The distribution of a count k with probability rate^k exp(−rate) / k!.

    Parameters
    ----------
    rate : float, array_like or tensor
        The mean, from 0 to 1e300. An array gives a batch.

    Raises
    ------
    ValueError
        If an entry of `rate` is outside its range.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.bhattacharyya(howfar.Poisson(1), howfar.Poisson(9)), 12)
    2.0
    """

    domains: ClassVar = {"rate": NON_NEGATIVE}
    scipy_equivalents: ClassVar = {"poisson": lambda mu: Poisson(mu)}
    torch_equivalents: ClassVar = {"Poisson": lambda d: Poisson(d.rate)}
    discrete = True
    rate: Array

    def __init__(self, rate: Array) -> None:
        super().__init__(rate)

    def specify_density(self) -> DensitySpecification:
        rate = self.rate
        return specify_lattice_density(
            lambda k: _compute_log_mass(k, rate), 0.0, math.inf if rate else 0.0, rate, math.sqrt(rate)
        )


@Elementwise
def _compute_log_mass(k: Array, rate: Array) -> Array:
    return -compute_poisson_surprisal(k, rate, k - rate)


@Elementwise
def _compute_kl(p: Array, q: Array) -> Array:
    return compute_kl_term(p, q, p - q)


@_compute_kl.register_derivatives
def _differentiate_kl(p: float, q: float) -> tuple[float, float]:
    return log(p / q), (q - p) / q


@Elementwise
def _compute_log_affinity(p: Array, q: Array, weight: float) -> Array:
    both_positive = (p > 0) & (q > 0)
    safe_p, safe_q = where(both_positive, p, 1.0), where(both_positive, q, 1.0)
    value = compute_mean_difference(
        safe_p, safe_p - safe_q, compute_accurate_log_ratio(safe_p, safe_q, safe_p - safe_q), weight
    )
    return where(both_positive, value, where((p > 0) & (weight < 0), math.inf, weight * (p - q) - p))


@Elementwise
def _compute_max_log_ratio(p: Array, q: Array) -> Array:
    return where(p <= q, q - p, math.inf)


register_formula("entropy", Poisson)(lambda p: compute_poisson_entropy(p.rate))
register_formula("kl", Poisson, Poisson)(lambda p, q: _compute_kl(p.rate, q.rate))
register_formula("max_log_ratio", Poisson, Poisson)(lambda p, q: _compute_max_log_ratio(p.rate, q.rate))


@register_formula("log_affinity", Poisson, Poisson)
def _evaluate_log_affinity(p: Poisson, q: Poisson, alpha: float) -> Array:
    p, q, weight = order_by_weight(p, q, alpha)
    return _compute_log_affinity(p.rate, q.rate, options=(weight,))
