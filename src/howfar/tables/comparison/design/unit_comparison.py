"""The comparison of a cluster column at the level of its units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howfar.inference.contingency.counts import NO_BINS, ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate
from howfar.tables.accumulators.keys import KeyCounts
from howfar.tables.accumulators.sorted_values import SortedValues
from howfar.tables.accumulators.summaries import ColumnSummary, OrderedSummary, SampleSplit
from howfar.tables.column_types.key_formats import summarize_formats
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.comparison.columns import ColumnComparison, compare_column
from howfar.tables.comparison.design.cluster_candidates import ClusterCandidate


class _UnitValues(OrderedSummary):
    """One value per unit. They are not on the scale of the null counts, which are omitted."""

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        return super().compute_distance(split, NO_BINS)


def compare_units(
    sample_names: tuple[str, ...],
    row_counts: Sequence[int],
    candidate: ClusterCandidate,
    keys: Sequence[KeyCounts],
    is_declared: bool,
) -> ColumnComparison:
    """Compare the null rate and the distinct values of a column that is not of the type id.

    Random labels are alike in format and length, and a recoded category is not.
    """
    column, examples = candidate.column, [own.examples for own in keys]
    texts = [values.cast(pl.String) for values in examples]
    formats = [KeyCounts(np.empty(0), np.ones(len(own)), own, True) for own in texts]
    features: dict[str, Any] = {"format": summarize_formats(formats)}
    if not candidate.is_key and all(map(len, examples)):
        if column.dtype == pl.String:
            # A counter gains digits, so they do not count.
            features["length"] = _summarize_units([own.str.count_matches(r"\D") for own in texts])
        elif not is_declared:
            features["number"] = _summarize_units([own.cast(pl.Float64, strict=False) for own in examples])
    schema = replace(column, type="id", is_number_list=False)
    summary = ColumnSummary(
        schema, np.array(row_counts, float), candidate.null_counts, features, values_counted=False
    )
    result, distances = compare_column(sample_names, summary)
    return ColumnComparison(replace(result, type=get_column_type(column).name), distances)


def _summarize_units(samples: Sequence[pl.Series]) -> _UnitValues:
    return _UnitValues(
        tuple(SortedValues(np.sort(own.drop_nulls().to_numpy().astype(float))) for own in samples)
    )
