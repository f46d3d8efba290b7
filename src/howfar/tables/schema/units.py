"""The conversions that follow from how tables are saved: percentages, and the ticks of a duration."""

from collections.abc import Sequence

import numpy as np

from howfar.tables.schema.plans import ColumnEvidence
from howfar.tables.schema.rounding import Rounding
from howfar.tables.schema.statistics import TypeStatistics, ValueRange
from howfar.tables.schema.value_kinds import find_main_unit

_TICK_NAMES = {10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}


def is_duration(column: TypeStatistics) -> bool:
    """Return whether most values are durations or times of day."""
    return 2 * column.format_counts["duration"] > column.value_count


def infer_divisors(evidence: ColumnEvidence, ranges: Sequence[ValueRange], notes: list[str]) -> list[int]:
    """Return what each table's numbers are divided by. Conversions and missing units go to `notes`."""
    name, columns = evidence.name, evidence.statistics
    table_names = [table.table_name for table in evidence.tables]
    units = {index: find_main_unit(column) for index, column in enumerate(columns) if column.value_count}
    magnitudes = {index: max(-ranges[index].low, ranges[index].high) for index in units}
    unitless = [index for index, unit in units.items() if unit is None]
    divisors = {}
    if len(set(units.values())) > 1:
        if unitless and all(magnitudes[index] <= 1 for index in unitless):
            divisors = {index: 100 for index, unit in units.items() if unit == "%" and magnitudes[index] > 1}
        listing = ", ".join(f"{unit or 'no unit'} in {table_names[index]}" for index, unit in units.items())
        outcome = "100% was read as 1" if divisors else "nothing was converted"
        notes.append(f"{name} has {listing}; {outcome}.")
    # Arrow and pandas write a duration to text as its count of ticks, without the unit.
    if seconds := max((magnitudes[index] for index in units if is_duration(columns[index])), default=0):
        for index in (index for index in unitless if columns[index].has_integer_format):
            for ticks, tick_name in _TICK_NAMES.items():
                if 1 / 10 <= magnitudes[index] / seconds / ticks <= 10:
                    divisors[index] = ticks
                    notes.append(f"{name}: the integers in {table_names[index]} were read as {tick_name}.")
    return [divisors.get(index, 1) for index in range(len(columns))]


def infer_duration_rounding(
    evidence: ColumnEvidence, ranges: Sequence[ValueRange], divisors: Sequence[int]
) -> Rounding | None:
    """Return the rounding to milliseconds, if some but not all tables store no finer durations."""
    are_milliseconds = []
    for own, divisor in zip(ranges, divisors, strict=True):
        ticks = own.sample % 1 * 1000
        is_on_grid = len(ticks) > 0 and np.abs(ticks - ticks.round()).max() < 1e-5
        are_milliseconds.append(divisor == 1000 or (divisor == 1 and not own.is_integer and is_on_grid))
    spread = max(own.width / divisor for own, divisor in zip(ranges, divisors, strict=True))
    if spread < 1 or all(are_milliseconds) or not any(are_milliseconds):
        return None
    is_rounded = any(table.conventions.rounds_times for table in evidence.tables)
    return Rounding("decimals" if is_rounded else "truncated", 3)
