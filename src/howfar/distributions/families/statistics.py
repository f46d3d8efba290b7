"""The means of statistics under each family, and each family's log-density in terms of those statistics.

The functions run on arrays, on tensors and on the arguments of a `RecordedFormula`.
"""

import math
from collections.abc import Callable
from typing import Any

from howfar.backends.arrays import Array
from howfar.distributions.families.beta import Beta
from howfar.distributions.families.continuous_bernoulli import (
    ContinuousBernoulli,
    compute_logit_kl,
    compute_mean_from_logit,
    compute_variance_from_logit,
)
from howfar.distributions.families.exponential import Exponential
from howfar.distributions.families.gamma import Gamma
from howfar.distributions.families.gumbel import EULER_GAMMA, Gumbel
from howfar.distributions.families.laplace import Laplace
from howfar.distributions.families.normal import Normal, compute_mean_distance
from howfar.distributions.families.pareto import Pareto
from howfar.distributions.families.uniform import Uniform
from howfar.numerics.compensated import add_with_error
from howfar.numerics.elementary import LN2, exp, expm1, log, log1p, sqrt, where
from howfar.numerics.elementwise import Elementwise
from howfar.numerics.log_gamma import (
    HALF_LOG_TAU,
    HALF_LOG_TAU_ERROR,
    compute_digamma_increment,
    compute_gamma_entropy,
    compute_stirling_remainder,
)
from howfar.numerics.ratios import compute_accurate_log_ratio, compute_fused_multiply_add
from howfar.numerics.remainders import compute_log1p_remainder, compute_small_log1p_remainder


@Elementwise
def compute_log_ratio(x: Array, y: Array) -> Array:
    return compute_accurate_log_ratio(x, y, x - y)


@compute_log_ratio.register_derivatives
def _differentiate_log_ratio(x: float, y: float) -> tuple[float, float]:
    return 1.0 / x, -1.0 / y


@Elementwise
def subtract_from_product(a: Array, b: Array, c: Array) -> Array:
    return compute_fused_multiply_add(a, b, -c)


@subtract_from_product.register_derivatives
def _differentiate_product(a: float, b: float, c: float) -> tuple[float, float, float]:
    return b, a, -1.0


def _compute_uniform_mean_log(low: Array, high: Array, unit: Array) -> Array:
    """Return E ln(X/unit) for a uniform X on a non-negative interval, and a finite number for any other."""
    is_positive = low > 0
    spread = (high - low) / where(is_positive, low, high - low)
    deficit = where(is_positive, compute_log1p_remainder(spread) / spread, 1.0)
    return compute_log_ratio(where(low >= 0, high, 1.0), unit) - deficit


def _divide_exponential(x: Array, divisor: Array) -> Array:
    """Return e^x/divisor, also if e^x alone would overflow."""
    root = exp(0.5 * x)
    return where(root < math.inf, root * (root / divisor), math.inf)


def _compute_uniform_laplace(p: Uniform, origin: Array, s: Array) -> Array:
    # The offset is negligible unless the ratio underflows.
    width = (p.high - p.low) / s + 1e-300
    return _divide_exponential((origin - p.low) / s, width / -expm1(-width))


def _compute_gamma_laplace(p: Gamma, origin: Array, s: Array) -> Array:
    ratio = p.scale / s
    is_small = ratio < 0.5
    remainder = p.shape * compute_small_log1p_remainder(where(is_small, ratio, 0.0))
    centered = remainder - subtract_from_product(p.scale, p.shape, origin) / s
    return exp(where(is_small, centered, origin / s - p.shape * log1p(ratio)))


def _compute_pareto_spread(p: Pareto, order: int) -> Array:
    """Return E X − scale for order 1, and the standard deviation for order 2."""
    shape = where(p.shape > order, p.shape, 3.0)
    factor = 1.0 if order == 1 else sqrt(shape / (shape - 2))
    return where(p.shape > order, p.scale * (factor / (shape - 1)), math.inf)


def _compute_beta_mean(p: Beta, origin: Array) -> Array:
    total, error = add_with_error(p.a, p.b)
    return -(subtract_from_product(total, origin, p.a) + origin * error) / total


def _compute_beta_entropy(p: Beta) -> tuple[Array, ...]:
    first, second = (compute_gamma_entropy(x, options=(0.0,)) for x in (p.a, p.b))
    return 1.0, first, second, -compute_gamma_entropy(p.a + p.b, options=(1.0,))


# "entropy" gives a unit of length, and the terms of the entropy in that unit.
# "mean" gives E X − origin, which keeps its precision at a distant origin.
# "mean_log" gives E ln(X/unit), and "laplace" gives E exp(−(X − origin)/s).
STATISTICS: dict[type, dict[str, Callable[..., Any]]] = {
    Normal: {
        "support": lambda p: (-math.inf, math.inf),
        "entropy": lambda p: (p.sd, HALF_LOG_TAU + 0.5),
        "mean": lambda p, origin: p.mean - origin,
        "sd": lambda p: p.sd,
        "laplace": lambda p, origin, s: exp((origin - p.mean) / s + 0.5 * (p.sd / s) ** 2),
        "mean_distance": lambda p, origin: compute_mean_distance(p.mean - origin, p.sd),
    },
    Laplace: {
        "support": lambda p: (-math.inf, math.inf),
        "entropy": lambda p: (p.scale, p.standard_entropy),
        "mean": lambda p, origin: p.loc - origin,
        "sd": lambda p: math.sqrt(2) * p.scale,
    },
    Gumbel: {
        "support": lambda p: (-math.inf, math.inf),
        "entropy": lambda p: (p.scale, p.standard_entropy),
        "mean": lambda p, origin: (p.loc - origin) + EULER_GAMMA * p.scale,
        "sd": lambda p: math.pi / math.sqrt(6) * p.scale,
    },
    Exponential: {
        "support": lambda p: (0.0, math.inf),
        "entropy": lambda p: (p.scale, 1.0),
        "mean": lambda p, origin: p.scale - origin,
        "sd": lambda p: p.scale,
        "laplace": lambda p, origin, s: _divide_exponential(origin / s, 1 + p.scale / s),
    },
    Gamma: {
        "support": lambda p: (0.0, math.inf),
        "entropy": lambda p: (p.scale, compute_gamma_entropy(p.shape, options=(0.0,))),
        "mean": lambda p, origin: subtract_from_product(p.scale, p.shape, origin),
        "sd": lambda p: sqrt(p.shape) * p.scale,
        "laplace": _compute_gamma_laplace,
    },
    Beta: {
        "support": lambda p: (0.0, 1.0),
        "entropy": _compute_beta_entropy,
        "mean": _compute_beta_mean,
        "sd": lambda p: sqrt(p.a / (p.a + p.b)) * sqrt(p.b / (p.a + p.b)) / sqrt(p.a + p.b + 1),
        "mean_log": lambda p, unit: -compute_digamma_increment(p.a, p.b) - log(unit),
    },
    ContinuousBernoulli: {
        "support": lambda p: (0.0, 1.0),
        "entropy": lambda p: (1.0, -compute_logit_kl(p.natural_parameter, 0.0, 0.0)),
        "mean": lambda p, origin: compute_mean_from_logit(p.natural_parameter) - origin,
        "sd": lambda p: sqrt(compute_variance_from_logit(p.natural_parameter)),
    },
    Uniform: {
        "support": lambda p: (p.low, p.high),
        "entropy": lambda p: (p.high - p.low,),
        "mean": lambda p, origin: 0.5 * ((p.low - origin) + (p.high - origin)),
        "sd": lambda p: (p.high - p.low) * (1 / math.sqrt(12)),
        "mean_log": lambda p, unit: _compute_uniform_mean_log(p.low, p.high, unit),
        "mean_log_complement": lambda p: _compute_uniform_mean_log(1 - p.high, 1 - p.low, 1.0),
        "laplace": _compute_uniform_laplace,
    },
    Pareto: {
        "support": lambda p: (p.scale, math.inf),
        "entropy": lambda p: (p.scale, 1 + 1 / p.shape, -log(p.shape)),
        "mean": lambda p, origin: (p.scale - origin) + _compute_pareto_spread(p, 1),
        "sd": lambda p: _compute_pareto_spread(p, 2),
        "mean_log": lambda p, unit: 1 / p.shape - compute_log_ratio(unit, p.scale),
    },
}


def _compute_log_gamma(x: Array) -> Array:
    return compute_stirling_remainder(x) + x * (log(x) - 1)


def _compute_gumbel_cross_entropy(
    q: Gumbel, mean: Callable[..., Array], laplace: Callable[..., Array]
) -> tuple[Array, ...]:
    exponential_term = laplace(q.loc, q.scale)
    # If the linear term overflows to −inf, the exponential one is the larger.
    return q.scale, where(exponential_term < math.inf, mean(q.loc) / q.scale, 0.0), exponential_term


# For each q: the statistics that it needs, and from functions that give them, a unit of length and the terms
# of the cross-entropy in that unit.
CROSS_ENTROPIES: dict[type, tuple[tuple[str, ...], Callable[..., tuple[Array, ...]]]] = {
    Normal: (
        ("mean", "sd"),
        lambda q, mean, sd: (
            q.sd,
            HALF_LOG_TAU,
            HALF_LOG_TAU_ERROR,
            0.5 * ((mean(q.mean) / q.sd) ** 2 + (sd() / q.sd) ** 2),
        ),
    ),
    Laplace: (("mean_distance",), lambda q, mean_distance: (q.scale, LN2, mean_distance(q.loc) / q.scale)),
    Gumbel: (
        ("mean", "laplace"),
        _compute_gumbel_cross_entropy,
    ),
    Exponential: (("mean",), lambda q, mean: (q.scale, mean(0.0) / q.scale)),
    Gamma: (
        ("mean", "mean_log"),
        lambda q, mean, mean_log: (
            q.scale,
            _compute_log_gamma(q.shape),
            (1 - q.shape) * mean_log(q.scale),
            mean(0.0) / q.scale,
        ),
    ),
    Beta: (
        ("mean_log", "mean_log_complement"),
        lambda q, mean_log, mean_log_complement: (
            1.0,
            _compute_log_gamma(q.a),
            _compute_log_gamma(q.b),
            -_compute_log_gamma(q.a + q.b),
            (1 - q.a) * mean_log(1.0),
            (1 - q.b) * mean_log_complement(),
        ),
    ),
    ContinuousBernoulli: (
        ("mean",),
        lambda q, mean: (
            1.0,
            compute_logit_kl(0.0, q.natural_parameter, 0.0),
            -q.natural_parameter * mean(0.5),
        ),
    ),
    Uniform: ((), lambda q: (q.high - q.low,)),
    Pareto: (("mean_log",), lambda q, mean_log: (q.scale, -log(q.shape), (q.shape + 1) * mean_log(q.scale))),
}
