"""The plan for a column of dates or times."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from howfar.tables.schema.conventions import infer_date_order, infer_first_year
from howfar.tables.schema.encoded_times import find_time_encoding, has_only_placeholders
from howfar.tables.schema.number_plans import plan_numbers
from howfar.tables.schema.parsers import DatetimeParser
from howfar.tables.schema.plans import ColumnEvidence, ColumnPlan, ColumnSchema, create_unparsable_name
from howfar.tables.schema.statistics import TypeStatistics
from howfar.tables.schema.value_kinds import find_dominant_kind
from howfar.tables.sources.parsing import dates

_NANOSECOND_RANGE = (-9.2e9, 9.2e9)
_RESOLUTIONS = {3: ("1ms", "milliseconds"), 6: ("1us", "microseconds")}


def plan_datetimes(evidence: ColumnEvidence) -> ColumnPlan:
    """Return the plan that gives all tables' times in UTC, at one resolution."""
    name, columns = evidence.name, evidence.statistics
    encodings = _find_encodings(columns)
    is_fine = any(column.second_decimals == 9 for column in columns) or dates.TIME_ENCODINGS[-1] in encodings
    fits = all(column.get_range("dates").is_within(*_NANOSECOND_RANGE) for column in columns)
    time_unit: dates.TimeUnit = "ns" if is_fine and fits else "us"
    notes: list[str] = []
    first_year = infer_first_year(name, evidence.tables, notes)
    number_tables = [table for table, encoding in zip(evidence.tables, encodings, strict=True) if encoding]
    parsers, has_unparsable_values = [], False
    if number_tables:
        number_plan = plan_numbers(replace(evidence, tables=number_tables))
        number_parsers = iter(number_plan.parsers)
        notes += [*number_plan.notes, *(f"{name}: {note}" for note in number_plan.storage_notes)]
        has_unparsable_values = number_plan.schema.unparsable_name is not None
    for table, encoding in zip(evidence.tables, encodings, strict=True):
        if encoding:
            parsers.append(DatetimeParser(time_unit, encoding=encoding, number_parser=next(number_parsers)))
            notes.append(f"{name}: the numbers in {table.table_name} were read as {encoding.description}.")
            has_unparsable_values |= bool(encoding.digit_format) and "non_date" in table.statistics.flags
        else:
            parsers.append(
                DatetimeParser(time_unit, infer_date_order(name, table, evidence.tables, notes), first_year)
            )
            unparsable_count = table.statistics.value_count - table.statistics.count_formats(dates.FORMATS)
            notes += evidence.describe_unparsable(table, "dates", unparsable_count)
            has_unparsable_values |= unparsable_count > 0
    if {"zoned", "unzoned"} <= set().union(*(column.flags for column in columns)):
        notes.append(f"{name}: only some times have a time zone; the others were taken to be in UTC.")
    storage_notes = []
    if (decimals := _find_storage_decimals(columns, encodings)) in _RESOLUTIONS:
        resolution, unit_name = _RESOLUTIONS[decimals]
        is_rounded = any(table.conventions.rounds_times for table in evidence.tables)
        parsers = [replace(parser, resolution=resolution, is_rounded=is_rounded) for parser in parsers]
        action = "rounded" if is_rounded else "truncated"
        storage_notes.append(f"{action} to {unit_name}, since one table stores no finer times.")
    unparsable_name = create_unparsable_name(name) if has_unparsable_values else None
    schema = ColumnSchema(name, "datetime", pl.Datetime(time_unit, "UTC"), unparsable_name=unparsable_name)
    return ColumnPlan(schema, parsers, notes, storage_notes)


def _find_encodings(columns: Sequence[TypeStatistics]) -> list[dates.TimeEncoding | None]:
    """Return each table's time encoding, if any. A table of placeholders follows the others."""
    are_numbers = [column.value_count > 0 and find_dominant_kind(column) == "numbers" for column in columns]
    encodings = [
        find_time_encoding(column) if is_number else None
        for column, is_number in zip(columns, are_numbers, strict=True)
    ]
    shared_encoding = next(filter(None, encodings), None)
    return [
        shared_encoding if is_number and has_only_placeholders(column) else encoding
        for column, is_number, encoding in zip(columns, are_numbers, encodings, strict=True)
    ]


def _find_storage_decimals(
    columns: Sequence[TypeStatistics], encodings: Sequence[dates.TimeEncoding | None]
) -> int:
    """Return the decimals of the table with the coarsest times, or 0 if all agree or it would matter."""
    decimals = {
        len(str(encoding.ticks_per_second or 1000)) - 1 if encoding else column.second_decimals
        for column, encoding in zip(columns, encodings, strict=True)
        if column.value_count
    }
    spread = max(column.get_range("dates").width for column in columns)
    return min(decimals) if len(decimals) > 1 and 10.0 ** -min(decimals) <= 1e-3 * spread else 0
