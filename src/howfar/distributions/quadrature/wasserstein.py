"""The univariate Wasserstein distance: the norm of the difference of two quantile functions.

It is integrated in ln u over the lower half of the levels u, and again for the reflected distributions.
"""

import math
from functools import partial

import numpy as np

from howfar.distributions.quadrature.cdf_table import MIN_LEVEL, CdfTable, convert_to_table
from howfar.distributions.quadrature.clenshaw_curtis import TARGET_ERROR, validate_accuracy
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.quadrature.tails import create_lower_nodes, integrate_lower_tail

# Relative to the distance of the quantile from the center.
_QUANTILE_ROUNDING_ERROR = 1e-13


class _LowerHalf:
    def __init__(self, p: CdfTable, q: CdfTable) -> None:
        self.tables = p, q
        self.nodes = create_lower_nodes(
            math.log(2 * max(p.lower_tail_level, q.lower_tail_level, MIN_LEVEL)) + 1
        ) - math.log(2)
        levels = [p.cells.below, q.cells.below, _find_crossings(p, q), _find_crossings(q, p)]
        breakpoints = np.log(np.concatenate(levels))
        self.breakpoints = breakpoints[(self.nodes[0] < breakpoints) & (breakpoints < self.nodes[-1])]

    def compute_displacements(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the displacement at each level, its rounding error, and whether steps are smoothed there."""
        p, q = self.tables
        levels = np.exp(logs)
        (p_cell, p_offset), (q_cell, q_offset) = p.compute_quantiles(levels), q.compute_quantiles(levels)
        displacements = abs(
            (p.cells.anchor[p_cell] - q.cells.anchor[q_cell])[:, None] + (p_offset - q_offset)
        )
        rounding = -_QUANTILE_ROUNDING_ERROR * logs * np.minimum(abs(p_offset), abs(q_offset))
        # Otherwise the rounding errors of two shifted heavy tails would make the integral diverge.
        displacements[displacements <= rounding] = 0.0
        is_smoothed = (p.discrete & (p.cells.row[p_cell] >= 0)) | (q.discrete & (q.cells.row[q_cell] >= 0))
        return displacements, rounding, is_smoothed[:, None]

    def estimate_peak(self, order: float) -> float:
        """Estimate the largest contribution to the distance of the levels up to any one level."""
        logs = np.union1d(self.nodes, self.breakpoints[:: len(self.breakpoints) // 1000 + 1])
        logs = 0.5 * (logs[1:] + logs[:-1])[:, None]
        return float((self.compute_displacements(logs)[0] * np.exp(logs / order)).max())

    def estimate_unresolved_mass(self, distance: float) -> float:
        """Estimate the mass at which rounding hides a displacement of `distance`."""
        logs = np.arange(self.nodes[-1], max(self.nodes[0], -60.0), -1.0)[:, None]
        displacements, rounding, _ = self.compute_displacements(logs)
        return float(np.exp(logs[(displacements == 0) & (rounding > distance)] + 1).max(initial=0.0))

    def compute_powers(self, order: float, unit: float, _: np.ndarray, logs: np.ndarray) -> np.ndarray:
        return np.exp(order * np.log(self.compute_displacements(logs)[0] / unit) + logs)[None]

    def bound_smoothing_errors(
        self, order: float, unit: float, _: np.ndarray, logs: np.ndarray
    ) -> np.ndarray:
        """Bound the error in `compute_powers` from replacing unit steps with a slope."""
        displacements, _, is_smoothed = self.compute_displacements(logs)
        curvature = (
            order**2 * np.exp(order * np.log((displacements + 1) / unit) + logs) / (displacements + 1) ** 2
        )
        return (is_smoothed * curvature / 8)[None]


def _find_crossings(stepped: CdfTable, other: CdfTable) -> np.ndarray:
    """Return the levels at which the quantile function of `other` crosses an atom of `stepped`."""
    atoms, below = stepped.atoms, stepped.cells.below
    atoms = atoms[below[atoms] < 0.5]
    levels = other.evaluate_cdf(stepped.cells.anchor[atoms, None])[:, 0]
    return levels[(below[atoms] < levels) & (levels < below[atoms + 1])]


def compute_wasserstein(
    p: DensitySpecification | CdfTable, q: DensitySpecification | CdfTable, order: float
) -> float:
    if order == math.inf:
        p_ends, q_ends = (
            np.isinf([x.low, x.high] if isinstance(x, DensitySpecification) else [0, 0]) for x in (p, q)
        )
        has_exact_bounds = not any(isinstance(x, DensitySpecification) and x.has_loose_bounds for x in (p, q))
        return math.inf if has_exact_bounds and (p_ends != q_ends).any() else NotImplemented
    p, q = convert_to_table(p), convert_to_table(q)
    halves = _LowerHalf(p, q), _LowerHalf(p.reflect_table(), q.reflect_table())
    spread = max(p.spread, q.spread)
    # In this unit no power overflows or underflows.
    unit = max(half.estimate_peak(order) for half in halves) or spread or 1.0

    def compute_tolerance(total: float) -> float:
        return order * (
            TARGET_ERROR * total + _QUANTILE_ROUNDING_ERROR * spread / unit * total ** (1 - 1 / order)
        )

    lower, upper = (
        integrate_lower_tail(
            partial(half.compute_powers, order, unit), half.nodes, half.breakpoints, compute_tolerance
        )
        for half in halves
    )
    total, error = lower + upper
    distance = float(unit * total ** (1 / order))
    if 0 < total < math.inf:
        for half in halves:
            error += total * half.estimate_unresolved_mass(distance)
            if max(p.smoothed_mass, q.smoothed_mass) > 1e-30:
                steps = partial(half.bound_smoothing_errors, order, unit)
                error += integrate_lower_tail(steps, half.nodes, half.breakpoints, lambda _: math.inf)[0]
        validate_accuracy(distance * error / (order * total), max(distance, 0.01 * spread))
    return distance
