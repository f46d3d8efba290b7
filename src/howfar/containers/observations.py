"""Conversion of observations to arrays, and of two arrays to a common scale without loss of precision."""

import contextlib
import datetime
import math
from collections.abc import Iterator, MappingView, Set
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_real_array,
    get_namespace,
    get_tensor_backend,
    has_any_tensor,
    is_tensor,
    validate_elements,
)
from howfar.containers.adapters import (
    extract_container_columns,
    is_data_frame,
    is_library_instance,
    is_series,
    is_table,
    materialize_container,
)

MAX_EXACT_INTEGER = 2**53
"""float64 represents every integer up to this magnitude."""
_TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def convert_to_observations(values: Any, name: str) -> Array:
    """Convert `values` to an array of finite numbers, timestamps or durations, keeping their dtype."""
    values = convert_to_array(values, name)
    inspected = values
    if is_tensor(values) and (backend := get_tensor_backend(values)).can_use_cpu_kernel(values):
        # torch's isfinite takes several passes, on threads that keep spinning afterwards.
        inspected = backend.convert_to_numpy(values)
    if type(inspected) is np.ndarray and (
        inspected.dtype.kind in "iub" or np.count_nonzero(np.isfinite(inspected)) == inspected.size
    ):
        return values
    is_finite = get_namespace(values).isfinite(values)
    constraint = "a sample cannot contain missing or infinite values. Drop them first."
    return validate_elements(is_finite, values, name, constraint)


def is_weight_vector(weights: Array) -> bool:
    """Return whether `weights` is a NumPy vector of finite, non-negative numbers, not all of them 0."""
    if type(weights) is not np.ndarray or weights.ndim != 1 or not len(weights):
        return False
    # Both return the index of a NaN, and have less overhead than min and max.
    return weights.item(weights.argmin()) >= 0 and 0 < weights.item(weights.argmax()) < math.inf


def convert_to_array(values: Any, name: str) -> Array:
    """Convert `values` as `convert_to_observations` does, without checking that they are finite."""
    if type(values) is np.ndarray or type(values) is list:
        if type(values) is list and values and is_tensor(values[0]):
            return convert_to_real_array(values, name)
        try:
            array = np.asarray(values)
        except (ValueError, RuntimeError, TypeError):
            return convert_to_real_array(values, name)
        if type(values) is list and values and type(values[0]) is int and array.dtype.kind == "f":
            # NumPy converts a list to floats if it has integers on both sides of 2^63.
            array = np.array(values, dtype=object) if array.max() >= 2**63 else array
        elif array.dtype.kind in "OV" and is_table(values):
            return _stack_columns(values, name)
    elif is_tensor(values) or (isinstance(values, np.ma.MaskedArray) and not is_table(values)):
        return convert_to_real_array(values, name)
    elif is_series(values):
        array = _convert_series(values)
    else:
        array = _convert_container(materialize_container(values), name)
    if array.dtype.kind in "fi" and array.dtype.isnative:
        return array
    if array.dtype.kind == "O" and array.size and isinstance(array.flat[0], _TIME_TYPES):
        array = _unbox_times(array, name)
    elif array.dtype.kind == "O" and array.size and all(type(item) is int for item in array.flat):
        return _unbox_integers(array, name)
    if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in ("Y", "M"):
        return array.astype("datetime64[D]")
    if array.dtype.kind in "Mm":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return convert_to_real_array(array, name)


def _convert_series(series: Any) -> np.ndarray:
    dtype = getattr(series, "dtype", None)
    if dtype is None:
        # Arrow's to_numpy refuses to copy.
        return np.asarray(series)
    if getattr(dtype, "tz", None) is not None:
        # pandas would box each timestamp of a column with a time zone.
        return np.asarray(series, dtype=f"datetime64[{dtype.unit}]")
    return np.asarray(series.to_numpy())


def _convert_container(container: Any, name: str) -> Array:
    if is_data_frame(container):
        array = np.asarray(container.to_numpy())
        # Next to numeric columns, Polars converts times to their integer representation.
        dtypes = container.dtypes if is_library_instance(container, "polars", "DataFrame") else ()
        if array.dtype.kind in "fi" and any(dtype.is_temporal() for dtype in dtypes):
            raise _create_mixed_units_error(name)
        return array
    if is_table(container):
        return _stack_columns(container, name)
    if isinstance(container, Set | Iterator | MappingView):
        raise TypeError(
            f"{name} is a {type(container).__name__}, but it must be a sequence. Use list({name})."
        )
    try:
        return np.asarray(container)
    except np.exceptions.DTypePromotionError:
        raise _create_mixed_units_error(name) from None
    except ValueError:
        return convert_to_real_array(container, name)


def _stack_columns(table: Any, name: str) -> Array:
    """Convert a table to an array of shape (row_count, column_count)."""
    names, columns = extract_container_columns(table, name) or ((), ())
    labels = [f"{name}[{key!r}]" for key in names or ()]
    arrays = list(map(convert_to_array, columns, labels))
    for array, label in zip(arrays, labels, strict=True):
        validate_column_shape(array, label)
    if not arrays:
        return np.empty((0, 0))
    # NumPy would promote integers to durations.
    if len({array.dtype.kind if _has_time_dtype(array) else "f" for array in arrays}) > 1:
        raise _create_mixed_units_error(name)
    return convert_to_real_array(arrays, name).T if has_any_tensor(*arrays) else np.stack(arrays, axis=1)


def _has_time_dtype(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "Mm"


def validate_column_shape(column: Any, name: str) -> None:
    """Raise ValueError unless the array or series `column` is one-dimensional."""
    if getattr(column, "ndim", 1) != 1:
        raise ValueError(
            f"{name} is not a column: its shape is {tuple(column.shape)}, but it must be (rows,)."
        )


def _create_mixed_units_error(name: str) -> ValueError:
    return ValueError(
        f"{name} has both time columns and columns of another type. Convert the times to numbers."
    )


def _unbox_integers(objects: np.ndarray, name: str) -> np.ndarray:
    for dtype in (np.int64, np.uint64):
        with contextlib.suppress(OverflowError):
            return objects.astype(dtype)
    floats = convert_to_real_array(objects, name)
    constraint = "an integer beyond 64 bits would lose digits. Subtract an offset, or convert to floats."
    validate_elements(objects == floats.astype(object), objects, name, constraint)
    return floats


def _unbox_times(objects: np.ndarray, name: str) -> np.ndarray:
    def unbox_time(time: Any) -> Any:
        if hasattr(time, "to_numpy"):
            return time.to_numpy()
        if getattr(time, "tzinfo", None) is not None:
            return time.astimezone(datetime.UTC).replace(tzinfo=None)
        return time

    is_time = np.array([isinstance(item, _TIME_TYPES) for item in objects.flat]).reshape(objects.shape)
    validate_elements(is_time, objects, name, "the first value is a time. Drop or convert the others first.")
    is_duration = isinstance(objects.flat[0], datetime.timedelta | np.timedelta64)
    dtype = "timedelta64" if is_duration else "datetime64"
    return np.array([unbox_time(item) for item in objects.flat], dtype=dtype).reshape(objects.shape)


def convert_to_common_scale(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return `x` and `y` both as int64 or both as float64, and the number of ticks per unit.

    Differences are preserved. The unit of timestamps and durations is the second. The last axis holds
    the coordinates of a point.
    """
    kinds = x.dtype.kind + y.dtype.kind
    if x.dtype == y.dtype == np.int64:
        return x, y, 1.0
    if kinds == "ff":
        return x.astype(np.float64, copy=False), y.astype(np.float64, copy=False), 1.0
    if "M" in kinds or "m" in kinds:
        return _convert_to_ticks(x, y)
    if np.can_cast(x.dtype, np.int64) and np.can_cast(y.dtype, np.int64):
        return x.astype(np.int64, copy=False), y.astype(np.int64, copy=False), 1.0
    if kinds == "uu":
        offset = np.uint64(2**63)
        return (x - offset).view(np.int64), (y - offset).view(np.int64), 1.0
    if _has_inexact_integers(x) or _has_inexact_integers(y):
        with np.errstate(invalid="ignore"):
            x_integers, y_integers = x.astype(np.int64), y.astype(np.int64)
        if (x_integers == x).all() and (y_integers == y).all() and max(x.max(), y.max()) < 2**63:
            return x_integers, y_integers, 1.0
    return *convert_pair_to_floats(x, y), 1.0


def _convert_to_ticks(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    if x.dtype.kind != y.dtype.kind:
        raise TypeError(f"One sample has dtype {x.dtype} and the other {y.dtype}. Convert both to one kind.")
    steps = []
    for times in (x, y):
        unit, count = np.datetime_data(times.dtype)
        if unit in ("Y", "M", "generic"):
            raise TypeError(f"A {times.dtype} has no fixed length in seconds. Convert it to days.")
        steps.append(np.ones((), f"m8[{count}{unit}]"))
    tick = np.ones((), f"m8[{np.datetime_data(np.result_type(x.dtype, y.dtype))[0]}]")
    x, y = x.view(np.int64), y.view(np.int64)
    x_step, y_step = (int(step // tick) for step in steps)
    ticks_per_second = float(np.timedelta64(1, "s") / tick)
    if x_step == y_step == 1:
        return x, y, ticks_per_second
    if _compute_max_magnitude(x) * x_step < 2**63 and _compute_max_magnitude(y) * y_step < 2**63:
        return x * x_step, y * y_step, ticks_per_second
    # int64 overflows, as for the year 3000 in nanoseconds.
    return x * float(x_step), y * float(y_step), ticks_per_second


def _compute_max_magnitude(integers: np.ndarray) -> int:
    return max(int(integers.max()), -int(integers.min()))


def _has_inexact_integers(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and _compute_max_magnitude(values) > MAX_EXACT_INTEGER


def convert_pair_to_floats(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both as float64, relative to a common origin if they have integers that would be rounded."""
    for values in (x, y):
        if _has_inexact_integers(values):
            origin = np.median(values.reshape(-1, values.shape[-1]), axis=0)
            return _subtract_origin(x, origin), _subtract_origin(y, origin)
    return x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)


def _subtract_origin(values: np.ndarray, origin: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values - origin
    # float64 represents each 32-bit half exactly.
    low_bits = values & 0xFFFFFFFF
    return ((values - low_bits) - origin) + low_bits
