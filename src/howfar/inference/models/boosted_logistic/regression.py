"""Ridge logistic regression that adds terms in stages, each screened against the current residuals."""

from collections.abc import Iterable

import numpy as np

from howfar.inference.models.boosted_logistic.features import Features
from howfar.inference.models.boosted_logistic.screening import ScreeningResult, screen_terms
from howfar.inference.models.boosted_logistic.terms import (
    TermGroup,
    Terms,
    generate_contingency_terms,
    generate_histogram_terms,
    generate_local_terms,
    generate_main_effects,
    generate_second_order_terms,
    select_column_pairs,
)

# Rows times terms that one group may add.
_TERM_BUDGET = 600_000
_MIN_TERM_COUNT = 16
# Terms with one coefficient are vectorized, so this many cost as much as one term with several.
_SCALAR_TERMS_PER_TABLE = 25
# A group's weakest terms are dropped while their total chi-squared is below this proportion of the gain.
# With fewer rows than the threshold a fit is cheap, and the proportion is scaled down accordingly.
_NEGLIGIBLE_PROPORTION, _ROW_COUNT_THRESHOLD = 0.05, 30_000
_MAX_ITERATION_COUNT = 15
_MAX_RELAXATION_COUNT, _RELAXATION_THRESHOLD = 3, 0.7
# The optimizer stops when a step gains less log likelihood than either, absolutely or relative to the total.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.05, 0.002


def compute_residuals_and_weights(scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first derivative of each row's log likelihood in its score, and minus the second."""
    probabilities = 1 / (1 + np.exp(-scores.clip(-30, 30)))
    return targets - probabilities, probabilities * (1 - probabilities)


class StagewiseRegression:
    """The log odds that a row's target is 1, as a sum of terms. The constructor fits the model."""

    def __init__(self, features: Features, targets: np.ndarray) -> None:
        self._features, self._targets = features, targets
        self.terms = Terms(np.zeros((1, 4), np.int64), features.level_counts)
        self.coefficients = np.log([targets.sum() / (1 - targets).sum()])
        self.importances = np.zeros(len(features.codes))
        """The chi-squared that each column explained."""
        self.training_scores = self.predict_scores(features)
        self._penalties = np.array([1e-3])
        self._group_offsets = [0]
        self._gain = 0.0
        slopes, levels = generate_main_effects(features)
        # Keeping a small part of every slope gives a test some power when no single term is significant.
        self._add_groups([slopes], min_reliability=0.2 / np.sqrt(slopes.candidate_count + 4))
        self._add_groups([levels])
        residuals, _ = compute_residuals_and_weights(self.training_scores, targets)
        pairs = select_column_pairs(features, residuals, self.importances)
        self._add_groups(generate_second_order_terms(features, pairs))
        # Single columns are added first, so that a change in one is not attributed to a pair.
        self._add_groups(generate_histogram_terms(features))
        self._add_groups(generate_contingency_terms(features, pairs))
        self._add_groups(generate_local_terms(features, pairs))

    def predict_scores(self, features: Features) -> np.ndarray:
        return self.terms.compute_scores(features, self.coefficients)

    def _add_groups(self, groups: Iterable[TermGroup], min_reliability: float = 0.0) -> None:
        features, initial_count = self._features, len(self.terms)
        residuals, weights = compute_residuals_and_weights(self.training_scores, self._targets)
        for group in groups:
            if not len(group.terms):
                continue
            gradients, curvatures = group.terms.compute_derivatives(features, residuals, weights)
            screening = screen_terms(group, gradients, curvatures, min_reliability)
            selected = self._select_terms(group, screening)
            if not len(selected):
                continue
            self._group_offsets.append(len(self.coefficients))
            added = Terms(group.terms.indices[selected], features.level_counts)
            self.terms = Terms(np.concatenate([self.terms.indices, added.indices]), features.level_counts)
            self.coefficients = np.append(self.coefficients, np.zeros(added.offsets[-1]))
            penalties = np.repeat(screening.penalties[selected], added.coefficient_counts)
            self._penalties = np.append(self._penalties, penalties)
            self.importances += added.attribute_to_columns(features, screening.importances[selected])
        if len(self.terms) > initial_count:
            curvatures = self._fit_coefficients()
            for _ in range(_MAX_RELAXATION_COUNT):
                if not self._relax_penalties(curvatures):
                    break
                curvatures = self._fit_coefficients()

    def _select_terms(self, group: TermGroup, screening: ScreeningResult) -> np.ndarray:
        """Return the screened terms that fit the budget, except a tail that adds little to the gain."""
        ranked = np.argsort(-screening.importances, kind="stable")
        ranked = ranked[np.isfinite(screening.penalties[ranked])]
        tail_sums = np.cumsum(screening.importances[ranked][::-1])[::-1]
        row_count = len(self.training_scores)
        max_count = max(_TERM_BUDGET // row_count, _MIN_TERM_COUNT)
        if group.terms.coefficient_counts.max() == 1:
            max_count *= _SCALAR_TERMS_PER_TABLE
        threshold = _NEGLIGIBLE_PROPORTION * min(row_count / _ROW_COUNT_THRESHOLD, 1) * self._gain
        return ranked[tail_sums >= threshold][:max_count]

    def _relax_penalties(self, curvatures: np.ndarray) -> bool:
        """Lower the penalties of groups that are larger than screening predicted (MacKay's update)."""
        degrees = np.add.reduceat(curvatures / (curvatures + self._penalties), self._group_offsets)
        norms = np.add.reduceat(self._penalties * self.coefficients**2, self._group_offsets)
        factors = np.minimum((degrees + 0.5) / (norms + 0.5), 1)
        if factors.min() > _RELAXATION_THRESHOLD:
            return False
        self._penalties *= np.repeat(factors, np.diff(self._group_offsets, append=len(curvatures)))
        return True

    def _fit_coefficients(self) -> np.ndarray:
        """Maximize the penalized likelihood by conjugate gradients, and return the last curvatures."""
        direction = previous_gradient = np.zeros_like(self.coefficients)
        previous_norm = 1.0
        for _ in range(_MAX_ITERATION_COUNT):
            residuals, weights = compute_residuals_and_weights(self.training_scores, self._targets)
            gradient, curvatures = self.terms.compute_derivatives(self._features, residuals, weights)
            gradient = gradient - self._penalties * self.coefficients
            scaled = gradient / (curvatures + self._penalties)
            direction = scaled + max(scaled @ (gradient - previous_gradient) / previous_norm, 0) * direction
            previous_gradient, previous_norm = gradient, scaled @ gradient
            if previous_norm < 1e-6:
                break
            score_change = self.terms.compute_scores(self._features, direction)
            step, gain = self._search_line(direction, score_change, gradient @ direction, weights)
            self.coefficients += step * direction
            self.training_scores += step * score_change
            self._gain += gain
            if gain < max(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * self._gain):
                break
        return curvatures

    def _search_line(
        self, direction: np.ndarray, score_change: np.ndarray, slope: float, weights: np.ndarray
    ) -> tuple[float, float]:
        """Return the step size along `direction`, and the expected gain."""
        penalty_slope = (self._penalties * self.coefficients) @ direction
        penalty_curvature = self._penalties @ direction**2
        step = slope / (weights @ score_change**2 + penalty_curvature)
        # If the classes are nearly separated or very imbalanced, Newton's step can overshoot.
        for _ in range(8):
            residuals = compute_residuals_and_weights(
                self.training_scores + step * score_change, self._targets
            )[0]
            if (residuals @ score_change - penalty_slope - step * penalty_curvature) / slope > -0.5:
                break
            step /= 2
        return step, step * slope / 2
