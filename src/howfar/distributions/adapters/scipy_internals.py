"""Every use of SciPy's private API. tests/distributions/adapters/test_scipy_internals.py checks each."""

from typing import Any

from scipy import stats


def is_frozen(value: Any) -> bool:
    """Return whether `value` is a frozen univariate distribution, such as `stats.t(3)`."""
    return isinstance(value, stats.distributions.rv_frozen)


def get_frozen_parameters(frozen: Any) -> tuple[tuple[Any, ...], Any, Any]:
    """Return the shape parameters, `loc` and `scale` of a frozen distribution."""
    return frozen.dist._parse_args(*frozen.args, **frozen.kwds)


def get_class_name(value: Any) -> str | None:
    """Return the class name of `value` if SciPy defines it. Frozen multivariate classes are private."""
    return type(value).__name__ if type(value).__module__.startswith("scipy.") else None


def is_discrete_variable(variable: Any) -> bool:
    """Return whether a random variable of SciPy's newer interface is discrete."""
    return any(base.__name__ == "DiscreteDistribution" for base in type(variable).__mro__)


def has_cdf_formula(family: Any) -> bool:
    """Return whether a continuous family overrides the generic CDF, which integrates the density."""
    return type(family)._cdf is not stats.rv_continuous._cdf


def has_quantile_formula(family: Any) -> bool:
    """Return whether a continuous family overrides the generic quantile function, which inverts the CDF."""
    return type(family)._ppf is not stats.rv_continuous._ppf


def get_bin_edges(histogram: Any) -> tuple[float, ...]:
    """Return the bin edges of an `rv_histogram`."""
    return tuple(map(float, histogram._hbins))
