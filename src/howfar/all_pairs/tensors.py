"""`pairwise` and `nearest` for torch tensors and JAX arrays.

Constant CPU tensors are converted to NumPy, whose path is faster. Tensors that may carry a derivative,
in reverse or forward mode, stay in their library and are broadcast against each other.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.all_pairs.configured_measure import ConfiguredMeasure
from howfar.all_pairs.limits import validate_result_size
from howfar.all_pairs.stacking import DistributionList
from howfar.all_pairs.tiling import estimate_member_size
from howfar.backends.arrays import (
    Array,
    convert_to_numpy,
    convert_to_tensors,
    get_backend,
    get_namespace,
    has_any_tensor,
    is_on_accelerator,
    is_tensor,
    requires_gradient,
)
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical


class GradientRequiredError(Exception):
    """An entry that was about to be stored in a NumPy matrix carries a derivative."""


def copy_to_host(p: Any, q: Any, must_stay: Callable[[Any], bool]) -> tuple[Any, Any]:
    """Convert the tensors among `p` and `q` to NumPy, unless `must_stay` holds for either.

    Tensors on an accelerator stay too, unless the other argument is of a kind that only the host supports.
    """
    if any(is_tensor(value) and must_stay(value) for value in (p, q)):
        return p, q
    is_dense = all(
        value is None
        or type(value) is np.ndarray
        or (is_tensor(value) and value.ndim == 2)
        or isinstance(value, Categorical)
        for value in (p, q)
    )
    if is_dense and any(is_on_accelerator(value) and 0 not in value.shape for value in (p, q)):
        return p, q
    return convert_to_numpy(p) if is_tensor(p) else p, convert_to_numpy(q) if is_tensor(q) else q


def can_use_device_blocks(first_entry: Array, p: Distribution) -> bool:
    """Return whether the matrix with this first entry can be computed in blocks on an accelerator."""
    return is_on_accelerator(first_entry) and not isinstance(p, DistributionList)


def convert_like_inputs(result: np.ndarray, *inputs: Any) -> Array:
    """Return `result` in the library and on the device of any input tensors; floats also in their dtype."""
    if not has_any_tensor(*inputs):
        return result
    like = convert_to_tensors(*filter(is_tensor, inputs))[0]
    backend, dtype = get_backend(like), like.dtype if result.dtype.kind == "f" else None
    return backend.namespace.asarray(result, dtype=dtype, **backend.get_device_options(like))


def add_gradient_check(measure: ConfiguredMeasure) -> ConfiguredMeasure:
    """Return a copy of `measure` that raises `GradientRequiredError` for a value with a derivative."""

    def compute_constant(p: Any, q: Any, **options: Any) -> Array:
        value = measure.function(p, q, **options)
        if requires_gradient(value):
            raise GradientRequiredError
        return value

    return dataclasses.replace(measure, function=compute_constant)


def compute_differentiable_matrix(measure: ConfiguredMeasure, p: Distribution, q: Distribution) -> Array:
    """Return the matrix as a tensor, computed with differentiable operations only."""
    if isinstance(p, DistributionList) and isinstance(q, DistributionList):
        entries = convert_to_tensors(*(measure(row, column) for row in p.members for column in q.members))
        matrix = get_namespace(*entries).stack(entries).reshape(len(p.members), len(q.members))
    else:
        member_size = max(estimate_member_size(p), estimate_member_size(q))
        term_count = p.batch_shape[0] * q.batch_shape[0] * member_size
        advice = "Pass NumPy arrays or detached tensors, or a slice of p at a time."
        # A measure saves several arrays of that size for its gradient.
        validate_result_size(8 * term_count, f"Gradients would need {term_count:,} terms at once", advice)
        matrix = measure(p.select((slice(None), None)), q.select((None, slice(None))))
    return measure.scale * matrix
