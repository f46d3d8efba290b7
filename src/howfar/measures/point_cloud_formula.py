"""Energy distance and MMD in differentiable array operations, one block of rows at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    can_inspect,
    convert_like,
    convert_to_float64,
    convert_to_numpy,
    convert_to_tensors,
    detach,
    get_tensor_backend,
    promote_to_float32,
)
from howfar.backends.compilation import is_compiling
from howfar.backends.operators import Operator
from howfar.distributions.samples import Samples
from howfar.geometry.median_distance import compute_median_distance
from howfar.geometry.tensor_cloud import TensorCloud, compute_length_unit, get_block_size
from howfar.measures.point_cloud_arrays import compute_array_norm
from howfar.measures.point_cloud_gradients import CANCELLATION_THRESHOLD
from howfar.numerics.elementary import where
from howfar.numerics.power_means import compute_safe_root

# Up to this many points, sorting all distances is the fastest way to their median.
_MAX_SORTED_POINT_COUNT = 2048


def _refine_estimate(is_cancelled: np.ndarray, estimate: np.ndarray, *arrays: np.ndarray) -> Any:
    if not (is_cancelled and all(np.isfinite(array).all() for array in arrays)):
        return estimate
    return compute_array_norm(Samples(*arrays[:2]), Samples(*arrays[2:4]), *map(float, arrays[4:])) ** 2


def _refine_on_host(*tensors: Array) -> list[Array]:
    # The inputs are detached, so the backward function is never called.
    return [get_tensor_backend(*tensors).call_on_host(_refine_estimate, _refine_estimate, (), *tensors)]


def _find_median(points: Array, is_present: Array) -> list[Array]:
    if can_inspect(points):
        return [convert_like(compute_median_distance(convert_to_float64(points[is_present])), points)]
    return [TensorCloud(points).compute_median_distance(is_present)]


_REFINE_ON_HOST = Operator(_refine_on_host, lambda *tensors: [((), tensors[0].dtype)])
_FIND_MEDIAN = Operator(_find_median, lambda points, _: [((), points.dtype)])


class CloudPair:
    """Two weighted clouds of one backend, in a `unit` in which no square overflows or underflows."""

    def __init__(self, p: Samples, q: Samples) -> None:
        backend = self._backend = get_tensor_backend(p.values)
        xp, self._dtype = backend.namespace, p.values.dtype
        x, y = (promote_to_float32(s.values).reshape(s.size, s.dimensions) for s in (p, q))
        a, b = (
            xp.ones_like(points[:, 0]) if sample.weights is None else xp.astype(sample.weights, points.dtype)
            for points, sample in ((x, p), (y, q))
        )
        self._inputs, self.weights = (x, a, y, b), (a / a.sum(), b / b.sum())
        self.unit = compute_length_unit(xp.concat([x, y]))
        self.points = x / self.unit, y / self.unit

    def compute_median_distance(self) -> Array:
        """Return the median non-zero distance as a constant, since its gradient jumps at near ties."""
        backend, xp = self._backend, self._backend.namespace
        points, is_present = detach(xp.concat(self.points)), xp.concat(self.weights) > 0
        if len(points) > _MAX_SORTED_POINT_COUNT and backend.can_attach_backward(points):
            return _FIND_MEDIAN([points, is_present])[0]
        distances = xp.triu(backend.compute_distances(points, points, 0), k=1)
        pooled = where(is_present[:, None] & is_present, distances, 0.0).reshape(-1)
        count = (pooled != 0).sum()
        ranks = xp.stack([len(pooled) - 1 - (count - 1) // 2, len(pooled) - 1 - count // 2])
        ranks = ranks.clip(0, len(pooled) - 1)
        if can_inspect(pooled):
            middle = convert_like(np.sort(convert_to_numpy(pooled))[convert_to_numpy(ranks)], pooled)
        else:
            middle = xp.sort(pooled)[ranks]
        return where(count > 0, middle.mean(), 1.0)

    def _apply_kernel(
        self, transform: Callable[[Array], Array], row_index: int, column_index: int
    ) -> list[Array]:
        """Return K @ column weights and, between different clouds, row weights @ K."""
        backend, columns, is_symmetric = self._backend, self.points[column_index], row_index == column_index

        def apply_block(start: int, points: Array, weights: Array) -> tuple[list[Array], list[Array]]:
            block = transform(backend.compute_distances(points, columns, start if is_symmetric else None))
            return [block @ self.weights[column_index]], [] if is_symmetric else [weights @ block]

        arrays = self.points[row_index], self.weights[row_index]
        rows, totals = backend.map_row_blocks(apply_block, arrays, get_block_size(columns))
        return [*rows, *totals]

    def compute_norm(self, transform: Callable[[Array], Array], scale: Array, *bandwidth: Array) -> Array:
        """Return √(2E k(X, Y) − E k(X, X′) − E k(Y, Y′)), where k is `scale × transform(distance)`.

        Under cancellation the value, but not the gradient, comes from the host.
        """
        backend, (a, b) = self._backend, self.weights
        row_means, column_means = self._apply_kernel(transform, 0, 1)
        (x_means,), (y_means,) = self._apply_kernel(transform, 0, 0), self._apply_kernel(transform, 1, 1)
        squared = scale * (a @ (row_means - x_means) + b @ (column_means - y_means))
        estimate, cross_term = detach(squared), detach(scale * (a @ row_means))
        # Both the relative and the absolute error of the root must be at risk.
        is_cancelled = estimate < CANCELLATION_THRESHOLD * detach(a @ a + b @ b) * cross_term
        is_cancelled = is_cancelled & (estimate < (0.01 * cross_term) ** 2)

        def refine_estimate() -> Array:
            tensors = list(map(detach, convert_to_tensors(is_cancelled, estimate, *self._inputs, *bandwidth)))
            return (_REFINE_ON_HOST(tensors) if is_compiling() else _refine_on_host(*tensors))[0]

        value = backend.select_branch(is_cancelled, refine_estimate, estimate)
        root = compute_safe_root(value + (squared - estimate), 2)
        return backend.namespace.astype(root, self._dtype, copy=False)
