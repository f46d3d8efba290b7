"""The log-normal distribution."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import POSITIVE, REAL, compute_hypotenuse
from howfar.distributions.families.invariance import register_invariant_divergences
from howfar.distributions.families.normal import Normal
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError
from howfar.distributions.quadrature.specification import DensitySpecification, Points, create_special_cdf
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import exp, expm1, log, sqrt, where
from howfar.numerics.log_gamma import HALF_LOG_TAU


class LogNormal(Univariate):
    """The distribution of exp(X) for a normal X with mean `mu` and standard deviation `sigma`.

    Parameters
    ----------
    mu : float, array_like or tensor
        The mean of the logarithm, at most 1e300 in magnitude.
    sigma : float, array_like or tensor
        Its standard deviation, from 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.kl(howfar.LogNormal(0, 1), howfar.LogNormal(2, 1))
    2.0
    """

    domains: ClassVar = {"mu": REAL, "sigma": POSITIVE}
    scipy_equivalents: ClassVar = {"lognorm": lambda s, scale: LogNormal(log(scale), s)}
    torch_equivalents: ClassVar = {"LogNormal": lambda d: LogNormal(d.loc, d.scale)}
    mu: Array
    sigma: Array

    def __init__(self, mu: Array, sigma: Array) -> None:
        super().__init__(mu, sigma)

    def specify_density(self) -> DensitySpecification:
        mu, sigma = self.mu, self.sigma
        if abs(mu) > 690:
            raise QuadratureError(f"the median exp(mu) is beyond the range of a float for mu={mu}")
        median, constant, compute_normal_cdf = (
            math.exp(mu),
            math.log(sigma) + HALF_LOG_TAU,
            create_special_cdf("ndtr"),
        )

        def compute_log_density(x: Points) -> np.ndarray:
            z = x.compute_log_ratio(median) / sigma
            return (x.log_distance - x.compute_log_distance(0.0)) - 0.5 * z * z - constant

        return DensitySpecification(
            *(compute_log_density, 0.0, math.inf, median, median * min(sigma, 1.0)),
            cdf=lambda x: compute_normal_cdf(log(x.clip(0) / median) / sigma),
        )


def _convert_to_normal(p: LogNormal) -> Normal:
    return Normal.from_parameters(mean=p.mu, sd=p.sigma)


@ArrayFormula
def _compute_entropy(mu: Array, sigma: Array) -> Array:
    return mu + log(sigma) + (HALF_LOG_TAU + 0.5)


@ArrayFormula
def _compute_wasserstein_2(p_mu: Array, p_sigma: Array, q_mu: Array, q_sigma: Array) -> Array:
    """Return √((a − b)² + 2ab (1 − exp(−Δsigma²/2))), where a and b are the root mean squares."""
    difference = p_sigma - q_sigma
    log_ratio = (p_mu - q_mu) + difference * (p_sigma + q_sigma)
    log_larger = where(log_ratio > 0, p_mu + p_sigma * p_sigma, q_mu + q_sigma * q_sigma)
    is_small = abs(difference) < 1e-8
    decorrelation = where(
        is_small, difference, sqrt(-2 * expm1(-0.5 * where(is_small, 1.0, difference) ** 2))
    )
    relative = compute_hypotenuse(expm1(-abs(log_ratio)), exp(-0.5 * abs(log_ratio)) * decorrelation)
    return where(relative > 0, exp(log_larger + log(where(relative > 0, relative, 1.0))), 0.0)


@register_formula("wasserstein", LogNormal, LogNormal)
def _evaluate_wasserstein(p: LogNormal, q: LogNormal, order: float) -> Array:
    return _compute_wasserstein_2(p.mu, p.sigma, q.mu, q.sigma) if order == 2 else NotImplemented


register_formula("entropy", LogNormal)(lambda p: _compute_entropy(p.mu, p.sigma))
register_invariant_divergences(
    LogNormal,
    lambda p, q: (_convert_to_normal(p), _convert_to_normal(q)),
    "bhattacharyya",
    "js",
    "total_variation",
    "ks",
)
