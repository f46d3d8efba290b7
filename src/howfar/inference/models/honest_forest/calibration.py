"""Calibration of an honest forest's posteriors on out-of-bag rows.

The mean of the leaves is too noisy with few columns, and underconfident with many.
"""

from dataclasses import dataclass

import numpy as np

from howfar.inference.models.honest_forest.trees import HonestTrees
from howfar.runtime.threads import limit_blas_threads

_RESOLUTIONS = 4.0 ** np.arange(1, 10)
# A smaller increase in the total log loss may be noise, so the search continues.
_LOSS_TOLERANCE = 2.0
_MAX_ROW_COUNT = 10_000
# A positive power preserves the ranking of the rows, regardless of label noise.
_POWER_BOUNDS = (0.1, 5.0)


@dataclass(frozen=True)
class CalibratedForest:
    """Posteriors proportional to prior · (mean leaf / prior)^power · e^offset."""

    trees: HonestTrees
    priors: np.ndarray
    power: float
    offsets: np.ndarray

    def predict_posteriors(self, codes: np.ndarray, roles: np.ndarray | None = None) -> np.ndarray:
        """Use all trees or, given `roles`, the out-of-bag trees. A row without trees gets the priors."""
        log_ratios, has_trees = _compute_log_ratios(self.trees.sum_posteriors(codes, roles), self.priors)
        posteriors = np.tile(self.priors, (len(has_trees), 1))
        posteriors[has_trees] = _compute_softmax(
            self.power * log_ratios, np.log(self.priors) + self.offsets
        ).T
        return posteriors


def calibrate_forest(
    trees: HonestTrees, codes: np.ndarray, labels: np.ndarray, roles: np.ndarray, weights: np.ndarray
) -> CalibratedForest:
    """Increase the smoothing of the trees while the calibrated log loss decreases."""
    priors = np.bincount(labels, weights) / weights.sum()
    resolutions = _RESOLUTIONS[: 1 + np.searchsorted(_RESOLUTIONS, len(labels) / 2)]
    subsample = np.sort(np.argsort(labels, kind="stable")[:: -(-len(labels) // _MAX_ROW_COUNT)])
    codes, labels, roles = codes.take(subsample, axis=1), labels[subsample], roles.take(subsample, axis=1)
    best_loss, weights = np.inf, weights[subsample]
    for resolution in resolutions:
        smoothed = trees.smooth_leaves(priors, resolution)
        log_ratios, has_trees = _compute_log_ratios(smoothed.sum_posteriors(codes, roles), priors)
        loss, power, offsets = _fit_power_and_offsets(
            log_ratios, labels[has_trees], weights[has_trees], np.log(priors)
        )
        if loss < best_loss:
            best_loss, best = loss, CalibratedForest(smoothed, priors, power, offsets)
        elif loss > best_loss + _LOSS_TOLERANCE / len(labels):
            break
    return best


def _compute_log_ratios(sums: np.ndarray, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ln(mean leaf / prior) per class for the rows that have a tree, and the mask of those rows."""
    sums = np.ascontiguousarray(sums.T)
    totals = sums.sum(axis=0)
    has_trees = totals > 0
    means = sums.compress(has_trees, axis=1) / totals[has_trees]
    # The floor keeps one confident error from determining the power.
    return np.log(means / priors[:, None] + 1e-3), has_trees


def _compute_softmax(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    scores = scores + offsets[:, None]
    weights = np.exp(scores - scores.max(axis=0))
    return weights / weights.sum(axis=0)


def _fit_power_and_offsets(
    log_ratios: np.ndarray, labels: np.ndarray, weights: np.ndarray, log_priors: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the minimum log loss, its power and its offsets, under unit normal priors at 1 and 0."""
    from scipy.optimize import minimize

    label_indices = labels, np.arange(len(labels))
    identity = np.append(1.0, np.zeros(len(log_priors)))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        errors = _compute_softmax(parameters[0] * log_ratios, log_priors + parameters[1:])
        loss = -np.sum(weights * np.log(errors[label_indices])) + np.sum((parameters - identity) ** 2) / 2
        errors[label_indices] -= 1
        errors *= weights
        gradient = np.append(np.sum(errors * log_ratios), errors.sum(axis=1)) + parameters - identity
        return loss / (len(labels) + 1), gradient / (len(labels) + 1)

    bounds = [_POWER_BOUNDS] + [(-30, 30)] * len(log_priors)
    with limit_blas_threads():
        result = minimize(
            compute_loss_and_gradient, identity, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
        )
    return result.fun, result.x[0], result.x[1:]
