"""The CDF and quantiles of a distribution that is divided into cells from left to right.

A cell ends at anchor + end_offset. If its row is −1, it is a point mass there. Otherwise it covers the
offsets side × exp(side × s) for s from start to stop, and its row of `series` holds the Chebyshev
coefficients of the mass up to s.
"""

from typing import NamedTuple

import numpy as np

from howfar.runtime.jit import jitable, kernel


class PiecewiseCdf(NamedTuple):
    anchor: np.ndarray
    end_offset: np.ndarray
    row: np.ndarray
    below: np.ndarray
    """The mass before each cell, and then 1."""
    side: np.ndarray
    """This field and the following have one entry for each row."""
    start: np.ndarray
    stop: np.ndarray
    series: np.ndarray


@jitable
def _evaluate_series(series: np.ndarray, row: int, x: float) -> tuple[float, float]:
    value = last_value = derivative = last_derivative = 0.0
    for k in range(series.shape[1] - 1, 0, -1):
        derivative, last_derivative = (2 * value - last_derivative) + 2 * x * derivative, derivative
        value, last_value = (series[row, k] - last_value) + 2 * x * value, value
    return series[row, 0] + x * value - last_value, value + x * derivative - last_derivative


@kernel
def evaluate_cdf(
    cells: PiecewiseCdf, origin: float, x: np.ndarray, middle: np.ndarray, out: np.ndarray
) -> None:
    """Write the CDF at origin + x. Each row of `x` (m, n) lies in the cell of its `middle` (m,)."""
    for i in range(len(x)):
        low, high = 0, len(cells.anchor)
        while low < high:
            cell = (low + high) // 2
            is_past = (origin - cells.anchor[cell]) + middle[i] >= cells.end_offset[cell]
            low, high = (cell + 1, high) if is_past else (low, cell)
        row = cells.row[low] if low < len(cells.row) else -1
        for j in range(x.shape[1]):
            out[i, j] = cells.below[low]
            if row >= 0:
                side = cells.side[row]
                s = side * np.log(max(side * ((origin - cells.anchor[low]) + x[i, j]), 0.0))
                argument = 2 * (s - cells.start[row]) / (cells.stop[row] - cells.start[row]) - 1
                if argument > -1:
                    out[i, j] += _evaluate_series(cells.series, row, min(argument, 1.0))[0]


@kernel
def compute_quantiles(
    cells: PiecewiseCdf, cell_indices: np.ndarray, levels: np.ndarray, out: np.ndarray
) -> None:
    """Write the quantile of each of `levels` (m, n), as an offset from the anchor of its row's cell."""
    x, last_row = 0.0, -1
    for i in range(len(levels)):
        cell = cell_indices[i]
        row = cells.row[cell]
        for j in range(levels.shape[1]):
            if row < 0:
                out[i, j] = cells.end_offset[cell]
                continue
            # Newton's method from the previous solution, safeguarded by bisection.
            target, low, high = levels[i, j] - cells.below[cell], -1.0, 1.0
            x, last_row = x if row == last_row else 0.0, row
            for _ in range(60):
                value, derivative = _evaluate_series(cells.series, row, x)
                low, high = (x, high) if value < target else (low, x)
                step = (target - value) / derivative
                if abs(step) < 1e-8:
                    x = min(max(x + step, -1.0), 1.0)
                    break
                x = x + step if low < x + step < high else 0.5 * (low + high)
                if high - low < 1e-15:
                    break
            s = cells.start[row] + 0.5 * (x + 1) * (cells.stop[row] - cells.start[row])
            out[i, j] = cells.side[row] * np.exp(cells.side[row] * s)
