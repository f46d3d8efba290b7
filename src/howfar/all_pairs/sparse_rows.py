"""The rows of a sparse matrix of counts, as a batch of distributions."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from howfar.all_pairs.kernels.factored_sums import densify_row_pairs
from howfar.backends.arrays import Array, validate_elements
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical

_ELEMENT_BATCH_SIZE = 1 << 19


class SparseRows(Distribution):
    """Each row of a CSR matrix, with probabilities proportional to its entries."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    @classmethod
    def from_sparse(cls, matrix: Any, name: str) -> Self:
        """Validate a SciPy sparse array, which errors call `name`, and convert it to CSR."""
        if matrix.ndim > 2 or matrix.dtype.kind not in "fiub":
            raise TypeError(
                f"{name} must be rows of real numbers; got {matrix.ndim}-D {matrix.dtype} values."
            )
        matrix = (matrix if matrix.ndim == 2 else matrix.reshape(1, -1)).tocsr()
        starts, weights = matrix.indptr, matrix.data[: matrix.nnz]
        if len(weights) and not (weights.min() >= 0 and weights.max() < np.inf):
            index = np.argmin((weights >= 0) & (weights < np.inf))
            element = f"{name}[{np.searchsorted(starts, index, 'right') - 1}, {matrix.indices[index]}]"
            validate_elements(False, weights[index], element, "weights must be finite and non-negative.")
        has_weight = starts[1:] > starts[:-1]
        has_weight[has_weight] = np.maximum.reduceat(weights, starts[:-1][has_weight]) > 0
        if not has_weight.all():
            raise ValueError(
                f"{name}[{np.argmin(has_weight)}, :] is all zeros, but at least one weight must be positive. "
                "Drop the empty rows first."
            )
        return cls(matrix)

    @classmethod
    def from_categorical(cls, batch: Any) -> Self:
        """Convert a `Categorical` with one batch axis."""
        from scipy.sparse import csr_array

        weights = batch.weights
        rows, outcomes = np.divmod(np.flatnonzero(weights != 0), batch.size)
        starts = np.searchsorted(rows, np.arange(len(weights) + 1))
        return cls(
            csr_array((weights[rows, outcomes].astype(np.float64), outcomes, starts), shape=weights.shape)
        )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.matrix.shape[:1]

    @property
    def size(self) -> int:
        """The number of outcomes."""
        return self.matrix.shape[1]

    def select(self, index: tuple[Any, ...]) -> Self:
        return type(self)(self.matrix[index[0]])

    def copy_canonical_matrix(self) -> Any:
        """Return a float64 copy with sorted indices, and without duplicates or explicit zeros."""
        matrix = self.matrix.astype(np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


def drop_empty_columns(p: Any, q: Any) -> tuple[Any, Any]:
    """Return two CSR matrices without the columns that are empty in both, if those are the majority."""
    if p.shape[1] <= 4 * (p.nnz + q.nnz):
        return p, q
    used_columns, indices = np.unique(np.concatenate([p.indices, q.indices]), return_inverse=True)
    return (
        type(p)((p.data, indices[: p.nnz], p.indptr), shape=(p.shape[0], len(used_columns))),
        type(q)((q.data, indices[p.nnz :], q.indptr), shape=(q.shape[0], len(used_columns))),
    )


def compute_sparse_entries(
    measure: Callable[..., Array], p: Any, q: Any, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return measure(p[rows[i]], q[columns[i]]) for canonical matrices, densifying each pair separately."""
    entry_counts = p.indptr[rows + 1] - p.indptr[rows] + q.indptr[columns + 1] - q.indptr[columns]
    # A pair's width, and therefore its rounding, must not depend on the other pairs.
    widths = 1 << np.frexp(entry_counts - 1)[1].astype(np.int64)
    out = np.empty(len(rows))
    p_arrays, q_arrays = (p.indptr, p.indices, p.data), (q.indptr, q.indices, q.data)
    for width in np.unique(widths):
        indices = np.flatnonzero(widths == width)
        for batch in np.array_split(
            indices, min(len(indices), 1 + len(indices) * width // _ELEMENT_BATCH_SIZE)
        ):
            pairs = np.zeros((2, len(batch), width))
            densify_row_pairs(p_arrays, rows[batch], q_arrays, columns[batch], pairs)
            out[batch] = measure(Categorical(pairs[0]), Categorical(pairs[1]))
    return out
