"""The plan for a column of numbers."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from howfar.tables.schema.conventions import infer_decimal_mark
from howfar.tables.schema.name_hints import suggests_key
from howfar.tables.schema.parsers import IntegerKeyParser, NumberParser
from howfar.tables.schema.plans import ColumnEvidence, ColumnPlan, ColumnSchema, create_unparsable_name
from howfar.tables.schema.rounding import Rounding
from howfar.tables.schema.statistics import TypeStatistics, ValueRange
from howfar.tables.schema.storage_grids import StoredNumbers, infer_roundings
from howfar.tables.schema.units import infer_divisors, infer_duration_rounding, is_duration
from howfar.tables.schema.value_kinds import count_numbers, find_pooled_unit

_MAX_EXACT_INTEGERS = {16: 2**11, 32: 2**24, None: 2**53}


def plan_numbers(evidence: ColumnEvidence) -> ColumnPlan:
    """Return the plan that gives all tables' numbers one dtype, unit and precision."""
    name, columns = evidence.name, evidence.statistics
    marks = [infer_decimal_mark(name, table) for table in evidence.tables]
    ranges = [column.get_range(mark) for column, mark in zip(columns, marks, strict=True)]
    unit = find_pooled_unit(columns)
    unparsable_counts = [column.value_count - count_numbers(column, unit) for column in columns]
    notes = [
        note
        for table, count in zip(evidence.tables, unparsable_counts, strict=True)
        for note in evidence.describe_unparsable(table, "numbers", count, is_key=suggests_key(name))
    ]
    divisors = infer_divisors(evidence, ranges, notes)
    is_scaled = set(divisors) != {1}
    dtype = pl.Float64() if is_scaled else _select_dtype(columns, ranges)
    roundings: list[Rounding] = []
    storage_notes: list[str] = []
    has_durations = any(map(is_duration, columns))
    if has_durations and (rounding := infer_duration_rounding(evidence, ranges, divisors)):
        roundings, storage_notes = (
            [rounding],
            ["cut to milliseconds, since one table stores no finer durations."],
        )
    elif is_scaled:
        # 12.3 / 100 is not the float nearest to 0.123.
        roundings = [Rounding("digits", 15)]
    elif dtype == pl.Float64 and all(map(_has_integers, columns, ranges)):
        notes.append(f"{name} holds integers beyond 64 bits, which were rounded to 16 digits.")
    elif dtype == pl.Float64:
        roundings, storage_notes = infer_roundings(
            [
                StoredNumbers(table.table_name, own, _get_dtype_bits(table.statistics))
                for table, own in zip(evidence.tables, ranges, strict=True)
                if own.low <= own.high
            ]
        )
        notes += _describe_versions(evidence)
    parsers = []
    for column, own, mark, divisor in zip(columns, ranges, marks, divisors, strict=True):
        is_exact = divisor == 1 and _has_integers(column, own) and own.is_within(-(2**53), 2**53)
        parsers.append(NumberParser(dtype, mark, unit, divisor, () if is_exact else tuple(roundings)))
    schema = ColumnSchema(
        name,
        "number",
        dtype,
        unit="seconds" if has_durations else None,
        unparsable_name=create_unparsable_name(name) if any(unparsable_counts) else None,
    )
    return ColumnPlan(schema, parsers, notes, storage_notes, ranges)


def convert_to_key_plan(plan: ColumnPlan) -> ColumnPlan:
    """Return the plan for integers that turned out to be a key."""
    parsers = [IntegerKeyParser(parser, plan.schema.unparsable_name is not None) for parser in plan.parsers]
    return ColumnPlan(ColumnSchema(plan.schema.name, "id", pl.String()), parsers)


def _has_integers(column: TypeStatistics, value_range: ValueRange) -> bool:
    return column.has_integer_format and value_range.is_integer


def _get_dtype_bits(column: TypeStatistics) -> int | None:
    return next((bits for bits in (16, 32) if f"float{bits}" in column.flags and column.value_count), None)


def _select_dtype(columns: Sequence[TypeStatistics], ranges: Sequence[ValueRange]) -> pl.DataType:
    low, high = min(own.low for own in ranges), max(own.high for own in ranges)
    if not all(own.is_integer for own in ranges):
        return pl.Float64()
    if all(column.has_integer_format for column in columns):
        if low >= 0 and 2**63 <= high < 2**64:
            return pl.UInt64()
        return pl.Int64() if low >= -(2**63) and high < 2**63 else pl.Float64()
    # Past its exact integers, a narrow float and the text that was written for it are different integers.
    are_floats = not any(column.value_count and column.has_integer_format for column in columns)
    limit = min(_MAX_EXACT_INTEGERS[_get_dtype_bits(column) if are_floats else None] for column in columns)
    return pl.Int64() if max(-low, high) <= limit else pl.Float64()


def _describe_versions(evidence: ColumnEvidence) -> list[str]:
    """Return a note if a decimal number is written in two ways, as the versions 3.1 and 3.10 are."""
    if any(column.version_texts is None for column in evidence.statistics):
        return []
    tables_by_text = defaultdict(list)
    for table in evidence.tables:
        for text in table.statistics.version_texts or ():
            tables_by_text[text].append(table.table_name)
    for text in sorted(tables_by_text):
        if (padded := f"{text}0") in tables_by_text and not float(text).is_integer():
            first, second = (f"{one!r} in {' and '.join(tables_by_text[one])}" for one in (text, padded))
            return [
                f"{evidence.name}: the spelling changes from {first} to {second}; both are the same number."
            ]
    return []
