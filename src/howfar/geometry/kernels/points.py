"""Single passes over a point cloud, for which NumPy would need several calls."""

import numpy as np

from howfar.numerics.elementary import bitcast_to_int
from howfar.runtime.jit import kernel

_ODD_MULTIPLIER = 0x1E3779B97F4A7C15


@kernel
def fill_point_hashes(points: np.ndarray, hashes: np.ndarray) -> None:
    """Hash each row of `points`, so that equal points have equal `hashes`."""
    for i in range(len(hashes)):
        state = 0
        for k in range(points.shape[1]):
            # Adding 0 turns −0.0 into 0.0.
            bits = bitcast_to_int(points[i, k] + 0.0)
            state = (state + (bits ^ (bits >> 31))) * _ODD_MULTIPLIER
        hashes[i] = state


@kernel
def extend_bounds(points: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> None:
    """Extend the bounding box from `lows` to `highs` until it contains `points`."""
    for i in range(len(points)):
        for k in range(len(lows)):
            value = points[i, k]
            lows[k] = value if value < lows[k] else lows[k]
            highs[k] = value if value > highs[k] else highs[k]
