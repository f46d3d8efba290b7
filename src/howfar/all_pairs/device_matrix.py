"""`pairwise` and `nearest` on the device of their tensors, one block of rows at a time."""

import math
from collections.abc import Iterator
from typing import Any

from howfar.all_pairs.configured_measure import ConfiguredMeasure
from howfar.all_pairs.tiling import estimate_member_size
from howfar.backends.arrays import (
    Array,
    convert_to_tensors,
    detach,
    get_namespace,
    get_tensor_backend,
    is_on_accelerator,
)
from howfar.backends.base import OutputSpecification
from howfar.backends.deferred_checks import call_holding_checks, read_checks
from howfar.backends.operators import Operator
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.geometry.tensor_cloud import BLOCK_ELEMENT_COUNT

_TRITON_MEASURES = ("bhattacharyya", "cross_entropy", "hellinger", "js", "kl", "psi", "total_variation")
# `nearest` holds this many entries of the matrix at once.
_SEARCH_ENTRY_COUNT = 2**28


def _compute_log_probabilities(values: Array, is_logits: bool) -> Array:
    backend = get_tensor_backend(values)
    xp = backend.namespace
    values = xp.astype(values, xp.float64)
    return backend.log_softmax(values) if is_logits else xp.log(values / values.sum(-1)[:, None])


def _create_triton_matrix(p: Array, q: Array, name: str, are_logits: tuple[bool, ...]) -> Any:
    from howfar.all_pairs.kernels.triton_tiles import TritonMatrix

    return TritonMatrix(name, *map(_compute_log_probabilities, (p, q), are_logits))


def _compute_matrix(p: Array, q: Array, name: str, are_logits: tuple[bool, ...]) -> list[Array]:
    return [_create_triton_matrix(p, q, name, are_logits).compute_rows(slice(0, len(p)))]


def _describe_matrix(p: Array, q: Array, *_: object) -> list[OutputSpecification]:
    return [((len(p), len(q)), get_namespace(p).float32)]


def _search_matrix(p: Array, q: Array, name: str, are_logits: tuple[bool, ...], count: int) -> list[Array]:
    matrix, step = _create_triton_matrix(p, q, name, are_logits), max(1, _SEARCH_ENTRY_COUNT // len(q))
    # A multiple of 16 keeps the kernels' reads aligned.
    step, group_size = step // 16 * 16 or step, _choose_group_size(len(q), count)
    blocks = (matrix.compute_rows(slice(start, start + step), group_size) for start in range(0, len(p), step))
    return _select_from_blocks(blocks, count, group_size)


_COMPUTE_MATRIX = Operator(_compute_matrix, _describe_matrix)
_SEARCH_MATRIX = Operator(
    _search_matrix,
    lambda p, q, *options: [
        ((len(p), options[-1]), getattr(get_namespace(p), name)) for name in ("int64", "float32")
    ],
)


def _choose_group_size(column_count: int, count: int) -> int:
    return 2 ** round(0.5 * math.log2(column_count / count))


def _select_smallest(block: Array, count: int, group_size: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's `count` smallest entries; ties go to the lower column.

    They lie in the `count` groups of columns with the smallest minima, so only those are sorted.
    """
    backend = get_tensor_backend(block)
    xp, options = backend.namespace, backend.get_device_options(block)
    padding = -block.shape[1] % group_size
    if padding:
        block = xp.concat(
            [block, xp.full((len(block), padding), math.inf, dtype=block.dtype, **options)], axis=1
        )
    minima = xp.min(block.reshape(len(block), -1, group_size), axis=-1)
    groups = xp.sort(backend.argsort(minima, stable=True)[:, :count], axis=-1)
    columns = (groups[..., None] * group_size + xp.arange(group_size, **options)).reshape(len(block), -1)
    values = backend.take_along_last_axis(block, columns)
    order = backend.argsort(values, stable=True)[:, :count]
    return backend.take_along_last_axis(columns, order), backend.take_along_last_axis(values, order)


def _select_from_blocks(blocks: Iterator[Array], count: int, group_size: int) -> list[Array]:
    # Unlike a loop variable, `map` releases each block before it computes the next.
    selections = list(map(lambda block: _select_smallest(block, count, group_size), blocks))  # noqa: C417
    return [get_namespace(parts[0]).concat(parts) for parts in zip(*selections, strict=True)]


def _get_triton_arguments(
    measure: ConfiguredMeasure, p: Distribution, q: Distribution
) -> tuple[Any, ...] | None:
    """Return (tensors, kernel name, which are logits) if the kernels apply to these validated batches."""
    if not (measure.name in _TRITON_MEASURES and isinstance(p, Categorical) and isinstance(q, Categorical)):
        return None
    if not (is_on_accelerator(p.raw_values) or is_on_accelerator(q.raw_values)):
        return None
    first = p.create_tensor_operand(q.raw_values, q.prior)
    tensors = first.values, q.create_tensor_operand(first.values).values
    if not get_tensor_backend(*tensors).can_use_triton(*tensors):
        return None
    name = "squared_hellinger" if measure.options.get("squared") else measure.name
    return tensors, name, (p.is_logits, q.is_logits)


def can_use_triton_matrix(measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> bool:
    """Return whether the kernels apply to these batches."""
    return _get_triton_arguments(measure, p, q) is not None


def _iterate_formula_blocks(measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> Iterator[Array]:
    """Yield blocks of rows from the measure's array formula, broadcast over tiles."""
    (n,), (m,), size = p.batch_shape, q.batch_shape, max(estimate_member_size(p), estimate_member_size(q))
    width = max(1, min(m, BLOCK_ELEMENT_COUNT // size))
    height = max(1, BLOCK_ELEMENT_COUNT // (size * width))
    for row in range(0, n, height):
        rows = p.select((slice(row, row + height), None))
        tiles = [
            detach(call_holding_checks(measure, rows, q.select((None, slice(c, c + width)))))
            for c in range(0, m, width)
        ]
        yield get_namespace(tiles[0]).concat(tiles, axis=1) if len(tiles) > 1 else tiles[0]


def _finish_values(values: Array, measure: ConfiguredMeasure, tensors: tuple[Array, ...]) -> Array:
    dtype = convert_to_tensors(*tensors)[0].dtype
    return get_namespace(values).astype(
        values if measure.scale == 1 else values * measure.scale, dtype, copy=False
    )


def compute_triton_matrix(measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> Array | None:
    """Return the matrix from the kernels; None if they do not apply, or a gradient is required."""
    arguments = _get_triton_arguments(measure, p, q)
    if arguments is None or any(get_tensor_backend(*arguments[0]).get_gradient_flags(*arguments[0])):
        return None
    return _finish_values(_COMPUTE_MATRIX(*arguments)[0], measure, arguments[0])


def compute_formula_matrix(measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> Array:
    """Return the matrix of two non-empty batches without gradients, from the measure's array formula."""
    blocks = [measure.scale * block for block in _iterate_formula_blocks(measure, p, q)]
    read_checks()
    return get_namespace(blocks[0]).concat(blocks)


def search_on_device(
    measure: ConfiguredMeasure, p: Distribution, q: Distribution, k: int, is_self_search: bool
) -> tuple[Array, Array]:
    """Return the indices and the values of each row's `k` nearest members of `q`."""
    arguments, count = _get_triton_arguments(measure, p, q), k + is_self_search
    if arguments is None:
        blocks = _iterate_formula_blocks(measure, p, q)
        indices, values = _select_from_blocks(blocks, count, _choose_group_size(q.batch_shape[0], count))
        read_checks()
    else:
        indices, values = _SEARCH_MATRIX(*arguments, count)
    if is_self_search:
        backend = get_tensor_backend(values)
        xp = backend.namespace
        # The extra neighbor to drop is the query itself if it was found, and otherwise the farthest.
        is_query = indices == xp.arange(len(indices), **backend.get_device_options(values))[:, None]
        order = backend.argsort(xp.astype(is_query, xp.int32), stable=True)[:, :k]
        indices, values = (backend.take_along_last_axis(array, order) for array in (indices, values))
    return indices, _finish_values(values, measure, (values,) if arguments is None else arguments[0])
