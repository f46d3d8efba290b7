"""`sinkhorn` on the device of its tensors, in memory linear in the number of points."""

import math
from collections.abc import Callable
from typing import Any

from howfar.backends.arrays import (
    Array,
    cast_like,
    convert_to_tensors,
    get_namespace,
    get_tensor_backend,
    is_on_accelerator,
    is_tensor,
    is_traced,
    promote_to_float32,
)
from howfar.backends.compilation import is_compiling
from howfar.backends.deferred_checks import read_checks
from howfar.containers.observations import convert_to_observations
from howfar.distributions.samples import Samples, align_sample_columns
from howfar.numerics.shapes import broadcast_shapes
from howfar.optimal_transport.newton import NotConvergedError
from howfar.optimal_transport.streamed_quantities import StreamedSolution


def _get_arrays(value: Samples | Array) -> tuple[Array, Array | None]:
    """Return the points (..., n, d), and any weights (..., n)."""
    if not isinstance(value, Samples):
        return value, None
    return value.values if value.dimensions > 1 else value.values[..., None], value.weights


def solve_on_device(
    x: Samples | Array,
    y: Samples | Array,
    reg: Any,
    tolerance: float | None,
    max_iterations: int,
    max_host_pair_count: float,
) -> Callable[[str], Array] | None:
    """Return the function that computes the quantities by name, or None to leave them to the host.

    The host takes NumPy arrays, small problems on the CPU, the transformations of torch.func, arguments
    whose error it will name, and small problems on which L-BFGS fails, since Newton's method is more robust.
    """
    if isinstance(x, Samples) and isinstance(y, Samples):
        y = align_sample_columns(x, y)
    (x_points, a), (y_points, b) = _get_arrays(x), _get_arrays(y)
    tensors = [array for array in (x_points, y_points, a, b) if is_tensor(array)]
    if not tensors or x_points.shape[-1] != y_points.shape[-1] or 0 in (*x_points.shape, *y_points.shape):
        return None
    backend, fits_host = (
        get_tensor_backend(*tensors),
        x_points.shape[-2] * y_points.shape[-2] <= max_host_pair_count,
    )
    shapes = [x_points.shape[:-2], y_points.shape[:-2], *(w.shape[:-1] for w in (a, b) if w is not None)]
    batch_shape = broadcast_shapes(*shapes)
    stays_on_host = fits_host and not (is_compiling() or any(map(is_on_accelerator, tensors)))
    if stays_on_host or batch_shape is None or not backend.can_attach_backward(*tensors):
        return None

    x_points = x_points if isinstance(x, Samples) else convert_to_observations(x_points, "x")
    y_points = y_points if isinstance(y, Samples) else convert_to_observations(y_points, "y")
    read_checks()
    like = convert_to_tensors(*tensors, *filter(is_tensor, [reg]))[0]
    arrays = convert_to_tensors(
        promote_to_float32(like), x_points, y_points, *(1.0 if w is None else w for w in (a, b)), reg
    )[1:]
    (n, d), m, xp = x_points.shape[-2:], y_points.shape[-2], get_namespace(like)
    flattened = [
        xp.broadcast_to(array, (*batch_shape, *shape)).reshape(math.prod(batch_shape), *shape)
        for array, shape in zip(arrays, [(n, d), (m, d), (n,), (m,), (1,)], strict=True)
    ]
    solution = StreamedSolution(flattened, tolerance, max_iterations)
    if not (is_traced(solution.is_solved) or solution.is_solved):
        if fits_host:
            return None
        raise NotConvergedError(
            f"sinkhorn did not converge in max_iterations={max_iterations}, "
            "or reg is too small for the dtype. Increase max_iterations, reg or tolerance."
        )

    def compute_quantity(name: str) -> Array:
        if name == "iterations":
            counts = solution.pass_counts.reshape(batch_shape)
            return counts if batch_shape or is_traced(counts) else int(counts)
        value = solution.compute_quantity(name)
        return cast_like(value.reshape((*batch_shape, *value.shape[1:])), like)

    return compute_quantity
