"""The bias-corrected Hellinger distance of a contingency table, with a confidence interval.

For a batch of tables, each number is an array with an entry per pair.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from howfar.inference.contingency.bins import (
    STRICT_ALPHA,
    bin_categories,
    count_singleton_rows,
)
from howfar.inference.contingency.counts import NO_BINS, ContingencyTable, SampleSizes
from howfar.inference.contingency.null_moments import estimate_squared_hellinger
from howfar.inference.contingency.overlap import (
    find_undistorted_categories,
    is_possible_subsample,
    may_share_rows,
    split_subsample,
)
from howfar.inference.contingency.p_values import compute_disjoint_p_value, compute_g_test_p_value

_NORMAL_QUANTILE_97_5 = 1.959963984540054
# Rare categories are merged into one bin, unless their Bhattacharyya coefficient is below this.
_MIN_RARE_OVERLAP = 0.8


class _Pivot(NamedTuple):
    """An approximately standard normal transform of an estimate of H².

    The angle arccos(1 − H²) has the same variance at every distance, and its square times `scale` is a
    noncentral chi-square. After subtracting half the degrees of freedom, the square root of that is
    approximately normal with unit variance.
    """

    squared_hellinger: Any
    scale: Any
    offset: Any

    def compute_bound(self, z_score: float) -> Any:
        angle = np.arccos(1 - self.squared_hellinger)
        root = np.sqrt(self.scale * angle**2 + self.offset + 1) + z_score
        angle = np.sqrt(np.maximum(np.maximum(root, 0) ** 2 - self.offset, 0) / self.scale)
        return np.minimum(math.sqrt(2) * np.sin(np.minimum(angle, math.pi) / 2), 1.0)


class DistanceEstimate(NamedTuple):
    """A Hellinger distance, its 95% confidence interval, and the bins that it was computed over."""

    hellinger: Any
    low: Any
    high: Any
    bins: ContingencyTable
    lower_pivot: _Pivot

    def compute_lower_bound(self, error_rate: float) -> float:
        """Return the lower confidence bound of one pair with one-sided `error_rate`; 0.025 gives `low`."""
        return min(float(self.lower_pivot.compute_bound(NormalDist().inv_cdf(error_rate))), self.hellinger)

    def get_pair(self, index: int) -> "DistanceEstimate":
        """Return the estimate for one pair of a batch."""
        hellinger, low, high, *pivot = (float(values[index]) for values in (*self[:3], *self.lower_pivot))
        return DistanceEstimate(hellinger, low, high, self.bins.get_pair(index), _Pivot(*pivot))

    def adopt_smaller(
        self, mask: np.ndarray, other: "DistanceEstimate", keep_bins: bool
    ) -> "DistanceEstimate":
        """Take from `other`, a batch of the pairs in `mask`, each estimate with a smaller distance."""
        is_smaller = other.hellinger < self.hellinger[mask]
        indices = np.flatnonzero(mask)[is_smaller]
        numbers = np.array([*self[:3], *self.lower_pivot])
        numbers[:, indices] = np.array([*other[:3], *other.lower_pivot])[:, is_smaller]
        bins = np.zeros((2, max(self.bins.bin_count, other.bins.bin_count), len(mask)))
        bins[:, : self.bins.bin_count] = self.bins
        if not keep_bins:
            bins[..., indices] = 0
            bins[:, : other.bins.bin_count, indices] = other.bins.select_pairs(is_smaller)
        return DistanceEstimate(
            numbers[0], numbers[1], numbers[2], ContingencyTable(*bins), _Pivot(*numbers[3:])
        )


def estimate_distance(
    bins: ContingencyTable, extra_degrees_of_freedom: Any = 0.0, max_binning_loss: Any = 0.0
) -> DistanceEstimate:
    """Estimate the distance over `bins`. `max_binning_loss` bounds the part of H² that they cannot show."""
    squared_hellinger, degrees_of_freedom = estimate_squared_hellinger(bins)
    degrees_of_freedom += extra_degrees_of_freedom
    return create_distance_estimate(
        bins, squared_hellinger, 4 * bins.effective_size, degrees_of_freedom, max_binning_loss
    )


def create_distance_estimate(
    bins: ContingencyTable,
    squared_hellinger: Any,
    scale: Any,
    degrees_of_freedom: Any,
    max_binning_loss: Any = 0.0,
) -> DistanceEstimate:
    """Add an interval to a bias-corrected H², given the parameters of its `_Pivot`."""
    squared = np.minimum(np.maximum(squared_hellinger, 0.0), 1.0)
    # Bins that hold only one sample add no variance.
    offset = np.maximum(degrees_of_freedom * (1 - squared) - 1, 0.0) / 2
    hellinger = np.sqrt(squared)
    lower_pivot = _Pivot(np.maximum(squared - _estimate_unobserved_overlap(bins), 0.0), scale, offset)
    upper_pivot = _Pivot(np.minimum(squared + max_binning_loss, 1.0), scale, offset)
    low = np.minimum(lower_pivot.compute_bound(-_NORMAL_QUANTILE_97_5), hellinger)
    high = np.maximum(upper_pivot.compute_bound(_NORMAL_QUANTILE_97_5), hellinger)
    if bins.a.ndim == 1:
        hellinger, low, high = float(hellinger), float(low), float(high)
    return DistanceEstimate(hellinger, low, high, bins, lower_pivot)


def _estimate_unobserved_overlap(bins: ContingencyTable) -> Any:
    """Return the overlap that a quarter of a row would add in the bins where a sample has none."""
    root_a, root_b = np.sqrt(ContingencyTable(bins.a * (bins.b == 0), bins.b * (bins.a == 0)).sizes)
    return (root_a + root_b) / (2 * np.sqrt(math.prod(bins.sizes)))


def estimate_presence_distance(sizes: SampleSizes, other_bins: ContingencyTable) -> DistanceEstimate:
    """Estimate the distance with all values in one bin of `sizes` rows, beside `other_bins`."""
    return estimate_distance(NO_BINS.append_bin(*sizes).append_bins(other_bins))


def estimate_categorical_distance(
    categories: ContingencyTable, sizes: SampleSizes, other_bins: ContingencyTable
) -> DistanceEstimate:
    """Estimate the distance over categories, of which both samples have some.

    `other_bins` hold the remaining rows, such as nulls. Where the samples may have rows in common, the
    estimate that allows for them is taken if it is smaller.
    """
    if categories.a.ndim == 1:
        tables: Any = (
            ContingencyTable(*(np.asarray(one)[..., None] for one in counts))
            for counts in (categories, sizes, other_bins)
        )
        return estimate_categorical_distance(*tables).get_pair(0)
    distance = _estimate_over_categories(categories, sizes, other_bins, categories.bin_count)

    def select_pairs(mask: np.ndarray) -> tuple[Any, ...]:
        return categories.select_pairs(mask), (sizes[0][mask], sizes[1][mask]), other_bins.select_pairs(mask)

    is_subsample = is_possible_subsample(categories, sizes)
    if other_bins.bin_count:
        is_subsample &= (np.subtract(*other_bins) * np.subtract(*sizes) >= 0).all(axis=0)
    if is_subsample.any():
        table, own_sizes, others = (split_subsample(*counts) for counts in select_pairs(is_subsample))
        estimate = _estimate_over_categories(table, own_sizes, others, categories.bin_count)
        distance = distance.adopt_smaller(is_subsample, estimate, keep_bins=True)
    if (is_sharing := may_share_rows(categories, sizes) & ~is_subsample).any():
        table, own_sizes, others = select_pairs(is_sharing)
        is_kept = find_undistorted_categories(table, own_sizes)
        estimate = _estimate_over_categories(
            table.select_bins(is_kept), own_sizes, others, is_kept.sum(axis=0)
        )
        distance = distance.adopt_smaller(is_sharing, estimate, keep_bins=False)
    return distance


def _estimate_over_categories(
    categories: ContingencyTable, sizes: SampleSizes, other_bins: ContingencyTable, category_count: Any
) -> DistanceEstimate:
    """In a batch, give rare categories one bin and singletons another, unless they differ significantly."""
    common, (remaining_a, remaining_b), rare = bin_categories(categories, sizes, category_count)
    is_separated = ~np.minimum(*categories).any(axis=0)
    for index in np.flatnonzero(is_separated).tolist():
        p_value = compute_disjoint_p_value(categories.get_pair(index), (sizes[0][index], sizes[1][index]))
        is_separated[index] = p_value < STRICT_ALPHA
    # What the remaining rows would add to H² if they had no category in common.
    other_a, other_b = other_bins.sizes if other_bins.bin_count else (0, 0)
    max_loss = np.sqrt(remaining_a * remaining_b / ((sizes[0] + other_a) * (sizes[1] + other_b)))
    overlaps, extra_degrees_of_freedom = np.zeros((2, len(max_loss)))
    has_rare = (
        ~is_separated
        & (max_loss > 0)
        & ((rare.pooled_counts > 0).sum(axis=0) > 1)
        & (np.minimum(*rare.sizes) > 0)
    )
    if has_rare.any():
        rare_distance = estimate_distance(rare.select_pairs(has_rare))
        max_loss[has_rare] *= rare_distance.high**2
        for index, overlap in zip(
            np.flatnonzero(has_rare).tolist(), 1 - rare_distance.hellinger**2, strict=True
        ):
            if overlap < _MIN_RARE_OVERLAP and compute_g_test_p_value(rare.get_pair(index)) < STRICT_ALPHA:
                is_separated[index], overlaps[index] = True, overlap
                extra_degrees_of_freedom[index] = estimate_squared_hellinger(rare.get_pair(index))[1]
    # Separated rows get a shared bin with the proportion `overlaps`, and an exclusive bin per sample.
    shared = np.round(overlaps * [remaining_a, remaining_b])
    a, b = np.where(is_separated, shared, count_singleton_rows(categories, sizes))
    rest_a, rest_b = remaining_a - a, remaining_b - b
    bins = common.append_bins(other_bins).append_bin(a, b).append_bin(rest_a, rest_b * ~is_separated)
    bins = bins.append_bin(0 * rest_a, rest_b * is_separated)
    return estimate_distance(bins, extra_degrees_of_freedom, max_loss * ~is_separated)


def compute_js_and_psi(bins: ContingencyTable) -> tuple[float, float]:
    """Return the plug-in JS divergence and PSI. PSI adds the usual 0.5 to each count, to stay finite."""
    # The kernels of `js` and `psi` take longer to compile than a first comparison takes to run.
    p, q = (counts / counts.sum() for counts in bins)
    js = sum(x[x > 0] @ np.log(2 * x[x > 0] / (p + q)[x > 0]) for x in (p, q)) / 2
    p, q = ((counts + 0.5) / (counts + 0.5).sum() for counts in bins)
    return max(float(js), 0.0), float((p - q) @ np.log(p / q))
