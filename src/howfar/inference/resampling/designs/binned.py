"""A test and the Hellinger distance of two binned samples, under any design.

The scores of `sums` are the indicators of the bins. The last `other_count` bins hold rows without a value.
"""

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate, create_distance_estimate
from howfar.inference.contingency.p_values import combine_dependent_p_values, compute_subset_p_value
from howfar.inference.resampling.designs.score_sums import ScoreSums

_LOCATION_WEIGHT, _SPREAD_WEIGHT, _SUBSET_WEIGHT, _OTHER_WEIGHT = 0.76, 0.07, 0.12, 0.05
_TAIL_PROPORTIONS = (0.02, 0.1)
_MIN_SUBSET_SIZE = 4
# With a smaller expected count, the normal approximation of a count fails, and Fisher's test must agree.
_MIN_EXPECTED_COUNT = 20
# A bin is too sparse for its bias to be estimated if the variance of p − q exceeds this times ((p + q)/2)².
_MAX_RELATIVE_VARIANCE = 0.6
_MIN_ORDERED_BIN_COUNT = 4
_NORMAL_QUANTILE_97_5 = 1.959963984540054


def _compute_normal_scores(counts: np.ndarray, other_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the midranks of the ordered bins, and centered normal scores that are 0 for the others."""
    from scipy.special import ndtri

    counts = counts[:-other_count]
    midranks = (counts.cumsum() - counts / 2 + 0.5) / (counts.sum() + 1)
    return midranks, _center_scores(ndtri(midranks), counts, other_count)


def _center_scores(scores: np.ndarray, counts: np.ndarray, other_count: int) -> np.ndarray:
    return np.append(scores - scores @ counts / (counts.sum() or 1), np.zeros(other_count))


def compute_binned_p_value(sums: ScoreSums, is_ordered: bool, other_count: int) -> float | None:
    """Test location (with most of the weight), spread, tails and single bins; None if nothing varies."""
    counts = sums.totals @ sums.means
    subsets, value_count = np.eye(len(counts)), len(counts) - other_count
    tests = [(_OTHER_WEIGHT, _test_subsets(sums, subsets[:, value_count:]))]
    subsets = subsets[:, :value_count]
    if is_ordered and np.count_nonzero(counts[:value_count]) > 2:
        midranks, location = _compute_normal_scores(counts, other_count)
        spread = _center_scores(abs(location[:value_count]), counts[:value_count], other_count)
        p_values = sums.combine_scores(np.column_stack([location, spread])).compute_p_values().tolist()
        tests += zip((_LOCATION_WEIGHT, _SPREAD_WEIGHT), p_values, strict=True)
        tails = [ranks < proportion for proportion in _TAIL_PROPORTIONS for ranks in (midranks, 1 - midranks)]
        tests.append(
            (_SUBSET_WEIGHT, _test_subsets(sums, np.hstack([subsets, subsets @ np.transpose(tails)])))
        )
    elif value_count > 1:
        # Of two bins that hold all rows, one determines the other.
        is_binary = value_count == 2 and not counts[value_count:].any()
        tests.append((1 - _OTHER_WEIGHT, _test_subsets(sums, subsets[:, int(is_binary) :])))
    return combine_dependent_p_values(tests)


def _test_subsets(sums: ScoreSums, subsets: np.ndarray) -> float | None:
    """Test each column of `subsets` (bin, subset), with a Bonferroni correction."""
    counts, total = sums.totals @ sums.means @ subsets, sums.totals.sum()
    minority_counts = np.minimum(counts, total - counts)
    is_testable = minority_counts >= _MIN_SUBSET_SIZE
    if not is_testable.any():
        return None
    sums = sums.combine_scores(subsets[:, is_testable])
    p_values, (size_a, size_b) = sums.compute_p_values(), sums.totals.round().tolist()
    is_sparse = minority_counts[is_testable] * sums.totals.min() / total < _MIN_EXPECTED_COUNT
    for index in np.flatnonzero(is_sparse & (p_values * len(p_values) < 1)):
        count_a, count_b = (sums.means[:, index] * (size_a, size_b)).round()
        p_values[index] = max(
            p_values[index], compute_subset_p_value(count_a, count_b, (size_a, size_b)) or 1
        )
    return min(float(p_values.min()) * len(p_values), 1.0)


def estimate_binned_distance(sums: ScoreSums, is_ordered: bool, other_count: int) -> DistanceEstimate:
    """Correct the bias of H², and bound it, by the design's covariance of the bin proportions.

    Under independence H² is a scaled noncentral chi-square. Here the scale matches the variance along
    the observed difference, and the degrees of freedom match the variance under the null hypothesis.
    """
    from scipy.special import stdtrit

    counts = sums.totals @ sums.means
    guide = _compute_normal_scores(counts, other_count)[1] if is_ordered else counts == counts.max()
    residuals, degrees_of_freedom = sums.compute_residuals(guide.astype(np.float64))
    (p, q), residuals = _merge_sparse_bins(sums.means, residuals, is_ordered, other_count)
    mixture, differences = (p + q) / 2, np.sqrt(p) - np.sqrt(q)
    residuals = residuals / (2 * np.sqrt(mixture))
    covariance = residuals.T @ residuals
    plug_in, null_variance = differences @ differences / 2, (covariance**2).sum() / 2
    relative_biases = np.minimum(np.diag(covariance) / (2 * mixture), 0.5)
    squared = plug_in - np.sqrt(p * q) @ (relative_biases * (1 + 2 * relative_biases))
    # The design effect along the observed difference. The added terms give the mean over all directions
    # where that difference is 0, or where it does not vary because the samples are disjoint.
    roots, proportions = 2 * np.sqrt(mixture), np.array([p, q]) / np.sqrt(sums.totals)[:, None]
    independent = (np.diag(1 / np.sqrt(sums.totals) @ proportions) - proportions.T @ proportions) / np.outer(
        roots, roots
    )
    variance, independent_variance = (
        differences @ matrix @ differences + np.trace(matrix) * np.trace(covariance) / len(p) / 10
        for matrix in (covariance, independent)
    )
    design_effect = max(variance / independent_variance, 1) if independent_variance > 0 else 1
    bins = ContingencyTable(*(np.array([p, q]) * sums.totals[:, None] / design_effect))
    size = bins.effective_size
    inflation = (stdtrit(degrees_of_freedom, 0.975) / _NORMAL_QUANTILE_97_5) ** 2
    return create_distance_estimate(
        bins, float(squared), 4 * size / inflation, 32 * null_variance * size**2 / inflation
    )


def _merge_sparse_bins(
    proportions: np.ndarray, residuals: np.ndarray, is_ordered: bool, other_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the bins that few units occupy: ordered ones with their neighbors, and categories in one bin."""
    stacked = np.vstack([proportions, residuals])
    values, others = stacked[:, :-other_count], stacked[:, -other_count:]

    def find_sparse_bins(values: np.ndarray) -> np.ndarray:
        return (values[2:] ** 2).sum(axis=0) > _MAX_RELATIVE_VARIANCE * values[:2].mean(axis=0) ** 2

    if is_ordered:
        values = values[:, values[:2].any(axis=0)]
        while values.shape[1] > _MIN_ORDERED_BIN_COUNT:
            masses = values[:2].mean(axis=0)
            if masses @ find_sparse_bins(values) < masses.sum() / 4:
                break
            values = np.add.reduceat(values, np.arange(0, values.shape[1], 2), axis=1)
    else:
        is_sparse = find_sparse_bins(values)
        values = np.column_stack([values[:, ~is_sparse], values[:, is_sparse].sum(axis=1)])
    stacked = np.hstack([values, others])
    stacked = stacked[:, stacked[:2].any(axis=0)]
    return stacked[:2], stacked[2:]
