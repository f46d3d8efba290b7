"""Builds a report from the column results: runs the joint test, and applies the verdict and thresholds."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.fork_safety import make_fork_safe
from howfar.render.messages import format_name_list
from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.accumulators.sampling import sort_column_names
from howfar.tables.comparison.columns import ColumnComparison, ColumnResult
from howfar.tables.comparison.design.analysis import DesignResult
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.comparison.grouping import GroupSamples
from howfar.tables.comparison.multivariate.row_summary import RowSummary
from howfar.tables.comparison.report import GroupReport, Report
from howfar.tables.comparison.thresholds import FailureThresholds, check_threshold
from howfar.tables.comparison.verdict import Verdict, compute_verdict, find_separating_columns
from howfar.tables.schema.fitted_parsers import FittedParsers
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables
from howfar.tables.sources.opening import open_table
from howfar.tables.sources.options import ReadOptions


@dataclass(frozen=True)
class ComparisonContext:
    """The state of a comparison after the tests of single columns."""

    samples: SampleSet
    typed: TypedTables
    read_options: ReadOptions
    comparisons: Sequence[ColumnComparison]
    ignored: tuple[str, ...]
    inputs: tuple[str, ...]
    thresholds: FailureThresholds
    alpha: float
    seed: int
    show_values: bool
    row_summary: RowSummary | None
    """None if `joint=False`."""
    design: TableDesign

    @functools.cached_property
    def columns(self) -> list[ColumnResult]:
        return [comparison.result for comparison in self.comparisons]

    @functools.cached_property
    def separating(self) -> tuple[str, ...]:
        return find_separating_columns(self.columns, self.alpha)

    @functools.cached_property
    def joint_columns(self) -> list[ColumnSchema]:
        """The columns of whole rows. A separating column would mask every other difference."""
        names = {column.name for column in self.columns if column.values_counted} - set(self.separating)
        schemas = {schema.name: schema for schema in self.typed.columns}
        return [schemas[name] for name in sort_column_names(names)]

    def sample_rows(self) -> list[pl.DataFrame]:
        """Return the rows of each sample for the joint test, or no samples if it does not run.

        `design.create_row_design` accepts the result.
        """
        if not (self.row_summary and self.joint_columns):
            return []
        # The modules of the joint test are slow to import, and `joint=False` does not need them.
        from howfar.tables.comparison.multivariate.joint_test import get_max_sample_size

        return self.row_summary.sample_rows(
            self.joint_columns,
            2 * get_max_sample_size(self.joint_columns),
            self.seed,
            self.design.column_names,
        )


def build_report(context: ComparisonContext, group_failures: Mapping[str, list[str]]) -> Report:
    """Build the report on two tables, or on any number of groups."""
    if isinstance(context.samples, GroupSamples) and len(context.samples.names) > 2:
        return build_group_report(context, context.samples, group_failures)
    return build_pair_report(context)


def build_gated_report(context: ComparisonContext, gate: DesignResult) -> Report:
    """Build the report of `context`, but with the failures that the comparisons of `gate` give."""
    row_summary = None if context.thresholds.overall is None else context.row_summary
    gate_context = replace(context, comparisons=gate.comparisons, design=gate.design, row_summary=row_summary)
    gated = build_report(gate_context, gate.group_failures)
    report = build_report(replace(context, thresholds=FailureThresholds(None, {})), {})
    return replace(report, failures=gated.failures, notes=tuple(dict.fromkeys(report.notes + gated.notes)))


def build_pair_report(context: ComparisonContext) -> Report:
    """Build the report on two tables, or on two groups."""
    joint_test = joint = None
    rules: tuple[Any, ...] = ()
    if frames := context.sample_rows():
        from howfar.tables.comparison.multivariate.binned_features import PooledRows
        from howfar.tables.comparison.multivariate.joint_test import compare_rows
        from howfar.tables.comparison.multivariate.rules import find_rules

        pooled = PooledRows(frames[0], frames[1], context.joint_columns, context.show_values)
        joint_test = compare_rows(pooled, context.alpha, context.seed, context.design)
    verdict = compute_verdict(context.columns, joint_test.p_value if joint_test else None, context.alpha)
    significant = {column.name: column for column in verdict.columns if column.different}
    if joint_test:
        joint = joint_test.to_dict(verdict.is_joint_different) | {"p_adjusted": verdict.joint_p_adjusted}
        changed = [column.name for column in context.joint_columns if column.name in significant]
        if changed or verdict.is_joint_different:
            parsers = context.typed.parsers.select_columns(column.name for column in context.joint_columns)
            parse_frame = functools.partial(_parse_frame, parsers, context.read_options)
            rules = find_rules(
                pooled,
                context.alpha,
                context.seed,
                [*changed, *joint_test.columns],
                parse_frame,
                context.design.create_row_design(frames),
            )

    names, thresholds = context.samples.names, context.thresholds
    only_in_a, only_in_b = context.typed.only_in if len(context.typed.tables) == 2 else ((), ())
    failures = thresholds.check_unmatched_columns(only_in_a, names[0])
    failures += thresholds.check_unmatched_columns(only_in_b, names[1])
    scope = f" between groups {names[0]} and {names[1]}" if isinstance(context.samples, GroupSamples) else ""
    for name, column in significant.items():
        failures += check_threshold(
            f"column {name} differs{scope}", column.low, thresholds.get_column_threshold(name)
        )
    if joint_test and verdict.is_joint_different:
        upper_bounds = {name: column.high or 0 for name, column in significant.items()}
        failures += check_threshold(
            f"whole rows differ{scope}", joint_test.low, thresholds.compute_joint_threshold(upper_bounds)
        )
    a, b = _describe_samples(context.samples)
    shared_rows = context.row_summary.count_shared_rows() if context.row_summary else None
    copy = None
    if frames and shared_rows and len(context.typed.tables) == 2:
        from howfar.tables.comparison.synthetic.copies import find_exact_copy, find_near_copy

        copy = find_exact_copy(shared_rows, b["rows"]) or find_near_copy(
            pooled.a, pooled.b, pooled.features, a["rows"]
        )
    return Report(
        a=a,
        b=b,
        only_in_a=only_in_a,
        only_in_b=only_in_b,
        joint=joint,
        where=rules,
        duplicate_counts=context.row_summary.count_duplicate_rows() if context.row_summary else (),
        shared_rows=shared_rows,
        copy=copy,
        **_get_common_fields(context, verdict, failures),
    )


def build_group_report(
    context: ComparisonContext, groups: GroupSamples, column_failures: Mapping[str, list[str]]
) -> GroupReport:
    """Build the report on more than two groups. `column_failures` apply to the significant columns."""
    classifier = None
    if frames := context.sample_rows():
        from howfar.tables.comparison.multivariate.joint_test import compare_groups

        classifier = compare_groups(frames, context.joint_columns, context.seed, context.design)
    verdict = compute_verdict(context.columns, classifier["p_value"] if classifier else None, context.alpha)
    significant = [column.name for column in verdict.columns if column.different]
    failures = [failure for name in significant for failure in column_failures.get(name, ())]
    if classifier:
        classifier |= {"different": verdict.is_joint_different, "p_adjusted": verdict.joint_p_adjusted}
        classifier["columns"] *= verdict.is_joint_different
        # A column's interval is a mean over pairs, so it does not bound the distance of one group.
        threshold = context.thresholds.compute_joint_threshold(dict.fromkeys(significant, 1.0))
        if threshold is not None and len(context.joint_columns) > 1:
            from howfar.tables.comparison.multivariate.joint_test import check_joint_groups

            failures += check_joint_groups(
                groups.names,
                frames,
                context.joint_columns,
                threshold,
                context.alpha,
                context.seed,
                context.design,
            )
    distances, source_columns = _compute_group_distances(context, set(significant))
    from_first = [
        {"name": name, "hellinger": distance, "column": column}
        for name, distance, column in zip(groups.names, distances[0], source_columns[0], strict=True)
    ]
    return GroupReport(
        table={"name": context.typed.tables[0].name, "rows": sum(groups.row_counts)},
        by=groups.key.column,
        period=groups.key.period,
        groups=_describe_samples(groups),
        distances=distances,
        from_first=from_first if groups.key.period else None,
        classifier=classifier,
        **_get_common_fields(context, verdict, failures),
    )


@make_fork_safe
def _parse_frame(
    parsers: FittedParsers, read_options: ReadOptions, frame: Any, names: Sequence[str]
) -> pl.DataFrame:
    return parsers.parse_table(open_table(frame, read_options, "the frame"), names)


def _describe_samples(samples: SampleSet) -> tuple[dict[str, Any], ...]:
    return tuple(
        {"name": name, "rows": count} for name, count in zip(samples.names, samples.row_counts, strict=True)
    )


def _get_common_fields(context: ComparisonContext, verdict: Verdict, failures: list[str]) -> dict[str, Any]:
    if not failures:
        context.thresholds.validate_coverage(verdict.columns)
    caveats = [] if failures else context.thresholds.describe_inconclusive(verdict.columns)
    return {
        "different": verdict.is_different,
        "p_value": verdict.p_value,
        "alpha": context.alpha,
        "columns": verdict.columns,
        "separating": context.separating,
        "ignored": context.ignored,
        "inputs": context.inputs,
        "failures": tuple(failures),
        "design": context.design.to_dict(),
        "notes": (*caveats, *_generate_notes(context)),
    }


def _generate_notes(context: ComparisonContext) -> Iterator[str]:
    yield from context.design.notes
    yield from context.typed.notes
    columns = context.columns
    if not any(column.values_counted for column in columns):
        yield "Every column is a key or an advancing time. List one in columns= to compare its values."
    if ks_errors := [column.error["ks"] or 0 for column in columns if column.error]:
        yield (
            f"Close values were rounded together to fit in memory. KS and the ranks of quantiles are within "
            f'{max(ks_errors):.2g}; "error" in the JSON bounds KS and Wasserstein for each column.'
        )
    redacted = [column.name for column in columns if column.redacted_count]
    if isinstance(context.samples, GroupSamples) and context.samples.has_redacted_names:
        redacted.append(context.samples.key.column)
    if redacted:
        yield (
            f"Some values of {format_name_list(sort_column_names(redacted))} could identify a person, so "
            "they are counted but not quoted; show_values=True quotes them."
        )
    unmatched = [name for names in context.typed.only_in for name in names]
    yield from context.thresholds.describe_unused([*(column.name for column in columns), *unmatched])


def _compute_group_distances(
    context: ComparisonContext, significant: set[str]
) -> tuple[list[list[float]], list[list[str | None]]]:
    """For each pair of groups, return the distance in the column of largest lower bound, and that column."""
    group_count = len(context.samples.row_counts)
    usable = {column.name for column in context.joint_columns} or set(context.separating)
    # The maximum over many columns of pure noise would look like a difference.
    selected = (significant - set(context.separating)) or usable
    comparisons = [comparison for comparison in context.comparisons if comparison.result.name in selected]
    if not comparisons:
        return np.zeros((group_count, group_count)).tolist(), [[None] * group_count] * group_count
    estimates, lower_bounds = np.stack([comparison.distances for comparison in comparisons], axis=1)
    best_indices = np.lexsort([estimates, lower_bounds], axis=0)[-1]
    distances = np.take_along_axis(estimates, best_indices[None], axis=0)[0]
    names = np.array([*(comparison.result.name for comparison in comparisons), None], dtype=object)
    is_significant = (lower_bounds.max(axis=0) > 0) & (selected <= significant)
    return distances.tolist(), names[np.where(is_significant, best_indices, -1)].tolist()
