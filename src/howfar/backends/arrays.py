"""Backend selection, and the conversions that let NumPy arrays and tensors share one code path.

torch, JAX and CuPy are imported only if the caller has imported them.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from howfar.backends.base import NUMPY_BACKEND, ArrayBackend, TensorBackend
from howfar.backends.base import Array as Array
from howfar.backends.deferred_checks import is_device_validation_enabled, queue_check, read_checks

_HOST_TYPES = frozenset({np.ndarray, float, int, bool, np.float64, np.bool_, list, tuple})
_backend_by_type: dict[type, ArrayBackend] = {}


def _is_torch(x: object) -> bool:
    """Return whether `x` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def _is_jax(x: object) -> bool:
    """Return whether `x` is a JAX array."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(x, jax.Array)


def _is_cupy(x: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def is_tensor(x: object) -> bool:
    """Return whether `x` is an array of a library other than NumPy."""
    return type(x) not in _HOST_TYPES and (_is_torch(x) or _is_jax(x) or _is_cupy(x))


def has_any_tensor(*values: object) -> bool:
    """Return whether any of `values` is a tensor."""
    return any(map(is_tensor, values))


def _load_backend(tensor: Array) -> ArrayBackend:
    backend: ArrayBackend
    # torch.compile can trace an import statement, but not importlib.
    if _is_torch(tensor):
        from howfar.backends.torch_backend import TORCH_BACKEND

        backend = TORCH_BACKEND
    elif _is_cupy(tensor):
        from howfar.backends.cupy_backend import CUPY_BACKEND

        backend = CUPY_BACKEND
    else:
        from howfar.backends.jax_backend import JAX_BACKEND

        backend = JAX_BACKEND
    # torch.compile forbids side effects in some contexts.
    if not backend.is_abstract(tensor):
        _backend_by_type[type(tensor)] = backend
    return backend


def get_backend(*values: object) -> ArrayBackend:
    """Return the backend of the first tensor among `values`, or NumPy's."""
    for value in values:
        if type(value) in _backend_by_type:
            return _backend_by_type[type(value)]
        if is_tensor(value):
            return _load_backend(value)
    return NUMPY_BACKEND


def get_tensor_backend(*values: object) -> TensorBackend:
    """Return the backend of the first tensor among `values`, which must contain one."""
    backend = get_backend(*values)
    assert backend is not NUMPY_BACKEND
    return backend  # type: ignore[return-value]


def get_namespace(*values: object) -> Any:
    """Return the array API namespace of the first tensor among `values`, or NumPy."""
    return get_backend(*values).namespace


def is_traced(x: object) -> bool:
    """Return whether only the shape of a value computed from `x` is known, as under `jit` or `vmap`."""
    return type(x) not in _HOST_TYPES and get_backend(x).is_traced(x)


def is_on_accelerator(x: object) -> bool:
    """Return whether `x` is a tensor on a GPU or a similar device."""
    return type(x) not in _HOST_TYPES and get_backend(x).is_on_accelerator(x)


def can_inspect(x: object) -> bool:
    """Return whether a value computed from `x` can be read without waiting for a device."""
    if type(x) in _HOST_TYPES:
        return True
    backend = get_backend(x)
    return not (backend.is_traced(x) or backend.is_on_accelerator(x))


def is_abstract(x: object) -> bool:
    """Return whether the values of `x` itself cannot be read."""
    return get_backend(x).is_abstract(x)


def requires_gradient(x: object) -> bool:
    """Return whether reading the values of `x` could drop a derivative; always true if `x` is abstract."""
    return get_backend(x).requires_gradient(x)


def detach(x: Array) -> Array:
    """Return `x` as a constant, through which no gradient flows."""
    return get_backend(x).detach(x)


def move_axis(x: Array, source: int, destination: int) -> Array:
    """Move one axis of `x`."""
    return get_backend(x).move_axis(x, source, destination)


def convert_to_numpy(x: Array) -> np.ndarray:
    """Return the values of an array that is not abstract, on the host. bfloat16 becomes float32."""
    # Code on the host must never see values whose checks are still queued.
    read_checks(even_if_held=True)
    return get_backend(x).convert_to_numpy(x)


def _share_torch_float_dtype(values: tuple[Array, ...]) -> bool:
    if not (_is_torch(first := values[0]) and (dtype := first.dtype).is_floating_point):
        return False
    return len(values) == 1 or all(_is_torch(value) and value.dtype is dtype for value in values[1:])


def convert_to_tensors(*values: Array) -> tuple[Array, ...]:
    """Convert all `values` to the library, device and common floating dtype of the tensors among them."""
    if _share_torch_float_dtype(values):
        return values
    tensors = [value for value in values if is_tensor(value)]
    backend = get_backend(*tensors)
    if any(get_backend(tensor) is not backend for tensor in tensors[1:]):
        raise TypeError(
            "Arrays of torch, JAX and CuPy cannot be mixed in one call. Convert them to one library."
        )
    xp = backend.namespace
    float_dtypes = [tensor.dtype for tensor in tensors if xp.isdtype(tensor.dtype, "real floating")]
    dtype = xp.result_type(*float_dtypes) if float_dtypes else xp.asarray(0.0).dtype
    device_options = backend.get_device_options(tensors[0])
    return tuple(
        xp.astype(value, dtype, copy=False)
        if is_tensor(value)
        # Unlike a copy from the host, filling does not wait for the device.
        else xp.full((), value, dtype=dtype, **device_options)
        if type(value) is float and abs(value) < 6e4
        else xp.asarray(np.array(value, dtype=np.float64), dtype=dtype, **device_options)
        for value in values
    )


def convert_like(values: Array, like: Array) -> Array:
    """Convert NumPy `values` to the library, device and floating dtype of the tensor `like`."""
    return convert_to_tensors(like, values)[1]


def promote_to_float32(x: Array) -> Array:
    """Return a floating tensor in at least float32: half precision lacks the range and precision for sums."""
    if x.dtype.itemsize >= 4:
        return x
    xp = get_namespace(x)
    return xp.astype(x, xp.float32)


def convert_to_float64(tensor: Array) -> np.ndarray:
    """Return a float64 NumPy array. NumPy does the cast: torch's threads would spin while kernels run."""
    return convert_to_numpy(tensor).astype(np.float64, copy=False)


def cast_like(x: Array, like: Array) -> Array:
    """Cast `x` to the dtype of `like`."""
    return x if x.dtype == like.dtype else get_namespace(x).astype(x, like.dtype)


def _create_ragged_error(name: str) -> ValueError:
    return ValueError(f"{name} is ragged: its rows must all have the same length.")


def _stack_rows(values: Any, name: str) -> Array:
    rows = convert_to_tensors(*(convert_to_real_array(value, name) for value in values))
    if len({tuple(row.shape) for row in rows}) > 1:
        raise _create_ragged_error(name)
    return get_namespace(*rows).stack(rows)


def _contains_tangent(values: Any) -> bool:
    """Return whether a nested sequence holds a torch dual tensor, whose tangent NumPy would silently drop."""
    if sys.modules.get("torch") is None:
        return False
    import howfar.backends.torch_internals as torch_internals

    return torch_internals.is_forward_mode_active() and any(
        _contains_tangent(value) if type(value) in (list, tuple) else requires_gradient(value)
        for value in values
    )


def convert_to_real_array(values: Any, name: str) -> Array:
    """Convert `values` to real numbers in their own dtype. A tensor or a list of tensors gives a tensor."""
    if is_tensor(values):
        if "complex" in str(values.dtype):
            raise TypeError(f"{name} must hold real numbers, not complex ones; got dtype {values.dtype}.")
        if get_backend(values).is_sparse(values):
            raise TypeError(f"{name} is a sparse tensor. Use {name}.to_dense().")
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill or drop them first.")
    is_sequence = type(values) in (list, tuple)
    if is_sequence and values and (is_tensor(values[0]) or _contains_tangent(values)):
        return _stack_rows(values, name)
    try:
        array = np.asarray(values)
    except ValueError:
        raise _create_ragged_error(name) from None
    except (RuntimeError, TypeError):
        # A later element is a tensor that is traced or requires a gradient.
        if not is_sequence:
            raise
        return _stack_rows(values, name)
    if array.dtype.kind in "fiub":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind != "O":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype} values.")
    floats = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        try:
            floats[index] = value.__float__()
        except (AttributeError, TypeError, ValueError, OverflowError):
            element_name = format_element_name(name, index)
            raise ValueError(f"{element_name} is {value!r:.60}, which is not a number.") from None
    return floats


def format_element_name(name: str, index: tuple[int, ...]) -> str:
    """Return for example `q[3, 1]`, or only `name` for a scalar."""
    return f"{name}[{', '.join(str(int(i)) for i in index)}]" if index else name


def validate_elements(
    is_valid: Array, values: Array, name: str, constraint: str | Callable[[Any], str]
) -> Array:
    """Return `values` if `is_valid` holds everywhere; otherwise raise "name[i] is v, but <constraint>".

    Traced values cannot be inspected, so there the invalid elements are returned as NaN.
    """
    if is_valid is True:
        return values
    if is_traced(is_valid):
        return get_namespace(is_valid).where(is_valid, values, np.nan)

    def raise_error() -> None:
        mask = convert_to_numpy(is_valid)
        index = tuple(int(i) for i in np.unravel_index(np.argmin(mask), mask.shape))
        value = np.broadcast_to(convert_to_numpy(values), mask.shape)[index]
        reason = constraint(value) if callable(constraint) else constraint
        raise ValueError(f"{format_element_name(name, index)} is {value}, but {reason}")

    check_mask(is_valid, raise_error)
    return values


def is_tensor_within(x: object, low: float, high: float) -> bool:
    """Return True only if `x` is a valid floating CPU tensor with all entries from `low` to `high`.

    It takes a fraction of the time of a general validation, which must run if it returns False.
    """
    backend = _backend_by_type.get(type(x))
    return backend is not None and backend.is_within(x, low, high)


def check_mask(is_valid: Array, raise_error: Callable[[], object]) -> None:
    """Call `raise_error` unless the concrete mask holds everywhere; on an accelerator, in `read_checks`."""
    if is_on_accelerator(is_valid):
        queue_check(is_valid, get_namespace(is_valid), raise_error)
    elif is_valid is False or not is_valid.all():
        raise_error()


def read_checks_with(condition: Array) -> bool:
    """Return whether a concrete mask holds everywhere, reading the queued checks at the same time."""
    if not (is_on_accelerator(condition) and is_device_validation_enabled()):
        return bool(condition.all())
    failures: list[None] = []
    queue_check(condition, get_namespace(condition), lambda: failures.append(None))
    read_checks(even_if_held=True)
    return not failures
