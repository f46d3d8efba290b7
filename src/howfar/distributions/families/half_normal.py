"""The half-normal distribution."""

import math
from typing import ClassVar

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import POSITIVE, multiply_by_count, promote_arrays
from howfar.distributions.families.invariance import register_invariant_divergences
from howfar.distributions.families.normal import Normal
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification, create_special_cdf
from howfar.numerics.elementary import LN2, log
from howfar.numerics.log_gamma import HALF_LOG_TAU

_STANDARD_DENSITY = DensitySpecification(
    lambda z: z.log_distance - 0.5 * z.subtract_origin(0.0) ** 2 - (HALF_LOG_TAU - LN2),
    low=0.0,
    cdf=lambda z: create_special_cdf("erf")(z.clip(0) * math.sqrt(0.5)),
)


class HalfNormal(Univariate):
    """The distribution of |X| for a normal X with mean 0 and standard deviation `scale`.

    Parameters
    ----------
    scale : float, array_like or tensor
        From 1e-300 to 1e300. An array gives a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.wasserstein(howfar.HalfNormal(1), howfar.HalfNormal(3), order=2), 12)
    2.0
    """

    domains: ClassVar = {"scale": POSITIVE}
    scipy_equivalents: ClassVar = {"halfnorm": lambda scale: HalfNormal(scale)}
    torch_equivalents: ClassVar = {"HalfNormal": lambda d: HalfNormal(d.scale)}
    scale: Array

    def __init__(self, scale: Array) -> None:
        super().__init__(scale)

    def specify_density(self) -> DensitySpecification:
        return _STANDARD_DENSITY.apply_location_scale(0.0, self.scale)


def _convert_to_normal(p: HalfNormal) -> Normal:
    return Normal.from_parameters(mean=0.0, sd=p.scale)


register_formula("entropy", HalfNormal)(lambda p: log(p.scale) + (HALF_LOG_TAU + 0.5 - LN2))
register_invariant_divergences(
    HalfNormal, lambda p, q: (_convert_to_normal(p), _convert_to_normal(q)), "bhattacharyya"
)


@register_formula("wasserstein", HalfNormal, HalfNormal)
def _compute_wasserstein(p: HalfNormal, q: HalfNormal, order: float) -> Array:
    p_scale, q_scale = promote_arrays(p.scale, q.scale)
    log_moment = math.lgamma(0.5 * (1 + order)) - math.lgamma(0.5)
    norm = math.sqrt(2) * math.exp(log_moment / order) if order < math.inf else math.inf
    return multiply_by_count(abs(p_scale - q_scale), norm)
