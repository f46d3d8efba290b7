"""Squared Wasserstein-2 distances between all pairs of two sets of normals in few dimensions."""

import math

import numpy as np

from howfar.numerics.elementary import where
from howfar.runtime.intrinsics import allocate_on_stack
from howfar.runtime.jit import kernel

_LANE_COUNT = 64
# The sum of the column norms has an error of the order of the squared cosines between the columns.
_MAX_SQUARED_COSINE = 1e-16
_MAX_SWEEP_COUNT = 30


@kernel
def fill_squared_distances(
    p_means: np.ndarray,
    p_roots: np.ndarray,
    q_means: np.ndarray,
    q_roots: np.ndarray,
    cancellation_threshold: float,
    first: int,
    out: np.ndarray,
) -> None:
    """Write the flattened matrix of distances, from index `first`, to `out`.

    The means have shape (n, d), and the factors A and B of the covariances (n, d, d). One-sided Jacobi
    rotations give the singular values of BᵀA, for one pair in each SIMD lane. The result is NaN if it is
    below `cancellation_threshold` times the traces.
    """
    d = p_means.shape[1]
    columns = np.empty((d, d, _LANE_COUNT))
    x_squares, y_squares, products = (
        allocate_on_stack(_LANE_COUNT),
        allocate_on_stack(_LANE_COUNT),
        allocate_on_stack(_LANE_COUNT),
    )
    cosines, sines, scales = (
        allocate_on_stack(_LANE_COUNT),
        allocate_on_stack(_LANE_COUNT),
        allocate_on_stack(_LANE_COUNT),
    )
    for start in range(0, len(out), _LANE_COUNT):
        width = min(_LANE_COUNT, len(out) - start)
        for lane in range(width):
            p, q = divmod(first + start + lane, len(q_means))
            traces = squared_shift = 0.0
            for i in range(d):
                shift = p_means[p, i] - q_means[q, i]
                squared_shift += shift * shift
                for k in range(d):
                    traces += p_roots[p, i, k] * p_roots[p, i, k] + q_roots[q, i, k] * q_roots[q, i, k]
            scales[lane], out[start + lane] = traces, squared_shift
            for i in range(d):
                for j in range(d):
                    product = 0.0
                    for k in range(d):
                        product += q_roots[q, k, j] * p_roots[p, k, i]
                    # In this unit no square overflows.
                    columns[i, j, lane] = product / traces
        is_converged, sweep_count = False, 0
        while not is_converged and sweep_count < _MAX_SWEEP_COUNT:
            is_converged, sweep_count = True, sweep_count + 1
            for i in range(d):
                for j in range(i):
                    for lane in range(width):
                        x_squares[lane] = y_squares[lane] = products[lane] = 0.0
                    for k in range(d):
                        for lane in range(width):
                            x, y = columns[i, k, lane], columns[j, k, lane]
                            x_squares[lane] += x * x
                            y_squares[lane] += y * y
                            products[lane] += x * y
                    for lane in range(width):
                        x, y, product = x_squares[lane], y_squares[lane], products[lane]
                        is_oblique = product * product > _MAX_SQUARED_COSINE * x * y + 1e-100
                        is_converged &= not is_oblique
                        half = 0.5 * (y - x)
                        tangent = product / (
                            half + math.copysign(math.sqrt(half * half + product * product), half)
                        )
                        tangent = where(is_oblique, tangent, 0.0)
                        cosines[lane] = cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                        sines[lane] = cosine * tangent
                    for k in range(d):
                        for lane in range(width):
                            x, y = columns[i, k, lane], columns[j, k, lane]
                            columns[i, k, lane] = cosines[lane] * x - sines[lane] * y
                            columns[j, k, lane] = sines[lane] * x + cosines[lane] * y
        for lane in range(width):
            total = 0.0
            for i in range(d):
                square = 0.0
                for k in range(d):
                    square += columns[i, k, lane] * columns[i, k, lane]
                total += math.sqrt(square)
            traces = scales[lane]
            value = out[start + lane] + traces * (1.0 - 2.0 * total)
            out[start + lane] = where(
                is_converged & (value >= cancellation_threshold * traces), value, np.nan
            )
