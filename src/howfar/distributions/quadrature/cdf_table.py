"""The CDF and quantiles of a density or a sample, with relative accuracy in the lower tail.

They are computed from the density alone, so they need no special functions and are equally accurate in the
tails. The upper tail is the lower tail of the reflected table.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from howfar.distributions.quadrature.clenshaw_curtis import validate_accuracy
from howfar.distributions.quadrature.integrals import Integral, integrate_densities, integrate_on_partition
from howfar.distributions.quadrature.kernels import piecewise_cdf as kernels
from howfar.distributions.quadrature.kernels.piecewise_cdf import PiecewiseCdf
from howfar.distributions.quadrature.lattice import generate_windows
from howfar.distributions.quadrature.specification import DensitySpecification, flush_underflow
from howfar.runtime.threads import map_blocks

MIN_LEVEL = 1e-150
"""The lowest level that a table with tails resolves."""

_MIN_SUBNORMAL = 5e-324


@dataclass(frozen=True)
class CdfTable:
    cells: PiecewiseCdf
    masses: np.ndarray
    center: float
    spread: float
    lower_tail_level: float = 0.0
    """The level below which the tail is known only by its mass."""
    upper_tail_level: float = 0.0
    """The same for the upper tail."""
    discrete: bool = False
    """Whether the cells that are not atoms approximate the steps of a discrete distribution."""

    @property
    def atoms(self) -> np.ndarray:
        """The indices of the cells that are point masses."""
        return np.flatnonzero(self.cells.row < 0)

    @property
    def smoothed_mass(self) -> float:
        return float(self.masses[self.cells.row >= 0].sum() / self.masses.sum()) if self.discrete else 0.0

    def evaluate_cdf(self, x: np.ndarray, origin: float = 0.0) -> np.ndarray:
        """Return the CDF at origin + x. Each row of `x` (m, n) must lie in one cell."""
        out, middle = np.empty(x.shape), 0.5 * x[:, 0] + 0.5 * x[:, -1]
        map_blocks(
            lambda a, b: kernels.evaluate_cdf(self.cells, origin, x[a:b], middle[a:b], out[a:b]),
            len(x),
            60.0 * x.shape[1],
        )
        return out

    def compute_quantiles(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell that contains each row of `levels` (m, n), and the offsets from its anchor."""
        out = np.empty(levels.shape)
        cell = np.searchsorted(self.cells.below[1:-1], 0.5 * (levels[:, 0] + levels[:, -1]))
        kernels.compute_quantiles(self.cells, cell, levels, out)
        return cell, out

    def reflect_table(self) -> "CdfTable":
        """Return the table of −X."""
        old = self.cells
        # Chebyshev polynomials are alternately even and odd.
        series = -old.series * (-1.0) ** np.arange(old.series.shape[1])
        series[:, 0] += old.series.sum(axis=1)
        end_offset, is_interval = old.end_offset.copy(), old.row >= 0
        end_offset[is_interval] = _compute_offset(old.side, old.start)[old.row[is_interval]]
        masses = self.masses[::-1]
        cells = PiecewiseCdf(
            *(-old.anchor[::-1], -end_offset[::-1], old.row[::-1].copy(), _accumulate_levels(masses)),
            *(-old.side, -old.stop, -old.start, series),
        )
        return replace(
            self,
            cells=cells,
            masses=masses,
            center=-self.center,
            lower_tail_level=self.upper_tail_level,
            upper_tail_level=self.lower_tail_level,
        )


def _compute_offset(side: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
    return side * np.maximum(np.exp(side * coordinate), _MIN_SUBNORMAL)


def _accumulate_levels(masses: np.ndarray) -> np.ndarray:
    below = np.concatenate([[0.0], np.cumsum(masses)])
    return below / below[-1]


def tabulate_sample(values: np.ndarray, weights: np.ndarray | None) -> CdfTable:
    """Return the empirical CDF of `values` (n,), with optional `weights` (n,)."""
    if weights is None:
        values, masses = np.sort(values), np.ones(len(values))
    else:
        order = np.argsort(values[weights > 0])
        values, masses = values[weights > 0][order], weights[weights > 0][order] / weights.max()
    center, starts = values[len(values) // 2], np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    if len(starts) < len(values):
        values, masses = values[starts], np.add.reduceat(masses, starts)
    empty = np.empty(0)
    points = values, np.zeros(len(values)), np.full(len(values), -1), _accumulate_levels(masses)
    return CdfTable(PiecewiseCdf(*points, empty, empty, empty, np.empty((0, 1))), masses, center, 0.0)


def _find_steep_panels(integral: Integral) -> np.ndarray:
    """Return a mask of the panels whose mass is far larger than that of the tail beyond them."""
    order, (masses, _) = integral.sort_pieces()
    tails = np.minimum(np.cumsum(masses[:-1])[:-1], np.cumsum(masses[:0:-1])[-2::-1])
    is_steep = np.empty(len(order), bool)
    is_steep[order] = masses > 100 * np.pad(tails, 1)[: len(order)] + 1e-20 * MIN_LEVEL
    return is_steep[: len(integral.panels.label)]


def tabulate_density(density: DensitySpecification, deep: bool) -> CdfTable:
    """Return the CDF of a density, with tails resolved to `MIN_LEVEL` if `deep`, else to rounding."""
    for window in islice(generate_windows(density), 2 if density.discrete and not deep else 0):
        if window.is_complete:
            table = tabulate_sample(window.outcomes + density.lattice_offset, window.masses)
            return replace(table, center=density.center, spread=density.spread, discrete=True)

    def compute_term(log: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.exp(flush_underflow(log))

    tail_options: dict[str, Any] = (
        {"needs_refinement": _find_steep_panels, "negligible": 1e-20 * MIN_LEVEL} if deep else {}
    )
    integral = integrate_densities(
        (density,),
        lambda partition: integrate_on_partition(
            partition, compute_term, lambda total: 1e-13, **tail_options
        ),
    )
    validate_accuracy(integral.error, 0.1)
    partition, panels, point_masses, _ = integral
    order, (masses, _) = integral.sort_pieces()
    label = np.concatenate([panels.label, point_masses.label])[order]
    coordinate = np.concatenate([panels.stop, point_masses.coordinate])[order]
    side, is_summed = label % 3 - 1.0, label % 3 == 1
    series = panels.values[0] @ panels.rule.series * ((panels.stop - panels.start) / masses.sum())[:, None]
    cells = PiecewiseCdf(
        np.where(is_summed, coordinate, partition.breakpoints[label // 3]) + density.lattice_offset,
        np.where(is_summed, 0.0, _compute_offset(side, coordinate)),
        np.where(order < len(series), order, -1),
        _accumulate_levels(masses),
        *(panels.label % 3 - 1.0, panels.start, panels.stop, series),
    )
    lower_tail_level, upper_tail_level = (
        max(MIN_LEVEL, masses[end] * (cells.row[end] < 0 and not is_summed[end]))
        if np.isinf(bound)
        else MIN_LEVEL
        for end, bound in ((0, density.low), (-1, density.high))
    )
    return CdfTable(
        cells, masses, density.center, density.spread, lower_tail_level, upper_tail_level, density.discrete
    )


def convert_to_table(operand: DensitySpecification | CdfTable, deep: bool = True) -> CdfTable:
    return tabulate_density(operand, deep) if isinstance(operand, DensitySpecification) else operand


def evaluate_cdf_limits(density: DensitySpecification, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return P(X < x) and P(X ≤ x) at the points `x` (n,)."""
    if density.discrete:
        # Midway between two outcomes the CDF is accurate even where a table smooths it.
        shifted = x - density.lattice_offset
        x = np.concatenate([np.ceil(shifted) - 0.5, np.floor(shifted) + 0.5]) + density.lattice_offset
    levels = (
        density.cdf(x)
        if density.cdf
        else tabulate_density(density, deep=False).evaluate_cdf(x[:, None])[:, 0]
    )
    before, after = levels.reshape(2, -1) if density.discrete else (levels, levels)
    return before, after
