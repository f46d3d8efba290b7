"""Distributions of `scipy.stats`: frozen, multivariate, and random variables of the newer interface."""

from typing import Any

import numpy as np
from scipy import stats

from howfar.distributions.adapters import scipy_internals
from howfar.distributions.adapters.discovery import SCIPY_EQUIVALENTS
from howfar.distributions.adapters.scipy_wrappers import (
    ScipyFamily,
    ScipyVariable,
    create_equivalent,
    get_parameter_names,
)
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.families.base import POSITIVE, REAL
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.mixtures.mixture import FiniteMixture


def adapt_scipy_distribution(value: Any) -> Distribution:
    """Convert an object of `scipy.stats`, or raise TypeError if it is not supported."""
    if isinstance(value, stats.rv_continuous | stats.rv_discrete):
        if value.numargs:
            raise TypeError(f"{value.name} has no parameters yet. Freeze it: {value.name}({value.shapes}).")
        return _adapt_family(value, (), 0.0, 1.0)
    if scipy_internals.is_frozen(value):
        if value.dist.name == "poisson_binom":
            return _convert_to_categorical(value)
        return _adapt_family(value.dist, *scipy_internals.get_frozen_parameters(value))
    if constructor := SCIPY_EQUIVALENTS.get(scipy_internals.get_class_name(value) or ""):
        return constructor(*(getattr(value, name) for name in get_parameter_names(constructor)))
    if isinstance(value, stats.gaussian_kde):
        return FiniteMixture(MultivariateNormal(value.dataset.T, value.covariance), value.weights)
    if hasattr(value, "icdf"):
        return ScipyVariable(value)
    raise TypeError(
        f"SciPy's {type(value).__name__} has no exact or error-controlled method. The supported multivariate "
        "distributions are frozen multivariate_normal, dirichlet, multinomial, dirichlet_multinomial, "
        "vonmises_fisher and wishart. For others use estimate_divergence."
    )


def _convert_to_categorical(frozen: Any) -> Distribution:
    low, high = frozen.support()
    outcomes = np.arange(np.min(low), np.max(high) + 1)
    probabilities = frozen.pmf(outcomes.reshape(-1, *[1] * np.ndim(frozen.mean())))
    return Categorical(np.moveaxis(probabilities, 0, -1), support=outcomes)


def _adapt_family(family: Any, shapes: tuple[Any, ...], loc: Any, scale: Any) -> Distribution:
    loc, scale = REAL.validate_parameter(loc, "loc"), POSITIVE.validate_parameter(scale, "scale")
    if equivalent := create_equivalent(family, shapes, loc, scale):
        return equivalent
    if hasattr(family, "xk") and type(loc) is float:
        return Categorical(family.pk, support=family.xk + loc)
    return ScipyFamily(family, shapes, loc, scale)
