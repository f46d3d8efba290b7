"""Quantile binning into at most 255 bins, which makes models invariant to units and robust to outliers."""

import numpy as np

from howfar.inference.models.kernels.binning import BIN_COUNT, fill_bin_codes, fill_edge_counts

# Bins are narrower in both tails, where a few rows can account for the entire difference.
_QUANTILES = (1 - np.cos(np.pi * np.arange(1, BIN_COUNT - 1) / (BIN_COUNT - 1))) / 2
_MIN_KERNEL_ROW_COUNT = 2000


def compute_bin_edges(column: np.ndarray, split_at_gaps: bool = False) -> np.ndarray:
    """Return 255 edges, midway between adjacent values and padded with inf.

    With few distinct values, each has its own bin. With `split_at_gaps`, the edges depend on more than
    rank: a bin that consists mostly of one gap between values is split there.
    """
    return compute_sorted_bin_edges(np.sort(column), split_at_gaps)


def compute_sorted_bin_edges(sorted_values: np.ndarray, split_at_gaps: bool = False) -> np.ndarray:
    """Return `compute_bin_edges` of a column that is already sorted."""
    values = sorted_values[: np.searchsorted(sorted_values, np.nan)]
    bin_ends = np.flatnonzero(values[1:] != values[:-1])
    if len(bin_ends) > len(_QUANTILES):
        next_ends = np.searchsorted(bin_ends, _QUANTILES * (len(values) - 1))
        selected = np.unique(np.minimum(next_ends, len(bin_ends) - 1))
        if split_at_gaps:
            selected = _move_edges_to_gaps(selected, values[bin_ends + 1] / 2 - values[bin_ends] / 2)
        bin_ends = bin_ends[selected]
    below, above = values[bin_ends], values[bin_ends + 1]
    with np.errstate(invalid="ignore", under="ignore"):
        midpoints = below / 2 + above / 2
    edges = np.full(BIN_COUNT - 1, np.inf)
    edges[: len(midpoints)] = np.where((below <= midpoints) & (midpoints < above), midpoints, below)
    return edges


def _move_edges_to_gaps(selected: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Move each index in `selected` to a gap that spans more than half of its bin, if there is one."""
    bin_widths = np.repeat(np.add.reduceat(gaps, selected), np.diff(selected, append=len(gaps)))
    dominant = selected[0] + np.flatnonzero(gaps[selected[0] :] > bin_widths / 2)
    moved = selected.copy()
    moved[np.searchsorted(selected, dominant, side="right") - 1] = dominant
    return moved


def count_edges_below(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `edges.searchsorted(values)` for `values` without NaN, several times as fast."""
    is_exact = edges.dtype.kind == "f" or (np.abs(edges.astype(np.float64)) < 2**53).all()
    if len(values) < _MIN_KERNEL_ROW_COUNT or not is_exact:
        return edges.searchsorted(values)
    depth, counts = len(edges).bit_length(), np.empty(len(values), np.intp)
    padded = np.full(2**depth - 1, np.inf)
    padded[: len(edges)] = edges
    floats = np.ascontiguousarray(values, np.float64).view()
    # Numba would compile a second version of the kernel for writable arrays.
    floats.flags.writeable = False
    fill_edge_counts(floats, padded, depth, counts)
    return counts


def compute_bin_codes(column: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bin of each value as uint8, from 1; 0 for a missing value."""
    codes = np.empty(len(column), np.uint8)
    fill_bin_codes(np.require(column, np.float64, ["C", "W"]), edges, codes)
    return codes
