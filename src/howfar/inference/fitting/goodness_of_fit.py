"""`check_fit`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.distributions.families.univariate import Univariate
from howfar.distributions.samples import convert_to_single_sample
from howfar.inference.fitting.anderson_darling import FittedDensity
from howfar.inference.fitting.maximum_likelihood import FamilyModel, create_example_parameters
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.threads import limit_blas_threads

_MIN_ROW_COUNT = 8
# The limit distribution applies once this many rows lie outside the cells that the parameters can match.
_MIN_ASYMPTOTIC_ROW_COUNT = 30


@dataclass(frozen=True)
class FitTest:
    """The result of `check_fit`. It unpacks as `statistic, pvalue`.

    Attributes
    ----------
    statistic : float
        The Anderson–Darling statistic A².
    pvalue : float
        The p-value of the null hypothesis that some member of the family generated the sample.
    distribution : distribution or None
        The maximum-likelihood fit; None if no member of the family can produce the values.
    note : str or None
        Set in that case, and if the family fits any sample of these values.

    Examples
    --------
    >>> import howfar
    >>> print(howfar.check_fit(range(-1, 9), howfar.Poisson))
    A² = inf, p = 0
    No Poisson distribution produces the value -1.
    """

    statistic: float
    pvalue: float
    distribution: Any
    note: str | None = None

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))

    def __str__(self) -> str:
        fit = "" if self.distribution is None else f" for {self.distribution!r}"
        return f"A² = {self.statistic:.4g}, p = {self.pvalue:.3g}{fit}\n{self.note or ''}".rstrip()


def check_fit(x: Any, family: Any, *, fixed: Mapping[str, float] | None = None, rng: Any = 0) -> FitTest:
    """Test whether a sample comes from some member of a family, whose parameters are estimated from it.

    The statistic is Anderson and Darling's. The p-value allows for the estimation, by the limit
    distribution of the statistic or, for small samples, by a parametric bootstrap.

    Parameters
    ----------
    x : array_like of shape (n,)
        At least 8 independent numbers.
    family : type
        A univariate family, continuous or discrete, such as `howfar.Normal` or `howfar.Poisson`.
    fixed : mapping, optional
        The values of known parameters, by name. `Binomial` requires `n`.
    rng : int or numpy.random.Generator, default=0
        The seed or generator for the bootstrap.

    Returns
    -------
    FitTest
        With `statistic`, `pvalue` and `distribution`.

    Raises
    ------
    ValueError
        If `x` is too short, constant, multivariate, weighted or not finite, or `fixed` is invalid.
    TypeError
        If `family` is not a univariate family, or `x` does not hold numbers.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x = np.random.default_rng(0).gamma(3, 2, size=500)
    >>> howfar.check_fit(x, howfar.Normal).pvalue < 1e-6
    True
    >>> result = howfar.check_fit(x, howfar.Gamma)
    >>> result.pvalue > 0.05, round(result.distribution.shape)
    (True, 3)
    """
    fixed, values = _validate_family(family, fixed), _validate_sample(x)
    parameters = create_example_parameters(family, fixed)
    example = family(**parameters).specify_density()
    low, high = (example.low, example.high) if example.period is None else (-math.inf, math.inf)
    # A parameter that bounds the support is estimated by an extreme value. Given that, the others are a
    # sample of the fitted distribution, so the parameter counts as known.
    for name in parameters.keys() - fixed.keys():
        if parameters[name] == low:
            low = max(float(values[0]), family.domains[name].low)
            fixed[name], values = low, values[int(values[0] == low) :]
        elif parameters[name] == high:
            fixed[name] = high = float(values[-1])
            values = values[:-1]
    is_impossible = (values < low) | (values > high) | ((values % 1 != 0) & example.discrete)
    if is_impossible.any():
        note = f"No {family.__name__} distribution produces the value {values[is_impossible][0]:g}."
        return FitTest(math.inf, 0.0, None, note)
    if not (example.discrete or ((low < values) & (values < high)).any()):
        return FitTest(
            math.inf, 0.0, None, f"No {family.__name__} distribution puts all values on its bounds."
        )
    with np.errstate(all="ignore"), limit_blas_threads():
        values = values if example.discrete else _move_inside_support(values, low, high)
        return _test_fit(FamilyModel(family, fixed), values, np.random.default_rng(rng))


def _test_fit(model: FamilyModel, values: np.ndarray, rng: np.random.Generator) -> FitTest:
    fit = FittedDensity(model, *model.fit_sample(values))
    distribution, parameter_count = model.create_distribution(fit.coordinates), len(fit.coordinates)
    if fit.density.discrete and len(fit.masses) <= parameter_count + 1:
        return FitTest(
            0.0, 1.0, distribution, "The family fits any sample of these outcomes, so nothing was tested."
        )
    statistic = fit.compute_statistic(values)
    free_mass = np.sort(fit.masses)[: -parameter_count - 1].sum() if fit.density.discrete else 1
    if len(values) * free_mass >= _MIN_ASYMPTOTIC_ROW_COUNT:
        return FitTest(statistic, fit.compute_asymptotic_p_value(statistic), distribution)
    return FitTest(statistic, float(fit.compute_bootstrap_p_value(statistic, len(values), rng)), distribution)


def _move_inside_support(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Treat continuous values on a bound as rounded, since the statistic would be infinite there."""
    inside = values[(low < values) & (values < high)]
    values = np.where(values == low, low + (inside[0] - low) / 4, values)
    return np.where(values == high, high - (high - inside[-1]) / 4, values)


def _validate_family(family: Any, fixed: Any) -> dict[str, float]:
    """Return a validated copy of `fixed`."""
    if not (isinstance(family, type) and issubclass(family, Univariate)):
        advice = " To test a given distribution, use ks_test." * isinstance(family, Univariate)
        raise TypeError(
            f"family must be a univariate family such as howfar.Normal; got {family!r:.80}.{advice}"
        )
    fixed = {} if fixed is None else fixed
    if (
        not isinstance(fixed, Mapping)
        or not fixed.keys() <= family.domains.keys()
        or any(map(np.ndim, fixed.values()))
    ):
        raise InvalidParameterError(
            "fixed", f"a mapping from some of {list(family.domains)} to numbers", fixed
        )
    for name, domain in family.domains.items():
        if domain.is_integer and name not in fixed:
            raise ValueError(f"{family.__name__}'s {name} is not estimated. Pass fixed={{{name!r}: value}}.")
    return {
        name: float(family.domains[name].validate_parameter(value, name)) for name, value in fixed.items()
    }


def _validate_sample(x: Any) -> np.ndarray:
    """Return the sorted values."""
    sample = convert_to_single_sample(x, "x")
    sample = sample.copy_to_host() if sample.has_tensors else sample
    if sample.values.dtype.kind in "Mm":
        raise TypeError(
            "x must hold numbers; got times or durations. Convert them to a unit such as seconds."
        )
    if sample.dimensions > 1 or (sample.weights is not None and np.ptp(sample.weights)):
        raise ValueError("x must be one column of rows of equal weight.")
    if sample.size < _MIN_ROW_COUNT:
        raise ValueError(f"x has too few rows: {sample.size}, but at least {_MIN_ROW_COUNT} are required.")
    values = np.sort(sample.values.ravel().astype(np.float64))
    if values[0] == values[-1]:
        raise ValueError(f"x is constant at {values[0]:g}, so no parameters can be estimated from it.")
    return values
