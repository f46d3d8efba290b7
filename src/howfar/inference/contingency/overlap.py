"""Rare categories in samples of unequal size that have some rows in common.

A shared row turns a singleton category into one with a row in each sample. The smaller sample then has too
few singletons, and its rare categories test as different although both samples have one distribution.
"""

from typing import Any

import numpy as np

from howfar.inference.contingency.bins import (
    compute_deviance_threshold,
    count_singleton_rows,
    find_frequent_categories,
)
from howfar.inference.contingency.counts import ContingencyTable, SampleSizes


def _order_by_size(counts: Any, sizes: SampleSizes) -> tuple[Any, Any]:
    """Return the `counts` of the smaller sample, and those of the larger."""
    is_first_smaller = sizes[0] < sizes[1]
    return np.where(is_first_smaller, *counts), np.where(is_first_smaller, *counts[::-1])


def is_possible_subsample(categories: ContingencyTable, sizes: SampleSizes) -> Any:
    """Return whether the smaller sample may be a subset of the larger, and has rare categories.

    None of its categories is then a singleton in the pooled counts, which would test as a difference.
    """
    size_difference, (smaller, larger) = np.abs(sizes[0] - sizes[1]), _order_by_size(categories, sizes)
    is_subset = (size_difference > 0) & (smaller <= larger).all(axis=0)
    if not is_subset.any():
        return is_subset
    return (
        is_subset & ((larger - smaller).sum(axis=0) <= size_difference) & (smaller * larger == 1).any(axis=0)
    )


def split_subsample(a: Any, b: Any) -> Any:
    """Return the counts of a subsample's complement and of the subsample, which form a random split."""
    return ContingencyTable(abs(a - b), np.minimum(a, b))


def may_share_rows(categories: ContingencyTable, sizes: SampleSizes) -> Any:
    """Return whether the counts of rare categories suggest that the samples have rows in common."""
    is_doubleton = categories.pooled_counts == 2
    doubleton_count = is_doubleton.sum(axis=0)
    is_possible = (doubleton_count > 0) & (sizes[0] != sizes[1])
    if not is_possible.any():
        return is_possible
    proportion = np.minimum(*sizes) / sum(sizes)
    singleton_counts = count_singleton_rows(categories, sizes)
    own_singletons = _compute_z_score(
        _order_by_size(singleton_counts, sizes)[0], sum(singleton_counts), proportion
    )
    # The categories with two rows, by how many of those are in the smaller sample.
    smaller = np.floor(_order_by_size(categories, sizes)[0])
    split_doubletons, own_doubletons = (
        _compute_z_score((is_doubleton & (smaller == count)).sum(axis=0), doubleton_count, probability)
        for count, probability in ((1, 2 * proportion * (1 - proportion)), (2, proportion**2))
    )
    # A lighter tail also lacks singletons, but then it lacks split doubletons too.
    is_suggested = (split_doubletons > 1.5) | ((own_singletons < -1.5) & (split_doubletons > 0))
    # Unlike shared rows, most true differences give the smaller sample rare categories of its own.
    return is_possible & is_suggested & (np.maximum(own_singletons, own_doubletons) <= 3)


def find_undistorted_categories(categories: ContingencyTable, sizes: SampleSizes) -> np.ndarray:
    """Mark the categories that shared rows cannot distort."""
    is_frequent = find_frequent_categories(categories, sizes)
    is_tested = ~is_frequent & (categories.a != categories.b)
    return is_frequent | categories.find_deviant_bins(
        sizes, is_tested, compute_deviance_threshold(categories.bin_count)
    )


def _compute_z_score(count: Any, trial_count: Any, probability: Any) -> Any:
    """Return the z-score of a binomial count. The added quarter tempers it where the mean is tiny."""
    mean = trial_count * probability
    return (count - mean) / np.sqrt(mean * (1 - probability) + 0.25)
