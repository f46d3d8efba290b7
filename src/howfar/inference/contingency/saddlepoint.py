"""The permutation p-value of a sum over the rows of one sample, by a saddlepoint approximation."""

import math

import numpy as np

# Below this z-score the normal approximation is as accurate, and the saddlepoint formula cancels.
_SADDLEPOINT_Z_THRESHOLD = 1.0


def compute_sum_p_value(
    values: np.ndarray, pooled_counts: np.ndarray, sample_counts: np.ndarray, step_fraction: float = 1.0
) -> float:
    """Return the two-sided p-value of `values @ sample_counts`, by Skovgaard's double saddlepoint.

    `pooled_counts[i]` rows have the value `values[i]`, and `sample_counts[i]` of them are in the sample.
    `step_fraction` scales the continuity correction, which a sum of continuous values hardly needs.
    """
    row_count, sample_size = pooled_counts.sum(), sample_counts.sum()
    values = values - values @ pooled_counts / row_count
    square_sum = values**2 @ pooled_counts
    if square_sum < 1e-18 * row_count:
        return 1.0
    values = values / math.sqrt(square_sum / row_count) * np.sign(values @ sample_counts)
    # The continuity correction, half a typical step, also keeps the total below its maximum.
    total = values @ sample_counts - step_fraction * np.abs(values) ** 3 @ pooled_counts / row_count / 2
    z_score = total / math.sqrt(sample_size * (row_count - sample_size) / (row_count - 1))
    if z_score > _SADDLEPOINT_Z_THRESHOLD:
        is_occupied = pooled_counts > 0
        z_score = _compute_z_score(values[is_occupied], pooled_counts[is_occupied], sample_size, total)
    return min(1.0, math.erfc(z_score / math.sqrt(2)))


def _compute_z_score(values: np.ndarray, counts: np.ndarray, sample_size: int, total: float) -> float:
    """Fit an exponential tilt of the inclusion odds whose expectations are `sample_size` and `total`."""
    row_count = counts.sum()
    design, target = np.array([np.ones(len(values)), values]), np.array([sample_size, total])

    def compute_loss(tilt: np.ndarray) -> float:
        return np.logaddexp(0, tilt @ design) @ counts - tilt @ target

    tilt = np.array([math.log(sample_size / (row_count - sample_size)), 0.0])
    initial_loss = loss = compute_loss(tilt)
    for _ in range(100):
        probabilities = np.exp(-np.logaddexp(0, -tilt @ design))
        hessian = design * (counts * probabilities * (1 - probabilities)) @ design.T
        gradient = design @ (counts * probabilities) - target
        step = np.linalg.lstsq(hessian, gradient)[0]
        if step @ gradient < 1e-9 * (1 + initial_loss - loss):
            break
        while (next_loss := compute_loss(tilt - step)) > loss:
            step /= 2
        tilt, loss = tilt - step, next_loss
    root = math.sqrt(2 * (initial_loss - loss))
    null_variance = sample_size * (row_count - sample_size) / row_count
    wald = tilt[1] * math.sqrt(max(np.linalg.det(hessian), 0) / null_variance)
    return root + math.log(wald / root) / root if wald > 0 else root
