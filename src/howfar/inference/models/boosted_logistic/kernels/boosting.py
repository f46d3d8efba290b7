"""Shallow trees on bin codes that correct a logistic score.

A tree is stored as a binary heap: node 1 is the root, and the children of n are 2n and 2n + 1. Its row
of `splits` holds a column and the range of codes that go left; a leaf has the column -1.
"""

import numpy as np

from howfar.inference.models.kernels.binning import BIN_COUNT, is_left_branch
from howfar.numerics.elementary import where
from howfar.numerics.lanes import (
    accumulate_sums,
    add_at,
    add_lanes,
    append_lanes,
    is_any_lane,
    iterate_lane_values,
    iterate_lanes,
    update_maximum,
)
from howfar.runtime.jit import jitable, kernel

_MAX_DEPTH = 5
NODE_COUNT = 2 ** (_MAX_DEPTH + 1)


@jitable
def _compute_leaf_gain(residual: float, weight: float) -> float:
    """Return about twice the log likelihood that a leaf gains, under a standard normal prior."""
    return residual * residual / (weight + 1.0)


@kernel
def _fill_histogram(
    codes: np.ndarray, rows: np.ndarray, residuals: np.ndarray, weights: np.ndarray, histogram: np.ndarray
) -> None:
    for lanes in iterate_lanes(len(histogram)):
        histogram[lanes] = 0.0
    for lanes in iterate_lanes(len(rows)):
        row = rows[lanes]
        residual, weight = residuals[row], weights[row]
        for column in range(codes.shape[1]):
            offset = 2 * (column * BIN_COUNT + np.intp(codes[row, column]))
            add_at(histogram, offset, residual)
            add_at(histogram, offset + 1, weight)


@kernel
def _find_best_split(
    histogram: np.ndarray, is_category: np.ndarray, residual: float, weight: float, split: np.ndarray
) -> float:
    """Write the best split of a node with these totals, and return its gain."""
    best = parent_gain = _compute_leaf_gain(residual, weight)
    for column in range(len(is_category)):
        column_histogram = histogram[2 * BIN_COUNT * column :]
        bin_residuals, bin_weights = column_histogram[::2], column_histogram[1::2]
        # The second pass, which sends missing values right, is needed only if there are any.
        for low in range(2 if bin_weights[0] > 1e-9 and not is_category[column] else 1):
            left_residual = left_weight = 0.0
            high = -1
            for lanes in iterate_lanes(low, BIN_COUNT):
                bin_residual, bin_weight = bin_residuals[lanes], bin_weights[lanes]
                is_occupied = bin_weight >= 1e-9
                if not is_any_lane(is_occupied):
                    continue
                if is_category[column]:
                    left_residual, left_weight = bin_residual, bin_weight
                else:
                    left_residual = accumulate_sums(left_residual, where(is_occupied, bin_residual, 0.0))
                    left_weight = accumulate_sums(left_weight, where(is_occupied, bin_weight, 0.0))
                gain = _compute_leaf_gain(left_residual, left_weight) + _compute_leaf_gain(
                    residual - left_residual, weight - left_weight
                )
                best, high = update_maximum(best, high, where(is_occupied, gain, 0.0), lanes)
            if high >= 0:
                split[0], split[1], split[2] = column, high if is_category[column] else low, high
    return best - parent_gain


@kernel
def grow_tree(
    codes: np.ndarray,
    is_category: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    min_gain: float,
    rows: np.ndarray,
    right_rows: np.ndarray,
    histograms: np.ndarray,
    spans: np.ndarray,
    splits: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Split greedily while the gain is at least `min_gain`, and record each node's residual, weight and gain.

    `spans[n]` is the range of `rows` in node n; the caller sets the root's and zeroes the rest. `right_rows`
    is a buffer of the same length.
    """
    _fill_histogram(codes, rows, residuals, weights, histograms[1])
    for node in range(1, NODE_COUNT):
        start, stop = spans[node, 0], spans[node, 1]
        residual = weight = 0.0
        for lanes in iterate_lanes(start, stop):
            residual = add_lanes(residual, residuals[rows[lanes]])
            weight = add_lanes(weight, weights[rows[lanes]])
        totals[node, 0], totals[node, 1] = residual, weight
        if start == stop or 2 * node >= NODE_COUNT:
            continue
        gain = _find_best_split(histograms[node], is_category, residual, weight, splits[node])
        if gain < min_gain:
            splits[node, 0] = -1
            continue
        totals[node, 2] = gain
        column, low, high = splits[node, 0], splits[node, 1], splits[node, 2]
        middle, right_count = start, 0
        for lanes in iterate_lanes(start, stop):
            row = rows[lanes]
            is_left = is_left_branch(codes[row, column], low, high)
            right_count = append_lanes(right_rows, right_count, row, ~is_left)
            middle = append_lanes(rows, middle, row, is_left)
        right_child = rows[middle:stop]
        for lanes in iterate_lanes(right_count):
            right_child[lanes] = right_rows[lanes]
        spans[2 * node, 0], spans[2 * node, 1] = start, middle
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, stop
        if 4 * node < NODE_COUNT:
            # Compute the smaller child's histogram, and the larger child's by subtraction.
            smaller_child = 2 * node + (middle - start > stop - middle)
            parent, smaller, larger = (
                histograms[node],
                histograms[smaller_child],
                histograms[smaller_child ^ 1],
            )
            _fill_histogram(
                codes, rows[spans[smaller_child, 0] : spans[smaller_child, 1]], residuals, weights, smaller
            )
            for lanes in iterate_lanes(len(larger)):
                larger[lanes] = parent[lanes] - smaller[lanes]


@kernel
def add_tree_scores(codes: np.ndarray, splits: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    """Add the value of its leaf to each row's score."""
    for row in iterate_lane_values(len(scores)):
        node = np.uint64(1)
        while is_any_lane(splits[node, 0] >= 0):
            is_split = splits[node, 0] >= 0
            code = codes[row, np.uint64(where(is_split, splits[node, 0], 0))]
            is_right = ~is_left_branch(code, splits[node, 1], splits[node, 2])
            node = where(is_split, node + node + np.uint64(is_right), node)
        scores[row] += values[node]
