"""The empirical distribution of a sample, and conversions of arguments to it."""

import operator
from typing import Any, Self

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_numpy,
    convert_to_real_array,
    convert_to_tensors,
    get_namespace,
    is_tensor,
    move_axis,
    validate_elements,
)
from howfar.backends.deferred_checks import read_checks
from howfar.containers.adapters import get_column_names, is_table, materialize_container
from howfar.containers.observations import (
    convert_pair_to_floats,
    convert_to_array,
    convert_to_common_scale,
    convert_to_observations,
    is_weight_vector,
)
from howfar.distributions.base import Distribution

AXIS_ADVICE = "For a batch of univariate samples pass axis=."


class Samples(Distribution):
    """The empirical distribution of observations, with probabilities proportional to their weights.

    Parameters
    ----------
    values : array_like, table or tensor
        Shape (n,) for numbers, timestamps or durations, or (n, d) for a point cloud. Two tables are
        matched by column name.
    weights : array_like or tensor, optional
        Finite and non-negative, one per observation. They need not sum to 1.
    axis : int, optional
        Interpret `values` as a batch of univariate samples, with the observations along this axis.
    name : str, default "values"
        The name of `values` in error messages.

    Attributes
    ----------
    values : array or tensor
        Shape (n,) or (n, d). In a batch, the observations are on the last axis.
    weights : array, tensor or None
        Unnormalized, with the observations on the last axis; None for equal weights.
    dimensions : int
        The number of coordinates of one observation.
    columns : tuple
        The column names of a table, or ().

    Raises
    ------
    ValueError
        If `values` is empty, ragged or not finite, or if `weights` is invalid or has another shape.
    TypeError
        If `values` contains neither real numbers nor times.

    Examples
    --------
    >>> import howfar
    >>> howfar.wasserstein(howfar.Samples([0, 10], weights=[3, 1]), howfar.Samples([0]))
    2.5
    """

    values: Array
    weights: Array | None
    dimensions: int
    columns: tuple[Any, ...] = ()

    def __init__(
        self, values: Any, weights: Any = None, *, axis: int | None = None, name: str = "values"
    ) -> None:
        self._read_arrays(values, weights, axis, name)
        read_checks()

    def _read_arrays(self, values: Any, weights: Any, axis: int | None, name: str) -> None:
        if not is_tensor(values) and is_table(values):
            values = materialize_container(values)
            self.columns = get_column_names(values) if axis in (None, 0, -2) else ()
        values = convert_to_observations(values, name)
        if values.ndim == 0:
            raise ValueError(f"{name} must be a sequence; got a single value. Put it in a list.")
        if axis is None and values.ndim > 2:
            raise _create_shape_error(values, name, AXIS_ADVICE)
        self.dimensions = 1
        if axis is not None:
            values = _move_observation_axis(values, axis, name)
        elif values.ndim == 2:
            self.dimensions = values.shape[1]
            values = values[:, 0] if self.dimensions == 1 else values
        self.values = values
        if self.size == 0 or self.dimensions == 0:
            raise _create_empty_error(name)
        self.weights = None if weights is None else self._validate_weights(weights, axis)

    def _validate_weights(self, weights: Any, axis: int | None) -> Array:
        weights = convert_to_real_array(weights, "weights")
        if not is_tensor(weights):
            weights = weights.astype(np.float64, copy=False)
            if is_weight_vector(weights) and len(weights) == self.size:
                return weights
        shape = tuple(weights.shape)
        constraint = "weights must be finite and non-negative."
        weights = validate_elements((weights >= 0) & (weights < np.inf), weights, "weights", constraint)
        if axis is not None and weights.ndim:
            weights = _move_observation_axis(weights, axis, "weights")
        if weights.shape[-1:] != (self.size,) or (axis is None and weights.ndim > 1):
            raise ValueError(f"weights must match the {self.size} observations; got shape {shape}.")
        if self.dimensions == 1:
            try:
                np.broadcast_shapes(self.values.shape, weights.shape)
            except ValueError:
                raise ValueError(f"weights must broadcast against the values; got shape {shape}.") from None
        maximum = get_namespace(weights).max(weights, axis=-1)
        validate_elements(maximum > 0, maximum, "max(weights)", "at least one weight must be positive.")
        return weights

    @property
    def size(self) -> int:
        """The number of observations."""
        return self.values.shape[-1 if self.dimensions == 1 else 0]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        if self.dimensions > 1:
            return ()
        if self.weights is None or self.weights.ndim == 1:
            return tuple(self.values.shape[:-1])
        return np.broadcast_shapes(self.values.shape[:-1], self.weights.shape[:-1])

    @property
    def has_tensors(self) -> bool:
        """Whether the values or the weights are a tensor."""
        return is_tensor(self.values) or is_tensor(self.weights)

    def select(self, index: tuple[Any, ...]) -> Self:
        if self.dimensions > 1:
            raise TypeError(f"A point cloud is one distribution, not a batch. {AXIS_ADVICE}")

        def select_array(array: Array) -> Array:
            broadcast = get_namespace(array).broadcast_to(array, (*self.batch_shape, self.size))
            return broadcast[(*index, slice(None))]

        weights = None if self.weights is None else select_array(self.weights)
        return self.replace_arrays(select_array(self.values), weights)

    def replace_arrays(self, values: Array, weights: Array | None) -> Self:
        """Return a sample with the same `dimensions` and these arrays, which are not validated."""
        sample = object.__new__(type(self))
        sample.values, sample.weights, sample.dimensions = values, weights, self.dimensions
        return sample

    def copy_to_host(self) -> Self:
        """Return the same sample in NumPy arrays."""
        weights = None if self.weights is None else convert_to_numpy(self.weights).astype(np.float64)
        return self.replace_arrays(convert_to_numpy(self.values), weights)

    def __repr__(self) -> str:
        parts = [f"{self.size:,} observation{'s' * (self.size > 1)}"]
        parts += [f"{self.dimensions} dimensions"] * (self.dimensions > 1)
        parts += ["weighted"] * (self.weights is not None)
        parts += [f"batch of shape {self.batch_shape}"] * bool(self.batch_shape)
        return f"Samples({', '.join(parts)})"


def _create_shape_error(values: Array, name: str, advice: str) -> ValueError:
    return ValueError(f"{name} must have shape (n,) or (n, d); got shape {tuple(values.shape)}. {advice}")


def _create_empty_error(name: str) -> ValueError:
    return ValueError(f"{name} is empty, but it must have at least one observation.")


def create_samples(values: Any, name: str, axis: int | None = None) -> Samples:
    """Return unweighted `Samples`, leaving any queued checks to the caller's `read_checks`."""
    samples = object.__new__(Samples)
    samples._read_arrays(values, None, axis, name)
    return samples


def _move_observation_axis(array: Array, axis: int, name: str) -> Array:
    axis = operator.index(axis)
    if array.ndim == 1:
        # A single sample broadcasts against a batch along any axis.
        return array
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"axis must be one of the {array.ndim} axes of {name}; got {axis}.")
    return array if axis == -1 else move_axis(array, axis, -1)


def convert_categorical_to_samples(distribution: Distribution, name: str) -> Distribution:
    """Return a Categorical as the weighted sample of its support, and any other distribution unchanged."""
    from howfar.distributions.categorical.distribution import Categorical

    if not isinstance(distribution, Categorical):
        return distribution
    if distribution.support is None:
        raise TypeError(
            f"The outcomes of {name} have no positions: use Categorical(weights, support=positions). "
            "For unordered outcomes use total_variation or hellinger."
        )
    support, weights = distribution.support, distribution.weights
    # The Categorical has validated its support, but adding a prior to its weights may have overflowed.
    is_numeric_vector = type(support) is np.ndarray and support.ndim == 1 and support.dtype.kind in "fi"
    if is_numeric_vector and is_weight_vector(weights):
        sample = object.__new__(Samples)
        sample.values, sample.weights, sample.dimensions = support, weights.astype(float, copy=False), 1
        return sample
    return Samples(support, weights, axis=-1 if support.ndim == 1 else None, name="support")


def convert_sample_argument(value: Any, name: str) -> Any:
    """Return `value` as `Samples`, or as an array if it has more than 2 axes."""
    if isinstance(value, Distribution) and not isinstance(value, Samples):
        value = convert_categorical_to_samples(value, name)
    if isinstance(value, Samples):
        return value
    if isinstance(value, Distribution) or hasattr(type(value), "cdf"):
        raise TypeError(f"{name} must be an array or Samples; got {type(value).__name__}.")
    if is_tensor(value) or not is_table(value):
        value = convert_to_array(value, name)
        if value.ndim > 2:
            return value
    return create_samples(value, name)


def convert_to_single_sample(value: Any, name: str) -> Samples:
    """Convert an array, a table, `Samples` or a Categorical with a support to one sample, not a batch."""
    sample, advice = convert_sample_argument(value, name), "Pass one member of the batch at a time."
    if not isinstance(sample, Samples):
        raise _create_shape_error(sample, name, advice)
    if sample.batch_shape:
        raise ValueError(f"{name} must be one sample; got a batch of shape {sample.batch_shape}. {advice}")
    return sample


def convert_to_sample_pair(x: Any, y: Any) -> tuple[Samples, Samples]:
    """Return two single samples with the same coordinates in the same order."""
    p, q = convert_to_single_sample(x, "x"), convert_to_single_sample(y, "y")
    q = align_sample_columns(p, q)
    validate_same_dimensions(p, q)
    return p, q


def _split_batch(value: Samples | Array, name: str) -> tuple[tuple[int, ...], list[Samples]]:
    """Return the batch shape and the members, in C order, of a sample or of points of shape (..., n, d)."""
    shape = value.batch_shape if isinstance(value, Samples) else tuple(value.shape[:-2])
    if not shape:
        return shape, [value]
    if isinstance(value, Samples):
        members = [value.select(index) for index in np.ndindex(shape)]
    else:
        points = convert_to_observations(value, name)
        points = [] if 0 in points.shape else points.reshape(-1, *points.shape[-2:])
        members = [create_samples(cloud, name) for cloud in points]
    if not members:
        raise _create_empty_error(name)
    return shape, members


def broadcast_sample_pairs(x: Any, y: Any) -> tuple[tuple[int, ...], list[tuple[Samples, Samples]]]:
    """Return the broadcast batch shape of two samples or batches, and their pairs of members in C order."""
    x, y = convert_sample_argument(x, "x"), convert_sample_argument(y, "y")
    if isinstance(x, Samples) and isinstance(y, Samples):
        y = align_sample_columns(x, y)
    (x_shape, x_members), (y_shape, y_members) = _split_batch(x, "x"), _split_batch(y, "y")
    if x_shape == y_shape:
        shape, pairs = x_shape, list(zip(x_members, y_members, strict=True))
    else:
        indices = np.arange(len(x_members)).reshape(x_shape), np.arange(len(y_members)).reshape(y_shape)
        try:
            broadcast = np.broadcast(*indices)
        except ValueError:
            message = f"The batch shapes of x and y must broadcast; got {x_shape} and {y_shape}."
            raise ValueError(message) from None
        shape, pairs = broadcast.shape, [(x_members[i], y_members[j]) for i, j in broadcast]
    validate_same_dimensions(*pairs[0])
    return shape, pairs


def align_sample_columns(p: Samples, q: Samples) -> Samples:
    """Return `q` with its columns in the order of `p`, if both are tables of several columns."""
    if p.columns == q.columns or min(len(p.columns), len(q.columns)) < 2:
        return q
    indices = {name: index for index, name in enumerate(q.columns)}
    if set(p.columns) != set(indices) or not len(p.columns) == len(q.columns) == len(indices):
        unmatched = [name for name in (*p.columns, *q.columns) if (name in indices) != (name in p.columns)]
        reason = f"only one has {unmatched!r:.200}" if unmatched else "some names repeat"
        raise ValueError(
            f"Tables are matched by column name, but {reason}. "
            "Select the shared columns, or pass arrays to match them by position."
        )
    column_order = [indices[name] for name in p.columns]
    if q.dimensions > 1:
        return q.replace_arrays(q.values[:, column_order], q.weights)
    return q.select((column_order,))


def validate_same_dimensions(p: Samples, q: Samples, advice: str = "") -> None:
    """Raise unless the observations of `p` and `q` have the same number of coordinates."""
    if p.dimensions != q.dimensions:
        raise ValueError(
            f"Both samples must have the same number of coordinates; got {p.dimensions} and {q.dimensions}. "
            f"A 2-D array has one row per observation. {advice}".rstrip()
        )


def convert_to_point_arrays(p: Samples, q: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return two single samples as float64 arrays (n, d) and (m, d), preserving all distances.

    Times are converted to seconds. Both samples may be translated by a common offset.
    """
    validate_same_dimensions(p, q)
    x, y = p.values, q.values
    if p.dimensions > 1 and type(x) is type(y) is np.ndarray and x.dtype == y.dtype == np.float64:
        return x, y
    arrays = (convert_to_numpy(sample.values).reshape(sample.size, sample.dimensions) for sample in (p, q))
    x, y, ticks_per_unit = convert_to_common_scale(*arrays)
    if ticks_per_unit != 1 and x.dtype == np.int64:
        origin = x[0] // 2 + y[0] // 2
        x, y = x - origin, y - origin
    x, y = convert_pair_to_floats(x, y)
    return (x, y) if ticks_per_unit == 1 else (x / ticks_per_unit, y / ticks_per_unit)


def convert_to_common_backend(p: Samples, q: Samples) -> tuple[Samples, Samples]:
    """Convert all arrays of both samples to the library, device and dtype of the tensors among them."""
    validate_same_dimensions(p, q)
    arrays = [array for s in (p, q) for array in (s.values, s.weights) if array is not None]
    tensors = iter(convert_to_tensors(*arrays))
    p, q = (s.replace_arrays(next(tensors), None if s.weights is None else next(tensors)) for s in (p, q))
    return p, q
