"""A p-value from the scores of models that were trained on earlier folds only.

Under the null hypothesis, and conditional on the earlier folds and a fold's rows, the fold's labels are
exchangeable. So each fold has an exact permutation test, and Fisher's method combines them.
"""

import math
import sys

import numpy as np

from howfar.inference.resampling.cross_fitting import HeldOutScores

_PERMUTATION_COUNT = 999
# Besag and Clifford's stopping rule: stop once this many permutations reach the observed statistic.
_MAX_EXCEEDANCE_COUNT = 20
_LABEL_BATCH_SIZE = 100_000


def compute_log_softmax(scores: np.ndarray) -> np.ndarray:
    """Return the log probabilities for each row of `scores`, which must be of moderate magnitude."""
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def compute_sequential_p_value(held_out: HeldOutScores, rng: np.random.Generator) -> float:
    """Return the p-value of the null hypothesis that all samples share one distribution."""
    masks = [held_out.folds == fold for fold in range(1, held_out.folds.max() + 1)]
    scores, labels = held_out.from_earlier_folds, held_out.labels
    statistic = sum(_compute_negative_log_p_value(scores[mask], labels[mask], rng) for mask in masks)
    # The survival function of a gamma distribution with an integer shape.
    series = sum(statistic**power / math.factorial(power) for power in range(len(masks)))
    return min(max(math.exp(math.log(series) - statistic), sys.float_info.min), 1.0)


def _compute_negative_log_p_value(scores: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> float:
    """Return −ln p for the likelihood of `labels` among their permutations."""
    sizes = np.bincount(labels)
    log_probabilities = compute_log_softmax(scores + np.log(sizes)).ravel()
    offsets = np.arange(len(labels)) * len(sizes)
    observed = log_probabilities[offsets + labels].sum()
    # The likelihoods of all labelings sum to at most 1, which bounds how many can be this large.
    bound = observed + math.lgamma(len(labels) + 1) - sum(math.lgamma(size + 1) for size in sizes)
    if bound > math.log(_PERMUTATION_COUNT + 1):
        return float(bound)
    threshold = observed - 1e-12 * (len(labels) - observed)
    exceeds = np.zeros(0, bool)
    while (remaining := _PERMUTATION_COUNT - len(exceeds)) > 0:
        batch_size = min(
            2 * _MAX_EXCEEDANCE_COUNT + len(exceeds), 1 + _LABEL_BATCH_SIZE // len(labels), remaining
        )
        permuted = rng.permuted(np.broadcast_to(labels, (batch_size, len(labels))), axis=1)
        exceeds = np.append(exceeds, log_probabilities[offsets + permuted].sum(axis=1) >= threshold)
        if exceeds.sum() >= _MAX_EXCEEDANCE_COUNT:
            return math.log((np.flatnonzero(exceeds)[_MAX_EXCEEDANCE_COUNT - 1] + 1) / _MAX_EXCEEDANCE_COUNT)
    return math.log((1 + _PERMUTATION_COUNT) / (1 + exceeds.sum()))
