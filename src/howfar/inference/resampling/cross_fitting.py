"""Held-out scores for every row, by cross-fitting.

Scores from models trained on all *other* folds are the most accurate, and give estimates and posteriors.
They are mutually dependent, so confidence bounds and p-values use scores from models trained on
*earlier* folds only: conditional on those, each fold is an independent sample.

A model receives the pooled rows in a random `order`. In the original order the index of a row determines
its label, and rounding in matrix products depends on the index, so the scores would leak the labels.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from howfar.inference.pooling.pooled_samples import PooledSamples
from howfar.inference.resampling.class_priors import remove_class_priors
from howfar.inference.resampling.designs.arguments import compute_rank_scores
from howfar.inference.resampling.designs.base import IndependentDesign, SamplingDesign
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import map_threads

ProgressCallback: TypeAlias = Callable[[float], None]
"""Called with each completed fraction of a fit. It raises if the fit has been cancelled."""
Learner: TypeAlias = Callable[[np.ndarray, np.ndarray, ProgressCallback], tuple[np.ndarray, np.ndarray]]
"""Maps training and test rows, as ascending indices into `order`, to scores and variable importances."""

MIN_ROW_COUNT = 5
# Smaller folds have too few permutations to give a small p-value.
_MIN_FOLD_SIZE = 4
# The design effect that remains in the training rows, as a compromise between overfitting and lost rows.
_TRAINING_DESIGN_EFFECT = 3
# Above either threshold, three folds replace five, at less than half the cost.
_VALUE_COUNT_THRESHOLD, _SAMPLE_COUNT_THRESHOLD = 400_000, 8


@dataclass(frozen=True)
class HeldOutScores:
    """A score is a sample's log density at a row, minus the maximum over the samples at that row."""

    labels: np.ndarray
    folds: np.ndarray
    from_other_folds: np.ndarray
    """Shape (row_count, sample_count)."""
    from_earlier_folds: np.ndarray
    """The same shape; 0 in the first fold."""
    importances: np.ndarray
    """The chi-squared that each variable explained in training, averaged over the folds."""


def compute_held_out_scores(
    pooled: PooledSamples,
    order: np.ndarray,
    learner: Learner,
    rng: np.random.Generator,
    is_external: bool,
    design: SamplingDesign | None = None,
) -> HeldOutScores:
    """Assign the rows to stratified folds, and score each fold with `learner` trained on others.

    An external learner runs on the calling thread, and its scores may include unknown class priors.
    """
    labels = pooled.labels
    design = design or IndependentDesign(labels)
    folds = _assign_complete_folds(design, _choose_fold_count(pooled), rng)
    fold_count = int(folds.max()) + 1
    from_others, from_earlier = np.zeros((2, len(labels), len(pooled.sizes)))
    importances = np.zeros(len(pooled.values))
    if fold_count == 1 or (design.weights is None and _have_identical_rows(pooled)):
        return HeldOutScores(labels, folds, from_others, from_earlier, importances)
    shuffled_folds, is_trainable = folds[order], _select_training_rows(pooled, design, rng)[order]
    # Each fit is (test fold, end of the training folds). For the last fold, one fit serves both purposes.
    fits = [(fold, fold_count) for fold in range(fold_count)]
    fits += [(fold, fold) for fold in range(fold_count - 2, 0, -1)]

    def run_fit(fit: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        fold, stop = fit
        train_rows = np.flatnonzero((shuffled_folds != fold) & (shuffled_folds < stop) & is_trainable)
        test_rows = np.flatnonzero(shuffled_folds == fold)
        # Thinning, or small units, can leave a sample too few rows to train on.
        if np.bincount(labels[order[train_rows]], minlength=len(pooled.sizes)).min() < 2:
            return np.zeros((len(test_rows), len(pooled.sizes))), np.zeros(len(importances))
        return learner(train_rows, test_rows, report_progress)

    def normalize_scores(scores: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        if is_external:
            scores = remove_class_priors(scores, np.bincount(labels[rows]))
        # n rows cannot demonstrate a density ratio above n.
        return np.maximum(scores - scores.max(axis=1, keepdims=True), -np.log(len(labels)))

    with _track_cancellable_fits(len(fits)) as report_progress:
        results = list(map(run_fit, fits)) if is_external else map_threads(run_fit, fits)
    for (fold, stop), (scores, fit_importances) in zip(fits, results, strict=True):
        rows = order[shuffled_folds == fold]
        if stop == fold_count:
            from_others[rows] = scores
            importances += fit_importances / fold_count
        if stop == fold or fold == fold_count - 1:
            from_earlier[rows] = normalize_scores(scores, rows)
    return HeldOutScores(labels, folds, normalize_scores(from_others, slice(None)), from_earlier, importances)


def _assign_complete_folds(
    design: SamplingDesign, max_fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Use fewer folds until each has rows of every sample. A sample of one unit leaves a single fold."""
    for fold_count in range(max_fold_count, 1, -1):
        folds = design.assign_folds(fold_count, rng)
        cell_count = len(design.effective_sizes) * fold_count
        if np.bincount(design.labels * fold_count + folds, design.weights, cell_count).all():
            return folds
    return np.zeros(len(design.labels), np.intp)


def _select_training_rows(
    pooled: PooledSamples, design: SamplingDesign, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of rows that a learner can treat as independent and of equal weight."""
    if design.is_independent:
        return np.ones(len(design.labels), bool)
    # The largest design effect may be that of a trend or of one attribute of the units.
    design_effect = np.median(np.append(design.estimate_design_effect(compute_rank_scores(pooled)), 1))
    return design.sample_rows(rng, max(design_effect / _TRAINING_DESIGN_EFFECT, 1))


@contextmanager
def _track_cancellable_fits(fit_count: int) -> Iterator[ProgressCallback]:
    """After Ctrl-C, fits on other threads stop at their next progress report instead of delaying the exit."""
    is_cancelled = False

    def report_progress(fraction: float) -> None:
        if is_cancelled:
            raise CancelledError
        advance(fraction)

    with track_progress("Fitting classifiers", fit_count) as advance:
        try:
            yield report_progress
        finally:
            is_cancelled = True


def _choose_fold_count(pooled: PooledSamples) -> int:
    sample_count = len(pooled.sizes)
    value_count = pooled.values.size * (sample_count - 1)
    is_expensive = value_count > _VALUE_COUNT_THRESHOLD or sample_count > _SAMPLE_COUNT_THRESHOLD
    return max(2, min(3 if is_expensive else 5, min(pooled.sizes) // _MIN_FOLD_SIZE))


def _have_identical_rows(pooled: PooledSamples) -> bool:
    """Return whether the samples are equal as multisets. A model could then learn only the folds."""
    if len(set(pooled.sizes)) > 1:
        return False
    values = pooled.values.reshape(len(pooled.values), len(pooled.sizes), -1)
    for variable in values:
        first, *others = np.sort(variable)
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            return False
    first, *others = (rows[:, np.lexsort(rows)] for rows in values.swapaxes(0, 1))
    return all(np.array_equal(first, other, equal_nan=True) for other in others)
