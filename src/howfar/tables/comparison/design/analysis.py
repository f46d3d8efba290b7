"""`DesignAnalysis`: finds the design while the columns are summarized, then revises their comparisons.

Most tables have independent rows, so the modules of other designs are imported only when needed.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.accumulators.summaries import ColumnSummary
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.comparison.columns import ColumnComparison, compare_column
from howfar.tables.comparison.design.cluster_candidates import ClusterCandidate, find_cluster_candidate
from howfar.tables.comparison.design.digests import ColumnDigest
from howfar.tables.comparison.design.options import DesignOptions
from howfar.tables.comparison.design.table_design import GATE_NOTE, TableDesign
from howfar.tables.comparison.design.time_candidates import TimeCandidate, find_time_candidate
from howfar.tables.comparison.group_thresholds import LowerBoundFunction, check_column_groups
from howfar.tables.comparison.grouping import GroupSamples
from howfar.tables.comparison.thresholds import FailureThresholds
from howfar.tables.schema.plans import ColumnSchema


class DesignResult(NamedTuple):
    """The comparisons of all columns under one design."""

    design: TableDesign
    comparisons: list[ColumnComparison]
    group_failures: dict[str, list[str]]
    """For more than two groups, the failures of each column, which apply if it is significant."""


class DesignAnalysis:
    """Call `compare_summary` for each column, and then `apply_design`."""

    def __init__(
        self,
        samples: SampleSet,
        options: DesignOptions,
        schemas: Sequence[ColumnSchema],
        thresholds: FailureThresholds,
        alpha: float,
        show_values: bool,
    ) -> None:
        """`schemas` include the declared columns and the one that forms the groups."""
        self._samples, self._options, self._schemas = samples, options, {one.name: one for one in schemas}
        self._thresholds, self._alpha, self._show_values = thresholds, alpha, show_values
        self._weighting = None
        if options.weights is not None:
            from howfar.tables.comparison.design.weighted_summaries import create_weighting

            self._weighting = create_weighting(samples, options.weights)
        self._digests: dict[str, ColumnDigest] = {}
        self._clusters: list[ClusterCandidate] = []
        self._times: list[TimeCandidate] = []
        self._group_failures: dict[str, list[str]] = {}

    def compare_summary(self, summary: ColumnSummary) -> ColumnComparison:
        """Compare a column as independent rows, and keep what a design needs of its summary."""
        name = summary.column.name
        if name == self._options.time and not summary.column.is_requested:
            summary = replace(summary, values_counted=False)
        if not self._options.is_declared:
            self._clusters.extend(filter(None, [find_cluster_candidate(summary)]))
            self._times.extend(filter(None, [find_time_candidate(summary)]))
        if self._weighting:
            self._weighting.add_summary(summary)
        self._digests[name] = ColumnDigest.from_summary(summary)
        comparison = compare_column(self._samples.names, summary, self._show_values)
        compute_lower_bound = functools.partial(get_column_type(summary.column).compute_lower_bound, summary)
        self._group_failures[name] = self._check_groups(comparison, compute_lower_bound)
        return comparison

    def _check_groups(
        self, comparison: ColumnComparison, compute_lower_bound: LowerBoundFunction
    ) -> list[str]:
        names, result = self._samples.names, comparison.result
        threshold = self._thresholds.get_column_threshold(result.name)
        if len(names) == 2 or threshold is None or (result.p_value or 1) > self._alpha:
            return []
        return check_column_groups(names, compute_lower_bound, result, threshold)

    def apply_design(self, comparisons: list[ColumnComparison]) -> tuple[DesignResult, DesignResult | None]:
        """Return the result for the verdict, and the one for the thresholds if that is another.

        On time-ordered rows the thresholds apply to the rows as they are. A fault in a few periods
        inflates the variation between periods, and must not pass for that reason.
        """
        by_name = {comparison.result.name: comparison for comparison in comparisons}
        design, cluster_comparison = self._resolve_design(by_name)
        if self._weighting:
            design = replace(design, weights=self._weighting.weights)
            for summary, fields in self._weighting.weight_summaries():
                self._digests[summary.column.name] = ColumnDigest.from_summary(summary)
                result, distances = compare_column(self._samples.names, summary, self._show_values)
                by_name[result.name] = ColumnComparison(replace(result, **fields), distances)
        if cluster_comparison:
            name = cluster_comparison.result.name
            by_name[name] = cluster_comparison
            del self._digests[name]
        gate = None
        if design.is_serial and self._thresholds.has_thresholds:
            gate = self._revise_comparisons(design.drop_dependence(), by_name)
            gate = gate._replace(design=replace(gate.design, notes=(GATE_NOTE,)))
        return self._revise_comparisons(design, by_name), gate

    def _resolve_design(
        self, comparisons: dict[str, ColumnComparison]
    ) -> tuple[TableDesign, ColumnComparison | None]:
        """Return the design without weights, and the comparison of its cluster column by units."""
        samples, options, schemas = self._samples, self._options, self._schemas
        if options.independent:
            return TableDesign(is_detected=False, reason="as declared"), None
        is_grouped_by_time = (
            isinstance(samples, GroupSamples) and schemas[samples.key.column].type == "datetime"
        )
        if not (options.is_declared or self._clusters or self._times or is_grouped_by_time):
            return TableDesign(), None
        from howfar.tables.comparison.design import detection

        if options.time is not None:
            return detection.declare_times(samples, schemas[options.time])[:2]
        if options.cluster is not None:
            return detection.declare_clusters(
                samples, schemas[options.cluster], comparisons.get(options.cluster)
            )[:2]
        digests = [self._digests[name] for name in comparisons]
        return detection.detect_design(
            samples, schemas, self._clusters, self._times, digests, comparisons, self._alpha
        )[:2]

    def _revise_comparisons(
        self, design: TableDesign, comparisons: dict[str, ColumnComparison]
    ) -> DesignResult:
        if design.is_independent:
            return DesignResult(design, list(comparisons.values()), self._group_failures)
        from howfar.tables.comparison.design.revision import revise_comparisons

        digests = [self._digests[name] for name in comparisons if name in self._digests]
        return DesignResult(
            *revise_comparisons(self._samples, design, comparisons, digests, self._alpha, self._check_groups)
        )
