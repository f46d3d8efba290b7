"""The univariate MMD, as the L2 norm of the difference of the two distributions smoothed by a Gaussian.

The smoothed difference is evaluated on a sparse grid, on which the trapezoidal rule is exact to rounding.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from howfar.distributions.quadrature.cdf_table import CdfTable
from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError, validate_accuracy
from howfar.distributions.quadrature.integrals import Integral, integrate_densities, integrate_on_partition
from howfar.distributions.quadrature.specification import DensitySpecification, flush_underflow
from howfar.numerics.compensated import add_with_error
from howfar.numerics.ratios import compute_fused_multiply_add

_CELLS_PER_BANDWIDTH = 3
_NEIGHBORS = np.arange(-19.0, 20.0)
_NORM_FACTOR = math.sqrt(2 / math.pi) / _CELLS_PER_BANDWIDTH
# A panel that is too wide for the kernel is omitted if its mean of the kernel with itself is below this.
_NEGLIGIBLE_TERM = 1e-18
_POINTS_PER_BLOCK = 2**15


class WeightedPoints(NamedTuple):
    """The points anchor + offset, with their masses."""

    anchor: np.ndarray
    offset: np.ndarray
    mass: np.ndarray


def _discretize_operand(operand: DensitySpecification | CdfTable, bandwidth: float) -> WeightedPoints:
    """Return quadrature nodes that resolve both the density and the kernel."""
    if isinstance(operand, CdfTable):
        return WeightedPoints(
            operand.cells.anchor, operand.cells.end_offset, operand.masses / operand.masses.sum()
        )

    def compute_unresolved_terms(integral: Integral) -> np.ndarray:
        panels = integral.panels
        side = panels.label % 3 - 1.0
        width = abs(np.exp(side * panels.stop) - np.exp(side * panels.start)) / bandwidth
        return np.where(width > 4, panels.integrals[0] ** 2 / width, -1.0)

    integral = integrate_densities(
        (operand,),
        lambda partition: integrate_on_partition(
            partition,
            lambda log, _: np.exp(flush_underflow(log)),
            lambda total: 1e-13,
            needs_refinement=lambda integral: compute_unresolved_terms(integral) > _NEGLIGIBLE_TERM,
        ),
    )
    partition, panels, point_masses, error = integral
    unresolved = compute_unresolved_terms(integral)
    validate_accuracy(error + 1e3 * unresolved.clip(0).sum(), 1.0)
    label, start, stop = (part[unresolved < 0, None] for part in panels[:3])
    nodes = partition.compute_points(label, start + (stop - start) * panels.rule.nodes)
    masses = panels.values[0, unresolved < 0] * (stop - start) * panels.rule.cumulative_weights[:, -1]
    ends, is_summed = partition.compute_points(*point_masses[:2]), point_masses.label % 3 == 1
    anchor = np.append(
        np.broadcast_to(nodes.anchor, masses.shape), np.where(is_summed, point_masses.coordinate, ends.anchor)
    )
    points = WeightedPoints(
        anchor + operand.lattice_offset,
        np.append(nodes.offset, ends.offset),
        np.append(masses, point_masses.values[0]),
    )
    is_kept = (points.mass > 1e-20) & (abs(points.offset) < 1e14 * bandwidth)
    return WeightedPoints(*(part[is_kept] for part in points))


def generate_neighbors(
    points: WeightedPoints, origin: float, bandwidth: float
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield blocks of points, the grid cells near each, and the distances to them in bandwidths."""
    step = bandwidth / _CELLS_PER_BANDWIDTH
    for start in range(0, len(points.mass), _POINTS_PER_BLOCK):
        block = slice(start, start + _POINTS_PER_BLOCK)
        head, tail = add_with_error(points.anchor[block], -origin)
        cells = np.round((head + points.offset[block]) / step)
        if abs(cells).max() > 2.0**52:
            raise QuadratureError("the distributions span more than 1e15 bandwidths")
        residual = (compute_fused_multiply_add(-cells, step, head) + tail + points.offset[block]) / step
        yield block, cells[:, None] + _NEIGHBORS, (_NEIGHBORS - residual[:, None]) / _CELLS_PER_BANDWIDTH


def _sum_by_cell(cells: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unique, indices = np.unique(cells, return_inverse=True)
    return unique, np.bincount(indices.ravel(), values.ravel())


def smooth_difference(
    p: DensitySpecification | CdfTable, q: DensitySpecification | CdfTable, bandwidth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted grid cells around `q.center`, and values on them whose norm is the MMD."""
    sides = []
    for sign, operand in ((1, p), (-1, q)):
        points = _discretize_operand(operand, bandwidth)
        blocks = [
            _sum_by_cell(cells, sign * points.mass[block, None] * compute_kernel_factor(distances))
            for block, cells, distances in generate_neighbors(points, q.center, bandwidth)
        ]
        if not blocks:
            raise QuadratureError("the bandwidth is negligible beside the spread")
        sides.append(_sum_by_cell(*map(np.concatenate, zip(*blocks, strict=True))))
    return _sum_by_cell(*map(np.concatenate, zip(*sides, strict=True)))


def compute_kernel_factor(distances: np.ndarray) -> np.ndarray:
    """Return the function on the grid whose inner product with its translate is the Gaussian kernel."""
    return math.sqrt(_NORM_FACTOR) * np.exp(-distances * distances)


def compute_mmd(
    p: DensitySpecification | CdfTable, q: DensitySpecification | CdfTable, bandwidth: float
) -> float:
    return float(np.linalg.norm(smooth_difference(p, q, bandwidth)[1]))
