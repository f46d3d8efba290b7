"""Describe the largest change of an ordered feature, in its own units."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from howfar.inference.contingency.counts import ContingencyTable
from howfar.tables.accumulators.sorted_values import SortedValues, compute_ks_and_wasserstein
from howfar.tables.accumulators.summaries import OrderedSummary, SamplePair
from howfar.tables.column_types.changes import ChangeDescription, compute_effect_size
from howfar.tables.column_types.formatters import NumberFormatter, format_percentages, join_with_arrow
from howfar.tables.schema.privacy import REDACTED, is_rare_value

# The name of each quantile, and its weight when one is chosen to describe a change.
_QUANTILES = {
    0.01: ("1st percentile", 0.7),
    0.05: ("5th percentile", 0.85),
    0.1: ("10th percentile", 1.0),
    0.25: ("25th percentile", 0.9),
    0.5: ("median", 1.25),
    0.75: ("75th percentile", 0.9),
    0.9: ("90th percentile", 1.0),
    0.95: ("95th percentile", 0.85),
    0.99: ("99th percentile", 0.7),
}
_PROBABILITIES = np.array(list(_QUANTILES))
_MEDIAN_INDEX = list(_QUANTILES).index(0.5)
# A single value is described only if its proportion or its deviance exceeds these.
_MIN_VALUE_PROPORTION, _MIN_VALUE_DEVIANCE = 0.15, 20
_MAX_NARROW_PROPORTION = 0.02
# Below this KS distance, two samples have the same shape for practical purposes.
_MAX_SIMILAR_KS = 0.05
# A range or a rounding is harder to interpret than a quantile or a value, so its effect size is discounted.
_COMPLEXITY_DISCOUNT = 0.75
_RANGE_STEP_COUNT, _MIN_RANGE_DEVIANCE = 64, 30
_ROUNDING_SAMPLE_SIZE, _MIN_ROUNDING_DISTINCT_COUNT = 1000, 8
MAX_UNROUNDED_PROPORTION = 0.6
"""A sample is not rounded to a grid if less than this proportion of its values lies on the grid."""
# Rounding a value of larger magnitude can overflow int64.
_MAX_MAGNITUDE = 2**62


def describe_ordered_change(
    summary: OrderedSummary,
    pair: SamplePair,
    formatter: NumberFormatter,
    max_size: float,
    is_redacted: bool = False,
) -> ChangeDescription | None:
    """Describe the largest change. `max_size` bounds its effect size, which spares most searches."""
    a, b = (summary.samples[index] for index in pair)
    if not (a.row_count and b.row_count):
        return None
    minima, maxima = (np.array([a.values[index], b.values[index]]) for index in (0, -1))
    if (minima == maxima).all():
        text = f"constant {join_with_arrow(formatter.format_short(minima.tolist()))}"
        return ChangeDescription(math.pi / 2, text) if minima[0] != minima[1] else None
    changes = [
        _describe_quantile_change(a, b, formatter),
        _describe_point_mass_change(summary, pair, formatter, is_redacted),
        _describe_extreme_change(a, b, formatter),
    ]
    best = max((change for change in changes if change and change.size), default=None)
    for describe_change in _describe_range_change, _describe_rounding_change:
        min_size = best.size / _COMPLEXITY_DISCOUNT if best else 0.0
        if min_size < max_size and (change := describe_change(a, b, formatter)) and change.size > min_size:
            best = change
    return best


def describe_diffuse_change(summary: OrderedSummary, pair: SamplePair, formatter: NumberFormatter) -> str:
    """Describe a difference that is spread over many values, so that no single one explains it."""
    a, b = (summary.samples[index] for index in pair)
    cdfs = summary.counts[list(pair)].cumsum(axis=1) / summary.sizes[list(pair), None]
    if np.ptp(cdfs, axis=0).max() > _MAX_SIMILAR_KS and (
        change := _describe_quantile_change(a, b, formatter)
    ):
        return change.text
    medians = formatter.format_short([one.compute_quantiles(np.array([0.5]))[0] for one in (a, b)])
    median = join_with_arrow(list(dict.fromkeys(medians)))
    return f"similar shape (median {median}), but a different mix of exact values"


def _compute_cdfs(a: SortedValues, b: SortedValues, limits: np.ndarray, inclusive: bool) -> np.ndarray:
    return np.array([sample.count_rows_below(limits, inclusive) / sample.row_count for sample in (a, b)])


def _describe_quantile_change(
    a: SortedValues, b: SortedValues, formatter: NumberFormatter
) -> ChangeDescription | None:
    in_a, in_b = (
        one.get_values_at(np.round(_PROBABILITIES * (one.row_count - 1)).astype(int)) for one in (a, b)
    )
    # The CDFs differ between the two samples' values of a quantile.
    sizes = compute_effect_size(*_compute_cdfs(a, b, np.minimum(in_a, in_b), inclusive=True))
    sizes = (sizes + compute_effect_size(*_compute_cdfs(a, b, np.maximum(in_a, in_b), inclusive=False))) / 2
    names, weights = zip(*_QUANTILES.values(), strict=True)
    # A quantile with fewer than five rows beyond it is mostly noise.
    is_stable = np.minimum(_PROBABILITIES, 1 - _PROBABILITIES) * min(a.row_count, b.row_count) >= 5
    sizes *= (in_a != in_b) * (is_stable | (_PROBABILITIES == 0.5))
    values = list(zip(a.compute_quantiles(_PROBABILITIES), b.compute_quantiles(_PROBABILITIES), strict=True))
    shifts = np.array(
        [min(float(abs(after - before)), 1e300) if after != before else 0.0 for before, after in values]
    )
    # Of two quantiles with equal effect size, prefer the one with the larger shift.
    best = int((sizes * weights * shifts**0.4).argmax())
    # Prefer the median if it is nearly as informative.
    if shifts[_MEDIAN_INDEX] >= 0.7 * shifts[best] or sizes[_MEDIAN_INDEX] > 0.95 * sizes.max():
        best = _MEDIAN_INDEX
    if not shifts[best]:
        return None

    def format_quantile(index: int) -> str:
        return f"{names[index]} {join_with_arrow(formatter.format_short(values[index]))}"

    lower, upper = sorted([best, len(_PROBABILITIES) - 1 - best])
    is_increase = [after > before for before, after in (values[lower], values[upper])]
    if is_increase[0] == is_increase[1] or sizes[[lower, upper]].min() <= sizes[best] / 2:
        return ChangeDescription(sizes.max(), format_quantile(best))
    text = f"{'wider' if is_increase[1] else 'narrower'}: {format_quantile(lower)}, {format_quantile(upper)}"
    return ChangeDescription(max(sizes.max(), math.hypot(sizes[lower], sizes[upper])), text)


def _describe_point_mass_change(
    summary: OrderedSummary, pair: SamplePair, formatter: NumberFormatter, is_redacted: bool
) -> ChangeDescription | None:
    """Describe one value whose proportion changed, such as a default or a value of a discrete column."""
    edge_counts = summary.counts[list(pair), ::2]
    tied_indices = np.flatnonzero(edge_counts.max(axis=0) > 4)
    if not len(tied_indices):
        return None
    sample_sizes = summary.sizes[list(pair)]
    table = ContingencyTable(*edge_counts.take(tied_indices, axis=1))
    proportions = np.array(table) / sample_sizes[:, None]
    is_significant = table.compute_deviances(tuple(sample_sizes)) > _MIN_VALUE_DEVIANCE
    is_common = proportions.max(axis=0) > _MIN_VALUE_PROPORTION
    sizes = compute_effect_size(*proportions) * (is_common | is_significant)
    best = np.argsort(sizes.round(9), kind="stable")[-1]
    [label] = formatter.format_exact([summary.edges[tied_indices[best]].item()])
    if is_redacted and is_rare_value(summary.counts[:, 2 * tied_indices[best]].sum(), len(summary.edges)):
        label = REDACTED
    # On a tie with a quantile, the proportion is the clearer description.
    size = sizes[best] * (1 + 1e-6) if proportions.max() < 1 or len(summary.edges) < 3 else sizes[best] / 2
    change = join_with_arrow(format_percentages(*proportions[:, best]))
    return ChangeDescription(
        size, f"{label} in {change} of rows", proportions[:, best].max() < _MAX_NARROW_PROPORTION
    )


def _describe_range_change(
    a: SortedValues, b: SortedValues, formatter: NumberFormatter
) -> ChangeDescription | None:
    """Describe an interior interval whose proportion changed, which no single quantile shows."""
    steps = np.arange(_RANGE_STEP_COUNT + 1)
    edges = np.unique([one.get_values_at(steps * (one.row_count - 1) // _RANGE_STEP_COUNT) for one in (a, b)])
    edges = edges[(edges > -_MAX_MAGNITUDE) & (edges < _MAX_MAGNITUDE)]
    if len(edges) < 2:
        return None
    below, at_or_below = (_compute_cdfs(a, b, edges, inclusive) for inclusive in (False, True))
    first, last = np.triu_indices(len(edges), 1)
    sizes = compute_effect_size(*(at_or_below[:, last] - below[:, first]))
    best = sizes.argmax()
    one_sided_size = max(compute_effect_size(*below).max(), compute_effect_size(*at_or_below).max())
    if _COMPLEXITY_DISCOUNT * sizes[best] <= one_sided_size:
        return None
    low, high = edges[first[best]].item(), edges[last[best]].item()
    step = formatter.choose_bin_width(max((high - low) / 20, 1 if isinstance(low, int) else 1e-300))
    bounds = np.array([_round_to_multiple(low, step), _round_to_multiple(high, step)], dtype=edges.dtype)
    proportions = _compute_cdfs(a, b, bounds[1:], True) - _compute_cdfs(a, b, bounds[:1], False)
    sample_sizes = float(a.row_count), float(b.row_count)
    table = ContingencyTable(*(proportions * np.array(sample_sizes)[:, None]).round())
    is_significant = table.compute_deviances(sample_sizes)[0] >= _MIN_RANGE_DEVIANCE
    if not is_significant or proportions.max() > 0.6 or bounds[0] == bounds[1]:
        return None
    interval = " to ".join(formatter.format_exact(bounds.tolist()))
    change = join_with_arrow(format_percentages(*proportions[:, 0]))
    return ChangeDescription(compute_effect_size(*proportions)[0], f"{interval} in {change} of rows")


def _round_to_multiple(value: float, step: float) -> float:
    multiple = round(Fraction(value) / Fraction(step)) * step
    return multiple if isinstance(multiple, int) else float(f"{multiple:.15g}")


def compute_grid_proportions(sample: SortedValues, formatter: NumberFormatter) -> np.ndarray | None:
    """Estimate the proportion of values on each rounding grid; return None if too few are distinct."""
    if len(sample.values) < _MIN_ROUNDING_DISTINCT_COUNT:
        return None
    values = sample.get_values_at(
        np.arange(_ROUNDING_SAMPLE_SIZE) * sample.row_count // _ROUNDING_SAMPLE_SIZE
    )
    if np.abs(values).max() >= _MAX_MAGNITUDE or len(np.unique(values)) < _MIN_ROUNDING_DISTINCT_COUNT:
        return None
    steps = np.array(list(formatter.get_rounding_grids().values()))[:, None]
    remainders = values % steps
    tolerances = 0 if remainders.dtype.kind == "i" else 1e-9 * steps
    return np.mean(np.minimum(remainders, steps - remainders) <= tolerances, axis=1)


def _describe_rounding_change(
    a: SortedValues, b: SortedValues, formatter: NumberFormatter
) -> ChangeDescription | None:
    """Describe a grid that contains all values of one sample, and few of the other."""
    in_a, in_b = compute_grid_proportions(a, formatter), compute_grid_proportions(b, formatter)
    if in_a is None or in_b is None:
        return None
    for name, before, after in zip(formatter.get_rounding_grids(), in_a, in_b, strict=True):
        if max(before, after) == 1:
            text = f"{'now' if after == 1 else 'no longer'} rounded to {name}"
            is_change = min(before, after) < MAX_UNROUNDED_PROPORTION
            return ChangeDescription(compute_effect_size(before, after), text) if is_change else None
    return None


def _describe_extreme_change(
    a: SortedValues, b: SortedValues, formatter: NumberFormatter
) -> ChangeDescription | None:
    """Describe rows outside the other sample's range that are too few to change a quantile."""
    changes = []
    for name, index, select_inner in ("minimum", 0, np.maximum), ("maximum", -1, np.minimum):
        extremes = np.array([a.values[index], b.values[index]])
        cdfs = _compute_cdfs(a, b, select_inner(extremes[:1], extremes[1:]), inclusive=index == -1)
        if 0 < np.ptp(cdfs) < _PROBABILITIES[0]:
            text = f"{name} {join_with_arrow(formatter.format_short(extremes.tolist()))}"
            changes.append(ChangeDescription(compute_effect_size(*cdfs)[0] / 2, text))
    return max(changes, default=None)


def build_ordered_details(summary: OrderedSummary, formatter: NumberFormatter) -> dict[str, Any]:
    """Return the JSON entries for the quantiles, KS and Wasserstein distances of two samples."""
    a, b = summary.samples
    details: dict[str, Any] = {}
    if a.row_count or b.row_count:
        quantiles = [
            formatter.convert_to_json(sample.compute_quantiles(_PROBABILITIES))
            if sample.row_count
            else [None] * len(_QUANTILES)
            for sample in (a, b)
        ]
        details["quantiles"] = {str(key): pair for key, *pair in zip(_QUANTILES, *quantiles, strict=True)}
    if a.row_count and b.row_count:
        details["ks"], wasserstein = compute_ks_and_wasserstein(a, b)
        is_finite = math.isfinite(wasserstein)
        details["wasserstein"] = wasserstein / formatter.ticks_per_unit if is_finite else None
        if a.rank_error or b.rank_error:
            mean_error = (a.mean_error + b.mean_error) / formatter.ticks_per_unit
            details["error"] = {
                "ks": max(a.rank_error, b.rank_error),
                "wasserstein": mean_error if is_finite else None,
            }
    return details
