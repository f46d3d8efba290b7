"""Bounds on the Wasserstein and KS distances, from the Gaussian limit of the difference of two CDFs.

The empirical difference is Δ + Z. Both distances have a kink wherever Δ is 0, so that the plug-in value is
biased upward and the ordinary bootstrap fails. The lower bound therefore simulates Z around the least
favorable Δ that the data allow. The distances are convex, so the upper bound needs only a linear term.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howfar.inference.intervals.base import ConfidenceBounds, compute_critical_value
from howfar.inference.resampling.designs.base import SamplingDesign

_CENTRAL_CELL_COUNT, _TAIL_CELL_COUNT = 48, 14
_SIMULATION_COUNT = 1000
# The true difference at a point is taken to be within this many standard errors of the observed one.
_PLAUSIBLE_Z_SCORE = 2.0
# Siegmund's constant: how far a random walk's maximum is below that of the path between its steps.
_OVERSHOOT = 0.583


@dataclass(frozen=True)
class CdfDifference:
    """F − G at the midpoints of cells that partition the range of the pooled values."""

    edges: np.ndarray
    cdfs: np.ndarray
    """Shape (2, cell_count)."""
    covariance: np.ndarray
    degrees_of_freedom: float
    sizes: np.ndarray
    """The effective size of each sample."""
    distinct_counts: np.ndarray
    """The number of distinct values in each cell."""

    @classmethod
    def from_values(cls, values: np.ndarray, design: SamplingDesign) -> "CdfDifference":
        """Summarize pooled `values`, which must not be constant."""
        sorted_values, sizes = np.sort(values), design.effective_sizes
        last = len(values) - 1
        tail = np.geomspace(1, max(last / _CENTRAL_CELL_COUNT, 1), _TAIL_CELL_COUNT)
        ranks = np.concatenate([np.linspace(0, last, _CENTRAL_CELL_COUNT + 1), tail, last - tail])
        edges = np.unique(sorted_values[ranks.round().astype(np.intp)])
        points = edges[:-1] / 2 + edges[1:] / 2
        if design.is_independent:
            parts = np.split(values, [int(sizes[0])])
            cdfs = np.array([np.sort(part).searchsorted(points, "right") / len(part) for part in parts])
            bridges = (np.minimum.outer(cdf, cdf) - np.outer(cdf, cdf) for cdf in cdfs)
            covariance = np.sum([bridge / (size - 1) for bridge, size in zip(bridges, sizes, strict=True)], 0)
            degrees_of_freedom = (1 / sizes).sum() ** 2 / (1 / sizes**2 / (sizes - 1)).sum()
        else:
            sums = design.sum_scores(values <= points[:, None])
            residuals, degrees_of_freedom = sums.compute_residuals(np.ones(len(points)))
            cdfs, covariance = sums.means, residuals.T @ residuals
        # A sample that happens to lack the extremes would understate its variance, as in Wald's interval
        # of a proportion. So each is given the variance of one more row at either end of the pooled range.
        extremes = np.concatenate([cdfs / sizes[:, None], (1 - cdfs) / sizes[:, None]])
        distinct = sorted_values[np.append(True, sorted_values[1:] > sorted_values[:-1])]
        covariance = covariance + extremes.T @ extremes
        return cls(edges, cdfs, covariance, degrees_of_freedom, sizes, np.diff(distinct.searchsorted(edges)))

    @cached_property
    def values(self) -> np.ndarray:
        return self.cdfs[0] - self.cdfs[1]

    @cached_property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def simulate_errors(self, seed: int) -> np.ndarray:
        """Draw Z in antithetic pairs, with shape (simulation_count, cell_count)."""
        rng = np.random.default_rng(seed)
        variances, axes = np.linalg.eigh(self.covariance)
        errors = rng.standard_normal((_SIMULATION_COUNT, len(axes))) @ (axes * np.sqrt(variances.clip(0))).T
        # The covariance is estimated, which makes the studentized errors multivariate t.
        errors /= np.sqrt(rng.chisquare(self.degrees_of_freedom, (len(errors), 1)) / self.degrees_of_freedom)
        return np.concatenate([errors, -errors])


def _compute_upper_quantile(draws: np.ndarray, error_rate: float) -> float:
    """Beyond the resolution of the draws, extrapolate as for an exponential tail."""
    min_rate = 20 / len(draws)
    near, far = np.quantile(draws, [1 - 5 * min_rate, 1 - max(error_rate, min_rate)])
    return float(far + (far - near) * math.log(max(min_rate / error_rate, 1), 5))


@dataclass(frozen=True)
class WassersteinBounds(ConfidenceBounds):
    distance: float
    difference: CdfDifference
    seed: int

    @cached_property
    def _widths(self) -> np.ndarray:
        """Relative to the range, so that their powers do not overflow."""
        return np.diff(self.difference.edges) / np.ptp(self.difference.edges)

    @cached_property
    def _linear_terms(self) -> list[tuple[float, float]]:
        """The standard error and skewness of ∫ sign(Δ) Z, for the plausible signs of Δ."""
        difference, terms = self.difference, []
        masses = np.diff(difference.cdfs, prepend=0, append=1)
        for offset in (-_PLAUSIBLE_Z_SCORE, 0, _PLAUSIBLE_Z_SCORE):
            weights = np.copysign(self._widths, difference.values + offset * difference.standard_errors)
            error = math.sqrt(weights @ difference.covariance @ weights)
            influences = np.cumulative_sum(weights[::-1], include_initial=True)[::-1]
            moments = (masses * (influences - (masses @ influences)[:, None]) ** 3).sum(axis=1)
            # The samples' terms are not allowed to cancel, since each is itself uncertain.
            terms.append((error, (abs(moments) / difference.sizes**2).sum() / max(error**3, 1e-300)))
        return terms

    def compute_lower_bound(self, error_rate: float) -> float:
        difference = self.difference
        magnitudes = (abs(difference.values) - _PLAUSIBLE_Z_SCORE * difference.standard_errors).clip(0)
        simulated = abs(np.copysign(magnitudes, difference.values) + difference.simulate_errors(self.seed))
        margin = _compute_upper_quantile((simulated - magnitudes) @ self._widths, error_rate)
        return self.distance - margin * np.ptp(difference.edges)

    def compute_upper_bound(self, error_rate: float) -> float:
        margin = max(
            error * compute_critical_value(error_rate, self.difference.degrees_of_freedom, skewness)
            for error, skewness in self._linear_terms
        )
        return self.distance + margin * np.ptp(self.difference.edges)


@dataclass(frozen=True)
class KSBounds(ConfidenceBounds):
    distance: float
    difference: CdfDifference
    seed: int

    @cached_property
    def _is_candidate(self) -> np.ndarray:
        """Whether Δ, and whether −Δ, could attain the supremum in each cell: shape (2, cell_count)."""
        values, margins = self.difference.values, _PLAUSIBLE_Z_SCORE * self.difference.standard_errors
        return np.array([values, -values]) + margins >= (abs(values) - margins).max()

    def compute_lower_bound(self, error_rate: float) -> float:
        difference, errors = self.difference, self.difference.simulate_errors(self.seed)
        steps = np.diff(errors, prepend=0).std(axis=0)
        overshoots = _OVERSHOOT * steps * (1 - difference.distinct_counts**-0.5)
        maxima = (np.stack([errors, -errors], axis=1) + overshoots)[:, self._is_candidate].max(axis=1)
        return self.distance - _compute_upper_quantile(maxima, error_rate)

    def compute_upper_bound(self, error_rate: float) -> float:
        difference = self.difference
        error = difference.standard_errors[self._is_candidate.any(axis=0)].max()
        return self.distance + error * compute_critical_value(error_rate, difference.degrees_of_freedom)
