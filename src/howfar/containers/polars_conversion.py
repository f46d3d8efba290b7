"""Conversion of in-memory containers and Python objects to Polars."""

import contextlib
import datetime
import itertools
import json
import operator
import os
import re
import uuid
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.adapters import extract_container_columns, is_library_instance, materialize_container
from howfar.containers.arrow_conversion import convert_arrow_array, convert_arrow_table
from howfar.containers.column_names import make_unique_names
from howfar.containers.extension_types import decode_periods

MAX_SPARSE_KEY_COUNT = 2000
"""The limit on the distinct keys of records that contain under `_MIN_KEY_DENSITY` of them on average."""
_MIN_KEY_DENSITY = 0.02
_NATIVE_TYPES = {str, bool, float, datetime.date, datetime.time, datetime.timedelta}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def convert_to_polars(container: Any, name: str = "the table") -> pl.DataFrame:
    """Convert any container that `adapters` accepts to a Polars frame. `name` is used in error messages.

    Rows and dtypes are preserved, except that a column of mixed objects becomes text. A pandas index is
    dropped.
    """
    if is_library_instance(container, "pyarrow", "RecordBatchReader"):
        container = container.read_all()
    container = materialize_container(container)
    if isinstance(container, pl.DataFrame):
        return container
    if is_library_instance(container, "pyarrow", "Table"):
        return convert_arrow_table(container)
    # A list of paths would be read as one column of file names.
    is_path_list = isinstance(container, list | tuple) and all(
        isinstance(item, str | os.PathLike) for item in container
    )
    extracted = None if is_path_list else extract_container_columns(container, name)
    if extracted is None:
        raise TypeError(
            f"{name} is of type {type(container).__name__}, but a table must be a path, a pandas, Polars, "
            "Arrow or Dask frame, a dict of columns, a list of records or an array."
        )
    labels, columns = extracted
    if labels is None:
        series_name = getattr(container, "name", None)
        labels = ("" if series_name is None else series_name,) * len(columns)
    return pl.DataFrame(
        [
            _convert_column(column, label, name).alias(label)
            for label, column in zip(make_unique_names(labels), columns, strict=True)
        ]
    )


def _convert_column(values: Any, label: str, table_name: str) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if is_library_instance(values, "pandas", "Series") or is_library_instance(values, "pandas", "Index"):
        return _convert_pandas_array(values.array)
    if is_library_instance(values, "pandas", "Categorical"):
        return _convert_pandas_array(values)
    if any(is_library_instance(values, "pyarrow", class_name) for class_name in ("Array", "ChunkedArray")):
        return convert_arrow_array(values)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return pl.Series(values)
    if hasattr(values, "__array__") and np.ndim(values) == 1:
        return _convert_numpy_array(np.asanyarray(values))
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind in "fiu":
        return convert_objects_to_series(list(values))
    if isinstance(values, list | tuple | range):
        return convert_objects_to_series(list(values))
    raise TypeError(f"Column {label!r} of {table_name} is not a list or a one-dimensional array.")


def _convert_pandas_array(array: Any) -> pl.Series:
    """Convert through NumPy, because `polars.from_pandas` requires pyarrow."""
    dtype = array.dtype
    if dtype.name == "category":
        levels = _convert_pandas_array(dtype.categories.array)
        codes = pl.Series(array.codes).replace(-1, None)
        is_label = levels.dtype == pl.String or levels.dtype.is_numeric()
        return (levels.cast(pl.String).cast(pl.Categorical) if is_label else levels).gather(codes)
    if getattr(dtype, "storage", None) == "pyarrow":
        return convert_arrow_array(array.__arrow_array__())
    if getattr(dtype, "tz", None):
        return _convert_numpy_array(np.asarray(array.tz_convert(None))).dt.replace_time_zone("UTC")
    # The test for nulls takes longer than the conversion, and strings need it only for NaN and NA.
    if dtype.kind == "O" and (strings := _convert_strings(array)) is not None:
        return strings
    null_mask = np.asarray(array.isna())
    if dtype.name.startswith("period"):
        return decode_periods(_convert_numpy_array(np.ma.array(array.asi8, mask=null_mask)), array.freqstr)
    if dtype.kind in "iufb" and hasattr(dtype, "numpy_dtype") and null_mask.any():
        values = array.to_numpy(dtype.numpy_dtype, na_value=0)
        return _convert_numpy_array(np.ma.array(values, mask=null_mask))
    values = np.asarray(array)
    if values.dtype != object:
        return _convert_numpy_array(values)
    values = values.copy()
    values[null_mask] = None
    return convert_objects_to_series(values.tolist())


def _convert_numpy_array(values: np.ndarray) -> pl.Series:
    if isinstance(values, np.ma.MaskedArray):
        return _convert_numpy_array(values.data).scatter(np.flatnonzero(np.ma.getmaskarray(values)), None)
    kind = values.dtype.kind
    if kind in "mM":
        unit = np.datetime_data(values.dtype)[0]
        return pl.Series(values.astype(f"{kind}8[{unit if unit in ('ms', 'ns') else 'us'}]"))
    if kind in "iufb":
        dtype = np.dtype(float) if values.itemsize > 8 else values.dtype.newbyteorder("=")
        return pl.Series(values.astype(dtype, copy=False))
    return convert_objects_to_series(values.tolist())


def convert_objects_to_series(values: list[Any]) -> pl.Series:
    """Convert Python objects to a series whose dtype represents all of them; String for mixed types."""
    if (strings := _convert_strings(values)) is not None:
        return strings
    types = set(map(type, values)) - {type(None)}
    if len(types) <= 1 and types <= _NATIVE_TYPES:
        # Polars rejects a string with a lone surrogate.
        with contextlib.suppress(UnicodeError):
            return pl.Series(values)
    # Nested iterators test the magnitudes three times as fast as a generator expression.
    is_large = map(operator.gt, map(abs, filter(None, values)), itertools.repeat(2**53))
    if types and types <= {int, float} and not any(is_large):
        return pl.Series(values, dtype=pl.Int64 if types == {int} else pl.Float64)
    if types and types <= {list, np.ndarray} and (vectors := _convert_vectors(values)) is not None:
        return vectors
    if types == {dict} and (keys := dict.fromkeys(key for value in values for key in value or ())):
        validate_key_count(len(keys), sum(map(len, filter(None, values))) / len(values), "A column of dicts")
        fields = [convert_objects_to_series([(value or {}).get(key) for value in values]) for key in keys]
        return pl.DataFrame(dict(zip(make_unique_names(keys), fields, strict=True))).to_struct()
    # Type inference parses numbers and dates from their text.
    return pl.Series([format_value(value) for value in values], dtype=pl.String)


def _convert_strings(values: Any) -> pl.Series | None:
    """Return a String column if the first value is a string, and every other one is a string or None."""
    if len(values) and type(values[0]) is str:
        with contextlib.suppress(TypeError, ValueError):
            return pl.Series(values if type(values) is list else np.asarray(values).tolist(), dtype=pl.String)
    return None


def _convert_vectors(values: list[Any]) -> pl.Series | None:
    """Return an array column if all values are None or equally long lists of floats. Text is far slower."""
    try:
        matrix = np.array([value for value in values if value is not None])
    except ValueError:
        return None
    if matrix.ndim != 2 or matrix.dtype.kind != "f" or not matrix.size:
        return None
    is_present = pl.Series([value is not None for value in values])
    vectors = _convert_numpy_array(matrix.ravel()).reshape(matrix.shape)
    return vectors if is_present.all() else vectors.gather((is_present.cum_sum() - 1).set(~is_present, None))


def validate_key_count(key_count: int, keys_per_record: float, name: str) -> None:
    """Reject sparse records, whose table of one column per key would take quadratic memory."""
    if key_count > MAX_SPARSE_KEY_COUNT and keys_per_record < _MIN_KEY_DENSITY * key_count:
        raise ValueError(
            f"{name} has at least {key_count:,} distinct keys, and each key would become a column. The "
            f"limit is {MAX_SPARSE_KEY_COUNT:,} if a record has under {_MIN_KEY_DENSITY:.0%} of the keys. "
            'Store keys that are data as values, as in [{"key": ..., "value": ...}].'
        )


def format_value(value: Any) -> str | None:
    """Format `value` as a text file would store it, with lists and dicts as JSON."""
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return _format_bytes(value)
    if isinstance(value, list | tuple | dict | set | frozenset | np.ndarray):
        return json.dumps(_convert_to_json(value), separators=(",", ":"), ensure_ascii=False, default=str)
    return str(value).encode(errors="backslashreplace").decode()


def _format_bytes(value: bytes) -> str:
    text = value.decode(errors="backslashreplace")
    # Polars reads a UUID from Parquet as 16 bytes without its type, and such bytes are not text.
    if len(value) == 16 and (text.encode() != value or _CONTROL_CHARACTER.search(text)):
        return str(uuid.UUID(bytes=value))
    return text


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(_convert_to_json, value), key=str)
    return list(map(_convert_to_json, value)) if isinstance(value, list | tuple) else value
