"""Gradients of the measures by quadrature, as central differences in each parameter.

Unlike a derivative under the integral, a difference of whole results also holds for a moving support, a
kink or a maximum. The results are accurate to about 1e-13, so a step of 3e-5 leaves about eight digits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from howfar.backends.arrays import Array, convert_to_tensors, get_tensor_backend, is_tensor, requires_gradient
from howfar.distributions.quadrature.operands import create_host_operand, get_parameters
from howfar.distributions.quadrature.sample_gradients import compute_sample_gradients
from howfar.distributions.samples import Samples

_RELATIVE_STEP = 2.0**-15
# A smaller relative change of the result is dominated by its rounding error.
_MIN_RELATIVE_CHANGE = 1e-8
_UNBOUNDED_MEASURES = ("kl", "wasserstein", "energy")

HostMeasure: TypeAlias = Callable[..., Array]
"""Maps operands without tensors to the value of a measure."""


def _get_bounds(owner: Any, name: str, value: float) -> tuple[float, float]:
    """Return the range of a parameter. If it has no declared domain, its name and sign decide."""
    if domain := getattr(owner, "domains", {}).get(name):
        return (-math.inf, math.inf) if domain.low < 0 else (0.0, 1.0 if domain.high <= 1 else math.inf)
    if name == "weights":
        return 0.0, math.inf
    if name.endswith(("loc", "logits", "values")) or value == 0:
        return -math.inf, math.inf
    return (0.0, math.inf) if value > 0 else (-math.inf, 0.0)


def _choose_step(owner: Any, name: str, value: float, margin: float) -> float:
    """Return a step that moves the distribution by a small fixed fraction of its spread."""
    step = _RELATIVE_STEP * (1.0 if margin == math.inf else margin or 1e-2)
    if name == "weights" or not owner.is_univariate or not margin:
        return step
    density = owner.specify_density()
    if density.discrete:
        distance_to_bound = min(density.center - density.low, density.high - density.center)
        return step / max(1.0, distance_to_bound / (density.spread or 1.0)) if margin < math.inf else step
    step = max(step, 1e-12 * abs(value))
    moved = create_host_operand(owner, {name: value + step}).specify_density()
    shift = (abs(moved.center - density.center) + abs(moved.spread - density.spread)) / density.spread
    if shift > _RELATIVE_STEP or (shift and margin == math.inf):
        step *= _RELATIVE_STEP / shift
    return max(step, 4 * math.ulp(value))


def _differentiate_entry(
    evaluate: Callable[[float], float],
    result: float,
    owner: Any,
    name: str,
    value: float,
    power: float,
    may_grow: bool,
) -> float:
    """Return the derivative of `evaluate` at `value`, from differences of its smoother `power`."""
    low, high = _get_bounds(owner, name, value)
    margin = min(value - low, high - value)
    step = _choose_step(owner, name, value, margin)
    for _ in range(6):
        # A side beyond the range, or with an infinite result, leaves a one-sided difference.
        sides = [(x, evaluate(x) if low <= x <= high else math.inf) for x in (value - step, value + step)]
        (left, before), (right, after) = (
            side if math.isfinite(side[1]) else (value, result) for side in sides
        )
        is_resolved = max(abs(before - result), abs(after - result)) > _MIN_RELATIVE_CHANGE * abs(result)
        if is_resolved or not may_grow or 1000 * step > margin:
            break
        step *= 16
    if left == right:
        return 0.0
    change = (
        after - before
        if power == 1
        else result * ((after / result) ** power - (before / result) ** power) / power
    )
    return change / (right - left)


def _differentiate_single(
    name: str,
    measure: HostMeasure,
    operands: list[Any],
    slots: list[tuple[int, str]],
    options: dict[str, Any],
) -> list[np.ndarray]:
    """Return the gradient for each (operand index, parameter name) of single distributions."""
    hosts = [create_host_operand(each, {}) for each in operands]
    result = float(measure(*hosts))
    is_root = name in ("energy", "mmd") or options.get("squared") is False
    power = options.get("order", 2.0 if is_root else 1.0)
    # A distance has its minimum at 0, where the gradient is 0 by convention.
    is_constant = not math.isfinite(result) or (result == 0 and name != "entropy")
    gradients, sample_gradients = [], None
    for position, parameter in slots:
        operand = operands[position]
        values = np.asarray(get_parameters(operand)[parameter], dtype=np.float64)
        gradient = np.zeros(values.shape)
        if isinstance(operand, Samples) and not is_constant:
            density = hosts[1 - position].specify_density()
            if not (density.period and name == "wasserstein"):
                sample_gradients = sample_gradients or compute_sample_gradients(
                    name, hosts[position], density, result, **options
                )
                gradients.append(sample_gradients[parameter])
                continue
        for index in () if is_constant else np.ndindex(values.shape):

            def evaluate_at(
                x: float,
                index: Any = index,
                position: int = position,
                parameter: str = parameter,
                values: np.ndarray = values,
            ) -> float:
                changed = values.copy()
                changed[index] = x
                host = create_host_operand(operands[position], {parameter: changed})
                return float(measure(*hosts[:position], host, *hosts[position + 1 :]))

            owner, own_name = (
                operand.find_parameter_owner(parameter, index)
                if operand.is_univariate
                else (operand, parameter)
            )
            domain = getattr(owner, "domains", {}).get(own_name)
            if not (domain and domain.is_integer):
                gradient[index] = _differentiate_entry(
                    evaluate_at,
                    result,
                    owner,
                    own_name,
                    float(values[index]),
                    power if power < math.inf else 1.0,
                    name in _UNBOUNDED_MEASURES,
                )
        gradients.append(gradient)
    return gradients


def _sum_to_shape(gradient: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    gradient = gradient.sum(axis=tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(axis=tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def evaluate_with_gradients(
    name: str,
    measure: HostMeasure,
    operands: tuple[Any, ...],
    shape: tuple[int, ...],
    options: dict[str, Any],
) -> Array:
    """Return `measure(*operands)` as a tensor of `shape`, differentiable in the operands' tensors."""
    tensors = {
        (position, parameter): value
        for position, operand in enumerate(operands)
        for parameter, value in get_parameters(operand).items()
        if is_tensor(value)
    }
    converted = dict(zip(tensors, convert_to_tensors(*tensors.values()), strict=True))
    variables = [slot for slot, tensor in tensors.items() if requires_gradient(tensor)]

    def create_operands(arrays: Sequence[np.ndarray]) -> list[Any]:
        return [
            create_host_operand(
                operand, {key: x for (i, key), x in zip(variables, arrays, strict=True) if i == position}
            )
            for position, operand in enumerate(operands)
        ]

    def run_backward(cotangent: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        hosts, parts = create_operands(arrays), []
        for index in np.ndindex(shape):
            with np.errstate(all="ignore"):
                gradients = _differentiate_single(
                    name, measure, [each.get_member(index) for each in hosts], variables, options
                )
            parts.append([cotangent[index] * gradient for gradient in gradients])
        if not parts:
            return list(map(np.zeros_like, arrays))
        return [
            _sum_to_shape(np.reshape(members, shape + members[0].shape), array.shape)
            for array, members in zip(arrays, zip(*parts, strict=True), strict=True)
        ]

    return get_tensor_backend(*tensors.values()).call_on_host(
        lambda *arrays: measure(*create_operands(arrays)),
        run_backward,
        shape,
        *(converted[slot] for slot in variables),
    )
