"""Random assignment of rows to samples, vectorized over permutations."""

import numpy as np

from howfar.numerics.elementary import bitcast_to_float, where
from howfar.runtime.jit import kernel

_BITS_OF_ONE = 0x3FF << 52


@kernel
def fill_contrasts(
    states: np.ndarray,
    open_slots: np.ndarray,
    remaining_row_count: int,
    target_value: float,
    later_value: float,
    out: np.ndarray,
) -> None:
    """Assign the next rows, and write 0, `target_value` or `later_value` for each.

    The three values stand for an earlier sample, the target sample and a later sample. Each column of
    `out` is a permutation, with its own xorshift128+ generator in `states`. `open_slots` counts the
    unassigned slots before the target sample, and up to and including it. Both are updated in place.
    """
    first, second, before, through = states[0], states[1], open_slots[0], open_slots[1]
    for row in range(len(out)):
        values, slot_count = out[row], float(remaining_row_count - row)
        for j in range(len(values)):
            a, b = first[j], second[j]
            slot = (bitcast_to_float(np.int64((a + b) >> np.uint64(12)) | _BITS_OF_ONE) - 1.0) * slot_count
            a ^= a << np.uint64(23)
            first[j], second[j] = b, a ^ b ^ (a >> np.uint64(18)) ^ (b >> np.uint64(5))
            is_before, is_through = slot < before[j], slot < through[j]
            before[j] -= where(is_before, 1.0, 0.0)
            through[j] -= where(is_through, 1.0, 0.0)
            values[j] = where(is_before, 0.0, where(is_through, target_value, later_value))
