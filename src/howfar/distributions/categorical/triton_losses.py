"""KL, cross-entropy, JS and Hellinger of tensors from the Triton kernels."""

from collections.abc import Callable

from howfar.backends.arrays import Array, get_namespace, get_tensor_backend
from howfar.backends.base import OutputSpecification
from howfar.backends.operators import Operator
from howfar.distributions.categorical.kernels import vector_measures as measures
from howfar.distributions.categorical.tensors import TensorOperand, compute_with_array_formula
from howfar.distributions.categorical.weights import SUM_TOLERANCE

_KERNEL_NAMES = (
    (measures.KL, "kl"),
    (measures.CROSS_ENTROPY, "cross_entropy"),
    (measures.JS, "js"),
    (measures.HELLINGER, "hellinger"),
    (measures.SQUARED_HELLINGER, "squared_hellinger"),
)
# One program sums each row in float32, which longer rows would make slow and inaccurate.
_MAX_OUTCOME_COUNT = 2**22


def _compute_values(p: Array, q: Array, *options: object) -> list[Array]:
    from howfar.distributions.categorical.kernels.triton_logits import compute_values

    return list(compute_values(p, q, *options))  # type: ignore[arg-type]


def _describe_values(p: Array, q: Array, *_: object) -> list[OutputSpecification]:
    from howfar.distributions.categorical.kernels.triton_logits import STATISTIC_COUNT

    xp = get_namespace(p)
    return [(p.shape[:-1], xp.result_type(p.dtype, q.dtype)), ((*p.shape[:-1], STATISTIC_COUNT), xp.float32)]


def _compute_gradients(*arguments: Array) -> list[Array]:
    from howfar.distributions.categorical.kernels.triton_logits import compute_gradients

    return [gradient for gradient in compute_gradients(*arguments) if gradient is not None]


def _describe_gradients(p: Array, q: Array, *arguments: Array) -> list[OutputSpecification]:
    return [(x.shape, x.dtype) for x, flag in zip((p, q), arguments[-1], strict=True) if flag]


_COMPUTE_VALUES = Operator(_compute_values, _describe_values)
_COMPUTE_GRADIENTS = Operator(_compute_gradients, _describe_gradients)


def compute_with_triton(measure: measures.VectorMeasure, p: TensorOperand, q: TensorOperand) -> Array | None:
    """Return the measure of unvalidated operands, with NaN for an invalid row; None if no kernel applies."""
    backend = get_tensor_backend(p.values)
    names = [name for known, name in _KERNEL_NAMES if known is measure]
    flags, are_logits = backend.get_gradient_flags(p.values, q.values), (p.is_logits, q.is_logits)
    if (
        not names
        or p.values.shape[-1] > _MAX_OUTCOME_COUNT
        or flags[0] > p.is_logits
        or flags[1] > q.is_logits
    ):
        return None
    tensors: tuple[Array, ...] = p.values, q.values
    if p.values.shape != q.values.shape:
        tensors = tuple(backend.namespace.broadcast_arrays(*tensors))
    tolerances = tuple(SUM_TOLERANCE if operand.is_plain_array else 1.0 for operand in (p, q))
    value, statistics = _COMPUTE_VALUES(tensors, names[0], are_logits, tolerances)
    backward, formula = _create_backward(names[0], are_logits, flags), _create_formula(measure, are_logits)
    return backend.attach_backward(value, backward, tensors, (*tensors, statistics), formula)


# The result refers to these functions, which must not keep the operands alive.


def _create_backward(
    name: str, are_logits: tuple[bool, bool], flags: tuple[bool, ...]
) -> Callable[..., list[Array]]:
    def compute_gradients(cotangent: Array, *residuals: Array) -> list[Array]:
        gradients = _COMPUTE_GRADIENTS((*residuals, cotangent), name, are_logits, flags)
        return [gradients[0] if flags[0] else None, gradients[-1] if flags[1] else None]

    return compute_gradients


def _create_formula(measure: measures.VectorMeasure, are_logits: tuple[bool, bool]) -> Callable[..., Array]:
    return lambda p, q: compute_with_array_formula(
        measure, TensorOperand(p, are_logits[0], False), TensorOperand(q, are_logits[1], False), 0.0
    )
