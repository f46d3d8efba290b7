"""The plans for a column of strings, and for one whose tables hold different kinds of value."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from howfar.render.messages import format_count, format_quoted_list, quote_value
from howfar.tables.schema.keys import MIN_DISTINCT_COUNT, are_string_keys
from howfar.tables.schema.parsers import ColumnParser, KindLabelParser, StringParser, format_kind_label
from howfar.tables.schema.plans import ColumnEvidence, ColumnPlan, ColumnSchema
from howfar.tables.schema.statistics import TypeStatistics
from howfar.tables.schema.value_kinds import find_dominant_kind, find_main_unit
from howfar.tables.sources.parsing import strings


def plan_mismatch(evidence: ColumnEvidence) -> ColumnPlan:
    """Return the plan that makes a category of each table's kind of value, or of its unit."""
    kinds = [find_dominant_kind(column) or "words" for column in evidence.statistics]
    units = [find_main_unit(column) if set(kinds) == {"numbers"} else None for column in evidence.statistics]
    mismatch = ", ".join(
        f"{unit or kind} in {table.table_name}"
        for kind, unit, table in zip(kinds, units, evidence.tables, strict=True)
    )
    parsers: list[ColumnParser] = [
        StringParser()
        # Beside the one label of the other table, keys and free text would be quoted as categories.
        if kind == "words" and _infer_string_type(evidence.name, [column], False) == "category"
        else KindLabelParser(format_kind_label(kind.removesuffix("s"), unit))
        for kind, unit, column in zip(kinds, units, evidence.statistics, strict=True)
    ]
    schema = ColumnSchema(evidence.name, "category", pl.String(), mismatch=mismatch)
    return ColumnPlan(schema, parsers, [f"{evidence.name} holds {mismatch}."])


def plan_strings(evidence: ColumnEvidence, requested_type: str | None) -> ColumnPlan:
    """Return the plan for a key, a category or text. `evidence` must describe the values as text."""
    columns = evidence.statistics
    value_count = sum(column.value_count for column in columns)
    are_lists = sum(column.shape_counts["number_list"] for column in columns) >= 0.9 * value_count > 0
    type_name = requested_type or _infer_string_type(evidence.name, columns, are_lists)
    is_number_list = are_lists and type_name == "text" and not requested_type
    text_counts = [column.text_counts for column in columns if column.text_counts is not None]
    category_tokens: set[str] = set()
    replacements: dict[str, str] = {}
    if type_name == "category" and len(text_counts) == len(columns):
        null_tokens = [
            table.statistics.null_tokens - table.conventions.null_tokens for table in evidence.tables
        ]
        category_tokens = strings.find_category_tokens(text_counts, null_tokens)
        replacements = strings.find_canonical_labels(text_counts)
    parsers = [
        StringParser(
            "unnormalized" in column.flags,
            frozenset(column.null_tokens - category_tokens),
            {
                label: canonical
                for label, canonical in replacements.items()
                if label in (column.text_counts or ())
            },
            is_number_list,
        )
        for column in columns
    ]
    return ColumnPlan(
        ColumnSchema(evidence.name, type_name, pl.String(), is_number_list=is_number_list),
        parsers,
        _describe_strings(evidence, category_tokens, replacements),
        general_parser=StringParser(
            True, strings.NULL_TOKENS - category_tokens, replacements, is_number_list
        ),
    )


def _infer_string_type(name: str, columns: Sequence[TypeStatistics], are_lists: bool) -> str:
    if are_string_keys(name, columns):
        return "id"
    value_count = sum(column.value_count for column in columns)
    distinct_counts = [column.sketch.distinct_count for column in columns]
    word_count = sum(column.word_count for column in columns)
    has_many_values = max(distinct_counts) >= MIN_DISTINCT_COUNT
    is_varied = sum(distinct_counts) >= value_count / 2 and (has_many_values or word_count >= 4 * value_count)
    is_prose = (are_lists or word_count >= 4 * value_count) and sum(distinct_counts) >= 2000
    # As categories, values that are nearly all distinct could not differ.
    has_tokens = any(
        max(column.shape_counts.values(), default=0) > 0.05 * column.value_count for column in columns
    )
    return "text" if has_tokens and (is_varied or is_prose) else "category"


def _describe_strings(
    evidence: ColumnEvidence, category_tokens: Collection[str], replacements: Mapping[str, str]
) -> list[str]:
    name, notes = evidence.name, []
    if category_tokens:
        token = min(category_tokens)
        notes.append(f"{name}: {token!r} was read as a category; missing={[token]!r} makes it missing.")
    if merged := sorted(label for label in replacements if not strings.is_boolean_token(label)):
        if quotable := evidence.select_quotable(merged):
            others = f", and likewise {format_quoted_list(quotable[1:], 3)}" if quotable[1:] else ""
            label, canonical = quote_value(quotable[0]), quote_value(replacements[quotable[0]])
            notes.append(f"{name}: {label} was read as {canonical}{others}.")
        if hidden_count := len(merged) - len(quotable):
            notes.append(
                f"{name}: {format_count(hidden_count, 'value')} matched another apart from case or format."
            )
    format_counts = [(table.table_name, table.statistics.format_counts) for table in evidence.tables]
    padded = [table_name for table_name, counts in format_counts if counts["code"] > 0.05 * counts.total()]
    unpadded = [
        table_name for table_name, counts in format_counts if not counts["code"] and counts["integer"]
    ]
    if padded and unpadded:
        notes.append(
            f"{name}: codes in {padded[0]} have leading zeros, and none in {unpadded[0]} do; "
            f"types={ {name: 'number'}!r} disregards the zeros."
        )
    return notes
