"""The component statistics of the omnibus test, each sensitive to one kind of difference."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from howfar.geometry.distance_matrix import SquaredDistanceMatrix
from howfar.geometry.median_distance import compute_median_distance
from howfar.inference.hypothesis_tests.distance_tests import compute_nystrom_statistics
from howfar.inference.hypothesis_tests.standardization import StandardizedVariables
from howfar.inference.resampling.permutations import PermutationBatch, split_into_blocks

_ROW_BATCH_SIZE = 256
_VALUE_BATCH_SIZE = 2_000_000
_MAX_VARIABLE_BATCH_SIZE = 256
_MAX_CORRELATED_VARIABLE_COUNT = 1_000
_MAX_PRODUCT_COUNT = 2_016
_RIDGE = 1e-4
_LANDMARK_COUNT = 128
_MAX_NEIGHBORHOOD_SIZE = 1_024
_NEIGHBOR_RANK = 8
# 7% of a column lie beyond this normal score in each tail.
_TAIL_THRESHOLD = 1.5
# A row's weight as an outlier rises linearly between these quantiles of the outlier scores.
_OUTLIER_QUANTILES = 0.96, 0.985


class ComponentStatistic(NamedTuple):
    """One statistic, evaluated on every permutation."""

    kind: str
    weight: float
    """Its relative weight. Location has the most, because its specialized tests are the most powerful."""
    statistics: np.ndarray
    """One per permutation. Large values are evidence of a difference."""
    variable_indices: tuple[int, ...] = ()
    """For a maximum over variables, those that attain it under the first permutation."""


def _square_block_sums(batch: PermutationBatch, get_features: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Return the between-sample sums of squares, with shape (feature_count, permutation_count)."""
    blocks = split_into_blocks(len(batch.labels), _ROW_BATCH_SIZE)
    sums = batch.sum_over_blocks(lambda rows, contrast: get_features(rows) @ contrast, blocks, np.float32)
    return functools.reduce(np.add, (np.square(part, out=part) for part in sums))


def _orthonormalize(features: list[np.ndarray]) -> np.ndarray:
    """Center the features and apply Gram–Schmidt. A linearly dependent feature becomes 0."""
    basis: list[np.ndarray] = []
    for feature in features:
        residual = feature - feature.mean(axis=-1, keepdims=True)
        for earlier in basis:
            residual -= earlier * (residual * earlier).mean(axis=-1, keepdims=True)
        variance, moment = (np.square(part).mean(axis=-1, keepdims=True) for part in (residual, feature))
        basis.append(residual / np.sqrt(np.where(variance > 1e-6 * moment, variance, np.inf)))
    return np.array(basis)


def _create_max_statistic(kind: str, weight: float, sums: np.ndarray) -> ComponentStatistic:
    return ComponentStatistic(kind, weight, sums.max(axis=0), (int(sums[:, 0].argmax()),))


def generate_marginal_statistics(
    variables: StandardizedVariables, batch: PermutationBatch
) -> Iterator[ComponentStatistic]:
    """Yield the maximum, total and common change in the variables' location, spread, tails and shape."""
    variable_count, row_count = variables.scores.shape
    parts, totals = [], np.zeros((3, row_count), np.float32)
    step = min(max(_VALUE_BATCH_SIZE // row_count, 1), _MAX_VARIABLE_BATCH_SIZE)
    for variable_slice in split_into_blocks(variable_count, step):
        score = variables.scores[variable_slice]
        square, angle = score * score, np.float32(np.pi) * ndtr(score)
        cosines = [np.cos(k * angle) for k in range(5, 9)]
        basis = _orthonormalize([score, square, square * square, square * score, *cosines])
        totals += basis[:3, variables.types[variable_slice] == "number"].sum(axis=1)
        exceedances = _orthonormalize([np.maximum([score - _TAIL_THRESHOLD, -score - _TAIL_THRESHOLD], 0)])[0]
        sums = _square_contrast_sums(np.concatenate([basis, exceedances]).reshape(-1, row_count), batch)
        sums = sums.reshape(len(basis) + 2, len(score), -1)
        parts.append(np.array([*sums[:3], sums[:-2].sum(axis=0), sums[-2:].max(axis=0)], np.float32))
    location, spread, tails, shape, max_exceedance = np.concatenate(parts, axis=1)
    shift, radius, kurtosis = totals
    low, high = np.quantile(outlier_scores := variables.compute_outlier_scores(), _OUTLIER_QUANTILES)
    outlier_feature = (outlier_scores.clip(low, high) - low).astype(np.float32)
    feature_groups = [[shift], [radius, radius * radius], [kurtosis], [outlier_feature]]
    features = np.concatenate([_orthonormalize(group) for group in feature_groups])
    common_shift, common_scale, radial_variance, common_kurtosis, outliers = _square_contrast_sums(
        features, batch
    )
    yield from (
        _create_max_statistic("location", 2, location),
        ComponentStatistic("location", 7, location.sum(axis=0)),
        ComponentStatistic("location", 0.5, common_shift),
        _create_max_statistic("spread", 0.5, spread),
        ComponentStatistic("spread", 0.25, spread.sum(axis=0)),
        ComponentStatistic("spread", 0.75, common_scale),
        _create_max_statistic("tails", 0.15, tails),
        ComponentStatistic("tails", 0.25, radial_variance),
        ComponentStatistic("tails", 0.3, common_kurtosis),
        _create_max_statistic("outliers", 0.2, max_exceedance),
        ComponentStatistic("outliers", 1.5, outliers),
        _create_max_statistic("shape", 0.25, shape),
    )


def _square_contrast_sums(features: np.ndarray, batch: PermutationBatch) -> np.ndarray:
    """Return `_square_block_sums` for features that are already in memory."""
    return _square_block_sums(batch, lambda rows: features[:, rows])


def generate_pairwise_statistics(
    variables: StandardizedVariables, batch: PermutationBatch
) -> Iterator[ComponentStatistic]:
    """Yield statistics for changed correlations, and for shifts of the whitened data (Hotelling's T²)."""
    scores = variables.scores[:_MAX_CORRELATED_VARIABLE_COUNT]
    values = variables.values[:_MAX_CORRELATED_VARIABLE_COUNT]
    variable_count, row_count = scores.shape
    if variable_count < 2:
        return
    variances, axes = np.linalg.eigh(np.cov(values))
    whitener = (axes / np.sqrt(abs(variances) + _RIDGE)).T.astype(np.float32)
    sums = _square_block_sums(batch, lambda rows: whitener @ values[:, rows])
    yield ComponentStatistic("location", 2.5, sums.sum(axis=0))

    columns = variables.column_indices[:variable_count]
    first, second = np.nonzero(columns[:, None] < columns)
    if not len(first):
        return
    squares = scores * scores
    mean, mean_square = ((part @ part.T)[first, second] / row_count for part in (scores, squares))
    # A correlation that is present in one sample is also present in the pooled rows.
    kept = np.argsort(-abs(mean), kind="stable")[:_MAX_PRODUCT_COUNT]
    first, second, variance = first[kept], second[kept], (mean_square - mean * mean)[kept]
    sums = _square_block_sums(batch, lambda rows: scores[first, rows] * scores[second, rows])
    sums /= np.maximum(variance, 1e-3)[:, None]
    argmax = sums[:, 0].argmax()
    yield ComponentStatistic("correlation", 0.6, sums.max(axis=0), (first[argmax], second[argmax]))
    yield ComponentStatistic("correlation", 0.2, sums.sum(axis=0))
    product_sum = _orthonormalize([scores.sum(axis=0) ** 2 - squares.sum(axis=0)])
    yield ComponentStatistic("correlation", 0.2, _square_contrast_sums(product_sum, batch)[0])


def partition_into_neighborhoods(
    variables: StandardizedVariables, rng: np.random.Generator
) -> tuple[np.ndarray, list[slice]]:
    """Return a row order, and its blocks of nearby rows: the leaves of a random projection tree.

    Ties are broken at random, because the original order depends on the labels.
    """
    order, blocks = rng.permutation(variables.values.shape[1]), []
    stack = [slice(0, len(order))]
    while stack:
        block = stack.pop()
        rows = order[block]
        if len(rows) <= _MAX_NEIGHBORHOOD_SIZE:
            blocks.append(block)
            rng.shuffle(rows)
            continue
        direction = rng.normal(size=len(variables.values)).astype(np.float32)
        order[block] = rows[np.argsort(direction @ variables.values.take(rows, axis=1))]
        middle = block.start + len(rows) // 2
        stack += [slice(middle, block.stop), slice(block.start, middle)]
    return order, blocks


def generate_kernel_statistics(
    variables: StandardizedVariables, blocks: list[slice], batch: PermutationBatch
) -> Iterator[ComponentStatistic]:
    """Yield statistics for within-sample similarity of complete rows, at a local and a global scale."""

    def sum_similarities(rows: slice, contrast: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", contrast, _compute_local_kernel(variables.values[:, rows].T) @ contrast)

    sums = list(batch.sum_over_blocks(sum_similarities, blocks, np.float32))
    yield ComponentStatistic("local structure", 1, np.sum(sums, axis=0))

    points = variables.values.T
    distances = SquaredDistanceMatrix.from_points(points)
    bandwidth = compute_median_distance(points[:: max(len(points) // _LANDMARK_COUNT, 1)]) / 2
    decay_rate = distances.compute_decay_rate(bandwidth)
    statistics = compute_nystrom_statistics(distances, decay_rate, _LANDMARK_COUNT, batch)
    yield ComponentStatistic("shape", 0.25, statistics)


def _compute_local_kernel(points: np.ndarray) -> np.ndarray:
    """Return a kernel matrix whose bandwidth at each point is the distance to its 8th distinct neighbor."""
    distances = SquaredDistanceMatrix.from_points(points)
    squares = distances.compute_block(slice(None), slice(None)).astype(np.float32)
    rank = min(_NEIGHBOR_RANK, len(points) - 1) - 1
    nonzero_distances = np.where(squares > 0, squares, np.maximum(squares.max(axis=1, keepdims=True), 1e-30))
    nonzero_distances.partition(rank, axis=1)
    inverse_width = 1 / np.sqrt(nonzero_distances[:, rank].clip(1e-30))
    squares *= inverse_width
    squares *= -inverse_width[:, None]
    # The floor keeps subnormal numbers, which are slow, out of the product.
    similarities = np.exp(np.maximum(squares, -30, out=squares), out=squares)
    np.fill_diagonal(similarities, 0)
    return similarities
