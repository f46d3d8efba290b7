"""Distances to the k-th nearest neighbor in the plane, in the maximum norm."""

import numpy as np

from howfar.runtime.jit import kernel


@kernel
def fill_neighbor_distances(
    x: np.ndarray, y: np.ndarray, start: int, nearest: np.ndarray, out: np.ndarray
) -> None:
    """Scan outward from the points from `start` on. `x` ascends; `nearest` is scratch space of size k."""
    last = len(nearest) - 1
    for index in range(start, start + len(out)):
        for rank in range(len(nearest)):
            nearest[rank] = np.inf
        radius, own_x, own_y = np.inf, x[index], y[index]
        for offset in range(1, len(x)):
            is_finished = True
            for other in (index - offset, index + offset):
                if other < 0 or other >= len(x) or abs(x[np.uint64(other)] - own_x) >= radius:
                    continue
                is_finished = False
                if abs(y[np.uint64(other)] - own_y) < radius:
                    distance, rank = max(abs(x[other] - own_x), abs(y[other] - own_y)), last
                    while rank and nearest[rank - 1] > distance:
                        nearest[rank] = nearest[rank - 1]
                        rank -= 1
                    nearest[rank] = distance
                    radius = nearest[last]
            if is_finished:
                break
        out[index - start] = radius
