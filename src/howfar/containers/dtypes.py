"""Normalization of Polars dtypes to the few that type inference handles."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from howfar.containers.column_names import make_unique_names
from howfar.containers.extension_types import decode_extension
from howfar.containers.polars_conversion import convert_objects_to_series, format_value

EMBEDDING_DTYPE = pl.List(pl.Float32)


def iterate_leaf_columns(schema: Mapping[str, Any]) -> Iterator[tuple[str, pl.Expr]]:
    """Yield the name and expression of each column, or of each field of a struct column (user.age)."""

    def iterate_fields(name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
        if isinstance(dtype, pl.Struct) and dtype.fields:
            for index, field in enumerate(dtype.fields):
                yield from iterate_fields(f"{name}.{field.name}", column.struct[index], field.dtype)
        else:
            yield name, column

    for index, (name, dtype) in enumerate(schema.items()):
        yield from iterate_fields(name, pl.nth(index), dtype)


def flatten_structs(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace each struct column with one column per field."""
    if pl.Struct not in frame.dtypes:
        return frame
    labels, columns = zip(*iterate_leaf_columns(frame.schema), strict=True)
    return frame.select(map(pl.Expr.alias, columns, make_unique_names(labels)))


def normalize_dtypes(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast to Int64, a float, Duration, Datetime, Categorical, Enum, String, Null or a numeric List."""
    return pl.DataFrame([_normalize_dtype(column).alias(column.name) for column in frame])


def _normalize_dtype(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_float() or dtype in (pl.Int64, pl.String, pl.Null, pl.Duration, pl.Categorical, pl.Enum):
        return column
    if isinstance(dtype, pl.BaseExtension):
        return _normalize_dtype(decode_extension(column))
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        integers = column.cast(pl.Int64, strict=False)
        return integers if integers.null_count() == column.null_count() else column.cast(pl.String)
    if dtype == pl.Decimal:
        # Through its digits, a decimal is rounded to the same float as in a CSV file.
        return column.cast(pl.String).cast(pl.Float64)
    if dtype == pl.Date:
        return column.cast(pl.Datetime("us"))
    if isinstance(dtype, pl.Datetime):
        return column.dt.convert_time_zone("UTC") if dtype.time_zone else column
    if dtype == pl.Time:
        return column.to_physical().cast(pl.Duration("ns"))
    if dtype == pl.Boolean:
        return column.cast(pl.String)
    if is_numeric_list(dtype):
        return column.arr.to_list() if dtype == pl.Array else column
    if dtype in (pl.List, pl.Array) and "Binary" not in str(dtype):
        return _format_lists(column)
    if dtype == pl.Object and (converted := convert_objects_to_series(column.to_list())).dtype != pl.Struct:
        return _normalize_dtype(converted)
    return pl.Series([format_value(value) for value in column.to_list()], dtype=pl.String)


def is_numeric_list(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a list or an array of floats or integers."""
    return isinstance(dtype, pl.List | pl.Array) and (dtype.inner.is_float() or dtype.inner.is_integer())


def _format_lists(column: pl.Series) -> pl.Series:
    records = column.alias("v").to_frame().to_struct().struct.json_encode()
    return records.str.strip_prefix('{"v":').str.head(-1).set(column.is_null(), None).alias(column.name)


def convert_duration_to_seconds(column: pl.Series) -> pl.Series:
    """Convert durations to seconds; return any other column unchanged."""
    if not isinstance(column.dtype, pl.Duration):
        return column
    # Polars would multiply by the reciprocal, which turns 16200 into 16200.000000000002.
    ticks_per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}[column.dtype.time_unit]
    return pl.Series(column.name, column.to_physical().to_numpy() / ticks_per_second, nan_to_null=True)


def replace_nan_with_null(column: pl.Series) -> pl.Series:
    """Return `column` with null for NaN."""
    # Any NaN propagates to the sum, which is much cheaper than the copy.
    return column.fill_nan(None) if column.dtype.is_float() and (total := column.sum()) != total else column


def format_as_text(column: pl.Series) -> pl.Series:
    """Format values as a text file would: 3 rather than 3.0, and a date without 00:00:00."""
    if column.dtype == pl.List:
        return _format_lists(column)
    if column.dtype == pl.Datetime:
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    column = convert_duration_to_seconds(column)
    if column.dtype.is_float():
        return replace_nan_with_null(column).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)
