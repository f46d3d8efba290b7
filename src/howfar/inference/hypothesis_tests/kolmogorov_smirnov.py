"""The Kolmogorov–Smirnov test."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.distributions.samples import Samples, convert_categorical_to_samples, convert_to_single_sample
from howfar.geometry.kernels.univariate import compute_sorted_ks
from howfar.inference.hypothesis_tests.design_ks import compute_one_sample_p_value, compute_resampled_p_value
from howfar.inference.hypothesis_tests.ks_p_values import (
    PValue,
    compute_discrete_p_value,
    compute_two_sample_p_value,
)
from howfar.inference.hypothesis_tests.lattice_ks import ROUNDING_ERROR, compare_with_lattice
from howfar.inference.resampling.designs.arguments import get_weights, pool_with_design, warn_of_limitation
from howfar.inference.resampling.permutations import validate_permutation_count
from howfar.measures.dispatch import convert_known_distribution
from howfar.measures.geometric import ks
from howfar.optimal_transport.univariate import sort_sample_pair
from howfar.runtime.errors import InvalidParameterError

_DIRECTION_BY_ALTERNATIVE = {"two-sided": 0, "greater": 1, "less": -1}
# Up to this size, the exact two-sided p-value of SciPy takes milliseconds.
_MAX_CONVOLVED_SIZE = 140


@dataclass(frozen=True)
class KSTest:
    """The result of `ks_test`. It unpacks as `statistic, pvalue`.

    Attributes
    ----------
    statistic : float
        The largest absolute difference between the two CDFs, or the largest in the tested direction.
    pvalue : float
        The p-value.
    exact : bool
        False if the samples were large enough for the p-value to be asymptotic, or dependent or weighted.
    note : str or None
        Set if the samples have too few independent units for any test to reject at the 5% level.

    Examples
    --------
    >>> import howfar
    >>> statistic, pvalue = howfar.ks_test([1, 2], [1, 2])
    >>> statistic, pvalue
    (0.0, 1.0)
    """

    statistic: float
    pvalue: float
    exact: bool
    note: str | None = None

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))

    def __str__(self) -> str:
        return f"KS = {self.statistic:.4g}, p = {self.pvalue:.3g}" + (f"\n{self.note}" if self.note else "")


def ks_test(
    x: Any,
    y_or_distribution: Any,
    *,
    alternative: str = "two-sided",
    clusters: Any = None,
    serial: bool = False,
    permutations: int = 999,
    rng: Any = None,
) -> KSTest:
    """Test whether the sample `x` comes from the same distribution as another, or from a given one.

    The statistic is `ks`, sup |F − G|. For two samples the p-value is the proportion of all partitions of
    the pooled values with a statistic at least as large, so it is valid with ties.

    Parameters
    ----------
    x : array_like of shape (n,)
        Numbers, timestamps or durations. `Samples(values, weights)` gives them sampling weights.
    y_or_distribution : array_like of shape (m,) or distribution
        A second sample, or a univariate howfar or SciPy distribution, continuous or discrete. The
        distribution must not have been fitted to `x`.
    alternative : {"two-sided", "less", "greater"}, default="two-sided"
        As in SciPy, it refers to the CDFs: "greater" means F > G somewhere, so that `x` tends to be smaller.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample. Rows with equal labels may be dependent,
        also across samples.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    permutations : int, default=999
        The number of resamples of two dependent or weighted samples.
    rng : int or numpy.random.Generator, optional
        The seed or generator for those resamples.

    Returns
    -------
    KSTest
        With `statistic`, `pvalue` and `exact`.

    Raises
    ------
    ValueError
        If a sample is empty, multivariate or not finite, the distribution is a batch, `clusters` does
        not match the samples, or `alternative` is unknown.
    TypeError
        If `y_or_distribution` is a name, a function or a multivariate distribution.

    Examples
    --------
    >>> import howfar
    >>> print(howfar.ks_test([0] * 8 + [1] * 2, [0] * 2 + [1] * 8))  # as in Fisher's exact test
    KS = 0.6, p = 0.023
    >>> print(howfar.ks_test([0, 0, 0, 0, 0], howfar.Bernoulli(0.5)))
    KS = 0.5, p = 0.0625
    >>> print(howfar.ks_test([1, 2, 3], [4, 5, 6], alternative="greater"))
    KS = 1, p = 0.05
    """
    if not isinstance(alternative, str) or alternative not in _DIRECTION_BY_ALTERNATIVE:
        raise InvalidParameterError("alternative", "'two-sided', 'less' or 'greater'", alternative)
    direction = _DIRECTION_BY_ALTERNATIVE[alternative]
    sample, other = _validate_univariate_sample(x, "x"), y_or_distribution
    if isinstance(other, str) or (callable(other) and not hasattr(other, "cdf")):
        raise TypeError(
            "y_or_distribution must be a sample or a distribution object such as scipy.stats.norm(0, 1); "
            f"got {other!r:.60}."
        )
    distribution = convert_known_distribution(other)
    samples = {"x": sample}
    if distribution is None or isinstance(distribution, Samples):
        other = samples["y"] = _validate_univariate_sample(other, "y")
    else:
        other = _validate_distribution(convert_categorical_to_samples(distribution, "y_or_distribution"))
    permutations = validate_permutation_count(permutations)
    if clusters is None and serial is False and all(own.weights is None for own in samples.values()):
        distance, p_value = (_compare_with_sample if "y" in samples else _compare_with_distribution)(
            sample, other, direction
        )
        return KSTest(distance, *p_value)
    pooled, design = pool_with_design(samples, 1, clusters, serial)
    if design.is_independent:
        return ks_test(sample, y_or_distribution, alternative=alternative)
    distance = _compute_statistic(sample, other, direction)
    if "y" not in samples:
        return KSTest(
            distance, compute_one_sample_p_value(pooled.values[0], design, distance, direction), False
        )
    pvalue = compute_resampled_p_value(
        pooled.values[0], design, permutations, np.random.default_rng(rng), direction
    )
    return KSTest(distance, pvalue, False, warn_of_limitation(design))


def _validate_univariate_sample(values: Any, name: str) -> Samples:
    sample = convert_to_single_sample(values, name)
    if sample.dimensions > 1:
        raise ValueError(
            f"{name} has {sample.dimensions} columns, but ks_test requires one. Use two_sample_test."
        )
    if sample.weights is not None and get_weights(sample) is None:
        sample = sample.replace_arrays(sample.values, None)
    return sample.copy_to_host() if sample.has_tensors else sample


def _compute_statistic(sample: Samples, other: Any, direction: int) -> float:
    if not direction:
        return float(ks(sample, other))
    # F − G is largest just after a step of F, and smallest just before one.
    is_after = direction > 0
    x, y, x_weights, y_weights, _ = sort_sample_pair(sample, other if isinstance(other, Samples) else sample)
    if isinstance(other, Samples):
        levels = _evaluate_empirical_cdf(y, y_weights, x, is_after)
    else:
        from howfar.distributions.quadrature.cdf_table import evaluate_cdf_limits

        with np.errstate(all="ignore"):
            levels = evaluate_cdf_limits(other.specify_density(), np.sort(sample.values).astype(float))[
                is_after
            ]
    distance = float((direction * (_evaluate_empirical_cdf(x, x_weights, x, is_after) - levels)).max())
    return distance if distance > ROUNDING_ERROR else 0.0


def _evaluate_empirical_cdf(
    sorted_values: np.ndarray, weights: np.ndarray | None, points: np.ndarray, is_inclusive: bool
) -> np.ndarray:
    counts = sorted_values.searchsorted(points, "right" if is_inclusive else "left")
    if weights is None:
        return counts / len(sorted_values)
    levels = np.cumulative_sum(weights / weights.max(), include_initial=True)
    return levels[counts] / levels[-1]


def _compare_with_sample(p: Samples, q: Samples, direction: int) -> tuple[float, PValue]:
    x, y, *_ = sort_sample_pair(p, q)
    distance = _compute_statistic(p, q, direction) if direction else compute_sorted_ks(x, y, None, None)
    if direction and not distance:
        return distance, PValue(1.0, True)
    pooled = np.concatenate([x, y])
    pooled.sort(kind="stable")
    is_run_end = np.ones(len(pooled) + 1, bool)
    is_run_end[0] = False
    np.not_equal(pooled[:-1], pooled[1:], out=is_run_end[1:-1])
    return distance, compute_two_sample_p_value(
        distance, p.size, q.size, np.flatnonzero(is_run_end), direction
    )


def _validate_distribution(distribution: Any) -> Any:
    if distribution.batch_shape:
        raise ValueError(
            f"y_or_distribution must not be a batch; got batch shape {distribution.batch_shape}."
        )
    if not hasattr(distribution, "copy_to_host"):
        raise TypeError(f"y_or_distribution must be univariate; got a {type(distribution).__name__}.")
    return distribution.copy_to_host()


def _compare_with_distribution(sample: Samples, distribution: Any, direction: int) -> tuple[float, PValue]:
    if getattr(distribution, "discrete", False) and sample.values.dtype.kind not in "Mm":
        result = compare_with_lattice(sample.values, distribution.specify_density(), direction)
        if result is not None:
            return result
    distance, n = _compute_statistic(sample, distribution, direction), sample.size
    if direction and not distance:
        return distance, PValue(1.0, True)
    if getattr(distribution, "discrete", True):
        return distance, compute_discrete_p_value(
            distance, n, *_tabulate_discrete_cdf(distribution), direction
        )
    if not direction and n <= _MAX_CONVOLVED_SIZE:
        return distance, compute_discrete_p_value(distance, n, np.array([0.0, 1.0]), np.zeros(1, bool))
    from scipy.stats import ksone, kstwo

    return distance, PValue(float((ksone if direction else kstwo).sf(distance, n)), True)


def _tabulate_discrete_cdf(distribution: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of a discrete CDF from 0 to 1, and which increments are single jumps."""
    if isinstance(distribution, Samples):
        weights = np.bincount(np.unique(distribution.values, return_inverse=True)[1], distribution.weights)
        levels = np.cumulative_sum(weights / weights.max(), include_initial=True)
        return levels / levels[-1], np.ones(len(weights), bool)
    from howfar.distributions.quadrature.cdf_table import tabulate_density

    with np.errstate(all="ignore"):
        cells = tabulate_density(distribution.specify_density(), deep=False).cells
    # An interval in a far tail with less mass than the rounding error is equivalent to one jump.
    return cells.below, (cells.row < 0) | (np.diff(cells.below) < 1e-16)
