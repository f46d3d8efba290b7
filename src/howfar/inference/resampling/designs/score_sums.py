"""Sums of row scores by sample and unit, from which a design estimates the variance of their means.

Sums merge, so a table can be streamed. The tests are analytic, so their p-values can be very small.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howfar.inference.contingency.saddlepoint import compute_sum_p_value
from howfar.render.messages import format_name_list

_SIGNIFICANCE_LEVEL = 0.05
# Unit sizes differ between samples beyond this z-score, which has a two-sided probability of 1%.
_SIZE_Z_THRESHOLD = 2.576
# Above this p-value the t approximation of a permutation test decides nothing, and is not refined.
_SADDLEPOINT_P_THRESHOLD = 0.05
_MAX_SADDLEPOINT_COUNT = 3
# Above this kurtosis a few units decide the sum, whose distribution then has steps.
_MAX_SMOOTH_KURTOSIS = 5
# Units are of unequal size if Kish's effective count is below this proportion of their count.
_MAX_SIZE_EFFICIENCY = 0.8
MIN_DEGREES_OF_FREEDOM = 3.0
# Smaller differences of means, relative to the means, are rounding errors.
_RELATIVE_TOLERANCE = 1e-10


class Residuals(NamedTuple):
    """`matrix.T @ matrix` estimates the covariance of the differences between two samples' means."""

    matrix: np.ndarray
    degrees_of_freedom: float


@dataclass(frozen=True, eq=False)
class ScoreSums(ABC):
    """Tests compare two samples; see `pool_samples`. The residuals of one sample are those of its mean."""

    sizes: np.ndarray
    """The total weight of the rows, with shape (sample_count, unit_count)."""
    sums: np.ndarray
    """Weighted, with shape (sample_count, unit_count, score_count)."""

    @cached_property
    def totals(self) -> np.ndarray:
        return self.sizes.sum(axis=1)

    @cached_property
    def means(self) -> np.ndarray:
        """Shape (sample_count, score_count)."""
        return self.sums.sum(axis=1) / self.totals[:, None]

    @cached_property
    def differences(self) -> np.ndarray:
        differences = subtract_samples(self.means)
        return differences * (abs(differences) > _RELATIVE_TOLERANCE * (1 + abs(self.means[0])))

    def pool_samples(self, first: Iterable[int], second: Iterable[int]) -> Self:
        """Return the sums of two samples, each of which pools the samples at some indices."""
        split = list(first), list(second)
        return self if split == ([0], [1]) and len(self.sizes) == 2 else self._pool_arrays(split)

    def _pool_arrays(self, split: Sequence[list[int]]) -> Self:
        return replace(self, sizes=pool_arrays(self.sizes, split), sums=pool_arrays(self.sums, split))

    def combine_scores(self, coefficients: np.ndarray) -> "ScoreSums":
        """Return the sums of linear combinations, given as (score_count, combination_count)."""
        return replace(self, sums=self.sums @ coefficients)

    def compute_deviations(self) -> np.ndarray:
        """Return each unit's summed deviations from its sample's mean, in the shape of `sums`."""
        return self.sums - self.sizes[..., None] * self.means[:, None]

    @abstractmethod
    def compute_residuals(self, guide: np.ndarray | None = None) -> Residuals:
        """Estimate the covariance. Any tuning suits the combination of scores `guide`, or else the first."""

    def estimate_variances(self) -> np.ndarray:
        """Return the variance of the difference of the means of each score."""
        return (self.compute_residuals().matrix ** 2).sum(axis=0)

    @abstractmethod
    def compute_p_values(self) -> np.ndarray:
        """Return a two-sided p-value for the difference of the means of each score."""


def subtract_samples(array: np.ndarray) -> np.ndarray:
    """Return the first sample's entries, minus those of the second if there is one."""
    return array[0] - array[1] if len(array) > 1 else array[0]


def pool_arrays(array: np.ndarray, split: Sequence[list[int]]) -> np.ndarray:
    return np.array([array[indices].sum(axis=0) for indices in split])


@dataclass(frozen=True, eq=False)
class ClusterSums(ScoreSums):
    """The sums of independent units."""

    is_weighted: bool = False

    @cached_property
    def is_shared(self) -> np.ndarray:
        return np.count_nonzero(self.sizes, axis=0) > 1

    @cached_property
    def null_proportions(self) -> np.ndarray:
        """The weight of each sample in the mean under the null hypothesis: its share of effective units."""
        counts = self.totals**2 / (self.sizes**2).sum(axis=1)
        return counts / counts.sum()

    @cached_property
    def is_exchangeable(self) -> bool:
        """Whether no unit is weighted or shared, and the samples' unit sizes have the same mean logarithm."""
        if self.is_weighted or self.is_shared.any():
            return False
        samples, units = np.nonzero(self.sizes)
        logs = np.log(self.sizes[samples, units])
        counts = np.bincount(samples)
        excesses = np.bincount(samples, logs - logs.mean())
        variances = logs.var() * counts * (len(logs) - counts) / (len(logs) - 1)
        return bool((abs(excesses) <= _SIZE_Z_THRESHOLD * np.sqrt(variances) + 1e-6).all())

    def _compute_null_deviations(self, proportions: np.ndarray) -> np.ndarray:
        return self.sums - self.sizes[..., None] * (proportions @ self.means)

    def compute_residuals(self, guide: np.ndarray | None = None) -> Residuals:
        """Use the cluster-robust (sandwich) estimator, corrected for the leverage of large units."""
        leverages = self.sizes / self.totals[:, None]
        if leverages.max() > 1 - 1e-9:
            # A sample of one unit varies like a unit of the other sample.
            means = self.sums[self.sizes > 0] / self.sizes[self.sizes > 0][:, None]
            scale = np.sqrt((leverages**2).sum() / max(len(means) - 1, 1))
            return Residuals((means - means.mean(axis=0)) * scale, max(len(means) - 2, 1))
        terms = self.compute_deviations() / (self.totals[:, None] * np.sqrt(1 - leverages))[..., None]
        return Residuals(subtract_samples(terms), compute_effective_degrees(leverages))

    def compute_p_values(self) -> np.ndarray:
        """Approximate the schemes of `ClusteredDesign.generate_permutations`."""
        p_values = np.zeros(self.sums.shape[2])
        if not self.is_exchangeable:
            first, second = self._compute_null_deviations(self.null_proportions) / self.totals[:, None, None]
            unit_count = int(np.count_nonzero(self.sizes.any(axis=0)))
            variances = ((first - second) ** 2).sum(axis=0)
            p_values = _compute_bounded_p_values(self.differences, variances, unit_count)
            p_values = np.maximum(p_values, 2.0 ** (1 - unit_count))
        if self.is_shared.any():
            return p_values
        is_present = self.sizes > 0
        sizes, is_second = self.sizes[is_present], np.nonzero(is_present)[0].astype(np.float64)
        deviations = self._compute_null_deviations(self.totals / self.totals.sum())[is_present]
        deviations *= self.differences != 0
        p_values = np.maximum(p_values, _permute_units(deviations, is_second))
        if self.is_exchangeable and sizes.mean() ** 2 < _MAX_SIZE_EFFICIENCY * (sizes**2).mean():
            # A few large units dominate the mean over rows. Under strong dependence the mean over units is
            # far more precise, and the null hypothesis of exchangeable units covers both.
            weights = np.minimum(sizes, np.median(sizes))
            means = deviations / sizes[:, None]
            by_unit = _permute_units(weights[:, None] * (means - weights @ means / weights.sum()), is_second)
            p_values = np.minimum(2 * np.minimum(p_values, by_unit), 1)
        return p_values


def _permute_units(deviations: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """Approximate the permutation p-value of each column of `deviations` (unit, score), which sums to 0."""
    count, second_count = len(is_second), is_second.sum()
    variances = (deviations**2).sum(axis=0) * second_count * (count - second_count) / count / (count - 1)
    p_values = _compute_bounded_p_values(is_second @ deviations, variances, count - 1)
    # Sums by unit are skewed, so the smallest p-values are refined, and bound those that are not.
    order = np.argsort(p_values, kind="stable")
    refined, remaining = np.split(order[p_values[order] < _SADDLEPOINT_P_THRESHOLD], [_MAX_SADDLEPOINT_COUNT])
    for index in refined:
        values = deviations[:, index]
        is_smooth = (
            2 * len(np.unique(values)) > count
            and count * (values**4).sum() < _MAX_SMOOTH_KURTOSIS * (values @ values) ** 2
        )
        p_values[index] = compute_sum_p_value(values, np.ones(count), is_second, 0.2 if is_smooth else 1.0)
    p_values[remaining] = p_values[remaining].clip(p_values[refined].max(initial=0))
    return p_values.clip(compute_min_permutation_p_value([int(second_count), int(count - second_count)]))


def compute_min_permutation_p_value(unit_counts: list[int]) -> float:
    """Return the probability that a permutation of units reproduces the samples, in any order."""
    log_count = math.lgamma(sum(unit_counts) + 1) - sum(math.lgamma(count + 1) for count in unit_counts)
    log_symmetries = sum(math.lgamma(unit_counts.count(count) + 1) for count in set(unit_counts))
    return math.exp(log_symmetries - log_count)


def compute_effective_degrees(leverages: np.ndarray) -> float:
    """Return Satterthwaite's degrees of freedom, from each unit's proportion of each sample."""
    variances = (leverages**2).sum(axis=0)
    return max(float(variances.sum() ** 2 / (variances @ variances)) - 1, MIN_DEGREES_OF_FREEDOM)


def compute_t_p_values(
    differences: np.ndarray, variances: np.ndarray, degrees: np.ndarray | float
) -> np.ndarray:
    """Return the two-sided p-values of Student's t. A difference of 0 has p = 1 at any variance."""
    from scipy.special import stdtr

    return 2 * stdtr(degrees, -abs(differences) / np.sqrt(variances + 1e-300))


def _compute_bounded_p_values(differences: np.ndarray, null_variances: np.ndarray, count: int) -> np.ndarray:
    """Test sums whose variance was estimated under the null hypothesis, from `count` independent terms."""
    if count < 2:
        return np.ones(len(differences))
    variances = np.maximum(count * null_variances - differences**2, 0) / (count - 1)
    return compute_t_p_values(differences, variances, count - 1)


def describe_too_few_units(counts: Sequence[int], min_p_value: float, noun: str = "units") -> str | None:
    """Return a sentence if `min_p_value` is above 0.05."""
    if min_p_value < _SIGNIFICANCE_LEVEL:
        return None
    return (
        f"Too few {noun} to reject at the 5% level: with {format_name_list(list(map(str, counts)))}, "
        f"the p-value cannot be below {min(min_p_value, 1):.2g}, however much the samples differ."
    )
