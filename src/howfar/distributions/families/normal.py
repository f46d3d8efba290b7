"""The normal distribution."""

import math
from typing import ClassVar

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import order_by_weight
from howfar.distributions.families.base import POSITIVE, REAL
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification, create_special_cdf
from howfar.numerics.elementary import exp, log, log1p, sqrt, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.error_function import compute_erf
from howfar.numerics.log_gamma import HALF_LOG_TAU
from howfar.numerics.ratios import (
    compute_accurate_log_ratio,
    compute_fused_multiply_add,
    compute_ratio_remainder,
)
from howfar.numerics.remainders import compute_log1p_remainder

# The square of a larger ratio of standard deviations would overflow in float32.
_MAX_SD_RATIO = 1e15
_STANDARD_DENSITY = DensitySpecification(
    lambda z: z.log_distance - 0.5 * z.subtract_origin(0.0) ** 2 - HALF_LOG_TAU,
    cdf=create_special_cdf("ndtr"),
)


class Normal(Univariate):
    """The normal distribution with density exp(−(x − mean)²/2sd²) / (sd √2π).

    Parameters
    ----------
    mean : float, array_like or tensor
        The mean, at most 1e300 in magnitude.
    sd : float, array_like or tensor
        The standard deviation, from 1e-300 to 1e300. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.kl(howfar.Normal(0, 1), howfar.Normal([0, 1, 2], 1))
    array([0. , 0.5, 2. ])
    """

    domains: ClassVar = {"mean": REAL, "sd": POSITIVE}
    scipy_equivalents: ClassVar = {
        "norm": lambda loc, scale: Normal(loc, scale),
        "Normal": lambda mu, sigma: Normal(mu, sigma),
        "StandardNormal": lambda: Normal(0.0, 1.0),
    }
    torch_equivalents: ClassVar = {"Normal": lambda d: Normal(d.loc, d.scale)}
    mean: Array
    sd: Array

    def __init__(self, mean: Array, sd: Array) -> None:
        super().__init__(mean, sd)

    def specify_density(self) -> DensitySpecification:
        return _STANDARD_DENSITY.apply_location_scale(self.mean, self.sd)


@Elementwise
def _compute_entropy(mean: Array, sd: Array) -> Array:
    return log(sd) + (HALF_LOG_TAU + 0.5) + 0.0 * mean


@Elementwise
def _compute_kl(p_mean: Array, p_sd: Array, q_mean: Array, q_sd: Array) -> Array:
    sd_change, z = (p_sd - q_sd) / q_sd, (p_mean - q_mean) / q_sd
    return compute_ratio_remainder(q_sd, p_sd, p_sd - q_sd) + (0.5 * sd_change * sd_change + 0.5 * z * z)


@_compute_kl.register_derivatives
def _differentiate_kl(p_mean: float, p_sd: float, q_mean: float, q_sd: float) -> tuple[float, ...]:
    inverse = 1.0 / q_sd
    sd_change, z = (p_sd - q_sd) * inverse, (p_mean - q_mean) * inverse
    by_q_sd = -(z * z + sd_change * (2.0 + sd_change)) * inverse
    return z * inverse, sd_change / p_sd + sd_change * inverse, -z * inverse, by_q_sd


@Elementwise
def _compute_bhattacharyya(p_mean: Array, p_sd: Array, q_mean: Array, q_sd: Array) -> Array:
    unit = p_sd + q_sd
    z, sd_contrast = (p_mean - q_mean) / unit, (p_sd - q_sd) / unit
    spread = abs(p_sd - q_sd) / (sqrt(2.0 * p_sd) * sqrt(q_sd))
    is_extreme = spread > _MAX_SD_RATIO
    logarithm = log1p(spread * where(is_extreme, 1.0, spread))
    return 0.5 * z * z / (1.0 + sd_contrast * sd_contrast) + where(is_extreme, logarithm, 0.5 * logarithm)


@Elementwise
def _compute_log_affinity(p_mean: Array, p_sd: Array, q_mean: Array, q_sd: Array, weight: float) -> Array:
    """Return −½ (w(1 − w) z²/v + ln v − w ln r), with r the variance ratio and v = 1 + w (r − 1)."""
    log_r = 2.0 * compute_accurate_log_ratio(p_sd, q_sd, p_sd - q_sd)
    is_extreme = p_sd > _MAX_SD_RATIO * q_sd
    unit = where(is_extreme, p_sd, q_sd)
    ratio, z = p_sd / unit, (p_mean - q_mean) / unit
    excess = (p_sd - unit) / unit * (1.0 + ratio)
    # A negative weight can cancel the 1 in v, so the rounding error of r is kept.
    r = ratio * ratio
    r_error = (
        compute_fused_multiply_add(ratio, ratio, -r)
        + 2.0 * ratio * compute_fused_multiply_add(-ratio, unit, p_sd) / unit
    )
    cancels = weight * excess < -0.5
    v = where(
        cancels, compute_fused_multiply_add(r, weight, 1.0 - weight) + weight * r_error, 1.0 + weight * excess
    )
    is_finite = (v > 0) & ~(is_extreme & (weight < 0))
    v = where(is_finite, v, 1.0)
    step = where(cancels, 0.0, weight * excess)

    log_weighted_r = log_r + math.log(abs(weight) + 5e-324)
    log_extreme_v = where(log_weighted_r > 0, log_weighted_r, 0.0) + log1p(exp(-abs(log_weighted_r)))
    log_v = where(is_extreme, log_extreme_v, where(cancels, log(v), log1p(step)))
    is_near = (abs(excess) < 0.5) & ~(cancels | is_extreme)
    series_value = weight * compute_log1p_remainder(where(is_near, excess, 0.0)) - compute_log1p_remainder(
        step
    )
    mean_coefficient = (1.0 - weight) * where(is_extreme, exp(log_weighted_r - log_extreme_v), weight / v)
    variance_term = where(is_near, series_value, log_v - weight * log_r)
    return where(is_finite, -0.5 * (mean_coefficient * z * z + variance_term), math.inf)


@Elementwise
def _compute_max_log_ratio(p_mean: Array, p_sd: Array, q_mean: Array, q_sd: Array) -> Array:
    is_narrower = p_sd < q_sd
    shift = p_mean - q_mean
    peak = 0.5 * (shift / where(is_narrower, q_sd - p_sd, 1.0)) * (shift / (q_sd + p_sd))
    is_equal = (p_sd == q_sd) & (shift == 0)
    return where(is_narrower | is_equal, peak + compute_accurate_log_ratio(q_sd, p_sd, q_sd - p_sd), math.inf)


@Elementwise
def compute_mean_distance(shift: Array, sd: Array) -> Array:
    """Return E|shift + sd × Z| for a standard normal Z and sd ≥ 0."""
    distance = abs(shift)
    changes_sign = distance < 10 * sd
    z = where(changes_sign, shift, 0.0) / where(changes_sign, sd, 1.0) * math.sqrt(0.5)
    return where(changes_sign, sd * math.sqrt(2 / math.pi) * exp(-z * z) + shift * compute_erf(z), distance)


@compute_mean_distance.register_derivatives
def _differentiate_mean_distance(shift: float, sd: float) -> tuple[float, float]:
    z = shift / sd * math.sqrt(0.5)
    return compute_erf(z), math.sqrt(2 / math.pi) * exp(-z * z)


_evaluate_mean_distance = compute_mean_distance.formula


@Elementwise
def _compute_wasserstein(p_mean: Array, p_sd: Array, q_mean: Array, q_sd: Array, order: float) -> Array:
    """Return the L1 or L2 norm of shift + sd_difference × Z, for a standard normal Z."""
    shift, sd_difference = abs(p_mean - q_mean), abs(p_sd - q_sd)
    if order == 2:
        size = where(shift + sd_difference > 0, shift + sd_difference, 1.0)
        square = (shift / size) ** 2 + (sd_difference / size) ** 2
        return (shift + sd_difference) * sqrt(where(square > 0, square, 1.0))
    return _evaluate_mean_distance(shift, sd_difference)


register_formula("entropy", Normal)(lambda p: _compute_entropy(p.mean, p.sd))
register_formula("kl", Normal, Normal)(lambda p, q: _compute_kl(p.mean, p.sd, q.mean, q.sd))
register_formula("bhattacharyya", Normal, Normal)(
    lambda p, q: _compute_bhattacharyya(p.mean, p.sd, q.mean, q.sd)
)
register_formula("max_log_ratio", Normal, Normal)(
    lambda p, q: _compute_max_log_ratio(p.mean, p.sd, q.mean, q.sd)
)


@register_formula("log_affinity", Normal, Normal)
def _evaluate_log_affinity(p: Normal, q: Normal, alpha: float) -> Array:
    if alpha == 0:
        return 0.0 * _evaluate_wasserstein(p, q, 2.0)
    p, q, weight = order_by_weight(p, q, alpha)
    return _compute_log_affinity(p.mean, p.sd, q.mean, q.sd, options=(weight,))


@Elementwise
def _compute_wasserstein_infinity(p_mean: Array, p_sd: Array, q_mean: Array, q_sd: Array) -> Array:
    return where(p_sd == q_sd, abs(p_mean - q_mean), math.inf)


@register_formula("wasserstein", Normal, Normal)
def _evaluate_wasserstein(p: Normal, q: Normal, order: float) -> Array:
    if order == math.inf:
        return _compute_wasserstein_infinity(p.mean, p.sd, q.mean, q.sd)
    if order not in (1, 2):
        return NotImplemented
    return _compute_wasserstein(p.mean, p.sd, q.mean, q.sd, options=(float(order),))
