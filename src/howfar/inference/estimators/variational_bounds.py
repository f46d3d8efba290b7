"""Estimates of distances, and lower confidence bounds, from held-out scores z ≈ ln(q/p).

Each measure D has a variational bound D ≥ E_P x_term(z) + E_Q y_term(z) for every score z, with equality
at the true log density ratio. A poor model is therefore biased toward 0, never toward a false difference.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from howfar.measures.registry import MEASURE_REGISTRY

# For each bet: the variance of the terms for which it is optimal, and its proportion of the error rate.
_BETS = ((2.0, 0.1), (0.25, 0.6), (0.02, 0.2), (0.002, 0.1))
_MAX_LOSS_PER_ROW = 0.75
_SOFT_SIGN_WIDTH = 0.03
_CLIP_LIMITS = np.geomspace(1e-3, 30, 200)
# For each transform: the extra slope of a score beyond ±1, and the limit at which it is clipped.
_SCORE_TRANSFORMS = ((0, 2.5), (0, 4), (0, 6), (0, math.inf), (0.5, math.inf), (1.5, math.inf))


@dataclass(frozen=True)
class VariationalBound:
    """The two terms of a measure's bound. Both are 0 at z = 0; `x_term` decreases and `y_term` increases."""

    x_term: Callable[[np.ndarray], np.ndarray]
    y_term: Callable[[np.ndarray], np.ndarray]
    scale: float
    """The magnitude of the terms relative to those of the squared Hellinger distance."""
    combine_means: Callable[[float, float], float] = lambda x, y: x + y
    """Maps the two means to D; tighter than their sum if the optimal offset of z has a closed form."""
    convert_to_measure: Callable[[float], float] = float

    def estimate_measure(
        self,
        x: np.ndarray,
        y: np.ndarray,
        x_weights: np.ndarray | None = None,
        y_weights: np.ndarray | None = None,
    ) -> float:
        """Return the estimate from the scores, and any weights, of the rows of x and of y."""
        # Any function of the scores also bounds D. Clipping is tighter if a few scores are confident and
        # wrong, and stretching if the model is underconfident about rows that occur in only one sample.
        max_score = math.log(len(x) + len(y))
        best = 0.0
        for slope, limit in _SCORE_TRANSFORMS:
            limit = min(limit, max_score)
            x_scores, y_scores = ((z + slope * (z - z.clip(-1, 1))).clip(-limit, limit) for z in (x, y))
            x_mean = np.average(self.x_term(x_scores), weights=x_weights)
            best = max(best, self.combine_means(x_mean, np.average(self.y_term(y_scores), weights=y_weights)))
        return self.convert_to_measure(best)

    def compute_lower_bound(self, folds: list[tuple[np.ndarray, np.ndarray]], error_rate: float) -> float:
        """Return a lower confidence bound from each fold's scores of x and y, fitted on earlier folds.

        For stakes s fixed in advance, Π (1 + s·term) / exp(Σ s·E term) is an e-value: its mean is at
        most 1. Markov's inequality then gives the bound, with no normal approximation.
        """
        variance_factor = sum(1 / len(x) + 1 / len(y) for x, y in folds) / (2 * len(folds)) ** 2
        bounds = [0.0]
        for variance, proportion in _BETS:
            log_threshold = -math.log(proportion * error_rate)
            stake = math.sqrt(2 * log_threshold / (variance * variance_factor)) / self.scale / len(folds)
            log_e_value = sum(self._compute_log_e_value(x, y, stake) for x, y in folds)
            bounds.append((log_e_value - log_threshold) / (stake * len(folds)))
        return self.convert_to_measure(max(bounds))

    def _compute_log_e_value(self, x: np.ndarray, y: np.ndarray, stake: float) -> float:
        """Return Σ ln(1 + s·term), with the scores clipped so that every factor is positive."""
        x_stake, y_stake = stake / len(x), stake / len(y)
        upper = _CLIP_LIMITS.max(where=x_stake * self.x_term(_CLIP_LIMITS) > -_MAX_LOSS_PER_ROW, initial=0)
        lower = -_CLIP_LIMITS.max(where=y_stake * self.y_term(-_CLIP_LIMITS) > -_MAX_LOSS_PER_ROW, initial=0)
        x, y = x.clip(lower, upper), y.clip(lower, upper)
        return float(np.log1p(x_stake * self.x_term(x)).sum() + np.log1p(y_stake * self.y_term(y)).sum())


def _create_squared_hellinger_bound(convert_to_measure: Callable[[float], float]) -> VariationalBound:
    """Bound 1 − BC, using BC ≤ √(E_P e^(z/2) · E_Q e^(−z/2))."""
    return VariationalBound(
        x_term=lambda z: -np.expm1(z / 2) / 2,
        y_term=lambda z: -np.expm1(-z / 2) / 2,
        scale=1.0,
        combine_means=lambda x, y: 1 - math.sqrt((1 - 2 * x) * (1 - 2 * y)),
        convert_to_measure=convert_to_measure,
    )


def _compute_soft_sign(z: np.ndarray) -> np.ndarray:
    """Return the sign of z, made linear near 0 so that uninformative scores add no variance."""
    return np.clip(z / _SOFT_SIGN_WIDTH, -1, 1)


def _register_bound(name: str, bound: VariationalBound) -> None:
    MEASURE_REGISTRY.register_implementation(name, VariationalBound, bound)


def get_variational_bound(name: str) -> VariationalBound:
    """Return the bound that is registered for the measure `name`."""
    return cast(VariationalBound, MEASURE_REGISTRY.get_implementation(name, VariationalBound))


_register_bound("hellinger", _create_squared_hellinger_bound(math.sqrt))
_register_bound("bhattacharyya", _create_squared_hellinger_bound(lambda squared: abs(math.log1p(-squared))))
_register_bound(
    "js",
    VariationalBound(
        lambda z: -np.log1p(np.expm1(z) / 2) / 2, lambda z: -np.log1p(np.expm1(-z) / 2) / 2, 1.0
    ),
)
_register_bound(
    "total_variation",
    VariationalBound(lambda z: -_compute_soft_sign(z) / 2, lambda z: _compute_soft_sign(z) / 2, 2.0),
)
# The bound of Nguyen, Wainwright and Jordan; with the means combined, that of Donsker and Varadhan.
_register_bound(
    "kl", VariationalBound(np.negative, lambda z: -np.expm1(-z), 4.0, lambda x, y: x - math.log1p(-y))
)
