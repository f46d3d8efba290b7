"""The split of a change of mean loss between two samples, by a doubly robust, cross-fitted estimator.

With m(x) the mean loss of the first sample at x, the conditional part is the second sample's mean of
loss − m(x). Weighting the first sample's own residuals by the density ratio corrects the errors of m.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howfar.inference.estimators.density_ratio import MAX_COVERED_RATIO
from howfar.inference.models.conditional_mean import ConditionalMeanModel, Regressors
from howfar.inference.resampling.designs.base import SamplingDesign

_FOLD_COUNT = 4
_MIN_TRAINING_ROW_COUNT = 6


class MeanEstimate(NamedTuple):
    """An estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float


def estimate_mean_change(scores: np.ndarray, design: SamplingDesign) -> MeanEstimate:
    """Estimate the second sample's mean of `scores` minus the first's."""
    from scipy.special import stdtrit

    unit = float(abs(scores).max()) or 1.0
    sums = design.sum_scores(scores[None] / unit)
    residuals, degrees_of_freedom = sums.compute_residuals()
    value = float(sums.means[1, 0] - sums.means[0, 0])
    margin = float(stdtrit(degrees_of_freedom, 0.975) * np.linalg.norm(residuals))
    return MeanEstimate(value * unit, (value - margin) * unit, (value + margin) * unit)


@dataclass(frozen=True)
class LossDecomposition:
    """Every array has one entry per pooled row. The second sample's losses may be NaN."""

    losses: np.ndarray
    predictions: np.ndarray
    log_ratios: np.ndarray
    is_covered: np.ndarray
    """Whether the first sample covers the row."""
    design: SamplingDesign

    def estimate_parts(self) -> tuple[MeanEstimate, MeanEstimate]:
        """Return the covariate and the conditional part. Uncovered rows count toward the former."""
        weights = np.where(self.design.labels == 1, 1, self._compute_ratios()) * self.is_covered
        means = self.design.sum_scores(weights[None]).means[:, 0]
        weights *= (means[1] / means.clip(1e-300))[self.design.labels]
        scores = weights * (self.losses - self.predictions)
        return estimate_mean_change(self.losses - scores, self.design), estimate_mean_change(
            scores, self.design
        )

    def estimate_expected_loss(self) -> MeanEstimate:
        """Return the second sample's mean loss if only the inputs changed."""
        is_second = self.design.labels == 1
        scores = np.where(
            is_second, self.predictions, self._compute_ratios() * (self.predictions - self.losses)
        )
        value, low, high = estimate_mean_change(scores, self.design)
        # Uncovered rows are extrapolated, so each is allowed an error as large as the spread of the loss.
        uncovered = np.average(~self.is_covered, weights=self.design.row_weights * is_second)
        allowance = float(uncovered * np.ptp(np.quantile(self.losses[~is_second], [0.01, 0.99])))
        return MeanEstimate(value, low - allowance, high + allowance)

    def _compute_ratios(self) -> np.ndarray:
        return np.exp(self.log_ratios.clip(max=np.log(MAX_COVERED_RATIO)))


def predict_losses(
    regressors: Regressors,
    losses: np.ndarray,
    design: SamplingDesign,
    is_usable: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return m(x) at every row, each from the rows of the first sample in other folds that are usable."""
    is_first, folds = design.labels == 0, design.assign_folds(_FOLD_COUNT, rng)
    low, high = losses[is_first].min(), losses[is_first].max()
    predictions = np.full(len(losses), losses[is_first].mean())
    for fold in range(_FOLD_COUNT if low < high else 0):
        is_training = is_first & is_usable & (folds != fold)
        if is_training.sum() >= _MIN_TRAINING_ROW_COUNT:
            targets = np.where(is_training, (losses - low) / (high - low), 0)[:, None]
            model = ConditionalMeanModel(regressors, rng, is_training)
            model.add_linear_terms(targets)
            predictions[folds == fold] = low + (high - low) * model.fit_targets(targets, 2)[
                folds == fold, 0
            ].clip(0, 1)
    return predictions
