"""The 2 × k contingency table of two samples over common bins, or a batch of them for many pairs of samples.

In a batch, every array has one more last axis, with an entry per pair, and a bin may be empty in some pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from howfar.inference.contingency.kernels.count_tables import fill_deviances

SampleSizes = tuple[Any, Any]
"""The row counts of two samples."""


class ContingencyTable(NamedTuple):
    """The row count of each sample in each bin, as float64 arrays of shape (bin,) or (bin, pair)."""

    a: np.ndarray
    b: np.ndarray

    @property
    def sizes(self) -> SampleSizes:
        if self.a.ndim == 1:
            return float(self.a.sum()), float(self.b.sum())
        return self.a.sum(axis=0), self.b.sum(axis=0)

    @property
    def pooled_counts(self) -> np.ndarray:
        return self.a + self.b

    @property
    def bin_count(self) -> int:
        return len(self.a)

    @property
    def effective_size(self) -> Any:
        """nm / (n + m): the variance of a difference in proportions is inversely proportional to it."""
        size_a, size_b = self.sizes
        return size_a * size_b / (size_a + size_b)

    def select_bins(self, indices: np.ndarray) -> "ContingencyTable":
        """Select by indices or by a mask. In a batch, a mask (bin, pair) empties the other bins."""
        if indices.ndim == 1:
            return ContingencyTable(self.a[indices], self.b[indices])
        rows = np.flatnonzero(indices.any(axis=1))
        return ContingencyTable(self.a[rows] * indices[rows], self.b[rows] * indices[rows])

    def select_pairs(self, mask: np.ndarray) -> "ContingencyTable":
        return ContingencyTable(self.a[:, mask], self.b[:, mask]) if self.bin_count else self

    def get_pair(self, index: int) -> "ContingencyTable":
        """Return the non-empty bins of one pair of a batch."""
        if not self.bin_count:
            return NO_BINS
        table = ContingencyTable(self.a[:, index], self.b[:, index])
        return table.select_bins(table.pooled_counts > 0)

    def merge_bins(self, is_start: np.ndarray) -> "ContingencyTable":
        """Sum runs of adjacent bins; `is_start` marks the first bin of each run."""
        indices = np.flatnonzero(is_start)
        return ContingencyTable(np.add.reduceat(self.a, indices), np.add.reduceat(self.b, indices))

    def append_bin(self, a: Any, b: Any) -> "ContingencyTable":
        """Append a bin with these counts, unless it is empty."""
        counts = np.array([[a], [b]], np.float64)
        return self.append_bins(ContingencyTable(*counts)) if np.count_nonzero(counts) else self

    def append_bins(self, other: "ContingencyTable") -> "ContingencyTable":
        if not (self.bin_count and other.bin_count):
            return other if other.bin_count else self
        return ContingencyTable(np.concatenate([self.a, other.a]), np.concatenate([self.b, other.b]))

    def compute_deviance_terms(self, sizes: SampleSizes) -> np.ndarray:
        """Return each bin's term of the G statistic. This is no batch, but `sizes` may vary by bin."""
        return _compute_deviance_terms(*self, *sizes, has_complements=False)[0]

    def compute_deviances(self, sizes: SampleSizes) -> np.ndarray:
        """Return the G statistic of each bin against all other rows of samples with these `sizes`."""
        own, complements = _compute_deviance_terms(*self, *sizes, has_complements=True)
        return own + complements

    def find_deviant_bins(self, sizes: SampleSizes, is_tested: np.ndarray, threshold: Any) -> np.ndarray:
        """Mark the bins in `is_tested` whose `compute_deviances` exceed `threshold`."""
        is_deviant = np.zeros_like(is_tested)
        if is_tested.any():
            a, b, size_a, size_b, threshold = (
                array[is_tested] for array in np.broadcast_arrays(*self, *sizes, threshold)
            )
            is_deviant[is_tested] = ContingencyTable(a, b).compute_deviances((size_a, size_b)) > threshold
        return is_deviant


def _compute_deviance_terms(
    a: np.ndarray, b: np.ndarray, size_a: Any, size_b: Any, has_complements: bool
) -> np.ndarray:
    """Return a row of the bins' terms and, if `has_complements`, a row of those of their complements."""
    arrays = np.empty((5, 1 + has_complements, len(a)))
    arrays[0, 0], arrays[1, 0], arrays[2], arrays[3] = a, b, size_a, size_b
    if has_complements:
        arrays[:2, 1] = arrays[2:4, 0] - arrays[:2, 0]
    fill_deviances(*arrays.reshape(5, -1))
    return arrays[4]


NO_BINS = ContingencyTable(np.empty(0), np.empty(0))
