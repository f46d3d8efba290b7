"""Zero-copy access to the bytes of a Polars string column, through the Arrow C stream interface.

Polars has no public accessor for its buffers, and copying the strings out takes five times as long as
hashing them.
"""

import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import NamedTuple

import numpy as np
import polars as pl

_Release = CFUNCTYPE(None, c_void_p)
_Get = CFUNCTYPE(c_int, c_void_p, c_void_p)
_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ArrowSchema(ctypes.Structure):
    _fields_ = (
        ("format", c_char_p),
        *((name, c_void_p) for name in ("name", "metadata")),
        *((name, c_int64) for name in ("flags", "n_children")),
        *((name, c_void_p) for name in ("children", "dictionary")),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _ArrowArray(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
        ("buffers", POINTER(c_void_p)),
        *((name, c_void_p) for name in ("children", "dictionary")),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _ArrowArrayStream(ctypes.Structure):
    _fields_ = (("get_schema", _Get), ("get_next", _Get))


class StringViews(NamedTuple):
    """One Arrow array of the type Utf8View."""

    views: np.ndarray
    """uint64 of shape (row_count, 2): a 32-bit length, then either up to 12 bytes padded with zeros, or a
    4-byte prefix, a 32-bit buffer index and a 32-bit offset into that buffer."""
    buffer_starts: np.ndarray
    """The index in `words` at which each data buffer starts."""
    words: np.ndarray
    """The uint64 at every byte offset from the first data buffer to the last. Only entries inside a buffer
    may be read, so this array must never be printed or copied."""

    def __repr__(self) -> str:
        return f"<StringViews of {len(self.views)} rows>"


def iterate_string_views(strings: pl.Series) -> Iterator[tuple[int, StringViews]]:
    """Yield the first row index and the views of each chunk. The views are valid until the next iteration."""
    capsule = strings.__arrow_c_stream__()
    address = _get_capsule_pointer(capsule, b"arrow_array_stream")
    stream, schema, array = _ArrowArrayStream.from_address(address), _ArrowSchema(), _ArrowArray()
    _validate_status(stream.get_schema(address, ctypes.byref(schema)))
    arrow_format = schema.format
    schema.release(ctypes.byref(schema))
    if arrow_format != b"vu":
        raise RuntimeError(f"Polars {pl.__version__} exports strings as {arrow_format!r}; expected b'vu'.")
    start = 0
    while start < len(strings):
        _validate_status(stream.get_next(address, ctypes.byref(array)))
        try:
            if array.length:
                yield start, _create_views(array)
            start += array.length
        finally:
            array.release(ctypes.byref(array))


def _validate_status(status: int) -> None:
    if status:
        raise OSError(status, "Polars could not export a string column through the Arrow C stream interface")


class _Memory:
    """Read-only 64-bit words at an address, for `np.asarray`."""

    def __init__(self, address: int, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "typestr": "<u8",
            "shape": shape,
            "strides": strides,
        }


def _create_views(array: _ArrowArray) -> StringViews:
    # The buffers are: validity, views, any number of data buffers, and the sizes of those.
    _, views, *data, sizes = array.buffers[: array.n_buffers]
    byte_counts = ctypes.cast(sizes, POINTER(c_int64))[: len(data)]
    extents = [(start, start + count) for start, count in zip(data, byte_counts, strict=True) if count]
    low = min((start for start, _ in extents), default=views)
    high = max((stop for _, stop in extents), default=views + 16)
    return StringViews(
        np.asarray(_Memory(views + 16 * array.offset, (array.length, 2))),
        np.array([(start or low) - low for start in data], np.int64),
        np.asarray(_Memory(low, (max(high - low - 7, 2),), (1,))),
    )
