"""The KL divergence between all pairs of univariate normals, with one logarithm per distribution."""

import numpy as np

from howfar.numerics.elementary import where
from howfar.runtime.jit import kernel


@kernel
def fill_normal_kl(p: np.ndarray, q: np.ndarray, threshold: float, out: np.ndarray) -> None:
    """Fill `out` from the rows (mean, sd, ln sd) of `p` and (mean, 1/sd, ln sd) of `q`.

    An entry is NaN if it overflows, or is below `threshold` times the magnitude of its terms.
    """
    for i in range(p.shape[1]):
        mean, sd, log_sd = p[0, i], p[1, i], p[2, i]
        for j in range(q.shape[1]):
            squares = (sd * q[1, j]) ** 2 + ((mean - q[0, j]) * q[1, j]) ** 2
            value = 0.5 * (squares - 1) + (q[2, j] - log_sd)
            is_accurate = (value > threshold * (1 + abs(log_sd) + abs(q[2, j]))) & (value < np.inf)
            out[i, j] = where(is_accurate, value, np.nan)
