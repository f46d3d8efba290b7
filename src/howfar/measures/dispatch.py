"""The argument conversion, validation and result conversion that all measures share."""

from typing import Any

import numpy as np

from howfar.backends.arrays import Array, is_tensor
from howfar.backends.deferred_checks import call_holding_checks, read_checks
from howfar.distributions.adapters import adapt_distribution, is_foreign_distribution
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import UnsupportedMeasureError
from howfar.measures import deferred_formulas  # noqa: F401
from howfar.numerics.shapes import broadcast_shapes


def convert_known_distribution(value: Any) -> Distribution | None:
    """Return a howfar, SciPy or torch distribution as a `Distribution`; None for any other value."""
    if type(value) is np.ndarray:
        return None
    if isinstance(value, Distribution):
        return value
    if not is_tensor(value) and is_foreign_distribution(value):
        return call_holding_checks(adapt_distribution, value)
    return None


def validate_batch_shapes(p: Distribution, q: Distribution) -> None:
    """Raise ValueError unless the batch shapes broadcast."""
    p_shape, q_shape = p.batch_shape, q.batch_shape
    if p_shape != q_shape and broadcast_shapes(p_shape, q_shape) is None:
        raise ValueError(
            f"p has batch shape {p_shape} and q has batch shape {q_shape}, which do not broadcast. "
            "For all pairs use pairwise(p, q)."
        )


def create_unsupported_error(
    measure: str, *distributions: Distribution, advice: str = ""
) -> UnsupportedMeasureError:
    """Return the error for a measure that has no formula for these distribution types."""
    type_names = " and ".join(
        type(distribution).__name__.removeprefix("Finite") for distribution in distributions
    )
    advice = (
        advice
        or "For two densities use estimate_divergence. Otherwise draw a sample from each, "
        "and compare those with estimate or wasserstein."
    )
    return UnsupportedMeasureError(
        f"{measure} has no exact or error-controlled method for {type_names}. {advice}"
    )


def convert_result(result: Array) -> Array:
    """Return a float for one pair, an array for a batch, and a tensor once its queued checks pass."""
    if type(result) is float:
        return result
    if is_tensor(result):
        read_checks()
        return result
    return float(result) if np.ndim(result) == 0 else result
