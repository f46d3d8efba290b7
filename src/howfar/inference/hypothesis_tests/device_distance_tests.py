"""The permutation statistics of `energy_test` and `mmd_test` on the device of their tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_like,
    convert_to_float64,
    convert_to_tensors,
    detach,
    get_tensor_backend,
    is_on_accelerator,
    promote_to_float32,
)
from howfar.backends.deferred_checks import is_device_validation_enabled
from howfar.geometry.tensor_cloud import TensorCloud
from howfar.inference.resampling.device_contrasts import generate_device_contrasts
from howfar.inference.resampling.permutations import MIN_ROW_COUNT, PermutationBatch

MAX_DEVICE_CONTRAST_SIZE = 2**26
# Up to this many rows, ties between permutations matter, and float64 costs little.
_MAX_FLOAT64_ROW_COUNT = 1024


def convert_device_samples(samples: Iterable[Any]) -> list[Array] | None:
    """Return finite float tensors on an accelerator as matrices of one dtype; None for any other samples.

    The host path converts those, or names what is wrong with them.
    """
    samples = list(samples)
    if not all(is_on_accelerator(x) and x.ndim in (1, 2) and len(x) >= MIN_ROW_COUNT for x in samples):
        return None
    backend = get_tensor_backend(*samples)
    xp, matrices = backend.namespace, [detach(x if x.ndim == 2 else x[:, None]) for x in samples]
    # Samples of different precisions must be rounded alike, or the rounding would separate them.
    if len({(x.shape[1], x.dtype) for x in matrices}) > 1 or not matrices[0].shape[1]:
        return None
    if not xp.isdtype(matrices[0].dtype, "real floating"):
        return None
    matrices = list(map(promote_to_float32, convert_to_tensors(*matrices)))
    if is_device_validation_enabled() and not xp.stack([xp.isfinite(x).all() for x in matrices]).all():
        return None
    if sum(map(len, matrices)) > _MAX_FLOAT64_ROW_COUNT:
        return matrices
    return [xp.astype(x, backend.get_widest_float_dtype(x)) for x in matrices]


def compute_device_median_distance(points: Array) -> float:
    """Return the median non-zero distance between `points` (n, d)."""
    backend = get_tensor_backend(points)
    with backend.enter_device(points):
        is_present = backend.namespace.ones_like(points[:, 0], dtype=backend.namespace.bool)
        return float(TensorCloud(points).compute_median_distance(is_present))


def compute_device_statistics(
    points: Array, order: np.ndarray, bandwidth: float | None, batches: Iterable[PermutationBatch]
) -> np.ndarray:
    """Return cᵀKc for each permutation of `points[order]`. Univariate energy needs sorted rows."""
    backend, statistics = get_tensor_backend(points), []
    xp, is_univariate = backend.namespace, bandwidth is None and points.shape[1] == 1
    with backend.enter_device(points):
        cloud = TensorCloud(points[xp.asarray(order, **backend.get_device_options(points))])
        decay_rate = None if bandwidth is None else cloud.compute_decay_rate(convert_like(bandwidth, points))
        for batch in batches:
            total = 0.0
            for index in batch.contrast_indices:
                contrasts = generate_device_contrasts(batch, index, points)
                if is_univariate:
                    spacings = cloud.points[1:] - cloud.points[:-1]
                    total = total + (spacings * contrasts[:-1].cumsum(0) ** 2).sum(0)
                else:
                    total = total + cloud.compute_quadratic_forms(decay_rate, contrasts)
            statistics.append(total)
    return convert_to_float64(xp.concat(statistics))
