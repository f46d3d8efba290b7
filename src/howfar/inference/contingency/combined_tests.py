"""The component tests for ordered and for categorical values, and the weight of each."""

import math

import numpy as np

from howfar.inference.contingency.bins import (
    choose_bin_count,
    count_singleton_rows,
    find_common_categories,
    find_quantile_bin_starts,
)
from howfar.inference.contingency.counts import ContingencyTable, SampleSizes
from howfar.inference.contingency.p_values import (
    combine_dependent_p_values,
    compute_cdf_p_value,
    compute_disjoint_p_value,
    compute_extreme_run_p_value,
    compute_g_test_p_value,
    compute_max_subset_p_value,
    compute_subset_p_value,
)

_CDF_BIN_COUNT = 32
# A value with this proportion has its own fine bin under every split of the rows.
_MIN_POINT_MASS = 1 / 500


def compute_ordered_p_value(fine_counts: ContingencyTable, values: np.ndarray) -> float | None:
    """Test location (with most of the weight), scale, shape, point masses, tails and extremes.

    `values` has one value per bin of `fine_counts`.
    """
    is_occupied = fine_counts.pooled_counts > 0
    table, values = fine_counts.select_bins(is_occupied), values[is_occupied]
    sizes = table.sizes
    if table.bin_count < 2 or not min(sizes):
        return None
    if table.bin_count == 2:
        return compute_cdf_p_value(table)
    proportions = table.pooled_counts / sum(sizes)
    bin_count = choose_bin_count(min(sizes))
    bins = table.merge_bins(find_quantile_bin_starts(proportions, bin_count))
    point_masses = table.select_bins((proportions > _MIN_POINT_MASS) & (proportions < 1 / bin_count))
    subsets = bins.append_bins(point_masses).append_bins(_count_tail_rows(table, proportions))
    cdf_bins = table.merge_bins(find_quantile_bin_starts(proportions, _CDF_BIN_COUNT, tail_split_count=1))
    return combine_dependent_p_values(
        [
            (0.89, compute_cdf_p_value(cdf_bins, _choose_weight_exponent(values, proportions))),
            (0.04, compute_cdf_p_value(_fold_at_median(cdf_bins))),
            (0.02, compute_g_test_p_value(bins) if bins.bin_count > 2 else None),
            (0.04, compute_max_subset_p_value(subsets, sizes)),
            (0.01, compute_extreme_run_p_value(table)),
        ]
    )


def _choose_weight_exponent(values: np.ndarray, proportions: np.ndarray) -> float:
    """Return a larger exponent for heavier tails, where a shift is detectable mainly in the center.

    The choice uses only the pooled rows, so it does not affect the type I error rate.
    """
    quantiles = values[proportions.cumsum().searchsorted([0.05, 0.25, 0.5, 0.75, 0.95])].tolist()
    lowest, lower, median, upper, highest = quantiles
    if not lower < median < upper:
        return 0.0
    # 2.4 for the normal distribution, 3.3 for Laplace and 6.3 for Cauchy.
    tail_ratio = math.sqrt((median - lowest) / (median - lower) * ((highest - median) / (upper - median)))
    return min(5 * (tail_ratio - 2.2), 6.0) if tail_ratio > 2.2 else 0.0


def _fold_at_median(table: ContingencyTable) -> ContingencyTable:
    """Order the bins by rank distance from the median, which turns a change of scale into a shift."""
    pooled = table.pooled_counts
    order = np.abs(2 * pooled.cumsum() - pooled - pooled.sum()).argsort(kind="stable")
    return table.select_bins(order).merge_bins(np.arange(table.bin_count) % 2 == 0)


def _count_tail_rows(table: ContingencyTable, proportions: np.ndarray) -> ContingencyTable:
    """Count the rows in the lower tail, the upper tail and both, for tails of 1/4, 1/8 and so on."""
    tail_masses = 0.5 ** np.arange(2, math.log2(sum(table.sizes)))
    midranks = proportions.cumsum() - proportions / 2
    lower, upper = midranks.searchsorted(tail_masses), midranks.searchsorted(1 - tail_masses, side="right")
    # With a large tie, several tails end at the same value.
    is_distinct = np.diff(upper - lower, prepend=-1) != 0

    def sum_tails(counts: np.ndarray) -> np.ndarray:
        cumulative = np.concatenate([[0], counts.cumsum()])
        low, high = cumulative[lower[is_distinct]], cumulative[-1] - cumulative[upper[is_distinct]]
        return np.concatenate([low, high, low + high])

    return ContingencyTable(sum_tails(table.a), sum_tails(table.b))


def compute_categorical_p_value(categories: ContingencyTable, sizes: SampleSizes) -> float | None:
    """Test the common categories jointly, each category alone, the rare ones jointly, and the singletons."""
    if not min(sizes):
        return None
    is_common = find_common_categories(categories, sizes)
    bins = categories.select_bins(is_common)
    bins = bins.append_bin(*np.subtract(sizes, bins.sizes))
    rare = categories.select_bins(~is_common & (categories.pooled_counts > 1))
    testable_count = np.count_nonzero(bins.pooled_counts > 1)
    is_multiclass = testable_count > 2 or rare.bin_count
    singleton_counts = count_singleton_rows(categories, sizes)
    return combine_dependent_p_values(
        [
            (0.6, compute_g_test_p_value(bins) if testable_count > 1 else None),
            (0.25, compute_max_subset_p_value(categories, sizes) if is_multiclass else None),
            (0.12, compute_g_test_p_value(rare) if rare.bin_count > 1 else None),
            (0.04, compute_subset_p_value(*singleton_counts, sizes) if rare.bin_count else None),
            (0.02, compute_disjoint_p_value(categories, sizes) if is_multiclass else None),
        ]
    )
