"""The entry point of quadrature: from distributions, batches and tensors to single densities, and back."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_tensors,
    is_tensor,
    requires_gradient,
)
from howfar.backends.compilation import is_compiling
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.dispatch import (
    GEOMETRIC_PRIMITIVES,
    UnsupportedMeasureError,
    dispatch_formula,
    get_disjoint_value,
)
from howfar.distributions.quadrature import cdf_distances, circular, density_measures, mmd, peaks, wasserstein
from howfar.distributions.quadrature.cdf_table import CdfTable, tabulate_sample
from howfar.distributions.quadrature.clenshaw_curtis import QuadratureError
from howfar.distributions.quadrature.operands import create_host_operand, get_parameters
from howfar.distributions.quadrature.specification import DensitySpecification, specify_finite_density
from howfar.distributions.samples import Samples

_FORMULAS: dict[str, Callable[..., float]] = {
    "entropy": density_measures.compute_entropy,
    "kl": density_measures.compute_kl,
    "log_affinity": density_measures.compute_log_affinity,
    "max_log_ratio": peaks.compute_max_log_ratio,
    "hellinger": density_measures.compute_hellinger,
    "js": density_measures.compute_js,
    "total_variation": density_measures.compute_total_variation,
    "wasserstein": wasserstein.compute_wasserstein,
    "ks": cdf_distances.compute_ks,
    "energy": cdf_distances.compute_energy,
    "mmd": mmd.compute_mmd,
}
_DISPLAY_NAMES = {"log_affinity": "The affinity", "max_log_ratio": "renyi of order inf"}


def evaluate_measure(name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Array:
    """Return the measure over the broadcast batch, or `NotImplemented` if an operand is not univariate."""
    is_geometric = name in (*GEOMETRIC_PRIMITIVES, "mmd")
    if not all(each.is_univariate or _is_finite_operand(each, is_geometric) for each in operands):
        return NotImplemented
    shapes = [each.batch_shape for each in operands]
    shape = np.broadcast_shapes(*shapes) if any(shapes) else ()
    tensors = [array for each in operands for array in get_parameters(each).values() if is_tensor(array)]
    if not is_geometric and len({getattr(each, "discrete", True) for each in operands}) > 1:
        result = np.full(shape, get_disjoint_value(name, **options))
    elif any(map(requires_gradient, tensors)):
        return _evaluate_differentiably(name, operands, shape, options)
    elif tensors or shape:
        result = _evaluate_members(name, [create_host_operand(each, {}) for each in operands], options)
    else:
        return _evaluate_single(name, operands, options)
    return convert_to_tensors(result, *tensors)[0] if tensors and result is not NotImplemented else result


def _evaluate_members(name: str, operands: Sequence[Distribution], options: dict[str, Any]) -> Array:
    result = np.empty(np.broadcast_shapes(*(each.batch_shape for each in operands)))
    for index in np.ndindex(result.shape):
        # A member may have a closed form although its batch has none.
        value = dispatch_formula(name, *(each.get_member(index) for each in operands), **options)
        if value is NotImplemented:
            return value
        result[index] = value
    return result


def _evaluate_differentiably(
    name: str, operands: tuple[Any, ...], shape: tuple[int, ...], options: dict[str, Any]
) -> Array:
    from howfar.distributions.quadrature.gradients import evaluate_with_gradients

    def create_error(reason: str) -> UnsupportedMeasureError:
        type_names = " and ".join(type(each).__name__ for each in operands)
        return UnsupportedMeasureError(
            f"{_DISPLAY_NAMES.get(name, name)} has no closed form for {type_names}, and {reason}."
        )

    def evaluate_on_host(*hosts: Distribution) -> Array:
        if (result := _evaluate_members(name, hosts, options)) is NotImplemented:
            raise create_error(f"quadrature does not support {options}")
        return result

    if is_compiling():
        raise create_error("torch.compile cannot trace quadrature. Call it outside the compiled function")
    return evaluate_with_gradients(name, evaluate_on_host, operands, shape, options)


def _is_finite_operand(distribution: Distribution, is_geometric: bool) -> bool:
    if is_geometric:
        return isinstance(distribution, Samples) and distribution.dimensions == 1
    return isinstance(distribution, Categorical)


def _convert_finite_operand(
    distribution: Any, other: DensitySpecification
) -> DensitySpecification | CdfTable:
    """Convert a sample or a Categorical to the coordinates of the density with which it is compared."""
    if isinstance(distribution, Samples):
        if distribution.values.dtype.kind in "Mm":
            raise TypeError(
                f"A sample of times (dtype {distribution.values.dtype}) cannot be compared with a "
                "distribution of numbers. Convert it to numbers first."
            )
        values = circular.wrap_values(distribution.values.astype(np.float64, copy=False), other)
        return tabulate_sample(values, distribution.weights)
    if distribution.logits is None:
        log_masses = np.log(distribution.probabilities)
    else:
        log_masses = distribution.logits.astype(np.float64) - distribution.logits.max()
        log_masses -= np.logaddexp.reduce(log_masses)
    outcomes = distribution.labels or distribution.support
    outcomes = np.arange(len(log_masses)) if outcomes is None else outcomes
    if not all(isinstance(outcome, numbers.Real) for outcome in np.asarray(outcomes, dtype=object)):
        raise TypeError("The outcomes of a Categorical must be numbers to be matched with those of a count.")
    return specify_finite_density(np.asarray(outcomes, dtype=np.float64) - other.lattice_offset, log_masses)


def _compute_on_circle(operands: list[Any], period: Any, order: float) -> float:
    from howfar.distributions.quadrature.circular_wasserstein import compute_circular_wasserstein

    return compute_circular_wasserstein(operands[0], operands[1], order, period)


def _evaluate_single(name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> float:
    try:
        with np.errstate(all="ignore"):
            densities = [each.specify_density() for each in operands if each.is_univariate]
            first = densities[0]
            if len(densities) == 1:
                inputs = [first if x.is_univariate else _convert_finite_operand(x, first) for x in operands]
                if name == "wasserstein" and first.period:
                    return _compute_on_circle(inputs, first.period, **options)
                return _FORMULAS[name](*inputs, **options)
            if name == "wasserstein" and (aligned := circular.align_on_circle(*densities)):
                return _compute_on_circle(aligned, first.period or densities[1].period, **options)
            if name in (*GEOMETRIC_PRIMITIVES, "mmd"):
                return _FORMULAS[name](*circular.align_periods(*densities), **options)
            if not math.isclose(first.lattice_offset, densities[1].lattice_offset, abs_tol=1e-12):
                return get_disjoint_value(name, **options)
            return _FORMULAS[name](*circular.align_windows(*densities), **options)
    except QuadratureError as error:
        description = " and ".join(map(repr, operands))
        raise QuadratureError(
            f"{_DISPLAY_NAMES.get(name, name)} of {description} cannot be computed to 1e-9: {error}."
        ) from None
