"""Findings among more than two periods: some periods are pooled, and checked against the pool of the rest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howfar.render.messages import format_name_list
from howfar.tables.accumulators.sorted_values import merge_sorted_values
from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary, OrderedSummary, pool_samples
from howfar.tables.column_types.findings import (
    Finding,
    count_rows_out_of_range,
    detect_unmatched_categories,
    detect_values_out_of_range,
    get_row_noun,
)
from howfar.tables.column_types.formatters import create_formatter
from howfar.tables.schema.name_hints import is_calendar_name

_MAX_NAMED_PERIOD_COUNT = 3


def detect_period_findings(summary: ColumnSummary, names: Sequence[str]) -> Iterator[Finding]:
    """Yield the candidates that hold if the samples are successive periods."""
    feature = summary.counted_features.get("values")
    # A part of the date takes new values by construction.
    if len(names) <= 2 or summary.column.mismatch or is_calendar_name(summary.column.name):
        return
    if isinstance(feature, OrderedSummary):
        findings = _detect_outliers(summary, feature, names)
    elif isinstance(feature, CategorySummary) and feature.counts.size:
        findings = _detect_transient_categories(summary, feature, names)
    else:
        return
    yield from (finding._replace(needs_periods=True) for finding in findings)


def _detect_outliers(
    summary: ColumnSummary, feature: OrderedSummary, names: Sequence[str]
) -> Iterator[Finding]:
    """For each end of the range, split the periods at the widest gap between their extremes."""
    samples, filled = feature.samples, np.flatnonzero(feature.sizes)
    for end, sign in ((0, -1), (-1, 1)) if len(filled) > 2 else ():
        extremes = np.array([sign * float(samples[index].values[end]) for index in filled])
        order = np.argsort(extremes, kind="stable")
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.nan_to_num(np.diff(extremes[order]))
        # The usual range comes from at least two periods.
        usual_count = 2 + int(gaps[1:].argmax())
        usual, outlying = np.split(filled[order], [usual_count])
        # Two periods decide whether the pools are worth sorting.
        if not count_rows_out_of_range(samples[outlying[0]], samples[usual[-1]], end)[0]:
            continue
        pools = OrderedSummary(
            tuple(merge_sorted_values([samples[i] for i in pool]) for pool in (usual, outlying))
        )
        periods = format_name_list([names[index] for index in sorted(outlying)], _MAX_NAMED_PERIOD_COUNT)
        for finding in detect_values_out_of_range(
            pools, create_formatter(summary.column), get_row_noun(summary), only_end=end
        ):
            # A small, distant mode can miss some periods by chance, however wide the gap to it is.
            chance = (pools.sizes[1] / pools.sizes.sum()) ** (finding.rate * pools.sizes[1])
            is_certain = not finding.p_value and len(outlying) == 1
            p_value = (
                0.0 if is_certain else max(finding.p_value, chance) * math.comb(len(filled), usual_count)
            )
            yield finding._replace(change=f"in {periods}, {finding.change}", p_value=p_value)


def _detect_transient_categories(
    summary: ColumnSummary, feature: CategorySummary, names: Sequence[str]
) -> Iterator[Finding]:
    """Find the category whose late start, and the one whose early end, is least likely to be chance."""
    is_present, period_count = feature.counts > 0, len(names)
    starts, stops = is_present.argmax(axis=0), period_count - is_present[::-1].argmax(axis=0)
    row_counts = np.append(0, feature.sizes.cumsum())
    with np.errstate(divide="ignore", invalid="ignore"):
        proportions = (row_counts[stops] - row_counts[starts]) / row_counts[-1]
        surprisals = np.nan_to_num(-feature.counts.sum(axis=0) * np.log(proportions))
    for finding_type, is_candidate in ("new_category", starts > 0), ("lost_category", starts == 0):
        index = (surprisals * is_candidate).argmax()
        if not surprisals[index] * is_candidate[index]:
            continue
        start, stop = int(starts[index]), int(stops[index])
        inside, outside = list(range(start, stop)), [*range(start), *range(stop, period_count)]
        if not start:
            split, scope = (inside, outside), f"from {names[stop]} on"
        elif stop == period_count and len(inside) > 1:
            split, scope = (outside, inside), f"from {names[start]} on"
        else:
            span = f"from {names[start]} to {names[stop - 1]}" if len(inside) > 1 else f"in {names[start]}"
            split, scope = (outside, inside), span
        counts, sizes = (np.array(pool_samples(array, split)) for array in (feature.counts, feature.sizes))
        pools = replace(feature, counts=counts, sizes=sizes)
        for finding in detect_unmatched_categories(pools, ("category", "categories"), get_row_noun(summary)):
            if finding.type == finding_type:
                p_value = finding.p_value * math.comb(period_count + 1, 2)
                yield finding._replace(change=f"{scope}, {finding.change}", p_value=p_value)
