"""The Weibull distribution. −ln X has a Gumbel distribution with scale 1/shape."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import POSITIVE
from howfar.distributions.families.gumbel import EULER_GAMMA, compute_gumbel_kl, differentiate_gumbel_kl
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification, Points
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_positive_log_ratio
from howfar.numerics.remainders import compute_log_quotient


class Weibull(Univariate):
    """The Weibull distribution, with CDF 1 − exp(−(x/scale)^shape).

    Parameters
    ----------
    shape, scale : float, array_like or tensor
        Both from 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.entropy(howfar.Weibull(1, 1))
    1.0
    """

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    scipy_equivalents: ClassVar = {"weibull_min": lambda c, scale: Weibull(c, scale)}
    torch_equivalents: ClassVar = {"Weibull": lambda d: Weibull(d.concentration, d.scale)}
    shape: Array
    scale: Array

    def __init__(self, shape: Array, scale: Array) -> None:
        super().__init__(shape, scale)

    def specify_density(self) -> DensitySpecification:
        shape, scale = self.shape, self.scale

        def compute_log_density(x: Points) -> np.ndarray:
            power = shape * x.compute_log_ratio(scale)
            return (x.log_distance - x.compute_log_distance(0.0)) + math.log(shape) + power - np.exp(power)

        def compute_cdf(x: np.ndarray) -> np.ndarray:
            return -np.expm1(-((x.clip(0) / scale) ** shape))

        spread = scale / max(shape, 1.0)
        return DensitySpecification(
            compute_log_density, 0.0, math.inf, scale, spread, cdf=compute_cdf if shape < 1e5 else None
        )


@ArrayFormula
def _compute_entropy(shape: Array, scale: Array) -> Array:
    return 1 + EULER_GAMMA * (1 - 1 / shape) + compute_log_quotient(scale, shape)


@Elementwise
def _compute_kl(a: Array, a_scale: Array, b: Array, b_scale: Array) -> Array:
    return compute_gumbel_kl(b, a, b * compute_positive_log_ratio(b_scale, a_scale, b_scale - a_scale))


@_compute_kl.register_derivatives
def _differentiate_kl(a: float, a_scale: float, b: float, b_scale: float) -> tuple[float, ...]:
    z = b * compute_positive_log_ratio(b_scale, a_scale, b_scale - a_scale)
    by_log_r, by_z = differentiate_gumbel_kl(b / a, z)
    return -by_log_r / a, -by_z * b / a_scale, (by_log_r + z * by_z) / b, by_z * b / b_scale


register_formula("entropy", Weibull)(lambda p: _compute_entropy(p.shape, p.scale))
register_formula("kl", Weibull, Weibull)(lambda p, q: _compute_kl(p.shape, p.scale, q.shape, q.scale))
