"""The fast path for a String column: Polars parses the values that are in a standard format.

`numbers` and `dates` would give the same values, only more slowly. They parse the remaining rows.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howfar.containers.dtypes import replace_nan_with_null
from howfar.tables.sources.parsing.numbers import AMBIGUOUS_MARK_PATTERN
from howfar.tables.sources.parsing.strings import NULL_TOKENS

MAX_VERSION_COUNT = 30
"""A column with more distinct values is not examined for versions such as 3.1 and 3.10."""

_PROBE_SIZE = 32
_NO_ROWS = pl.Series(dtype=pl.UInt32)
_INTEGER = re.compile(r" *[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r" *[+-]?[0-9]*(?:([.,])[0-9]+(?:[eE][+-]?[0-9]+)?|[0-9][eE][+-][0-9]+)")
_VERSION = re.compile(r"[0-9]{1,4}(\.[0-9]{1,2})?")
_FORMAT_OF_MARK = {".": "point", ",": "comma"}
_FORMAT_OF_DTYPE = {pl.Int64: "integer", pl.Datetime: "date", pl.Duration: "duration"}
_DAY_FORMATS = [
    ("date", r"[12]\d{3}-\d\d-\d\d", "%Y-%m-%d"),
    ("date", r"[12]\d{3}/\d\d/\d\d", "%Y/%m/%d"),
    ("dmy", r"\d\d?\.\d\d?\.[12]\d{3}", "%d.%m.%Y"),
    ("dmy", r"\d\d?/\d\d?/[12]\d{3}", "%d/%m/%Y"),
    ("mdy", r"\d\d?/\d\d?/[12]\d{3}", "%m/%d/%Y"),
]
_TIME = re.compile(
    r"(?:(?P<separator>[T ])\d\d?:\d\d(?P<seconds>:\d\d(?:\.(?P<decimals>\d+))?)?"
    r"(?P<meridiem> [AP]M)?(?P<zone>Z|[+-]\d\d:?\d\d)?)?"
)
_NANOSECONDS = r"\.[0-9]{6}0{0,2}[1-9]"


class ParsedColumn(NamedTuple):
    """The values of a column that are in a standard format."""

    values: pl.Series
    """Null where a value is missing or in one of the `remaining_rows`."""
    format: str
    null_tokens: frozenset[str] = frozenset()
    """The null tokens that occur."""
    remaining_rows: pl.Series = _NO_ROWS
    """The indices of the texts that were not parsed."""


def select_reader_dtype(cells: Sequence[str]) -> type[pl.DataType] | None:
    """Return the dtype as which a CSV reader may parse a column that starts with `cells`; None for text."""
    number_format = _detect_number_format(list(dict.fromkeys(cells)), min_proportion=1)
    if number_format == "point" and not may_be_versions(set(cells)):
        return pl.Float64
    return pl.Int64 if number_format == "integer" else None


def may_be_versions(texts: Collection[str]) -> bool:
    """Return whether distinct `texts` are so few and short that a trailing zero, as in 3.10, may matter."""
    texts = [text for text in texts if text not in NULL_TOKENS]
    return len(texts) <= MAX_VERSION_COUNT and all(map(_VERSION.fullmatch, texts))


def _detect_number_format(cells: Sequence[str], min_proportion: float) -> str | None:
    """Return the format, if `min_proportion` of `cells` are standard numbers with an unambiguous mark."""
    cells = [cell for cell in cells if cell not in NULL_TOKENS]
    non_integers = [cell for cell in cells if not _INTEGER.fullmatch(cell)]
    decimals = list(filter(None, map(_DECIMAL.fullmatch, non_integers)))
    if not cells or len(non_integers) - len(decimals) > (1 - min_proportion) * len(cells):
        return None
    marks = (
        match[1] for match in decimals if match[1] and not re.match(AMBIGUOUS_MARK_PATTERN, match[0].strip())
    )
    return next(map(_FORMAT_OF_MARK.get, marks), None) if decimals else "integer"


def parse_standard_formats(column: pl.Series) -> ParsedColumn | None:
    """Parse a String column, or return None if it has no standard format. Other dtypes pass through."""
    if column.dtype != pl.String:
        column_format = _FORMAT_OF_DTYPE.get(column.dtype.base_type(), "point")
        return ParsedColumn(replace_nan_with_null(column), column_format)
    texts = column.drop_nulls() if column.has_nulls() else column
    probe = texts[np.arange(0, len(texts), len(texts) // _PROBE_SIZE + 1)].to_list()
    probe = [text for text in probe if text not in NULL_TOKENS]
    if number_format := _detect_number_format(probe, min_proportion=0.8):
        return _parse_numbers(column, number_format, is_padded=any(text[0] == " " for text in probe))
    return _parse_dates(column, probe) if probe and probe[0][0].isdigit() else None


def _parse_numbers(column: pl.Series, number_format: str, is_padded: bool) -> ParsedColumn:
    texts = column.str.strip_chars_start(" ") if is_padded else column
    if number_format == "point":
        return _find_remaining_rows(column, texts.cast(pl.Float64, strict=False), number_format)
    # Left to the slow path: codes such as 00123, and 1.234 among decimal commas.
    if number_format == "integer":
        values = texts.cast(pl.Int64, strict=False)
        is_excluded = (texts > "0") & (texts < "1")
    else:
        values = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        is_excluded = texts.str.contains(".", literal=True)
    values = values.set(is_excluded, None) if is_excluded.any() else values
    return _find_remaining_rows(column, values, number_format)


def _parse_dates(column: pl.Series, probe: Sequence[str]) -> ParsedColumn | None:
    for date_format, day_pattern, day_format in _DAY_FORMATS:
        day = re.match(day_pattern, probe[0])
        if not day or not (time := _TIME.fullmatch(probe[0], day.end())):
            continue
        full_format, is_zoned = day_format + _build_time_format(time, probe), bool(time["zone"])
        probe_times = _parse_times(pl.Series(probe), full_format, is_zoned)
        # Only a day past 12 shows the order, and a zone offset may have moved it there.
        is_order_known = date_format == "date" or (not is_zoned and (probe_times.dt.day() > 12).any())
        if probe_times.has_nulls() or not is_order_known:
            continue
        if re.search(r"%[.9]f", full_format) and column.str.contains(_NANOSECONDS).any():
            return None
        parsed = _find_remaining_rows(column, _parse_times(column, full_format, is_zoned), date_format)
        # Polars would parse 24 as the year 24. And the remaining rows may show the other order.
        earliest: Any = parsed.values.min()
        if earliest.year >= 1000 and (date_format == "date" or parsed.remaining_rows.is_empty()):
            return parsed
    return None


def _build_time_format(time: re.Match[str], probe: Sequence[str]) -> str:
    """Return a strptime format. Polars is several times as fast with fixed decimals and a literal zone."""
    if not time["separator"]:
        return ""
    decimals, zone = len(time["decimals"] or ""), time["zone"] or ""
    is_fixed = decimals in (0, 3, 6, 9) and len(set(map(len, probe))) == 1
    seconds = ":%S" + ("%.f" if not is_fixed else f".%{decimals}f" if decimals else "")
    clock = ("%I:%M{} %p" if time["meridiem"] else "%H:%M{}").format(seconds if time["seconds"] else "")
    is_utc = zone in ("", "Z", "+00:00") and all(text.endswith(zone) for text in probe)
    return time["separator"] + clock + (zone if is_utc else "%z")


def _parse_times(texts: pl.Series, time_format: str, is_zoned: bool) -> pl.Series:
    # The cache pays off for days, which repeat, but not for times.
    times = texts.str.to_datetime(time_format, time_unit="us", strict=False, cache="%M" not in time_format)
    return times.dt.replace_time_zone("UTC") if is_zoned else times


def _find_remaining_rows(texts: pl.Series, values: pl.Series, value_format: str) -> ParsedColumn:
    values = replace_nan_with_null(values)
    if values.null_count() == texts.null_count():
        return ParsedColumn(values, value_format)
    rows = (values.is_null() & texts.is_not_null()).arg_true()
    unparsed = texts.gather(rows)
    distinct = set(unparsed.unique())
    if distinct <= NULL_TOKENS:
        return ParsedColumn(values, value_format, frozenset(distinct))
    remaining_rows = rows.filter(~unparsed.is_in(sorted(NULL_TOKENS)))
    return ParsedColumn(values, value_format, NULL_TOKENS & distinct, remaining_rows)
