"""Labeled outcomes: extraction from mappings and pandas objects, and alignment by label."""

import math
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_real_array,
    convert_to_tensors,
    get_namespace,
    has_any_tensor,
    is_tensor,
    move_axis,
)
from howfar.containers.adapters import is_data_frame, is_library_instance, is_sparse_array

Labels = tuple[Hashable, ...]

_MAX_DENSE_SIZE = 200_000_000


def is_missing_value(value: Any) -> bool:
    """Return whether a Python object is None, NaN, NaT or pandas' NA."""
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None) or bool(value != value)


def normalize_labels(labels: Iterable[Any]) -> Labels:
    """Replace every missing label with None, because NaN is unequal to itself."""
    labels = tuple(labels)
    if set(map(type, labels)) <= {str, int}:
        return labels
    return tuple(None if is_missing_value(label) else label for label in labels)


def split_labels(values: Any, name: str) -> tuple[Array, Labels | None]:
    """Return the numbers and the labels of a mapping, a pandas Series or a frame; other input has none."""
    if is_tensor(values):
        return convert_to_real_array(values, name), None
    if isinstance(values, Mapping):
        labels, numbers = normalize_labels(values), list(values.values())
        if numbers and has_any_tensor(numbers[0], numbers[-1]):
            tensors = convert_to_tensors(*numbers)
            values = get_namespace(*tensors).stack(tensors, axis=-1)
        else:
            values = move_axis(convert_to_real_array(numbers, name), 0, -1)
    elif is_library_instance(values, "pandas", "Series"):
        labels, values = normalize_labels(values.index.tolist()), values.to_numpy()
    elif is_data_frame(values):
        labels, values = normalize_labels(values.columns), values.to_numpy()
    elif is_sparse_array(values):
        if math.prod(values.shape) > _MAX_DENSE_SIZE:
            raise ValueError(
                f"{name} is a sparse array of shape {values.shape}, but at most {_MAX_DENSE_SIZE:,} entries "
                "are made dense. Pass fewer rows per call; pairwise and nearest keep rows sparse."
            )
        return convert_to_real_array(values.toarray(), name), None
    else:
        return convert_to_real_array(values, name), None
    if len(set(labels)) < len(labels):
        ((duplicate, _),) = Counter(labels).most_common(1)
        raise ValueError(f"{name} has the label {duplicate!r} more than once. Sum its weights first.")
    return convert_to_real_array(values, name), labels


def merge_labels(first: Labels, second: Labels) -> tuple[Labels, np.ndarray, np.ndarray]:
    """Return the union of the labels, and the indices in it of those of `first` and of `second`."""
    index_by_label: dict[Hashable, int] = {}
    indices = np.array(
        [index_by_label.setdefault(label, len(index_by_label)) for label in first + second], np.intp
    )
    return tuple(index_by_label), indices[: len(first)], indices[len(first) :]


def scatter_values(values: Array, indices: np.ndarray, size: int, fill_value: float) -> Array:
    """Move `values` to distinct `indices` on a last axis of length `size`, with `fill_value` elsewhere."""
    source_indices = np.full(size, len(indices))
    source_indices[indices] = np.arange(len(indices))
    xp = get_namespace(values)
    if fill_value != 0 and not is_tensor(values):
        values = values.astype(np.float64, copy=False)
    return xp.concat([values, xp.full_like(values[..., :1], fill_value)], axis=-1)[..., source_indices]
