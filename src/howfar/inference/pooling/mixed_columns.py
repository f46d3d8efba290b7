"""Conversion of numeric, temporal, categorical and text columns to floats, with Polars."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.fork_safety import make_fork_safe
from howfar.containers.labels import is_missing_value
from howfar.containers.observations import MAX_EXACT_INTEGER
from howfar.containers.polars_conversion import convert_to_polars
from howfar.inference.pooling.text_features import extract_text_features

_NANOSECONDS_PER_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6}


@make_fork_safe
def pool_mixed_columns(
    tables: Mapping[str, Any], names: Sequence[Any], tokenize_text: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `values`, `is_category` and `column_indices` of `PooledSamples`."""
    values = np.empty((len(names), sum(len(columns[0]) for columns in tables.values())))
    is_category = np.zeros(len(names), bool)
    text_features, column_indices = [], list(range(len(names)))
    for index, name in enumerate(names):
        parts = {sample: _convert_to_series(columns[index]) for sample, columns in tables.items()}
        column_type = _find_common_type(parts, name)
        if column_type == "categories":
            is_category[index] = True
            values[index], levels = _pool_categories(list(parts.values()))
            if tokenize_text and len(features := extract_text_features(levels, values[index])):
                text_features.append(features)
                column_indices += [index] * len(features)
        else:
            values[index] = (_pool_numbers if column_type == "numbers" else _pool_times)(list(parts.values()))
    if text_features:
        values = np.concatenate([values, *text_features])
    return values, np.pad(is_category, (0, len(values) - len(names))), np.array(column_indices)


def _convert_to_series(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    if isinstance(column, np.ndarray) and column.dtype == object:
        values = column.tolist()
        if set(map(type, values)) != {str}:
            values = list(map(_convert_object, values))
        return pl.Series(values, strict=False)
    series = convert_to_polars({"values": column}).to_series()
    levels = getattr(getattr(column, "dtype", None), "categories", None)
    if levels is not None and levels.dtype.kind == "f":
        # In pandas, one missing value turns the level 7 into 7.0.
        return series.cast(pl.String).str.strip_suffix(".0")
    return series


def _convert_object(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.str_ | np.ndarray):
        value = value.tolist()
    return None if is_missing_value(value) else value


def _get_column_type(series: pl.Series) -> str | None:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "numbers"
    if dtype.is_temporal():
        return {pl.Duration: "durations", pl.Time: "times of day"}.get(dtype.base_type(), "dates")
    return "categories" if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary) else None


def _is_all_missing(series: pl.Series) -> bool:
    # The maximum is NaN only if there is no other value.
    return series.null_count() == len(series) or (series.dtype.is_float() and is_missing_value(series.max()))


def _find_common_type(parts: Mapping[str, pl.Series], name: Any) -> str:
    samples_by_type: dict[str, str] = {}
    for sample, series in parts.items():
        if _is_all_missing(series):
            continue
        column_type = _get_column_type(series)
        if column_type is None:
            raise TypeError(
                f"Column {name!r} of {sample} has dtype {series.dtype}, but only numbers, dates, categories "
                "and text can be compared. Drop or convert it."
            )
        samples_by_type.setdefault(column_type, sample)
    if len(samples_by_type) > 1:
        details = " but ".join(
            f"{column_type} in {sample}" for column_type, sample in samples_by_type.items()
        )
        raise ValueError(f"The columns do not match: column {name!r} has {details}. Convert it to one type.")
    return next(iter(samples_by_type), "numbers")


def _concatenate_parts(
    parts: list[pl.Series], convert: Callable[[pl.Series], pl.Series], dtype: Any
) -> pl.Series:
    return pl.concat(
        [
            pl.repeat(None, len(part), dtype=dtype, eager=True) if _is_all_missing(part) else convert(part)
            for part in parts
        ]
    )


def _pool_numbers(parts: list[pl.Series]) -> np.ndarray:
    if all(part.dtype.is_float() for part in parts):
        return np.concatenate([part.to_numpy() for part in parts])
    dtype = pl.Int128 if all(part.dtype.is_integer() for part in parts) else pl.Float64
    pooled = _concatenate_parts(parts, lambda part: part.cast(dtype), dtype)
    floats = pooled.cast(pl.Float64)
    if dtype == pl.Int128 and (floats.abs() >= MAX_EXACT_INTEGER).any():
        floats = (pooled - pooled.bottom_k(1)).cast(pl.Float64)
    return floats.to_numpy()


def _convert_to_nanoseconds(part: pl.Series) -> pl.Series:
    part = part.cast(pl.Datetime("ms")) if part.dtype == pl.Date else part
    unit = pl.Series([_NANOSECONDS_PER_UNIT[getattr(part.dtype, "time_unit", "ns")]], dtype=pl.Int128)
    return part.to_physical().cast(pl.Int128) * unit


def _pool_times(parts: list[pl.Series]) -> np.ndarray:
    """Return seconds since the earliest value."""
    pooled = _concatenate_parts(parts, _convert_to_nanoseconds, pl.Int128)
    return (pooled - pooled.bottom_k(1)).cast(pl.Float64).to_numpy() / 1e9


def _pool_categories(parts: list[pl.Series]) -> tuple[np.ndarray, pl.Series]:
    """Return each row's level index, and the levels in descending order of frequency."""
    pooled = _concatenate_parts(parts, lambda part: part.cast(pl.String), pl.String).alias("level")
    # Ties are broken by value, because the order of first occurrence depends on the sample labels.
    levels = pooled.drop_nulls().value_counts().sort("count", "level", descending=[True, False])["level"]
    return pooled.cast(pl.Enum(levels)).to_physical().cast(pl.Float64).to_numpy(), levels
