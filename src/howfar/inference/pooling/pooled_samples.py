"""Samples in any container, concatenated into one matrix of matched columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from howfar.containers.observations import MAX_EXACT_INTEGER
from howfar.inference.pooling.sample_columns import SampleColumns, extract_sample_columns, get_float_widths

MAX_INDICATOR_COUNT = 64
"""Per categorical column. More one-hot columns would dominate the other columns and the memory."""


@dataclass(frozen=True)
class PooledSamples:
    """Several samples, concatenated. Each column is one variable, and a text column adds further ones."""

    values: np.ndarray
    """Shape (variable_count, row_count). NaN is missing; a category is its frequency rank, from 0."""
    is_category: np.ndarray
    column_indices: np.ndarray
    """The source column of each variable. The first variables are the columns themselves."""
    column_names: tuple[Any, ...]
    """The columns' indices if no sample has names."""
    sample_names: tuple[str, ...]
    sizes: tuple[int, ...]

    @property
    def labels(self) -> np.ndarray:
        """The index of each row's sample."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def build_finite_matrix(self, function_name: str) -> np.ndarray:
        """Return `build_matrix()` for a function that requires every value to be finite."""
        is_finite = np.isfinite(self.values)
        if not is_finite.all():
            column, row = np.argwhere(~is_finite)[0]
            label = self.labels[row]
            problem = "a missing value (NaN)" if np.isnan(self.values[column, row]) else "an infinite value"
            raise ValueError(
                f"{self.sample_names[label]} has {problem} in row {row - sum(self.sizes[:label])}, "
                f"column {self.column_names[column]!r}, but {function_name} requires finite values. "
                "Drop or impute it, or use classifier_test."
            )
        return self.build_matrix()

    def build_matrix(self) -> np.ndarray:
        """Return a matrix with one row per observation, in which categories are one-hot encoded."""
        if not self.is_category.any():
            return np.ascontiguousarray(self.values.T)
        variables = zip(self.values, self.is_category, strict=True)
        return np.column_stack(
            [_encode_one_hot(values) if is_category else values for values, is_category in variables]
        )


def _encode_one_hot(levels: np.ndarray) -> np.ndarray:
    """Return an indicator column for each frequent level, and one for all other levels."""
    capped = np.minimum(levels, MAX_INDICATOR_COUNT - 1)
    return (capped[:, None] == np.arange(np.nanmax(capped) + 1)).astype(np.float64)


def name_samples(x: Any, y: Any, more: Sequence[Any]) -> dict[str, Any]:
    """Return the samples under the names that error messages use."""
    return {"x": x, "y": y} | {f"sample {number}": sample for number, sample in enumerate(more, start=3)}


def pool_samples(samples: Mapping[str, Any], min_row_count: int, tokenize_text: bool = True) -> PooledSamples:
    """Concatenate the named samples. Tables are matched by column name, and arrays by position.

    With `tokenize_text=False`, every string column is only categorical.
    """
    tables = {name: extract_sample_columns(sample, name) for name, sample in samples.items()}
    for name, table in tables.items():
        if table.row_count < min_row_count:
            raise ValueError(
                f"{name} has too few rows: {table.row_count}, but at least {min_row_count} are required. "
                "Each row is one observation."
            )
    names = _match_column_names(tables)
    aligned = {name: table.select_columns(names) for name, table in tables.items()}
    if all(table.is_numeric for table in tables.values()):
        values = _pool_numeric_columns(list(aligned.values()))
        is_category, column_indices = np.zeros(len(names), bool), np.arange(len(names))
    else:
        from howfar.inference.pooling.mixed_columns import pool_mixed_columns

        values, is_category, column_indices = pool_mixed_columns(aligned, names, tokenize_text)
    _round_to_narrowest_float(values, is_category[: len(names)], list(aligned.values()))
    sizes = tuple(table.row_count for table in tables.values())
    return PooledSamples(values, is_category, column_indices, names, tuple(tables), sizes)


def _pool_numeric_columns(tables: Sequence[Any]) -> np.ndarray:
    """Concatenate as float64. Integers that would be rounded are offset by their minimum."""
    pooled = np.empty((len(tables[0]), sum(len(table[0]) for table in tables)))
    if all(isinstance(table, np.ndarray) and table.dtype.kind == "f" for table in tables):
        return np.concatenate(tables, axis=1, out=pooled)
    for column, *parts in zip(pooled, *tables, strict=True):
        np.concatenate(parts, out=column)
        if np.result_type(*parts).kind in "iu" and np.abs(column).max() >= MAX_EXACT_INTEGER:
            integers = np.concatenate(parts)
            column[:] = integers.astype(np.uint64) - integers.min().astype(np.uint64)
    return pooled


def _round_to_narrowest_float(values: np.ndarray, is_category: np.ndarray, tables: Sequence[Any]) -> None:
    """Keep storage precision from separating the samples: 0.1 differs between float32 and float64."""
    widths = np.array([get_float_widths(table) for table in tables])
    for index in np.flatnonzero((widths.min(axis=0) < widths.max(axis=0)) & ~is_category):
        with np.errstate(over="ignore", under="ignore"):
            rounded = values[index].astype(f"f{widths[:, index].min()}")
        np.copyto(values[index], rounded, where=np.isfinite(rounded))


def _match_column_names(tables: Mapping[str, SampleColumns]) -> tuple[Any, ...]:
    """Check that the columns match; return the names in the first named sample, or else the indices."""
    headers = {name: table.names for name, table in tables.items() if table.names is not None}
    for (first, first_header), (second, second_header) in pairwise(headers.items()):
        first_counts, second_counts = Counter(first_header), Counter(second_header)
        unmatched = {first: first_counts - second_counts, second: second_counts - first_counts}
        if any(unmatched.values()):
            details = "; ".join(
                f"only {name} has {list(keys)!r:.200}" for name, keys in unmatched.items() if keys
            )
            raise ValueError(
                f"The columns of {first} and {second} do not match: {details}. Select the shared ones."
            )
        if first_header != second_header and len(first_counts) < len(first_header):
            duplicate = first_counts.most_common(1)[0][0]
            raise ValueError(f"{first} has several columns named {duplicate!r}. Rename them.")
    (first, column_count), *others = ((name, len(table.columns)) for name, table in tables.items())
    for name, other_count in others:
        if other_count != column_count:
            raise ValueError(
                f"The columns do not match: {first} has {column_count} and {name} has {other_count}. "
                "Each row is one observation, and all samples must have the same columns."
            )
    return next(iter(headers.values()), tuple(range(column_count)))
