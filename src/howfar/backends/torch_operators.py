"""The custom operator through which torch.compile calls an `Operator`."""

import ast

import torch

from howfar.backends.base import OPERATORS


# An operator may read values on the host, which a CUDA graph cannot capture.
@torch.library.custom_op(
    "howfar::call",
    mutates_args=(),
    **({"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}),
)
def call_by_name(name: str, tensors: list[torch.Tensor], options: str) -> list[torch.Tensor]:
    """Run the operator `name`. `options` is the representation of a tuple of literals."""
    return [output.contiguous() for output in OPERATORS[name](tensors, *ast.literal_eval(options))]


@call_by_name.register_fake
def _allocate_outputs(name: str, tensors: list[torch.Tensor], options: str) -> list[torch.Tensor]:
    specifications = OPERATORS[name].describe_outputs(*tensors, *ast.literal_eval(options))
    return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in specifications]
