"""Wasserstein, KS and energy distances between univariate samples: sort each sample, then merge."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import Array, convert_like, get_namespace, is_tensor, is_traced
from howfar.containers.observations import convert_to_common_scale
from howfar.distributions.dispatch import register_formula
from howfar.distributions.samples import Samples
from howfar.geometry.kernels.univariate import (
    BATCHED_KERNELS,
    compute_sorted_energy,
    compute_sorted_ks,
    compute_sorted_wasserstein,
)
from howfar.runtime.threads import map_blocks, map_threads

_MERGE_NS = 4
_PARALLEL_SORT_THRESHOLD = 30_000
# After scaling by this, the squared difference of any two floats, times any count, is finite.
_OVERFLOW_SCALE = 2.0**-600
_MAX_SAFE_MAGNITUDE = 1e200


class UnivariateMeasure(NamedTuple):
    kernel: Callable[..., float]
    degree: float
    """Scaling the values by s multiplies the measure by s to this power."""


UNIVARIATE_MEASURES = {
    "wasserstein": UnivariateMeasure(compute_sorted_wasserstein, 1.0),
    "ks": UnivariateMeasure(compute_sorted_ks, 0.0),
    "energy": UnivariateMeasure(compute_sorted_energy, 0.5),
}


class SortedPair(NamedTuple):
    """The arguments of the kernels, and the scale of the values relative to the unit of the result."""

    x: np.ndarray
    y: np.ndarray
    x_weights: np.ndarray | None
    y_weights: np.ndarray | None
    ticks_per_unit: float


def sort_sample_pair(p: Samples, q: Samples) -> SortedPair:
    """Sort both samples along their last axis, and convert them to a common scale."""
    if p.values.size + q.values.size < _PARALLEL_SORT_THRESHOLD:
        (x, x_weights), (y, y_weights) = _sort_sample(p), _sort_sample(q)
    else:
        (x, x_weights), (y, y_weights) = map_threads(_sort_sample, (p, q))
    ticks_per_unit = 1.0
    if x.dtype != np.float64 or y.dtype != np.float64:
        x, y, ticks_per_unit = convert_to_common_scale(x[..., None], y[..., None])
        x, y = x[..., 0], y[..., 0]
    if x_weights is None and y_weights is not None:
        x_weights = np.ones(p.size)
    if y_weights is None and x_weights is not None:
        y_weights = np.ones(q.size)
    return SortedPair(x, y, x_weights, y_weights, ticks_per_unit)


def _sort_sample(sample: Samples) -> tuple[np.ndarray, np.ndarray | None]:
    # NumPy sorts integers much faster than times.
    dtype = sample.values.dtype
    values = sample.values.view(np.int64) if dtype.kind in "Mm" else sample.values
    weights = sample.weights
    if weights is None:
        values = values.copy()
        values.sort()
    elif values.ndim == 1:
        order = values.argsort()
        values, weights = values[order], weights.take(order, axis=-1)
    else:
        values, weights = map(np.ascontiguousarray, np.broadcast_arrays(values, weights))
        order = values.argsort()
        values, weights = np.take_along_axis(values, order, -1), np.take_along_axis(weights, order, -1)
    return values if values.dtype is dtype else values.view(dtype), weights


def _scale_down(pair: SortedPair) -> SortedPair:
    return pair._replace(
        x=pair.x * _OVERFLOW_SCALE,
        y=pair.y * _OVERFLOW_SCALE,
        ticks_per_unit=pair.ticks_per_unit * _OVERFLOW_SCALE,
    )


def _compute_single_distance(
    measure: UnivariateMeasure, pair: SortedPair, options: tuple[float, ...]
) -> float:
    distance = measure.kernel(*pair[:4], *options)
    if not math.isfinite(distance):
        pair = _scale_down(pair)
        distance = measure.kernel(*pair[:4], *options)
    return distance / pair.ticks_per_unit**measure.degree


def _compute_indexed_distances(
    measure: UnivariateMeasure,
    pair: SortedPair,
    options: tuple[float, ...],
    rows: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Return the distances between members `rows` of one flattened batch and `columns` of the other."""

    def run_kernel(pair: SortedPair, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        tables = [None if array is None else array.reshape(-1, array.shape[-1]) for array in pair[:4]]
        out = np.empty(len(rows))
        BATCHED_KERNELS[measure.kernel](*tables, (rows, columns), out, options)
        with np.errstate(over="ignore"):
            return out / pair.ticks_per_unit**measure.degree

    out = run_kernel(pair, rows, columns)
    overflowed = ~np.isfinite(out)
    if overflowed.any():
        out[overflowed] = run_kernel(_scale_down(pair), rows[overflowed], columns[overflowed])
    return out


def _compute_batch_distances(
    measure: UnivariateMeasure, p: Samples, q: Samples, options: tuple[float, ...]
) -> np.ndarray:
    shape = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    if 0 in shape:
        return np.empty(shape)
    pair = sort_sample_pair(p, q)
    rows, columns = (
        np.broadcast_to(np.arange(math.prod(s.batch_shape)).reshape(s.batch_shape), shape).flatten()
        for s in (p, q)
    )
    blocks = map_blocks(
        lambda start, stop: _compute_indexed_distances(
            measure, pair, options, rows[start:stop], columns[start:stop]
        ),
        len(rows),
        _estimate_merge_ns(p, q),
    )
    return np.concatenate(blocks).reshape(shape)


def _estimate_merge_ns(p: Samples, q: Samples) -> float:
    is_weighted = p.weights is not None or q.weights is not None
    return (p.size + q.size) * _MERGE_NS * (8 if is_weighted else 1)


def compute_small_vector_distance(name: str, x: np.ndarray, y: np.ndarray, *options: float) -> float | None:
    """Return the distance between two short vectors of finite floats, or None for any other arrays.

    This is a fast path: constructing and validating `Samples` would take longer than the measure.
    """
    if not (x.ndim == y.ndim == 1 and x.dtype.char in "df" and y.dtype.char in "df"):
        return None
    if not (len(x) and len(y) and len(x) + len(y) < _PARALLEL_SORT_THRESHOLD):
        return None
    x, y = x.astype(np.float64), y.astype(np.float64)
    x.sort()
    y.sort()
    # NaN sorts last.
    if not (
        -_MAX_SAFE_MAGNITUDE < x[0] <= x[-1] < _MAX_SAFE_MAGNITUDE
        and -_MAX_SAFE_MAGNITUDE < y[0] <= y[-1] < _MAX_SAFE_MAGNITUDE
    ):
        return None
    return UNIVARIATE_MEASURES[name].kernel(x, y, None, None, *options)


def compute_univariate_distance(name: str, p: Samples, q: Samples, *options: float) -> Array:
    """Return the measure `name` between univariate samples, or between batches of them."""
    if p.has_tensors or q.has_tensors:
        from howfar.optimal_transport.univariate_tensors import compute_tensor_distance

        arrays = [array for s in (p, q) for array in (s.values, s.weights) if is_tensor(array)]
        if all(_is_concrete_integer(array) for array in arrays):
            # Integers have no gradient, and on the host they are not rounded.
            return convert_like(
                compute_univariate_distance(name, p.copy_to_host(), q.copy_to_host(), *options), arrays[0]
            )
        return compute_tensor_distance(name, p, q, *options)
    if p.batch_shape or q.batch_shape:
        return _compute_batch_distances(UNIVARIATE_MEASURES[name], p, q, options)
    return _compute_single_distance(UNIVARIATE_MEASURES[name], sort_sample_pair(p, q), options)


def _is_concrete_integer(tensor: Array) -> bool:
    return not (get_namespace(tensor).isdtype(tensor.dtype, "real floating") or is_traced(tensor))


@register_formula("all_pairs", Samples, Samples)
def _create_block_function(p: Samples, q: Samples, measure: str, order: float = 1.0) -> Any:
    if measure not in UNIVARIATE_MEASURES or p.has_tensors or q.has_tensors:
        return NotImplemented
    pair = sort_sample_pair(p, q)
    options = (float(order),) if measure == "wasserstein" else ()

    def compute_block(rows: slice, columns: slice) -> np.ndarray:
        i, j = np.arange(*rows.indices(p.batch_shape[0])), np.arange(*columns.indices(q.batch_shape[0]))
        distances = _compute_indexed_distances(
            UNIVARIATE_MEASURES[measure], pair, options, i.repeat(len(j)), np.tile(j, len(i))
        )
        return distances.reshape(len(i), len(j))

    return compute_block
