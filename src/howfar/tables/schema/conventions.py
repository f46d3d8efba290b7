"""The decimal mark, the order of day and month and the century, where a column's values leave them open."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from howfar.render.messages import quote_value
from howfar.tables.schema.statistics import TypeStatistics, merge_all
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.parsing import dates, numbers
from howfar.tables.sources.table import SourceTable

_FIRST_FIELD = {"dmy": "day", "mdy": "month"}


@dataclass(frozen=True)
class FormatConventions:
    """How a table was saved, as far as all its columns together show it."""

    table_name: str
    options: ReadOptions
    separator: str | None
    rounds_times: bool
    decimal_marks: frozenset[str]
    date_orders: frozenset[str]
    null_tokens: frozenset[str]
    """The tokens that occur among numbers and dates, where they cannot be categories."""

    @classmethod
    def from_table(cls, table: SourceTable, columns: Iterable[TypeStatistics]) -> "FormatConventions":
        """Infer the conventions of `table` from the statistics of its `columns`."""
        marks, orders, null_tokens = set(), set(), set(table.parts[0].null_tokens)
        for column in columns:
            if 2 * column.count_formats(numbers.FORMATS + dates.FORMATS) > column.value_count:
                marks.add(_find_evident_mark(column))
                orders |= _find_evident_orders(column)
                null_tokens |= column.null_tokens
        evident = frozenset(filter(None, marks)), frozenset(orders), frozenset(null_tokens)
        return cls(table.name, table.options, table.parts[0].separator, table.parts[0].rounds_times, *evident)


@dataclass(frozen=True)
class TableColumn:
    """One column of one table."""

    statistics: TypeStatistics
    conventions: FormatConventions

    @property
    def table_name(self) -> str:
        return self.conventions.table_name


def _find_evident_mark(column: TypeStatistics) -> str | None:
    point_count, comma_count = column.format_counts["point"], column.format_counts["comma"]
    return "," if comma_count > point_count else "." if point_count else None


def _find_evident_orders(column: TypeStatistics) -> set[str]:
    return {order for order in _FIRST_FIELD if column.format_counts[order]}


def infer_decimal_mark(name: str, column: TableColumn) -> str:
    """Return the decimal mark with which to parse 1.234 and 1,234, or raise ValueError if it is ambiguous."""
    statistics, table = column.statistics, column.conventions
    point_count, comma_count = statistics.format_counts["point?"], statistics.format_counts["comma?"]
    if mark := _find_evident_mark(statistics):
        return mark
    if not point_count and not comma_count:
        return "."
    # In a frame, the float columns say nothing about the format of the text columns.
    if len(table.decimal_marks) == 1 and (table.separator is not None or not table.options.decimal):
        return next(iter(table.decimal_marks))
    if table.options.decimal:
        return table.options.decimal
    # Decimal commas imply another separator, and thousands points imply some smaller numbers without them.
    has_bare_integers = statistics.format_counts["integer"] > 0
    if "," not in table.decimal_marks and (
        table.separator in (",", None)
        or (table.separator != ";" and not comma_count and not has_bare_integers)
    ):
        return "."
    example = statistics.examples["comma?" if comma_count else "point?"][0]
    raise ValueError(
        f"{table.table_name}, column {name!r}: {quote_value(example)} could have decimals or thousands. "
        "Give the decimal mark with decimal='.' or decimal=','"
    )


def infer_date_order(name: str, column: TableColumn, columns: Sequence[TableColumn], notes: list[str]) -> str:
    """Return the order in which to parse 01/02/2024, or raise ValueError. Assumptions go to `notes`."""
    statistics, table = column.statistics, column.conventions
    if not statistics.format_counts["dmy?"]:
        return "dmy"
    own_orders = _find_evident_orders(statistics)
    for orders in (own_orders, table.date_orders):
        if len(orders) == 1:
            return next(iter(orders))
    if table.options.date_order:
        return table.options.date_order
    if not own_orders and "dotted" in statistics.flags:
        return "dmy"
    tables_by_order = {
        order: other.table_name for other in columns for order in _find_evident_orders(other.statistics)
    }
    if len(tables_by_order) == 1 and not table.date_orders:
        [(order, other_name)] = tables_by_order.items()
        notes.append(
            f"{name}: ambiguous dates in {table.table_name} were read with the {_FIRST_FIELD[order]} first, "
            f"as in {other_name}; date_order= changes that."
        )
        return order
    if not any(other.conventions.date_orders for other in columns) and (
        neutral_order := _find_neutral_order([other.statistics for other in columns])
    ):
        notes.append(
            f"{name}: the dates could have the day or the month first, which does not affect how the tables "
            f"line up. They were read with the {_FIRST_FIELD[neutral_order]} first; date_order= changes that."
        )
        return neutral_order
    mixed = ", and other rows are written both ways" if own_orders else ""
    example = quote_value(statistics.examples["dmy?"][0])
    raise ValueError(
        f"{table.table_name}, column {name!r}: {example} could have the day or the month first{mixed}. "
        "Say which with date_order='dmy' or date_order='mdy'; if it is no date, "
        f"give types={ {name: 'category'}!r}."
    )


def _find_neutral_order(columns: Sequence[TypeStatistics]) -> str | None:
    """Return the likelier order, if all tables' dates are ambiguous and both orders give the same verdict.

    They do if both orders sort the dates alike, if all tables hold the same dates, or if no year is shared.
    """
    tables = []
    for column in filter(lambda column: column.value_count, columns):
        if column.text_counts is None or "parsed" in column.flags:
            return None
        fields = dates.extract_fields(pl.Series(list(column.text_counts), dtype=pl.String)).drop_nulls(
            "format"
        )
        if fields["dmy"].has_nulls() or fields["mdy"].has_nulls():
            return None
        tables.append(fields.select("dmy", "mdy").unique().sort("dmy"))
    pooled = pl.concat(tables).unique().sort("dmy")
    years = [set(table["dmy"].dt.year()) for table in tables]
    is_neutral = pooled["mdy"].is_sorted() or (
        len(tables) > 1
        and (
            all(table.equals(pooled) for table in tables) or sum(map(len, years)) == len(set().union(*years))
        )
    )
    if not is_neutral or (len(tables) == 1 and len(years[0]) == 1):
        return None
    # Under the wrong order, the first days of the months are twelve days of January and a long gap.
    days = {order: np.sort(pooled[order].to_physical().to_numpy()) for order in _FIRST_FIELD}
    return min(days, key=lambda order: np.diff(days[order]).max(initial=0))


def infer_first_year(name: str, columns: Sequence[TableColumn], notes: list[str]) -> int:
    """Return the first of the hundred years that two-digit years denote. Assumptions go to `notes`.

    The default window moves to cover the four-digit years of the other tables.
    """
    abbreviated = [column.table_name for column in columns if "short_year" in column.statistics.flags]
    ranges = [
        column.statistics.get_range("dates")
        for column in columns
        if "short_year" not in column.statistics.flags
    ]
    if not abbreviated:
        return dates.DEFAULT_FIRST_YEAR
    first_year = dates.DEFAULT_FIRST_YEAR
    if ranges and (reference := merge_all(ranges)).width >= 0:
        low, high = (_get_year(seconds) for seconds in (reference.low, reference.high))
        # The earliest date may be a placeholder such as 1900-01-01, so the latest is kept in the window.
        if low < first_year:
            first_year = min(
                high - 99 if high - low > 99 else low - min((99 - high + low) // 2, 10), first_year
            )
        if first_year != dates.DEFAULT_FIRST_YEAR or low < first_year:
            notes.append(
                f"{name}: the two-digit years in {', '.join(abbreviated)} do not state their century, "
                f"and were read as {first_year} to {first_year + 99}."
            )
    return first_year


def _get_year(seconds: float) -> int:
    return int(np.datetime64(int(seconds), "s").astype("datetime64[Y]").astype(int)) + 1970
