"""Exact transport between integer masses, by multiscale column generation.

A coarser problem gives initial potentials, which select a sparse set of arcs. The simplex method solves
on those arcs, all pairs are priced, and arcs of negative reduced cost are added until none remains.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.optimal_transport.kernels.pricing import NO_ARC, fill_costs, find_cheapest_arcs
from howfar.optimal_transport.kernels.simplex import SpanningTree, build_greedy_flow, thread_tree
from howfar.optimal_transport.spanning_tree import (
    REDUCED_COST_TOLERANCE,
    Potentials,
    create_empty_tree,
    get_flows,
    get_potentials,
    optimize_tree,
    solve_dense_problem,
)

_MAX_DENSE_PAIR_COUNT, _MAX_DENSE_POINT_COUNT = 20_000, 700
_GROUP_SIZE = 3
_INITIAL_ARCS_PER_POINT = 12
_ADDED_ARCS_PER_POINT = 4
_COARSE_ROUND_COUNT = 2


def is_dense_problem(n: int, m: int) -> bool:
    """Return whether it is faster to use all arcs from the start."""
    return n * m <= _MAX_DENSE_PAIR_COUNT or n + m <= _MAX_DENSE_POINT_COUNT


class Arcs(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    costs: np.ndarray

    def take(self, index: np.ndarray) -> "Arcs":
        return Arcs(self.rows[index], self.columns[index], self.costs[index])

    def concatenate(self, *others: "Arcs") -> "Arcs":
        return Arcs(*map(np.concatenate, zip(self, *others, strict=True)))

    def transpose(self) -> "Arcs":
        return Arcs(self.columns, self.rows, self.costs)


class NetworkSimplexSolver:
    """Minimizes Σ flow × min(length / length_cap, 1)^order, with costs in units of 2^-52."""

    def __init__(self, length_cap: float, order: float, advance: Callable[[float], None] | None) -> None:
        self._length_cap, self._order, self._advance = length_cap, order, advance

    def compute_plan(
        self, matrix: SquaredDistanceMatrix, supply: np.ndarray, demand: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the (rows, columns, flows) of an optimal plan; faster if the points are in spatial order."""
        return get_flows(self._solve(matrix, supply, demand, None), len(supply))

    def _solve(
        self, matrix: SquaredDistanceMatrix, supply: np.ndarray, demand: np.ndarray, max_rounds: int | None
    ) -> SpanningTree:
        n, m = matrix.shape
        if is_dense_problem(n, m):
            costs = self._convert_to_costs(matrix.compute_block(slice(None), slice(None)).ravel())
            return solve_dense_problem(costs.reshape(n, m), supply, demand)
        transposed = matrix.transpose()
        column_potentials, coarse_arcs = self._solve_coarse_problem(matrix, transposed, supply, demand)
        row_arcs = self._find_cheapest_arcs(matrix, column_potentials, _INITIAL_ARCS_PER_POINT)
        potentials = Potentials(_compute_row_potentials(row_arcs, column_potentials), column_potentials)
        arcs = coarse_arcs.concatenate(
            row_arcs,
            self._find_cheapest_arcs(transposed, potentials.rows, _INITIAL_ARCS_PER_POINT).transpose(),
        )
        tree = self._build_initial_tree(matrix, supply, demand, arcs, potentials)
        for round_number in itertools.count(1):
            # Each block of arcs that the simplex method searches should be a random subset.
            self._optimize_tree(tree, n, arcs.take(np.random.default_rng(0).permutation(len(arcs.costs))))
            if round_number == max_rounds:
                break
            potentials = get_potentials(tree, n)
            # All rows may select the same few columns, or vice versa, so rows and columns alternate.
            if round_number % 2:
                new_arcs = self._find_cheapest_arcs(
                    matrix,
                    potentials.columns,
                    _ADDED_ARCS_PER_POINT,
                    potentials.rows - REDUCED_COST_TOLERANCE,
                )
            else:
                new_arcs = self._find_cheapest_arcs(
                    transposed,
                    potentials.rows,
                    _ADDED_ARCS_PER_POINT,
                    potentials.columns - REDUCED_COST_TOLERANCE,
                ).transpose()
            if not len(new_arcs.costs):
                break
            arcs = arcs.concatenate(new_arcs)
        return tree

    def _solve_coarse_problem(
        self,
        matrix: SquaredDistanceMatrix,
        transposed: SquaredDistanceMatrix,
        supply: np.ndarray,
        demand: np.ndarray,
    ) -> tuple[np.ndarray, Arcs]:
        """Solve with each group of consecutive points merged into one.

        Returns column potentials, and all arcs between the groups that the coarse plan connects, which
        are guaranteed to support a near-optimal feasible plan.
        """
        n, m = matrix.shape
        row_group_size, column_group_size = (
            _GROUP_SIZE if _GROUP_SIZE * size > max(n, m) else 1 for size in (n, m)
        )
        rows, columns = slice(0, n, row_group_size), slice(0, m, column_group_size)
        supply, demand = np.add.reduceat(supply, np.r_[rows]), np.add.reduceat(demand, np.r_[columns])
        tree = self._solve(matrix.select_submatrix(rows, columns), supply, demand, _COARSE_ROUND_COUNT)
        row_potentials = get_potentials(tree, len(supply)).rows
        cheapest = self._find_cheapest_arcs(transposed.select_submatrix(slice(None), rows), row_potentials, 1)
        i, j, _ = get_flows(tree, len(supply))
        i, j = np.broadcast_arrays(
            np.minimum(i * row_group_size + np.arange(row_group_size)[:, None, None], n - 1),
            np.minimum(j * column_group_size + np.arange(column_group_size)[:, None], m - 1),
        )
        return _compute_row_potentials(cheapest, row_potentials), self._create_arcs(
            matrix, i.flatten(), j.flatten()
        )

    def _convert_to_costs(self, squares: np.ndarray) -> np.ndarray:
        costs = np.empty(len(squares), np.int64)
        fill_costs(squares, self._length_cap, self._order, costs)
        return costs

    def _create_arcs(self, matrix: SquaredDistanceMatrix, rows: np.ndarray, columns: np.ndarray) -> Arcs:
        return Arcs(rows, columns, self._convert_to_costs(matrix.compute_elements(rows, columns)))

    def _find_cheapest_arcs(
        self,
        matrix: SquaredDistanceMatrix,
        potentials: np.ndarray,
        count: int,
        limits: np.ndarray | None = None,
    ) -> Arcs:
        """Return up to `count` arcs per row whose cost minus the column's potential is below its limit."""
        n, m = matrix.shape
        count = min(count, m)
        row_limits = np.full(n, NO_ARC) if limits is None else limits
        columns, costs = np.full((n, count), -1), np.empty((n, count), np.int64)

        def process_block(partition_index: int, rows: slice, block: np.ndarray) -> None:
            find_cheapest_arcs(
                block,
                self._length_cap,
                self._order,
                potentials,
                row_limits[rows],
                rows.start,
                columns[rows],
                costs[rows],
            )

        matrix.visit_row_blocks(process_block)
        indices = np.flatnonzero(columns >= 0)
        return Arcs(indices // count, columns.take(indices), costs.take(indices))

    def _build_initial_tree(
        self,
        matrix: SquaredDistanceMatrix,
        supply: np.ndarray,
        demand: np.ndarray,
        arcs: Arcs,
        potentials: Potentials,
    ) -> SpanningTree:
        n, root = len(supply), len(supply) + len(demand)
        tree = create_empty_tree(np.concatenate([potentials.rows, -potentials.columns, [0]]))
        arc_order = (arcs.costs - potentials.rows[arcs.rows] - potentials.columns[arcs.columns]).argsort()
        masses, bottom_up_order = np.concatenate([supply, demand]), np.empty(root, np.int64)
        build_greedy_flow(tree, masses, n, arcs.rows[arc_order], arcs.columns[arc_order] + n, bottom_up_order)
        # The children of the root get an arbitrary arc, since their costs are not read.
        nodes, parents = np.arange(root), np.minimum(tree.parent[:root], root - 1)
        tree_arcs = self._create_arcs(matrix, np.minimum(nodes, parents), np.maximum(nodes, parents) - n)
        thread_tree(tree, n, bottom_up_order, tree_arcs.costs)
        return tree

    def _optimize_tree(self, tree: SpanningTree, n: int, arcs: Arcs) -> None:
        sources, sinks = arcs.rows.astype(np.uint32), (arcs.columns + n).astype(np.uint32)
        optimize_tree(tree, n, (sources, sinks, arcs.costs), math.isqrt(len(sources)) // 3 + 1, self._advance)


def _compute_row_potentials(arcs: Arcs, column_potentials: np.ndarray) -> np.ndarray:
    """Return the potential of each row that gives its first arc, the cheapest, a reduced cost of 0."""
    first = arcs.take(np.flatnonzero(np.diff(arcs.rows, prepend=-1)))
    return first.costs - column_potentials[first.columns]
