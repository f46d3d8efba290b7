"""Potentials and forces in float64, for nearly equal point clouds, where float32 sums cancel."""

import torch
import triton
import triton.language as tl

_HEIGHT, _WIDTH = 16, 128


@triton.jit(do_not_specialize=["point_count", "force_count", "dimension"])
def _sum_in_float64(
    is_required: tl.tensor,
    points: tl.tensor,
    weights: tl.tensor,
    decay: tl.tensor,
    potentials: tl.tensor,
    forces: tl.tensor,
    point_count: int,
    force_count: int,
    dimension: int,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    if tl.load(is_required):
        rows = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
        in_range = rows < point_count
        totals = tl.zeros([HEIGHT, WIDTH], tl.float64)
        for start in range(0, point_count, WIDTH):
            columns = start + tl.arange(0, WIDTH).to(tl.int64)
            weight = tl.load(weights + columns, columns < point_count, 0.0)[None, :]
            x = points + tl.minimum(rows, point_count - 1) * dimension
            y = points + tl.minimum(columns, point_count - 1) * dimension
            squares = tl.zeros([HEIGHT, WIDTH], tl.float64)
            for axis in range(dimension):
                difference = (
                    tl.load(y + axis).to(tl.float64)[None, :] - tl.load(x + axis).to(tl.float64)[:, None]
                )
                squares += difference * difference
            if decay is None:
                distance = tl.sqrt(squares)
                totals -= weight * distance
                factor = tl.where(squares > 0, weight / distance, 0.0)
            else:
                rate = tl.load(decay).to(tl.float64)
                exponent = rate * squares
                similarity = tl.exp(-exponent)
                # The weights sum to 0, so k - 1 serves as k, and keeps its digits at a large bandwidth.
                series = -exponent * (1 - exponent * 0.5 * (1 - exponent / 3 * (1 - exponent * 0.25)))
                totals += weight * tl.where(exponent < 1e-3, series, similarity - 1)
                factor = 2 * rate * weight * similarity
            if tl.program_id(0) * HEIGHT < force_count:
                for axis in range(dimension):
                    difference = (
                        tl.load(y + axis).to(tl.float64)[None, :] - tl.load(x + axis).to(tl.float64)[:, None]
                    )
                    target = forces + rows * dimension + axis
                    tl.store(
                        target,
                        tl.load(target, in_range & (start > 0), 0.0) + tl.sum(factor * difference, 1),
                        in_range,
                    )
                tl.debug_barrier()
        tl.store(potentials + rows, tl.sum(totals, 1), in_range)


def refine_potentials(
    is_required: torch.Tensor,
    points: torch.Tensor,
    weights: torch.Tensor,
    decay: torch.Tensor | None,
    potentials: torch.Tensor,
    forces: torch.Tensor,
    force_count: int,
) -> None:
    """Overwrite the float64 `potentials` and `forces` if `is_required`, which only the device reads."""
    _sum_in_float64[(triton.cdiv(len(points), _HEIGHT),)](
        *(is_required, points, weights, decay, potentials, forces),
        *(len(points), force_count, points.shape[1], _HEIGHT, _WIDTH),
    )
