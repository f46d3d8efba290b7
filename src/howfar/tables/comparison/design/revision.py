"""Revise the comparisons of all columns for a dependent or weighted design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from howfar.inference.resampling.designs.score_sums import (
    compute_min_permutation_p_value,
    describe_too_few_units,
)
from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.comparison.columns import ColumnComparison
from howfar.tables.comparison.design.cluster_units import ClusterUnits
from howfar.tables.comparison.design.column_statistics import ColumnStatistics
from howfar.tables.comparison.design.digests import ColumnDigest
from howfar.tables.comparison.design.periods import count_by_period, find_outlying_periods
from howfar.tables.comparison.design.slot_counts import generate_slot_counts
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.comparison.design.time_blocks import TimeBlocks
from howfar.tables.comparison.group_thresholds import LowerBoundFunction


def revise_comparisons(
    samples: SampleSet,
    design: TableDesign,
    comparisons: Mapping[str, ColumnComparison],
    digests: Sequence[ColumnDigest],
    alpha: float,
    check_groups: Callable[[ColumnComparison, LowerBoundFunction], list[str]],
) -> tuple[TableDesign, list[ColumnComparison], dict[str, list[str]]]:
    """Return the design with its periods and notes, the comparisons, and the failures among groups."""
    digests = [digest.apply_design(samples, design) for digest in digests]
    revised, failures = dict(comparisons), {}
    outlying: list[dict[str, Any]] = []
    for features, digest in zip(generate_slot_counts(samples, design, digests), digests, strict=True):
        name, statistics = digest.column.name, ColumnStatistics(digest, features)
        revised[name] = statistics.revise_comparison(comparisons[name], samples.row_counts)
        if isinstance(blocks := design.units, TimeBlocks):
            counts = count_by_period(blocks, features[0].counts).any(axis=2).sum(axis=1)
            design = replace(
                design, period_counts=tuple(np.where(blocks.is_single_period, 1, counts).tolist())
            )
            is_changed = (comparisons[name].result.p_value or 1) <= alpha / len(comparisons)
            if len(counts) == 2 and is_changed and name != blocks.column.name:
                outlying += find_outlying_periods(name, blocks, features)
        else:
            failures[name] = check_groups(revised[name], statistics.compute_lower_bound)
    outlying.sort(key=lambda entry: (-entry["sample"], -(revised[entry["column"]].result.hellinger or 0)))
    notes = tuple(filter(None, [_describe_limitation(design)]))
    return replace(design, outlying_periods=outlying, notes=notes), list(revised.values()), failures


def _describe_limitation(design: TableDesign) -> str | None:
    if isinstance(units := design.units, ClusterUnits):
        counts = list(units.unit_counts)
        if units.shared_count:
            return describe_too_few_units(counts, 2.0 ** (1 - sum(counts) + units.shared_count))
        return describe_too_few_units(counts, compute_min_permutation_p_value(counts))
    if design.period_counts and sum(design.period_counts) <= 2:
        return (
            "Too few periods to reject: one period per table shows nothing of the variation between periods."
        )
    return None
