"""The complete matrix of a measure between two batches."""

from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.all_pairs import tensors
from howfar.all_pairs.batches import compute_first_entry, read_batches
from howfar.all_pairs.configured_measure import ConfiguredMeasure, configure_measure
from howfar.all_pairs.device_matrix import compute_formula_matrix, compute_triton_matrix
from howfar.all_pairs.kernels.tiles import mirror_tile
from howfar.all_pairs.limits import validate_result_size
from howfar.all_pairs.small_matrix import compute_small_matrix
from howfar.all_pairs.sparse_rows import SparseRows
from howfar.all_pairs.stacking import DistributionList
from howfar.all_pairs.tiling import create_tile_plan, should_convert_to_sparse
from howfar.backends.arrays import Array, is_tensor, requires_gradient
from howfar.distributions.base import Distribution
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import limit_blas_threads, map_threads

# A tile defers up to this many cancelled entries, since each call that recomputes some has a fixed cost.
_MAX_DEFERRED_ENTRIES = 256


def pairwise(p: Any, q: Any = None, measure: str | Callable[..., Any] = "js", **options: Any) -> Array:
    """Compute the matrix whose entry [i, j] is `measure(p[i], q[j], **options)`.

    Parameters
    ----------
    p : array_like, frame, sparse array, distribution or list
        n distributions: the rows of an array or a frame, SciPy sparse rows of counts, a batch with
        one axis, or a list of distributions.
    q : the same types as `p`, optional
        m distributions. By default `p` is compared with itself.
    measure : str or callable, default "js"
        Any howfar measure of two distributions, or its name.
    **options
        The options of `measure`, such as `base` or `alpha`.

    Returns
    -------
    ndarray or tensor of shape (n, m)
        Each entry is within a relative 1e-10 of the value for that pair alone. Tensors give a
        tensor of their dtype, with reverse-mode and forward-mode derivatives.

    Raises
    ------
    ValueError
        If a distribution, the name of the measure or an option is invalid, or if the matrix would
        exceed two billion entries or 80% of memory. For larger inputs use `nearest`.
    TypeError
        If `measure` is not a howfar measure, or does not accept these options or distribution types.

    Examples
    --------
    >>> import howfar
    >>> howfar.pairwise([[1, 0], [0.5, 0.5], [0, 1]], measure="total_variation")
    array([[0. , 0.5, 1. ],
           [0.5, 0. , 0.5],
           [1. , 0.5, 0. ]])
    >>> pets = [{"cat": 1}, {"cat": 1, "dog": 3}]
    >>> howfar.pairwise(pets, [{"cat": 2, "dog": 2}], howfar.kl, base=2).round(3)
    array([[1.   ],
           [0.189]])
    """
    configured = configure_measure(measure, options)
    if configured.factored_measure:
        has_zero_diagonal = q is None and configured.has_zero_diagonal
        out = compute_small_matrix(configured.factored_measure, p, p if q is None else q, has_zero_diagonal)
        if out is not None:
            return out if configured.scale == 1 else configured.scale * out
    p_batch, q_batch = read_batches(*tensors.copy_to_host(p, q, requires_gradient), configured)
    (n,), (m,) = p_batch.batch_shape, q_batch.batch_shape
    advice = "To find the closest rows use nearest(p, q, k); otherwise pass a slice of p at a time."
    validate_result_size(n * m, f"The matrix would have {n:,} x {m:,} entries", advice)
    matrix = compute_triton_matrix(configured, p_batch, q_batch)
    if matrix is not None:
        return matrix
    first_entry = compute_first_entry(configured, p_batch, q_batch)
    if tensors.can_use_device_blocks(first_entry, p_batch) and not requires_gradient(first_entry):
        return compute_formula_matrix(configured, p_batch, q_batch)
    if is_tensor(first_entry):
        return tensors.compute_differentiable_matrix(configured, p_batch, q_batch)
    # Unlike a batch, a list may hold tensors in later members only.
    checked = tensors.add_gradient_check(configured) if isinstance(p_batch, DistributionList) else configured
    out = np.empty((n, m))
    try:
        if out.size:
            _fill_matrix(out, checked, p_batch, q_batch)
    except tensors.GradientRequiredError:
        return tensors.compute_differentiable_matrix(configured, p_batch, q_batch)
    return tensors.convert_like_inputs(out, p, q)


def _fill_matrix(out: np.ndarray, measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> None:
    operands = map(SparseRows.from_categorical, (p, q)) if should_convert_to_sparse(measure, p, q) else (p, q)
    plan = create_tile_plan(measure, *operands)
    is_symmetric = q is p and measure.is_symmetric
    has_zero_diagonal = q is p and measure.has_zero_diagonal
    (n, m), (height, width) = out.shape, plan.tile_shape
    # One tile covers all diagonal entries of its rows, so no two tiles write the same entry.
    width = max(width, height) if is_symmetric else width
    origins = [(row, column) for row in range(0, n, height) for column in range(row * is_symmetric, m, width)]
    deferred: dict[tuple[int, int], np.ndarray] = {}

    def recompute_entries(rows: np.ndarray, columns: np.ndarray) -> None:
        out[rows, columns] = values = measure.scale * plan.compute_entries(rows, columns)
        if is_symmetric:
            out[columns, rows] = values

    def process_tile(origin: tuple[int, int]) -> None:
        row, column = origin
        rows, columns = slice(row, min(row + height, n)), slice(column, min(column + width, m))
        target = out[rows, columns]
        tile = target if target.flags.c_contiguous else np.empty(target.shape)
        has_nan = plan.fill_tile(rows, columns, tile)
        if has_zero_diagonal:
            np.fill_diagonal(tile[max(column - row, 0) :, max(row - column, 0) :], 0.0)
        if tile is not target or measure.scale != 1:
            np.multiply(tile, measure.scale, out=target)
        if is_symmetric:
            mirror_tile(out, (rows.start, rows.stop), (columns.start, columns.stop))
        if has_nan:
            indices = np.add(np.divmod(np.flatnonzero(np.isnan(tile)), tile.shape[1]), [[row], [column]])
            indices = indices[:, indices[0] <= indices[1]] if is_symmetric else indices
            if indices.shape[1] > _MAX_DEFERRED_ENTRIES:
                recompute_entries(*indices)
            elif indices.size:
                deferred[origin] = indices
        advance(1)

    with track_progress("pairwise", len(origins)) as advance, limit_blas_threads():
        list(map_threads(process_tile, origins) if plan.is_parallel else map(process_tile, origins))
        if deferred:
            recompute_entries(*np.concatenate([deferred[origin] for origin in sorted(deferred)], axis=1))
