"""The base class of the parametric families: validated parameters, broadcasting and batch indexing."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from howfar.backends.arrays import (
    Array,
    can_inspect,
    convert_to_numpy,
    convert_to_real_array,
    convert_to_tensors,
    detach,
    get_backend,
    get_namespace,
    has_any_tensor,
    is_tensor,
    is_tensor_within,
    requires_gradient,
    validate_elements,
)
from howfar.backends.deferred_checks import read_checks
from howfar.distributions.base import Distribution
from howfar.numerics.elementary import sqrt, where
from howfar.numerics.shapes import broadcast_shapes


@dataclass(frozen=True)
class Domain:
    """The closed interval of valid values of a parameter."""

    low: float
    high: float
    constraint: str
    is_integer: bool = False

    def validate_parameter(self, value: Any, name: str) -> Array:
        """Return `value` as a float, a float64 array or a tensor, or raise for its first invalid entry."""
        if (
            type(value) in (float, int, np.float64)
            and self.low <= value <= self.high
            and not (self.is_integer and value % 1)
        ):
            return float(value)
        if not self.is_integer and is_tensor_within(value, self.low, self.high):
            return value
        values = convert_to_real_array(value, name)
        values = convert_to_tensors(values)[0] if is_tensor(values) else values.astype(np.float64, copy=False)
        is_valid = self._contains_all(values) or self._contains_entries(values)
        if self.is_integer:
            is_valid = is_valid & (values == get_namespace(values).floor(values))
        values = validate_elements(is_valid, values, name, f"it must be {self.constraint}.")
        return values if values.ndim or is_tensor(values) else float(values)

    def _contains_all(self, values: Array) -> bool:
        if 0 in values.shape or not can_inspect(values):
            return False
        minimum, maximum = get_backend(values).compute_min_max(detach(values))
        return self.low <= float(minimum) and float(maximum) <= self.high

    def _contains_entries(self, values: Array) -> Array:
        # In a dtype narrower than float64 the bounds would round to 0 and inf.
        limits = get_namespace(values).finfo(values.dtype)
        low = max(self.low, float(limits.smallest_normal if self.low > 0 else limits.min))
        high = min(self.high, 1 - float(limits.eps) / 2 if self.high < 1 else float(limits.max))
        return (values >= low) & (values <= high)


REAL = Domain(-1e300, 1e300, "finite (at most 1e300 in magnitude)")
POSITIVE = Domain(1e-300, 1e300, "positive and finite (from 1e-300 to 1e300)")
NON_NEGATIVE = Domain(0.0, 1e300, "non-negative and finite (at most 1e300)")
PROBABILITY = Domain(0.0, 1.0, "a probability, from 0 to 1")
COUNT = Domain(0.0, 2.0**53, "an integer from 0 to 2**53", is_integer=True)


def get_shape(value: Array) -> tuple[int, ...]:
    """Return the shape of a parameter, which may be a float."""
    return () if type(value) is float else tuple(value.shape)


def broadcast_batch_shapes(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """Return the shape to which the named parameters broadcast."""
    if (result := broadcast_shapes(*shapes.values())) is None:
        description = " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"The parameters do not broadcast: {description}.")
    return result


def select_parameter(value: Array, shape: tuple[int, ...], index: tuple[Any, ...]) -> Array:
    """Broadcast a parameter to `shape` and index it."""
    selected = get_namespace(value).broadcast_to(value, shape)[index]
    return selected if selected.ndim or is_tensor(selected) else float(selected)


def find_own_index(
    own_shape: tuple[int, ...], shape: tuple[int, ...], index: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Return the index into `own_shape` that selects what `index` does after broadcasting to `shape`."""
    grids = (np.broadcast_to(grid, shape)[index] for grid in np.indices(own_shape, sparse=True))
    return tuple(np.array(grid) if grid.ndim else int(grid) for grid in grids)


def select_broadcast(
    distribution: Any, shape: tuple[int, ...], index: tuple[Any, ...], kept_axis_count: int = 0
) -> Any:
    """Index a batch as if it were broadcast to `shape`, which its last `kept_axis_count` axes follow."""
    own_shape = distribution.batch_shape[: len(distribution.batch_shape) - kept_axis_count]
    return distribution.select(find_own_index(own_shape, shape, index)) if own_shape else distribution


def convert_to_host(value: Array) -> Array:
    """Convert a parameter to a float or a float64 NumPy array."""
    array = convert_to_numpy(value).astype(np.float64)
    return array if array.ndim else float(array)


def format_parameter(value: Array) -> str:
    """Format a parameter for `repr`, abbreviating long arrays."""
    if isinstance(value, np.ndarray):
        return np.array2string(value, separator=", ", threshold=8, edgeitems=2)
    return repr(value).removesuffix(".0")


def promote_arrays(*values: Array) -> tuple[Array, ...]:
    """Convert all `values` to tensors if any is one; otherwise return them unchanged."""
    return convert_to_tensors(*values) if has_any_tensor(*values) else values


def cast_to_widest_float(tensor: Array) -> Array:
    """Cast a tensor to the most precise floating dtype of its library and device."""
    backend = get_backend(tensor)
    return backend.namespace.astype(tensor, backend.get_widest_float_dtype(tensor), copy=False)


def ignore_float_errors(like: Array) -> AbstractContextManager[Any]:
    """Return a context that silences NumPy's warnings, unless `like` is a tensor: torch cannot trace it."""
    return nullcontext() if is_tensor(like) else np.errstate(all="ignore")


def multiply_by_count(count: Array, value: Array) -> Array:
    """Return count × value, with 0 × inf = 0."""
    if type(count) is float and count > 0:
        return count * value
    count, value = promote_arrays(count, value)
    return count * where(count > 0, value, 0.0)


def are_equal_constants(a: Array, b: Array) -> bool:
    """Return whether two parameters are equal everywhere, and neither is traced or requires a gradient."""
    if type(a) is type(b) is float:
        return a == b
    if requires_gradient(a) or requires_gradient(b):
        return False
    return bool((convert_to_numpy(a) == convert_to_numpy(b)).all())


def compute_hypotenuse(a: Array, b: Array) -> Array:
    """Return √(a² + b²) without overflow, and with gradient 0 at 0."""
    size = abs(a) + abs(b)
    unit = where(size > 0, size, 1.0)
    return size * sqrt(where(size > 0, (a / unit) ** 2 + (b / unit) ** 2, 1.0))


class Family(Distribution):
    """A distribution with named parameters, each of which may be a batch.

    A subclass lists its parameters in `domains`, and passes their values to this constructor.
    """

    domains: ClassVar[dict[str, Domain]] = {}
    event_ranks: ClassVar[dict[str, int]] = {}
    """For each parameter that is a vector or a matrix, its number of axes after those of the batch."""
    alternative_parameters: ClassVar[dict[str, str]] = {}
    """For a parameter that may be derived from another, the attribute that holds the other, or else None."""

    def __init__(self, *values: Any) -> None:
        shapes = {}
        for (name, domain), value in zip(self.domains.items(), values, strict=True):
            value = domain.validate_parameter(value, name)
            setattr(self, name, value)
            if type(value) is not float:
                shapes[name] = tuple(value.shape)
        for name, rank in self.event_ranks.items():
            shape = shapes.get(name, ())
            if len(shape) < rank or shape[-1] < 2:
                raise ValueError(
                    f"{name} must have at least two entries on its last axis; got shape {shape}."
                )
            shapes[name] = shape[:-rank]
        self._batch_shape: tuple[int, ...] = ()
        if shapes:
            read_checks()
            self._batch_shape = broadcast_batch_shapes(shapes)

    @classmethod
    def from_parameters(cls, **parameters: Array) -> Self:
        """Create the distribution from scalar parameters, or batches of them, that are known to be valid."""
        self, shapes = object.__new__(cls), {}
        for name, value in parameters.items():
            setattr(self, name, value)
            if type(value) is not float:
                shapes[name] = tuple(value.shape)
        self._batch_shape = broadcast_batch_shapes(shapes)
        return self

    @property
    def parameters(self) -> dict[str, Array]:
        """The parameters by name."""
        return {name: getattr(self, name) for name in self.domains}

    @property
    def given_parameters(self) -> dict[str, Array]:
        """The parameters from which the others are derived, as `from_parameters` accepts them."""
        parameters = {}
        for name in self.domains:
            alternative = self.alternative_parameters.get(name)
            given = name if alternative is None or getattr(self, alternative) is None else alternative
            parameters[given] = getattr(self, given)
        return parameters

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._batch_shape

    def select(self, index: tuple[Any, ...]) -> Self:
        selected: dict[str, Array] = {}
        batch_shape: tuple[int, ...] = ()
        for name, value in self.parameters.items():
            event_shape = get_shape(value)[-self.event_ranks[name] :] if name in self.event_ranks else ()
            event_index = (
                (*index, *[slice(None)] * len(event_shape)) if any(i is ... for i in index) else index
            )
            selected[name] = select_parameter(value, self.batch_shape + event_shape, event_index)
            shape = get_shape(selected[name])
            batch_shape = shape[: len(shape) - len(event_shape)]
        return self.replace_parameters(selected, batch_shape)

    def replace_parameters(self, parameters: dict[str, Array], batch_shape: tuple[int, ...]) -> Self:
        """Return a copy with other parameters, which are not validated."""
        other = object.__new__(type(self))
        vars(other).update(vars(self) | parameters, _batch_shape=batch_shape)
        return other

    def copy_to_host(self) -> Self:
        """Return the same distribution with floats and NumPy arrays instead of tensors."""
        parameters = {name: convert_to_host(value) for name, value in self.parameters.items()}
        return self.replace_parameters(parameters, self.batch_shape)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={format_parameter(value)}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({arguments})"
