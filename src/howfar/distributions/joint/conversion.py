"""Converts a dict, an array, a cross-tabulation, or a prior and a likelihood to a joint table."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from howfar.backends.arrays import convert_to_numpy, convert_to_real_array, validate_elements
from howfar.containers.adapters import is_data_frame, is_library_instance, is_series
from howfar.containers.labels import normalize_labels, split_labels
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.categorical.weights import SUM_TOLERANCE
from howfar.distributions.joint.sparse_table import SparseTable, encode_labels
from howfar.distributions.variables import VariableIndex, format_name_list


def validate_weights(weights: Any, name: str) -> np.ndarray:
    """Return `weights` as a finite, non-negative float64 array."""
    weights = convert_to_numpy(convert_to_real_array(weights, name)).astype(np.float64, order="C")
    if weights.size and weights.min() >= 0 and weights.max() < np.inf:
        return weights
    is_valid = (weights >= 0) & (weights < np.inf)
    return validate_elements(is_valid, weights, name, "weights must be finite and non-negative.")


def convert_table(table: Any, names: tuple[Any, ...], labels: Any) -> tuple[tuple[Any, ...], SparseTable]:
    """Return the variable names and the sparse form of a table of weights. `names` may be empty."""
    if is_data_frame(table):
        table = _stack_frame(table, names)
    if hasattr(table, "keys"):
        if labels is not None:
            raise ValueError("labels must be None unless table is an array; this table has its own labels.")
        if not names and is_series(table) and None not in table.index.names:
            names = tuple(table.index.names)
        sparse_table = _convert_mapping(table, len(names))
    else:
        if isinstance(labels, Mapping):
            names = names or tuple(labels)
            VariableIndex(names).find_indices(list(labels))
            labels = [labels.get(name) for name in names]
        sparse_table = _convert_array(table, labels)
    if names and len(names) != len(sparse_table.levels):
        raise ValueError(f"table has {len(sparse_table.levels)} axes, but names has {len(names)} elements.")
    return names or tuple(range(len(sparse_table.levels))), sparse_table


def _stack_frame(frame: Any, names: tuple[Any, ...]) -> Any:
    """Convert a pandas table with labeled rows and columns to a Series."""
    has_named_axes = is_library_instance(frame, "pandas", "DataFrame") and (
        names or None not in frame.columns.names
    )
    if not has_named_axes or (names and set(names) <= set(frame.columns)):
        raise TypeError(
            "table is a data frame. For rows of observations use Joint.from_frame(table); "
            "for a pandas table of weights pass names=[row variable, column variable]."
        )
    return frame.stack(list(range(frame.columns.nlevels)), future_stack=True)


def _convert_mapping(table: Any, variable_count: int) -> SparseTable:
    is_dict = isinstance(table, Mapping)
    keys, values = (list(table), list(table.values())) if is_dict else (table.index.tolist(), table)
    if not keys:
        raise ValueError("table is empty, but at least one weight must be positive.")
    rows = [key if isinstance(key, tuple) else (key,) for key in keys]
    variable_count = variable_count or len(rows[0])
    for key in [key for key, row in zip(keys, rows, strict=True) if len(row) != variable_count][:1]:
        raise ValueError(
            f"table has the key {key!r}, but each key needs {variable_count} labels, one per variable."
        )
    try:
        weights = validate_weights(values, "table").reshape(len(keys))
    except (TypeError, ValueError):
        # Find the invalid entry, to name its key in the error.
        for key, value in table.items():
            if validate_weights(value, f"table[{key!r}]").ndim:
                raise ValueError(
                    f"table[{key!r}] is {value!r:.60}, but it must be a single number."
                ) from None
        raise
    levels, codes = zip(
        *(encode_labels([row[i] for row in rows]) for i in range(variable_count)), strict=True
    )
    return SparseTable(levels, np.array(codes), weights)


def _convert_array(table: Any, labels: Sequence[Iterable[Hashable] | None] | None) -> SparseTable:
    weights = validate_weights(table, "table")
    if not weights.ndim or not weights.size:
        raise ValueError(f"table has shape {weights.shape}, but each variable needs an axis with labels.")
    labels = [None] * weights.ndim if labels is None else labels
    if len(labels) != weights.ndim:
        raise ValueError(f"table has {weights.ndim} axes, but labels has {len(labels)} lists.")
    levels = []
    for axis, (requested, size) in enumerate(zip(labels, weights.shape, strict=True)):
        requested = range(size) if requested is None else requested
        axis_labels = normalize_labels(requested.tolist() if hasattr(requested, "tolist") else requested)
        if not size == len(axis_labels) == len(set(axis_labels)):
            raise ValueError(
                f"Axis {axis} of table needs {size} distinct labels, but has {format_name_list(axis_labels)}."
            )
        levels.append(axis_labels)
    is_positive = weights.ravel() > 0
    if is_positive.all():
        codes, weights = np.indices(weights.shape).reshape(weights.ndim, -1), weights.ravel()
    else:
        codes, weights = _list_cells(is_positive.nonzero()[0], weights)
    return SparseTable(tuple(levels), codes, weights, is_sorted=True)


def _list_cells(flat_indices: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes and the weights of some cells. `np.unravel_index` is several times slower."""
    codes = np.empty((table.ndim, len(flat_indices)), np.intp)
    codes[-1] = flat_indices
    for axis in range(table.ndim - 1, 0, -1):
        np.floor_divide(codes[axis], table.shape[axis], out=codes[axis - 1])
        codes[axis] -= codes[axis - 1] * table.shape[axis]
    return codes, table.take(flat_indices)


def convert_vector(values: Any, name: str) -> dict[Hashable, float]:
    """Return the weights of a dict, a Series, a vector or a `Categorical`, by label."""
    if isinstance(values, Categorical):
        weights, labels = convert_to_numpy(values.probabilities), values.labels
    else:
        weights, labels = split_labels(values, name)
    if weights.ndim != 1 or not len(weights):
        raise ValueError(f"{name} has shape {tuple(weights.shape)}, but it must be one vector of outcomes.")
    weight_by_label = dict(zip(labels or range(len(weights)), weights.tolist(), strict=True))
    for label in [label for label, weight in weight_by_label.items() if not 0 <= weight < np.inf][:1]:
        validate_weights(weight_by_label[label], f"{name}[{label!r}]")
    return weight_by_label


def extend_table(prior: SparseTable, likelihood: Any) -> SparseTable:
    """Add a variable to `prior`, splitting each cell by its row of `likelihood`."""
    if is_library_instance(likelihood, "pandas", "DataFrame"):
        likelihood = dict(likelihood.iterrows())
    elif not isinstance(likelihood, Mapping):
        likelihood = dict(enumerate(likelihood))
    rows = {}
    for key, values in zip(normalize_labels(likelihood), likelihood.values(), strict=True):
        rows[key] = convert_vector(values, f"likelihood[{key!r}]")
        total = sum(rows[key].values())
        # Normalizing a row that omits an outcome would silently change the posterior.
        if abs(total - 1) > SUM_TOLERANCE * (1 + 1e-6):
            raise ValueError(
                f"likelihood[{key!r}] sums to {total:.6g}, but it must sum to 1. "
                "List every outcome, or for counts use Categorical."
            )
    labels = encode_labels([label for row in rows.values() for label in row])[0]
    code_by_label = {label: code for code, label in enumerate(labels)}
    prior_indices, codes, probabilities = [], [], []
    for cell_index, key in enumerate(prior.list_keys()):
        if key not in rows:
            raise ValueError(f"likelihood has no row for {key!r}, only for {format_name_list(list(rows))}.")
        total = sum(rows[key].values())
        prior_indices += [cell_index] * len(rows[key])
        codes += [code_by_label[label] for label in rows[key]]
        probabilities += [probability / total for probability in rows[key].values()]
    weights = prior.weights[prior_indices] * probabilities
    return SparseTable((*prior.levels, labels), np.vstack([prior.codes[:, prior_indices], codes]), weights)
