"""Validation of one sample, and conversion to columns of equal length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy, convert_to_real_array
from howfar.containers.adapters import (
    convert_to_host_array,
    extract_container_columns,
    is_series,
    is_sparse_array,
)
from howfar.containers.observations import validate_column_shape
from howfar.distributions.base import Distribution
from howfar.distributions.samples import Samples

_NARROW_FLOAT_SIZES = {
    "float32": 4,
    "Float32": 4,
    "float": 4,
    "float[pyarrow]": 4,
    "float16": 2,
    "Float16": 2,
}


@dataclass(frozen=True)
class SampleColumns:
    """The columns of one sample, and their names if it has any."""

    columns: Any
    """An array of shape (column_count, row_count), or a list of 1-D arrays and series."""
    names: tuple[Any, ...] | None

    @property
    def row_count(self) -> int:
        return len(self.columns[0])

    @property
    def is_numeric(self) -> bool:
        arrays = [self.columns] if isinstance(self.columns, np.ndarray) else self.columns
        return all(isinstance(array, np.ndarray) and array.dtype.kind in "fiub" for array in arrays)

    def select_columns(self, names: Sequence[Any]) -> Any:
        """Return the columns in the order of `names`; unnamed columns keep their order."""
        if self.names in (None, names):
            return self.columns
        columns_by_name = dict(zip(self.names or (), self.columns, strict=True))
        return [columns_by_name[name] for name in names]


def extract_sample_columns(sample: Any, name: str) -> SampleColumns:
    """Return the columns of a container or of an unweighted `Samples`, called `name` in errors."""
    if isinstance(sample, Distribution):
        sample = _get_observations(sample, name)
    if is_sparse_array(sample):
        raise TypeError(f"{name} is a sparse matrix, but a sample must be dense. Use {name}.toarray().")
    extracted = extract_container_columns(sample, name)
    if extracted is None:
        raise ValueError(
            f"{name} is a single {type(sample).__name__}, but a sample has shape (rows,) or (rows, columns)."
        )
    names, columns = extracted
    if not len(columns):
        raise ValueError(f"{name} has no columns.")
    if isinstance(columns, np.ndarray):
        # Converted as (rows, columns), so that an error gives the index in the user's array.
        return SampleColumns(_convert_values(columns.T, name).T, None)
    labels = [name] if names is None else [f"{name}[{key!r}]" for key in names]
    columns = list(map(_convert_values, columns, labels))
    for column, label in zip(columns, labels, strict=True):
        validate_column_shape(column, label)
    return SampleColumns(columns, names)


def get_float_widths(columns: Any) -> list[int]:
    """Return the bytes per value of each column of narrow floats, and 8 for any other column."""

    def get_width(column: Any) -> int:
        dtype = column.dtype if hasattr(column, "dtype") else column.type
        return _NARROW_FLOAT_SIZES.get(getattr(dtype, "name", None) or str(dtype), 8)

    return (
        [get_width(columns)] * len(columns)
        if isinstance(columns, np.ndarray)
        else list(map(get_width, columns))
    )


def _convert_values(values: Any, name: str) -> Any:
    """Convert to a NumPy array, except for a series whose dtype NumPy could lose."""
    if is_series(values) and not isinstance(getattr(values, "dtype", None), np.dtype):
        return values
    array = convert_to_host_array(values, name)
    if isinstance(array, np.ma.MaskedArray):
        missing_value = np.array(np.nan if array.dtype.kind in "fiub" else None)
        return np.where(np.ma.getmaskarray(array), missing_value, array)
    return array if array.dtype.kind in "OUSTMm" else convert_to_real_array(array, name)


def _get_observations(distribution: Distribution, name: str) -> Any:
    if not isinstance(distribution, Samples):
        raise TypeError(
            f"{name} is a {type(distribution).__name__}, but it must be a sample of observations."
        )
    if distribution.batch_shape:
        raise ValueError(f"{name} is a batch of shape {distribution.batch_shape}, but it must be one sample.")
    weights = distribution.weights
    if weights is not None and np.ptp(convert_to_numpy(weights)) > 0:
        raise ValueError(
            f"{name} has weights, but this function requires rows of equal weight. "
            "If the weights are counts, repeat each row that many times."
        )
    return distribution.values
