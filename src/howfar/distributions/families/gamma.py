"""The gamma distribution."""

import math
from typing import ClassVar, Self

import numpy as np

from howfar.backends.arrays import Array, is_tensor
from howfar.backends.deferred_checks import read_checks
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import register_exponential_family
from howfar.distributions.families.base import POSITIVE, promote_arrays
from howfar.distributions.families.kernels.gamma_terms import (
    compute_blend_gradients,
    compute_deviance,
    compute_gamma_kl,
    compute_proportion_shift,
    differentiate_log_gamma_bregman,
)
from howfar.distributions.families.univariate import Univariate
from howfar.distributions.quadrature.specification import (
    DensitySpecification,
    Points,
    compute_deviance_from_log,
    create_special_cdf,
)
from howfar.numerics.elementary import log, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import (
    compute_gamma_entropy,
    compute_stirling_and_derivative,
    compute_stirling_remainder,
)
from howfar.numerics.ratios import interpolate_linearly
from howfar.numerics.remainders import compute_kl_term
from howfar.runtime.lazy import lazy_property


class Gamma(Univariate):
    """The gamma distribution, with density proportional to x^(shape − 1) exp(−x/scale).

    Parameters
    ----------
    shape, scale : float, array_like or tensor
        Both from 1e-300 to 1e300; `scale` is 1/rate. Arrays broadcast to a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.hellinger(howfar.Gamma(2, 1), howfar.Gamma(2, 4)), 12)
    0.6
    """

    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    scipy_equivalents: ClassVar = {
        "gamma": lambda a, scale: Gamma(a, scale),
        "erlang": lambda a, scale: Gamma(a, scale),
        "chi2": lambda df, scale: Gamma(np.divide(df, 2), 2 * scale),
    }
    torch_equivalents: ClassVar = {"Gamma": lambda d: Gamma.from_rate(d.rate, d.concentration)}
    alternative_parameters: ClassVar = {"scale": "rate"}
    shape: Array
    rate: Array = None
    """1/scale, if the distribution was given by it."""

    def __init__(self, shape: Array, scale: Array) -> None:
        super().__init__(shape, scale)

    @classmethod
    def from_rate(cls, rate: Array, *shape: Array) -> Self:
        """Create the distribution from `rate` and the parameter that precedes `scale`, if there is one."""
        values = zip([*list(cls.domains)[:-1], "rate"], (*shape, rate), strict=True)
        parameters = {name: POSITIVE.validate_parameter(value, name) for name, value in values}
        read_checks()
        return cls.from_parameters(**parameters)

    @lazy_property
    def scale(self) -> Array:
        """The scale. It is derived from `rate` only for the formulas that need it."""
        scale = 1.0 / self.rate
        # In float32 the reciprocal of a subnormal rate overflows.
        return POSITIVE.validate_parameter(scale, "scale") if is_tensor(scale) else scale

    def replace_parameters(self, parameters: dict[str, Array], batch_shape: tuple[int, ...]) -> Self:
        return super().replace_parameters(parameters | {"rate": None}, batch_shape)

    def specify_density(self) -> DensitySpecification:
        shape, constant = self.shape, compute_stirling_remainder(self.shape)

        def compute_log_density(x: Points) -> np.ndarray:
            log_x = x.compute_log_distance(0.0)
            return (
                (x.log_distance - log_x)
                - constant
                - compute_deviance_from_log(shape, log_x, -x.subtract_origin(shape))
            )

        # SciPy truncates its series for larger shapes.
        cdf = create_special_cdf("gammainc", shape, low=0.0) if shape < 1e5 else None
        return DensitySpecification(
            compute_log_density, 0.0, math.inf, shape, math.sqrt(shape), cdf=cdf
        ).apply_location_scale(0.0, self.scale)


# The rates 1/a_scale and 1/b_scale are proportional to b_scale and a_scale, which these formulas use instead.


@Elementwise
def _compute_cross_entropy(a: Array, a_scale: Array, b: Array, b_scale: Array) -> Array:
    mean_term = compute_deviance(
        b, a, b_scale, a_scale, compute_proportion_shift(a, b, b_scale, a_scale, 0.0, 0.0)
    )
    log_mean = log(a) + log(a_scale)
    return (
        mean_term
        + log_mean
        + compute_stirling_and_derivative(b)[0]
        + (1.0 - b) * compute_stirling_and_derivative(a)[1]
    )


@Elementwise
def _compute_max_log_ratio_minus_kl(a: Array, a_scale: Array, b: Array, b_scale: Array) -> Array:
    is_bounded = (a >= b) & (a_scale <= b_scale)
    excess, expected = (
        where(is_bounded, a - b, 0.0),
        where(is_bounded, a * ((b_scale - a_scale) / b_scale), 0.0),
    )
    shift = compute_proportion_shift(a, b, b_scale, a_scale, 0.0, 0.0)
    value = (
        compute_kl_term(excess, expected, where(is_bounded, -shift, 0.0))
        - excess * compute_stirling_and_derivative(a)[1]
    )
    return where(is_bounded, value, math.inf)


@Elementwise
def compute_gamma_blend_kl(
    a: Array, b: Array, a_rate: Array, b_rate: Array, start: float, end: float
) -> Array:
    """Return the KL between two blends of gamma distributions with shapes `a` and `b`."""
    return compute_gamma_kl(a, b, a_rate, b_rate, 0.0, 0.0, start, end)


@compute_gamma_blend_kl.register_derivatives
def _differentiate_blend_kl(
    a: float, b: float, a_rate: float, b_rate: float, start: float, end: float
) -> tuple[float, ...]:
    x, y = interpolate_linearly(a, b, start), interpolate_linearly(a, b, end)
    x_rate, y_rate = interpolate_linearly(a_rate, b_rate, start), interpolate_linearly(a_rate, b_rate, end)
    rate_ratio = y_rate / x_rate
    shift = y - x * rate_ratio
    by_x, by_y = differentiate_log_gamma_bregman(x, y)
    by_shapes = compute_blend_gradients(by_x + (rate_ratio - 1.0), by_y - log(rate_ratio), start, end)
    return by_shapes + compute_blend_gradients(shift / x_rate, -shift / y_rate, start, end)


def get_relative_scales(p: Gamma, q: Gamma) -> tuple[Array, Array]:
    """Return two parameters whose ratio is p.scale/q.scale, without rounding if both were given as rates."""
    return (p.scale, q.scale) if p.rate is None or q.rate is None else (q.rate, p.rate)


def _compute_blend_kl(p: Gamma, q: Gamma, start: float, end: float) -> Array:
    p_scale, q_scale = get_relative_scales(p, q)
    return compute_gamma_blend_kl(p.shape, q.shape, q_scale, p_scale, options=(start, end))


register_exponential_family(Gamma, _compute_blend_kl)
register_formula("cross_entropy", Gamma, Gamma)(
    lambda p, q: _compute_cross_entropy(p.shape, p.scale, q.shape, q.scale)
)


@register_formula("entropy", Gamma)
def _compute_entropy(p: Gamma) -> Array:
    shape, scale = promote_arrays(p.shape, p.scale)
    return compute_gamma_entropy(shape, options=(0.0,)) + log(scale)


@register_formula("max_log_ratio", Gamma, Gamma)
def _compute_max_log_ratio(p: Gamma, q: Gamma) -> Array:
    return _compute_blend_kl(p, q, 1.0, 0.0) + _compute_max_log_ratio_minus_kl(
        p.shape, p.scale, q.shape, q.scale
    )
