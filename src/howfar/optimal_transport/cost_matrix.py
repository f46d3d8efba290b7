"""Exact transport for a given matrix of costs."""

import math
from typing import NamedTuple

import numpy as np

from howfar.optimal_transport.kernels.pricing import MAX_COST
from howfar.optimal_transport.spanning_tree import get_flows, get_potentials, solve_dense_problem
from howfar.optimal_transport.weighted_support import convert_to_integer_masses


class CostPlan(NamedTuple):
    """An optimal plan as arcs, its cost, and the dual variables of the rows and the columns."""

    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray
    cost: float
    row_potentials: np.ndarray
    column_potentials: np.ndarray


def solve_cost_matrix(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> CostPlan:
    """Transport the weights `a` (n,) to `b` (m,), which sum to 1, at the non-negative `costs` (n, m)."""
    if np.count_nonzero(a) + np.count_nonzero(b) < len(a) + len(b):
        rows, columns = np.flatnonzero(a), np.flatnonzero(b)
        plan = solve_cost_matrix(costs[np.ix_(rows, columns)], a[rows], b[columns])
        row_potentials = (costs[:, columns] - plan.column_potentials).min(axis=1)
        column_potentials = (costs - row_potentials[:, None]).min(axis=0)
        return CostPlan(
            rows[plan.rows], columns[plan.columns], plan.masses, plan.cost, row_potentials, column_potentials
        )
    integer_masses, cap = convert_to_integer_masses(a, b), float(costs.max()) or 1.0
    if not cap < math.inf:
        raise ValueError("A transport cost overflows. Rescale the distributions.")
    best = None
    while True:
        # Clipping only lowers costs, so a plan that uses no clipped arc is optimal without it too.
        integer_costs = (np.minimum(costs, cap) / cap * MAX_COST).astype(np.int64, order="C")
        tree = solve_dense_problem(integer_costs, *integer_masses)
        rows, columns, flows = get_flows(tree, len(a))
        masses, used_costs = flows / flows.sum(), costs[rows, columns]
        max_used_cost = used_costs[used_costs.argmax()]
        if cap < max_used_cost and best is not None:
            return best
        potentials = (own * (cap / MAX_COST) for own in get_potentials(tree, len(a)))
        best = CostPlan(rows, columns, masses, float(masses @ used_costs), *potentials)
        # A finer resolution is needed only if the largest cost is far above those in the plan.
        next_cap = max(1e4 * best.cost, 4 * max_used_cost)
        if not 0 < 4 * next_cap < cap:
            return best
        cap = next_cap
