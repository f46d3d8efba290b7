"""The log-density, CDF and quantiles of one univariate distribution at arbitrary points."""

import numpy as np

from howfar.distributions.quadrature.cdf_table import CdfTable, convert_to_table, tabulate_density
from howfar.distributions.quadrature.circular import wrap_values
from howfar.distributions.quadrature.specification import DensitySpecification, Points, flush_underflow


@np.errstate(all="ignore")
def evaluate_log_density(density: DensitySpecification, x: np.ndarray) -> np.ndarray:
    """Return the log-density, or the log-probability of a discrete distribution, in the shape of `x`."""
    if density.discrete:
        return flush_underflow(density.evaluate_log_mass(x - density.lattice_offset))
    anchor = wrap_values(x, density).reshape(-1, 1)
    # A unit distance from the anchor, in place of 0, leaves the density itself.
    offset = np.where(anchor == density.high, -0.0, 0.0)
    logs = density.evaluate_log_density(Points(anchor, offset, np.zeros(anchor.shape)))
    return flush_underflow(logs).reshape(x.shape)


@np.errstate(all="ignore")
def evaluate_cdf(density: DensitySpecification, x: np.ndarray) -> np.ndarray:
    """Return P(X ≤ x) in the shape of `x`."""
    if density.cdf:
        return density.cdf(x)
    return tabulate_density(density, deep=False).evaluate_cdf(x.reshape(-1, 1)).reshape(x.shape)


@np.errstate(all="ignore")
def compute_quantiles(density: DensitySpecification | CdfTable, levels: np.ndarray) -> np.ndarray:
    """Return the quantiles in the shape of `levels`. Pass a table to avoid integrating the density again."""
    table = convert_to_table(density, deep=False)
    cell, offset = table.compute_quantiles(np.ascontiguousarray(levels).reshape(-1, 1))
    return (table.cells.anchor[cell] + offset[:, 0]).reshape(levels.shape)
