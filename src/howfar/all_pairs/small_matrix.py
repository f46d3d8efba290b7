"""The matrix of a `FactoredMeasure` between two small float arrays, without batches, tiles or threads."""

import functools
from typing import Any

import numpy as np

from howfar.all_pairs.kernels.factored_measures import FactoredMeasure
from howfar.all_pairs.kernels.factored_sums import create_feature_kernel, create_tiny_kernel
from howfar.all_pairs.vector_tiles import fill_with_kernel, select_tile_kernel
from howfar.distributions.categorical.weights import SUM_TOLERANCE

# A small matrix has at most this many terms, where a feature costs at least as much as 16 terms.
_MAX_SMALL_TERM_COUNT, _MIN_TERMS_PER_FEATURE = 1 << 19, 16
_MAX_TINY_TERM_COUNT = 4096


@functools.lru_cache(maxsize=64)
def _prepare_kernels(measure: FactoredMeasure, outcome_count: int) -> tuple[Any, Any, np.ndarray]:
    """Return both feature kernels, the kernel for a tiny matrix, and its constants."""
    count = measure.feature_count
    fill_p, fill_q = (
        create_feature_kernel(extract, count) for extract in (measure.extract_p, measure.extract_q)
    )
    fill_tile, threshold = select_tile_kernel(measure, outcome_count, True)
    fill_matrix = create_tiny_kernel(fill_p, fill_q, fill_tile, count)
    return (
        (fill_p, fill_q),
        fill_matrix,
        np.array([SUM_TOLERANCE, *measure.exponents, threshold, measure.constant]),
    )


def compute_small_matrix(
    measure: FactoredMeasure, p: Any, q: Any, has_zero_diagonal: bool
) -> np.ndarray | None:
    """Return the matrix for two small float arrays; None for other input, or if any entry cancels."""
    if not (
        type(p) is type(q) is np.ndarray and p.ndim == q.ndim == 2 and p.dtype.kind == q.dtype.kind == "f"
    ):
        return None
    (n, outcome_count), (m, q_outcome_count) = p.shape, q.shape
    term_count = n * m * outcome_count
    if outcome_count != q_outcome_count or not term_count:
        return None
    is_tiny = term_count <= _MAX_TINY_TERM_COUNT
    if not is_tiny and max(term_count, max(p.size, q.size) * _MIN_TERMS_PER_FEATURE) > _MAX_SMALL_TERM_COUNT:
        return None
    feature_kernels, fill_tiny_matrix, constants = _prepare_kernels(measure, outcome_count)
    p, q, out = p.astype(float, "C").ravel(), q.astype(float, "C").ravel(), np.empty((n, m))
    if is_tiny:
        return None if fill_tiny_matrix(p, q, constants, has_zero_diagonal, out) else out
    operands = []
    for rows, fill_features, exponent in zip((p, q), feature_kernels, measure.exponents, strict=True):
        features, row_sums = (
            np.empty((measure.feature_count, rows.size)),
            np.empty(rows.size // outcome_count),
        )
        starts = np.arange(0, rows.size + 1, outcome_count)
        fill_features(rows, starts, SUM_TOLERANCE, exponent, features, row_sums)
        operands.append((features, row_sums, 0))
    has_nan = fill_with_kernel(measure, operands[0], operands[1], outcome_count, out)
    if has_zero_diagonal and n > 1:
        out.ravel()[:: n + 1] = 0
        has_nan = bool(np.isnan(out).any())
    return None if has_nan else out
