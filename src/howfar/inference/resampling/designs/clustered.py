"""The designs of independent units: clusters of rows, and single rows with weights."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from howfar.inference.resampling.designs.base import MAX_BATCH_SIZE, SamplingDesign, sum_by_unit
from howfar.inference.resampling.designs.contrasts import (
    SignFlipBatch,
    UnitPermutationBatch,
    generate_batches,
)
from howfar.inference.resampling.designs.score_sums import (
    ClusterSums,
    compute_min_permutation_p_value,
    describe_too_few_units,
)
from howfar.inference.resampling.permutations import PermutationBatch


@dataclass(frozen=True, eq=False)
class ClusteredDesign(SamplingDesign):
    """Rows are dependent within a unit. Units have any sizes, and may occur in several samples."""

    units: np.ndarray
    """Each row's unit. Every index from 0 to the maximum occurs."""

    @cached_property
    def _unit_sums(self) -> ClusterSums:
        return self.sum_scores(np.empty((0, len(self.labels))))

    def select_rows(self, rows: np.ndarray) -> SamplingDesign:
        units = np.unique(self.units[rows], return_inverse=True)[1]
        return type(self)(self.labels[rows], self._select_weights(rows), units)

    def generate_permutations(
        self, count: int, rng: np.random.Generator, batch_size: int = MAX_BATCH_SIZE
    ) -> list[Iterable[PermutationBatch]]:
        """Permute whole units, which is exact if they are exchangeable, and otherwise also flip signs.

        Sign flips allow the samples to have different variances, but understate the variance of a rare
        value that a small sample lacks. Permutations do the opposite, so a test must reject under both.
        """
        sums, weights = self._unit_sums, self.row_weights
        # A unit that is in several samples is a stratum, whose rows are permuted singly.
        strata = np.where(sums.is_shared[self.units], self.units + 1, 0)
        keys = np.where(strata, strata * len(strata) + np.arange(len(strata)), self.units)
        keys, units = np.unique(keys, return_inverse=True)
        create_batch = partial(UnitPermutationBatch, weights=weights, units=units, strata=keys // len(strata))
        schemes = [generate_batches(create_batch, self.labels, len(keys), count, rng, batch_size)]
        if not sums.is_exchangeable:
            null_weights = weights * (sums.null_proportions / self.effective_sizes)[self.labels]
            flip = partial(SignFlipBatch, weights=weights, units=self.units, null_weights=null_weights)
            schemes.append(generate_batches(flip, self.labels, len(sums.is_shared), count, rng, batch_size))
        return list(schemes)

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> np.ndarray:
        sizes = self._unit_sums.sizes
        # Dealing the units in order of sample and approximate size balances the folds.
        noisy_sizes = sizes.sum(axis=0) * rng.uniform(1, 2, sizes.shape[1])
        order = np.lexsort([noisy_sizes, (sizes / self.effective_sizes[:, None]).argmax(axis=0)])
        folds = np.empty(len(order), np.intp)
        folds[order] = fold_count - 1 - np.arange(len(order)) % fold_count
        return folds[self.units]

    def sum_scores(self, scores: np.ndarray) -> ClusterSums:
        return ClusterSums(*sum_by_unit(self, self.units, scores), is_weighted=self.weights is not None)

    def describe_limitation(self) -> str | None:
        sums = self._unit_sums
        counts = np.count_nonzero(sums.sizes, axis=1).tolist()
        if sums.is_exchangeable:
            return describe_too_few_units(counts, compute_min_permutation_p_value(counts))
        return describe_too_few_units(counts, 2.0 ** (1 - len(sums.is_shared)))


class WeightedDesign(ClusteredDesign):
    """Independent rows with sampling or propensity weights. Each row is a unit."""
