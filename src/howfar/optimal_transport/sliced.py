"""The sliced Wasserstein distance: univariate transport, averaged over projections."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_like,
    convert_to_real_array,
    convert_to_tensors,
    detach,
    get_backend,
    get_namespace,
    is_tensor,
    validate_elements,
)
from howfar.backends.compilation import is_compiling
from howfar.backends.deferred_checks import read_checks
from howfar.backends.operators import Operator
from howfar.distributions.samples import Samples, convert_to_point_arrays, convert_to_sample_pair
from howfar.geometry.kernels.distances import project_points
from howfar.numerics.power_means import compute_power_mean
from howfar.optimal_transport.univariate import compute_univariate_distance
from howfar.optimal_transport.validation import validate_order, validate_positive_integer
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import limit_blas_threads, map_threads

# From this many dimensions a matrix product is faster than the kernel.
_PRODUCT_DIMENSION_THRESHOLD = 24
# A thread computes about this many projected values at a time.
_TARGET_BLOCK_SIZE = 100_000
_MAX_BLOCK_SIZE = 8_000_000
_MAX_BLOCKS_PER_BATCH = 32
_MAX_BATCH_COORDINATE_COUNT = 4_000_000


def sliced_wasserstein(x: Any, y: Any, projections: Any = 200, order: float = 2, rng: Any = None) -> Array:
    """Compute the sliced Wasserstein distance, (mean over directions θ of W(θ·x, θ·y)^order)^(1/order).

    W is `wasserstein` of that order. The time is O(n log n) per direction, and the result never
    exceeds the Wasserstein distance.

    Parameters
    ----------
    x, y : array_like, tensor or Samples
        Points of shape (n, d) and (m, d), or (n,) and (m,); `Samples` may have weights.
    projections : int or array_like of shape (k, d), default 200
        The number of directions to draw uniformly, or the directions, which are normalized.
    order : float, default 2
        At least 1.
    rng : int, numpy.random.Generator or None
        The source of the random directions.

    Returns
    -------
    float or scalar tensor

    Raises
    ------
    ValueError
        If a value is not finite, the dimensions differ, `order` is below 1, or a direction is zero.
    TypeError
        If `projections` is neither an integer nor an array.

    Examples
    --------
    >>> import howfar
    >>> x, y = [[0, 0], [1, 0]], [[0, 2], [1, 2]]
    >>> howfar.sliced_wasserstein(x, y, projections=[[1, 0], [0, 1]], order=1)
    1.0
    >>> round(howfar.sliced_wasserstein(x, y, projections=10_000, rng=0), 1)  # tends to √2
    1.4
    """
    (p, q), order = convert_to_sample_pair(x, y), validate_order(order)
    directions = _Directions(projections, p.dimensions, rng)
    if p.dimensions == 1:
        distance = compute_univariate_distance("wasserstein", p, q, order)
    elif p.has_tensors or q.has_tensors or is_tensor(projections):
        distance = _compute_on_tensors(p, q, directions, order)
    else:
        distance = _compute_on_arrays(p, q, directions, order)
    read_checks()
    return distance


def _draw_directions(points: Array, count: int, seed: int | None) -> list[Array]:
    return [convert_like(np.random.default_rng(seed).standard_normal((count, points.shape[1])), points)]


_DRAW_DIRECTIONS = Operator(
    _draw_directions, lambda points, count, _: [((count, points.shape[1]), points.dtype)]
)


class _Directions:
    """Unit vectors, explicit or random. The sequence does not depend on the batch size."""

    def __init__(self, projections: Any, dimensions: int, rng: Any) -> None:
        # torch.compile cannot trace a NumPy generator, so there an operator draws from the seed.
        self._rng = rng if is_compiling() else np.random.default_rng(rng)
        self._dimensions, self.explicit = dimensions, None
        if (
            type(projections) is int
            or (not is_tensor(projections) and np.isscalar(projections))
            or projections is None
        ):
            self.count = validate_positive_integer(projections, "projections")
            return
        vectors = convert_to_real_array(projections, "projections")
        if vectors.ndim != 2 or vectors.shape[1] != dimensions or not len(vectors):
            raise ValueError(
                f"projections must be an integer or an array of shape (k, {dimensions}) with k ≥ 1; "
                f"got shape {tuple(vectors.shape)}."
            )
        vectors = convert_to_tensors(vectors)[0] if is_tensor(vectors) else vectors.astype(np.float64)
        norms = get_namespace(vectors).max(abs(vectors), axis=-1)
        constraint = "a direction must be finite and non-zero."
        norms = validate_elements(
            (norms > 0) & (norms < np.inf), norms, "The norm of projections", constraint
        )
        self.count, self.explicit = len(vectors), vectors / norms[:, None]

    def fix_for_compilation(self, like: Array) -> None:
        """Draw all random directions in one operation, if torch.compile is tracing."""
        if self.explicit is None and is_compiling():
            (self.explicit,) = _DRAW_DIRECTIONS([like], self.count, self._rng)

    def iterate_batches(self, batch_size: int) -> Iterator[Array]:
        for start in range(0, self.count, batch_size):
            if self.explicit is None:
                batch = self._rng.standard_normal((min(batch_size, self.count - start), self._dimensions))
            else:
                batch = self.explicit[start : start + batch_size]
            yield batch / get_namespace(batch).sum(batch * batch, axis=-1, keepdims=True) ** 0.5


def _compare_projections(p: Samples, q: Samples, x: Array, y: Array, order: float) -> Array:
    """Return the k distances between the projections x (k, n) of `p` and y (k, m) of `q`."""
    p, q = p.replace_arrays(x, p.weights), q.replace_arrays(y, q.weights)
    p.dimensions = q.dimensions = 1
    return compute_univariate_distance("wasserstein", p, q, order)


def _compute_on_arrays(p: Samples, q: Samples, directions: _Directions, order: float) -> float:
    x, y = convert_to_point_arrays(p, q)
    # With the origin among the points, a large common offset costs no precision.
    origin = np.median(x[:: len(x) // 64 + 1], axis=0)
    uses_product = p.dimensions >= _PRODUCT_DIMENSION_THRESHOLD
    x, y = (np.subtract(points.T, origin[:, None], order="K" if uses_product else "C") for points in (x, y))
    project = np.matmul if uses_product else project_points
    point_count, max_batch_size = p.size + q.size, _MAX_BATCH_COORDINATE_COUNT // p.dimensions
    # Each pass over the points should serve several directions, and more in higher dimensions.
    block_size = max(_TARGET_BLOCK_SIZE // point_count, min(max(p.dimensions // 2, 2), 64))
    block_size = max(1, min(block_size, _MAX_BLOCK_SIZE // point_count, max_batch_size))
    block_count = max(1, min(_MAX_BLOCKS_PER_BATCH, max_batch_size // block_size))

    def compute_block(block: np.ndarray) -> np.ndarray:
        distances = _compare_projections(p, q, project(block, x), project(block, y), order)
        advance(len(block))
        return distances

    mean, completed_count = 0.0, 0
    blas_limit = limit_blas_threads() if uses_product else contextlib.nullcontext()
    with blas_limit, track_progress("Slicing", directions.count) as advance:
        for batch in directions.iterate_batches(block_size * block_count):
            blocks = [batch[start : start + block_size] for start in range(0, len(batch), block_size)]
            distances = np.concatenate([*map_threads(compute_block, blocks), [mean]])
            weights = np.append(np.ones(len(batch)), completed_count) / (completed_count + len(batch))
            mean = compute_power_mean(distances, weights, order)
            completed_count += len(batch)
    return float(mean)


def _compute_on_tensors(p: Samples, q: Samples, directions: _Directions, order: float) -> Array:
    other_tensors = filter(is_tensor, (p.weights, q.weights, directions.explicit))
    x, y, *_ = convert_to_tensors(p.values, q.values, *other_tensors)
    backend, origin = get_backend(x), detach(x[0])
    directions.fix_for_compilation(x)
    x, y, distances = (x - origin).T, (y - origin).T, []
    with backend.disable_autocast(x):
        for batch in directions.iterate_batches(_MAX_BLOCK_SIZE // (p.size + q.size) + 1):
            batch = convert_like(batch, x)
            distances.append(_compare_projections(p, q, batch @ x, batch @ y, order))
        return compute_power_mean(backend.namespace.concat(distances), 1 / directions.count, order)
