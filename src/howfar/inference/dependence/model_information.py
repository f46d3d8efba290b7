"""Estimates of mutual information from counts, from a Gaussian copula, and from a classifier."""

import numpy as np

from howfar.inference.dependence.residuals import Columns
from howfar.inference.models.boosted_logistic.learner import BoostedLogisticLearner
from howfar.inference.pooling.pooled_samples import PooledSamples
from howfar.inference.resampling.cross_fitting import compute_held_out_scores
from howfar.inference.resampling.sequential_test import compute_log_softmax

MIN_CLASS_ROW_COUNT = 10


def estimate_entropy(codes: np.ndarray) -> float:
    """Use Grassberger's estimator, whose bias is small once most levels have been seen."""
    from scipy.special import digamma

    counts = np.bincount(codes)
    logs = digamma(counts) + (-1.0) ** counts / 2 * (digamma((counts + 1) / 2) - digamma(counts / 2))
    return float(digamma(len(codes)) - counts @ logs / len(codes))


def estimate_gaussian_information(x: np.ndarray, y: np.ndarray, row_count: float) -> float:
    """Return −½ Σ ln(1 − ρ²) over the canonical correlations of x and y (dimensions, rows), less its bias.

    `row_count` excludes the degrees of freedom that a regression has used.
    """
    from scipy.special import digamma

    whitened = []
    for scores in x, y:
        centered = scores - scores.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(centered @ centered.T)
        is_kept = variances > 1e-9 * variances[-1]
        whitened.append((axes[:, is_kept] / np.sqrt(variances[is_kept])).T @ centered)
    degrees = row_count - 1 - np.arange(len(whitened[0]))
    if degrees[-1] - len(whitened[1]) < 2:
        raise ValueError(
            f"x and y have {len(x)} and {len(y)} continuous columns, which requires more rows than "
            f"{x.shape[1]}. Select fewer columns."
        )
    correlations = np.linalg.svd(whitened[0] @ whitened[1].T, compute_uv=False)
    bias = (digamma(degrees / 2) - digamma((degrees - len(whitened[1])) / 2)).sum() / 2
    return float(-np.log(np.maximum(1 - correlations**2, 1e-16)).sum() / 2 - bias)


def compute_held_out_log_loss(columns: Columns, levels: np.ndarray, seed: int) -> float:
    """Return the built-in classifier's cross-entropy of `levels`, a bound on their conditional entropy."""
    counts = np.bincount(levels)
    is_rare = counts < MIN_CLASS_ROW_COUNT
    merged_level = is_rare.argmax() if counts[is_rare].sum() >= MIN_CLASS_ROW_COUNT else counts.argmax()
    _, labels, sizes = np.unique(
        np.where(is_rare[levels], merged_level, levels), return_inverse=True, return_counts=True
    )
    log_posteriors = np.broadcast_to(np.log(sizes / len(labels)), (len(labels), len(sizes)))
    if len(columns.values) and len(sizes) > 1:
        rng, indices = np.random.default_rng(seed), np.arange(len(columns.values))
        values = columns.values[:, np.argsort(labels, kind="stable")]
        pooled = PooledSamples(values, columns.is_category, indices, tuple(indices), (), tuple(sizes))
        order = rng.permutation(len(labels))
        held_out = compute_held_out_scores(
            pooled, order, BoostedLogisticLearner(pooled, order, rng), rng, is_external=False
        )
        log_posteriors, labels = (
            compute_log_softmax(held_out.from_other_folds + log_posteriors),
            pooled.labels,
        )
    return float(-log_posteriors[np.arange(len(labels)), labels].mean())
