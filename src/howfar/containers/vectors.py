"""Access to a Polars column of float32 lists as NumPy matrices."""

from collections.abc import Iterator

import numpy as np
import polars as pl

_BLOCK_ELEMENT_COUNT = 2**19


def iterate_vector_blocks(vectors: pl.Series) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (row indices, matrix) for blocks of equally long lists. Null elements are NaN.

    Null lists are skipped.
    """
    widths = vectors.list.len().cast(pl.Int64).fill_null(-1).to_numpy()
    for width in np.unique(widths[widths >= 0]).tolist():
        indices, size = np.flatnonzero(widths == width), max(_BLOCK_ELEMENT_COUNT // max(width, 1), 1)
        for start in range(0, len(indices), size):
            rows = indices[start : start + size]
            is_range = rows[-1] - rows[0] == len(rows) - 1
            block = vectors.slice(int(rows[0]), len(rows)) if is_range else vectors.gather(rows)
            elements = block.explode().to_numpy() if width else np.empty(0, np.float32)
            yield rows, elements.reshape(len(rows), width)
