"""Estimation and lookup of the leaf values of the trees that `splitting` grows."""

import math

import numpy as np

from howfar.inference.models.honest_forest.kernels.splitting import OUT_OF_BAG
from howfar.inference.models.kernels.binning import is_left_branch
from howfar.runtime.jit import jitable, kernel

# A split of two classes with this chi-squared has reliability 1/2, regardless of its row count.
_CHI_SQUARED_THRESHOLD = 12.0
_ROW_BATCH_SIZE = 1024


@kernel
def _find_leaves(
    codes: np.ndarray, rows: np.ndarray, nodes: np.ndarray, leaves: np.ndarray, active: np.ndarray
) -> None:
    """Write each row's leaf. All rows descend one level per pass, which overlaps memory latency."""
    for index in range(len(rows)):
        leaves[index], active[index] = 0, index
    count = len(rows) if nodes[0, 3] else 0
    while count:
        active_count = np.uint64(0)
        for position in range(count):
            slot = active[position]
            node = leaves[slot]
            is_left = is_left_branch(codes[nodes[node, 0], rows[slot]], nodes[node, 1], nodes[node, 2])
            node = np.uint32(nodes[node, 3] + (not is_left))
            leaves[slot], active[active_count] = node, slot
            active_count += np.uint64(nodes[node, 3] != 0)
        count = int(np.int64(active_count))


@kernel
def add_leaf_counts(
    codes: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add each row's weight to the count of its class in its leaf."""
    leaves, active = np.empty(_ROW_BATCH_SIZE, np.uint32), np.empty(_ROW_BATCH_SIZE, np.uint32)
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        batch = rows[start : start + _ROW_BATCH_SIZE]
        _find_leaves(codes, batch, nodes, leaves, active)
        for index in range(len(batch)):
            counts[leaves[index], labels[batch[index]]] += weights[batch[index]]


@jitable
def _compute_reliability(
    values: np.ndarray, left: int, left_size: float, right_size: float, resolution: float
) -> float:
    """Return the proportion of the contrast between two children that remains after shrinkage."""
    size = left_size + right_size
    chi_squared, threshold = 0.0, _CHI_SQUARED_THRESHOLD - 4
    for label in range(values.shape[1]):
        total = values[left, label] + values[left + 1, label]
        if total > 0:
            contrast = values[left, label] / left_size - values[left + 1, label] / right_size
            chi_squared += contrast * contrast * left_size * right_size / (total + 0.5)
            threshold += 2
    # Along a smooth trend the contrast grows with the node, so the signal-to-noise ratio is cubic.
    size_ratio, effect_ratio = size / resolution, chi_squared / threshold
    odds = size_ratio * size_ratio * size_ratio * 4 * left_size * right_size / (size * size)
    odds += effect_ratio * effect_ratio * effect_ratio
    return odds / (1 + odds)


@kernel
def convert_counts_to_posteriors(
    nodes: np.ndarray, priors: np.ndarray, resolution: float, values: np.ndarray
) -> None:
    """Convert leaf counts to proportions, shrinking the splits of fewer than `resolution` rows.

    A leaf's proportions are weighted by the square root of its row count.
    """
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node, 3]
        if left:
            for label in range(len(priors)):
                values[node, label] = values[left, label] + values[left + 1, label]
    for label in range(len(priors)):
        values[0, label] = priors[label]
    for node in range(len(nodes)):
        left, left_size, right_size = nodes[node, 3], 0.0, 0.0
        if not left:
            continue
        for label in range(len(priors)):
            left_size += values[left, label]
            right_size += values[left + 1, label]
        has_rows, step = left_size * right_size > 0, 0.0
        if has_rows:
            step = _compute_reliability(values, left, left_size, right_size, resolution)
            step /= left_size + right_size
        left_weight = 1.0 if nodes[left, 3] else math.sqrt(left_size + 0.5)
        right_weight = 1.0 if nodes[left + 1, 3] else math.sqrt(right_size + 0.5)
        for label in range(len(priors)):
            contrast = 0.0
            if has_rows:
                contrast = values[left, label] / left_size - values[left + 1, label] / right_size
            values[left, label] = left_weight * max(values[node, label] + step * right_size * contrast, 0.0)
            values[left + 1, label] = right_weight * max(
                values[node, label] - step * left_size * contrast, 0.0
            )


@kernel
def add_posteriors(
    codes: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    roles: np.ndarray,
    start: int,
    stop: int,
    sums: np.ndarray,
) -> None:
    """Sum the leaf values of rows `start:stop` over all trees or, given `roles`, the out-of-bag trees."""
    batch = np.empty(_ROW_BATCH_SIZE, np.uint32)
    leaves, active = np.empty_like(batch), np.empty_like(batch)
    for tree in range(len(roots)):
        tree_nodes, tree_values = nodes[roots[tree] :], values[roots[tree] :]
        for batch_start in range(start, stop, _ROW_BATCH_SIZE):
            count = 0
            for row in range(batch_start, min(batch_start + _ROW_BATCH_SIZE, stop)):
                batch[count] = row
                count += len(roles) == 0 or roles[tree, row] == OUT_OF_BAG
            _find_leaves(codes, batch[:count], tree_nodes, leaves, active)
            for index in range(count):
                for label in range(values.shape[1]):
                    sums[batch[index], label] += tree_values[leaves[index], label]
