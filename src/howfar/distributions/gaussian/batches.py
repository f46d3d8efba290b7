"""Evaluation of a formula over batches of normals, some of which may be singular."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_tensors,
    get_namespace,
    is_tensor,
)
from howfar.distributions.families.base import ignore_float_errors
from howfar.distributions.gaussian.covariance import Covariance
from howfar.runtime.threads import map_blocks

# Bounds the copies that broadcasting makes.
_ENTRIES_PER_BLOCK = 2**17


class Moments(NamedTuple):
    """The parameters of a normal, or of a batch in which means and covariances broadcast."""

    mean: Array
    cov: Covariance
    mean_error: Array = 0.0
    """A bound on the accumulated error in the mean, in addition to the rounding of its entries."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        if self.cov.matrix.ndim == 2:
            return tuple(self.mean.shape[:-1])
        return np.broadcast_shapes(tuple(self.mean.shape[:-1]), tuple(self.cov.matrix.shape[:-2]))

    def select_batch(self, shape: tuple[int, ...], index: tuple[Any, ...]) -> "Moments":
        """Broadcast the batch to `shape` and index it."""

        def select_array(array: Array, trailing_ndim: int) -> Array:
            trailing_shape = tuple(array.shape[array.ndim - trailing_ndim :])
            # The new axis prevents a single entry from becoming a scalar.
            broadcast = get_namespace(array).broadcast_to(array, shape + trailing_shape)[..., None]
            return broadcast[(*index, *[slice(None)] * (trailing_ndim + 1))][..., 0]

        return Moments(select_array(self.mean, 1), self.cov.select_batch(select_array), self.mean_error)


def evaluate_batches(formula: Callable[..., Array], *normals: Moments) -> Array:
    """Evaluate `formula(*normals)` over the broadcast batch of one or two normals.

    The formula receives single covariances with any batch of means, or non-singular stacks of equal shape.
    """
    first, last = normals[0], normals[-1]
    if is_tensor(first.mean) or is_tensor(last.mean):
        normals = _promote_moments(normals)
    if first.cov.matrix.ndim == last.cov.matrix.ndim == 2:
        return _evaluate_ignoring_float_errors(formula, *normals)
    shape = np.broadcast_shapes(*(normal.batch_shape for normal in normals))
    if is_tensor(normals[0].mean) and all(normal.cov.supports is None for normal in normals):
        return formula(*(normal.select_batch(shape, (...,)) for normal in normals))
    is_singular = np.zeros(shape, dtype=bool)
    for normal in normals:
        if normal.cov.supports is not None:
            is_singular |= normal.cov.supports.astype(bool)

    def evaluate_members(flat_indices: Any) -> Array:
        index = np.unravel_index(flat_indices, shape)
        return _evaluate_ignoring_float_errors(
            formula, *(normal.select_batch(shape, index) for normal in normals)
        )

    regular_indices, singular_indices = np.flatnonzero(~is_singular), np.flatnonzero(is_singular)
    if is_tensor(normals[0].mean) or not len(regular_indices):
        parts = [evaluate_members(regular_indices)]
    else:
        dimension = normals[0].mean.shape[-1]
        blocks = np.array_split(
            regular_indices,
            min(len(regular_indices), math.ceil(len(regular_indices) * dimension**2 / _ENTRIES_PER_BLOCK)),
        )
        cost = len(blocks[0]) * (200 + 30 * dimension**2)
        runs = map_blocks(
            lambda start, stop: [evaluate_members(block) for block in blocks[start:stop]], len(blocks), cost
        )
        parts = [part for run in runs for part in run]
    xp = get_namespace(normals[0].mean)
    values = xp.concat(
        parts + [xp.asarray(evaluate_members(flat_indices))[None] for flat_indices in singular_indices]
    )
    if len(singular_indices):
        values = values[np.argsort(np.concatenate([regular_indices, singular_indices]))]
    return values.reshape(shape)


def _evaluate_ignoring_float_errors(formula: Callable[..., Array], *normals: Moments) -> Array:
    with ignore_float_errors(normals[0].mean):
        return formula(*normals)


def _promote_moments(normals: tuple[Moments, ...]) -> tuple[Moments, ...]:
    means = convert_to_tensors(*(normal.mean for normal in normals))
    promoted = []
    for mean, (_, cov, error) in zip(means, normals, strict=True):
        _, matrix, root, log_det = convert_to_tensors(mean, cov.matrix, cov.root, cov.log_det)
        promoted.append(
            Moments(mean, Covariance(matrix, root, log_det, cov.supports, cov.has_exact_root), error)
        )
    return tuple(promoted)
