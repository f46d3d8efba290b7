"""Loops that are scalar in a compiled kernel, and run on blocks of elements in an interpreted one.

The body of `for rows in iterate_lanes(n)` is written once, for an index and for a slice alike, so the
interpreter runs it at the speed of NumPy. It must use `where` in place of `if`, and the functions below
for whatever combines the iterations (the lanes of a block). Both ways give the same bits.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from howfar.numerics.elementary import overload_in_kernels, where
from howfar.runtime.numba_internals import alias_in_kernels

# The temporary arrays of a block stay in the processor's cache.
_LANE_COUNT = 8192


@alias_in_kernels(range)
def iterate_lanes(*bounds: int) -> Iterator[Any]:
    """Yield the indices of `range(*bounds)`, for use as subscripts."""
    indices = range(*bounds)
    for start in indices[::_LANE_COUNT]:
        yield slice(start, min(start + _LANE_COUNT, indices.stop))


@alias_in_kernels(range)
def iterate_lane_values(*bounds: int) -> Iterator[Any]:
    """Yield the integers of `range(*bounds)`, for use in arithmetic."""
    return (np.arange(lanes.start, lanes.stop) for lanes in iterate_lanes(*bounds))


@alias_in_kernels(bool)
def is_any_lane(mask: Any) -> Any:
    """Return whether `mask` is true in any lane."""
    return mask.any()


@alias_in_kernels(operator.pos)
def get_last_lane(values: Any) -> Any:
    """Return the last lane of `values`, or the scalar `values`."""
    return values[-1] if isinstance(values, np.ndarray) else values


@overload_in_kernels(lambda previous, values: previous)
def shift_lanes(previous: Any, values: Any) -> Any:
    """Return what `values` was one iteration earlier, given that it was `previous` before these lanes."""
    return np.concatenate([[get_last_lane(previous)], values[:-1]]) if np.ndim(values) else previous


@overload_in_kernels(lambda maximum, value: where(value > maximum, value, maximum))
def raise_maximum(maximum: float, values: Any) -> float:
    """Return the largest of `maximum` and the lanes of `values`."""
    return max(maximum, np.max(values))


@alias_in_kernels(operator.add)
def add_integer_lanes(total: Any, values: Any) -> Any:
    """Add every lane to `total`. The order is unspecified, so the sum must be exact."""
    return total + values.sum()


@alias_in_kernels(operator.add)
def accumulate_sums(previous: Any, values: Any) -> Any:
    """Return the cumulative sums of the lanes, continued from the `previous` ones."""
    return _accumulate_lanes(np.add, previous, values)


@alias_in_kernels(operator.mul)
def accumulate_products(previous: Any, values: Any) -> Any:
    """Return the cumulative products of the lanes, continued from the `previous` ones."""
    return _accumulate_lanes(np.multiply, previous, values)


def _accumulate_lanes(operation: np.ufunc, previous: Any, values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return operation(previous, values)
    values = values.copy()
    values[0] = operation(get_last_lane(previous), values[0])
    return operation.accumulate(values, out=values)


@alias_in_kernels(operator.add)
def add_lanes(total: Any, values: Any) -> Any:
    """Add the lanes to `total`, in order."""
    return get_last_lane(accumulate_sums(total, values))


@alias_in_kernels(math.log)
def compute_libm_log(values: Any) -> Any:
    """Return the logarithms of positive `values`. NumPy's own differ from the C library's in the last bit."""
    return np.fromiter(map(math.log, values.tolist()), np.float64, len(values))


def _add_at_index(array: np.ndarray, index: int, value: Any) -> None:
    # An unsigned index needs no check for wraparound.
    array[np.uint64(index)] += value


@overload_in_kernels(_add_at_index)
def add_at(array: np.ndarray, indices: Any, values: Any) -> None:
    """Add each lane of `values` to the element of `array` at its index. Indices may repeat."""
    np.add.at(array, indices, np.asarray(values, array.dtype))


def _lower_at_index(array: np.ndarray, index: int, value: Any) -> None:
    if value < array[index]:
        array[index] = value


@overload_in_kernels(_lower_at_index)
def lower_at(array: np.ndarray, indices: Any, values: Any) -> None:
    """Lower the element of `array` at each lane's index to its value, which is not NaN."""
    np.minimum.at(array, indices, values)


def _append_value(array: np.ndarray, length: int, value: Any, is_selected: bool) -> int:
    array[np.uint64(length)] = value
    return length + is_selected


@overload_in_kernels(_append_value)
def append_lanes(array: np.ndarray, length: int, values: Any, mask: Any) -> int:
    """Store the `values` in `mask` from `array[length]` on, and return the new length.

    The element after them may be overwritten.
    """
    selected = values[mask]
    array[length : length + len(selected)] = selected
    return length + len(selected)


def _compare_with_maximum(maximum: float, maximum_index: int, value: float, index: int) -> tuple[float, int]:
    return (value, index) if value > maximum else (maximum, maximum_index)


@overload_in_kernels(_compare_with_maximum)
def update_maximum(maximum: float, maximum_index: int, values: Any, lanes: Any) -> tuple[float, int]:
    """Return the first largest of `values` and its index in `iterate_lanes`, if it exceeds `maximum`."""
    offset = int(values.argmax())
    return _compare_with_maximum(maximum, maximum_index, values[offset], lanes.start + offset)
