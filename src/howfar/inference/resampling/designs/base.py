"""`SamplingDesign`, and its implementation for independent rows of equal weight."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from howfar.inference.resampling.designs.score_sums import ClusterSums, ScoreSums
from howfar.inference.resampling.permutations import (
    PermutationBatch,
    compute_permutation_p_value,
    generate_permutations,
)

MAX_BATCH_SIZE = 1024
# A larger weight than this quantile is truncated when rows are sampled, or few would be kept.
_WEIGHT_CAP_QUANTILE = 0.98
_MIN_SAMPLED_ROW_COUNT = 50


@dataclass(frozen=True, eq=False)
class SamplingDesign(ABC):
    """How the pooled rows of several samples were drawn. Every array has one entry per pooled row."""

    labels: np.ndarray
    """The index of each row's sample."""
    weights: np.ndarray | None
    """None for equal weights; otherwise the result of `scale_weights`."""

    is_independent: ClassVar[bool] = False
    """Whether the rows are independent and of equal weight, so that row-level methods are exact."""

    @cached_property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    @cached_property
    def effective_sizes(self) -> np.ndarray:
        """Kish's effective size of each sample, which ignores any dependence between rows."""
        return np.bincount(self.labels, self.weights).astype(np.float64)

    @abstractmethod
    def select_rows(self, rows: np.ndarray) -> "SamplingDesign":
        """Return the design of the rows at the indices `rows`, in that order."""

    @abstractmethod
    def generate_permutations(
        self, count: int, rng: np.random.Generator, batch_size: int = MAX_BATCH_SIZE
    ) -> list[Iterable[PermutationBatch]]:
        """Return one or two resampling schemes, each of the observed contrasts and `count` null ones.

        The p-value of a test is the largest over the schemes. Each scheme can be iterated once.
        """

    @abstractmethod
    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return each row's fold. Dependent rows share a fold, and each sample is spread over the folds."""

    @abstractmethod
    def sum_scores(self, scores: np.ndarray) -> ScoreSums:
        """Sum `scores` of shape (score_count, row_count) by unit, for tests and intervals of their means."""

    def describe_limitation(self) -> str | None:
        """Return a sentence if the design has too few units for any test to reject at the 5% level."""
        return None

    def estimate_design_effect(self, scores: np.ndarray) -> np.ndarray:
        """Return the variance of each score's mean, over that for `effective_sizes` independent rows."""
        sums = self.sum_scores(scores)
        totals = self.effective_sizes
        means = sums.sums.sum(axis=1).T / totals
        # Score by score, the temporary arrays stay in the processor's cache.
        square_sums = [
            (own - mean.take(self.labels)) ** 2 @ self.row_weights
            for own, mean in zip(scores, means, strict=True)
        ]
        independent = np.array(square_sums) / totals.sum() * (1 / totals[0] + 1 / totals[1:].sum())
        variances = sums.pool_samples([0], range(1, len(totals))).estimate_variances()
        return np.divide(variances, independent, out=np.ones(len(scores)), where=independent > 0)

    def sample_rows(self, rng: np.random.Generator, design_effect: float = 1.0) -> np.ndarray:
        """Return a mask of rows that follow the weighted distributions, thinned by `design_effect`.

        It serves to train a model that assumes independent rows of equal weight.
        """
        mask = np.zeros(len(self.labels), bool)
        for label in range(len(self.effective_sizes)):
            rows = np.flatnonzero((self.labels == label) & (self.row_weights > 0))
            probabilities = compute_inclusion_probabilities(self.row_weights[rows])
            fraction = min(max(1 / design_effect, _MIN_SAMPLED_ROW_COUNT / probabilities.sum()), 1)
            mask[rows] = rng.random(len(rows)) < probabilities * fraction
        return mask

    def compute_p_value(
        self,
        compute_statistics: Callable[[PermutationBatch], np.ndarray],
        count: int,
        rng: np.random.Generator,
        relative_tolerance: float = 1e-11,
        batch_size: int = MAX_BATCH_SIZE,
    ) -> float:
        """Return the p-value of a statistic of the contrasts, of which large values are evidence."""
        schemes = self.generate_permutations(count, rng, batch_size)
        statistics = (np.concatenate(list(map(compute_statistics, batches))) for batches in schemes)
        return max(
            compute_permutation_p_value(values, relative_tolerance * abs(values.mean()))
            for values in statistics
        )

    def _select_weights(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else scale_weights(self.weights[rows], self.labels[rows])


@dataclass(frozen=True, eq=False)
class IndependentDesign(SamplingDesign):
    """Independent rows of equal weight."""

    weights: None = None
    is_independent = True

    def select_rows(self, rows: np.ndarray) -> SamplingDesign:
        return IndependentDesign(self.labels[rows])

    def generate_permutations(
        self, count: int, rng: np.random.Generator, batch_size: int = MAX_BATCH_SIZE
    ) -> list[Iterable[PermutationBatch]]:
        return [generate_permutations(self.labels, count, rng, batch_size)]

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> np.ndarray:
        folds = np.empty(len(self.labels), np.intp)
        for label, size in enumerate(np.bincount(self.labels)):
            folds[self.labels == label] = fold_count - 1 - rng.permutation(size) % fold_count
        return folds

    def sum_scores(self, scores: np.ndarray) -> ScoreSums:
        return ClusterSums(*sum_by_unit(self, np.arange(len(self.labels)), scores))


def compute_inclusion_probabilities(weights: np.ndarray) -> np.ndarray:
    """Return probabilities in proportion to the positive `weights`, apart from the few largest."""
    return np.minimum(weights / np.quantile(weights, _WEIGHT_CAP_QUANTILE), 1)


def scale_weights(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scale each sample's weights so that their sum, and their sum of squares, is its effective size."""
    maxima = np.full(labels.max() + 1, np.finfo(np.float64).tiny)
    np.maximum.at(maxima, labels, weights)
    weights = weights / maxima[labels]
    return weights * (np.bincount(labels, weights) / np.bincount(labels, weights**2).clip(1))[labels]


def sum_by_unit(
    design: SamplingDesign, units: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `sizes` and `sums` of `ScoreSums`, for the unit index of each row."""
    shape = len(design.effective_sizes), int(units.max()) + 1
    cells = design.labels * shape[1] + units
    sizes, *sums = (
        np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (design.row_weights, *(scores if design.weights is None else design.weights * scores))
    )
    return sizes, np.stack(sums, axis=-1) if sums else np.empty((*shape, 0))
