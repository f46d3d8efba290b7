"""Statistics that are sums over the bins of a table, and their moments under a random split of the rows."""

from typing import Any, NamedTuple

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable, SampleSizes
from howfar.inference.contingency.kernels.count_tables import compute_overlap, fill_null_moments
from howfar.runtime.threads import map_blocks

# The null hypothesis is rejected for a bin with a larger deviance, so its null bias does not apply.
_MAX_NULL_DEVIANCE = 12.0


class _VaryingBins(NamedTuple):
    """The bins of all pairs whose counts vary between random splits, with one entry per bin."""

    pair_indices: np.ndarray
    table: ContingencyTable
    sizes: SampleSizes

    @classmethod
    def from_table(cls, table: ContingencyTable) -> "_VaryingBins":
        # Each pair's bins are sorted, since the kernel reuses its work for adjacent bins with equal totals.
        a, b, totals = (
            table.a.T.ravel(),
            table.b.T.ravel(),
            table.pooled_counts.T.reshape(-1, table.bin_count),
        )
        order = totals.argsort(kind="stable") + np.arange(0, len(a), table.bin_count)[:, None]
        is_varying = (totals >= 2) & (totals < totals.sum(axis=1, keepdims=True))
        order = order[is_varying.take(order)]
        pair_indices, sizes = order // table.bin_count, np.reshape(table.sizes, (2, -1))
        return cls(
            pair_indices, ContingencyTable(a[order], b[order]), tuple(sizes.take(pair_indices, axis=1))
        )

    def compute_null_moments(self, is_deviance: bool) -> np.ndarray:
        """Return the mean and the variance of each bin's deviance, or else of its overlap."""
        totals, (sizes_a, sizes_b) = self.table.pooled_counts, self.sizes
        means, variances = moments = np.empty((2, len(totals)))

        def fill_block(start: int, stop: int) -> None:
            block = slice(start, stop)
            fill_null_moments(
                totals[block], sizes_a[block], sizes_b[block], is_deviance, means[block], variances[block]
            )

        map_blocks(fill_block, len(totals), 100)
        return moments


def estimate_squared_hellinger(table: ContingencyTable) -> tuple[Any, Any]:
    """Return H², and the degrees of freedom of the chi-square with its null variance. No sample is empty.

    Each bin's overlap √(ab) is scaled so that H² has null mean 0, so it can be negative.
    """
    pair_indices, varying, sizes = bins = _VaryingBins.from_table(table)
    means, variances = bins.compute_null_moments(is_deviance=False)
    totals, row_counts = varying.pooled_counts, sizes[0] + sizes[1]
    is_null = varying.compute_deviance_terms(sizes) < _MAX_NULL_DEVIANCE
    expected = np.where(is_null, means, totals * np.sqrt(sizes[0] * sizes[1]) / row_counts)
    terms = totals * (1 - compute_overlap(*varying) / expected)
    term_variances = (totals / means) ** 2 * variances / (1 - totals / row_counts)
    row_count = sum(table.sizes)
    squared, variance = (
        np.bincount(pair_indices, one, np.size(row_count)).reshape(np.shape(row_count)) / row_count
        for one in (terms, term_variances)
    )
    return squared, variance / row_count * (8 * table.effective_size) ** 2 / 2


def sum_deviances(table: ContingencyTable) -> tuple[float, float, float]:
    """Return the G statistic of one table, and its null mean and variance.

    A bin is given at least the variance of a chi-square with its mean, which makes the tail conservative.
    """
    bins = _VaryingBins.from_table(table)
    means, variances = bins.compute_null_moments(is_deviance=True)
    return (
        bins.table.compute_deviance_terms(bins.sizes).sum(),
        means.sum(),
        np.maximum(variances, 2 * means).sum(),
    )
