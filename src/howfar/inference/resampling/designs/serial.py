"""The design of serially dependent rows: each sample is a stretch of a stationary series."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from howfar.inference.resampling.designs.base import MAX_BATCH_SIZE, SamplingDesign, sum_by_unit
from howfar.inference.resampling.designs.contrasts import (
    RotationBatch,
    UnitPermutationBatch,
    generate_batches,
)
from howfar.inference.resampling.designs.score_sums import (
    compute_min_permutation_p_value,
    describe_too_few_units,
)
from howfar.inference.resampling.designs.spectrum import (
    FLAT_SPECTRUM,
    SerialSums,
    Spectra,
    compute_midpoints,
    fit_spectra,
)
from howfar.inference.resampling.permutations import PermutationBatch

_MAX_BLOCK_COUNT = 512
# Beside white noise a persistent component may be slight, and must not leave too few blocks to permute.
_MIN_NOISY_BLOCK_COUNT = 16


@dataclass(frozen=True, eq=False)
class SerialDesign(SamplingDesign):
    """Rows that are near in time are dependent."""

    times: np.ndarray
    """Any numbers that order the rows of each sample."""
    spectrum: Spectra = FLAT_SPECTRUM
    """That of the most persistent variable, in radians per row; see `fit_scores`."""

    def fit_scores(self, scores: np.ndarray) -> "SerialDesign":
        """Return the design whose resampling suits `scores` of shape (score_count, row_count)."""
        sums = self.sum_scores(scores)
        if not sums.coefficients.size:
            return self
        spectra, deviances = fit_spectra(sums.basis.frequencies, sums.coefficients)
        # Among many white series, some look persistent by chance.
        is_persistent = deviances > 2 * math.log(len(scores))
        if not is_persistent.any():
            return self
        index = [np.where(is_persistent, spectra.corners * (1 + spectra.floors), np.inf).argmin()]
        return replace(self, spectrum=Spectra(spectra.corners[index], spectra.floors[index]))

    @cached_property
    def _positions(self) -> np.ndarray:
        """The proportion of its sample's weight that precedes each row. Equal times have one position."""
        positions = np.empty(len(self.labels))
        for label in range(len(self.effective_sizes)):
            rows = np.flatnonzero(self.labels == label)
            ranks = np.unique(self.times[rows], return_inverse=True)[1]
            positions[rows] = compute_midpoints(np.bincount(ranks, self.row_weights[rows]))[ranks]
        return positions

    def _assign_blocks(self, block_counts: np.ndarray | int) -> np.ndarray:
        return np.minimum(self._positions * block_counts, block_counts - 1).astype(np.intp)

    def select_rows(self, rows: np.ndarray) -> SamplingDesign:
        return replace(
            self, labels=self.labels[rows], weights=self._select_weights(rows), times=self.times[rows]
        )

    @cached_property
    def _persistent_blocks(self) -> np.ndarray:
        """Each row's block, of the length over which the autocorrelation falls to 1/e."""
        counts = np.ceil(self.effective_sizes * min(self.spectrum.corners[0], 1)).astype(np.intp)
        if self.spectrum.floors[0]:
            counts = counts.clip(_MIN_NOISY_BLOCK_COUNT)
        keys = self.labels * counts.max() + self._assign_blocks(counts[self.labels])
        return np.unique(keys, return_inverse=True)[1]

    def generate_permutations(
        self, count: int, rng: np.random.Generator, batch_size: int = MAX_BATCH_SIZE
    ) -> list[Iterable[PermutationBatch]]:
        """Rotate among the lowest cosines, and permute short blocks.

        Rotations assume normal sums, which rare values violate. Blocks allow those, but miss the dependence
        between blocks, so a test must reject under both.
        """
        blocks, weights = self._persistent_blocks, self.row_weights
        strata = np.zeros(blocks.max() + 1)
        permute = partial(UnitPermutationBatch, weights=weights, units=blocks, strata=strata)
        rotate = partial(RotationBatch, weights=weights, compute_basis=self._create_basis_function())
        return [
            generate_batches(permute, self.labels, len(strata), count, rng, batch_size),
            generate_batches(rotate, self.labels, 1, count, rng, batch_size),
        ]

    def _create_basis_function(self) -> Callable[[slice], np.ndarray]:
        basis = self.sum_scores(np.empty((0, len(self.labels)))).basis
        gains = np.trim_zeros(self.spectrum.compute_used_gains(basis.frequencies)[:, 0])
        samples, orders = basis.samples[: len(gains)], basis.orders[: len(gains)]
        offsets, scales = np.empty((2, len(gains)))
        for index, (sample, order) in enumerate(zip(samples, orders, strict=True)):
            is_own = self.labels == sample
            weights, cosines = self.row_weights[is_own], np.cos(np.pi * order * self._positions[is_own])
            offsets[index] = cosines @ weights / weights.sum()
            scales[index] = math.sqrt(gains[index]) / np.linalg.norm((cosines - offsets[index]) * weights)

        def compute_basis(rows: slice) -> np.ndarray:
            cosines = np.cos(np.pi * np.outer(self._positions[rows], orders)) - offsets
            return cosines * scales * self.row_weights[rows, None] * (self.labels[rows, None] == samples)

        return compute_basis

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> np.ndarray:
        return self._assign_blocks(fold_count)

    @cached_property
    def _summed_blocks(self) -> np.ndarray:
        return self._assign_blocks(_MAX_BLOCK_COUNT)

    def sum_scores(self, scores: np.ndarray) -> SerialSums:
        return SerialSums(*sum_by_unit(self, self._summed_blocks, scores))

    def describe_limitation(self) -> str | None:
        first_rows = np.unique(self._persistent_blocks, return_index=True)[1]
        counts = np.bincount(self.labels[first_rows]).tolist()
        return describe_too_few_units(
            counts, compute_min_permutation_p_value(counts), "independent stretches"
        )
