"""The Pareto distribution. ln(X/scale) has an exponential distribution with rate `shape`."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import POSITIVE
from howfar.distributions.families.exponential import compute_exponential_log_affinity
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import (
    compute_accurate_log_ratio,
    compute_positive_log_ratio,
    compute_ratio_remainder,
)
from howfar.numerics.remainders import compute_log_quotient


class Pareto(Univariate):
    """The Pareto distribution, with CDF 1 − (scale/x)^shape for x ≥ scale.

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
    >>> howfar.kl(howfar.Pareto(3, 2), howfar.Pareto(3, 1), base=2)
    3.0
    """

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    scipy_equivalents: ClassVar = {"pareto": lambda b, scale: Pareto(b, scale)}
    torch_equivalents: ClassVar = {"Pareto": lambda d: Pareto(d.alpha, d.scale)}
    shape: Array
    scale: Array

    def __init__(self, shape: Array, scale: Array) -> None:
        super().__init__(shape, scale)

    def specify_density(self) -> DensitySpecification:
        shape, scale = self.shape, self.scale
        constant = math.log(shape) - math.log(scale)
        return DensitySpecification(
            lambda x: x.log_distance + constant - (shape + 1) * x.compute_log_ratio(scale),
            *(scale, math.inf, scale, scale / max(shape, 1.0)),
            cdf=lambda x: -np.expm1(-shape * np.log1p((x - scale).clip(0) / scale)),
        )


@ArrayFormula
def _compute_entropy(shape: Array, scale: Array) -> Array:
    return 1 + 1 / shape + compute_log_quotient(scale, shape)


@Elementwise
def _compute_kl(a: Array, a_scale: Array, b: Array, b_scale: Array) -> Array:
    shift = compute_positive_log_ratio(a_scale, b_scale, a_scale - b_scale)
    return where(a_scale < b_scale, math.inf, compute_ratio_remainder(a, b, b - a) + b * shift)


@_compute_kl.register_derivatives
def _differentiate_kl(a: float, a_scale: float, b: float, b_scale: float) -> tuple[float, ...]:
    shift, change = compute_positive_log_ratio(a_scale, b_scale, a_scale - b_scale), (b - a) / a
    mass = where(a_scale < b_scale, 0.0, 1.0)
    return -mass * change / a, mass * b / a_scale, mass * (change / b + shift), -mass * b / b_scale


@ArrayFormula
def _compute_log_affinity(a: Array, a_scale: Array, b: Array, b_scale: Array, alpha: float) -> Array:
    shift = compute_accurate_log_ratio(a_scale, b_scale, a_scale - b_scale)
    shift_term = where(shift >= 0, (alpha - 1) * b * shift, alpha * a * shift if alpha < 1 else math.inf)
    # The scales 1/a and 1/b are proportional to b and a.
    return compute_exponential_log_affinity(b, a, alpha) + shift_term


@ArrayFormula
def _compute_max_log_ratio(a: Array, a_scale: Array, b: Array, b_scale: Array) -> Array:
    shift = compute_accurate_log_ratio(a_scale, b_scale, a_scale - b_scale)
    return where((a >= b) & (shift >= 0), compute_accurate_log_ratio(a, b, a - b) + b * shift, math.inf)


register_formula("entropy", Pareto)(lambda p: _compute_entropy(p.shape, p.scale))
register_formula("kl", Pareto, Pareto)(lambda p, q: _compute_kl(p.shape, p.scale, q.shape, q.scale))
register_formula("log_affinity", Pareto, Pareto)(
    lambda p, q, alpha: _compute_log_affinity(p.shape, p.scale, q.shape, q.scale, options=(alpha,))
)
register_formula("max_log_ratio", Pareto, Pareto)(
    lambda p, q: _compute_max_log_ratio(p.shape, p.scale, q.shape, q.scale)
)
