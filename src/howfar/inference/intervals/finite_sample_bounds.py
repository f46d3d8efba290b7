"""Bounds that hold at every sample size, for independent rows within a known range."""

import math
from dataclasses import dataclass

import numpy as np

from howfar.inference.intervals.base import ConfidenceBounds


@dataclass(frozen=True)
class BoundedDifferenceBounds(ConfidenceBounds):
    """McDiarmid's inequality. The plug-in value is convex, so its mean is at least the true distance."""

    distance: float
    diameter: float
    """The distance between the two most distant point masses."""
    sizes: np.ndarray

    def _compute_margin(self, error_rate: float) -> float:
        return self.diameter * math.sqrt(-math.log(error_rate) / 2 * (1 / self.sizes).sum())

    def compute_lower_bound(self, error_rate: float) -> float:
        # A sample's mean distance from its own distribution is at most diameter × √(π/2n), by the
        # Dvoretzky–Kiefer–Wolfowitz inequality for KS and by Jensen's for the other measures.
        bias = self.diameter * np.sqrt(math.pi / 2 / self.sizes).sum()
        return self.distance - bias - self._compute_margin(error_rate)

    def compute_upper_bound(self, error_rate: float) -> float:
        return self.distance + self._compute_margin(error_rate)


@dataclass(frozen=True)
class BoundedWassersteinBounds(BoundedDifferenceBounds):
    """Tighter where the values fill only part of their range."""

    x: np.ndarray
    y: np.ndarray
    """Both sorted."""

    def compute_lower_bound(self, error_rate: float) -> float:
        """Integrate the gap between the Dvoretzky–Kiefer–Wolfowitz bands of the two CDFs."""
        points = np.sort(np.concatenate([self.x, self.y]))
        first, second = (
            values.searchsorted(points[:-1], "right") / len(values) for values in (self.x, self.y)
        )
        band = np.sqrt(math.log(4 / error_rate) / 2 / self.sizes).sum()
        return float((abs(first - second) - band).clip(0) @ np.diff(points))

    def compute_upper_bound(self, error_rate: float) -> float:
        """Apply Bernstein's inequality to the optimal witness, which varies no more than the values do.

        Their standard deviations are bounded as by Maurer and Pontil. Four bounds share the error rate.
        """
        log_term = math.log(4 / error_rate)
        deviations = np.array(
            [((values - values[0]) / self.diameter).std(ddof=1) for values in (self.x, self.y)]
        )
        deviations += np.sqrt(2 * log_term / (self.sizes - 1))
        margin = (
            math.sqrt(2 * log_term * (deviations**2 / self.sizes).sum()) + 2 * log_term / 3 / self.sizes.min()
        )
        return self.distance + min(margin * self.diameter, self._compute_margin(error_rate / 4))
