"""Null contrasts of dependent or weighted rows, as subclasses of `PermutationBatch`.

Every contrast sums to 0 and has unit norm, like those of independent rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howfar.inference.resampling.permutations import PermutationBatch, generate_permutations

# A batch holds one byte per unit and resample.
_MAX_TABLE_SIZE = 50_000_000
_TINY = np.finfo(np.float64).tiny


def generate_batches(
    create_batch: Callable[[np.ndarray, np.ndarray, bool], PermutationBatch],
    labels: np.ndarray,
    unit_count: int,
    count: int,
    rng: np.random.Generator,
    batch_size: int,
) -> Iterator[PermutationBatch]:
    """Create the batches one at a time, so that only one table of resamples is in memory."""
    batches = generate_permutations(labels, count, rng, min(batch_size, _MAX_TABLE_SIZE // unit_count + 1))
    return (create_batch(labels, batch.seeds, batch.starts_with_observed) for batch in batches)


def compute_contrast_values(totals: np.ndarray, square_totals: np.ndarray, index: int) -> np.ndarray:
    """Return contrast `index` per unit of weight in each sample, from the samples' sums along axis 0."""
    values = np.zeros(totals.shape)
    # Cross-multiplied, since a resampled sample may have a total weight of 0.
    values[index], values[index + 1 :] = totals[index + 1 :].sum(axis=0), -totals[index]
    return values / np.sqrt((values**2 * square_totals).sum(axis=0) + _TINY)


def compute_observed_contrast(labels: np.ndarray, weights: np.ndarray, index: int) -> np.ndarray:
    totals = np.bincount(labels, weights), np.bincount(labels, weights**2)
    return compute_contrast_values(*totals, index)[labels] * weights


@dataclass(frozen=True)
class UnitPermutationBatch(PermutationBatch):
    """Permutes the labels of whole units, within strata. All rows of a unit have one label."""

    weights: np.ndarray
    units: np.ndarray
    strata: np.ndarray
    """One per unit, ascending."""

    @cached_property
    def _unit_labels(self) -> np.ndarray:
        """Shape (unit_count, permutation_count)."""
        observed = np.empty(len(self.strata), np.min_scalar_type(self.labels.max()))
        observed[self.units] = self.labels
        rng = np.random.default_rng(self.seeds[:, 0])
        table = np.tile(observed, (self.seeds.shape[1], 1))
        resampled = table[int(self.starts_with_observed) :]
        if self.strata[0] == self.strata[-1]:
            rng.permuted(resampled, axis=1, out=resampled)
        else:
            for row in resampled:
                row[:] = observed[np.argsort(self.strata + rng.random(len(row)))]
        return np.ascontiguousarray(table.T)

    @cached_property
    def _totals(self) -> np.ndarray:
        """The sums of the weights and of their squares, with shape (2, sample_count, permutation_count)."""
        by_unit = np.array([np.bincount(self.units, self.weights**power) for power in (1, 2)])
        masks = (self._unit_labels == label for label in range(self.labels.max() + 1))
        return np.stack([np.einsum("ku,up->kp", by_unit, mask) for mask in masks], axis=1)

    def generate_contrasts(self, index: int, blocks: Sequence[slice], dtype: type) -> Iterator[np.ndarray]:
        values: np.ndarray = compute_contrast_values(self._totals[0], self._totals[1], index).astype(dtype)
        for rows in blocks:
            labels = self._unit_labels[self.units[rows]]
            out = (labels == index) * values[index]
            out += (labels > index) * values[-1]
            out *= self.weights[rows, None].astype(dtype)
            yield out


@dataclass(frozen=True)
class SignFlipBatch(PermutationBatch):
    """The wild bootstrap: flips the sign of each unit's deviations from the common mean."""

    weights: np.ndarray
    units: np.ndarray
    null_weights: np.ndarray
    """The weight of each row in that mean. They sum to 1."""

    @cached_property
    def _signs(self) -> np.ndarray:
        shape = self.units.max() + 1, self.seeds.shape[1]
        signs = 2 * np.random.default_rng(self.seeds[:, 0]).integers(2, size=shape, dtype=np.int8) - 1
        signs[:, : self.starts_with_observed] = 1
        return signs

    def generate_contrasts(self, index: int, blocks: Sequence[slice], dtype: type) -> Iterator[np.ndarray]:
        observed, null_weights = (
            compute_observed_contrast(self.labels, self.weights, index),
            self.null_weights,
        )
        by_unit = [np.bincount(self.units, values) for values in (observed, observed * null_weights)]
        totals, products = np.einsum("ku,up->kp", by_unit, self._signs)
        norms = np.sqrt(
            np.maximum(1 - 2 * totals * products + totals**2 * (null_weights @ null_weights), 1e-12)
        )
        for rows in blocks:
            out = self._signs[self.units[rows]] * observed[rows, None].astype(dtype)
            out -= np.outer(null_weights[rows].astype(dtype), totals.astype(dtype))
            out /= norms.astype(dtype)
            yield out


@dataclass(frozen=True)
class RotationBatch(PermutationBatch):
    """Rotates the observed contrasts at random within their span with other, equally variable contrasts.

    For a mean, that is Student's t-test with one degree of freedom per other contrast.
    """

    weights: np.ndarray
    compute_basis: Callable[[slice], np.ndarray]
    """Returns the other contrasts at some rows, with shape (row_count, basis_size)."""

    @cached_property
    def _rotations(self) -> np.ndarray:
        """Orthonormal columns: (permutation_count, contrast_count + basis_size, contrast_count)."""
        contrast_count = len(self.contrast_indices)
        shape = contrast_count + self.compute_basis(slice(1)).shape[1], contrast_count
        normals = np.random.default_rng(self.seeds[:, 0]).normal(size=(self.seeds.shape[1], *shape))
        rotations = np.linalg.qr(normals).Q
        rotations[: self.starts_with_observed] = np.eye(*shape)
        return rotations

    @cached_property
    def _observed(self) -> np.ndarray:
        return np.column_stack(
            [compute_observed_contrast(self.labels, self.weights, index) for index in self.contrast_indices]
        )

    def generate_contrasts(self, index: int, blocks: Sequence[slice], dtype: type) -> Iterator[np.ndarray]:
        rotations: np.ndarray = self._rotations[:, :, index].T.astype(dtype)
        for rows in blocks:
            yield np.hstack([self._observed[rows], self.compute_basis(rows)], dtype=dtype) @ rotations
