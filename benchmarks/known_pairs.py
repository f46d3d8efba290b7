"""Pairs of distributions with known densities, for evaluating estimates and posteriors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


@dataclass(frozen=True)
class Mixture:
    """Normal components, each as (weight, mean, covariance)."""

    components: tuple

    def draw_rows(self, row_count, rng):
        weights, means, covariances = zip(*self.components, strict=True)
        counts = rng.multinomial(row_count, weights)
        parts = zip(means, covariances, counts, strict=True)
        return rng.permutation(
            np.vstack([rng.multivariate_normal(*part, method="cholesky") for part in parts])
        )

    def compute_log_density(self, rows):
        parts = [
            np.log(weight) + multivariate_normal(*rest).logpdf(rows) for weight, *rest in self.components
        ]
        return logsumexp(parts, axis=0)


def _create_mixture(column_count, *components):
    """Each component as (weight, mean, variance, correlation), the same for all columns."""
    return Mixture(
        tuple(
            (
                weight,
                np.zeros(column_count) + mean,
                variance * ((1 - correlation) * np.eye(column_count) + correlation),
            )
            for weight, mean, variance, correlation in components
        )
    )


def create_normal(column_count, mean=0.0, variance=1.0, correlation=0.0):
    return _create_mixture(column_count, (1, mean, variance, correlation))


def create_trunk_pair(column_count):
    return create_normal(column_count), create_normal(column_count, np.arange(1, column_count + 1) ** -0.5)


def _create_blobs(correlation):
    return _create_mixture(2, *((1 / 9, [5 * i, 5 * j], 1, correlation) for i in range(3) for j in range(3)))


PAIRS = {
    "variance of 1 column": (create_normal(1), create_normal(1, variance=4)),
    "variance of 20 columns": (create_normal(20), create_normal(20, variance=1.5)),
    "correlation of 2 columns": (create_normal(2), create_normal(2, correlation=0.8)),
    "correlation of 20 columns": (create_normal(20), create_normal(20, correlation=0.3)),
    "two modes with the same mean and variance": (
        create_normal(1),
        _create_mixture(1, *((0.5, m, 0.19, 0) for m in (-0.9, 0.9))),
    ),
    "two modes across 10 columns": (
        create_normal(10),
        _create_mixture(10, (0.5, 0.7, 1, 0), (0.5, -0.7, 1, 0)),
    ),
    "a new cluster of 20% in 5 columns": (
        create_normal(5),
        _create_mixture(5, (0.8, 0, 1, 0), (0.2, 2, 1, 0)),
    ),
    "a grid of blobs that change shape": (_create_blobs(0), _create_blobs(0.8)),
}


def compute_true_distances(p, q, row_count=100_000):
    """Integrate by Monte Carlo over the true density ratio, to about ±0.001 (more for KL)."""
    rng = np.random.default_rng(0)
    p_log_ratios, q_log_ratios = (
        q.compute_log_density(x) - p.compute_log_density(x)
        for x in (p.draw_rows(row_count, rng), q.draw_rows(row_count, rng))
    )
    pooled = np.concatenate([p_log_ratios, q_log_ratios])
    coefficient = np.mean(1 / np.cosh(pooled / 2))
    return {
        "hellinger": np.sqrt(1 - coefficient),
        "bhattacharyya": -np.log(coefficient),
        "js": np.log(2)
        - np.logaddexp(0, p_log_ratios).mean() / 2
        - np.logaddexp(0, -q_log_ratios).mean() / 2,
        "total_variation": np.abs(np.tanh(pooled / 2)).mean(),
        "kl": -p_log_ratios.mean(),
    }
