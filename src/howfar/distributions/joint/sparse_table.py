"""A sparse table of weights: grouping its cells, and aligning the cells of two tables."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from howfar.containers.labels import Labels, normalize_labels
from howfar.distributions.joint.kernels.information import add_to_groups

NO_LOWS = np.empty(0)
"""The low parts of weights that have none."""


def sum_by_group(highs: np.ndarray, lows: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the total weight of each group, as rows (high, low)."""
    sums = np.zeros((group_count, 2))
    add_to_groups(highs, lows, groups, sums)
    return sums


class SparseTable(NamedTuple):
    """Weighted combinations of labels, in coordinate format. An unlisted combination has weight 0."""

    levels: tuple[Labels, ...]
    """The labels of each variable."""
    codes: np.ndarray
    """Shape (variable_count, cell_count): indices into `levels`."""
    weights: np.ndarray
    is_sorted: bool = False
    """Whether the cells are known to be distinct and sorted by code."""

    def compute_groups(self, variables: Sequence[int]) -> tuple[np.ndarray, int]:
        """Return an index per cell, which is equal for cells that agree on `variables`, and its bound."""
        if not variables:
            return np.zeros(len(self.weights), np.intp), 1
        groups, group_count = self.codes[variables[0]], len(self.levels[variables[0]])
        for variable in variables[1:]:
            size = len(self.levels[variable])
            groups, group_count = groups * size + self.codes[variable], group_count * size
            if group_count > 2 * len(groups):
                distinct, groups = np.unique(groups, return_inverse=True)
                group_count = len(distinct)
        return groups, group_count

    def merge_groups(self, groups: np.ndarray, group_count: int) -> tuple["SparseTable", np.ndarray]:
        """Return one cell for each group of positive weight, and the rounding errors of their weights."""
        highs, lows = sum_by_group(self.weights, NO_LOWS, groups, group_count).T
        cell_indices = np.empty(group_count, np.intp)
        cell_indices[groups] = np.arange(len(groups))
        (kept,) = (highs > 0).nonzero()
        return SparseTable(self.levels, self.codes.take(cell_indices[kept], axis=1), highs[kept]), lows[kept]

    def merge_duplicates(self) -> "SparseTable":
        """Return the table with one cell per combination of positive weight, sorted by code."""
        if not self.is_sorted:
            groups, group_count = self.compute_groups(range(len(self.levels)))
            if not (groups[1:] > groups[:-1]).all():
                return self.merge_groups(groups, group_count)[0]
        return self.filter_cells(self.weights > 0)

    def select_variables(self, variables: Sequence[int]) -> "SparseTable":
        return SparseTable(
            tuple(self.levels[i] for i in variables), self.codes[list(variables)], self.weights
        )

    def filter_cells(self, mask: np.ndarray) -> "SparseTable":
        return (
            self
            if mask.all()
            else SparseTable(self.levels, self.codes.compress(mask, axis=1), self.weights[mask])
        )

    def list_keys(self) -> list[Any]:
        """Return the labels of each cell as a tuple, or as a bare label if there is one variable."""
        pairs = zip(self.levels, self.codes.tolist(), strict=True)
        columns = [[labels[code] for code in codes] for labels, codes in pairs]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def align_table_weights(p: SparseTable, q: SparseTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of both tables over the union of their cells."""
    if p.levels == q.levels and np.array_equal(p.codes, q.codes):
        return p.weights, q.weights
    levels, codes = [], []
    for p_labels, q_labels, p_codes, q_codes in zip(p.levels, q.levels, p.codes, q.codes, strict=True):
        labels, merged_codes = encode_labels(p_labels + q_labels)
        levels.append(labels)
        codes.append(np.concatenate([p_codes, merged_codes[len(p_labels) :][q_codes]]))
    pooled = SparseTable(tuple(levels), np.array(codes), np.empty(len(codes[0])))
    groups, group_count = pooled.compute_groups(range(len(levels)))
    p_weights, q_weights = np.zeros((2, group_count))
    p_weights[groups[: len(p.weights)]], q_weights[groups[len(p.weights) :]] = p.weights, q.weights
    return p_weights, q_weights


def encode_labels(column: Sequence[Hashable]) -> tuple[Labels, np.ndarray]:
    """Return the distinct labels in order of appearance, and each element's index among them."""
    code_by_value = dict.fromkeys(column)
    code_by_label: dict[Hashable, int] = {}
    for value, label in zip(code_by_value, normalize_labels(code_by_value), strict=True):
        code_by_value[value] = code_by_label.setdefault(label, len(code_by_label))
    return tuple(code_by_label), np.fromiter(map(code_by_value.__getitem__, column), np.intp, len(column))
