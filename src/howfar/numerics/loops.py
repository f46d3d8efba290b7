"""Compiled loops that apply a function of floats to broadcast arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types

from howfar.runtime.jit import intrinsic, jitable, kernel
from howfar.runtime.threads import map_blocks

# A column has either one entry for each result, or this many, which every tile of results reuses.
_TILE_SIZE = 512
# Converting fewer float32 values costs less than compiling the loop a second time.
_FLOAT32_THRESHOLD = 4096
_FLOAT64 = np.dtype(np.float64)


def _generate_pointers(context: Any, builder: Any, columns_type: Any, arguments: Any) -> list[Any]:
    columns, count, start, offset = arguments[:4]
    pointers = []
    for k in range(len(columns_type)):
        array = context.make_array(columns_type.dtype)(context, builder, builder.extract_value(columns, k))
        tile_start = builder.select(builder.icmp_signed("==", array.nitems, count), start, start.type(0))
        pointers.append(builder.gep(builder.gep(array.data, [tile_start]), [offset]))
    return pointers


def _load_in_python(columns: Any, count: int, start: int, offset: int) -> tuple[Any, ...]:
    return tuple(np.float64(column[start * (len(column) == count) + offset]) for column in columns)


def _store_in_python(columns: Any, count: int, start: int, offset: int, values: Any, factor: float) -> None:
    for column, value in zip(columns, values, strict=True):
        column[start * (len(column) == count) + offset] = value * factor


@intrinsic(fallback=_load_in_python)
def _load_entries(context: Any, columns: Any, count: Any, start: Any, offset: Any) -> Any:
    """Return one entry of each column as a float64; Numba cannot compile the generator expression."""
    result_type = types.UniTuple(types.float64, len(columns))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.cast(builder, builder.load(pointer), columns.dtype.dtype, types.float64)
            for pointer in _generate_pointers(context, builder, columns, arguments)
        ]
        return context.make_tuple(builder, result_type, values)

    return result_type(columns, *[types.intp] * 3), generate_code


@intrinsic(fallback=_store_in_python)
def _store_entries(
    context: Any, columns: Any, count: Any, start: Any, offset: Any, values: Any, factor: Any
) -> Any:
    """Write each of `values`, times `factor`, to its column."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for k, pointer in enumerate(_generate_pointers(context, builder, columns, arguments)):
            product = builder.fmul(builder.extract_value(arguments[4], k), arguments[5])
            builder.store(context.cast(builder, product, types.float64, columns.dtype.dtype), pointer)

    values_type = types.UniTuple(types.float64, len(columns))
    return types.void(columns, *[types.intp] * 3, values_type, types.float64), generate_code


def create_value_loop(formula: Callable[..., float]) -> Callable[..., bool]:
    """Return the loop of `formula(*entries, *options)`, which has one output and always succeeds."""

    @kernel
    def fill_values(inputs: Any, options: Any, outputs: Any, count: int) -> bool:
        for start in range(0, count, _TILE_SIZE):
            for offset in range(min(_TILE_SIZE, count - start)):
                value = formula(*(_load_entries(inputs, count, start, offset) + options))
                _store_entries(outputs, count, start, offset, (value,), 1.0)
        return True

    return fill_values


def create_gradient_loop(derivatives: Callable[..., tuple[float, ...]]) -> Callable[..., bool]:
    """Return the loop of `derivatives(*entries, *options)` times the cotangent, which is the last input.

    It succeeds if the outputs that have an entry for each result are finite.
    """

    @kernel
    def fill_gradients(inputs: Any, options: Any, outputs: Any, count: int) -> bool:
        is_finite = True
        for start in range(0, count, _TILE_SIZE):
            for offset in range(min(_TILE_SIZE, count - start)):
                entries = _load_entries(inputs, count, start, offset)
                values = derivatives(*(entries[:-1] + options))
                _store_entries(outputs, count, start, offset, values, entries[-1])
            is_finite &= _are_tiles_finite(outputs, count, start)
        return is_finite

    return fill_gradients


@jitable
def _are_tiles_finite(columns: Any, count: int, start: int) -> bool:
    is_finite = True
    for column in columns:
        if len(column) == count:
            for index in range(np.uint64(start), np.uint64(min(start + _TILE_SIZE, count))):
                is_finite &= column[index] - column[index] == 0
    return is_finite


def get_read_only_view(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only float64 array, so that a kernel is compiled for one array type only."""
    view = np.ascontiguousarray(array, np.float64).view()
    view.setflags(write=False)
    return view


def _slice_flattened(array: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return `array.ravel()[start:stop]`, without copying the rows that it does not touch."""
    if array.ndim == 1:
        return array[start:stop]
    row_size = array.size // len(array)
    first, last = start // row_size, -(-stop // row_size)
    start, stop = start - first * row_size, stop - first * row_size
    if last == first + 1:
        return _slice_flattened(array[first], start, stop)
    return array[first:last].reshape(-1)[start:stop]


def _read_block(array: np.ndarray, shape: tuple[int, ...], start: int, stop: int, dtype: Any) -> np.ndarray:
    """Return the column of `array`, broadcast to `shape` and flattened, for results `start` to `stop`."""
    if array.shape == shape and array.flags.c_contiguous:
        block = array.ravel()[start:stop]
    elif array.size == 1 or not any(array.strides):
        block = np.empty(_TILE_SIZE, dtype)
        block.fill(array.item(0))
    else:
        block = np.ascontiguousarray(_slice_flattened(np.broadcast_to(array, shape), start, stop))
    block = block if block.dtype is dtype else block.astype(dtype)
    block.setflags(write=False)
    return block


def run_loop(
    loop: Callable[..., bool],
    arrays: Sequence[np.ndarray],
    options: tuple[float, ...],
    output_flags: Sequence[bool],
    ns_per_item: float,
) -> list[Any] | None:
    """Return the flagged outputs of `loop` in the broadcast shape, or None if it does not succeed.

    The other outputs are None. The arithmetic is in float64, but float32 arrays may give float32 outputs.
    """
    broadcast = np.broadcast(*arrays)
    shape, size = broadcast.shape, broadcast.size
    dtype = np.result_type(*arrays) if size > _FLOAT32_THRESHOLD else _FLOAT64
    outputs = [np.empty(shape, dtype) if flag else None for flag in output_flags]

    def fill_block(start: int, stop: int) -> bool:
        inputs = [_read_block(array, shape, start, stop, dtype) for array in arrays]
        # A discarded output must not have one entry for each result.
        scratch_size = _TILE_SIZE + (stop - start == _TILE_SIZE)
        blocks = [np.empty(scratch_size, dtype) if x is None else x.ravel()[start:stop] for x in outputs]
        return loop(tuple(inputs), options, tuple(blocks), stop - start)

    return outputs if not size or all(map_blocks(fill_block, size, ns_per_item)) else None
