"""Validation of weights, logits and supports, with errors that give the invalid element's index."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    can_inspect,
    check_mask,
    convert_to_real_array,
    convert_to_tensors,
    detach,
    get_namespace,
    is_abstract,
    is_tensor,
    is_tensor_within,
    is_traced,
    move_axis,
    validate_elements,
)
from howfar.containers.labels import Labels
from howfar.containers.observations import is_weight_vector
from howfar.distributions.categorical.weights import SUM_TOLERANCE


def _validate_each(
    is_valid: Array,
    values: Array,
    name: str,
    axis: int,
    labels: Labels | None,
    describe_constraint: Callable[[Any], str],
) -> Array:
    """Call `validate_elements`, reporting an element by its label or on the original axes."""
    if labels is not None and values.ndim == 1 and not is_tensor(values) and not is_valid.all():
        index = int(np.argmin(is_valid))
        validate_elements(is_valid[index], values[index], f"{name}[{labels[index]!r}]", describe_constraint)
    is_valid, values = move_axis(is_valid, -1, axis), move_axis(values, -1, axis)
    return move_axis(validate_elements(is_valid, values, name, describe_constraint), axis, -1)


def _validate_rows(
    is_valid: Array, values: Array, name: str, axis: int, describe_error: Callable[[tuple[int, ...]], str]
) -> Array:
    if is_traced(is_valid):
        return get_namespace(is_valid).where(is_valid[..., None], values, math.nan)

    def raise_error() -> None:
        row = tuple(int(i) for i in np.argwhere(~np.array(is_valid.tolist(), ndmin=1))[0])[: is_valid.ndim]
        subscripts = [str(i) for i in row]
        subscripts.insert(axis % values.ndim, ":")
        subject = f"{name}[{', '.join(subscripts)}]" if row else name
        raise ValueError(f"{subject} {describe_error(row)}")

    check_mask(is_valid, raise_error)
    return values


def _sum_rows(values: Array) -> Array:
    if is_tensor(values):
        return detach(values).sum(-1)
    with np.errstate(all="ignore"):
        # Several times faster than sum() on short rows.
        return np.einsum("...k->...", values, dtype=np.float64, casting="unsafe")


def _sum_all(values: Array) -> Array:
    if is_tensor(values):
        return detach(values).sum()
    with np.errstate(all="ignore"):
        return values.sum()


def _passes_fast_check(check: Callable[[], bool], values: Array) -> bool:
    """Return whether an aggregate check passes, which makes the elementwise check unnecessary."""
    return can_inspect(values) and (0 in values.shape or check())


def is_default_prior(prior: Array) -> bool:
    """Return whether `prior` is the integer 0, without reading the value of a tensor."""
    return type(prior) is int and prior == 0


def validate_weights(
    weights: Array, name: str, axis: int, labels: Labels | None, prior: Array, is_plain_array: bool
) -> Array:
    """Return `weights` if they are finite and non-negative, and each row has a valid sum."""
    if not is_plain_array and is_weight_vector(weights):
        return weights
    noun = "probabilities" if is_plain_array else "weights"

    def describe_constraint(value: float) -> str:
        if value < 0:
            return f"{noun} cannot be negative. For log-probabilities use Categorical(logits={name})."
        return f"{noun} must be finite numbers."

    if not is_plain_array and is_tensor_within(weights, 5e-324, sys.float_info.max):
        return weights
    if is_tensor(weights):
        (weights,) = convert_to_tensors(weights)
    sums = _sum_rows(weights)
    if not _passes_fast_check(
        lambda: float(detach(weights).min()) >= 0 and float(sums.max()) < math.inf, weights
    ):
        weights = _validate_each(
            (weights >= 0) & (weights < math.inf), weights, name, axis, labels, describe_constraint
        )
    if is_plain_array:
        return _validate_rows(
            # The margin admits a sum of 0.98 or 1.02 that was rounded outwards.
            abs(sums - 1) <= SUM_TOLERANCE * (1 + 1e-6),
            *(weights, name, axis),
            lambda row: (
                f"sums to {float(sums[row]):.6g}, but probabilities must sum to 1. "
                f"For counts or weights use Categorical({name}); for observations use Samples({name})."
            ),
        )
    is_positive = prior > 0
    if is_positive if type(is_positive) is bool else not can_inspect(prior) or bool(is_positive.any()):
        return weights
    return _validate_rows(
        sums != 0, weights, name, axis, lambda row: "is all zeros, but at least one weight must be positive."
    )


def validate_logits(logits: Array, name: str, axis: int, labels: Labels | None) -> Array:
    """Return `logits` if each is finite or -inf, and each row has a finite one."""
    if is_tensor_within(logits, -sys.float_info.max, sys.float_info.max):
        return logits
    if is_tensor(logits):
        (logits,) = convert_to_tensors(logits)
    if _passes_fast_check(lambda: math.isfinite(_sum_all(logits)), logits):
        return logits
    logits = _validate_each(
        logits < math.inf, logits, name, axis, labels, lambda _: "a logit must be finite or -inf."
    )
    has_outcome = get_namespace(logits).any(logits != -math.inf, axis=-1)
    return _validate_rows(
        has_outcome, logits, name, axis, lambda row: "is all -inf, but at least one logit must be finite."
    )


def validate_support(support: Any, size: int) -> Array:
    """Return `support` as finite positions of shape (size,) or (size, dimension)."""
    if not is_tensor(support) and np.asarray(support).dtype.kind in "Mm":
        support = np.asarray(support)
    else:
        support = convert_to_real_array(support, "support")
    if support.ndim not in (1, 2) or len(support) != size:
        raise ValueError(
            f"support must have one position for each of the {size} outcomes; "
            f"got shape {tuple(support.shape)}."
        )
    if type(support) is np.ndarray and (
        support.dtype.kind == "i" or np.count_nonzero(np.isfinite(support)) == support.size
    ):
        return support
    validated = validate_elements(
        get_namespace(support).isfinite(support), support, "support", "positions must be finite."
    )
    # Concrete positions must stay concrete, since outcomes are aligned by them.
    return validated if is_abstract(support) else support


def normalize_axis(axis: int, ndim: int, name: str | None = None) -> int:
    """Return `axis` as a negative index. Unlike NumPy's function, torch.compile can trace this one."""
    if not -ndim <= operator.index(axis) < ndim:
        raise np.exceptions.AxisError(axis, ndim, name)
    return int(axis) % ndim - ndim
