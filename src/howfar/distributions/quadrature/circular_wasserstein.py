"""The Wasserstein distance along a circle.

An optimal plan matches level u of one distribution with level u + θ of the other, whose quantile function
is continued periodically. The cost is convex in θ.
"""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from howfar.distributions.quadrature.cdf_table import CdfTable, convert_to_table
from howfar.distributions.quadrature.clenshaw_curtis import MAX_ERROR
from howfar.distributions.quadrature.intervals import evaluate_quantiles, integrate_intervals
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.quadrature.wasserstein import compute_wasserstein


def compute_circular_wasserstein(
    p: DensitySpecification | CdfTable, q: DensitySpecification | CdfTable, order: float, period: float
) -> float:
    """Return the distance between two operands that lie in one window of length `period`."""
    # This is the cost at θ = 0, with the far tails resolved.
    line_distance = compute_wasserstein(p, q, order)
    if order == math.inf or line_distance == 0:
        return line_distance
    p_table, q_table = convert_to_table(p, deep=False), convert_to_table(q, deep=False)

    def compute_cost(shift: float) -> float:
        def compute_power(_: np.ndarray, levels: np.ndarray) -> np.ndarray:
            turns = np.floor(0.5 * (levels[:, :1] + levels[:, -1:]) + shift)
            targets = evaluate_quantiles(q_table, levels + (shift - turns)) + period * turns
            return np.minimum(
                (abs(evaluate_quantiles(p_table, levels) - targets) / line_distance) ** order, 1e200
            )

        breakpoints = np.append(p_table.cells.below, (q_table.cells.below - shift) % 1)
        totals, error = integrate_intervals(compute_power, np.array([0.0, 1.0]), breakpoints)
        # As an upper bound, an inaccurate cost cannot become the minimum.
        return float(totals[0]) + (error if error > MAX_ERROR * totals[0] else 0.0)

    best = minimize_scalar(compute_cost, bounds=(-1, 1), options={"xatol": 1e-9})
    cost, radius = best.fun, 1e-7
    # The search stops at a relative step of 1e-8, which is too coarse if the cost has a corner there.
    if cost < 1 and max(compute_cost(best.x - radius), compute_cost(best.x + radius)) > cost * (
        1 + MAX_ERROR
    ):
        refined = minimize_scalar(
            lambda step: compute_cost(best.x + step), bounds=(-radius, radius), options={"xatol": 1e-14}
        )
        cost = min(cost, refined.fun)
    return line_distance * min(cost, 1.0) ** (1 / order)
