"""The Cauchy distribution. Each divergence is a function of χ = (Δloc² + Δscale²)/(4 p_scale q_scale)."""

import math
from functools import partial
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array, get_namespace
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import compute_hypotenuse
from howfar.distributions.families.location_scale import LocationScale
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import LN2, log1p, sqrt, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_positive_log_ratio

# The square of a larger √χ could overflow in float32.
_MAX_ROOT = 1e15


class Cauchy(LocationScale):
    """The Cauchy distribution, with density proportional to 1/(1 + ((x − loc)/scale)²).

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
    >>> round(howfar.total_variation(howfar.Cauchy(0, 1), howfar.Cauchy(2, 1)), 12)
    0.5
    """

    scipy_equivalents: ClassVar = {"cauchy": lambda loc, scale: Cauchy(loc, scale)}
    torch_equivalents: ClassVar = {"Cauchy": lambda d: Cauchy(d.loc, d.scale)}
    standard_density = DensitySpecification(
        lambda z: z.log_distance - 2 * np.log(np.hypot(1, z.subtract_origin(0.0))) - math.log(math.pi),
        cdf=lambda z: np.arctan2(1, -z) / math.pi,
    )
    standard_entropy = math.log(4 * math.pi)


@Elementwise
def _compute_kl(p_loc: Array, p_scale: Array, q_loc: Array, q_scale: Array) -> Array:
    """Return ln(1 + χ)."""
    shift, scale_difference = p_loc - q_loc, p_scale - q_scale
    mean_scale, size = 2.0 * sqrt(p_scale) * sqrt(q_scale), abs(shift) + abs(scale_difference)
    is_extreme = size * (1 / _MAX_ROOT) > mean_scale
    inverse = 1.0 / where(is_extreme, size, mean_scale)
    x, y = shift * inverse, scale_difference * inverse
    square = x * x + y * y
    # In the extreme case the 1 is negligible, and the root of χ is a ratio of two floats.
    root = sqrt(where(is_extreme, square, 1.0)) * size
    numerator, denominator = where(is_extreme, root, 1.0 + square), where(is_extreme, mean_scale, 1.0)
    log_ratio = compute_positive_log_ratio(numerator, denominator, where(is_extreme, root, square))
    return where(is_extreme, 2.0 * log_ratio, log_ratio)


@_compute_kl.register_derivatives
def _differentiate_kl(p_loc: float, p_scale: float, q_loc: float, q_scale: float) -> tuple[float, ...]:
    inverse = 1.0 / (p_scale + q_scale)
    z, contrast = (p_loc - q_loc) * inverse, (p_scale - q_scale) * inverse
    square = z * z
    weight = 1.0 / (1.0 + square)
    by_loc = 2.0 * z * weight * inverse
    return by_loc, (contrast - square) * weight / p_scale, -by_loc, -(contrast + square) * weight / q_scale


def _compute_root(p_loc: Array, p_scale: Array, q_loc: Array, q_scale: Array) -> Array:
    """Return √χ, clipped where the bounded measures have reached their limits."""
    distance, mean_scale = (
        compute_hypotenuse(p_loc - q_loc, p_scale - q_scale),
        2 * sqrt(p_scale) * sqrt(q_scale),
    )
    is_extreme = distance * (1 / _MAX_ROOT) > mean_scale
    return where(is_extreme, _MAX_ROOT, where(is_extreme, 0.0, distance) / mean_scale)


@ArrayFormula
def _compute_js(*parameters: Array) -> Array:
    root = _compute_root(*parameters)
    return log1p((root / (1 + sqrt(1 + root * root))) ** 2)


@ArrayFormula
def _compute_total_variation(*parameters: Array) -> Array:
    return (2 / math.pi) * get_namespace(*parameters).atan(_compute_root(*parameters))


@ArrayFormula
def _compute_max_log_ratio(*parameters: Array) -> Array:
    root = _compute_root(*parameters)
    return where(root < 1e9, 2 * get_namespace(root).asinh(root), _compute_kl(*parameters) + 2 * LN2)


def _evaluate_closed_form(closed_form: Elementwise, p: Cauchy, q: Cauchy) -> Array:
    return closed_form(p.loc, p.scale, q.loc, q.scale)


register_formula("kl", Cauchy, Cauchy)(partial(_evaluate_closed_form, _compute_kl))
register_formula("js", Cauchy, Cauchy)(partial(_evaluate_closed_form, _compute_js))
register_formula("total_variation", Cauchy, Cauchy)(partial(_evaluate_closed_form, _compute_total_variation))
register_formula("max_log_ratio", Cauchy, Cauchy)(partial(_evaluate_closed_form, _compute_max_log_ratio))
