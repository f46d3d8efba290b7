"""A measure between two batches of vectors, dispatched to the kernels or to the tensor formulas."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    cast_like,
    check_mask,
    convert_to_tensors,
    get_backend,
    get_tensor_backend,
    is_on_accelerator,
    is_tensor,
    is_traced,
    promote_to_float32,
)
from howfar.backends.deferred_checks import is_device_validation_enabled, read_checks
from howfar.distributions.categorical import cpu_losses, tensors
from howfar.distributions.categorical.alignment import align_outcomes
from howfar.distributions.categorical.kernels import vector_measures as measures
from howfar.distributions.categorical.kernels.vector_measures import VectorMeasure
from howfar.distributions.categorical.rows import compute_row_pairs
from howfar.distributions.categorical.storage import CategoricalStorage, is_default_prior
from howfar.distributions.categorical.triton_losses import compute_with_triton
from howfar.distributions.categorical.weights import WeightRows

_ONE_HOT_BATCH_SIZE = 1 << 20


def compute_vector_measure(
    measure: VectorMeasure, p: CategoricalStorage, q: CategoricalStorage, power: float = 0.0
) -> Array:
    """Return the measure over the broadcast batch, after aligning the outcomes."""
    if p is not q:
        p, q = align_outcomes(p, q)
    if p.is_tensor or q.is_tensor:
        return _compute_on_tensors(measure, p, q, power)
    shape, p_index, q_index = p.batch_shape, None, None
    if shape != q.batch_shape:
        shape = np.broadcast_shapes(shape, q.batch_shape)
        if any(len(operand.rows.values) not in (1, math.prod(shape)) for operand in (p, q)):
            p_index, q_index = (
                np.broadcast_to(np.arange(math.prod(batch_shape)).reshape(batch_shape), shape).flatten()
                for batch_shape in (p.batch_shape, q.batch_shape)
            )
    if 0 in shape:
        return np.empty(shape)

    def validate_inputs() -> None:
        p.validate()
        q.validate()

    return compute_row_pairs(measure, p.rows, p_index, q.rows, q_index, power, validate_inputs).reshape(shape)


def _compute_on_tensors(
    measure: VectorMeasure, p: CategoricalStorage, q: CategoricalStorage, power: float
) -> Array:
    if is_tensor(p.raw_values) != is_tensor(q.raw_values):
        tensor_operand = p if is_tensor(p.raw_values) else q
        (like,) = convert_to_tensors(tensor_operand.raw_values)
        if like.dtype.itemsize < 4:
            # Half precision cannot represent the values of the NumPy operand.
            promoted = tensor_operand.replace_fields(raw_values=promote_to_float32(like))
            p, q = (promoted, q) if tensor_operand is p else (p, promoted)
            return cast_like(_compute_on_tensors(measure, p, q, power), like)

    def create_operands() -> tuple[tensors.TensorOperand, tensors.TensorOperand]:
        first = p.create_tensor_operand(q.raw_values, q.prior)
        return first, first if q is p else q.create_tensor_operand(first.values)

    value = _compute_with_triton(measure, p, q, create_operands)
    if value is None:
        value = cpu_losses.compute_with_kernel(measure, *create_operands())
    if value is not None:
        return value
    p.validate()
    q.validate()
    return tensors.compute_with_array_formula(measure, *create_operands(), power)


def _compute_with_triton(
    measure: VectorMeasure, p: CategoricalStorage, q: CategoricalStorage, create_operands: Callable[[], Any]
) -> Array | None:
    if not (is_on_accelerator(p.raw_values) or is_on_accelerator(q.raw_values)):
        return None
    backend = get_tensor_backend(p.raw_values, q.raw_values)
    # The kernels read each operand in its own dtype, which saves a copy.
    operands = [tensors.TensorOperand(x.raw_values, x.is_logits, x.is_plain_array) for x in (p, q)]
    if not all(get_backend(x.raw_values) is backend and is_default_prior(x.prior) for x in (p, q)):
        operands = create_operands()
    if not backend.can_use_triton(operands[0].values, operands[1].values):
        return None
    value = compute_with_triton(measure, *operands)

    def raise_error() -> None:
        p.validate()
        q.validate()
        read_checks()
        raise ValueError("p or q has a row that is not a valid distribution.")

    if value is not None and not is_traced(value) and is_device_validation_enabled():
        check_mask(value == value, raise_error)
    return value


def compute_mean_log_loss(p: CategoricalStorage, outcomes: Array) -> Array:
    """Return the mean over the last axis of the batch of −ln(the probability of `outcomes[i]` in row i).

    Tensors must have been validated.
    """
    if p.is_tensor:
        operand = p.create_tensor_operand()
        if (mean := cpu_losses.compute_mean_class_loss(operand, outcomes)) is not None:
            return mean
        return tensors.compute_tensor_negative_log_likelihood(operand, outcomes).mean(-1)
    rows, outcomes = p.rows, np.broadcast_to(outcomes, p.batch_shape or (1,))
    result, step = np.empty(outcomes.size), -(-_ONE_HOT_BATCH_SIZE // p.size)
    for start in range(0, outcomes.size, step):
        batch = slice(start, start + step)
        batch_outcomes = outcomes.flat[batch]
        one_hot = np.zeros((len(batch_outcomes), p.size))
        one_hot[np.arange(len(batch_outcomes)), batch_outcomes] = 1
        operands = WeightRows(one_hot, sum_tolerance=0.0), None, rows.select_rows(batch), None
        result[batch] = compute_row_pairs(measures.CROSS_ENTROPY, *operands, 0.0, p.validate)
    return result.reshape(outcomes.shape).mean(-1)
