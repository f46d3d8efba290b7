"""The gradient of a geometric measure between a sample and a density, for the sample's values and weights.

Each function takes the sorted values x (n,) and the n + 1 levels of their CDF. It returns the derivatives
with respect to x and to the n − 1 inner levels.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from howfar.distributions.quadrature.cdf_table import evaluate_cdf_limits, tabulate_density, tabulate_sample
from howfar.distributions.quadrature.circular import wrap_values
from howfar.distributions.quadrature.intervals import evaluate_quantiles, integrate_intervals
from howfar.distributions.quadrature.mmd import (
    WeightedPoints,
    compute_kernel_factor,
    generate_neighbors,
    smooth_difference,
)
from howfar.distributions.quadrature.pointwise import evaluate_log_density
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.distributions.samples import Samples

Derivatives: TypeAlias = tuple[np.ndarray, np.ndarray]


def _differentiate_wasserstein(
    x: np.ndarray, levels: np.ndarray, density: DensitySpecification, distance: float, order: float
) -> Derivatives:
    table = tabulate_density(density, deep=False)

    def compute_slope(index: np.ndarray, u: np.ndarray) -> np.ndarray:
        displacement = (x[index] - evaluate_quantiles(table, u)) / distance
        return np.sign(displacement) * abs(displacement) ** (order - 1)

    crossings = table.evaluate_cdf(x[:, None])[:, 0].clip(levels[:-1], levels[1:])
    if order == 1 and not density.discrete:
        by_value = 2 * crossings - levels[:-1] - levels[1:]
    else:
        by_value = integrate_intervals(compute_slope, levels, np.append(table.cells.below, crossings))[0]
    targets = evaluate_quantiles(table, levels[1:-1, None])[:, 0]
    before, after = (abs((each - targets) / distance) ** order for each in (x[:-1], x[1:]))
    return by_value, (before - after) * (distance / order)


def _differentiate_energy(
    x: np.ndarray, levels: np.ndarray, density: DensitySpecification, distance: float
) -> Derivatives:
    table = tabulate_density(density, deep=False)
    cdf, ends = table.evaluate_cdf(x[:, None])[:, 0], table.cells.anchor + table.cells.end_offset
    gaps = integrate_intervals(lambda index, y: levels[index + 1] - table.evaluate_cdf(y), x, ends)[0]
    return np.diff(levels) * (2 * cdf - levels[:-1] - levels[1:]) / distance, 2 * gaps / distance


def _differentiate_ks(
    x: np.ndarray, levels: np.ndarray, density: DensitySpecification, distance: float
) -> Derivatives:
    (before, after), heights = evaluate_cdf_limits(density, x), np.exp(evaluate_log_density(density, x))
    differences = np.array([before - levels[:-1], levels[1:] - after])
    is_above, index = np.unravel_index(differences.argmax(), differences.shape)
    sign, by_value, by_level = 2 * is_above - 1, np.zeros(len(x)), np.zeros(len(levels))
    by_value[index], by_level[index + is_above] = 0.0 if density.discrete else -sign * heights[index], sign
    return by_value, by_level[1:-1]


def _differentiate_mmd(
    x: np.ndarray, levels: np.ndarray, density: DensitySpecification, distance: float, bandwidth: float
) -> Derivatives:
    points = WeightedPoints(x, np.zeros(len(x)), np.diff(levels))
    grid, difference = smooth_difference(tabulate_sample(x, points.mass), density, bandwidth)
    witness, slope = np.empty((2, len(x)))
    for block, cells, distances in generate_neighbors(points, density.center, bandwidth):
        indices = np.searchsorted(grid, cells).clip(max=len(grid) - 1)
        terms = (grid[indices] == cells) * difference[indices] * compute_kernel_factor(distances) / distance
        witness[block], slope[block] = terms.sum(axis=1), (terms * distances).sum(axis=1) * (2 / bandwidth)
    return points.mass * slope, -np.diff(witness)


_DERIVATIVES: dict[str, Callable[..., Derivatives]] = {
    "wasserstein": _differentiate_wasserstein,
    "energy": _differentiate_energy,
    "ks": _differentiate_ks,
    "mmd": _differentiate_mmd,
}


@np.errstate(all="ignore")
def compute_sample_gradients(
    name: str, sample: Samples, density: DensitySpecification, distance: float, **options: float
) -> dict[str, np.ndarray]:
    """Return the gradients of a positive, finite `distance` for the "values" and "weights" of `sample`."""
    values = wrap_values(sample.values, density)
    order = np.argsort(values, kind="stable")
    levels = np.cumulative_sum(
        np.ones(len(order)) if sample.weights is None else sample.weights[order], include_initial=True
    )
    total, levels = levels[-1], levels / levels[-1]
    by_value, by_level = _DERIVATIVES[name](values[order], levels, density, distance, **options)
    by_weight = (
        np.cumulative_sum(by_level[::-1], include_initial=True)[::-1] - by_level @ levels[1:-1]
    ) / total
    ranks = np.argsort(order)
    return {"values": by_value[ranks], "weights": by_weight[ranks]}
