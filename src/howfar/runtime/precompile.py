"""A worker that compiles each "module:function:signature" of its command line into the kernel cache.

It then compiles each pickled ("module:function", Numba types) that its parent writes to its standard input.
"""

import contextlib
import gc
import importlib
import pickle
import sys
from typing import Any

import numba
import numpy as np


def parse_signature(signature: str, dispatcher: Any) -> tuple[Any, ...]:
    """Return the Numba types of the arguments of `dispatcher`.

    "uint8[2] float64" is a C-ordered matrix and a scalar. "Pair(int32[1],int64)" is a named tuple that
    the kernel's module defines.
    """

    def create_example(field: str) -> Any:
        if field.endswith(")"):
            class_name, _, members = field[:-1].partition("(")
            return dispatcher.py_func.__globals__[class_name](*map(create_example, members.split(",")))
        dtype, _, ndim = field.rstrip("]").partition("[")
        return np.zeros((2,) * int(ndim or 0), dtype)[()]

    return tuple(numba.typeof(create_example(field)) for field in signature.split())


def import_kernel(name: str) -> Any:
    """Return the kernel "module:function"."""
    module, function = name.split(":")
    return getattr(importlib.import_module(module), function)


if __name__ == "__main__":
    # Collection takes a fifth of the time of a compilation, and this process lasts only seconds.
    gc.disable()
    for task in sys.argv[1:]:
        kernel_name, _, kernel_signature = task.rpartition(":")
        kernel = import_kernel(kernel_name)
        kernel.compile(parse_signature(kernel_signature, kernel))
    with contextlib.suppress(EOFError):
        while True:
            kernel_name, argument_types = pickle.load(sys.stdin.buffer)
            import_kernel(kernel_name).compile(argument_types)
