"""Histograms of a feature in every sample, for display. Null and unparsable values are excluded."""

import math
from typing import Any

import numpy as np

from howfar.tables.accumulators.sorted_values import SortedValues
from howfar.tables.accumulators.summaries import CategorySummary, OrderedSummary
from howfar.tables.column_types.formatters import NumberFormatter

Histogram = dict[str, Any]
"""The `bars` entry of a column in the JSON."""

_MAX_BIN_COUNT = 24
_MAX_CATEGORY_COUNT = 12
# The range excludes each sample's tails, so that an outlier does not compress the rest into one bin.
_TAIL_PROPORTION = 0.01


def _create_histogram(labels: list[str], counts: np.ndarray, is_ordered: bool) -> Histogram:
    proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return {"labels": labels, "shares": proportions.tolist(), "ordered": is_ordered}


def build_category_histogram(categories: CategorySummary) -> Histogram | None:
    """Show the categories with the largest proportion in any sample, and one bin for all others."""
    max_proportions = (categories.counts / np.maximum(categories.sizes, 1)[:, None]).max(axis=0)
    indices = categories.drop_redacted(np.argsort(-max_proportions, kind="stable"))
    indices = np.sort(indices[:_MAX_CATEGORY_COUNT])
    if not len(indices):
        return None
    labels, counts = categories.get_labels(indices), categories.counts[:, indices]
    other_counts = categories.sizes - counts.sum(axis=1)
    if other_counts.any():
        labels, counts = [*labels, "(other)"], np.column_stack([counts, other_counts])
    return _create_histogram(labels, counts, is_ordered=False)


def build_ordered_histogram(summary: OrderedSummary, formatter: NumberFormatter) -> Histogram | None:
    """Use one bin per value if there are few, or else bins of a round width, labeled by lower edge."""
    samples = [sample for sample in summary.samples if sample.row_count]
    if not samples:
        return None
    edges = _find_distinct_values(samples)
    if edges is None:
        edges = _choose_bin_edges(samples, formatter)
    cumulative = [[0, *sample.count_rows_below(edges[1:]), sample.row_count] for sample in summary.samples]
    return _create_histogram(formatter.format_short(edges.tolist()), np.diff(cumulative), is_ordered=True)


def _find_distinct_values(samples: list[SortedValues]) -> np.ndarray | None:
    """Return the sorted distinct values, or None if there are more than `_MAX_BIN_COUNT`."""
    values = set()
    for sample in samples:
        # Evenly spaced values rule out most continuous columns without a search.
        if len(set(sample.values[:: len(sample.values) // 32 or 1].tolist())) > _MAX_BIN_COUNT:
            return None
        index = 0
        while index < len(sample.values):
            values.add(sample.values[index])
            if len(values) > _MAX_BIN_COUNT:
                return None
            index = int(sample.values.searchsorted(sample.values[index], "right"))
    return np.array(sorted(values))


def _choose_bin_edges(samples: list[SortedValues], formatter: NumberFormatter) -> np.ndarray:
    extremes, tail_quantiles = [], []
    for sample in samples:
        values, row_count = sample.values, sample.row_count
        if values.dtype.kind == "f":
            values = values[values.searchsorted(-math.inf, "right") : values.searchsorted(math.inf)]
        extremes += [*values[:1], *values[-1:]]
        rank = min(math.ceil(row_count * _TAIL_PROPORTION), (row_count - 1) // 2)
        tail_quantiles += list(sample.get_values_at(np.array([rank, row_count - 1 - rank])))
    limits = np.clip(tail_quantiles, min(extremes), max(extremes))
    if limits.min() == limits.max():
        limits = np.array(extremes)
    low, high = limits.min().item(), limits.max().item()
    min_size = min(sample.row_count for sample in samples)
    bin_count = min(_MAX_BIN_COUNT - 1, max(8, round(2 * math.sqrt(min_size))))
    min_width = 1 if isinstance(low, int) else 4 * math.ulp(max(abs(low), abs(high), 1e-290))
    span_per_bin = (high - low) / bin_count if isinstance(low, int) else high / bin_count - low / bin_count
    width = formatter.choose_bin_width(max(span_per_bin, min_width))
    edges = [index * width for index in range(int(low // width), int(high // width) + 1)]
    # Rounding the first edge down can overflow the dtype.
    if abs(edges[0]) > 9e18:
        edges[0] = max(edges[0], low)
    return np.array(edges, dtype=limits.dtype)
