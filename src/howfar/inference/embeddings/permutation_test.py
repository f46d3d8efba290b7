"""A permutation test for two samples of embeddings, in time that is linear in the number of rows.

Its features are computed from the pooled rows without their labels, so the test is exact.
"""

import numpy as np

from howfar.backends.arrays import Array, convert_to_float64, convert_to_numpy, get_namespace, is_tensor
from howfar.inference.embeddings.reductions import CenteredPoints, convert_vector, split_rows
from howfar.inference.models.k_means import find_nearest_centers, fit_k_means
from howfar.inference.models.principal_axes import find_principal_axes
from howfar.inference.resampling.device_contrasts import generate_device_contrasts
from howfar.inference.resampling.permutations import (
    compute_permutation_p_value,
    generate_permutations,
)

_MAX_TRAINING_ROW_COUNT = 3000
_MAX_CLUSTER_COUNT, _MIN_ROWS_PER_CLUSTER = 64, 20
_MAX_COMPONENT_COUNT = 64
# The products of this many leading principal components are tested for a change of covariance.
_PRODUCT_COMPONENT_COUNT = 12
_TIE_TOLERANCE = 1e-3


def compute_embedding_p_value(
    x: CenteredPoints, y: CenteredPoints, permutations: int, rng: np.random.Generator
) -> float:
    """Return the p-value for a difference in mean, spread, covariance or cluster proportions."""
    xp, size = get_namespace(x.values), len(x.values)
    row_count = size + len(y.values)

    def read_rows(rows: slice) -> Array:
        return xp.concat([x.values[rows], y.values[max(rows.start - size, 0) : max(rows.stop - size, 0)]])

    indices = rng.permutation(row_count)[:_MAX_TRAINING_ROW_COUNT]
    parts = x.values[indices[indices < size]], y.values[indices[indices >= size] - size]
    training_rows = rng.permutation(convert_to_numpy(xp.concat(parts)))
    axes = convert_vector(find_principal_axes(training_rows, _MAX_COMPONENT_COUNT, rng), x.values)
    components = convert_to_float64(xp.concat([x.values @ axes, y.values @ axes]))
    squared_norms = convert_to_float64(xp.concat([x.squared_norms, y.squared_norms]))
    groups = _build_feature_groups(components, squared_norms, indices)
    features = np.concatenate(groups, axis=1, dtype=np.float32)

    def sum_block(rows: slice, contrasts: np.ndarray) -> np.ndarray:
        coordinate_sums = read_rows(rows).T @ convert_vector(contrasts, x.values)
        return np.concatenate([features[rows].T @ contrasts, coordinate_sums])

    blocks, labels = split_rows(row_count, x.values), np.repeat([0, 1], [size, len(y.values)])
    statistics = []
    for batch in generate_permutations(labels, permutations, rng):
        if is_tensor(x.values):
            contrasts = generate_device_contrasts(batch, 0, x.values)
            operands = convert_vector(features, x.values), read_rows(slice(0, row_count))
            sums = convert_to_numpy(xp.concat([operand.T @ contrasts for operand in operands]))
        else:
            (sums,) = batch.sum_over_blocks(sum_block, blocks, np.float32)
        squares = np.split(sums**2, np.cumsum([group.shape[1] for group in groups]))
        statistics.append([*(group.sum(axis=0) for group in squares), squares[0].max(axis=0)])
    # The cube root of a sum of squares is nearly normal, which makes the z-scores comparable.
    z_scores = _standardize(np.cbrt(np.concatenate(statistics, axis=1)).T, 1e-4)
    return compute_permutation_p_value(z_scores.max(axis=1), _TIE_TOLERANCE)


def _standardize(columns: np.ndarray, relative_tolerance: float = 1e-6) -> np.ndarray:
    """Return z-scores; 0 in a column that varies only by rounding."""
    deviations = columns.std(axis=0)
    is_variable = deviations > relative_tolerance * np.abs(columns).max()
    return (columns - columns.mean(axis=0)) / np.where(is_variable, deviations, np.inf)


def _build_feature_groups(
    components: np.ndarray, squared_norms: np.ndarray, training_indices: np.ndarray
) -> list[np.ndarray]:
    """Return standardized features (n, f) by statistic: clusters, spread, whitened mean and covariance."""
    cluster_count = min(max(len(training_indices) // _MIN_ROWS_PER_CLUSTER, 2), _MAX_CLUSTER_COUNT)
    clusters = find_nearest_centers(components, fit_k_means(components[training_indices], cluster_count))
    whitened = _standardize(components)
    leading = whitened[:, :_PRODUCT_COMPONENT_COUNT].clip(-4, 4).astype(np.float32)
    first, second = np.triu_indices(leading.shape[1])
    ranks = np.searchsorted(np.sort(squared_norms), squared_norms)
    return [
        _standardize((clusters[:, None] == np.arange(cluster_count)).astype(np.float32)),
        _standardize(ranks[:, None]),
        whitened,
        _standardize(leading[:, first] * leading[:, second]),
    ]
