"""Low-level operations that Numba has no public function for. For kernels only."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from howfar.runtime.jit import intrinsic


@intrinsic(fallback=lambda bits: (int(bits) & -int(bits)).bit_length() - 1)
def count_trailing_zeros(context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero integer."""
    return bits(bits), lambda context, builder, signature, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic(fallback=np.empty, prefer_literal=True)
def allocate_on_stack(context: Any, count: Any) -> Any:
    """Allocate a constant `count` of floats. They are aligned and unaliased, so registers can hold them."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # In the entry block the allocation happens once, even if the call is in a loop.
        with builder.goto_entry_block():
            pointer = builder.alloca(ir.DoubleType(), count.literal_value)
        pointer.align = 64
        return pointer

    return types.CPointer(types.float64)(count), generate_code
