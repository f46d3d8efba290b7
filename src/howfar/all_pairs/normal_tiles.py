"""Tiles of the KL divergence between two batches of univariate normals."""

from typing import Any

import numpy as np

from howfar.all_pairs.kernels.normal_tiles import fill_normal_kl
from howfar.all_pairs.vector_tiles import MAX_RELATIVE_ERROR
from howfar.backends.arrays import has_any_tensor
from howfar.distributions.dispatch import register_formula
from howfar.distributions.families.normal import Normal

_CANCELLATION_THRESHOLD = 8 * 2.0**-53 / MAX_RELATIVE_ERROR


@register_formula("all_pairs", Normal, Normal)
@np.errstate(all="ignore")
def _create_tile_function(p: Normal, q: Normal, measure: str, **options: Any) -> Any:
    if measure != "kl" or has_any_tensor(p.mean, p.sd, q.mean, q.sd):
        return NotImplemented
    p_rows, q_rows = (np.array(np.broadcast_arrays(own.mean, own.sd, own.sd), np.float64) for own in (p, q))
    p_rows[2], q_rows[2], q_rows[1] = np.log(p_rows[1]), np.log(q_rows[1]), 1 / q_rows[1]

    def compute_tile(rows: slice, columns: slice) -> np.ndarray:
        p_tile, q_tile = p_rows[:, rows].copy(), q_rows[:, columns].copy()
        out = np.empty((p_tile.shape[1], q_tile.shape[1]))
        fill_normal_kl(p_tile, q_tile, _CANCELLATION_THRESHOLD, out)
        return out

    return compute_tile
