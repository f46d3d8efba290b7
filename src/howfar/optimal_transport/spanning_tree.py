"""The steps of the network simplex method on one set of arcs, and its solution of a complete cost matrix."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.optimal_transport.kernels.dense_start import build_dense_flow, rank_rows
from howfar.optimal_transport.kernels.simplex import SpanningTree, run_pivots, thread_tree

REDUCED_COST_TOLERANCE = 16
"""A reduced cost within this many units of 0 is a tie perturbed by rounding."""
_STEPS_PER_CALL = 100_000_000
# A typical solve takes about 20.
_MAX_PIVOTS_PER_POINT = 10_000


class Potentials(NamedTuple):
    """The dual variables. A plan is optimal if no reduced cost is negative and those of its arcs are 0."""

    rows: np.ndarray
    columns: np.ndarray


def create_empty_tree(potential: np.ndarray) -> SpanningTree:
    """Return a tree without arcs. `potential` has an element for each node, including the root."""
    links = np.empty((5, len(potential)), np.int32)
    links.fill(-1)
    flow = np.zeros(len(potential), np.int64)
    return SpanningTree(links[0], flow, potential, links[1], links[2], links[3], links[4])


def optimize_tree(
    tree: SpanningTree,
    source_count: int,
    arcs: tuple[np.ndarray, np.ndarray, np.ndarray],
    block_size: int,
    advance: Callable[[float], None] | None = None,
) -> None:
    """Pivot until none of `arcs` improves the plan. They are uint32 source and sink nodes, and costs."""
    is_optimal, total_count = False, 0
    while not is_optimal:
        is_optimal, pivot_count = run_pivots(
            tree, source_count, *arcs, REDUCED_COST_TOLERANCE, block_size, _STEPS_PER_CALL
        )
        if advance:
            advance(pivot_count)
        total_count += pivot_count
        if total_count > _MAX_PIVOTS_PER_POINT * len(tree.parent):
            raise RuntimeError(
                f"transport did not converge within {total_count:,} pivots. "
                "Try sinkhorn or sliced_wasserstein."
            )


def solve_dense_problem(costs: np.ndarray, supply: np.ndarray, demand: np.ndarray) -> SpanningTree:
    """Return the optimal tree for the int64 `costs` (n, m), which are at most 2^52."""
    n, m = costs.shape
    tree = create_empty_tree(np.zeros(n + m + 1, np.int64))
    # Each greedy step scans one row, so the rows must be short.
    oriented = costs if n >= m else costs.T.copy()
    column_means, priorities = np.zeros(min(n, m), np.int64), np.empty(max(n, m))
    rank_rows(oriented, column_means, priorities)
    outputs = np.empty(n + m, np.int64), np.empty(n + m, np.int64)
    masses = np.concatenate([supply, demand])
    build_dense_flow(tree, masses, oriented, n < m, column_means, priorities.argsort(), *outputs)
    thread_tree(tree, n, *outputs)
    nodes = np.arange(n + m, dtype=np.uint32)
    arcs = nodes[:n].repeat(m), nodes[None, n:].repeat(n, axis=0).ravel(), costs.ravel()
    optimize_tree(tree, n, arcs, math.isqrt(n * m) + 1)
    return tree


def get_flows(tree: SpanningTree, source_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (rows, columns, flows) of the arcs that carry flow."""
    (nodes,) = tree.flow.nonzero()
    parents = tree.parent[nodes].astype(np.intp)
    return np.minimum(nodes, parents), np.maximum(nodes, parents) - source_count, tree.flow[nodes]


def get_potentials(tree: SpanningTree, source_count: int) -> Potentials:
    """Return the potentials, with that of the first row at 0."""
    potential = tree.potential[:-1] - tree.potential[0]
    return Potentials(potential[:source_count], -potential[source_count:])
