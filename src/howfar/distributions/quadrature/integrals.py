"""Integrals over a partition of the line, verified by the normalization of each density."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from howfar.distributions.quadrature.clenshaw_curtis import (
    TARGET_ERROR,
    Panels,
    QuadratureError,
    find_inaccurate_panels,
    refine_panels,
)
from howfar.distributions.quadrature.partition import SMOOTHING_RADIUS, Partition, Term, generate_partitions
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.quadrature.tails import PointMasses, truncate_range

_MASS_TOLERANCE = 2e-10


class Integral(NamedTuple):
    """The integrals of a term and of the densities, by panel and point mass."""

    partition: Partition
    panels: Panels
    point_masses: PointMasses
    error: float

    @property
    def totals(self) -> np.ndarray:
        return self.panels.integrals.sum(axis=1) + self.point_masses.values.sum(axis=1)

    def sort_pieces(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the left-to-right order of the panels and point masses, and their sorted integrals."""
        panels, point_masses = self.panels, self.point_masses
        coordinates = np.concatenate([0.5 * (panels.start + panels.stop), point_masses.coordinate])
        order = np.lexsort((coordinates, np.concatenate([panels.label, point_masses.label])))
        return order, np.hstack([panels.integrals, point_masses.values])[:, order]


def _zero_unknown_terms(rows: np.ndarray) -> np.ndarray:
    """Replace NaN in the term with 0, or raise if the first density has non-negligible mass there."""
    is_unknown = np.isnan(rows[0])
    if is_unknown.any():
        if (rows[1][is_unknown] > 1e-40).any():
            raise QuadratureError("the density of q underflows where p has mass")
        rows[0][is_unknown] = 0.0
    return rows


def integrate_on_partition(
    partition: Partition,
    term: Term,
    compute_tolerance: Callable[[float], float],
    *,
    needs_refinement: Callable[[Integral], np.ndarray] | None = None,
    negligible: float = 1e-22,
    initial_panels: Panels | None = None,
) -> Integral | None:
    """Integrate a non-negative term, if possible to within `compute_tolerance(integral)`.

    Each density must integrate to 1, which shows that no peak was missed. Otherwise the result is None.
    """
    raw_integrand = partition.create_integrand(term)

    def evaluate_integrand(label: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
        return _zero_unknown_terms(raw_integrand(label, coordinate))

    point_masses, error = partition.evaluate_atoms(term), 0.0
    _zero_unknown_terms(point_masses.values)
    panels = Panels(np.empty(0, int), np.empty(0), np.empty(0), np.empty((len(point_masses.values), 0, 33)))
    if partition.grids:
        label, first, last, remainders, error = truncate_range(raw_integrand, partition.grids, negligible)
        point_masses = PointMasses(
            *(np.concatenate(pair, axis=-1) for pair in zip(point_masses, remainders, strict=True))
        )
        label, first, last = initial_panels[:3] if initial_panels else (label, first, last)
        if len(label) and np.isfinite(point_masses.values).all():
            panels = Panels.from_integrand(evaluate_integrand, label, first, last)

    def find_panels_to_split(panels: Panels) -> np.ndarray:
        current = Integral(partition, panels, point_masses, error)
        tolerances = np.array(
            [compute_tolerance(current.totals[0])] + [TARGET_ERROR] * len(partition.densities)
        )
        is_inaccurate = find_inaccurate_panels(panels, tolerances)
        return is_inaccurate | needs_refinement(current) if needs_refinement else is_inaccurate

    for attempt in range(4):
        panels = refine_panels(
            evaluate_integrand,
            panels.split_selected(evaluate_integrand, np.ones(len(panels.label), bool))
            if attempt
            else panels,
            find_panels_to_split,
        )
        result = Integral(partition, panels, point_masses, error + panels.errors[0].sum())
        total, *masses = result.totals
        if total == math.inf or max(abs(mass - 1) for mass in masses) <= _MASS_TOLERANCE:
            return result
        if not 0 < len(panels.label) < 5000:
            break
    return None


def integrate_densities(
    densities: tuple[DensitySpecification, ...], integrate_partition: Callable[[Partition], Integral | None]
) -> Integral:
    """Return the integral on the first partition for these densities that is accurate enough."""
    for partition in generate_partitions(*densities):
        result = integrate_partition(partition)
        if result is not None:
            smoothed = result.panels.integrals.sum(axis=1)
            if (
                partition.radius is None
                or partition.radius >= SMOOTHING_RADIUS
                or (smoothed <= 1e-13 * result.totals).all()
            ):
                return result
    raise QuadratureError(
        "a density does not integrate to 1, so it is inaccurate or has features that are too narrow to find"
    )
