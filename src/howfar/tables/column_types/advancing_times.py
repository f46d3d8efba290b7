"""Detect a time column that advances from sample to sample, and check what must not change with it.

Each check flags rows. The rate of flagged rows is then compared like any other proportion.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from howfar.inference.contingency.counts import NO_BINS, ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate, estimate_distance
from howfar.inference.contingency.p_values import compute_subset_p_value
from howfar.tables.accumulators.summaries import OrderedSummary, SamplePair, SampleSplit, pool_samples
from howfar.tables.column_types.changes import ChangeDescription, describe_rate_change
from howfar.tables.column_types.formatters import NumberFormatter
from howfar.tables.column_types.ordered_changes import MAX_UNROUNDED_PROPORTION, compute_grid_proportions

_MAX_LATE_PROPORTION = 0.1
_SECONDS_PER_YEAR = 365.25 * 86_400
# Times are implausible beyond a gap that exceeds both this many years and this multiple of the covered span.
_MIN_GAP_YEARS, _MIN_GAP_RATIO = 20, 10
_MIN_SPAN_EDGE_COUNT = 8
# A time is stuck if it has this many times the usual row count, and this proportion of its sample.
_MIN_STUCK_RATIO, _MIN_STUCK_PROPORTION = 10, 0.01
# The factor by which the duplicate rate may exceed what the density of rows explains.
_MAX_DUPLICATE_RATIO = 3


@dataclass(frozen=True)
class FlagSummary:
    """The number of flagged rows among the `sizes` rows of each sample."""

    accepts_batches: ClassVar[bool] = True

    label: str
    counts: np.ndarray
    sizes: np.ndarray

    def compute_p_value(self, split: SampleSplit) -> float | None:
        sizes = pool_samples(self.sizes, split)
        return compute_subset_p_value(*pool_samples(self.counts, split), sizes) if min(sizes) else None

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate:
        bins = NO_BINS.append_bin(*pool_samples(self.counts, split))
        bins = bins.append_bin(*pool_samples(self.sizes - self.counts, split))
        return estimate_distance(bins.append_bins(other_bins))

    def describe_change(self, pair: SamplePair) -> ChangeDescription | None:
        rates = self.counts[list(pair)] / self.sizes[list(pair)]
        return describe_rate_change(self.label + " in {} of rows", rates)


def check_advancing_times(times: OrderedSummary, formatter: NumberFormatter) -> dict[str, FlagSummary] | None:
    """Return the checks that flag any row, or None if the samples do not cover successive periods."""
    sizes = times.sizes
    if np.count_nonzero(sizes) < 2:
        return None
    first, last = _find_plausible_edges(times.edges, formatter.ticks_per_unit * _SECONDS_PER_YEAR)
    if not _are_successive(times.counts[:, 2 * first : 2 * last + 1]):
        return None
    flags, plausible = {}, slice(first, last + 1)
    for name, start, stop in ("early", 0, 2 * first), ("late", 2 * last + 1, times.counts.shape[1]):
        if start < stop:
            counts = times.counts[:, start:stop]
            mode = times.edges[(start + counts.sum(axis=0).argmax()) // 2].item()
            flags[name] = f"implausible times near {formatter.format_short([mode])[0]}", counts.sum(axis=1)
    flags["stuck"] = "duplicates of one time", _count_stuck_rows(times, formatter, plausible)
    flags["rounded"] = _count_rounded_rows(times, formatter)
    flags["duplicate"] = "duplicate times", _count_duplicate_rows(times, plausible)
    return {
        name: FlagSummary(label, counts, sizes) for name, (label, counts) in flags.items() if counts.any()
    }


def _find_plausible_edges(edges: np.ndarray, ticks_per_year: float) -> tuple[int, int]:
    """Return the first and last index of the longest run of `edges` that has no implausible gap."""
    gaps = np.diff(edges.astype(float))
    covered_span = np.median(gaps) * len(gaps) if len(edges) >= _MIN_SPAN_EDGE_COUNT else 0
    max_gap = max(_MIN_GAP_YEARS * ticks_per_year, _MIN_GAP_RATIO * covered_span)
    starts = np.concatenate([[0], np.flatnonzero(gaps > max_gap) + 1, [len(edges)]])
    # On a tie take the later run, since most placeholders are epochs in the past.
    index = np.diff(starts).argsort(kind="stable")[-1]
    return int(starts[index]), int(starts[index + 1]) - 1


def _are_successive(fine_counts: np.ndarray) -> bool:
    """Return whether most pairs of samples are separated by some time, except for a few late rows."""
    counts = fine_counts[fine_counts.any(axis=1)]
    proportions = counts / counts.sum(axis=1, keepdims=True)
    below = proportions.cumsum(axis=1) - proportions
    # Two samples may share the separating time, if it is a minority of both.
    before = np.where(proportions < 0.5, below, np.inf)
    after = np.where(proportions < 0.5, 1 - below - proportions, np.inf)
    is_before = np.array([(row + before).min(axis=1) <= _MAX_LATE_PROPORTION + 1e-9 for row in after])
    successive_count = np.triu(is_before | is_before.T, 1).sum()
    return len(counts) < 2 or bool(4 * successive_count > len(counts) * (len(counts) - 1))


def _compute_lower_median(values: np.ndarray) -> np.ndarray:
    """Return the lower median along the last axis, which is the minimum of two samples."""
    return np.sort(values)[..., (values.shape[-1] - 1) // 2]


def _count_stuck_rows(times: OrderedSummary, formatter: NumberFormatter, plausible: slice) -> np.ndarray:
    """Count the rows at a time that is far more frequent than usual, as a default or a stopped clock is."""
    edges, tie_counts, sizes = times.edges[plausible], times.counts[:, ::2][:, plausible], times.sizes
    stuck_counts = np.zeros(len(sizes))
    indices = np.flatnonzero(tie_counts.any(axis=1))
    is_daily = not (edges % formatter.get_rounding_grids()["days"]).any()
    for index in indices:
        counts, size = tie_counts[index], sizes[index]
        # A daily batch has a single date, close to the dates of the other batches.
        if is_daily and counts.max() >= (1 - _MAX_LATE_PROPORTION) * size:
            distances = np.abs(edges.astype(float) - edges[counts.argmax()])
            is_elsewhere = np.delete(tie_counts, index, axis=0).any(axis=0)
            if (distances[is_elsewhere] < formatter.ticks_per_unit * _SECONDS_PER_YEAR).any():
                continue
        scaled_maxima = tie_counts[indices].max(axis=1) * np.maximum(size / sizes[indices], 1)
        own_median = _compute_lower_median(counts[counts > 0]) if np.count_nonzero(counts) > 1 else 0
        usual_count = max(_compute_lower_median(scaled_maxima), own_median)
        is_stuck = counts > max(_MIN_STUCK_RATIO * usual_count, _MIN_STUCK_PROPORTION * size)
        stuck_counts[index] = counts[is_stuck].sum()
    return stuck_counts


def _count_rounded_rows(times: OrderedSummary, formatter: NumberFormatter) -> tuple[str, np.ndarray]:
    """Count the rows of the samples that are rounded to a grid that another sample is not rounded to."""
    proportions = [compute_grid_proportions(sample, formatter) for sample in times.samples]
    known = np.array([row for row in proportions if row is not None])
    for index, (name, step) in enumerate(formatter.get_rounding_grids().items()):
        if len(known) and known[:, index].max() == 1 and known[:, index].min() < MAX_UNROUNDED_PROPORTION:
            on_grid = [
                not (sample.values % step).any() if row is None else row[index] == 1
                for sample, row in zip(times.samples, proportions, strict=True)
            ]
            return f"rounded to {name}", times.sizes * on_grid
    return "", np.zeros(len(proportions))


def _count_duplicate_rows(times: OrderedSummary, plausible: slice) -> np.ndarray:
    """Count the rows that share their time, if a higher density of rows cannot explain them."""
    edges = times.edges[plausible]
    counts, sizes, densities = np.zeros((3, len(times.samples)))
    for index, sample in enumerate(times.samples):
        start, stop = sample.values.searchsorted(edges[0]), sample.values.searchsorted(edges[-1], "right")
        # Bucketed values cannot tell equal times from close ones.
        if sample.counts is None and start < stop:
            values = sample.values[start:stop]
            is_tie = values[1:] == values[:-1]
            counts[index] = np.count_nonzero(np.append(is_tie, False) | np.append(False, is_tie))
            sizes[index] = size = len(values)
            densities[index] = size / max(int(values[3 * size // 4]) - int(values[size // 4]), 1)
    if not counts.any():
        return counts
    indices = np.flatnonzero(sizes)
    # Adding 3 rows gives the 95% upper bound of a rate when no duplicate is observed.
    max_rates = _MAX_DUPLICATE_RATIO * (counts[indices] + 3) / sizes[indices]
    density_ratios = np.maximum(densities[:, None] / densities[indices], 1)
    is_excessive = counts > sizes * _compute_lower_median(max_rates * density_ratios)
    return counts * is_excessive.any()
