"""Replacements for the densities and supports of SciPy families that are too inaccurate for quadrature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from howfar.distributions.families.binomial import Binomial
from howfar.distributions.quadrature.circular import specify_circular_density
from howfar.distributions.quadrature.specification import DensitySpecification

# Below this skew SciPy treats a Pearson III distribution as normal.
_MIN_SKEW = 1.6e-5


def get_family_name(family: Any) -> str:
    """Return the name of a built-in family in `scipy.stats`, or "" for any other, such as a subclass."""
    name = str(family.name)
    return name if type(family) is type(getattr(stats, name, None)) else ""


def _compute_binomial_log_mass(k: Any, n: float, p: float) -> np.ndarray:
    return Binomial(n, p).specify_density().evaluate_log_mass(np.asarray(k, dtype=np.float64))


def _compute_hypergeometric_log_mass(k: np.ndarray, total: float, marked: float, drawn: float) -> np.ndarray:
    proportion = drawn / total
    log_joint = _compute_binomial_log_mass(k, marked, proportion)
    log_joint = log_joint + _compute_binomial_log_mass(drawn - k, total - marked, proportion)
    return log_joint - _compute_binomial_log_mass([drawn], total, proportion)


def _compute_norminvgauss_log_density(x: np.ndarray, a: float, b: float) -> np.ndarray:
    radius = np.hypot(1, x)
    return (
        np.log(a / math.pi * special.k1e(a * radius) / radius) + b * x - a * radius + math.sqrt(a**2 - b**2)
    )


def _compute_pearson3_log_density(x: np.ndarray, skew: float) -> np.ndarray:
    if abs(skew) < _MIN_SKEW:
        return stats.norm.logpdf(x)
    rate = 2 / skew
    return stats.gamma.logpdf(rate * (x + rate), rate**2) + math.log(abs(rate))


# SciPy takes the logarithm of these after they have underflowed, or loses precision at large counts.
# In SciPy 1.15, gengamma.logpdf raises for an array that contains 0.
LOG_DENSITIES: dict[str, Callable[..., np.ndarray]] = {
    "dlaplace": lambda k, a: math.log(math.tanh(a / 2)) - a * abs(k),
    "foldnorm": lambda x, c: np.logaddexp(stats.norm.logpdf(x - c), stats.norm.logpdf(x + c)),
    "gengamma": lambda x, a, c: math.log(abs(c)) + special.xlogy(c * a - 1, x) - x**c - special.gammaln(a),
    "hypergeom": _compute_hypergeometric_log_mass,
    "hypsecant": lambda x: math.log(2 / math.pi) - np.logaddexp(x, -x),
    "invweibull": lambda x, c: math.log(c) - (c + 1) * np.log(x) - x**-c,
    "levy": lambda x: -0.5 * math.log(2 * math.pi) - 1.5 * np.log(x) - 0.5 / x,
    "logser": lambda k, p: k * math.log(p) - np.log(-k * math.log1p(-p)),
    "moyal": lambda x: -0.5 * (x + np.exp(-x) + math.log(2 * math.pi)),
    "norminvgauss": _compute_norminvgauss_log_density,
    "pearson3": _compute_pearson3_log_density,
    "planck": lambda k, rate: math.log(-math.expm1(-rate)) - rate * k,
    "rice": lambda x, b: np.log(x * special.i0e(x * b)) - 0.5 * (x - b) ** 2,
    "zipf": lambda k, a: -a * np.log(k) - math.log(special.zeta(a)),
}


def _specify_wrapped_cauchy(c: float) -> DensitySpecification:
    constant = math.log((1 - c) * (1 + c) / math.tau)
    return specify_circular_density(
        lambda x: constant - np.log((1 - c) ** 2 + 4 * c * np.sin(x / 2) ** 2), 0.0, 1 - c
    )


CIRCULAR_DENSITIES = {"wrapcauchy": _specify_wrapped_cauchy}


def get_support(family: Any, shapes: list[float]) -> tuple[float, float]:
    """Return SciPy's support, without the parts that have no mass."""
    (low, high), name = map(float, family.support(*shapes)), get_family_name(family)
    if name == "geom" and shapes[-1] == 1:
        return low, low
    if name == "pearson3" and abs(skew := shapes[0]) >= _MIN_SKEW:
        return (-2 / skew, high) if skew > 0 else (low, -2 / skew)
    return low, high
