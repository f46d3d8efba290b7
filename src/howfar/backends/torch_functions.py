"""Autograd functions that connect NumPy code to torch."""

from typing import Any

import numpy as np
import torch

from howfar.backends.base import Array, HostFunction
from howfar.backends.torch_internals import has_storage, is_graph_retained, read_values
from howfar.backends.torch_threads import call_on_torch_threads


def convert_to_numpy(tensor: Array) -> np.ndarray:
    """Return the values of `tensor` on the host. NumPy has no bfloat16, so that becomes float32."""
    return read_values(tensor.float() if tensor.dtype is torch.bfloat16 else tensor)


def wrap_array(values: Array, like: Array) -> Array:
    """Return NumPy `values` as a CPU tensor: float64 if `like` is, else float32."""
    array, dtype = np.asarray(values), np.float64 if like.dtype is torch.float64 else np.float32
    if array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    return torch.from_numpy(array)


def _append_axes(tensor: Array, ndim: int) -> Array:
    return _append_axes(tensor.unsqueeze(-1), ndim) if 0 < tensor.ndim < ndim else tensor


def _make_savable(tensors: tuple[Array, ...]) -> tuple[Array, ...]:
    # A tensor created in `inference_mode`, such as a teacher's output, cannot be saved directly.
    return tuple([tensor.clone() if tensor.is_inference() else tensor for tensor in tensors])


def run_cpu_kernel(forward: HostFunction, tensors: tuple[Array, ...]) -> Array:
    """Return `forward` of the values of CPU tensors, as a tensor of the first one's dtype."""
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    return wrap_array(call_on_torch_threads(forward, *arrays), tensors[0])


class KernelCall(torch.autograd.Function):
    """Implements `TensorBackend.call_cpu_kernel`."""

    @staticmethod
    def forward(context: Any, functions: tuple[Any, ...], *tensors: Array) -> Array:
        context.functions = functions
        context.save_for_backward(*_make_savable(tensors))
        return run_cpu_kernel(functions[0], tensors)

    @staticmethod
    def backward(context: Any, cotangent: Array) -> tuple[Array, ...]:
        (_, backward, formula), tensors = context.functions, context.saved_tensors
        flags = context.needs_input_grad[1:]
        if not torch.is_grad_enabled() and has_storage(cotangent):
            arrays = [tensor.numpy(force=True) for tensor in (cotangent, *tensors)]
            if (gradients := call_on_torch_threads(backward, flags, *arrays)) is not None:
                # Autograd sums each gradient over the axes along which its operand was broadcast.
                return None, *[g if g is None else wrap_array(g, cotangent) for g in gradients]
        return None, *_differentiate_formula(formula, tensors, flags, cotangent)


class PrecomputedGradient(torch.autograd.Function):
    """Implements `TensorBackend.attach_gradient`."""

    @staticmethod
    def forward(context: Any, precomputed: tuple[Any, ...], *tensors: Array) -> Array:
        result, gradients, context.formula = precomputed
        inputs = _make_savable(tensors)
        context.save_for_backward(*inputs, *(g if g is None else wrap_array(g, result) for g in gradients))
        return result

    @staticmethod
    def backward(context: Any, cotangent: Array) -> tuple[Array, ...]:
        saved = context.saved_tensors
        tensors, gradients = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        if not torch.is_grad_enabled():
            can_overwrite = has_storage(cotangent) and not is_graph_retained()
            if can_overwrite and cotangent.ndim == 0 and cotangent.item() == 1:
                return None, *gradients
            multiply = torch.Tensor.mul_ if can_overwrite else torch.mul
            # Autograd sums each gradient over the axes along which its operand was broadcast.
            return None, *[
                g if g is None else multiply(g, _append_axes(cotangent, g.ndim)) for g in gradients
            ]
        flags = [gradient is not None for gradient in gradients]
        return None, *_differentiate_formula(context.formula, tensors, flags, cotangent)


def _differentiate_formula(formula: Any, tensors: Any, flags: Any, cotangent: Array) -> list[Array | None]:
    """Return the flagged gradients of `formula(*tensors)`, with their own graph if gradients are enabled."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # New views, since one operand may be identical to another or computed from it.
        views = [tensor.view_as(tensor) for tensor in tensors]
        value = formula(*views)
    inputs = [view for view, flag in zip(views, flags, strict=True) if flag]
    results = iter(
        torch.autograd.grad(value, inputs, cotangent, create_graph=create_graph, allow_unused=True)
    )
    return [next(results) if flag else None for flag in flags]


class CustomBackward(torch.autograd.Function):
    """Implements `TensorBackend.attach_backward`. The operands are the tensors and then the residuals."""

    @staticmethod
    def forward(
        context: Any, backward: Any, formula: Any, tensor_count: int, value: Array, *operands: Array
    ) -> Array:
        context.functions, context.tensor_count = (backward, formula), tensor_count
        if not torch.compiler.is_compiling():
            operands = _make_savable(operands)
        context.save_for_backward(*operands)
        return value.clone()

    @staticmethod
    def backward(context: Any, cotangent: Array) -> tuple[Array, ...]:
        (backward, formula), saved = context.functions, context.saved_tensors
        tensors, residuals = saved[: context.tensor_count], saved[context.tensor_count :]
        if not torch.is_grad_enabled() or torch.compiler.is_compiling():
            gradients = backward(cotangent, *residuals)
        elif formula is None:
            # The gradients can be used; only differentiating them raises.
            with torch.no_grad():
                gradients = backward(cotangent, *residuals)
            gradients = [
                g if g is None else _FinalDerivative.apply(g, cotangent, *tensors) for g in gradients
            ]
        else:
            gradients = _differentiate_formula(
                formula, tensors, [x.requires_grad for x in tensors], cotangent
            )
        return None, None, None, None, *gradients, *[None] * len(residuals)


class _FinalDerivative(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gradient: Array, *sources: Array) -> Array:
        return gradient.clone()

    @staticmethod
    def backward(context: Any, cotangent: Array) -> tuple[Array, ...]:
        raise NotImplementedError("This result has first derivatives only.")


class HostCall(torch.autograd.Function):
    """Implements `TensorBackend.call_on_host`, for a function that returns a list of arrays."""

    @staticmethod
    def forward(function: HostFunction, backward: Any, *tensors: Array) -> tuple[Array, ...]:
        results = function(*(convert_to_numpy(tensor).astype(np.float64) for tensor in tensors))
        options = {"dtype": tensors[0].dtype, "device": tensors[0].device}
        return tuple(torch.asarray(np.array(result, np.float64), **options) for result in results)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.host_backward = inputs[1]
        context.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(context: Any, *cotangents: Array) -> tuple[Array, ...]:
        if context.host_backward is None:
            raise NotImplementedError("This result has first derivatives only.")
        return None, None, *HostCall.apply(context.host_backward, None, *cotangents, *context.saved_tensors)

    @staticmethod
    def vmap(batch: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[tuple[Array, ...], int]:
        results = [
            HostCall.apply(
                *(x if axis is None else x.select(axis, index) for x, axis in zip(inputs, axes, strict=True))
            )
            for index in range(batch.batch_size)
        ]
        return tuple(map(torch.stack, zip(*results, strict=True))), 0
