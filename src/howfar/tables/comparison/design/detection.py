"""Resolve the declared design, or detect one from the candidate columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.comparison.columns import ColumnComparison
from howfar.tables.comparison.design.cluster_candidates import ClusterCandidate
from howfar.tables.comparison.design.cluster_units import ClusterUnits, count_cluster_units
from howfar.tables.comparison.design.digests import ColumnDigest
from howfar.tables.comparison.design.resemblance import find_resembling_column
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.comparison.design.time_blocks import TimeBlocks, summarize_times
from howfar.tables.comparison.design.time_candidates import TimeCandidate
from howfar.tables.comparison.design.unit_comparison import compare_units
from howfar.tables.comparison.grouping import GroupSamples
from howfar.tables.schema.name_hints import suggests_key
from howfar.tables.schema.plans import ColumnSchema

# Each candidate costs a pass over the rows.
_MAX_CANDIDATE_COUNT = 4
# A key is preferred to another column, unless that has less than this fraction of its units.
_KEY_PREFERENCE = 0.7


class Detection(NamedTuple):
    design: TableDesign
    cluster_comparison: ColumnComparison | None = None
    """The comparison of the cluster column at the level of units."""
    is_key: bool = False


def declare_times(samples: SampleSet, column: ColumnSchema) -> Detection:
    times = summarize_times(samples, column) if column.type in ("number", "datetime", "id") else None
    if times is None or not times.sizes.all():
        raise ValueError(
            f"time={column.name!r} must hold dates or numbers in every table; got the type {column.type}"
            f"{' without any' * (times is not None)}. See types= and date_order=."
        )
    return Detection(
        TableDesign(TimeBlocks.from_summary(column, times), is_detected=False, reason="as declared")
    )


def declare_clusters(
    samples: SampleSet, column: ColumnSchema, comparison: ColumnComparison | None
) -> Detection:
    """`comparison` is that of the column's rows, or None if it is not compared."""
    if column.type == "embedding":
        raise ValueError(f"cluster={column.name!r} holds embeddings, but it must hold the key of each unit.")
    units, keys = count_cluster_units(samples, column)
    for name, count in zip(samples.names, units.unit_counts, strict=True):
        if not count:
            raise ValueError(f"cluster={column.name!r} is missing in every row of {name}.")
    if comparison and not get_column_type(column).is_key:
        null_counts = np.round(np.multiply(comparison.result.missing, samples.row_counts))
        candidate = ClusterCandidate(
            column, suggests_key(column.name) and column.dtype != pl.String, null_counts
        )
        comparison = compare_units(samples.names, samples.row_counts, candidate, keys, is_declared=True)
    return Detection(TableDesign(units, is_detected=False, reason="as declared"), comparison)


def detect_design(
    samples: SampleSet,
    schemas: Mapping[str, ColumnSchema],
    clusters: Sequence[ClusterCandidate],
    times: Sequence[TimeCandidate],
    digests: Sequence[ColumnDigest],
    comparisons: Mapping[str, ColumnComparison],
    alpha: float,
) -> Detection:
    """Return a serial, a clustered or the independent design."""
    serial = None
    if isinstance(samples, GroupSamples) and (key := schemas[samples.key.column]).type == "datetime":
        times = [*times, TimeCandidate(TimeBlocks.from_summary(key, summarize_times(samples, key)), True)]
    for blocks, is_successive in sorted(
        times, key=lambda one: (not one.is_successive, -one.blocks.slot_count, one.blocks.column.name)
    )[:_MAX_CANDIDATE_COUNT]:
        if column := find_resembling_column(samples, blocks, digests):
            reason = (
                f"each {_get_sample_noun(samples)} has its own periods, and nearby rows are alike in {column}"
            )
            serial = Detection(TableDesign(blocks, reason=reason))
            # Clusters that lie within a period are part of the serial dependence.
            if is_successive:
                return serial
            break
    clustered = _detect_clusters(samples, clusters, digests, comparisons, alpha)
    if serial and clustered and isinstance(units := clustered.design.units, ClusterUnits):
        # A time can be an attribute of each unit, such as the date on which an account was opened.
        return clustered if clustered.is_key and sum(units.unit_counts) <= 2 * blocks.slot_count else serial
    return serial or clustered or Detection(TableDesign())


def _detect_clusters(
    samples: SampleSet,
    candidates: Sequence[ClusterCandidate],
    digests: Sequence[ColumnDigest],
    comparisons: Mapping[str, ColumnComparison],
    alpha: float,
) -> Detection | None:
    """Return the design of the coarsest candidate that does not differ at the level of units."""
    counted = [(candidate, *count_cluster_units(samples, candidate.column)) for candidate in candidates]
    counted.sort(
        key=lambda item: (
            sum(item[1].unit_counts) * (_KEY_PREFERENCE if item[0].is_key else 1),
            item[0].column.dtype != pl.String,
            item[0].column.name,
        )
    )
    for candidate, units, keys in counted[:_MAX_CANDIDATE_COUNT]:
        comparison = comparisons[candidate.column.name]
        if not get_column_type(candidate.column).is_key:
            comparison = compare_units(samples.names, samples.row_counts, candidate, keys, is_declared=False)
        if (comparison.result.p_value or 1) <= alpha / (len(comparisons) + 1):
            continue
        evidence = "it is a key"
        if not candidate.is_key:
            if not (column := find_resembling_column(samples, units, digests)):
                continue
            evidence = f"rows with one value are alike in {column}"
        reason = f"its values repeat within one {_get_sample_noun(samples)}, and {evidence}"
        return Detection(TableDesign(units, reason=reason), comparison, candidate.is_key)
    return None


def _get_sample_noun(samples: SampleSet) -> str:
    return "group" if isinstance(samples, GroupSamples) else "table"
