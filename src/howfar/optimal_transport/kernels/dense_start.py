"""A greedy initial flow for a complete matrix of costs, in time proportional to its size.

Adding a constant to a row or a column does not change the optimal plan, so arcs are ranked by their cost
less the means of both. That halves the number of pivots.
"""

import numpy as np

from howfar.optimal_transport.kernels.simplex import SpanningTree, saturate_arc
from howfar.runtime.jit import kernel

_EXHAUSTED_PENALTY = 2**62


@kernel(reorder=True)
def rank_rows(costs: np.ndarray, column_means: np.ndarray, priorities: np.ndarray) -> None:
    """Fill the zeroed `column_means`, and set `priorities` to the lowest centered cost of each row."""
    row_count, column_count = costs.shape
    row_weight = 1 / row_count
    for i in range(row_count):
        for j in range(column_count):
            column_means[j] += np.int64(costs[i, j] * row_weight)
    for i in range(row_count):
        lowest, total = costs[i, 0] - column_means[0], 0.0
        for j in range(column_count):
            lowest = min(lowest, costs[i, j] - column_means[j])
            total += costs[i, j]
        priorities[i] = lowest - total / column_count


@kernel
def build_dense_flow(
    tree: SpanningTree,
    remaining: np.ndarray,
    costs: np.ndarray,
    is_transposed: bool,
    column_means: np.ndarray,
    row_order: np.ndarray,
    exhausted: np.ndarray,
    parent_costs: np.ndarray,
) -> None:
    """Send the mass of each row in turn along its cheapest arcs. `column_means` is overwritten.

    The rows are the sources, or the sinks if `is_transposed`. The outputs are those of `build_greedy_flow`,
    and the cost of the arc from each node to its parent.
    """
    row_count, column_count = costs.shape
    row_offset, column_offset = (column_count, 0) if is_transposed else (0, row_count)
    count = np.int64(0)
    for i in row_order:
        row_node = row_offset + i
        while remaining[row_node]:
            lowest, cheapest = costs[i, 0] - column_means[0], 0
            for j in range(column_count):
                if costs[i, j] - column_means[j] < lowest:
                    lowest, cheapest = costs[i, j] - column_means[j], j
            column_node = column_offset + cheapest
            parent_costs[row_node] = parent_costs[column_node] = costs[i, cheapest]
            source, sink = (column_node, row_node) if is_transposed else (row_node, column_node)
            count = saturate_arc(tree, remaining, source, sink, exhausted, count)
            if not remaining[column_node]:
                column_means[cheapest] = -_EXHAUSTED_PENALTY
