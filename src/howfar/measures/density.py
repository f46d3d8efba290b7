"""The measures that compare probabilities or densities, for every distribution type."""

import math
import numbers
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, convert_to_real_array, is_tensor
from howfar.distributions.base import Distribution
from howfar.distributions.categorical.distribution import Categorical
from howfar.distributions.categorical.kernels import vector_measures
from howfar.distributions.categorical.kernels.vector_measures import VectorMeasure
from howfar.distributions.categorical.rows import compute_small_batch
from howfar.distributions.categorical.validation import normalize_axis
from howfar.distributions.categorical.weights import KERNEL_DTYPES
from howfar.distributions.dispatch import dispatch_formula
from howfar.distributions.units import convert_from_nats
from howfar.measures import derivations
from howfar.measures.dispatch import (
    convert_known_distribution,
    convert_result,
    create_unsupported_error,
    validate_batch_shapes,
)
from howfar.measures.registry import MEASURE_REGISTRY
from howfar.runtime.errors import InvalidParameterError

_MAX_FAST_PATH_SIZE = 20_000


def entropy(p: Any, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the Shannon entropy −Σ p ln p, or the differential entropy of a density.

    Parameters
    ----------
    p : array_like, mapping or distribution
        A probability vector, a batch of them, weights by label, or a howfar, SciPy or torch distribution.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        Negative only for a density. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` is not a valid distribution, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for this distribution type.

    Examples
    --------
    >>> import howfar
    >>> howfar.entropy([0.5, 0.25, 0.25], base=2)
    1.5
    """
    value = _try_fast_path(vector_measures.ENTROPY, p, p, axis)
    if value is None:
        p = _convert_argument(p, "p", axis)
        value = _convert_supported_result("entropy", dispatch_formula("entropy", p), p)
    return convert_from_nats(value, base)


@MEASURE_REGISTRY.register_measure(
    "cross_entropy",
    input_kind="probabilities",
    symmetric=False,
    zero_diagonal=False,
    derivation=derivations.derive_cross_entropy,
)
def cross_entropy(p: Any, q: Any, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the cross-entropy −Σ p ln q, the expected negative log-likelihood of q under p.

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        `entropy(p) + kl(p, q)`. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> howfar.cross_entropy([1, 0], [0.25, 0.75], base=2)
    2.0
    """
    return convert_from_nats(
        compute_density_measure("cross_entropy", p, q, axis, vector_measures.CROSS_ENTROPY), base
    )


@MEASURE_REGISTRY.register_measure(
    "kl", input_kind="probabilities", symmetric=False, example_options=({"base": 2},)
)
def kl(p: Any, q: Any, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the Kullback-Leibler divergence Σ p ln(p/q).

    It is inf if q is 0 where p is positive.

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, inf]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.kl([0.5, 0.5], [0.9, 0.1]), 6)
    0.510826
    >>> howfar.kl([0.5, 0.5], [1, 0])
    inf
    """
    return convert_from_nats(compute_density_measure("kl", p, q, axis, vector_measures.KL), base)


@MEASURE_REGISTRY.register_measure("js", input_kind="probabilities", symmetric=True)
def js(p: Any, q: Any, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the Jensen-Shannon divergence, the mean KL divergence of p and q from (p + q)/2.

    SciPy's `jensenshannon` is the square root of this.

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, ln 2] nats. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> howfar.js([1, 0], [0, 1], base=2)
    1.0
    """
    return convert_from_nats(compute_density_measure("js", p, q, axis, vector_measures.JS), base)


@MEASURE_REGISTRY.register_measure(
    "psi", input_kind="probabilities", symmetric=True, derivation=derivations.derive_psi
)
def psi(p: Any, q: Any, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the population stability index Σ (p − q) ln(p/q), which is kl(p, q) + kl(q, p).

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, inf]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.psi([0.5, 0.5], [0.9, 0.1]), 6)
    0.87889
    """
    return convert_from_nats(compute_density_measure("psi", p, q, axis, vector_measures.PSI), base)


@MEASURE_REGISTRY.register_measure(
    "hellinger",
    input_kind="probabilities",
    symmetric=True,
    derivation=derivations.derive_hellinger,
    example_options=({}, {"squared": True}),
)
def hellinger(p: Any, q: Any, squared: bool = False, *, axis: int = -1) -> Array:
    """Compute the Hellinger distance √(1 − Σ √(pq)), which is 1 for disjoint supports.

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    squared : bool, default False
        Whether to return the square of the distance.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, 1]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> howfar.hellinger([1, 0], [0.25, 0.75], squared=True)
    0.5
    """
    vector_measure = vector_measures.SQUARED_HELLINGER if squared else vector_measures.HELLINGER
    return compute_density_measure("hellinger", p, q, axis, vector_measure, squared=bool(squared))


@MEASURE_REGISTRY.register_measure(
    "bhattacharyya", input_kind="probabilities", symmetric=True, derivation=derivations.derive_bhattacharyya
)
def bhattacharyya(p: Any, q: Any, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the Bhattacharyya distance −ln Σ √(pq).

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, inf]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.bhattacharyya([0.2] * 5, howfar.Categorical([11, 1, 1, 1, 1])), 12)
    0.168594929345
    """
    return convert_from_nats(
        compute_density_measure("bhattacharyya", p, q, axis, vector_measures.BHATTACHARYYA), base
    )


@MEASURE_REGISTRY.register_measure("total_variation", input_kind="probabilities", symmetric=True)
def total_variation(p: Any, q: Any, *, axis: int = -1) -> Array:
    """Compute the total variation distance ½ Σ |p − q|, the largest difference on any event.

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, 1]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> howfar.total_variation([0.5, 0.5], [0.75, 0.25])
    0.25
    """
    return compute_density_measure("total_variation", p, q, axis, vector_measures.TOTAL_VARIATION)


@MEASURE_REGISTRY.register_measure(
    "renyi",
    input_kind="probabilities",
    symmetric=lambda alpha: alpha == 0.5,
    derivation=derivations.derive_renyi,
    example_options=tuple({"alpha": alpha} for alpha in (0, 0.3, 0.5, 1, 2, math.inf)),
)
def renyi(p: Any, q: Any, alpha: float, *, base: float | None = None, axis: int = -1) -> Array:
    """Compute the Rényi divergence ln(Σ p^α q^(1−α)) / (α − 1).

    Parameters
    ----------
    p, q : array_like, mapping or distribution
        Probability vectors, weights by label, or howfar, SciPy or torch distributions. Batches broadcast.
    alpha : float
        The order, in [0, inf]. The limits are −ln Q(p > 0) at 0, `kl` at 1, and ln max(p/q) at inf.
    base : float, optional
        The base of the logarithm, greater than 1. The default gives nats; 2 gives bits.
    axis : int, default -1
        The axis of an array on which the outcomes lie.

    Returns
    -------
    float, ndarray or tensor
        A value in [0, inf]. A batch gives an array of its shape, and tensors give a tensor.

    Raises
    ------
    ValueError
        If `p` or `q` is not a valid distribution, their shapes do not match, or an option is out of range.
    TypeError
        If no exact or error-controlled method exists for these distribution types.

    Examples
    --------
    >>> import howfar
    >>> howfar.renyi([0.5, 0.5], [0.125, 0.875], float("inf"), base=2)
    2.0
    """
    return convert_from_nats(compute_density_measure("renyi", p, q, axis, alpha=validate_alpha(alpha)), base)


def validate_alpha(alpha: Any) -> float:
    """Return the order of a Rényi divergence as a float."""
    if not isinstance(alpha, numbers.Real) or not float(alpha) >= 0:
        raise InvalidParameterError("alpha", "a real number in [0, inf]", alpha)
    return float(alpha)


def compute_density_measure(
    name: str, p: Any, q: Any, axis: int = -1, vector_measure: VectorMeasure | None = None, **options: Any
) -> Array:
    """Convert and validate `p` and `q`, and return the registered measure `name` in nats.

    `vector_measure` enables the fast path for small NumPy arrays.
    """
    if vector_measure is not None:
        value = _try_fast_path(vector_measure, p, q, axis)
        if value is not None:
            return value
    p_axis, q_axis = (axis, axis) if axis == -1 else _resolve_outcome_axes(p, q, axis)
    p, q = _convert_argument(p, "p", p_axis), _convert_argument(q, "q", q_axis)
    validate_batch_shapes(p, q)
    value = MEASURE_REGISTRY.get_measure(name).evaluate_pair(p, q, **options)
    return _convert_supported_result(name, value, p, q)


def _convert_argument(value: Any, name: str, axis: int) -> Distribution:
    """Return an argument as a distribution. A bare array holds probabilities on `axis`."""
    distribution = convert_known_distribution(value)
    if distribution is None:
        return Categorical.from_probabilities(value, name, axis)
    if axis == -1:
        return distribution
    if isinstance(distribution, Categorical):
        return distribution.move_outcome_axis(axis)
    raise ValueError(
        f"axis applies only to an array or a Categorical, but {name} is a {type(distribution).__name__}."
    )


def _try_fast_path(measure: VectorMeasure, p: Any, q: Any, axis: int) -> Array | None:
    """Return the value for small float arrays or lists, where dispatch would cost more than the sums."""
    if type(p) is type(q) is list and p and q and type(p[0]) is type(q[0]) is float:
        p, q = convert_to_real_array(p, "p"), convert_to_real_array(q, "q")
    are_floats = type(p) is type(q) is np.ndarray and p.dtype is q.dtype and p.dtype in KERNEL_DTYPES
    if (
        are_floats
        and axis == -1
        and p.shape == q.shape
        and 0 < p.ndim <= 2
        and 0 < p.size <= _MAX_FAST_PATH_SIZE
    ):
        return compute_small_batch(measure, p, q)
    return None


def _resolve_outcome_axes(p: Any, q: Any, axis: int) -> tuple[int, int]:
    """Return the negative outcome axis of each argument. `axis` refers to the broadcast shape."""
    p_ndim, q_ndim = _count_axes(p), _count_axes(q)
    axis = normalize_axis(axis, max(p_ndim, q_ndim, 1))
    return -1 if p_ndim <= 1 else axis, -1 if q_ndim <= 1 else axis


def _count_axes(value: Any) -> int:
    """Return the number of batch axes plus one for the outcomes."""
    if isinstance(value, Distribution):
        return len(value.batch_shape) + 1
    return value.ndim if is_tensor(value) else np.ndim(value)


def _convert_supported_result(name: str, value: Array, *distributions: Distribution) -> Array:
    """Return `value` in its public type, or raise if it is `NotImplemented`."""
    if value is NotImplemented:
        from howfar.distributions.samples import Samples

        has_samples = any(isinstance(distribution, Samples) for distribution in distributions)
        advice = "Samples have no density. Use estimate(x, y) on two samples, or Categorical on counts."
        raise create_unsupported_error(name, *distributions, advice=advice if has_samples else "")
    return convert_result(value)
