"""Applies a formula to floats, broadcast arrays or tensors without compiling it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from howfar.backends.arrays import Array, has_any_tensor
from howfar.numerics.blocks import BLOCK_SIZE, evaluate_in_blocks
from howfar.numerics.elementwise import Elementwise, evaluate_on_tensors


class ArrayFormula(Elementwise):
    """An `Elementwise` that runs as NumPy operations, for a formula that does not justify a kernel."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.formula = function

    def __call__(self, *operands: Array, options: tuple[float, ...] = ()) -> Array:
        if has_any_tensor(*operands):
            formula = partial(self._evaluate_formula, options)
            return evaluate_on_tensors(formula, partial(self, options=options), *operands)
        # Python floats would raise on overflow and on division by zero.
        arrays = np.broadcast_arrays(*(np.atleast_1d(np.asarray(x, np.float64)) for x in operands))
        if arrays[0].size > BLOCK_SIZE:
            return evaluate_in_blocks(lambda *blocks: self.formula(*blocks, *options), arrays)
        with np.errstate(all="ignore"):
            values = self.formula(*arrays, *options)
        return values if any(map(np.ndim, operands)) else values.item()
