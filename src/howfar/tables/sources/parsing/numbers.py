"""Number formats: 1,234.5 and 1.234,5 and $12 and (3) and 12 kg, and durations such as 10:30."""

import polars as pl

_CURRENCY = r"(?:US|R)?\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF"
_MEASURE = (
    r"%|°[CF]?|[mcdkµ]?m[²³]?|[mkµ]?g|[mµ]?s|m?[lL]|lbs?|oz|ft|mi|min|h|km/h|mph"
    r"|k?Wh?|[kMG]?Hz|[kKMGT]B|kr|zł"
)
_UNIT_SYNONYMS = {
    "USD": "$",
    "US$": "$",
    "EUR": "€",
    "GBP": "£",
    "lbs": "lb",
    "L": "l",
    "mL": "ml",
    "KB": "kB",
}
_NUMERALS = "+().,' 0123456789-"
_WITH_UNIT = rf"^[-+(]?(?:{_CURRENCY})[{_NUMERALS}]+$|^[{_NUMERALS}]+(?:{_CURRENCY}|{_MEASURE})\)?$"
_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-%"} | {"−": "-"}
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_INFINITY = r"^[-+−]?(?i:inf|infinity)$"
_CLOCK = (
    r"^(?:(?<days>-?[0-9]+) days?,? \+?)?(?<minus>-)?(?<hours>[0-9]{1,3}):(?<minutes>[0-5][0-9])"
    r"(?::(?<seconds>[0-5][0-9])(?:\.(?<fraction>[0-9]+))?)?(?: ?(?<meridiem>[AaPp])[Mm])?$"
)
# ISO 8601, as pandas and Polars write it. A time part is required, since P1D may well be a product code.
_ISO_DURATION = (
    r"^(?<minus>-)?P(?:(?<days>-?[0-9]+)D)?T(?:(?<hours>[0-9]+)H)?(?:(?<minutes>[0-9]+)M)?"
    r"(?:(?<seconds>[0-9]+)(?:\.(?<fraction>[0-9]+))?S)?$"
)
_DURATION = rf"{_CLOCK}|^-?P(?:-?[0-9]+D)?T(?:[0-9]+H)?(?:[0-9]+M)?(?:[0-9]+(?:\.[0-9]+)?S)?$"

AMBIGUOUS_MARK_PATTERN = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""With one mark and three digits after it, 1,234 may have a decimal mark or a thousands separator."""
CANDIDATE_PATTERN = (
    rf"^(?:[-+−(]?(?:{_CURRENCY}))?[\d＋－．，−eE{_NUMERALS}]+(?:{_CURRENCY}|{_MEASURE}|％)?\)?$"
    f"|{_DURATION}|{_INFINITY}"
)
"""A prefilter that every number matches."""
FORMATS = ("integer", "padded", "code", "float", "point", "comma", "point?", "comma?", "duration")
"""The formats of 12, 07, 00123, 1e5, 1.5, 1,5, 1.234, 1,234 and 10:30."""


def _build_number_pattern(mark: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{thousands}[0-9]{{3}})+|(?:[ '][0-9]{{3}})+)"
    # Indian digit grouping: 1,23,456.
    grouped += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if thousands == "," else ""
    return rf"^[+-]?(?:(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+){_EXPONENT}$"


_WITH_POINT, _WITH_COMMA = _build_number_pattern(r"\.", ","), _build_number_pattern(",", r"\.")


def extract_fields(texts: pl.Series) -> pl.DataFrame:
    """Return each text's `format` (null if it is no number), its `unit`, and its `numeral` without unit."""
    text, numeral = pl.col("text"), pl.col("numeral")
    point, comma = numeral.str.contains(_WITH_POINT), numeral.str.contains(_WITH_COMMA)
    has_point = numeral.str.contains(".", literal=True)
    number_format = (
        pl.when(text.str.contains(r"^0[0-9]$"))
        .then(pl.lit("padded"))
        .when(text.str.contains(r"^0[0-9]+$"))
        .then(pl.lit("code"))
        .when(numeral.str.contains(AMBIGUOUS_MARK_PATTERN))
        .then(pl.when(has_point).then(pl.lit("point?")).otherwise(pl.lit("comma?")))
        .when(point & comma & ~numeral.str.contains("[eE]"))
        .then(pl.lit("integer"))
        .when((point & comma) | numeral.str.contains(_INFINITY))
        .then(pl.lit("float"))
        .when(point)
        .then(pl.lit("point"))
        .when(comma)
        .then(pl.lit("comma"))
        .when(text.str.contains(_DURATION) & ~text.str.ends_with("T"))
        .then(pl.lit("duration"))
    )
    has_unit = text.str.contains(_WITH_UNIT)
    without_unit = pl.when(has_unit).then(text.str.replace(rf" ?[^{_NUMERALS}]+ ?", "")).otherwise(text)
    return (
        pl.LazyFrame({"text": texts.str.replace_many(_FULL_WIDTH)})
        .with_columns(
            numeral=without_unit.str.replace(r"^\((.*)\)$|^(.*[0-9])-$", "-${1}${2}"),
            unit=pl.when(has_unit).then(text.str.strip_chars(_NUMERALS).replace(_UNIT_SYNONYMS)),
        )
        .select("numeral", "unit", format=number_format)
        .collect()
    )


def compute_values(fields: pl.DataFrame, decimal_mark: str, dtype: pl.DataType) -> pl.Series:
    """Return the numbers of a frame from `extract_fields`. `decimal_mark` resolves the ambiguous ones."""
    numeral, number_format = pl.col("numeral"), pl.col("format")
    has_comma = number_format.is_in(["comma", "point?", "comma?"] if decimal_mark == "," else ["comma"])
    literals = fields.select(
        pl.when(has_comma)
        .then(numeral.str.replace_many([".", " ", "'", ","], ["", "", "", "."]))
        .when(number_format.is_not_null())
        .then(numeral.str.replace_many([",", " ", "'"], ["", "", ""]))
    ).to_series()
    values = literals.cast(pl.Float64, strict=False)
    if len(rows := (fields["format"] == "duration").arg_true()):
        values = values.scatter(rows, _compute_seconds(fields["numeral"].gather(rows)))
    if dtype.is_integer():
        return literals.cast(dtype, strict=False).fill_null(values.cast(dtype, strict=False))
    return values


def convert_to_24_hours(hour: pl.Expr, meridiem: pl.Expr) -> pl.Expr:
    """Return the hour of the day. `meridiem` is the a or p of am and pm, or null."""
    is_afternoon = meridiem.str.to_lowercase() == "p"
    return pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * is_afternoon)


def _compute_seconds(durations: pl.Series) -> pl.Series:
    clock, iso = (durations.str.extract_groups(pattern).struct for pattern in (_CLOCK, _ISO_DURATION))
    fields = clock.unnest().with_columns(clock[name].fill_null(iso[name]) for name in iso.fields)
    days, hours, minutes, seconds = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("days", "hours", "minutes", "seconds")
    )
    hours = 24 * days + convert_to_24_hours(hours, pl.col("meridiem"))
    fraction = pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Float64).fill_null(0)
    sign = pl.when(pl.col("minus").is_null()).then(1).otherwise(-1)
    nanoseconds = fields.select(sign * ((60 * (60 * hours + minutes) + seconds) * 1e9 + fraction))
    # Polars would multiply by the reciprocal, which turns 16200 into 16200.000000000002.
    return pl.Series(nanoseconds.to_series().to_numpy() / 1e9)
