"""Elementary functions and tile operations that the Triton kernels share."""

import math
import os

import triton
import triton.language as tl
from triton.language.extra import libdevice

INF = tl.constexpr(math.inf)
LN2 = tl.constexpr(math.log(2))
LOG2E = tl.constexpr(1 / math.log(2))
# The interpreter has no libdevice, and no bfloat16 arithmetic.
IS_INTERPRETED = tl.constexpr(os.environ.get("TRITON_INTERPRET") == "1")


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    """Return e^x in one hardware instruction; subnormal results flush to 0."""
    return tl.exp2(x * LOG2E)


@triton.jit
def log2(x: tl.tensor) -> tl.tensor:
    """Return log2(x) of a normal float32 in one hardware instruction, with an error of about 2^-22."""
    return tl.log2(x) if IS_INTERPRETED else libdevice.fast_log2f(x)


@triton.jit
def compute_exp_remainder(x: tl.tensor) -> tl.tensor:
    """Return e^-x - 1 + x to float32 precision, for |x| <= 0.25."""
    return x * x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720)))))


@triton.jit
def compute_exp_complement(x: tl.tensor) -> tl.tensor:
    """Return 1 - e^-x without cancellation, for x >= 0."""
    return tl.where(x < 0.25, x - compute_exp_remainder(x), 1 - exp(-x))


@triton.jit
def find_first(mask: tl.tensor, indices: tl.tensor) -> tl.tensor:
    """Return the least of the `indices` where `mask` holds, or -1."""
    first = tl.min(tl.where(mask, indices, 2**31 - 1))
    return tl.where(first < 2**31 - 1, first, -1)
