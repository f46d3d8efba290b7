"""The nearest-neighbor estimator of mutual information of Kraskov, Stögbauer and Grassberger.

With a condition it is that of Frenzel and Pompe. Noise far below the gaps between discrete values makes it
apply to those too, where it reduces to the estimator of Ross.
"""

import math
from typing import NamedTuple

import numpy as np

from howfar.inference.dependence.kernels.planar_neighbors import fill_neighbor_distances
from howfar.runtime.threads import get_threads, map_blocks

_NEIGHBOR_COUNT = 5
_NOISE_WIDTH, _RADIUS_TOLERANCE = 1e-5, 1e-11
# The standard error under independence is at most this over √(row_count × neighbor_count).
_ERROR_CONSTANT = 1.4
# A search in many dimensions is close to quadratic, so it uses a subsample. Keyed by the least dimension.
_MAX_ROW_COUNTS = {6: 5_000, 4: 20_000, 3: 100_000, 0: 200_000}


class NeighborEstimate(NamedTuple):
    value: float
    null_error: float


def estimate_neighbor_information(
    x: np.ndarray, y: np.ndarray, given: np.ndarray, rng: np.random.Generator
) -> NeighborEstimate:
    """Take coordinates of unit scale, each with shape (dimensions, row_count); `given` may have none."""
    from scipy.special import digamma

    points = np.vstack([x, given, y])
    max_row_count = next(count for least, count in _MAX_ROW_COUNTS.items() if len(points) >= least)
    if points.shape[1] > max_row_count:
        points = points[:, rng.choice(points.shape[1], max_row_count, replace=False)]
    points += rng.uniform(0, _NOISE_WIDTH, points.shape)
    row_count = points.shape[1]
    points, radii = _find_neighbor_distances(points)
    radii = (radii - _RADIUS_TOLERANCE).clip(0)
    digammas = digamma(np.arange(1, row_count + 1))
    with_x, with_y, with_given = (
        digammas[_count_within_radii(part, radii) - 1].mean()
        for part in (points[: -len(y)], points[len(x) :], points[len(x) : -len(y)])
    )
    value = digammas[_NEIGHBOR_COUNT - 1] + with_given - with_x - with_y
    return NeighborEstimate(float(value), _ERROR_CONSTANT / math.sqrt(row_count * _NEIGHBOR_COUNT))


def _find_neighbor_distances(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points in some order, and the distance of each to its k-th neighbor."""
    for axis in range(2 if len(points) == 2 else 0):
        ordered = points.take(points[axis].argsort(), axis=1)
        x, y, step = ordered[axis], ordered[1 - axis], math.isqrt(points.shape[1])
        # The scan would be quadratic in a large group of equal values.
        if (x[step:] - x[:-step]).min() > _NOISE_WIDTH:
            return ordered, _scan_plane(x, y)
    from scipy.spatial import KDTree

    distances = KDTree(points.T).query(points.T, [_NEIGHBOR_COUNT + 1], p=np.inf, workers=get_threads())[0]
    return points, distances[:, 0]


def _scan_plane(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    radii = np.empty(len(x))

    def fill_block(start: int, stop: int) -> None:
        fill_neighbor_distances(x, y, start, np.empty(_NEIGHBOR_COUNT), radii[start:stop])

    map_blocks(fill_block, len(x), 4 * math.sqrt(len(x)))
    return radii


def _count_within_radii(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return the number of points within each point's radius, itself included, in any order."""
    if not len(points):
        return np.array([len(radii)])
    if len(points) == 1:
        order = points[0].argsort()
        values, radii = points[0][order], radii[order]
        return values.searchsorted(values + radii, "right") - values.searchsorted(values - radii)
    from scipy.spatial import KDTree

    tree = KDTree(points.T, leafsize=32)
    return tree.query_ball_point(points.T, radii, p=np.inf, workers=get_threads(), return_length=True)
