"""The Anderson–Darling statistic of a fitted distribution, and its null distribution.

A discrete distribution uses the statistic of Choulakian, Lockhart and Stephens.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from howfar.distributions.quadrature.cdf_table import CdfTable, evaluate_cdf_limits, tabulate_density
from howfar.distributions.quadrature.circular import wrap_values
from howfar.distributions.quadrature.pointwise import compute_quantiles
from howfar.distributions.quadrature.specification import DensitySpecification
from howfar.inference.contingency.p_values import MIN_P_VALUE
from howfar.inference.fitting.batch_refits import find_simulator
from howfar.inference.fitting.maximum_likelihood import FamilyModel

_LEVELS = np.concatenate([[1e-6], (1 - np.cos(np.linspace(0, np.pi, 81)[1:-1])) / 2, [1 - 1e-6]])
_DIFFERENCE_STEP = 1e-3
_RESAMPLE_COUNT, _BATCH_RESAMPLE_COUNT = 999, 3999
# Besag and Clifford's rule: the bootstrap stops once this many resamples reach the observed statistic.
_MAX_EXCEEDANCE_COUNT = 20
_REFIT_TOLERANCE = 0.02


def compute_uniform_statistics(levels: np.ndarray) -> np.ndarray:
    """Return A² of CDF values that ascend along the last axis."""
    count, levels = levels.shape[-1], levels.clip(1e-300, 1 - 2**-53)
    weights = (2 * np.arange(count) + 1) / count
    return -count - np.log(levels) @ weights - np.log1p(-levels) @ weights[::-1]


@dataclass(frozen=True)
class FittedDensity:
    """A fit, and cells of similar probability under it."""

    model: FamilyModel
    coordinates: np.ndarray
    steps: np.ndarray

    @cached_property
    def density(self) -> DensitySpecification:
        return self.model.specify_density(self.coordinates)

    @cached_property
    def _table(self) -> CdfTable:
        return tabulate_density(self.density, deep=False)

    def _compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        quantiles = compute_quantiles(self._table, levels)
        return quantiles.round() if self.density.discrete else quantiles

    @cached_property
    def _edges_and_levels(self) -> tuple[np.ndarray, np.ndarray]:
        edges = np.unique(self._compute_quantiles(_LEVELS))
        levels = evaluate_cdf_limits(self.density, edges)[1]
        is_kept = (np.diff(levels, prepend=0) > 1e-12) & (levels < 1 - 1e-12)
        return edges[is_kept], levels[is_kept]

    @cached_property
    def masses(self) -> np.ndarray:
        return np.diff(self._edges_and_levels[1], prepend=0, append=1)

    @cached_property
    def _weights(self) -> np.ndarray:
        levels = self._edges_and_levels[1]
        return (self.masses[:-1] + self.masses[1:]) / 2 / (levels * (1 - levels))

    def compute_statistic(self, sorted_values: np.ndarray) -> float:
        if self.density.discrete:
            edges, levels = self._edges_and_levels
            deviations = sorted_values.searchsorted(edges, "right") / len(sorted_values) - levels
            return float(len(sorted_values) * self._weights @ deviations**2)
        levels = evaluate_cdf_limits(self.density, wrap_values(sorted_values, self.density))[1]
        return float(compute_uniform_statistics(np.sort(levels)))

    def compute_asymptotic_p_value(self, statistic: float) -> float:
        """Use Durbin's limit: a Brownian bridge, less its projection on the scores of the parameters."""
        (edges, levels), roots = self._edges_and_levels, np.sqrt(self.masses)
        # The bridge at the edges, as a linear map of one independent standard normal per cell.
        bridge = (np.tri(len(levels), len(roots)) - levels[:, None]) * roots
        for axis in np.diag(self.steps * _DIFFERENCE_STEP):
            low, high = (self._evaluate_nearby_cdf(self.coordinates + sign * axis, edges) for sign in (-1, 1))
            bridge = np.vstack([bridge, np.diff(high - low, prepend=0, append=0) / roots])
        bridge, scores = np.split(bridge, [len(levels)])
        axes = np.linalg.qr(scores.T).Q
        factor = (bridge - bridge @ axes @ axes.T) * np.sqrt(self._weights)[:, None]
        return compute_chi_squared_sum_tail(np.linalg.eigvalsh(factor @ factor.T).clip(0), statistic)

    def _evaluate_nearby_cdf(self, coordinates: np.ndarray, edges: np.ndarray) -> np.ndarray:
        density = self.model.specify_density(coordinates)
        if density.period:
            density = replace(density, low=self.density.low, high=self.density.high)
        return evaluate_cdf_limits(density, edges)[1]

    def compute_bootstrap_p_value(self, statistic: float, row_count: int, rng: np.random.Generator) -> float:
        """Refit samples that are drawn from the fit."""
        threshold = statistic * (1 - 1e-9)
        simulate_levels = find_simulator(self.model.create_distribution(self.coordinates), self.model.domains)
        if simulate_levels:
            statistics = compute_uniform_statistics(
                np.sort(simulate_levels(rng, (_BATCH_RESAMPLE_COUNT, row_count)))
            )
            return (1 + np.count_nonzero(statistics >= threshold)) / (1 + len(statistics))
        exceedance_count, statistic_by_sample = 0, {}
        for count in range(1, _RESAMPLE_COUNT + 1):
            sample = self._compute_quantiles(np.sort(rng.random(row_count)))
            if (key := sample.tobytes()) not in statistic_by_sample:
                statistic_by_sample[key] = self.refit_sample(sample).compute_statistic(sample)
            exceedance_count += statistic_by_sample[key] >= threshold
            if exceedance_count == _MAX_EXCEEDANCE_COUNT:
                return exceedance_count / count
        return (1 + exceedance_count) / (1 + _RESAMPLE_COUNT)

    def refit_sample(self, sample: np.ndarray) -> "FittedDensity":
        coordinates = self.model.refine_fit(self.coordinates, self.steps, sample, _REFIT_TOLERANCE)
        return FittedDensity(self.model, coordinates, self.steps)


def compute_chi_squared_sum_tail(weights: np.ndarray, value: float) -> float:
    """Return P(Σ weights × χ²₁ ≥ value), by Barndorff-Nielsen's saddlepoint approximation."""
    from scipy.optimize import brentq

    weights, value = weights / weights.max(), value / weights.max()
    if value < 1e-3 * weights.sum():
        return 1.0
    # The formula is singular at the mean.
    value = value if abs(value / weights.sum() - 1) > 1e-3 else 0.999 * weights.sum()
    root = brentq(
        lambda t: (weights / (1 - t * weights)).sum() - value, -len(weights) / value, 1 - 0.5 / value
    )
    signed_root = math.copysign(math.sqrt(root * value + np.log1p(-root * weights).sum()), root)
    standardized = root * math.sqrt(((weights / (1 - root * weights)) ** 2).sum() / 2)
    z_score = signed_root + math.log(standardized / signed_root) / signed_root
    return max(math.erfc(z_score / math.sqrt(2)) / 2, MIN_P_VALUE)
