"""Software prefetching, for kernels that alternate between reading memory and computing."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from howfar.runtime.jit import intrinsic, jitable

_CACHE_LINE_BYTES = 64


@intrinsic(fallback=lambda address: None)
def _prefetch_address(context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = context.get_value_type(types.voidptr), ir.IntType(32)
        prefetch = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        )
        # The flags mean: for reading, into every cache level, as data.
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.intp), generate_code


@jitable
def prefetch_elements(rows: np.ndarray, row_index: int, offset: int, count: int) -> None:
    """Prefetch `count` elements, starting `offset` elements into a row. They may be out of bounds."""
    address = np.intp(rows.ctypes.data) + row_index * rows.strides[0] + offset * rows.itemsize
    for byte_offset in range(0, count * rows.itemsize, _CACHE_LINE_BYTES):
        _prefetch_address(address + byte_offset)
