"""`fill_contrasts` as a Triton kernel. The same seeds give the same permutations."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["row_count", "permutation_count", "earlier_count", "through_count"])
def _fill_contrasts(
    seeds: tl.tensor,
    output: tl.tensor,
    row_count: int,
    permutation_count: int,
    earlier_count: int,
    through_count: int,
    target_value: float,
    later_value: float,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), permutation_count - 1)
    first = tl.load(seeds + columns).to(tl.uint64, bitcast=True)
    second = tl.load(seeds + permutation_count + columns).to(tl.uint64, bitcast=True)
    before = tl.zeros([BLOCK], tl.int32) + earlier_count
    through = tl.zeros([BLOCK], tl.int32) + through_count
    output += columns
    for row in tl.range(row_count, loop_unroll_factor=8):
        uniform = (((first + second) >> 12) | (0x3FF << 52)).to(tl.float64, bitcast=True) - 1.0
        slot = (uniform * (row_count - row)).to(tl.int32)
        first ^= first << 23
        first, second = second, first ^ second ^ (first >> 18) ^ (second >> 5)
        is_before, is_through = slot < before, slot < through
        before, through = before - is_before.to(tl.int32), through - is_through.to(tl.int32)
        tl.store(output, tl.where(is_before, 0.0, tl.where(is_through, target_value, later_value)))
        output += permutation_count


def generate_contrasts(
    seeds: torch.Tensor, row_count: int, slot_counts: tuple[int, int], values: tuple[float, float]
) -> torch.Tensor:
    """Return float32 contrasts with a column for each column of the int64 `seeds`."""
    output = seeds.new_empty((row_count, seeds.shape[1]), dtype=torch.float32)
    _fill_contrasts[(triton.cdiv(seeds.shape[1], 32),)](
        seeds.contiguous(), output, row_count, seeds.shape[1], *slot_counts, *values, 32, num_warps=1
    )
    return output
