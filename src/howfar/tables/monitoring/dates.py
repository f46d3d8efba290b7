"""The date and the weekday of a batch, and the columns that hold a part of that date."""

import contextlib
import datetime
import re

import numpy as np

from howfar.tables.monitoring.stacks import CategoryStack, ColumnStack, QuantileStack, TableStack
from howfar.tables.schema.name_hints import is_calendar_name

Phases = tuple[int, int]
"""A batch's day of the week and its hour, or -1 for an unknown hour."""

_DATE_IN_NAME = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_]?(\d\d)[-_]?(\d\d)(?!\d)(?: (\d\d):00$)?")
_MICROSECONDS_PER_DAY = 86_400e6
_MAX_CALENDAR_VALUE_COUNT = 3


def find_phases(name: str, date: int | None, sequence_number: int) -> Phases:
    """Return the batch's day of the week, from its name, its rows or its number, and any hour in its name."""
    if match := _DATE_IN_NAME.search(name):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, match.groups()[:3])).weekday(), min(int(match[4] or -1), 23)
    # The Unix epoch was a Thursday.
    return (sequence_number if date is None else date + 3) % 7, -1


def find_batch_dates(table: TableStack) -> list[int | None]:
    """Return for each batch the day of the median of the first time column that mostly lies within a day."""
    candidates: list[dict[str, int]] = [{} for _ in table.row_counts]
    for name, stack in _list_time_stacks(table):
        low, median, high = stack.locate_quantiles(np.array([0.25, 0.5, 0.75]))[0].T
        is_within_day = high - low < _MICROSECONDS_PER_DAY
        for batch, day in zip(stack.batches[is_within_day], median[is_within_day], strict=True):
            candidates[batch][name] = int(day // _MICROSECONDS_PER_DAY)
    return [
        own[min(own, key=names.index)] if own else None
        for own, names in zip(candidates, table.column_names, strict=True)
    ]


def _list_time_stacks(table: TableStack) -> list[tuple[str, QuantileStack]]:
    columns = (column for column in table.columns if column.type == "datetime")
    return [(column.name, stack) for column in columns for stack in column.list_quantile_stacks("values")]


def find_calendar_batches(column: ColumnStack, table: TableStack) -> np.ndarray:
    """Mask the batches in which the column is a part of the date, which changes by construction."""
    is_calendar, has_calendar_name = np.zeros(len(table.row_counts), bool), is_calendar_name(column.name)
    for feature, stack in column.features:
        if feature == "values" and isinstance(stack, CategoryStack):
            is_calendar[stack.batches] = has_calendar_name & (
                stack.distinct_counts <= _MAX_CALENDAR_VALUE_COUNT
            )
    for stack in column.list_quantile_stacks("values") if column.type == "number" else ():
        distinct_counts = np.diff(stack.offsets)
        is_calendar[stack.batches] = has_calendar_name & (distinct_counts <= _MAX_CALENDAR_VALUE_COUNT)
        if (is_constant := distinct_counts == 1).any():
            constants = np.full(len(is_calendar), np.nan)
            constants[stack.batches[is_constant]] = stack.knots[stack.offsets[:-1][is_constant]]
            for _, times in _list_time_stacks(table):
                is_calendar[times.batches] |= (_list_calendar_values(times) == constants[times.batches]).any(
                    axis=0
                )
    return is_calendar


def _list_calendar_values(times: QuantileStack) -> np.ndarray:
    """Return the years, months and numbers such as 202401 at which each batch's times start and end."""
    extremes = times.knots[[times.offsets[:-1], times.offsets[1:] - 1]]
    years, months = np.divmod(extremes.view("datetime64[us]").astype("datetime64[M]").astype(int), 12)
    return np.vstack([1970 + years, 1 + months, 100 * (1970 + years) + 1 + months])
