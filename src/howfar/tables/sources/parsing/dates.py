"""Date formats: 2024-01-31T10:00Z and 31/01/24 and Jan 31, 2024 3:05 PM, and dates encoded as numbers."""

from typing import Literal, NamedTuple

import polars as pl

from howfar.tables.sources.parsing.numbers import convert_to_24_hours

TimeUnit = Literal["us", "ns"]

FORMATS = ("date", "dmy", "mdy", "dmy?")
"""A date is unambiguous, shows that its day or its month comes first, or is valid in both orders."""
DEFAULT_FIRST_YEAR = 1969
"""Two-digit years denote the hundred years from this one, as in POSIX."""

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {
    token: str(number) for number, name in enumerate(_MONTHS, 1) for token in (name, name[:3])
} | {"sept": "9"}
_MONTH = "|".join(_MONTH_NUMBERS)
_SEPARATOR = r"(?:st|nd|rd|th)?(?:[-/. ]|[.,] )"
# Only abbreviations that have a single meaning worldwide.
_ZONES = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
_PATTERN = (
    r"(?i-u)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<first>\d{{4}}|\d\d?|{_MONTH})(?<separator>{_SEPARATOR})(?<second>\d\d?|{_MONTH}){_SEPARATOR}"
    r"(?<third>\d{4}|\d\d?)(?:(?:[T:]|,? |,? at )(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)"
    r"(?::(?<seconds>[0-5]\d)(?:[.,](?<fraction>\d+))?)?(?: ?(?<meridiem>[ap])\.?m\.?)?"
    rf"(?<zone> ?(?:Z|UTC|GMT|{'|'.join(_ZONES)})?(?:(?<offset>[+-]\d\d?):?(?<offset_minutes>\d\d)?)?)"
    r"(?: UTC|\[[\w/+-]+\]| \([\w ]+\))?)?$"
)
# Formats that match `_PATTERN` once they are rearranged. A period denotes its first day.
_REWRITES = {
    r"^((?:19|20)[0-9]{2})-(0[1-9]|1[0-2])$": "${1}-${2}-01",
    **{rf"^((?:19|20)[0-9]{{2}})-?Q{index + 1}$": f"${{1}}-{3 * index + 1:02}-01" for index in range(4)},
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})/[0-9]{4}-[0-9]{2}-[0-9]{2}$": "${1}",
    rf"^({_MONTH})[ -]([0-9]{{4}})$": "1 ${1} ${2}",
    r"^([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})([0-9]{2})": "${1}-${2}-${3}T${4}:${5}:${6}",
    rf"^([0-9]{{2}})({_MONTH})([0-9]{{4}})": "${1} ${2} ${3}",
    r"^([0-9-]{10}|[0-9]{2}-[a-z]{3}-[0-9]+)[ -]([0-9]{2})\.([0-9]{2})\.": "${1} ${2}:${3}:",
    r"^([0-9]{4})年([0-9]{1,2})月([0-9]{1,2})日": "${1}-${2}-${3}",
    r"^[a-z]{3} ([a-z]{3} [0-9]{1,2}) ([0-9]{2}:[0-9]{2}:[0-9]{2}.*) ([0-9]{4})$": "${1} ${3} ${2}",
}
_REWRITE_PATTERN = f"(?i:{'|'.join(_REWRITES)})"
_ISO_WEEK_PATTERN = r"(?i:^((?:19|20)[0-9]{2})-?W(0[1-9]|[1-4][0-9]|5[0-3])(?:-?([1-7]))?$)"
CANDIDATE_PATTERN = f"{_REWRITE_PATTERN}|{_ISO_WEEK_PATTERN}|{_PATTERN}"
"""A prefilter that every date matches."""


def extract_fields(texts: pl.Series, first_year: int = DEFAULT_FIRST_YEAR) -> pl.DataFrame:
    """Return each text's fields and its `format`, which is null if it is no date.

    `dmy` and `mdy` hold the day under each order. `zoned`, `dotted` and `short_year` are Boolean, and
    `fraction_digits` counts the decimals of the seconds without trailing zeros.
    """
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    is_year_first = first.str.contains(r"^[0-9]{4}$")
    first_is_name, second_is_name = first.str.contains("[a-z]"), second.str.contains("[a-z]")
    has_name = first_is_name | second_is_name
    is_padded = (first.str.len_bytes() == 2) & (second.str.len_bytes() == 2)
    has_full_year = is_year_first | (third.str.len_bytes() == 4)
    separator = pl.col("separator")
    # Neither 1 2 24 nor the version 1.2.24 is a date.
    is_plausible = (is_year_first | (third.str.len_bytes() > 1)) & (
        has_name | ((separator != " ") & ((separator != ".") | has_full_year | is_padded))
    )
    expanded_year = first_year + (third.cast(pl.Int32) - first_year) % 100
    year = pl.when(has_full_year).then(third).otherwise(expanded_year.cast(pl.String))
    first_number, second_number = first.replace(_MONTH_NUMBERS), second.replace(_MONTH_NUMBERS)
    day_first, month_first = pl.col("dmy"), pl.col("mdy")
    date_format = (
        pl.when(day_first.is_null() & month_first.is_null())
        .then(None)
        .when(is_year_first | has_name | (day_first == month_first))
        .then(pl.lit("date"))
        .when(month_first.is_null())
        .then(pl.lit("dmy"))
        .when(day_first.is_null())
        .then(pl.lit("mdy"))
        .otherwise(pl.lit("dmy?"))
    )
    return (
        _apply_rewrites(texts)
        .str.extract_groups(_PATTERN)
        .struct.unnest()
        .lazy()
        .with_columns(first.str.to_lowercase(), second.str.to_lowercase())
        .with_columns(
            dmy=pl.when(is_plausible & ~first_is_name & ~is_year_first).then(
                _build_date(year, second_number, first_number)
            ),
            mdy=pl.when(is_plausible & is_year_first)
            .then(_build_date(first, second_number, third))
            .when(is_plausible & ~second_is_name)
            .then(_build_date(year, first_number, second_number)),
        )
        .with_columns(
            format=date_format,
            zoned=(pl.col("zone").str.strip_chars() != "").fill_null(False),
            dotted=separator.str.starts_with(".").fill_null(False),
            short_year=~has_full_year,
            fraction_digits=pl.col("fraction").str.head(9).str.strip_chars_end("0").str.len_bytes(),
        )
        .collect()
    )


def _apply_rewrites(texts: pl.Series) -> pl.Series:
    if texts.str.contains(_REWRITE_PATTERN).any():
        for pattern, replacement in _REWRITES.items():
            texts = texts.str.replace(f"(?i){pattern}", replacement)
    if texts.str.contains(_ISO_WEEK_PATTERN).any():
        year, week, weekday = texts.str.extract_groups(_ISO_WEEK_PATTERN).struct.unnest()
        days = (year + "-" + week + "-" + weekday.fill_null("1")).str.to_date("%G-%V-%u", strict=False)
        texts = days.cast(pl.String).zip_with(days.is_not_null(), texts)
    return texts


def _build_date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    return pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)


def compute_values(fields: pl.DataFrame, date_order: str, time_unit: TimeUnit) -> pl.Series:
    """Return the UTC times of a frame from `extract_fields`. `date_order` resolves the ambiguous ones."""
    hour, minute, second, offset, offset_minutes = (
        pl.col(name).cast(pl.Int64).fill_null(0)
        for name in ("hour", "minute", "seconds", "offset", "offset_minutes")
    )
    digits = 6 if time_unit == "us" else 9
    day = pl.coalesce(date_order, "dmy", "mdy").cast(pl.Int64)
    offset_sign = 1 - 2 * pl.col("offset").str.starts_with("-").fill_null(False).cast(pl.Int64)
    zone_offset = pl.col("zone").str.strip_chars().str.to_uppercase().replace_strict(_ZONES, default=0)
    hours = 24 * day + convert_to_24_hours(hour, pl.col("meridiem")) - offset - zone_offset
    seconds = 60 * (60 * hours + minute - offset_sign * offset_minutes) + second
    fraction = pl.col("fraction").str.pad_end(digits, "0").str.head(digits).cast(pl.Int64).fill_null(0)
    return fields.select((seconds * 10**digits + fraction).cast(pl.Datetime(time_unit, "UTC"))).to_series()


class TimeEncoding(NamedTuple):
    """A way to write a time as a number. The ranges of the encodings are disjoint."""

    description: str
    low: float
    high: float
    ticks_per_second: int | None = None
    """Set for Unix times."""
    digit_format: str | None = None
    """Set if the digits are calendar fields, as a strftime format."""

    def decode_times(self, numbers: pl.Series, time_unit: TimeUnit) -> pl.Series:
        """Return the UTC times that `numbers` encode."""
        dtype = pl.Datetime(time_unit, "UTC")
        if self.digit_format:
            texts = (
                numbers.cast(pl.Int64, strict=False).cast(pl.String).str.pad_start(len(str(self.low)), "x")
            )
            return texts.str.to_datetime(self.digit_format, time_unit="us", strict=False).cast(dtype)
        if self.ticks_per_second is None:
            # A spreadsheet's serial number is precise to a millisecond.
            milliseconds = ((numbers - _UNIX_EPOCH_SERIAL_NUMBER) * 86_400_000).round()
            return milliseconds.cast(pl.Datetime("ms", "UTC")).cast(dtype)
        if self.ticks_per_second == 10**9:
            return numbers.cast(pl.Int64).cast(pl.Datetime("ns", "UTC")).cast(dtype)
        microseconds = (numbers * (10**6 // self.ticks_per_second)).round()
        return microseconds.cast(pl.Datetime("us", "UTC")).cast(dtype)


_UNIX_EPOCH_SERIAL_NUMBER = 25569
COMPACT_TIMES = (
    TimeEncoding("months such as 202401", 190_001, 220_012, digit_format="%Y%m"),
    TimeEncoding("dates such as 20240131", 18_000_101, 22_001_231, digit_format="%Y%m%d"),
    TimeEncoding("times such as 20240131103000", 19 * 10**12, 22 * 10**12, digit_format="%Y%m%d%H%M%S"),
)
TIME_ENCODINGS = (
    TimeEncoding("a spreadsheet's day numbers", 10_000, 80_000),
    *COMPACT_TIMES,
    *(
        TimeEncoding(f"{prefix}seconds since 1970", 1e8 * 1000**power, 5e9 * 1000**power, 1000**power)
        for power, prefix in enumerate(["", "milli", "micro", "nano"])
    ),
)
