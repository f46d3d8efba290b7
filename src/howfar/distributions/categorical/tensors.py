"""Measures between rows of weights or logits that are torch tensors or JAX arrays.

Everything here must stay traceable by torch.compile(fullgraph=True).
"""

import math
from typing import NamedTuple

from howfar.backends.arrays import (
    Array,
    can_inspect,
    cast_like,
    detach,
    get_namespace,
    get_tensor_backend,
    is_traced,
    promote_to_float32,
)
from howfar.distributions.categorical.kernels.vector_measures import VectorMeasure
from howfar.distributions.categorical.outcome_arrays import OutcomeArrays, ProbabilityArrays
from howfar.numerics.elementary import log, where


class TensorOperand(NamedTuple):
    """Weights or logits, as a floating tensor of shape (..., outcome_count)."""

    values: Array
    is_logits: bool
    is_plain_array: bool
    """Whether each row must sum to 1."""

    def compute_probabilities(self) -> ProbabilityArrays:
        """Return the normalized probabilities, in at least float32."""
        if self.is_logits:
            logs = get_tensor_backend(self.values).log_softmax(promote_to_float32(self.values))
            is_absent = _find_absent(logs, -math.inf)
            return ProbabilityArrays(where(is_absent, 0.0, logs), is_absent)
        weights = self.rescale_weights()
        probability = weights / weights.sum(-1)[..., None]
        is_absent = _find_absent(probability, 0.0)
        return ProbabilityArrays(log(where(is_absent, 1.0, probability)), is_absent, probability)

    def rescale_weights(self) -> Array:
        """Return the weights in at least float32, scaled down in the rows whose sum would overflow."""
        weights = promote_to_float32(self.values)
        if self.is_plain_array:
            return weights
        overflows = detach(weights).sum(-1)[..., None] == math.inf
        may_overflow = not can_inspect(overflows) or overflows.any()
        return where(overflows, weights * 2.0**-40, weights) if may_overflow else weights


def _find_absent(values: Array, minimum: float) -> Array:
    """Return the mask `values == minimum`, or `False` if no value can match, which saves passes."""
    if not can_inspect(values) or 0 in values.shape or not float(detach(values).min()) > minimum:
        return values == minimum
    return False


def compute_with_array_formula(
    measure: VectorMeasure, p: TensorOperand, q: TensorOperand, power: float
) -> Array:
    """Return the measure of validated operands, using only the operations of their own library."""
    p_arrays = p.compute_probabilities()
    q_arrays = p_arrays if q is p else q.compute_probabilities()
    value = OutcomeArrays(p_arrays, q_arrays).reduce_rows(measure, power)
    # Rounding can give the wrong sign near 0. Correct the value, but not the gradient.
    has_wrong_sign, traced = value > 0 if power < 0 else value < 0, is_traced(value)
    if not can_inspect(value) or has_wrong_sign.any():
        value = value - where(has_wrong_sign, detach(value), 0.0)
    if traced:
        # A `where` in a term may have discarded the NaN that marks an invalid row.
        is_invalid = get_namespace(value).isnan(p_arrays.probability[..., 0] + q_arrays.probability[..., 0])
        value = where(is_invalid, math.nan, value)
    return cast_like(value, p.values)


def compute_tensor_negative_log_likelihood(operand: TensorOperand, outcomes: Array) -> Array:
    """Return −ln of the probability of `outcomes[i]` in row i; NaN for the traced outcome -1."""
    backend = get_tensor_backend(operand.values)
    values = promote_to_float32(operand.values) if operand.is_logits else operand.rescale_weights()
    values = values if values.ndim > 1 else values[None]
    if operand.is_logits:
        losses = backend.compute_cross_entropy(values, outcomes)
    else:
        probability = backend.take_per_row(values, outcomes) / values.sum(-1)
        # An impossible outcome has the loss inf, and must not put NaN in the gradient.
        is_absent = _find_absent(probability, 0.0)
        losses = where(is_absent, math.inf, 0.0 - log(where(is_absent, 1.0, probability)))
    losses = where(outcomes < 0, math.nan, losses) if not can_inspect(outcomes) else losses
    return cast_like(losses, operand.values)
