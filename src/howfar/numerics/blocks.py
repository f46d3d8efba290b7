"""Evaluation of elementwise NumPy code in blocks that fit the CPU cache, on the thread pool."""

from collections.abc import Callable, Sequence

import numpy as np

from howfar.backends.arrays import Array
from howfar.runtime.threads import map_blocks

BLOCK_SIZE = 2**14
_NS_PER_ELEMENT = 10.0


def evaluate_in_blocks(function: Callable[..., Array], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the elementwise `function(*arrays)` of arrays that have one shape."""
    flat_arrays, out = [array.reshape(-1) for array in arrays], np.empty(arrays[0].size)

    @np.errstate(all="ignore")
    def fill_blocks(first: int, last: int) -> None:
        for start in range(first * BLOCK_SIZE, last * BLOCK_SIZE, BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            out[block] = function(*(array[block] for array in flat_arrays))

    map_blocks(fill_blocks, -(-out.size // BLOCK_SIZE), BLOCK_SIZE * _NS_PER_ELEMENT)
    return out.reshape(arrays[0].shape)
