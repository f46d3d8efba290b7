"""The distances of a column's features between two pools of samples, or between many pairs of samples."""

from typing import Any

import numpy as np

from howfar.inference.contingency.counts import NO_BINS, ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate, estimate_presence_distance
from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary, SampleSplit, pool_samples

# A batch holds about this many counts, which keeps its arrays in the processor's cache.
_BATCH_CELL_COUNT, _MIN_CELLS_PER_PAIR = 2**17, 64


def estimate_feature_distances(
    summary: ColumnSummary, split: SampleSplit
) -> list[tuple[str | None, DistanceEstimate]]:
    """Return each feature's name and distance; under None, that of the null and unparsable rates."""
    other_bins = _bin_other_rows(summary, split)
    estimates: list[tuple[str | None, DistanceEstimate]] = [
        (name, estimate)
        for name, feature in summary.counted_features.items()
        if (estimate := feature.compute_distance(split, other_bins))
    ]
    if estimates and summary.values_counted:
        return estimates
    return [
        (None, estimate_presence_distance(pool_samples(summary.value_counts, split), other_bins)),
        *estimates,
    ]


def estimate_pair_distances(summary: ColumnSummary, pairs: np.ndarray) -> np.ndarray:
    """Return (distance, low, high) of the feature with the largest lower bound, for each row of `pairs`."""
    features: list[Any] = [*summary.counted_features.values(), summary.unparsable]
    widths = [feature.counts.shape[1] for feature in features if isinstance(feature, CategorySummary)]
    batch_size = max(_BATCH_CELL_COUNT // max([*widths, _MIN_CELLS_PER_PAIR]), 1)
    # The pairs of one batch must agree in which of these counts are zero.
    counts = [
        summary.null_counts,
        summary.value_counts,
        *(one.sizes for one in features if _accepts_batches(one)),
    ]
    kinds = np.unique(np.array(counts) > 0, axis=1, return_inverse=True)[1].ravel()
    pair_kinds = kinds[pairs] @ [len(kinds), 1]
    estimates = np.empty((len(pairs), 3))
    for kind in set(pair_kinds.tolist()):
        indices = np.flatnonzero(pair_kinds == kind)
        for batch in np.split(indices, range(batch_size, len(indices), batch_size)):
            estimates[batch] = _estimate_batch(summary, pairs[batch])
    return estimates


def _accepts_batches(feature: Any) -> bool:
    return getattr(feature, "accepts_batches", False)


def _estimate_batch(summary: ColumnSummary, pairs: np.ndarray) -> np.ndarray:
    batch: Any = tuple(pairs.T)
    other_bins = _bin_other_rows(summary, batch)
    # The first candidate compares only the rates of null and unparsable rows. -1 stands for no estimate.
    candidates = np.full((1 + len(summary.counted_features), len(pairs), 3), -1.0)
    for rows, feature in zip(candidates[1:], summary.counted_features.values(), strict=True):
        if not _accepts_batches(feature):
            for index, (first, second) in enumerate(pairs.tolist()):
                if estimate := feature.compute_distance(([first], [second]), other_bins.get_pair(index)):
                    rows[index] = estimate[:3]
        elif estimate := feature.compute_distance(batch, other_bins):
            rows.T[:] = estimate[:3]
    is_needed = (candidates[..., 0].max(axis=0) < 0) | (not summary.values_counted)
    if is_needed.any():
        presence = estimate_presence_distance(pool_samples(summary.value_counts, batch), other_bins)
        candidates[0, is_needed] = np.transpose(presence[:3])[is_needed]
    return candidates[candidates[..., 1].argmax(axis=0), np.arange(len(pairs))]


def _bin_other_rows(summary: ColumnSummary, split: SampleSplit) -> ContingencyTable:
    """Return the bins of the null rows and of the unparsable values."""
    bins = NO_BINS.append_bin(*pool_samples(summary.null_counts, split))
    if summary.unparsable is None:
        return bins
    sizes = pool_samples(summary.unparsable.sizes, split)
    if np.all(sizes) and (estimate := summary.unparsable.compute_distance(split, NO_BINS)):
        return bins.append_bins(estimate.bins)
    return bins.append_bin(*sizes)
