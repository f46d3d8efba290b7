"""Energy distance and MMD between point clouds: the choice among NumPy, the kernels and the array formula."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_tensors,
    get_tensor_backend,
    is_tensor,
    validate_elements,
)
from howfar.distributions.samples import Samples, convert_to_common_backend
from howfar.geometry.median_distance import compute_median_distance
from howfar.measures.kernel_mmd import compute_kernel_mmd
from howfar.measures.point_cloud_arrays import compute_array_norm
from howfar.measures.point_cloud_formula import CloudPair
from howfar.measures.point_cloud_gradients import compute_norm_and_gradient
from howfar.measures.point_cloud_triton import compute_triton_loss
from howfar.numerics.elementary import expm1

# In more dimensions the matrix products dominate the time, so float32 points keep their dtype.
_MAX_FLOAT64_DIMENSIONS = 32


def compute_cloud_energy(p: Samples, q: Samples) -> Array:
    """Return the energy distance between two single samples."""
    if not (p.has_tensors or q.has_tensors):
        return compute_array_norm(p, q)

    def evaluate_formula(p: Samples, q: Samples) -> Array:
        with get_tensor_backend(p.values).disable_autocast(p.values):
            pair = CloudPair(p, q)
            return pair.compute_norm(lambda distances: distances, pair.unit)

    p, q = convert_to_common_backend(p, q)
    if get_tensor_backend(p.values).can_use_triton(p.values, q.values):
        return compute_triton_loss(p, q, "energy")
    if _can_use_cpu_kernel(p, q):
        return _evaluate_with_kernels(evaluate_formula, p, q)
    return evaluate_formula(p, q)


def compute_cloud_mmd(
    p: Samples, q: Samples, bandwidth: Any, kernel: str = "gaussian", degree: int = 3, unbiased: bool = False
) -> Array:
    """Return the MMD between two single samples. `bandwidth=None` selects the median distance, a constant."""
    if is_tensor(bandwidth):
        if math.prod(bandwidth.shape) != 1:
            raise ValueError(f"bandwidth must be a single number; got shape {tuple(bandwidth.shape)}.")
        values, bandwidth = convert_to_tensors(p.values, bandwidth.reshape(()))
        is_valid = (bandwidth > 0) & (bandwidth < math.inf)
        bandwidth = validate_elements(is_valid, bandwidth, "bandwidth", "it must be positive and finite.")
        p = p.replace_arrays(values, p.weights)
    if unbiased or kernel != "gaussian":
        return compute_kernel_mmd(p, q, bandwidth, kernel, degree, unbiased)
    if not (p.has_tensors or q.has_tensors):
        return compute_array_norm(p, q, bandwidth)

    def evaluate_formula(p: Samples, q: Samples) -> Array:
        with get_tensor_backend(p.values).disable_autocast(p.values):
            pair = CloudPair(p, q)
            sigma = pair.compute_median_distance() if bandwidth is None else bandwidth / pair.unit
            exponent_scale = -0.5 / sigma**2
            return pair.compute_norm(
                lambda distances: expm1(distances**2 * exponent_scale), -1.0, sigma * pair.unit
            )

    p, q = convert_to_common_backend(p, q)
    if get_tensor_backend(p.values).can_use_triton(p.values, q.values):
        return compute_triton_loss(p, q, "median" if bandwidth is None else "gaussian", bandwidth)
    if is_tensor(bandwidth) or not _can_use_cpu_kernel(p, q):
        return evaluate_formula(p, q)
    return _evaluate_with_kernels(evaluate_formula, p, q, bandwidth)


def _can_use_cpu_kernel(p: Samples, q: Samples) -> bool:
    backend, weights = get_tensor_backend(p.values), [s.weights for s in (p, q) if s.weights is not None]
    can_use_kernel = backend.can_use_cpu_kernel(p.values, q.values, *weights)
    return can_use_kernel and not any(map(backend.requires_gradient, weights))


def _normalize_weights(sample: Samples) -> np.ndarray:
    if sample.weights is None:
        return np.full(sample.size, 1 / sample.size)
    weights = sample.weights / sample.weights.max()
    return weights / weights.sum()


def _evaluate_with_kernels(
    formula: Callable[[Samples, Samples], Array], p: Samples, q: Samples, *bandwidth: Any
) -> Array:
    """Return the loss, with its value and its gradients for the points from CPU kernels."""
    backend, host_p, host_q = get_tensor_backend(p.values), p.copy_to_host(), q.copy_to_host()
    is_float32 = p.dimensions > _MAX_FLOAT64_DIMENSIONS and host_p.values.itemsize < 8
    points = np.empty((p.size + q.size, p.dimensions), np.float32 if is_float32 else np.float64)
    np.concatenate([s.values.reshape(-1, p.dimensions) for s in (host_p, host_q)], out=points)
    weights = np.concatenate([_normalize_weights(host_p), -_normalize_weights(host_q)])
    if bandwidth == (None,):
        bandwidth = (backend.call_on_own_threads(compute_median_distance, points[weights != 0]),)
    needs_p, needs_q = backend.requires_gradient(p.values), backend.requires_gradient(q.values)
    rows = range(0 if needs_p else p.size, len(points) if needs_q else p.size)
    value, gradient = backend.call_on_own_threads(
        compute_norm_and_gradient,
        points,
        weights,
        rows,
        lambda: compute_array_norm(host_p, host_q, *bandwidth),
        *bandwidth,
    )
    gradients = [
        gradient[: p.size].reshape(p.values.shape) if needs_p else None,
        gradient[-q.size :].reshape(q.values.shape) if needs_q else None,
    ]

    def evaluate_points(x: Array, y: Array) -> Array:
        return formula(p.replace_arrays(x, p.weights), q.replace_arrays(y, q.weights))

    return backend.attach_gradient(value, gradients, evaluate_points, p.values, q.values)
