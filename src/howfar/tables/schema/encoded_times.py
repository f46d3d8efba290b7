"""Which numbers are times: Unix times, dates such as 20240131, and a spreadsheet's day numbers."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from howfar.tables.schema.name_hints import is_measurement_name, suggests_key, suggests_time
from howfar.tables.schema.statistics import TypeStatistics, ValueRange
from howfar.tables.sources.parsing.dates import TIME_ENCODINGS, TimeEncoding

_SECONDS_PER_YEAR = 365.25 * 86400
# 0 or -1 often stands for an unknown time, and 99991231 for an open end.
_PLACEHOLDER_RANGE, _OPEN_END = (-1, 0), 99_991_231


def _get_number_range(column: TypeStatistics) -> ValueRange:
    return column.get_range("," if column.format_counts["comma"] else ".")


def has_only_placeholders(column: TypeStatistics) -> bool:
    """Return whether a table's numbers are all 0 or -1, and so show no encoding."""
    return _get_number_range(column).is_within(*_PLACEHOLDER_RANGE)


def find_time_encoding(column: TypeStatistics) -> TimeEncoding | None:
    """Return the encoding in whose range one table's numbers lie, placeholders aside."""
    value_range = _get_number_range(column)
    low, high, sample = value_range.low, value_range.high, value_range.sample
    if low > high:
        return None
    if len(sample := sample[sample != _OPEN_END]):
        low, high = sample[0] if low in _PLACEHOLDER_RANGE else low, sample[-1] if high == _OPEN_END else high
    return next((one for one in TIME_ENCODINGS if one.low <= low and high <= one.high), None)


def are_encoded_times(name: str, columns: Sequence[TypeStatistics]) -> bool:
    """Return whether numbers are times although no table writes them as dates. If unclear, they are not."""
    columns = [column for column in columns if not has_only_placeholders(column)]
    encodings = set(map(find_time_encoding, columns))
    if len(encodings) != 1 or (encoding := encodings.pop()) is None:
        return False
    has_time_name = suggests_time(name)
    if any(column.unit_counts or column.format_counts["duration"] for column in columns):
        return False
    if not has_time_name and (suggests_key(name) or is_measurement_name(name)):
        return False
    ranges = list(map(_get_number_range, columns))
    sample = np.concatenate([value_range.sample for value_range in ranges])
    is_integer = all(value_range.is_integer for value_range in ranges)
    if encoding.digit_format and not len(sample):
        # Months such as 202401 are not sampled, and are too often valid by chance to need no hint.
        return has_time_name and not any("non_date" in column.flags for column in columns)
    if encoding.digit_format:
        days = encoding.decode_times(pl.Series(sample[sample != _OPEN_END]), "us")
        # By chance, 4% of the integers in the range are valid dates.
        return is_integer and not days.has_nulls() and (has_time_name or days.n_unique() >= 5)
    if encoding.ticks_per_second is None:
        return False
    years = 1970 + sample / encoding.ticks_per_second / _SECONDS_PER_YEAR
    first, last = years.min(), years.max()
    if has_time_name:
        return bool(first >= 1980 and last <= 2050)
    return bool(is_integer and first >= 2010 and last <= 2040 and last - first <= 2)
