"""Reduces each vector to a group, a norm and a few components, which the tests of other types can take.

A codebook is a function of the pooled rows without their labels, so those tests keep their level.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.containers.vectors import iterate_vector_blocks
from howfar.inference.models.k_means import find_nearest_centers, fit_k_means
from howfar.inference.models.principal_axes import find_principal_axes
from howfar.tables.column_types.embedding.neighborhoods import Neighborhoods

NOT_FINITE, NOT_A_VECTOR = "not finite", "not a vector"
GROUP_PREFIX, WIDTH_PREFIX = "group ", "width "
COMPONENT_NAMES = tuple(f"component {index + 1}" for index in range(8))

_MAX_AXIS_COUNT, _MIN_ROWS_PER_AXIS = 64, 10
_MAX_GROUP_COUNT, _MIN_ROWS_PER_GROUP = 48, 60
_FIXED_GROUP_COUNT = 32
# From this width a vector is split into its direction and its norm, as cosine similarity does.
_NORMALIZED_WIDTH_THRESHOLD = 16
# Components are rounded, so that a vector has the same code in any storage precision.
_STEPS_PER_DEVIATION = 8
_DIRECTION_RESOLUTION, _COORDINATE_RESOLUTION = 2e-3, 1e-6
_UNIT_NORM_TOLERANCE = 0.01


class Codes(NamedTuple):
    """One entry per row."""

    groups: pl.Series
    """The label of the nearest center or, for a row without a direction, of its defect."""
    norms: np.ndarray
    components: np.ndarray
    """Of shape (row_count, axis_count); 0 for a defective row."""
    signs: np.ndarray
    """Of shape (row_count, width) if requested: the whitened deviations from the mean, of norm up to 1."""
    levels: np.ndarray
    """Of shape (row_count, neighborhood_count) if requested."""


def generate_fixed_signs(row_count: int, column_count: int) -> np.ndarray:
    """Return a pseudo-random matrix of ±1 that is the same in every release."""
    hashes = hash_values(pl.Series(np.arange(row_count * column_count)))
    return 1 - 2.0 * (hashes >> np.uint64(63)).reshape(row_count, column_count)


@dataclass(frozen=True, eq=False)
class Codebook:
    mean: np.ndarray
    axes: np.ndarray
    """Of shape (width, axis_count)."""
    deviations: np.ndarray
    """The standard deviation along each axis, or the resolution if that is larger."""
    centers: np.ndarray
    """Of shape (group_count, axis_count)."""
    neighborhoods: Neighborhoods | None = None

    @classmethod
    def fit_vectors(cls, vectors: np.ndarray) -> Self:
        """Fit principal axes and k-means centers to finite `vectors` (n, width), in random order."""
        (row_count, width), points = vectors.shape, _convert_to_points(vectors)[0]
        mean = points.mean(axis=0)
        is_normalized = width >= _NORMALIZED_WIDTH_THRESHOLD
        resolution = _DIRECTION_RESOLUTION if is_normalized else _COORDINATE_RESOLUTION * np.abs(mean).max()
        points -= mean
        axis_count = min(max(row_count // _MIN_ROWS_PER_AXIS, 2), _MAX_AXIS_COUNT)
        axes = find_principal_axes(points, axis_count, np.random.default_rng(0))
        components = points @ axes
        group_count = min(max(row_count // _MIN_ROWS_PER_GROUP, 2), _MAX_GROUP_COUNT)
        centers = fit_k_means(components, group_count) if row_count >= 2 * group_count else components
        deviations = np.maximum(components.std(axis=0), _STEPS_PER_DEVIATION * resolution or 1e-45)
        neighborhoods = Neighborhoods.fit_points(points) if is_normalized else None
        return cls(mean, axes, deviations, centers[np.argsort(centers[:, 0])], neighborhoods)

    def encode_vectors(self, vectors: pl.Series, is_detailed: bool = False) -> Codes:
        """Encode a column of float32 lists. A null list has a null group and the norm NaN."""
        row_count, width = len(vectors), len(self.mean)
        labels = [None, NOT_FINITE, *(f"{GROUP_PREFIX}{index + 1}" for index in range(len(self.centers)))]
        groups, norms = np.zeros(row_count, np.int64), np.full(row_count, np.nan)
        components = np.zeros((row_count, self.axes.shape[1]))
        signs = np.zeros((row_count, width * is_detailed), np.float32)
        neighborhoods = self.neighborhoods if is_detailed else None
        levels = np.zeros((row_count, len(neighborhoods.centers) if neighborhoods else 0), np.uint8)
        steps = self.deviations / _STEPS_PER_DEVIATION
        for rows, block in iterate_vector_blocks(vectors):
            points, block_norms = _convert_to_points(block)
            is_finite = np.isfinite(block_norms)
            norms[rows] = _round_norms(np.where(is_finite, block_norms, 0))
            if block.shape[1] != width:
                groups[rows] = len(labels)
                labels.append(f"{WIDTH_PREFIX}{block.shape[1]}" if block.shape[1] else NOT_A_VECTOR)
                continue
            if not is_finite.all():
                groups[rows], rows, points = labels.index(NOT_FINITE), rows[is_finite], points[is_finite]
            points -= self.mean
            exact = points @ self.axes
            components[rows] = rounded = np.round(exact / steps) * steps + 0.0
            groups[rows] = 2 + find_nearest_centers(rounded, self.centers)
            if neighborhoods:
                levels[rows] = neighborhoods.compute_levels(points)
            if is_detailed:
                floor = self.deviations.min()
                points -= (exact * (1 - floor / self.deviations)) @ self.axes.T
                points /= np.maximum(np.sqrt(np.vecdot(points, points)), floor)[:, None]
                signs[rows] = points
        return Codes(pl.Series(labels, dtype=pl.String).gather(groups), norms, components, signs, levels)


@functools.lru_cache(maxsize=4)
def create_fixed_codebook(width: int) -> Codebook:
    """Return a codebook that depends on no data, so that separately summarized tables are comparable.

    Profiles store its groups, norms and components, so their definitions must never change.
    """
    axes = generate_fixed_signs(width, _FIXED_GROUP_COUNT // 2) / math.sqrt(width)
    directions = np.eye(axes.shape[1])
    codebook = Codebook(
        np.zeros(width), axes, np.ones(axes.shape[1]), np.concatenate([directions, -directions])
    )
    resolution = _DIRECTION_RESOLUTION if width >= _NORMALIZED_WIDTH_THRESHOLD else _COORDINATE_RESOLUTION
    return replace(codebook, deviations=codebook.deviations * resolution * _STEPS_PER_DEVIATION)


def _convert_to_points(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors, or the directions of wide ones, in float64; and their norms."""
    points = vectors.astype(np.float64)
    with np.errstate(invalid="ignore"):
        norms = np.sqrt(np.vecdot(points, points))
        if points.shape[1] >= _NORMALIZED_WIDTH_THRESHOLD:
            points /= np.where(norms > 0, norms, 1)[:, None]
    return points, norms


def _round_norms(norms: np.ndarray) -> np.ndarray:
    """Keep three significant digits. Vectors that were normalized in half precision get the norm 1."""
    scales = 10.0 ** (2 - np.floor(np.log10(np.where(norms > 0, norms, 1))))
    rounded = (np.round(norms * scales) / scales).astype(np.float32).astype(np.float64)
    return np.where(np.abs(norms - 1) <= _UNIT_NORM_TOLERANCE, 1.0, rounded)
