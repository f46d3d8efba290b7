"""Counts the rows of a table of observations into a joint table."""

import datetime
import re
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np

from howfar.containers.adapters import extract_container_columns
from howfar.containers.labels import Labels
from howfar.containers.observations import validate_column_shape
from howfar.distributions.joint.conversion import validate_weights
from howfar.distributions.joint.kernels.factorization import fill_codes
from howfar.distributions.joint.sparse_table import SparseTable, encode_labels
from howfar.distributions.variables import VariableIndex

# A column of fractional values is continuous if it has more distinct values than this base count,
# plus one for every `_MIN_ROWS_PER_LABEL` rows.
_BASE_LABEL_COUNT = 10
_MIN_ROWS_PER_LABEL = 10


def count_rows(frame: Any, columns: Any, weights: Hashable | None) -> tuple[tuple[Any, ...], SparseTable]:
    """Return the variable names and the table of a frame with one row per observation."""
    extracted = extract_container_columns(frame, "frame")
    if extracted is None or extracted.names is None:
        raise TypeError(f"frame must be a data frame or a dict of columns; got {type(frame).__name__}.")
    available = VariableIndex(extracted.names)

    def get_column(name: Hashable) -> Any:
        column = extracted.columns[available.find_indices([name])[0]]
        validate_column_shape(column, f"frame[{name!r}]")
        return column

    requested = [name for name in available.names if name != weights] if columns is None else columns
    names = tuple(available.names[index] for index in available.find_indices(requested))
    row_count = len(get_column(names[0]))
    if not row_count:
        raise ValueError("frame has no rows, but it must have at least one.")
    max_label_count = _BASE_LABEL_COUNT + row_count / _MIN_ROWS_PER_LABEL
    if weights is None:
        row_weights = np.ones(row_count)
    else:
        row_weights = validate_weights(get_column(weights), f"frame[{weights!r}]")
        max_label_count = _compute_weighted_label_limit(row_weights, len(names))
    levels, codes = zip(*(_encode_column(get_column(name)) for name in names), strict=True)
    for name, labels in zip(names, levels, strict=True):
        if len(labels) > max_label_count and _has_continuous_type(get_column(name), labels):
            raise ValueError(
                f"frame[{name!r}] must be discrete; got {len(labels):,} distinct continuous values in "
                f"{row_count:,} rows, whose counts would give a meaningless entropy and mutual information. "
                "Bin the continuous columns first (numpy.digitize, pandas.qcut), or use "
                "howfar.estimate_mutual_information. If the values are categories, convert them to strings."
            )
    return names, SparseTable(levels, np.array(codes, np.intp), row_weights)


def _compute_weighted_label_limit(weights: np.ndarray, variable_count: int) -> float:
    """Return the number of distinct values above which a column of weighted rows is continuous."""
    # Weighted rows may enumerate the cells of a table. With one variable every value then occurs once,
    # and on a grid at least twice. Integer weights are counts of observations.
    if variable_count == 1:
        return np.inf
    with np.errstate(over="ignore"):
        observation_count = 0 if (weights % 1).any() else weights.sum()
    return _BASE_LABEL_COUNT + max(len(weights) / 2, observation_count / _MIN_ROWS_PER_LABEL)


def _has_continuous_type(column: Any, labels: Labels) -> bool:
    """Return whether `column` has fractional values and is not declared categorical."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "Mm":
        # The labels of nanosecond times are integers.
        labels = column.astype(f"{column.dtype.kind}8[us]").tolist()
    return str(getattr(column, "dtype", "")) != "category" and any(map(_is_fractional, labels))


def _is_fractional(label: Any) -> bool:
    """Return whether `label` is a non-integer number, or a time that is not a multiple of a day."""
    if isinstance(label, datetime.datetime):
        return label.time() != datetime.time()
    if isinstance(label, datetime.timedelta):
        return bool(label.seconds or label.microseconds)
    # Above 2^53 every float is an integer, whatever it measures.
    return isinstance(label, float | np.floating | Decimal) and bool(abs(float(label)) > 2**53 or label % 1)


def _encode_column(column: Any) -> tuple[Labels, np.ndarray]:
    """Return `encode_labels(column)`, by the fastest method that the column's library has."""
    if hasattr(column, "factorize"):
        codes, distinct = column.factorize()
        # A missing value has the code -1.
        values = distinct.tolist() + [None] * int(codes.min() < 0)
    elif (numbers := _view_as_numbers(column)) is not None:
        codes, values = _factorize_numbers(numbers)
    else:
        methods = [name for name in ("to_pylist", "to_list", "tolist") if hasattr(column, name)]
        return encode_labels(getattr(column, methods[0])() if methods else column)
    labels, merged_codes = encode_labels(values)
    return labels, codes if len(labels) == len(values) and codes.min() >= 0 else merged_codes[codes]


def _view_as_numbers(column: Any) -> np.ndarray | None:
    """Return a column of booleans, integers or floats as an array; None if that would change its labels."""
    type_name = str(getattr(column, "dtype", "")).lower()
    if not re.fullmatch("bool(ean)?|(u?int|float)(8|16|32|64)", type_name) or np.ma.is_masked(column):
        return None
    numbers = np.asarray(column)
    return numbers if numbers.dtype.kind == type_name[0] else None


def _factorize_numbers(numbers: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Return codes and distinct values: sorted if they are signed integers, else in order of appearance."""
    keys = np.ascontiguousarray(numbers, np.float64 if numbers.dtype.kind == "f" else np.int64).view(np.int64)
    # Polars gives read-only arrays, and this makes one compilation serve both kinds.
    keys.flags.writeable = False
    codes, first_indices = np.empty(len(keys), np.intp), np.empty(len(keys), np.intp)
    count = fill_codes(keys, np.zeros(2 << len(keys).bit_length(), np.intp), codes, first_indices)
    distinct = numbers[first_indices[:count]]
    if numbers.dtype.kind == "i":
        distinct, ranks = np.unique(distinct, return_inverse=True)
        codes = ranks.take(codes)
    return codes, distinct.tolist()
