"""k-means clustering, for partitions that need not be optimal."""

import numpy as np

_ITERATION_COUNT = 6


def find_nearest_centers(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of `centers` (k, d) for each of `rows` (n, d)."""
    similarities = rows @ centers.T
    similarities -= np.sum(centers**2, axis=1) / 2
    return similarities.argmax(axis=1)


def fit_k_means(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the centers after a few iterations of Lloyd's algorithm. `rows` must be in random order."""
    centers = rows[count : 2 * count]
    for _ in range(_ITERATION_COUNT):
        members = (find_nearest_centers(rows, centers) == np.arange(count)[:, None]).astype(np.float32)
        centers = members @ rows / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return centers
