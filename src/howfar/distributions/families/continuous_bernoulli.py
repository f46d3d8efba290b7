"""The continuous Bernoulli distribution.

With x = logit(p)/2, the log-partition function is x + f(x), where f(x) = ln(sinh(x)/x).
"""

import math
from typing import ClassVar, Self

import numpy as np

from howfar.backends.arrays import Array
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.affinities import register_exponential_family
from howfar.distributions.families.base import REAL, Domain, promote_arrays
from howfar.distributions.families.probability import ProbabilityFamily
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.elementary import exp, log, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.polynomials import compute_divided_differences
from howfar.numerics.ratios import compute_positive_log_ratio
from howfar.numerics.remainders import compute_expm1_remainder, compute_log1p_remainder
from howfar.runtime.jit import jitable

# f as a polynomial in x², for |x| up to `_SERIES_RADIUS`.
_SERIES = (
    -9.754877841593701e-14,
    1.0502923908637557e-12,
    -1.1402575602296091e-11,
    1.2504359176004997e-10,
    -1.3884130493737299e-09,
    1.5661391322766983e-08,
    -1.803670234005331e-07,
    2.1377799155576935e-06,
    -2.6455026455026456e-05,
    0.0003527336860670194,
    -0.005555555555555556,
    0.16666666666666666,
    0.0,
)
_SERIES_RADIUS = 0.5


class ContinuousBernoulli(ProbabilityFamily):
    """The distribution on [0, 1] with density proportional to p^x (1 − p)^(1 − x).

    Parameters
    ----------
    p : float, array_like or tensor
        At least 1e-300, and below 1; 0.5 gives the uniform distribution. An array gives a batch.

    Raises
    ------
    ValueError
        If a parameter is outside its range, or the parameters do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> howfar.entropy(howfar.ContinuousBernoulli(0.5))
    0.0
    """

    domains: ClassVar = {"p": Domain(1e-300, 1 - 2.0**-53, "a probability other than 0 and 1")}
    torch_equivalents: ClassVar = {
        "ContinuousBernoulli": lambda d: ContinuousBernoulli(d.probs),
        "ContinuousBernoulli(logits)": lambda d: ContinuousBernoulli.from_logits(d.logits),
    }

    def __init__(self, p: Array) -> None:
        super().__init__(p)

    @classmethod
    def from_logits(cls, logits: Array, *other_parameters: Array) -> Self:
        # The probability may round to 0 or 1, but no formula uses it.
        return cls.from_parameters(logits=REAL.validate_parameter(logits, "logits"))

    @property
    def natural_parameter(self) -> Array:
        """ln(p/(1 − p))."""
        return compute_logit(self.p) if self.logits is None else self.logits

    def specify_density(self) -> DensitySpecification:
        logit = self.natural_parameter
        rate, mode = abs(logit), float(logit > 0)
        mass = -math.expm1(-rate) / rate if rate else 1.0

        def compute_cdf(x: np.ndarray) -> np.ndarray:
            x = x.clip(0, 1)
            return -np.expm1(-rate * x) / (rate * mass) * np.exp(mode * rate * (x - 1)) if rate else x

        return DensitySpecification(
            lambda x: x.log_distance - rate * abs(x.subtract_origin(mode)) - math.log(mass),
            *(0.0, 1.0, 0.5 if rate < 4 else mode, 1 / max(rate, 4.0)),
            cdf=compute_cdf,
        )


@jitable
def _evaluate_logit(p: Array) -> Array:
    return compute_positive_log_ratio(p, 1.0 - p, 2.0 * p - 1.0)


@jitable
def _evaluate_logit_difference(p: Array, q: Array) -> Array:
    """Return logit(p) − logit(q), or 0 unless the odds are within a factor of 2."""
    is_near = abs(p - q) < 0.5 * q * (1.0 - p)
    change = where(is_near, p - q, 0.0) / q / (1.0 - p)
    return compute_positive_log_ratio(1.0 + change, 1.0, change)


compute_logit, _compute_logit_difference = (
    Elementwise(_evaluate_logit),
    ArrayFormula(_evaluate_logit_difference),
)


@compute_logit.register_derivatives
def _differentiate_logit(p: float) -> tuple[float]:
    return (1.0 / (p * (1.0 - p)),)


@jitable
def _compute_tail_terms(x: Array) -> tuple[Array, Array, Array]:
    """Return f(x) − x, 1 − f′(x) and 1/(e^2x − 1) for x ≥ 0; the last only from half the series radius."""
    is_small = x < 0.5 * _SERIES_RADIUS
    small, large = where(is_small, x, 0.0), where(is_small, 1.0, x)
    value, derivative, _ = compute_divided_differences(_SERIES, small * small, 0.0)
    decay = exp(-2.0 * large)
    odds = decay / (1.0 - decay)
    return (
        where(is_small, value - small, log((1.0 - decay) / (2.0 * large))),
        where(is_small, 1.0 - 2.0 * small * derivative, 1.0 / large - 2.0 * odds),
        odds,
    )


@jitable
def _compute_bregman(x: Array, y: Array, near_difference: Array) -> Array:
    """Return f(y) − f(x) − (y − x) f′(x). `near_difference` is a more accurate y − x, or else 0."""
    d = where(near_difference == 0, y - x, near_difference)
    y, d, x = where(x < 0, -y, y), where(x < 0, -d, d), where(x < 0, -x, x)
    is_small = (x <= _SERIES_RADIUS) & (abs(y) <= _SERIES_RADIUS)
    a, b, step = where(is_small, x, 0.0), where(is_small, y, 0.0), where(is_small, d, 0.0)
    _, derivative, divided_difference = compute_divided_differences(_SERIES, a * a, b * b)
    series = step * step * (derivative + divided_difference * (a + b) * (a + b))

    x_term, deficit, odds = _compute_tail_terms(x)
    direct = _compute_tail_terms(abs(y))[0] - x_term + (abs(y) - y) + d * deficit
    # The addition theorem of sinh gives a sum of second-order remainders.
    is_near = ~is_small & (abs(d) < 0.5 * x) & (x > 0.5 * _SERIES_RADIUS)
    step = where(is_near, d, 0.0)
    bounded_step = where(x > 40.0, 0.0, step)
    remainder = compute_expm1_remainder(-2.0 * bounded_step)
    near = compute_log1p_remainder(step / where(is_near, x, 1.0)) - (
        compute_log1p_remainder(odds * (2.0 * bounded_step - remainder)) + odds * remainder
    )
    return where(is_small, series, where(is_near, near, direct))


@Elementwise
def _compute_kl(p: Array, q: Array) -> Array:
    return _compute_bregman(
        0.5 * _evaluate_logit(p), 0.5 * _evaluate_logit(q), 0.5 * _evaluate_logit_difference(q, p)
    )


@Elementwise
def compute_logit_kl(p_logit: Array, q_logit: Array, near_difference: Array) -> Array:
    """Return the KL from the natural parameters, and q_logit − p_logit if it is known more accurately."""
    return _compute_bregman(0.5 * p_logit, 0.5 * q_logit, 0.5 * near_difference)


@jitable
def _evaluate_mean(logit: Array) -> Array:
    distance = 0.5 * _compute_tail_terms(0.5 * where(logit < 0, -logit, logit))[1]
    return where(logit < 0, distance, 1.0 - distance)


@jitable
def _evaluate_variance(logit: Array) -> Array:
    x = 0.5 * abs(logit)
    is_small = x < _SERIES_RADIUS
    z, large = where(is_small, x, 0.0) ** 2, where(is_small, 1.0, x)
    _, derivative, half_curvature = compute_divided_differences(_SERIES, z, z)
    decay = exp(-2.0 * large)
    return where(
        is_small, 0.5 * derivative + 2 * z * half_curvature, (0.5 / large) ** 2 - decay / (1 - decay) ** 2
    )


compute_mean_from_logit, compute_variance_from_logit = (
    Elementwise(_evaluate_mean),
    Elementwise(_evaluate_variance),
)


@compute_mean_from_logit.register_derivatives
def _differentiate_mean(logit: float) -> tuple[float]:
    return (_evaluate_variance(logit),)


@jitable
def _differentiate_logit_kl(p_logit: float, q_logit: float, near_difference: float) -> tuple[float, ...]:
    by_q = _evaluate_mean(q_logit) - _evaluate_mean(p_logit)
    return (p_logit - q_logit) * _evaluate_variance(p_logit), by_q, 0.0


compute_logit_kl.register_derivatives(_differentiate_logit_kl)


@_compute_kl.register_derivatives
def _differentiate_kl(p: float, q: float) -> tuple[float, float]:
    by_p, by_q, _ = _differentiate_logit_kl(_evaluate_logit(p), _evaluate_logit(q), 0.0)
    return by_p / (p * (1.0 - p)), by_q / (q * (1.0 - q))


def _subtract_logits(p: ContinuousBernoulli, q: ContinuousBernoulli) -> tuple[Array, ...]:
    """Return both natural parameters and an accurate difference."""
    p_logit, q_logit = promote_arrays(p.natural_parameter, q.natural_parameter)
    if p.logits is not None or q.logits is not None:
        return p_logit, q_logit, p_logit - q_logit
    near_difference = _compute_logit_difference(p.p, q.p)
    return p_logit, q_logit, where(near_difference == 0, p_logit - q_logit, near_difference)


def _compute_blend_kl(p: ContinuousBernoulli, q: ContinuousBernoulli, start: float, end: float) -> Array:
    if (start, end) == (1, 0) and p.logits is None and q.logits is None:
        return _compute_kl(p.p, q.p)
    p_logit, q_logit, difference = _subtract_logits(p, q)
    x, y = (q_logit + w * difference if w < 0.5 else p_logit + (w - 1) * difference for w in (start, end))
    return compute_logit_kl(x, y, (end - start) * difference)


register_exponential_family(ContinuousBernoulli, _compute_blend_kl)
register_formula("entropy", ContinuousBernoulli)(
    lambda p: 0.0 - compute_logit_kl(p.natural_parameter, 0.0, 0.0)
)


@register_formula("max_log_ratio", ContinuousBernoulli, ContinuousBernoulli)
def _compute_max_log_ratio(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Array:
    """Add to the KL the increase of the log ratio from the mean of p to the bound where it is largest."""
    p_logit, _, difference = _subtract_logits(p, q)
    distance = compute_mean_from_logit(where(difference > 0, -p_logit, p_logit))
    return _compute_blend_kl(p, q, 1.0, 0.0) + abs(difference) * distance
