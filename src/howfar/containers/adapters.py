"""Recognition of users' containers, and extraction of their columns.

No container library is imported here unless a container requires it. To support another container,
subclass `ContainerAdapter` and add an instance to `_TABLE_ADAPTERS`.
"""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import convert_to_numpy, convert_to_real_array, is_tensor


class ContainerColumns(NamedTuple):
    """The columns of a container, each in the type of its own library."""

    names: tuple[Any, ...] | None
    """None for an array or a series, whose columns are matched by position."""
    columns: Any
    """A list of columns, or an array of shape (column_count, row_count)."""


class ContainerAdapter(ABC):
    """Access to the columns of one type of in-memory container."""

    @abstractmethod
    def accepts_container(self, container: Any) -> bool:
        """Return whether this adapter reads `container`."""

    @abstractmethod
    def get_column_names(self, container: Any) -> tuple[Any, ...] | None:
        """Return the column names, which may repeat, or None if the container has none."""

    @abstractmethod
    def extract_columns(self, container: Any, name: str) -> Any:
        """Return the columns in order. `name` identifies the container in error messages."""


class _ArrowAdapter(ContainerAdapter):
    def accepts_container(self, container: Any) -> bool:
        return _has_attributes(type(container), "column_names", "columns")

    def get_column_names(self, container: Any) -> tuple[Any, ...]:
        return tuple(container.column_names)

    def extract_columns(self, container: Any, name: str) -> Any:
        return list(container.columns)


class _PolarsAdapter(ContainerAdapter):
    def accepts_container(self, container: Any) -> bool:
        return _has_attributes(type(container), "get_columns")

    def get_column_names(self, container: Any) -> tuple[Any, ...]:
        return tuple(container.columns)

    def extract_columns(self, container: Any, name: str) -> Any:
        return container.get_columns()


class _PandasAdapter(ContainerAdapter):
    """pandas frames and frames with the same interface. The index is not a column."""

    def accepts_container(self, container: Any) -> bool:
        return _has_attributes(type(container), "items", "columns")

    def get_column_names(self, container: Any) -> tuple[Any, ...]:
        return tuple(container.columns)

    def extract_columns(self, container: Any, name: str) -> Any:
        return [column for _, column in container.items()]


class _MappingAdapter(ContainerAdapter):
    def accepts_container(self, container: Any) -> bool:
        return isinstance(container, Mapping) and not is_sparse_array(container)

    def get_column_names(self, container: Any) -> tuple[Any, ...]:
        return tuple(container)

    def extract_columns(self, container: Any, name: str) -> Any:
        # A value that is not a column is left to the caller, which knows the types that it converts.
        lengths = [(key, len(value)) for key, value in container.items() if _has_length(value)]
        for key, length in lengths:
            if length != lengths[0][1]:
                raise ValueError(
                    f"The columns of {name} differ in length: {lengths[0][0]!r} has {lengths[0][1]:,} "
                    f"values and {key!r} has {length:,}."
                )
        return list(container.values())


class _RecordListAdapter(ContainerAdapter):
    def accepts_container(self, container: Any) -> bool:
        is_sequence = isinstance(container, list | tuple) and len(container) > 0
        return is_sequence and all(isinstance(record, Mapping) for record in container)

    def get_column_names(self, container: Any) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(key for record in container for key in record))

    def extract_columns(self, container: Any, name: str) -> Any:
        return [[record.get(key) for record in container] for key in self.get_column_names(container)]


class _StructuredArrayAdapter(ContainerAdapter):
    def accepts_container(self, container: Any) -> bool:
        return isinstance(container, np.ndarray) and container.dtype.names is not None

    def get_column_names(self, container: Any) -> tuple[Any, ...]:
        return tuple(container.dtype.names)

    def extract_columns(self, container: Any, name: str) -> Any:
        return [container[field] for field in container.dtype.names]


class _ArrayAdapter(ContainerAdapter):
    """Arrays, tensors, series and sequences of shape (row_count,) or (row_count, column_count)."""

    def accepts_container(self, container: Any) -> bool:
        is_sequence = isinstance(container, Sequence) and not isinstance(container, str | bytes)
        return is_sequence or _has_attributes(type(container), "__array__") or is_tensor(container)

    def get_column_names(self, container: Any) -> None:
        return None

    def extract_columns(self, container: Any, name: str) -> Any:
        if is_series(container):
            return [container]
        array = convert_to_host_array(container, name)
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} has shape {array.shape}, but it must be (rows,) or (rows, columns).")
        return array[None] if array.ndim == 1 else array.T


_TABLE_ADAPTERS = (
    _ArrowAdapter(),
    _PolarsAdapter(),
    _PandasAdapter(),
    _MappingAdapter(),
    _RecordListAdapter(),
    _StructuredArrayAdapter(),
)
_ADAPTERS = (*_TABLE_ADAPTERS, _ArrayAdapter())


def extract_container_columns(container: Any, name: str) -> ContainerColumns | None:
    """Return the columns of `container`, loading it if it is lazy; None if no adapter accepts it."""
    container = materialize_container(container)
    for adapter in _ADAPTERS:
        if adapter.accepts_container(container):
            names = adapter.get_column_names(container)
            return ContainerColumns(names, adapter.extract_columns(container, name))
    return None


def get_column_names(container: Any) -> tuple[Any, ...]:
    """Return the column names of an in-memory table, or () for any other value."""
    for adapter in _TABLE_ADAPTERS:
        if adapter.accepts_container(container):
            return adapter.get_column_names(container) or ()
    return ()


def materialize_container(container: Any) -> Any:
    """Load a Polars lazy frame, a Dask collection or an Arrow stream; return any other value unchanged.

    A stream can be read only once, so call this first if `container` is used several times.
    """
    if is_lazy_frame(container):
        return container.collect()
    if is_dask_frame(container):
        return container.compute()
    if _is_arrow_stream(container):
        if hasattr(container, "read_all"):
            # Unlike a Polars frame, an Arrow table holds every Arrow type and repeated names.
            return container.read_all()
        import polars as pl

        return pl.DataFrame(container)
    return container


def is_table(value: Any) -> bool:
    """Return whether `value` has named columns. A mapping does only if its values are sequences."""
    if type(value) is np.ndarray:
        return value.dtype.names is not None
    if type(value) is list or type(value) is tuple:
        return bool(value) and isinstance(value[0], Mapping)
    if is_series(value) or is_tensor(value):
        return False
    if isinstance(value, Mapping):
        return not is_sparse_array(value) and len(value) > 0 and all(map(_has_length, value.values()))
    if is_lazy_frame(value) or _is_arrow_stream(value):
        return True
    return any(adapter.accepts_container(value) for adapter in _TABLE_ADAPTERS)


def is_library_instance(value: object, library: str, class_name: str) -> bool:
    """Return `isinstance(value, library.class_name)` without importing `library`."""
    # A module that another thread is still importing may not define the class yet.
    return isinstance(value, getattr(sys.modules.get(library), class_name, ()))


def is_data_frame(value: object) -> bool:
    """Return whether `value` is an in-memory frame with `to_numpy`, as in pandas and Polars."""
    return _has_attributes(type(value), "columns", "to_numpy")


def is_series(value: object) -> bool:
    """Return whether `value` is one column of pandas, Polars or Arrow."""
    return (
        _has_attributes(type(value), "to_numpy")
        and getattr(value, "ndim", 1) == 1
        and not is_data_frame(value)
    )


def is_lazy_frame(value: object) -> bool:
    """Return whether `value` is a lazy frame with the interface of Polars."""
    return _has_attributes(type(value), "collect_schema", "collect")


def is_dask_frame(value: object) -> bool:
    """Return whether `value` is a Dask frame or series."""
    return _has_attributes(type(value), "__dask_graph__", "map_partitions")


def is_sparse_array(value: object) -> bool:
    """Return whether `value` is a SciPy sparse array or matrix."""
    return _has_attributes(type(value), "toarray")


def convert_to_host_array(values: Any, name: str) -> np.ndarray:
    """Convert a tensor or a sequence to NumPy, keeping the mask and the types of mixed values."""
    if is_tensor(values):
        return convert_to_numpy(convert_to_real_array(values, name))
    if isinstance(values, np.ma.MaskedArray):
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        return convert_to_real_array(values, name)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        # NumPy converts the numbers in a sequence to strings if it also contains a string.
        return np.asarray(values, dtype=object)
    return array


def _is_arrow_stream(value: object) -> bool:
    # Frames and series export streams too, but they are already in memory.
    if not _has_attributes(type(value), "__arrow_c_stream__") or _has_attributes(type(value), "to_numpy"):
        return False
    return not any(adapter.accepts_container(value) for adapter in _TABLE_ADAPTERS)


def _has_length(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _look_up_attributes(container_type: type, *names: str) -> bool:
    return all(hasattr(container_type, name) for name in names)


# Looking up the type avoids running properties. A failed lookup is slow, hence the cache.
_has_attributes: Callable[..., bool] = functools.lru_cache(maxsize=1024)(_look_up_attributes)
