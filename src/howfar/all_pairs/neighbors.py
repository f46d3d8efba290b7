"""The nearest members of one batch to each member of another, without storing the matrix."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.all_pairs.batches import compute_first_entry, read_batches
from howfar.all_pairs.configured_measure import ConfiguredMeasure, configure_measure
from howfar.all_pairs.device_matrix import can_use_triton_matrix, search_on_device
from howfar.all_pairs.duplicates import find_rows_to_keep
from howfar.all_pairs.kernels.tiles import Heaps
from howfar.all_pairs.limits import validate_result_size
from howfar.all_pairs.partition_search import SearchPartition, search_partition, split_range
from howfar.all_pairs.sparse_rows import SparseRows
from howfar.all_pairs.tensors import can_use_device_blocks, convert_like_inputs, copy_to_host
from howfar.all_pairs.tiling import (
    are_numpy_categoricals,
    create_tile_plan,
    estimate_member_size,
    should_convert_to_sparse,
)
from howfar.backends.arrays import Array, is_abstract
from howfar.distributions.base import Distribution
from howfar.runtime.errors import InvalidParameterError
from howfar.runtime.progress import track_progress
from howfar.runtime.threads import limit_blas_threads

# Each batch is processed in partitions. The features of one take a few times its size.
_PARTITION_ELEMENT_COUNT = 1 << 22
# With fewer queries, preparing to skip rows costs more than computing their distances.
_MIN_PRUNING_QUERY_COUNT = 32


def nearest(
    p: Any, q: Any = None, k: int = 10, measure: str | Callable[..., Any] = "js", **options: Any
) -> tuple[Array, Array]:
    """Find for each p[i] the k members of `q` with the smallest `measure(p[i], q[j], **options)`.

    The search is exact, and ties go to the lower index. The (n, m) matrix is never stored.

    Parameters
    ----------
    p : array_like, frame, sparse array, distribution or list
        n query distributions, in any form that `pairwise` accepts.
    q : the same types as `p`, optional
        m distributions to search. By default each member of `p` is compared with the others.
    k : int, default 10
        The number of neighbors of each query.
    measure : str or callable, default "js"
        Any howfar measure of two distributions, or its name.
    **options
        The options of `measure`, such as `base` or `alpha`.

    Returns
    -------
    indices, distances : ndarray or tensor of shape (n, k)
        The neighbors in ascending order of distance. Tensors give tensors, without derivatives.

    Raises
    ------
    ValueError
        If a distribution, the name of the measure or an option is invalid, or `k` is out of range.
    TypeError
        If `measure` is not a howfar measure, or does not accept these options or distribution types.

    Examples
    --------
    >>> import howfar
    >>> rows = [[1, 0], [0.5, 0.5], [0.25, 0.75]]
    >>> howfar.nearest([[0, 1]], rows, k=2, measure="total_variation")
    (array([[2, 1]]), array([[0.25, 0.5 ]]))
    """
    configured = configure_measure(measure, options)
    p_batch, q_batch = read_batches(*copy_to_host(p, q, is_abstract), configured)
    (n,), (m,), is_self_search = p_batch.batch_shape, q_batch.batch_shape, q is None
    if not isinstance(k, numbers.Integral) or isinstance(k, bool) or k < 1:
        raise InvalidParameterError("k", "an integer of at least 1", k)
    if k + is_self_search > m:
        rows_name = "other rows in p" if is_self_search else "rows in q"
        limit = f"{max(m - is_self_search, 0):,}, the number of {rows_name}"
        raise InvalidParameterError("k", f"at most {limit}", int(k))
    advice = "Pass a smaller k, or a slice of p at a time."
    validate_result_size(5 * n * int(k), f"The search would keep {n:,} x {k:,} neighbors", advice)
    if can_use_triton_matrix(configured, p_batch, q_batch) or can_use_device_blocks(
        compute_first_entry(configured, p_batch, q_batch), p_batch
    ):
        return search_on_device(configured, p_batch, q_batch, int(k), is_self_search)
    heaps = np.full((n, k + is_self_search), np.inf), np.full((n, k + is_self_search), m, np.int64)
    if n:
        _search_batches(heaps, configured, p_batch, q_batch)
    distances, indices = heaps
    if is_self_search:
        # The extra neighbor to drop is the query itself if it was found, and otherwise the farthest.
        distances[indices == np.arange(n)[:, None]] = np.nan
    order = np.lexsort((indices, distances))[:, :k]
    distances, indices = (np.take_along_axis(array, order, axis=1) for array in heaps)
    return convert_like_inputs(indices, p, q), convert_like_inputs(configured.scale * distances, p, q)


def _search_batches(heaps: Heaps, measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> None:
    (n,), (m,) = p.batch_shape, q.batch_shape
    step = max(32, _PARTITION_ELEMENT_COUNT // max(8, estimate_member_size(p), estimate_member_size(q)))
    use_sparse = should_convert_to_sparse(measure, p, q)

    def select_rows(batch: Distribution, rows: slice) -> Any:
        return SparseRows.from_categorical(batch.select((rows,))) if use_sparse else batch.select((rows,))

    with track_progress("nearest", n * m) as advance, limit_blas_threads():
        for columns in split_range(m, step):
            q_rows, q_indices = select_rows(q, columns), np.arange(columns.start, columns.stop)
            if are_numpy_categoricals(p, q_rows) and n >= _MIN_PRUNING_QUERY_COUNT:
                kept = find_rows_to_keep(q_rows.rows, heaps[0].shape[1])
                if kept is not None:
                    advance(n * (len(q_indices) - len(kept)))
                    q_rows, q_indices = q_rows.select((kept,)), q_indices[kept]
            for rows in split_range(n, step):
                partition = _create_partition(measure, select_rows(p, rows), q_rows, q_indices)
                search_partition((heaps[0][rows], heaps[1][rows]), partition, advance)


def _create_partition(measure: ConfiguredMeasure, p: Any, q: Any, q_indices: np.ndarray) -> SearchPartition:
    plan = create_tile_plan(measure, p, q)
    is_large = p.batch_shape[0] >= _MIN_PRUNING_QUERY_COUNT and len(q_indices) > 2 * plan.tile_shape[1]
    if measure.create_filter and is_large and are_numpy_categoricals(p, q):
        return SearchPartition(plan, measure.create_filter(p.rows, q.rows), q_indices)
    return SearchPartition(plan, None, q_indices)
