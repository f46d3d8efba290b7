"""The p-value and the lower bound of held-out scores, for dependent or weighted rows.

The labels of such rows are not exchangeable, so both rest on the design's variance of a mean. A fold's
scores come from earlier folds, so the sum over the folds is a martingale under the null hypothesis.
"""

import math

import numpy as np

from howfar.inference.contingency.p_values import MIN_P_VALUE
from howfar.inference.estimators.variational_bounds import VariationalBound
from howfar.inference.resampling.cross_fitting import HeldOutScores
from howfar.inference.resampling.designs.base import SamplingDesign

# A model that takes dependent rows for independent ones is overconfident, so its scores are also shrunk.
SCORE_SCALES = (1.0, 0.4)
_MAX_Z_SCORE = 3.0


def compute_design_p_value(held_out: HeldOutScores, design: SamplingDesign) -> float:
    """Test whether the rows of any sample score higher for it than the other rows do."""
    rows = np.flatnonzero((held_out.folds > 0) & (design.row_weights > 0))
    sample_count = len(design.effective_sizes)
    if not np.bincount(design.labels[rows], minlength=sample_count).all():
        return 1.0
    design, folds = design.select_rows(rows), held_out.folds[rows]
    scores = held_out.from_earlier_folds[rows]
    scores = (scores - scores.mean(axis=1, keepdims=True))[:, : 1 if sample_count == 2 else None]
    for fold in np.unique(folds):
        # Each fold has its own model, and so its own offset and scale.
        own, weights = scores[folds == fold], design.row_weights[folds == fold]
        own = own - weights @ own / weights.sum()
        deviations = np.sqrt(weights @ own**2 / weights.sum())
        scores[folds == fold] = own / np.where(deviations > 1e-9, deviations, np.inf)
    scores = scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    min_p_value = 1.0
    for label, values in enumerate(scores.T):
        sums = design.sum_scores(values[None]).pool_samples([label], set(range(sample_count)) - {label})
        # The p-value stays two-sided, as a margin for the dependence between adjacent folds.
        if sums.differences[0] > 0:
            min_p_value = min(min_p_value, sums.compute_p_values()[0])
    return float(np.clip(min_p_value * scores.shape[1], MIN_P_VALUE, 1))


def compute_design_lower_bound(
    bound: VariationalBound, held_out: HeldOutScores, design: SamplingDesign, error_rate: float
) -> float:
    """Return the mean of the bound's terms, minus a multiple of their standard error under `design`."""
    from scipy.special import stdtrit

    rows = np.flatnonzero((held_out.folds > 0) & (design.row_weights > 0))
    if design.describe_limitation() or not np.bincount(design.labels[rows], minlength=2).all():
        return 0.0
    design, log_ratios = design.select_rows(rows), np.diff(held_out.from_earlier_folds[rows])[:, 0]
    unit_count = design.sum_scores(log_ratios[None]).compute_residuals().degrees_of_freedom + 1
    error_rate, best = error_rate / len(SCORE_SCALES), 0.0
    for scale in SCORE_SCALES:
        # n units cannot demonstrate a density ratio above n.
        scores = (scale * log_ratios).clip(-math.log(unit_count), math.log(unit_count))
        terms = np.where(design.labels == 0, bound.x_term(scores), -bound.y_term(scores))
        sums = design.sum_scores(terms[None])
        residuals, degrees_of_freedom = sums.compute_residuals()
        margin = -stdtrit(degrees_of_freedom, error_rate) * np.linalg.norm(residuals)
        # A variance misses the misclassified units that the sample happens to lack.
        best = max(best, sums.differences[0] * error_rate ** (1 / unit_count) - margin)
    return float(bound.convert_to_measure(best))
