"""Energy distance and MMD from Triton kernels, with precomputed gradients and no synchronization."""

from collections.abc import Callable

from howfar.backends.arrays import Array, cast_like, get_namespace, get_tensor_backend, promote_to_float32
from howfar.backends.base import OutputSpecification
from howfar.backends.operators import Operator
from howfar.distributions.samples import Samples
from howfar.geometry.tensor_cloud import TensorCloud

# The float32 sum has an error of about 4e-6 times its size under sampling noise, so below this
# proportion of that size its root may have a relative error above 1e-4.
_CANCELLATION_THRESHOLD = 0.02
# Below this proportion of the threshold the sum is recomputed, even if the absolute error is small.
_SEVERE_CANCELLATION = 0.04
# The float64 sum of equal distributions is below this proportion of a typical term.
_ZERO_THRESHOLD = 1e-25


def _compute_norm(
    points: Array, weights: Array, bandwidth: Array, kernel_name: str, force_count: int
) -> list[Array]:
    """Return √(wᵀKw), and its gradients by the first `force_count` points, the weights and the bandwidth.

    `kernel_name` is "energy", "gaussian" or "median". The last two gradients need the forces of all points.
    """
    from howfar.geometry.kernels.triton_refinement import refine_potentials
    from howfar.geometry.kernels.triton_similarities import compute_potentials

    xp, cloud = get_namespace(points), TensorCloud(points)
    blocks, narrow_weights = cloud.triton_blocks, cast_like(weights, points)
    assert blocks is not None
    if kernel_name == "median":
        bandwidth = cloud.compute_median_distance(weights != 0)
    decay = None if kernel_name == "energy" else cloud.compute_decay_rate(bandwidth)
    potentials, forces = compute_potentials(blocks, narrow_weights, decay, force_count)

    scale = cloud.unit if decay is None else 1.0
    typical_term = (abs(narrow_weights) * xp.sqrt(blocks.norms)).sum() * scale if decay is None else 1.0
    threshold = (narrow_weights * narrow_weights).sum() * (_CANCELLATION_THRESHOLD * typical_term)
    is_cancelled = (weights * potentials).sum() * scale < threshold * threshold.clip(
        _SEVERE_CANCELLATION, 1.0
    )
    forces = xp.astype(forces, xp.float64)
    refine_potentials(is_cancelled, blocks.points, weights, decay, potentials, forces, force_count)

    squared = (weights * potentials).sum() * scale
    is_zero = squared <= _ZERO_THRESHOLD * typical_term
    root = xp.sqrt(xp.where(is_zero, 0.0, squared))
    # The root has a corner at 0, where its gradient is defined as 0.
    factor = xp.where(is_zero, 0.0, scale / root)
    point_gradients = cast_like(forces * (weights * (factor / cloud.unit))[:, None], points)
    if force_count < len(points):
        return [root, point_gradients, weights.new_empty(0), bandwidth.new_empty(0)]
    # Scaling the points and the bandwidth together changes nothing.
    bandwidth_gradient = (point_gradients * blocks.centered).sum() * (-cloud.unit / bandwidth)
    return [root, point_gradients, potentials * factor, bandwidth_gradient]


def _describe_norm(
    points: Array, weights: Array, bandwidth: Array, _: str, force_count: int
) -> list[OutputSpecification]:
    shapes = [(0,), (0,)] if force_count < len(points) else [weights.shape, ()]
    return [
        ((), weights.dtype),
        (points.shape, points.dtype),
        (shapes[0], weights.dtype),
        (shapes[1], points.dtype),
    ]


_COMPUTE_NORM = Operator(_compute_norm, _describe_norm)


def compute_triton_loss(p: Samples, q: Samples, kernel_name: str, bandwidth: Array | None = None) -> Array:
    """Return the loss of two samples of one dtype and device. `bandwidth` is a float or a scalar tensor."""
    backend = get_tensor_backend(p.values)
    xp, (p_flag, q_flag) = backend.namespace, backend.get_gradient_flags(p.values, q.values)
    # The kernels give the forces of the leading points.
    p, q = (q, p) if q_flag and not p_flag else (p, q)
    points = promote_to_float32(xp.concat([s.values.reshape(s.size, s.dimensions) for s in (p, q)]))
    weights = xp.concat([_compute_masses(p, 1.0), _compute_masses(q, -1.0)])
    if bandwidth is None or isinstance(bandwidth, float):
        bandwidth = points.new_full((), min(max(bandwidth or 1.0, 1e-37), 1e38))
    tensors = points, weights, promote_to_float32(bandwidth)
    flags = backend.get_gradient_flags(*tensors)
    force_count = len(points) if (p_flag and q_flag) or flags[1] or flags[2] else p.size * flags[0]
    value, *gradients = _COMPUTE_NORM(tensors, kernel_name, force_count)
    return cast_like(backend.attach_backward(value, _create_backward(flags), tensors, gradients), p.values)


def _compute_masses(sample: Samples, sign: float) -> Array:
    xp = get_namespace(sample.values)
    if sample.weights is None:
        return sample.values.new_full((sample.size,), sign / sample.size, dtype=xp.float64)
    weights = xp.astype(sample.weights, xp.float64)
    return weights * (sign / weights.sum())


def _create_backward(flags: tuple[bool, ...]) -> Callable[..., list[Array | None]]:
    return lambda cotangent, *gradients: [
        gradient * cotangent if flag else None for gradient, flag in zip(gradients, flags, strict=True)
    ]
