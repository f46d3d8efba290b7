"""KL between different families, where ln q is linear in statistics whose means under p are known."""

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, cast_like, convert_to_tensors, has_any_tensor, is_tensor
from howfar.backends.compilation import is_compiling
from howfar.distributions.families.base import cast_to_widest_float
from howfar.distributions.families.beta import Beta
from howfar.distributions.families.continuous_bernoulli import (
    ContinuousBernoulli,
)
from howfar.distributions.families.exponential import Exponential
from howfar.distributions.families.gamma import Gamma
from howfar.distributions.families.gumbel import Gumbel
from howfar.distributions.families.laplace import Laplace
from howfar.distributions.families.normal import Normal
from howfar.distributions.families.pareto import Pareto
from howfar.distributions.families.statistics import CROSS_ENTROPIES, STATISTICS, compute_log_ratio
from howfar.distributions.families.uniform import Uniform
from howfar.distributions.families.univariate import compute_by_quadrature
from howfar.numerics.array_formula import ArrayFormula
from howfar.numerics.differentiation import RecordedFormula
from howfar.numerics.elementary import where
from howfar.numerics.expressions import Expression

# The terms may exceed their sum by this factor before its relative error in float64 can reach 1e-12.
_MAX_CANCELLATION = 1000.0
# The error of double-double arithmetic, relative to the terms. Quadrature has an error of 1e-9.
_PRECISE_ERROR = 1e-30
_PRECISE_BATCH_SIZE = 4096

_Signature = tuple[Any, tuple[str, ...]]
"""A family, and the names of the parameters that it was given."""


# Families by the number of finite bounds of their support.
_BOUND_COUNTS: dict[type, int] = {
    **dict.fromkeys((Normal, Laplace, Gumbel), 0),
    **dict.fromkeys((Gamma, Exponential, Pareto), 1),
    **dict.fromkeys((Beta, ContinuousBernoulli, Uniform), 2),
}


def _compute_terms(signatures: tuple[_Signature, ...], *operands: Array) -> tuple[list[Array], Array]:
    """Return the terms of the KL for the parameters `operands`, and whether p exceeds the support of q."""
    (p_type, p_names), (q_type, q_names) = signatures
    p = p_type.from_parameters(**dict(zip(p_names, operands[: len(p_names)], strict=True)))
    q = q_type.from_parameters(**dict(zip(q_names, operands[len(p_names) :], strict=True)))
    statistics, (names, compute_cross_entropy) = STATISTICS[p_type], CROSS_ENTROPIES[q_type]
    p_unit, *entropy_terms = statistics["entropy"](p)
    q_unit, *terms = compute_cross_entropy(q, *(partial(statistics[name], p) for name in names))
    terms += [-term for term in entropy_terms]
    if not type(p_unit) is type(q_unit) is float:
        terms.append(compute_log_ratio(q_unit, p_unit))
    (p_low, p_high), (q_low, q_high) = statistics["support"](p), STATISTICS[q_type]["support"](q)
    return terms, (p_low < q_low) | (p_high > q_high)


def _compute_kl(signatures: tuple[_Signature, ...], marks_cancellation: bool, *operands: Array) -> Array:
    if is_tensor(operands[0]) and (widened := cast_to_widest_float(operands[0])).dtype != operands[0].dtype:
        return cast_like(
            _compute_kl(signatures, False, *convert_to_tensors(widened, *operands[1:])), operands[0]
        )
    terms, is_infinite = _compute_terms(signatures, *operands)
    value = sum(terms[1:], terms[0])
    if marks_cancellation:
        value = where(sum(map(abs, terms), 1.0) <= _MAX_CANCELLATION * value, value, math.nan)
    return where(is_infinite, math.inf, value)


@functools.cache
def _record_kl(signatures: tuple[_Signature, ...], marks_cancellation: bool) -> RecordedFormula:
    def compute_kl(*operands: Array) -> Array:
        return _compute_kl(signatures, marks_cancellation, *operands)

    compute_kl.__qualname__ += repr((signatures, marks_cancellation))
    return RecordedFormula(compute_kl, sum(len(names) for _, names in signatures))


@np.errstate(all="ignore")
def _compute_precise_kl(signatures: tuple[_Signature, ...], operands: Sequence[Array]) -> Array:
    """Return the finite KL in double-double arithmetic, or NaN where quadrature is more accurate."""
    from howfar.distributions.families.precise_statistics import PRECISE_FUNCTIONS
    from howfar.numerics.double_double import evaluate_expressions

    arguments = {Expression(): operand for operand in operands}
    terms = evaluate_expressions(_compute_terms(signatures, *arguments)[0], arguments, PRECISE_FUNCTIONS)
    value = sum(terms[1:], terms[0]).high
    error = _PRECISE_ERROR * sum((abs(term.high) for term in terms), 100.0)
    return np.where(error < 1e-10 * np.maximum(value, 1.0), np.where(value > error, value, 0.0), np.nan)


_fill_with_infinity = ArrayFormula(lambda *operands: math.inf + 0.0 * sum(operands))


def compute_mixed_kl(p: Any, q: Any) -> Array:
    """Return the KL between two different families if it has such a formula, or else `NotImplemented`."""
    p_type, q_type = type(p), type(q)
    if p_type is q_type or p_type not in STATISTICS or q_type not in STATISTICS:
        return NotImplemented
    p_parameters, q_parameters = p.given_parameters, q.given_parameters
    operands = (*p_parameters.values(), *q_parameters.values())
    if _BOUND_COUNTS[p_type] < _BOUND_COUNTS[q_type] or (q_type is Pareto and p_type is not Uniform):
        return _fill_with_infinity(*operands)
    if not all(name in STATISTICS[p_type] for name in CROSS_ENTROPIES[q_type][0]):
        return NotImplemented
    signatures: tuple[_Signature, ...] = (p_type, tuple(p_parameters)), (q_type, tuple(q_parameters))
    if is_compiling():
        return ArrayFormula(partial(_compute_kl, signatures, False))(*operands)
    if has_any_tensor(*operands):
        return _record_kl(signatures, False)(*operands)
    values = _record_kl(signatures, True)(*operands)
    if type(values) is float and values == values:
        return values
    values = np.asarray(values)
    flat_values, pending = values.reshape(-1), np.flatnonzero(np.isnan(values))
    for start in range(0, len(pending), _PRECISE_BATCH_SIZE):
        # Scalars are several times faster than arrays of one entry.
        batch = pending[start : start + _PRECISE_BATCH_SIZE].squeeze()
        flat_values[batch] = _compute_precise_kl(
            signatures, [np.broadcast_to(x, values.shape).flat[batch] for x in operands]
        )
    for flat_index in pending[np.isnan(flat_values[pending])]:
        index = tuple(map(int, np.unravel_index(flat_index, values.shape)))
        values[index] = compute_by_quadrature("kl", p.get_member(index), q.get_member(index))
    return values
