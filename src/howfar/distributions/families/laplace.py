"""The Laplace distribution."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import promote_arrays
from howfar.distributions.families.exponential import compute_exponential_log_affinity
from howfar.distributions.families.location_scale import LocationScale
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import LN2, exp, expm1, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_accurate_log_ratio, compute_ratio_remainder
from howfar.numerics.remainders import compute_expm1_remainder, compute_log1p_remainder


class Laplace(LocationScale):
    """The Laplace distribution, with density exp(−|x − loc|/scale) / (2 scale).

    Parameters
    ----------
    loc : float, array_like or tensor
        The mode, at most 1e300 in magnitude.
    scale : float, array_like or tensor
        From 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.renyi(howfar.Laplace(0, 2), howfar.Laplace(1, 2), float("inf"))
    0.5
    """

    scipy_equivalents: ClassVar = {"laplace": lambda loc, scale: Laplace(loc, scale)}
    torch_equivalents: ClassVar = {"Laplace": lambda d: Laplace(d.loc, d.scale)}
    standard_density = DensitySpecification(
        lambda z: z.log_distance - abs(z.subtract_origin(0.0)) - LN2,
        cdf=lambda z: np.where(z < 0, 0.5 * np.exp(-abs(z)), 1 - 0.5 * np.exp(-abs(z))),
    )
    standard_entropy = 1 + LN2
    standard_moments = (0.0, math.sqrt(2))

    @staticmethod
    def compute_tail_excess(t: Array) -> Array:
        return exp(-t)


@Elementwise
def _compute_kl(p_loc: Array, p_scale: Array, q_loc: Array, q_scale: Array) -> Array:
    distance = abs(p_loc - q_loc)
    is_far = distance > 40 * p_scale
    remainder = compute_expm1_remainder(-where(is_far, 0.0, distance) / p_scale)
    shift_term = where(is_far, distance - p_scale, p_scale * remainder) / q_scale
    return compute_ratio_remainder(q_scale, p_scale, p_scale - q_scale) + shift_term


@_compute_kl.register_derivatives
def _differentiate_kl(p_loc: float, p_scale: float, q_loc: float, q_scale: float) -> tuple[float, ...]:
    shift, scale_difference, p_inverse, q_inverse = p_loc - q_loc, p_scale - q_scale, 1 / p_scale, 1 / q_scale
    t = abs(shift) * p_inverse
    decay = expm1(-t)
    by_loc = math.copysign(decay, shift) * q_inverse
    by_p_scale = (scale_difference * p_inverse + (t + decay * (1.0 + t))) * q_inverse
    return by_loc, by_p_scale, -by_loc, -(scale_difference + p_scale * (t + decay)) * q_inverse * q_inverse


@ArrayFormula
def _compute_shift_log_affinity(
    p_loc: Array, p_scale: Array, q_loc: Array, q_scale: Array, alpha: float
) -> Array:
    """Return ln((x e^−y − y e^−x)/(x − y)), for x = α |Δloc|/p_scale and y = (1 − α) |Δloc|/q_scale."""
    distance = abs(p_loc - q_loc)
    x, y = alpha * (distance / p_scale), (1 - alpha) * (distance / q_scale)
    smaller, gap = where(x < y, x, y), abs(x - y)
    is_small = gap < 1
    safe_gap = where(is_small & (gap > 0), gap, 1.0)
    deficit = where(gap > 0, compute_expm1_remainder(-safe_gap) / safe_gap, 0.0)
    ratio = where(is_small, 1 - deficit, -expm1(-gap) / where(is_small, 1.0, gap))
    value = -smaller * where(is_small, deficit, 1 - ratio) - compute_log1p_remainder(
        where(smaller * ratio > -1, smaller * ratio, 0.0)
    )
    return where(abs(smaller) < math.inf, value, -smaller) if alpha else 0.0 * distance


@register_formula("log_affinity", Laplace, Laplace)
def _compute_log_affinity(p: Laplace, q: Laplace, alpha: float) -> Array:
    p_loc, p_scale, q_loc, q_scale = promote_arrays(p.loc, p.scale, q.loc, q.scale)
    scale_term = compute_exponential_log_affinity(p_scale, q_scale, alpha)
    return scale_term + _compute_shift_log_affinity(p_loc, p_scale, q_loc, q_scale, options=(alpha,))


@ArrayFormula
def _compute_max_log_ratio(p_loc: Array, p_scale: Array, q_loc: Array, q_scale: Array) -> Array:
    value = compute_accurate_log_ratio(q_scale, p_scale, q_scale - p_scale) + abs(p_loc - q_loc) / q_scale
    return where(p_scale <= q_scale, value, math.inf)


register_formula("kl", Laplace, Laplace)(lambda p, q: _compute_kl(p.loc, p.scale, q.loc, q.scale))
register_formula("max_log_ratio", Laplace, Laplace)(
    lambda p, q: _compute_max_log_ratio(p.loc, p.scale, q.loc, q.scale)
)
