"""Integrals over unbounded ranges: truncation, extrapolation of the remainder, and detection of divergence.

The coordinates are logarithmic, so a pole or a heavy tail is an exponential in them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.distributions.quadrature.clenshaw_curtis import (
    Integrand,
    Panels,
    QuadratureError,
    find_inaccurate_panels,
    refine_panels,
)

_DESCENDING_NODES = -np.array([340.0, 280, 200, 128, 64, 32, 16, 8, 4, 2, 1, 0])
_PANEL_BATCH_SIZE = 30_000
_REFINEMENT_NODE_COUNT = 17
# No logarithm of a float is this large, so a larger one came from a log-density formula.
_MAX_FLOAT_LOG = 750.0


class EvaluationGrid(NamedTuple):
    """Increasing coordinates at which to evaluate the integrand, sparser toward an open end."""

    label: int
    nodes: np.ndarray
    start_index: int
    """The index of a node in the bulk of the mass, from which to search outward."""
    open_ends: tuple[int, ...]
    """The directions, of −1 and 1, in which the range is unbounded."""


class PointMasses(NamedTuple):
    """Parts of an integral that are each assigned to one point."""

    label: np.ndarray
    coordinate: np.ndarray
    values: np.ndarray


class TruncatedRange(NamedTuple):
    """The panels with a significant contribution, and the remainders beyond them."""

    label: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    remainders: PointMasses
    error: float


def evaluate_grids(integrand: Integrand, grids: list[EvaluationGrid]) -> list[np.ndarray]:
    """Return the values (rows, nodes) on each grid."""
    sizes = [len(grid.nodes) for grid in grids]
    labels = np.repeat([grid.label for grid in grids], sizes)
    values = integrand(labels[:, None], np.concatenate([grid.nodes for grid in grids])[:, None])
    return np.split(values[..., 0], np.cumsum(sizes)[:-1], axis=1)


def find_known_indices(grid: EvaluationGrid, values: np.ndarray, direction: int) -> np.ndarray:
    """Return the node indices from `start_index` toward one end, up to the first unknown value."""
    indices = np.arange(grid.start_index, len(grid.nodes) if direction > 0 else -1, direction)
    is_unknown = np.isnan(values[:, indices]).any(axis=0)
    return indices[: is_unknown.argmax()] if is_unknown.any() else indices


def _extrapolate_tail(nodes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the integral beyond the last of three nodes, extrapolated exponentially, and its error."""
    earlier, later = (-np.diff(np.log(values)) / abs(np.diff(nodes))).T
    last = values[:, -1]
    decays = later * abs(nodes[2] - nodes[1]) > 1e-9
    # A term that stays below the densities cannot diverge: its growth is rounding.
    grows = ~decays & (last > 0) & (last >= last[1:].max(initial=0.0) * (np.arange(len(last)) == 0))
    if grows[1:].any() or (grows[0] and not later[0] <= earlier[0] + 1e-6):
        raise QuadratureError("a tail or a pole extends beyond the range of a float")
    # This near to the bulk, growth up to where a density underflows does not imply divergence.
    if grows[0] and len(last) > 2 and abs(nodes[2] - nodes[1]) < 1.5 and last[0] < _MAX_FLOAT_LOG * last[1]:
        raise QuadratureError("the density of q underflows where p has mass")
    remainder = np.where(decays & (last > 0), last / later, 0.0)
    error_bound = np.where(decays, np.fmin(abs(remainder - last / earlier), 10 * remainder), 1e3 * last)
    return np.where(grows, math.inf, remainder), float(error_bound.sum())


def _refine_grid(
    integrand: Integrand, grid: EvaluationGrid, values: np.ndarray
) -> tuple[EvaluationGrid, np.ndarray]:
    """Add nodes where the integrand is increasing as it becomes unknown, since it may still decrease."""
    extra_nodes = []
    for direction in grid.open_ends:
        indices = find_known_indices(grid, values, direction)
        is_truncated = len(indices) > 2 and 0 <= indices[-1] + direction < len(grid.nodes)
        if is_truncated and values[0, indices[-1]] > values[0, indices[-2]] > 0:
            extra_nodes.append(
                np.linspace(
                    grid.nodes[indices[-1]], grid.nodes[indices[-1] + direction], _REFINEMENT_NODE_COUNT
                )
            )
    if not extra_nodes:
        return grid, values
    nodes = np.union1d(grid.nodes, extra_nodes)
    grid = grid._replace(nodes=nodes, start_index=int(nodes.searchsorted(grid.nodes[grid.start_index])))
    return grid, evaluate_grids(integrand, [grid])[0]


def truncate_range(
    integrand: Integrand, grids: list[EvaluationGrid], negligible: float = 1e-22
) -> TruncatedRange:
    """Return the part of the grids on which some row of the integrand is significant.

    NaN marks an unknown value. If the integral diverges, the remainder is inf.
    """
    grid_values = evaluate_grids(integrand, grids)
    threshold = negligible * np.nan_to_num(np.hstack(grid_values), posinf=0.0).max(axis=1, keepdims=True)
    kept, remainders, error = [], [], 0.0
    for grid, values in zip(grids, grid_values, strict=True):
        grid, values = _refine_grid(integrand, grid, values)
        ends = {-1: 0, 1: len(grid.nodes) - 1}
        if is_infinite := np.isinf(values).any():
            remainders.append((grid.label, 0.0, np.full(len(values), np.inf)))
        is_significant = (values * (1 + abs(grid.nodes - grid.nodes[grid.start_index])) > threshold).any(
            axis=0
        )
        for direction in () if is_infinite else grid.open_ends:
            indices = find_known_indices(grid, values, direction)
            if len(indices) < 3:
                continue
            ends[direction] = indices[-1]
            if (
                is_significant[indices[-1]]
                or values[0, indices[-1]] > values[0, indices[-2]] > values[0, indices[-3]] > 0
            ):
                remainder, error_bound = _extrapolate_tail(grid.nodes[indices[-3:]], values[:, indices[-3:]])
                remainders.append((grid.label, grid.nodes[indices[-1]], remainder))
                error += error_bound
            else:
                ends[direction] = indices[np.flatnonzero(is_significant[indices]).max(initial=-1) + 1]
        kept.append(grid.nodes[ends[-1] : ends[1] + 1])
    labels, coordinates, masses = zip(*remainders, strict=True) if remainders else ((), (), ())
    return TruncatedRange(
        np.repeat([grid.label for grid in grids], [len(nodes) - 1 for nodes in kept]),
        np.concatenate([nodes[:-1] for nodes in kept]),
        np.concatenate([nodes[1:] for nodes in kept]),
        PointMasses(
            np.array(labels, dtype=int), np.array(coordinates), np.reshape(masses, (-1, len(threshold))).T
        ),
        error,
    )


def create_lower_nodes(lowest: float) -> np.ndarray:
    """Return nodes from `lowest` up to 0, denser toward 0."""
    return np.append(lowest, _DESCENDING_NODES[lowest + 1 < _DESCENDING_NODES])


def integrate_lower_tail(
    integrand: Integrand,
    nodes: np.ndarray,
    breakpoints: np.ndarray,
    compute_tolerance: Callable[[float], float],
) -> np.ndarray:
    """Return the integral from −inf to the last node and its error. `breakpoints` are the kinks."""
    # The function may be 0 on the nodes and not between them, so none of the range is dropped.
    *_, remainders, error = truncate_range(integrand, [EvaluationGrid(0, nodes, len(nodes) - 1, (-1,))])
    total = remainders.values.sum()
    if total == math.inf:
        return np.array([total, 0.0])
    edges = np.union1d(nodes, breakpoints[(nodes[0] < breakpoints) & (breakpoints < nodes[-1])])
    degree = 8 if len(edges) < 10_000 else 4
    # From the bulk outward, so that the tail tolerance is relative to the total.
    for last in range(len(edges), 1, -_PANEL_BATCH_SIZE):
        batch_edges = edges[max(0, last - _PANEL_BATCH_SIZE - 1) : last]
        proportion = len(batch_edges) / len(edges)

        def find_panels_to_split(
            panels: Panels, total: float = total, proportion: float = proportion
        ) -> np.ndarray:
            return find_inaccurate_panels(
                panels, np.array([proportion * compute_tolerance(total + panels.integrals.sum())])
            )

        panels = refine_panels(
            integrand,
            Panels.from_integrand(
                integrand, np.zeros(len(batch_edges) - 1, int), batch_edges[:-1], batch_edges[1:], degree
            ),
            find_panels_to_split,
        )
        total, error = total + panels.integrals.sum(), error + panels.errors.sum()
    return np.array([total, error])
