"""Estimates, bounds and test statistics from one cross-fitted classifier of two or more samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from howfar.containers.adapters import materialize_container
from howfar.inference.estimators.design_evaluation import (
    SCORE_SCALES,
    compute_design_lower_bound,
    compute_design_p_value,
)
from howfar.inference.estimators.variational_bounds import get_variational_bound
from howfar.inference.models.boosted_logistic.learner import BoostedLogisticLearner
from howfar.inference.models.sklearn_learner import create_sklearn_learner
from howfar.inference.resampling.cross_fitting import MIN_ROW_COUNT, HeldOutScores, compute_held_out_scores
from howfar.inference.resampling.designs.arguments import pool_with_design, remove_weights
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.inference.resampling.sequential_test import compute_log_softmax, compute_sequential_p_value
from howfar.runtime.threads import limit_blas_threads

# Noise can explain a chi-squared in this range, so there a column must be close to the most important one.
_AMBIGUOUS_IMPORTANCE_RANGE = 3.0, 8.0


@dataclass(frozen=True)
class ClassifierEvaluation:
    """Statistics of held-out scores, computed on demand. All samples have equal weight."""

    column_names: tuple[Any, ...]
    column_importances: np.ndarray
    sizes: tuple[int, ...]
    held_out: HeldOutScores
    seed: int
    design: SamplingDesign

    def estimate_measure(self, measure: str) -> float:
        """Return the estimate of `measure` between two samples."""
        log_ratios = self._split_log_ratios(self.held_out.from_other_folds, slice(None))
        bound = get_variational_bound(measure)
        if self.design.is_independent:
            return bound.estimate_measure(*log_ratios)
        x_weights, y_weights = np.split(self.design.row_weights, self.sizes[:1])
        x, y = log_ratios
        return max(
            bound.estimate_measure(scale * x, scale * y, x_weights, y_weights) for scale in SCORE_SCALES
        )

    def compute_lower_bound(self, measure: str, error_rate: float = 0.05) -> float:
        """Return a lower bound that exceeds the true `measure` with probability at most `error_rate`."""
        scores, folds, bound = (
            self.held_out.from_earlier_folds,
            self.held_out.folds,
            get_variational_bound(measure),
        )
        if self.design.is_independent:
            log_ratios = [self._split_log_ratios(scores, folds == fold) for fold in range(1, folds.max() + 1)]
            lower_bound = bound.compute_lower_bound(log_ratios, error_rate)
        else:
            lower_bound = compute_design_lower_bound(bound, self.held_out, self.design, error_rate)
        return min(lower_bound, self.estimate_measure(measure))

    def _split_log_ratios(
        self, scores: np.ndarray, rows: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray]:
        log_ratios, labels = scores[rows, 1] - scores[rows, 0], self.held_out.labels[rows]
        return log_ratios[labels == 0], log_ratios[labels == 1]

    @cached_property
    def pvalue(self) -> float:
        if not self.design.is_independent:
            return compute_design_p_value(self.held_out, self.design)
        return compute_sequential_p_value(self.held_out, np.random.default_rng(self.seed))

    @cached_property
    def posteriors(self) -> np.ndarray:
        """Shape (row_count, sample_count): the probability of each sample under equal priors."""
        return np.exp(compute_log_softmax(self.held_out.from_other_folds))

    @property
    def log_loss(self) -> float:
        likelihoods = self.posteriors[np.arange(len(self.posteriors)), self.held_out.labels]
        return float(self._average_by_sample(-np.log(likelihoods)).mean())

    @property
    def baseline_log_loss(self) -> float:
        return float(np.log(len(self.sizes)))

    @property
    def confusion(self) -> np.ndarray:
        """Entry (i, j) is the mean probability of sample j over the rows of sample i."""
        return self._average_by_sample(self.posteriors)

    def _average_by_sample(self, values: np.ndarray) -> np.ndarray:
        parts = (np.split(array, np.cumsum(self.sizes)[:-1]) for array in (values, self.design.row_weights))
        return np.array([np.average(part, 0, weights) for part, weights in zip(*parts, strict=True)])

    @property
    def columns(self) -> tuple[Any, ...]:
        """The names of the columns that contribute to the score, in descending order of importance."""
        importances = self.column_importances
        threshold = max(np.clip(importances.max() / 2, *_AMBIGUOUS_IMPORTANCE_RANGE), importances.max() / 10)
        count = np.count_nonzero(importances >= threshold)
        return tuple(self.column_names[index] for index in np.argsort(-importances, kind="stable")[:count])


def evaluate_classifier(
    samples: Mapping[str, Any],
    rng: Any = None,
    classifier: Any = None,
    tokenize_text: bool = False,
    *,
    clusters: Any = None,
    serial: bool = False,
    design: SamplingDesign | None = None,
) -> ClassifierEvaluation:
    """Cross-fit the built-in model, or a scikit-learn `classifier`, on the named samples.

    `design` replaces the one that `clusters`, `serial` and the weights of the samples declare.
    """
    samples = {name: materialize_container(sample) for name, sample in samples.items()}
    pooled, declared = pool_with_design(samples, MIN_ROW_COUNT, clusters, serial, tokenize_text)
    design = design or declared
    rng = np.random.default_rng(rng)
    order = rng.permutation(sum(pooled.sizes))
    if classifier is None:
        with limit_blas_threads():
            builtin_learner = BoostedLogisticLearner(pooled, order, rng)
            held_out = compute_held_out_scores(
                pooled, order, builtin_learner, rng, is_external=False, design=design
            )
    else:
        learner = create_sklearn_learner(
            classifier, list(map(remove_weights, samples.values())), pooled, order, rng
        )
        held_out = compute_held_out_scores(pooled, order, learner, rng, is_external=True, design=design)
    importances = np.bincount(pooled.column_indices, held_out.importances)
    return ClassifierEvaluation(
        pooled.column_names, importances, pooled.sizes, held_out, int(rng.integers(2**63)), design
    )
