"""Functions of tensors that a compiler treats as one operation."""

from collections.abc import Callable, Sequence
from typing import Any

from howfar.backends.arrays import get_tensor_backend
from howfar.backends.base import OPERATORS, Array, OutputSpecification


class Operator:
    """A function `function(*tensors, *options)` that returns a list of new tensors without gradients.

    It may launch Triton kernels and, unless its tensors are JAX's, branch and loop on their values:
    torch.compile does not trace it. `describe_outputs` takes the same arguments, and gives the shape and
    dtype of each output from shapes and dtypes alone. Options must be Python literals.
    """

    def __init__(
        self, function: Callable[..., list[Array]], describe_outputs: Callable[..., list[OutputSpecification]]
    ) -> None:
        self.function, self.describe_outputs = function, describe_outputs
        self.name = f"{function.__module__}.{function.__name__}"
        OPERATORS[self.name] = self

    def __call__(self, tensors: Sequence[Array], *options: Any) -> list[Array]:
        backend = get_tensor_backend(*tensors)
        return backend.call_operator(self.name, self.function, [backend.detach(x) for x in tensors], options)
