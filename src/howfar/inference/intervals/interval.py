"""`compute_interval` and `check_equivalence`."""

import math
from dataclasses import dataclass
from typing import Any

from howfar.inference.intervals.distance_bounds import DistanceBounds, create_distance_bounds
from howfar.optimal_transport.validation import validate_positive_number
from howfar.runtime.errors import validate_open_unit_interval

# The normal approximation says nothing about smaller probabilities.
_MIN_P_VALUE = 1e-12


@dataclass(frozen=True)
class DistanceInterval:
    """The result of `compute_interval`. `float(result)` is its `value`.

    Attributes
    ----------
    measure : str
    value : float
        The distance between the samples, which is biased upward where the true distance is small.
    low, high : float
        The confidence interval of the distance between their distributions.
    confidence : float
    assumption : str or None
        What `high` assumes about the tails, if anything.
    bandwidth : float or None
        The bandwidth of the kernel of "mmd".

    Examples
    --------
    >>> import howfar
    >>> howfar.compute_interval(range(100), range(100), "ks").low
    0.0
    """

    measure: str
    value: float
    low: float
    high: float
    confidence: float
    assumption: str | None = None
    bandwidth: float | None = None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        interval = f"{100 * self.confidence:g}% interval {self.low:.3g} to {self.high:.3g}"
        return f"{self.measure} = {self.value:.3g} ({interval})\n{self.assumption or ''}".rstrip()


@dataclass(frozen=True)
class EquivalenceTest:
    """The result of `check_equivalence`. `bool(result)` is `equivalent`.

    Attributes
    ----------
    measure : str
    equivalent : bool
        Whether the distance was shown to be below `margin`. False does not show that it is above.
    pvalue : float
        The p-value of the null hypothesis that the distance is at least `margin`.
    value : float
        The distance between the samples.
    high : float
        The one-sided upper confidence bound at level 1 − `alpha`: the smallest margin that would pass.
    margin, alpha : float
    assumption : str or None
        What `high` assumes about the tails, if anything.

    Examples
    --------
    >>> import howfar
    >>> howfar.check_equivalence(range(20), range(20), 0.05, "ks").equivalent
    False
    """

    measure: str
    equivalent: bool
    pvalue: float
    value: float
    high: float
    margin: float
    alpha: float
    assumption: str | None = None

    def __bool__(self) -> bool:
        return self.equivalent

    def __str__(self) -> str:
        conclusion = "Equivalent" if self.equivalent else "Equivalence not shown"
        return (
            f"{conclusion} within {self.margin:.3g} (p = {self.pvalue:.3g}): "
            f"{self.measure} = {self.value:.3g}, "
            f"at most {self.high:.3g} with {100 * (1 - self.alpha):g}% confidence\n{self.assumption or ''}"
        ).rstrip()


def compute_interval(
    x: Any,
    y: Any,
    measure: Any = "wasserstein",
    confidence: float = 0.95,
    *,
    bounds: Any = None,
    bandwidth: float | None = None,
    clusters: Any = None,
    serial: bool = False,
    rng: Any = 0,
) -> DistanceInterval:
    """Compute a confidence interval for the distance between the distributions of two samples.

    Unlike a percentile bootstrap, it also covers a true distance at or near 0.

    Parameters
    ----------
    x, y : array_like or table
        Samples with one row per observation, and at least 10 rows each. `Samples(values, weights)` gives
        the rows sampling weights.
    measure : {"wasserstein", "ks", "energy", "mmd"} or callable
        The measure, by name or as the howfar function. The first two require one numeric column.
    confidence : float, default=0.95
        The coverage. Either end errs with probability at most (1 − confidence)/2.
    bounds : tuple of (low, high), optional
        Known limits of the values, as numbers or one per column. The interval is then guaranteed at every
        sample size, and wider. Without them it is asymptotic; see `assumption` in the result.
    bandwidth : float, optional
        σ for "mmd". The default is the median nonzero distance between the pooled rows.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, default=0
        The seed or generator for the simulated errors and the subsamples.

    Returns
    -------
    DistanceInterval
        With `value`, `low`, `high` and `assumption`.

    Raises
    ------
    ValueError
        If a parameter is out of range, a sample has too few rows or units or is not finite, a value is
        outside `bounds`, or `bounds` is combined with dependent or weighted rows.
    TypeError
        If a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500))
    >>> howfar.compute_interval(x, y).low
    0.0
    >>> interval = howfar.compute_interval(x, y + 0.5)
    >>> 0.25 < interval.low < 0.5 < interval.high < 0.7
    True
    """
    confidence = validate_open_unit_interval(confidence, "confidence")
    found = create_distance_bounds(
        "compute_interval", x, y, measure, bounds, bandwidth, clusters, serial, rng
    )
    error_rate = (1 - confidence) / 2
    low, high = found.compute_lower_bound(error_rate), found.compute_upper_bound(error_rate)
    return DistanceInterval(
        found.measure, found.value, low, high, confidence, found.assumption, found.bandwidth
    )


def check_equivalence(
    x: Any,
    y: Any,
    margin: float,
    measure: Any = "wasserstein",
    *,
    alpha: float = 0.05,
    bounds: Any = None,
    bandwidth: float | None = None,
    clusters: Any = None,
    serial: bool = False,
    rng: Any = 0,
) -> EquivalenceTest:
    """Test whether the distance between the distributions of two samples is below `margin`.

    Parameters
    ----------
    x, y : array_like or table
        As in `compute_interval`.
    margin : float
        The smallest distance that matters, in the unit of the measure.
    measure : {"wasserstein", "ks", "energy", "mmd"} or callable
    alpha : float, default=0.05
        The bound, below 0.5, on the probability of concluding equivalence at a distance of `margin` or more.
    bounds, bandwidth, clusters, serial, rng
        As in `compute_interval`.

    Returns
    -------
    EquivalenceTest
        With `equivalent`, `pvalue` and `high`.

    Raises
    ------
    ValueError
        If `margin` is not positive, and as in `compute_interval`.
    TypeError
        If a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 2000))
    >>> [howfar.check_equivalence(x[:size], y[:size], 0.2).equivalent for size in (2000, 20)]
    [True, False]
    """
    margin, alpha = (
        validate_positive_number(margin, "margin"),
        validate_open_unit_interval(alpha, "alpha", 0.5),
    )
    found = create_distance_bounds(
        "check_equivalence", x, y, measure, bounds, bandwidth, clusters, serial, rng
    )
    high, pvalue = found.compute_upper_bound(alpha), _invert_upper_bound(found, margin)
    return EquivalenceTest(
        found.measure, high < margin, pvalue, found.value, high, margin, alpha, found.assumption
    )


def _invert_upper_bound(found: DistanceBounds, margin: float) -> float:
    """Return the smallest error rate whose upper bound is below `margin`; 1 if none up to 0.5 is."""
    low, high = math.log(_MIN_P_VALUE), math.log(0.5)
    if found.compute_upper_bound(0.5) >= margin:
        return 1.0
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (low, middle) if found.compute_upper_bound(math.exp(middle)) < margin else (middle, high)
    return math.exp(high)
