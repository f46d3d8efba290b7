"""Uniform access to the arrays of the operands of quadrature: densities, samples and Categoricals."""

from typing import Any

from howfar.backends.arrays import Array, convert_to_float64, convert_to_numpy
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.samples import Samples


def get_parameters(operand: Any) -> dict[str, Array]:
    """Return by name the arrays that a measure may depend on differentiably."""
    if isinstance(operand, Samples):
        return {"values": operand.values} | ({} if operand.weights is None else {"weights": operand.weights})
    if isinstance(operand, Categorical):
        return {"weights": operand.probabilities} if operand.logits is None else {"logits": operand.logits}
    return operand.parameters


def create_host_operand(operand: Any, parameters: dict[str, Array]) -> Any:
    """Return `operand` without tensors, with `parameters` in place of its own."""
    parameters = get_parameters(operand) | parameters
    if isinstance(operand, Samples):
        return operand.replace_arrays(parameters["values"], parameters.get("weights")).copy_to_host()
    if not isinstance(operand, Categorical):
        return operand.replace_parameters(parameters, operand.batch_shape).copy_to_host()
    arrays: dict[str, Any] = {name: convert_to_float64(values) for name, values in parameters.items()}
    host = Categorical(**arrays)
    host.labels = operand.labels
    host.support = None if operand.support is None else convert_to_numpy(operand.support)
    return host
