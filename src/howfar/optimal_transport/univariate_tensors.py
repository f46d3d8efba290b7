"""The univariate distances for tensors, in differentiable operations."""

import numpy as np

from howfar.backends.arrays import (
    Array,
    can_inspect,
    cast_like,
    convert_like,
    get_backend,
    get_namespace,
    promote_to_float32,
)
from howfar.distributions.samples import Samples, convert_to_common_backend
from howfar.geometry.kernels.univariate import compute_monotone_plan
from howfar.numerics.power_means import compute_power_mean, compute_safe_root


def compute_tensor_distance(name: str, p: Samples, q: Samples, *options: float) -> Array:
    """Return the measure `name` as a tensor with the library, device and dtype of the inputs."""
    p, q = convert_to_common_backend(p, q)
    xp, x, y = get_namespace(p.values), promote_to_float32(p.values), promote_to_float32(q.values)
    if name == "wasserstein":
        result = _compute_wasserstein(x, y, p.weights, q.weights, *options)
    else:
        differences, widths = _compute_cdf_differences(x, y, p.weights, q.weights)
        if name == "ks":
            result = xp.max(xp.where(widths == 0, 0.0, xp.abs(differences)) + 0 * widths, axis=-1)
        else:
            result = compute_safe_root(2 * xp.sum(differences**2 * widths, axis=-1), 2)
    return cast_like(result, p.values)


def _broadcast_batches(x: Array, y: Array) -> list[Array]:
    if x.shape[:-1] == y.shape[:-1]:
        return [x, y]
    batch_shape = get_namespace(x).broadcast_arrays(x[..., :1], y[..., :1])[0].shape[:-1]
    return [get_namespace(x).broadcast_to(array, (*batch_shape, array.shape[-1])) for array in (x, y)]


def _gather_values(x: Array, indices: Array) -> Array:
    return get_backend(x).take_along_last_axis(*_broadcast_batches(x, indices))


def _concatenate_values(x: Array, y: Array) -> Array:
    return get_namespace(x).concat(_broadcast_batches(x, y), axis=-1)


def _count_cumulatively(flags: Array) -> Array:
    """Return the n + 1 cumulative counts of n flags, starting with 0."""
    xp = get_namespace(flags)
    return xp.cumulative_sum(xp.where(flags, 1, 0), axis=-1, include_initial=True)


def _compute_cdf_levels(x: Array, weights: Array | None, sort_order: Array) -> Array:
    """Return the n + 1 cumulative proportions of the sorted weights, starting with 0."""
    xp, n, dtype = get_namespace(x), x.shape[-1], get_backend(x).get_widest_float_dtype(x)
    if weights is None:
        return xp.arange(n + 1, dtype=dtype, **get_backend(x).get_device_options(x)) / n
    sorted_weights = _gather_values(xp.astype(weights, dtype), sort_order)
    sums = xp.cumulative_sum(sorted_weights, axis=-1, include_initial=True)
    return sums / sums[..., -1:]


def _compute_wasserstein(
    x: Array, y: Array, x_weights: Array | None, y_weights: Array | None, order: float
) -> Array:
    backend, n, m = get_backend(x), x.shape[-1], y.shape[-1]
    x_order, y_order = backend.argsort(x), backend.argsort(y)
    x, y = _gather_values(x, x_order), _gather_values(y, y_order)
    if x_weights is None and y_weights is None:
        if n == m:
            return compute_power_mean(abs(x - y), 1 / n, order)
        if can_inspect(x):
            rows, columns, masses = compute_monotone_plan(np.ones(n), np.ones(m))
            return compute_power_mean(abs(x[..., rows] - y[..., columns]), convert_like(masses, x), order)
    # The interior levels of both samples split [0, 1] into intervals on which both quantiles are constant.
    a, b = _compute_cdf_levels(x, x_weights, x_order), _compute_cdf_levels(y, y_weights, y_order)
    levels = _concatenate_values(a[..., 1:-1], b[..., 1:-1])
    level_order = backend.argsort(levels, stable=True)
    levels = _concatenate_values(a[..., :1], _gather_values(levels, level_order))
    levels = _concatenate_values(levels, b[..., -1:])
    x_quantiles = _gather_values(x, _count_cumulatively(level_order < n - 1))
    y_quantiles = _gather_values(y, _count_cumulatively(level_order >= n - 1))
    return compute_power_mean(abs(x_quantiles - y_quantiles), levels[..., 1:] - levels[..., :-1], order)


def _compute_cdf_differences(
    x: Array, y: Array, x_weights: Array | None, y_weights: Array | None
) -> tuple[Array, Array]:
    """Return F − G on each interval between consecutive pooled values, and the interval widths."""
    backend, pooled = get_backend(x), _concatenate_values(x, y)
    pooled_order = backend.argsort(pooled)
    pooled, is_from_x = _gather_values(pooled, pooled_order), pooled_order[..., :-1] < x.shape[-1]
    a = _compute_cdf_levels(x, x_weights, None if x_weights is None else backend.argsort(x))
    b = _compute_cdf_levels(y, y_weights, None if y_weights is None else backend.argsort(y))
    x_cdf = _gather_values(a, _count_cumulatively(is_from_x)[..., 1:])
    y_cdf = _gather_values(b, _count_cumulatively(~is_from_x)[..., 1:])
    return x_cdf - y_cdf, pooled[..., 1:] - pooled[..., :-1]
