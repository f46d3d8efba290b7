"""The uniform distribution on an interval."""

import math
from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array, can_inspect, detach, is_tensor, is_tensor_within, validate_elements
from howfar.backends.deferred_checks import call_holding_checks, read_checks
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.base import REAL, promote_arrays
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.elementary import LN2, exp, log, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.ratios import compute_accurate_log_ratio
from howfar.numerics.remainders import compute_expm1_remainder, compute_kl_term, compute_log1p_remainder
from howfar.runtime.jit import jitable


class Uniform(Univariate):
    """The distribution with constant density on the interval from `low` to `high`.

    Parameters
    ----------
    low, high : float, array_like or tensor
        The bounds, with low < high, at most 1e300 in magnitude. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> p, q = howfar.Uniform(0, 1), howfar.Uniform(3, 4)
    >>> howfar.kl(p, q), howfar.js(p, q, base=2), howfar.wasserstein(p, q)
    (inf, 1.0, 3.0)
    """

    domains: ClassVar = {"low": REAL, "high": REAL}
    scipy_equivalents: ClassVar = {
        "uniform": lambda loc, scale: Uniform(loc, loc + scale),
        "Uniform": lambda a, b: Uniform(a, b),
    }
    torch_equivalents: ClassVar = {"Uniform": lambda d: Uniform(d.low, d.high)}
    low: Array
    high: Array

    def __init__(self, low: Array, high: Array) -> None:
        call_holding_checks(super().__init__, low, high)
        low, high = promote_arrays(self.low, self.high)
        # torch subtracts and reduces floats twice as fast as it compares them and reduces the mask.
        if not (
            is_tensor(high)
            and can_inspect(high)
            and is_tensor_within(detach(high) - detach(low), 5e-324, math.inf)
        ):
            high = validate_elements(high > low, high, "high", "it must be above low.")
        read_checks()
        self.high = high if is_tensor(high) else self.high

    def specify_density(self) -> DensitySpecification:
        low, width = self.low, self.high - self.low
        return DensitySpecification(
            *(lambda x: x.log_distance - math.log(width), low, self.high, low + 0.5 * width, 0.25 * width),
            cdf=lambda x: np.clip((x - low) / width, 0.0, 1.0),
        )


@jitable
def _compute_overlap(p_low: Array, p_high: Array, q_low: Array, q_high: Array) -> tuple[Array, Array, Array]:
    """Return the length of the intersection and, if it is positive, the lengths only in p and only in q."""
    low, high = where(p_low > q_low, p_low, q_low), where(p_high < q_high, p_high, q_high)
    return high - low, (low - p_low) + (p_high - high), (low - q_low) + (q_high - high)


@Elementwise
def _compute_kl(p_low: Array, p_high: Array, q_low: Array, q_high: Array) -> Array:
    margin = (p_low - q_low) + (q_high - p_high)
    log_ratio = compute_accurate_log_ratio(q_high - q_low, p_high - p_low, margin)
    return where((p_low < q_low) | (p_high > q_high), math.inf, log_ratio)


@_compute_kl.register_derivatives
def _differentiate_kl(p_low: float, p_high: float, q_low: float, q_high: float) -> tuple[float, ...]:
    mass = where((p_low < q_low) | (p_high > q_high), 0.0, 1.0)
    p_density, q_density = mass / (p_high - p_low), mass / (q_high - q_low)
    return p_density, -p_density, -q_density, q_density


@Elementwise
def _compute_log_affinity(p_low: Array, p_high: Array, q_low: Array, q_high: Array, alpha: float) -> Array:
    shared, p_only, q_only = _compute_overlap(p_low, p_high, q_low, q_high)
    intersects = shared > 0
    shared = where(intersects, shared, 1.0)
    value = (alpha - 1.0) * compute_accurate_log_ratio(q_high - q_low, shared, where(intersects, q_only, 0.0))
    if alpha > 1:
        return where(p_only > 0, math.inf, value)
    return where(
        intersects,
        value - alpha * compute_accurate_log_ratio(p_high - p_low, shared, where(intersects, p_only, 0.0)),
        -math.inf,
    )


@Elementwise
def _compute_js(p_low: Array, p_high: Array, q_low: Array, q_high: Array) -> Array:
    shared, p_only, q_only = _compute_overlap(p_low, p_high, q_low, q_high)
    intersects = shared > 0
    p_width, q_width = p_high - p_low, q_high - q_low
    p, q = where(intersects, shared / p_width, 1.0), where(intersects, shared / q_width, 1.0)
    p_outside, q_outside = p_only / p_width, q_only / q_width
    half_difference = where(p + q > 1, 0.5 * (q_outside - p_outside), 0.5 * (p - q))
    inside = compute_kl_term(p, 0.5 * (p + q), half_difference) + compute_kl_term(
        q, 0.5 * (p + q), -half_difference
    )
    return where(intersects, 0.5 * (inside + LN2 * (p_outside + q_outside)), LN2)


@Elementwise
def _compute_total_variation(p_low: Array, p_high: Array, q_low: Array, q_high: Array) -> Array:
    shared, p_only, q_only = _compute_overlap(p_low, p_high, q_low, q_high)
    p_outside, q_outside = p_only / (p_high - p_low), q_only / (q_high - q_low)
    return where(shared > 0, where(p_outside > q_outside, p_outside, q_outside), 1.0)


@Elementwise
def _compute_wasserstein(p_low: Array, p_high: Array, q_low: Array, q_high: Array, order: float) -> Array:
    """Return the norm of a displacement that is linear between its values at the two bounds."""
    low_shift, high_shift = p_low - q_low, p_high - q_high
    is_low_larger = abs(low_shift) > abs(high_shift)
    max_shift = where(is_low_larger, low_shift, high_shift)
    if order == math.inf:
        return abs(max_shift)
    ratio = where(is_low_larger, high_shift, low_shift) / where(max_shift == 0, 1.0, max_shift)
    # The mean power is (1 − ratio^(order + 1)) / ((order + 1)(1 − ratio)), which is 0/0 at ratio = 1.
    is_near, is_constant = ratio > 0.5, ratio == 1
    deficit = where(is_near & ~is_constant, 1.0 - ratio, 0.25)
    remainder = compute_log1p_remainder(-deficit)
    near_value = (
        1.0
        + (remainder - compute_expm1_remainder(-(order + 1.0) * (deficit + remainder)) / (order + 1.0))
        / deficit
    )
    far_ratio = where(is_near, 0.0, ratio)
    far_value = (1.0 - far_ratio * abs(far_ratio) ** order) / ((order + 1.0) * (1.0 - far_ratio))
    mean = where(is_constant, 1.0 - 0.5 * order * (1.0 - ratio), where(is_near, near_value, far_value))
    return abs(max_shift) * exp(log(mean) / order)


def _register_closed_form(name: str, closed_form: Elementwise) -> None:
    @register_formula(name, Uniform, Uniform)
    def evaluate_closed_form(p: Uniform, q: Uniform, **options: Any) -> Array:
        return closed_form(p.low, p.high, q.low, q.high, options=tuple(map(float, options.values())))


_register_closed_form("kl", _compute_kl)
_register_closed_form("max_log_ratio", _compute_kl)
_register_closed_form("log_affinity", _compute_log_affinity)
_register_closed_form("js", _compute_js)
_register_closed_form("total_variation", _compute_total_variation)
_register_closed_form("wasserstein", _compute_wasserstein)


@register_formula("entropy", Uniform)
def _compute_entropy(p: Uniform) -> Array:
    low, high = promote_arrays(p.low, p.high)
    return log(high - low)
