"""Losses on CPU tensors by the kernels of `fused_gradients`. None means that the array formula must run."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from howfar.backends.arrays import Array, cast_like, convert_to_numpy, get_tensor_backend, promote_to_float32
from howfar.distributions.categorical.kernels import fused_gradients as kernels
from howfar.distributions.categorical.kernels.vector_measures import CROSS_ENTROPY, JS, KL, VectorMeasure
from howfar.distributions.categorical.tensors import (
    TensorOperand,
    compute_tensor_negative_log_likelihood,
    compute_with_array_formula,
)
from howfar.distributions.categorical.weights import SUM_TOLERANCE
from howfar.runtime.threads import map_blocks

_NS_PER_OUTCOME = 1.2
_KERNELS: dict[VectorMeasure, Callable[..., bool]] = {
    KL: partial(kernels.compute_kl_rows, False),
    CROSS_ENTROPY: partial(kernels.compute_kl_rows, True),
    JS: kernels.compute_js_rows,
}


def _run_rows(run_block: Callable[..., bool], arrays: list[np.ndarray], logit_flags: list[bool]) -> bool:
    """Call `run_block(rows, entries, *blocks)` with slices of the rows and of their flattened entries."""
    size = arrays[0].shape[-1]
    flat_arrays = [array.ravel() for array in arrays]

    def fill_block(start: int, stop: int) -> bool:
        rows, entries = slice(start, stop), slice(start * size, stop * size)
        blocks = [array[entries] for array in flat_arrays]
        if run_block(rows, entries, *blocks):
            return True
        return any(logit_flags) and run_block(
            rows, entries, *(_shift_rows(x, size, flag) for x, flag in zip(blocks, logit_flags, strict=True))
        )

    return all(map_blocks(fill_block, arrays[0].size // size, _NS_PER_OUTCOME * size))


@np.errstate(all="ignore")
def _shift_rows(values: np.ndarray, size: int, are_logits: bool) -> np.ndarray:
    """Subtract from logits their row's maximum. That is exact near the maximum, where it matters."""
    rows = values.reshape(-1, size)
    return (rows - rows.max(axis=1, keepdims=True)).ravel() if are_logits else values


def compute_with_kernel(measure: VectorMeasure, p: TensorOperand, q: TensorOperand) -> Array | None:
    """Return the measure of unvalidated operands that have one dtype."""
    backend = get_tensor_backend(p.values)
    if not backend.can_use_cpu_kernel(p.values, q.values) or measure not in _KERNELS:
        return None
    tensors = promote_to_float32(p.values), promote_to_float32(q.values)
    arrays = list(map(backend.convert_to_numpy, tensors))
    if arrays[0].shape != arrays[1].shape:
        arrays = [array.copy() for array in np.broadcast_arrays(*arrays)]
    shape, size, dtype = arrays[0].shape, arrays[0].size, arrays[0].dtype
    if not size:
        return None
    flags, out = backend.get_gradient_flags(*tensors), np.empty(size // shape[-1], dtype)
    p_gradients, q_gradients = np.empty(size * flags[0], dtype), np.empty(size * flags[1], dtype)
    p_format = p.is_logits, SUM_TOLERANCE if p.is_plain_array else math.inf
    q_format = q.is_logits, SUM_TOLERANCE if q.is_plain_array else math.inf

    def run_block(rows: slice, entries: slice, p_block: np.ndarray, q_block: np.ndarray) -> bool:
        return _KERNELS[measure](
            p_block, p_format, q_block, q_format, out[rows], p_gradients[entries], q_gradients[entries]
        )

    # The result holds a reference to `run_formula`, which must not keep the tensors alive.
    p_flags, q_flags = p[1:], q[1:]

    def run_formula(p_values: Array, q_values: Array) -> Array:
        return compute_with_array_formula(
            measure, TensorOperand(p_values, *p_flags), TensorOperand(q_values, *q_flags), 0.0
        )

    if not backend.call_on_own_threads(_run_rows, run_block, arrays, [p.is_logits, q.is_logits]):
        return None
    gradients = [x.reshape(shape) if x.size else None for x in (p_gradients, q_gradients)]
    value = backend.attach_gradient(out.reshape(shape[:-1]), gradients, run_formula, *tensors)
    return cast_like(value, p.values)


def compute_mean_class_loss(operand: TensorOperand, outcomes: Array) -> Array | None:
    """Return the mean of `compute_tensor_negative_log_likelihood` over the rows, for valid `outcomes`."""
    backend = get_tensor_backend(operand.values)
    if not (operand.is_logits and operand.values.ndim > 1 and backend.can_use_cpu_kernel(operand.values)):
        return None
    tensor = promote_to_float32(operand.values)
    logits, classes = backend.convert_to_numpy(tensor), convert_to_numpy(outcomes).astype(np.intp)
    if not logits.size:
        return None
    shape, out = logits.shape, np.empty(logits.size // logits.shape[-1])
    all_classes = classes if logits.ndim == 2 else np.resize(classes, out.size)
    gradients = np.empty(logits.size * backend.get_gradient_flags(tensor)[0], logits.dtype)

    def run_block(rows: slice, entries: slice, block: np.ndarray) -> bool:
        return kernels.compute_class_losses(
            block, all_classes[rows], 1 / len(classes), out[rows], gradients[entries]
        )

    def run_formula(values: Array) -> Array:
        return compute_tensor_negative_log_likelihood(TensorOperand(values, True, False), classes).mean(-1)

    if not backend.call_on_own_threads(_run_rows, run_block, [logits], [True]):
        return None
    means = np.add.reduce(out.reshape(shape[:-1]), -1) / len(classes)
    value = backend.attach_gradient(
        means, [gradients.reshape(shape) if gradients.size else None], run_formula, tensor
    )
    return cast_like(value, operand.values)
