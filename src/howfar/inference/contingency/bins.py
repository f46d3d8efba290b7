"""Merge fine counts into the bins over which a distance is estimated.

Bins depend only on ranks and counts, so they are invariant to row order, units, outliers and the
order of the samples.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable, SampleSizes
from howfar.inference.contingency.kernels.ordered_bins import (
    STRICT_ALPHA,
    mark_quantile_bin_starts,
    merge_ordered_counts,
)
from howfar.runtime.threads import map_blocks

_MAX_QUANTILE_BIN_COUNT = 100
_MAX_TAIL_SPLIT_COUNT = 6
# An outermost bin is halved while its expected count in the smaller sample stays at least this.
_MIN_TAIL_ROW_COUNT = 8
# Every repeated category gets a bin if the smaller sample has this many rows per category.
_MIN_ROWS_PER_CATEGORY = 10
_SPARSE_ROW_THRESHOLD = 5


def choose_bin_count(row_count: float) -> int:
    """Return about √row_count. The count is even, so that adjacent disjoint samples meet at an edge."""
    return min(2 * max(round(math.sqrt(row_count) / 2), 1), _MAX_QUANTILE_BIN_COUNT)


def find_quantile_bin_starts(
    proportions: np.ndarray, bin_count: int, tail_split_count: int = 0
) -> np.ndarray:
    """Mark where equal-frequency bins start. Ties are not split, and a common value gets its own bin."""
    count = len(proportions)
    is_start = np.empty(count, bool)
    mark_quantile_bin_starts(proportions, count, bin_count, tail_split_count, np.empty(count), is_start)
    return is_start


def _plan_quantile_bins(row_count: float) -> tuple[int, int]:
    """Return the bin count and the tail split count for a smaller sample of `row_count` rows."""
    bin_count = choose_bin_count(row_count)
    split_count = int(math.log2(max(row_count / bin_count / _MIN_TAIL_ROW_COUNT, 1)))
    return bin_count, min(split_count, _MAX_TAIL_SPLIT_COUNT)


def bin_ordered_counts(fine_counts: np.ndarray, first: Any, second: Any) -> ContingencyTable:
    """Merge ordered counts (sample, fine bin) into quantile bins that give two samples equal weight.

    `first` and `second` are the indices of two non-empty samples, or arrays of them for a batch.
    """
    sizes = fine_counts.sum(axis=1)
    plans = np.array(list(map(_plan_quantile_bins, sizes.tolist())))
    pairs = np.empty((np.size(first), 4), np.int64)
    pairs[:, 0], pairs[:, 1] = first, second
    pairs[:, 2:] = plans[np.where(sizes[first] < sizes[second], first, second)]
    length = fine_counts.shape[1] + 1
    # Common values and exclusive runs can add more bins, and then a second attempt has room for them.
    width = 2 * int(pairs[:, 2].max() + _MAX_TAIL_SPLIT_COUNT)

    def merge_block(start: int, stop: int) -> int:
        buffers = np.empty(length, np.int64), *np.empty((4, length)), np.empty(length, bool)
        return merge_ordered_counts(
            fine_counts, sizes, pairs[start:stop], *buffers, merged[start:stop].ravel()
        )

    merged = np.zeros((0, 0, 2))
    while merged.shape[1] < width:
        merged = np.zeros((len(pairs), width, 2))
        width = max(map_blocks(merge_block, len(pairs), 3 * length))
    bins = ContingencyTable(*merged[:, :width].T)
    return bins if np.ndim(first) else bins.get_pair(0)


def find_common_categories(categories: ContingencyTable, sizes: SampleSizes) -> np.ndarray:
    """Mark the categories that get their own bin, using only the pooled counts."""
    min_size, is_repeated = np.minimum(*sizes), categories.pooled_counts > 1
    has_few = is_repeated.sum(axis=0) <= np.maximum(2 * np.sqrt(min_size), min_size / _MIN_ROWS_PER_CATEGORY)
    return (
        is_repeated
        if has_few.all()
        else np.where(has_few, is_repeated, find_frequent_categories(categories, sizes))
    )


def find_frequent_categories(categories: ContingencyTable, sizes: SampleSizes) -> np.ndarray:
    """Mark the categories of which the smaller sample is expected to hold several rows."""
    min_size = np.minimum(*sizes)
    expected_counts = categories.pooled_counts * min_size / sum(sizes)
    return expected_counts >= np.maximum(np.sqrt(min_size) / 4, _SPARSE_ROW_THRESHOLD / 2)


def count_singleton_rows(categories: ContingencyTable, sizes: SampleSizes) -> SampleSizes:
    """Count each sample's rows whose category occurs once, or is too rare to be listed."""
    repeated_sizes = categories.select_bins(categories.pooled_counts > 1).sizes
    return sizes[0] - repeated_sizes[0], sizes[1] - repeated_sizes[1]


def compute_deviance_threshold(category_count: Any) -> Any:
    """Return the deviance above which one of so many categories is significant at `STRICT_ALPHA`."""
    return 2 * np.log(np.maximum(category_count, 1) / STRICT_ALPHA)


class CategoryBins(NamedTuple):
    """The categories that have their own bin, and a summary of the others."""

    common: ContingencyTable
    remaining_sizes: SampleSizes
    """Each sample's row count in the other categories."""
    rare: ContingencyTable
    """The sparse categories that occur more than once. They estimate the overlap of the remaining rows."""


def bin_categories(categories: ContingencyTable, sizes: SampleSizes, category_count: Any) -> CategoryBins:
    """Split categories into common and rare. `sizes` also count the rows of unlisted categories."""
    has_bin, pooled_counts = find_common_categories(categories, sizes), categories.pooled_counts
    min_size, is_repeated = np.minimum(*sizes), pooled_counts > 1
    # A category that is common only in a small sample is still rare in the pooled counts.
    max_proportions = np.maximum(categories.a / sizes[0], categories.b / sizes[1])
    is_tested = (max_proportions >= 1 / (2 * np.sqrt(min_size))) & is_repeated & ~has_bin
    has_bin |= categories.find_deviant_bins(sizes, is_tested, compute_deviance_threshold(category_count))
    common = categories.select_bins(has_bin)
    is_sparse = pooled_counts * min_size / sum(sizes) < _SPARSE_ROW_THRESHOLD
    rare = categories.select_bins(is_repeated & (~has_bin | is_sparse))
    common_sizes = common.sizes
    return CategoryBins(common, (sizes[0] - common_sizes[0], sizes[1] - common_sizes[1]), rare)
