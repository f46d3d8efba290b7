"""Tests on a 2 × k contingency table, and combinations of p-values.

Every test conditions on the pooled counts, so it is valid with ties. A test returns None if the
pooled counts cannot give evidence against the null hypothesis.
"""

from collections.abc import Iterable, Sequence
from math import exp, lgamma

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable, SampleSizes
from howfar.inference.contingency.kernels.count_tables import compute_chi_square_tail, compute_fisher_p_value
from howfar.inference.contingency.null_moments import sum_deviances

MIN_P_VALUE = 1e-300
_MIN_SUBSET_SIZE = 4


def compute_subset_p_value(a: float, b: float, sizes: SampleSizes) -> float | None:
    """Run Fisher's exact test on one subset of rows against its complement, if each has two or more rows."""
    return compute_fisher_p_value(float(a), float(b), *sizes) if 1 < a + b < sum(sizes) - 1 else None


def compute_max_subset_p_value(subsets: ContingencyTable, sizes: SampleSizes) -> float | None:
    """Run Fisher's exact test on the subset with the largest deviance, with a Bonferroni correction."""
    pooled_counts = subsets.pooled_counts
    subsets = subsets.select_bins(np.minimum(pooled_counts, sum(sizes) - pooled_counts) >= _MIN_SUBSET_SIZE)
    if not subsets.bin_count:
        return None
    index = subsets.compute_deviances(sizes).argmax()
    return min(subsets.bin_count * compute_fisher_p_value(subsets.a[index], subsets.b[index], *sizes), 1.0)


def compute_g_test_p_value(table: ContingencyTable) -> float:
    """Run the G-test, against a scaled chi-square with the exact mean and at least the exact variance."""
    table = table.select_bins(table.pooled_counts > 1)
    if table.bin_count < 2 or not min(table.sizes):
        return 1.0
    if table.bin_count == 2:
        return compute_fisher_p_value(table.a[0], table.b[0], *table.sizes)
    deviance, mean, variance = sum_deviances(table)
    scale = variance / (2 * mean)
    return compute_chi_square_tail(np.array([scale]), mean / scale, deviance)


def compute_disjoint_p_value(categories: ContingencyTable, sizes: SampleSizes) -> float:
    """Bound the null probability that the samples have no category in common; return 1 if they have one.

    Independent Bernoulli assignment of the rows is a random split, conditional on the sample sizes.
    """
    if np.minimum(*categories).any():
        return 1.0
    pooled_counts, (log_a, log_b) = categories.pooled_counts, np.log(np.divide(sizes, sum(sizes)))
    log_disjoint_probability = np.logaddexp(pooled_counts * log_a, pooled_counts * log_b).sum()
    log_binomial = lgamma(sum(sizes) + 1) - lgamma(sizes[0] + 1) - lgamma(sizes[1] + 1)
    return exp(min(log_disjoint_probability - (log_binomial + sizes[0] * log_a + sizes[1] * log_b), 0))


def compute_extreme_run_p_value(fine_counts: ContingencyTable) -> float:
    """Test the longest run of the lowest or the highest rows that all come from one sample."""
    total, log_probabilities = sum(fine_counts.sizes), [0.0]
    for counts, other_counts in fine_counts, fine_counts[::-1]:
        first, last = np.flatnonzero(other_counts)[[0, -1]]
        run_size, size = max(counts[:first].sum(), counts[last + 1 :].sum()), counts.sum()
        if run_size > 1:
            log_arrangements = lgamma(size + 1) - lgamma(size - run_size + 1)
            log_probabilities.append(log_arrangements - lgamma(total + 1) + lgamma(total - run_size + 1))
    return 4 * exp(min(log_probabilities))


def compute_cdf_p_value(table: ContingencyTable, weight_exponent: float = 0.0) -> float | None:
    """Test the weighted sum of the CDF differences at the edges of ordered bins.

    A larger `weight_exponent` gives more weight to the center: 0 is the Anderson-Darling test, and 1
    is the Cramér-von Mises test.
    """
    size_a, size_b = sizes = table.sizes
    total = size_a + size_b
    cumulative = ContingencyTable(table.a.cumsum()[:-1], table.b.cumsum()[:-1])
    # The cap keeps the edges of one common value from outweighing all the others.
    widths = np.minimum(table.pooled_counts, total / table.bin_count)
    is_testable = np.minimum(cumulative.pooled_counts, total - cumulative.pooled_counts) > 1
    cumulative, weights = cumulative.select_bins(is_testable), (widths[:-1] + widths[1:])[is_testable]
    if cumulative.bin_count < 2:
        return compute_subset_p_value(cumulative.a[0], cumulative.b[0], sizes) if len(weights) else None
    pooled = cumulative.pooled_counts
    weights *= (pooled * (total - pooled) / total**2) ** weight_exponent
    weights /= weights.sum()
    expected = pooled * size_a / total
    # Yates's continuity correction: half a row for a single edge, and less as more edges are averaged.
    residuals = cumulative.a - expected
    residuals -= np.sign(residuals) * np.minimum(np.abs(residuals), weights @ weights / 2)
    pearson = residuals**2 * total * (total - 1) / (pooled * (total - pooled) * table.effective_size)
    # In a sparse tail, Pearson's statistic overstates an excess and the deviance overstates a deficit.
    corrected = ContingencyTable(expected + residuals, pooled - expected - residuals)
    statistics = np.minimum(pearson, corrected.compute_deviances(sizes))
    root_odds = np.sqrt(pooled / (total - pooled))
    correlation = np.minimum.outer(root_odds, root_odds) / np.maximum.outer(root_odds, root_odds)
    eigenvalues = np.linalg.eigvalsh(correlation * np.sqrt(np.outer(weights, weights)))
    return compute_chi_square_tail(eigenvalues, 1.0, weights @ statistics)


def combine_dependent_p_values(tests: Iterable[tuple[float, float | None]]) -> float | None:
    """Combine (weight, p-value) pairs by the weighted Bonferroni method, skipping None."""
    available = [(weight, p_value) for weight, p_value in tests if p_value is not None]
    if not available:
        return None
    weight_sum = sum(weight for weight, _ in available)
    return max(min(1.0, *(p_value * weight_sum / weight for weight, p_value in available)), MIN_P_VALUE)


def combine_independent_p_values(p_values: Iterable[float | None]) -> float | None:
    """Combine independent p-values by Fisher's method, skipping None."""
    available = [p_value for p_value in p_values if p_value is not None]
    if not available:
        return None
    return compute_chi_square_tail(np.ones(1), 2.0 * len(available), -2 * np.log(available).sum())


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` by Holm's method, which controls the family-wise type I error rate."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
