"""Adaptive integrals over many consecutive intervals at once."""

from collections.abc import Callable

import numpy as np

from howfar.distributions.quadrature.cdf_table import CdfTable
from howfar.distributions.quadrature.clenshaw_curtis import (
    TARGET_ERROR,
    Panels,
    find_inaccurate_panels,
    refine_panels,
)


def integrate_intervals(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    edges: np.ndarray,
    breakpoints: np.ndarray,
    tolerance: float = 1e-300,
) -> tuple[np.ndarray, float]:
    """Return the integrals of `function(interval_index, x)` between consecutive `edges`, and their error."""
    points = np.union1d(edges, breakpoints[(edges[0] < breakpoints) & (breakpoints < edges[-1])])
    if len(points) < 2:
        return np.zeros(len(edges) - 1), 0.0

    def evaluate_integrand(index: np.ndarray, x: np.ndarray) -> np.ndarray:
        return function(index, x)[None]

    indices, degree = np.searchsorted(edges, points[:-1], "right") - 1, 16 if len(points) < 2000 else 4
    panels = refine_panels(
        evaluate_integrand,
        Panels.from_integrand(evaluate_integrand, indices, points[:-1], points[1:], degree),
        lambda panels: find_inaccurate_panels(
            panels, 10 * TARGET_ERROR * abs(panels.integrals).sum(axis=1) + tolerance
        ),
    )
    return np.bincount(panels.label, panels.integrals[0], len(edges) - 1), float(panels.errors.sum())


def evaluate_quantiles(table: CdfTable, levels: np.ndarray) -> np.ndarray:
    """Return the quantiles of `levels` (m, n), each row of which lies in one cell."""
    cell, offset = table.compute_quantiles(levels)
    return table.cells.anchor[cell, None] + offset
