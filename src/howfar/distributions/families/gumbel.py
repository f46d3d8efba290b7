"""The Gumbel distribution of maxima."""

import math
from typing import ClassVar

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.location_scale import LocationScale
from howfar.distributions.quadrature.specification import DensitySpecification, Points
from howfar.numerics.elementary import expm1, log, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import (
    HALF_LOG_TAU,
    compute_digamma_remainder,
    compute_log_gamma,
)
from howfar.numerics.polynomials import evaluate_polynomial
from howfar.numerics.ratios import compute_positive_log_ratio
from howfar.numerics.remainders import (
    compute_expm1_remainder,
    compute_small_log1p_remainder,
)
from howfar.runtime.jit import jitable

EULER_GAMMA = float(np.euler_gamma)
# (−1)^k (ζ(k) − 1)/k, from k = 19 down to 2.
_ZETA_SERIES = (
    -1.0043224823968099e-07,
    2.1207184805554665e-07,
    -4.492469198764566e-07,
    9.55141213040742e-07,
    -2.039215753801366e-06,
    4.374866789907488e-06,
    -9.439488275268397e-06,
    2.050721277567069e-05,
    -4.492623673813314e-05,
    9.945751278180853e-05,
    -0.00022315475845357939,
    0.0005096695247430425,
    -0.001192753911703261,
    0.0028905103307415234,
    -0.007385551028673986,
    0.020580808427784546,
    -0.0673523010531981,
    0.3224670334241132,
)


def _compute_log_density(x: Points) -> np.ndarray:
    z = x.subtract_origin(0.0)
    return x.log_distance - z - np.exp(-z)


class Gumbel(LocationScale):
    """The Gumbel distribution, with CDF exp(−exp(−(x − loc)/scale)).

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
    >>> round(howfar.kl(howfar.Gumbel(1, 1), howfar.Gumbel(0, 1)), 12)  # 1/e
    0.367879441171
    """

    scipy_equivalents: ClassVar = {"gumbel_r": lambda loc, scale: Gumbel(loc, scale)}
    torch_equivalents: ClassVar = {"Gumbel": lambda d: Gumbel(d.loc, d.scale)}
    standard_density = DensitySpecification(_compute_log_density, cdf=lambda z: np.exp(-np.exp(-z.clip(-50))))
    standard_entropy = 1 + EULER_GAMMA
    standard_moments = (EULER_GAMMA, math.pi / math.sqrt(6))


@jitable
def compute_gumbel_kl(p_scale: Array, q_scale: Array, z: Array) -> Array:
    """Return (ln Γ(r) + γ(r − 1)) + (e^w − 1 − w), where r = p_scale/q_scale and w = ln Γ(1 + r) − z.

    `z` is Δloc/q_scale. Both terms are non-negative.
    """
    r, change = p_scale / q_scale, (p_scale - q_scale) / q_scale
    is_near, is_huge = abs(change) < 0.3, r > 1e10
    log_r, d = -compute_positive_log_ratio(q_scale, p_scale, q_scale - p_scale), where(is_near, change, 0.0)
    series = compute_small_log1p_remainder(d) + d * d * evaluate_polynomial(_ZETA_SERIES, d)
    log_factorial = where(
        is_huge,
        r * (log_r - 1.0) + 0.5 * log_r + HALF_LOG_TAU,
        compute_log_gamma(1.0 + where(is_huge, 0.0, r)),
    )
    scale_term = where(is_near, series, log_factorial - log_r + EULER_GAMMA * change)
    w = where(is_near, series + (log_r - EULER_GAMMA * d), log_factorial) - z
    return where(w < math.inf, scale_term + compute_expm1_remainder(w), math.inf)


@jitable
def differentiate_gumbel_kl(r: float, z: float) -> tuple[float, float]:
    """Return the derivatives of `compute_gumbel_kl` with respect to ln r and z."""
    x = 1.0 + r
    growth, digamma = expm1(compute_log_gamma(x) - z), log(x + 3.0) + compute_digamma_remainder(x)
    # Beyond the range of `compute_log_gamma`, NaN selects automatic differentiation.
    growth = where(x < 1e100, growth, math.nan)
    return r * (EULER_GAMMA + (1.0 + growth) * digamma) - 1.0, -growth


@Elementwise
def _compute_kl(p_loc: Array, p_scale: Array, q_loc: Array, q_scale: Array) -> Array:
    return compute_gumbel_kl(p_scale, q_scale, (p_loc - q_loc) / q_scale)


@_compute_kl.register_derivatives
def _differentiate_kl(p_loc: float, p_scale: float, q_loc: float, q_scale: float) -> tuple[float, ...]:
    z = (p_loc - q_loc) / q_scale
    by_log_r, by_z = differentiate_gumbel_kl(p_scale / q_scale, z)
    by_loc = by_z / q_scale
    return by_loc, by_log_r / p_scale, -by_loc, -(by_log_r + z * by_z) / q_scale


register_formula("kl", Gumbel, Gumbel)(lambda p, q: _compute_kl(p.loc, p.scale, q.loc, q.scale))
