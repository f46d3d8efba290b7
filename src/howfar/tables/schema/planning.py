"""Plan every column from the tables' statistics, with the further passes that some columns need."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from howfar.tables.schema.conventions import FormatConventions, TableColumn
from howfar.tables.schema.datetime_plans import plan_datetimes
from howfar.tables.schema.keys import are_integer_keys, may_be_integer_keys
from howfar.tables.schema.number_plans import convert_to_key_plan, plan_numbers
from howfar.tables.schema.parsers import NumberParser
from howfar.tables.schema.plans import ColumnEvidence, ColumnPlan
from howfar.tables.schema.scanner import TableScanner, create_distinct_sketch
from howfar.tables.schema.string_plans import plan_mismatch, plan_strings
from howfar.tables.schema.tolerance import DistinctValues, ValueClusters
from howfar.tables.schema.value_kinds import infer_kind, validate_requested_kind
from howfar.tables.schema.vector_plans import plan_embeddings

_PLANNERS = {
    "numbers": plan_numbers,
    "dates": plan_datetimes,
    "mismatch": plan_mismatch,
    "embeddings": plan_embeddings,
}
# The distinct values that are kept for `tolerance=`: in all columns together, and at least in each.
_MAX_CLUSTERED_VALUE_COUNT, _MIN_CLUSTERED_VALUE_COUNT = 2**24, 2**14


def plan_columns(
    scanners: Sequence[TableScanner],
    requested_types: Mapping[str, str],
    tolerance: float | None,
    show_values: bool,
    names: Sequence[str],
) -> dict[str, ColumnPlan]:
    """Return the plan of each of the columns `names` of the scanned tables."""
    conventions = [
        FormatConventions.from_table(scanner.table, scanner.statistics.values()) for scanner in scanners
    ]
    statistics = {name: [scanner.statistics[name] for scanner in scanners] for name in names}
    kinds = {
        name: validate_requested_kind(name, requested_types[name], columns)
        if name in requested_types
        else infer_kind(name, columns)
        for name, columns in statistics.items()
    }
    for scanner in scanners:
        scanner.rescan_as_text([name for name, kind in kinds.items() if kind not in _PLANNERS])
    plans = {}
    for name, kind in kinds.items():
        tables = [
            TableColumn(scanner.statistics[name], own)
            for scanner, own in zip(scanners, conventions, strict=True)
        ]
        evidence = ColumnEvidence(name, tables, show_values)
        if kind in _PLANNERS:
            plans[name] = _PLANNERS[kind](evidence)
        else:
            plans[name] = plan_strings(
                evidence, "category" if kind == "labels" else requested_types.get(name)
            )

    candidates = {
        name: plan
        for name, plan in plans.items()
        if name not in requested_types
        and plan.schema.dtype.is_integer()
        and may_be_integer_keys(name, statistics[name], plan.ranges)
    }
    sketches_by_name = {
        name: tuple(scanner.integer_sketches[name] for scanner in scanners)
        for name in candidates
        if all(name in scanner.integer_sketches for scanner in scanners)
    }
    unsketched = {name: plan for name, plan in candidates.items() if name not in sketches_by_name}
    sketches_by_name |= _summarize_values(scanners, unsketched, create_distinct_sketch)
    for name, sketches in sketches_by_name.items():
        if are_integer_keys(name, statistics[name], plans[name].ranges, sketches):
            plans[name] = convert_to_key_plan(plans[name])
    return plans | _apply_tolerance(scanners, plans, tolerance) if tolerance else plans


def _apply_tolerance(
    scanners: Sequence[TableScanner], plans: Mapping[str, ColumnPlan], tolerance: float
) -> dict[str, ColumnPlan]:
    plans = {name: plan for name, plan in plans.items() if plan.schema.type == "number"}
    max_count = max(_MAX_CLUSTERED_VALUE_COUNT // max(len(plans), 4), _MIN_CLUSTERED_VALUE_COUNT)
    summaries = _summarize_values(scanners, plans, functools.partial(_collect_distinct_values, max_count))
    for name, tables in summaries.items():
        if clusters := ValueClusters.from_tables(tables, tolerance):
            plan = plans[name]
            parsers = [
                replace(parser, clusters=clusters)
                for parser in plan.parsers
                if isinstance(parser, NumberParser)
            ]
            note = f"numbers within a relative difference of {tolerance:g} were merged."
            plans[name] = replace(plan, parsers=parsers, storage_notes=[*plan.storage_notes, note])
    return dict(plans)


def _collect_distinct_values(max_count: int, values: pl.Series) -> DistinctValues:
    return DistinctValues.from_values(values.to_numpy(), max_count)


def _summarize_values(
    scanners: Sequence[TableScanner], plans: Mapping[str, ColumnPlan], summarize: Callable[[pl.Series], Any]
) -> dict[str, tuple[Any, ...]]:
    """Return, for each column, each table's summary of its parsed values. Summaries merge with `|`."""
    if not plans:
        return {}
    summaries = [
        scanner.reduce_chunks(
            {name: (name, plan.parsers[index]) for name, plan in plans.items()},
            lambda chunk: [summarize(column.drop_nulls()) for column in chunk],
            lambda first, second: list(map(operator.or_, first, second)),
        )
        for index, scanner in enumerate(scanners)
    ]
    return dict(zip(plans, zip(*summaries, strict=True), strict=True))
