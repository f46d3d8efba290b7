"""The distinct values of a column of 64-bit keys, by a hash table with linear probing."""

import numpy as np

from howfar.runtime.jit import kernel

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(32)


@kernel
def fill_codes(keys: np.ndarray, slots: np.ndarray, codes: np.ndarray, first_indices: np.ndarray) -> int:
    """Number the distinct `keys` in order of appearance, and return their count.

    Sets `codes` for each key and `first_indices` for each code. `slots` is zeroed, and its length is a
    power of 2 that exceeds that of `keys`.
    """
    mask, count = np.uint64(len(slots) - 1), 0
    for index in range(len(keys)):
        bits = np.uint64(keys[index])
        # Round floats differ only in their highest bits.
        bits = (bits ^ bits >> _SHIFT) * _MULTIPLIER
        slot = (bits ^ bits >> _SHIFT) & mask
        while slots[slot] and keys[first_indices[slots[slot] - 1]] != keys[index]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            first_indices[count] = index
            count += 1
            slots[slot] = count
        codes[index] = slots[slot] - 1
    return count
