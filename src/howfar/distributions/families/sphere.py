"""The formulas that the von Mises and von Mises–Fisher distributions share.

On the unit sphere in d dimensions, the angle θ from the mode has the density exp(−κ u) sin^(d−2) θ / Z, where
u = 1 − cos θ. A fixed Gauss–Legendre rule around its peak gives the Bessel functions in Z and its moments
to rounding for every κ and d, and also their differences, as sums of non-negative terms.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import Array, convert_to_tensors, detach, has_any_tensor
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import register_exponential_family
from howfar.distributions.families.base import compute_hypotenuse, promote_arrays
from howfar.distributions.quadrature.specification import DensitySpecification, Points
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import LN2, exp, log, log1p, overload_in_kernels, sqrt, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.remainders import compute_expm1_remainder
from howfar.runtime.jit import jitable

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(80)
_NODES, _WEIGHTS = 0.5 * (1 + _NODES), 0.5 * _WEIGHTS
_NS_PER_PAIR = 1500.0


@overload_in_kernels(lambda x: x)
def _detach(x: Array) -> Array:
    return detach(x)


@jitable
def _locate_peak(kappa: Array, d: float) -> tuple[Array, Array, Array, Array, Array]:
    """Return sin θ and u at the peak, its curvature, and the range of t = tan(θ/4) that holds the mass."""
    kappa = _detach(kappa)
    size = 2.0 * kappa + (d - 1.0)
    curvature = size * sqrt((2.0 * kappa / size) ** 2 + ((d - 1.0) / size) ** 2)
    sine_squared = 2.0 * (d - 1.0) / (d - 1.0 + curvature)
    u = sine_squared / (1.0 + 2.0 * kappa / (d - 1.0 + curvature))
    # These are sines of half angles.
    low, high = sqrt(0.5 * u) - 5.5 / sqrt(curvature), sqrt(0.5 * u) + 7.0 / sqrt(curvature)
    low, high = where(low > 0, low, 0.0), where(high < 1, high, 1.0)
    return (
        sqrt(sine_squared),
        u,
        curvature,
        low / (1.0 + sqrt(1.0 - low * low)),
        high / (1.0 + sqrt(1.0 - high * high)),
    )


@jitable
def _compute_terms(
    node: Array,
    weight: Array,
    kappa: Array,
    sine: Array,
    peak_u: Array,
    low: Array,
    high: Array,
    tilt: Array,
    mean_u: Array,
    d: float,
) -> tuple[Array, Array, Array, Array]:
    """Return one node's mass, and its products with u/sine², sin² θ/sine² and the tilt's remainder."""
    t = low + (high - low) * node
    inverse = 1.0 / (1.0 + t * t)
    half_sine = 2.0 * t * inverse
    u, relative_sine = (
        2.0 * half_sine * half_sine,
        2.0 * (half_sine / sine) * ((1.0 - t) * (1.0 + t) * inverse),
    )
    # In float32 the last node rounds to t = 1.
    log_sine = log(where(relative_sine > 0, relative_sine, 1e-9))
    mass = weight * (4.0 * (high - low) / sine) * inverse * exp((d - 2.0) * log_sine - kappa * (u - peak_u))
    return (
        mass,
        mass * (u / sine / sine),
        mass * relative_sine * relative_sine,
        mass * compute_expm1_remainder(tilt * (mean_u - u)),
    )


def _sum_terms_in_kernel(parameters: tuple[Array, ...], d: float) -> tuple[Array, Array, Array, Array]:
    kappa, sine, peak_u, low, high, tilt, mean_u = parameters
    first = second = third = fourth = 0.0
    for i in range(len(_NODES)):
        terms = _compute_terms(_NODES[i], _WEIGHTS[i], kappa, sine, peak_u, low, high, tilt, mean_u, d)
        first, second, third, fourth = (
            first + terms[0],
            second + terms[1],
            third + terms[2],
            fourth + terms[3],
        )
    return first, second, third, fourth


@overload_in_kernels(_sum_terms_in_kernel)
def _sum_terms(parameters: tuple[Array, ...], d: float) -> tuple[Array, ...]:
    if not has_any_tensor(*parameters):
        return _sum_terms_in_kernel(parameters, d)
    nodes, weights, *tensors = convert_to_tensors(_NODES, _WEIGHTS, *parameters)
    return tuple(
        terms.sum(-1) for terms in _compute_terms(nodes, weights, *(x[..., None] for x in tensors), d)
    )


def _evaluate_bregman(
    a: Array, b: Array, increase: Array, by_resultant: Array, by_deficit: Array, d: float
) -> Array:
    a_sine, a_u, curvature, low, high = _locate_peak(a, d)
    a_mass, u_sum, sine_sum, _ = _sum_terms((a, a_sine, a_u, low, high, 0.0 * a, 0.0 * a), d)
    mean_u = a_sine * a_sine * (u_sum / a_mass)
    # Integration by parts gives E cos θ = κ E sin² θ/(d − 1), which does not cancel at a small κ.
    resultant = a * a_sine * a_sine * (sine_sum / a_mass) / (d - 1.0)
    is_near = (abs(increase) * a_sine < sqrt(curvature + 1.0)) & (abs(increase) < 0.1 * (curvature + 2.0))
    # One more sum gives either the remainder of the tilt from a to b, or the normalizer of b.
    kappa = where(is_near, a, b)
    b_sine, b_u, _, low, high = _locate_peak(kappa, d)
    b_mass, _, _, remainder = _sum_terms(
        (kappa, b_sine, b_u, low, high, where(is_near, increase, 0.0), mean_u), d
    )
    far = (
        log(b_mass / a_mass) + (d - 1.0) * log(b_sine / a_sine) + (a * a_u - kappa * b_u) + increase * mean_u
    )
    return where(is_near, log1p(remainder / a_mass), far) + by_resultant * resultant + by_deficit * mean_u


_compute_bregman = Elementwise(_evaluate_bregman, _NS_PER_PAIR)
"""The KL from concentration a to b = a + increase, plus by_resultant × E cos θ + by_deficit × E u under a."""


class SpherePair(NamedTuple):
    """Both concentrations, and the squared sine and cosine of half the angle between their modes."""

    a: Array
    b: Array
    sine_squared: Array
    cosine_squared: Array
    dimension: float


def compute_sphere_entropy(kappa: Array, dimension: float) -> Array:
    """Return the logarithm of the sphere's area minus the KL from the uniform distribution."""
    log_area = LN2 + 0.5 * dimension * math.log(math.pi) - math.lgamma(0.5 * dimension)
    return log_area - _compute_bregman(kappa, 0.0, -kappa, 0.0, 0.0, options=(dimension,))


def _compute_root(square: Array) -> Array:
    return where(square > 0, sqrt(where(square > 0, square, 1.0)), 0.0)


@ArrayFormula
def _compute_general_blend_kl(
    a: Array, b: Array, sine_squared: Array, cosine_squared: Array, start: float, end: float, d: float
) -> Array:
    """Return the blend KL from each blend's coordinates along and across the bisector of the modes."""
    blends = []
    for w in (start, end):
        along, across = w * a + (1 - w) * b, w * a - (1 - w) * b
        size = abs(along) + abs(across)
        size = where(size > 0, size, 1.0)
        along, across = along / size, across / size
        norm = _compute_root(along * along * cosine_squared + across * across * sine_squared)
        divisor = where(norm > 0, norm, 1.0)
        blends.append(
            (a if w == 1 else b if w == 0 else size * norm, along / divisor, across / divisor, size * divisor)
        )
    (x, x_along, x_across, x_divisor), (y, y_along, y_across, y_divisor) = blends
    share = x / where(x + y > 0, x + y, 1.0)
    # y − x is the step between the blends, projected on their sum and divided by x + y.
    increase = (end - start) * (
        (a - b) * cosine_squared * (share * x_along + (1 - share) * y_along)
        + (a + b) * sine_squared * (share * x_across + (1 - share) * y_across)
    )
    increase = where(abs(y - x) < 0.5 * x, increase, y - x)
    cosine = x_along * y_along * cosine_squared + x_across * y_across * sine_squared
    is_acute = cosine > 0
    larger, smaller = (
        where(x_divisor > y_divisor, x_divisor, y_divisor),
        where(x_divisor > y_divisor, y_divisor, x_divisor),
    )
    product = where(is_acute, where(a > b, a, b) / larger * (where(a > b, b, a) / smaller), 0.0)
    cross_squared = (2 * (end - start) * product) ** 2 * sine_squared * cosine_squared
    versine = where(is_acute, cross_squared / (1 + abs(cosine)), 1 - cosine)
    return _compute_bregman(x, y, increase, y * versine, 0.0, options=(d,))


@ArrayFormula
def _compute_max_log_ratio(a: Array, b: Array, sine_squared: Array, cosine_squared: Array, d: float) -> Array:
    """Add to the KL the norm of the difference of the natural parameters, minus its mean projection."""
    along, across = (a - b) + 2 * b * sine_squared, 2 * b * _compute_root(sine_squared * cosine_squared)
    norm, is_forward = compute_hypotenuse(along, across), along > 0
    by_resultant = 2 * b * sine_squared + where(is_forward, 0.0, -along)
    constant = where(is_forward, across * (across / where(is_forward, norm + along, 1.0)), norm)
    return constant + _compute_bregman(a, b, b - a, by_resultant, where(is_forward, along, 0.0), options=(d,))


def register_sphere_family(family: type, convert_pair: Callable[[Any, Any], SpherePair]) -> None:
    """Register the additive primitives of a family whose pairs `convert_pair` describes."""

    def compute_blend_kl(p: Any, q: Any, start: float, end: float) -> Array:
        a, b, sine_squared, cosine_squared, dimension = convert_pair(p, q)
        if (start, end) != (1, 0):
            return _compute_general_blend_kl(
                a, b, sine_squared, cosine_squared, options=(start, end, dimension)
            )
        a, b, sine_squared = promote_arrays(a, b, sine_squared)
        return _compute_bregman(a, b, b - a, 2 * b * sine_squared, 0.0, options=(dimension,))

    @register_formula("max_log_ratio", family, family)
    def evaluate_max_log_ratio(p: Any, q: Any) -> Array:
        *operands, dimension = convert_pair(p, q)
        return _compute_max_log_ratio(*operands, options=(dimension,))

    register_exponential_family(family, compute_blend_kl)


def compute_log_peak_density(kappa: float, dimension: float) -> float:
    """Return the log-density at the mode."""
    return _compute_bregman(kappa, kappa, 0.0, 0.0, kappa, options=(dimension,)) - compute_sphere_entropy(
        kappa, dimension
    )


def specify_versine_density(kappa: float, dimension: int) -> DensitySpecification:
    """Return the distribution of u, from which a direction is sampled."""
    power, log_area = (
        0.5 * (dimension - 3),
        LN2 + 0.5 * (dimension - 1) * math.log(math.pi) - math.lgamma(0.5 * (dimension - 1)),
    )
    constant, (sine, peak_u, curvature, _, _) = (
        compute_log_peak_density(kappa, float(dimension)) + log_area,
        _locate_peak(kappa, dimension),
    )

    def compute_log_density(u: Points) -> np.ndarray:
        log_sines = u.compute_log_distance(0.0) + u.compute_log_distance(2.0)
        return u.log_distance + power * log_sines - kappa * u.subtract_origin(0.0) + constant

    return DensitySpecification(compute_log_density, 0.0, 2.0, peak_u, sine / math.sqrt(curvature))
