"""The KS and energy distances between two CDFs, each given by a density or by the table of a sample."""

import math

import numpy as np

from howfar.distributions.quadrature import density_measures
from howfar.distributions.quadrature.cdf_table import (
    MIN_LEVEL,
    CdfTable,
    convert_to_table,
    evaluate_cdf_limits,
)
from howfar.distributions.quadrature.clenshaw_curtis import TARGET_ERROR, QuadratureError, validate_accuracy
from howfar.distributions.quadrature.intervals import integrate_intervals
from howfar.distributions.quadrature.partition import SMOOTHING_RADIUS
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.quadrature.tails import create_lower_nodes, integrate_lower_tail

_CDF_ROUNDING_ERROR = 1e-13
_ORIGIN_SPACING = 100.0


def compute_ks(p: DensitySpecification | CdfTable, q: DensitySpecification | CdfTable) -> float:
    """Return sup |F − G|."""
    if isinstance(q, CdfTable):
        return _compute_ks_at_steps(q, p)
    if isinstance(p, DensitySpecification) and (p.discrete, p.lattice_offset) == (
        q.discrete,
        q.lattice_offset,
    ):
        return density_measures.compute_ks(p, q)
    return _compute_ks_at_steps(p, q) if isinstance(p, CdfTable) or p.discrete else _compute_ks_at_steps(q, p)


def _compute_ks_at_steps(
    stepped: DensitySpecification | CdfTable, density: DensitySpecification | CdfTable
) -> float:
    """Return the largest difference of the CDFs on either side of a step of the first."""
    assert isinstance(density, DensitySpecification)
    steps = convert_to_table(stepped, deep=False)
    atoms = slice(None) if steps is stepped else steps.atoms
    x, below = steps.cells.anchor[atoms], steps.cells.below
    before, after = evaluate_cdf_limits(density, x)
    distance = float(max((below[1:][atoms] - after).max(), (before - below[:-1][atoms]).max()))
    if steps.smoothed_mass > distance + TARGET_ERROR:
        raise QuadratureError("a discrete distribution has too many outcomes of non-negligible probability")
    if math.isnan(distance):
        raise QuadratureError("the CDF is NaN at some observation")
    return min(distance, 1.0)


def compute_energy(p: DensitySpecification | CdfTable, q: DensitySpecification | CdfTable) -> float:
    """Return √(2 ∫ (F − G)²), integrated on each side of the center of the narrower distribution."""
    kinks = [
        x for each in (p, q) if isinstance(each, DensitySpecification) for x in each.kinks if math.isfinite(x)
    ]
    p, q = convert_to_table(p), convert_to_table(q)
    narrower_table = min(p, q, key=lambda table: table.spread or math.inf)
    origin, unit = narrower_table.center, narrower_table.spread or 1.0
    # A distant component of a mixture is resolved only from an origin of its own.
    origins = np.unique([origin, *kinks])
    origins = (
        origins[np.diff(origins, prepend=-np.inf) > _ORIGIN_SPACING * unit]
        if np.ptp(origins) > _ORIGIN_SPACING * unit
        else np.array([origin])
    )
    lengths, reflected = (
        [math.inf, *(0.5 * np.diff(origins)), math.inf],
        (p.reflect_table(), q.reflect_table()),
    )
    total, error = sum(
        _integrate_squared_difference(p, q, x, unit, lengths[i])
        + _integrate_squared_difference(*reflected, -x, unit, lengths[i + 1])
        for i, x in enumerate(origins)
    ) + np.zeros(2)
    if 0 < total < math.inf:
        # Smoothing a step of height h loses h²/12.
        steps = sum(
            t.smoothed_mass * min(t.smoothed_mass / SMOOTHING_RADIUS, 1 / (t.spread or 1)) for t in (p, q)
        )
        validate_accuracy(0.5 * (error + steps / (12 * unit)), max(total, 0.01 * math.sqrt(total)))
    return math.sqrt(2 * unit * total)


def _integrate_squared_difference(
    p: CdfTable, q: CdfTable, origin: float, unit: float, length: float
) -> np.ndarray:
    """Return ∫ (F − G)² over `length` up to `origin` and its error, integrated in asinh of the distance."""

    def evaluate_integrand(_: np.ndarray, s: np.ndarray) -> np.ndarray:
        x = unit * np.sinh(s)
        return ((p.evaluate_cdf(x, origin) - q.evaluate_cdf(x, origin)) ** 2 * np.cosh(s))[None]

    edges = [np.arcsinh(((table.cells.anchor - origin) + table.cells.end_offset) / unit) for table in (p, q)]
    if length < math.inf:
        bounds = np.array([-math.asinh(length / unit), 0.0])
        totals, error = integrate_intervals(
            lambda *x: evaluate_integrand(*x)[0], bounds, np.concatenate(edges), 1e-22
        )
        return np.array([totals[0], error])
    # The nodes must cover all of a light tail, and end before the truncation of a heavy one.
    heavy_tail_edges = [
        edge[0] + 1 for table, edge in zip((p, q), edges, strict=True) if table.lower_tail_level > MIN_LEVEL
    ]
    nodes = create_lower_nodes(
        max(heavy_tail_edges) if heavy_tail_edges else min(edges[0][0], edges[1][0], 0.0) - 3
    )
    return integrate_lower_tail(
        evaluate_integrand,
        nodes,
        np.concatenate(edges),
        lambda total: TARGET_ERROR * total + _CDF_ROUNDING_ERROR * math.sqrt(total),
    )
