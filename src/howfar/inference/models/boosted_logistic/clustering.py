"""k-means cluster labels at several scales, which expose clusters that span many columns."""

import numpy as np

from howfar.inference.models.k_means import find_nearest_centers, fit_k_means

_CLUSTER_COUNTS = (4, 8, 16, 32, 64, 128)
_MIN_ROWS_PER_CLUSTER = 12
_MAX_TRAINING_ROW_COUNT = 4000
_ROW_BATCH_SIZE = 4000
_PROJECTION_THRESHOLD, _PROJECTED_DIMENSION = 512, 128


def assign_clusters(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return cluster labels of shape (scale_count, row_count) for `values` (column_count, row_count)."""
    column_count, row_count = values.shape
    counts = [
        count for count in _CLUSTER_COUNTS if column_count > 1 and count * _MIN_ROWS_PER_CLUSTER <= row_count
    ]
    assignments = np.empty((len(counts), row_count), np.uint8)
    if counts and column_count > _PROJECTION_THRESHOLD:
        # A random projection preserves the distances between rows, at a fraction of the cost.
        values = rng.standard_normal((_PROJECTED_DIMENSION, column_count), np.float32) @ values
    training_rows = values.T[rng.choice(row_count, min(row_count, _MAX_TRAINING_ROW_COUNT), replace=False)]
    for labels, count in zip(assignments, counts, strict=True):
        centers = fit_k_means(training_rows, count)
        for start in range(0, row_count, _ROW_BATCH_SIZE):
            batch = slice(start, start + _ROW_BATCH_SIZE)
            labels[batch] = find_nearest_centers(values.T[batch], centers)
    return assignments
