"""Parsers from one table's column, in any of its chunks' dtypes, to the typed column."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from howfar.containers.dtypes import convert_duration_to_seconds, format_as_text, replace_nan_with_null
from howfar.tables.schema.rounding import Rounding
from howfar.tables.schema.tolerance import ValueClusters
from howfar.tables.sources.parsing import dates, numbers
from howfar.tables.sources.parsing.fast_path import parse_standard_formats
from howfar.tables.sources.parsing.number_lists import normalize_number_lists
from howfar.tables.sources.parsing.strings import NULL_TOKENS, normalize_strings

ColumnParser = Callable[[pl.Series], pl.Series]
"""A parser is sent to Dask's workers, so it must be picklable."""


def format_kind_label(kind: str, unit: str | None = None) -> str:
    """Return the category that stands for any number or date, where its value cannot be compared."""
    return f"(a {kind} in {unit})" if unit else f"(a {kind})"


@dataclass(frozen=True)
class NumberParser:
    """Parses numbers. Any other value becomes null."""

    dtype: pl.DataType
    decimal_mark: str = "."
    unit: str | None = None
    """The unit that a number may have. With any other unit it is unparsable."""
    divisor: int = 1
    roundings: tuple[Rounding, ...] = ()
    """Applied in order, after the division."""
    clusters: ValueClusters | None = None

    def __call__(self, column: pl.Series) -> pl.Series:
        column = _parse_column(column, self.dtype, self._parse_texts)
        if self.roundings or self.divisor != 1:
            values = column.to_numpy() if self.divisor == 1 else column.to_numpy() / self.divisor
            for rounding in self.roundings:
                values = rounding.round_values(values)
            column = pl.Series(values, nan_to_null=column.has_nulls())
        return self.clusters.replace_values(column) if self.clusters else column

    def _parse_texts(self, texts: pl.Series) -> pl.Series:
        fields = numbers.extract_fields(texts)
        has_other_unit = fields["unit"].is_not_null() & fields["unit"].ne_missing(self.unit)
        return numbers.compute_values(fields, self.decimal_mark, self.dtype).set(has_other_unit, None)


@dataclass(frozen=True)
class DatetimeParser:
    """Parses dates and times into UTC. Any other value becomes null."""

    time_unit: dates.TimeUnit
    date_order: str = "dmy"
    first_year: int = dates.DEFAULT_FIRST_YEAR
    encoding: dates.TimeEncoding | None = None
    """Set, with `number_parser`, for a table that writes its times as numbers."""
    number_parser: ColumnParser | None = None
    resolution: str | None = None
    """"1ms" or "1us", if another table stores no finer times."""
    is_rounded: bool = False
    """Whether that table's times were rounded to `resolution`, rather than truncated."""

    def __call__(self, column: pl.Series) -> pl.Series:
        if self.encoding and self.number_parser:
            times = self.encoding.decode_times(self.number_parser(column), self.time_unit)
        else:
            times = _parse_column(column, pl.Datetime(self.time_unit, "UTC"), self._parse_texts)
        if not self.resolution:
            return times
        return times.dt.round(self.resolution) if self.is_rounded else times.dt.truncate(self.resolution)

    def _parse_texts(self, texts: pl.Series) -> pl.Series:
        return dates.compute_values(
            dates.extract_fields(texts, self.first_year), self.date_order, self.time_unit
        )


@dataclass(frozen=True)
class StringParser:
    """Normalizes strings. It needs the column as it was written, not as parsed numbers."""

    is_unnormalized: bool = True
    null_tokens: frozenset[str] = NULL_TOKENS
    replacements: Mapping[str, str] = field(default_factory=dict)
    is_number_list: bool = False

    def __call__(self, column: pl.Series) -> pl.Series:
        column = format_as_text(column)
        if self.is_unnormalized:
            column = normalize_strings(column)
        if replacements := {**dict.fromkeys(self.null_tokens), **self.replacements}:
            column = column.replace(replacements)
        return normalize_number_lists(column) if self.is_number_list else column


@dataclass(frozen=True)
class KindLabelParser:
    """Gives all values one label, in a table whose kind of values or unit differs from another table's."""

    label: str

    def __call__(self, column: pl.Series) -> pl.Series:
        is_present = StringParser()(column).is_not_null()
        return pl.select(pl.when(is_present).then(pl.lit(self.label))).to_series()


@dataclass(frozen=True)
class UnparsableValueParser:
    """Keeps, as strings, just the values that `parser` turns into null although they are present."""

    parser: ColumnParser

    def __call__(self, column: pl.Series) -> pl.Series:
        result = pl.Series(dtype=pl.String).extend_constant(None, len(column))
        rows = (self.parser(column).is_null() & column.is_not_null()).arg_true()
        if rows.is_empty():
            return result
        texts = StringParser()(column.gather(rows))
        distinct = texts.unique()
        # The fast path may have parsed a whole chunk of these, so their text would depend on the chunks.
        labels = [
            format_kind_label("number", unit)
            if number_format
            else format_kind_label("date")
            if date_format
            else text
            for text, unit, number_format, date_format in zip(
                distinct,
                *numbers.extract_fields(distinct).select("unit", "format"),
                dates.extract_fields(distinct)["format"],
                strict=True,
            )
        ]
        return result.scatter(rows, texts.replace_strict(distinct, labels, return_dtype=pl.String))


@dataclass(frozen=True)
class IntegerKeyParser:
    """Formats integers as the strings of a key, so that 12 and 12.0 agree. Unparsable values are kept."""

    parser: ColumnParser
    has_unparsable_values: bool

    def __call__(self, column: pl.Series) -> pl.Series:
        keys = self.parser(column).cast(pl.String)
        return (
            keys.fill_null(UnparsableValueParser(self.parser)(column)) if self.has_unparsable_values else keys
        )


def _parse_column(column: pl.Series, dtype: pl.DataType, parse_texts: ColumnParser) -> pl.Series:
    """Parse standard formats on the fast path, and each distinct other text with `parse_texts`."""

    def parse_distinct(texts: pl.Series) -> pl.Series:
        distinct = texts.unique()
        return texts.replace_strict(distinct, parse_texts(normalize_strings(distinct)), return_dtype=dtype)

    if column.dtype == dtype:
        return replace_nan_with_null(column)
    column = format_as_text(column) if column.dtype in (pl.Categorical, pl.Enum, pl.List) else column
    if (parsed := parse_standard_formats(column)) is None:
        return parse_distinct(column)
    values = convert_duration_to_seconds(parsed.values)
    # Dates among numbers are unparsable, and so are numbers among dates.
    is_other_kind = (values.dtype == pl.Datetime) != (dtype == pl.Datetime)
    values = (values.clear(len(values)) if is_other_kind else values).cast(dtype, strict=False)
    rows = parsed.remaining_rows
    return values.scatter(rows, parse_distinct(column.gather(rows))) if len(rows) else values
