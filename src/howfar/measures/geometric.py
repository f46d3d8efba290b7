"""The measures that depend on the distances between outcomes. They interpret a bare array as a sample."""

from typing import Any

import numpy as np

from howfar.backends.arrays import (
    Array,
    check_mask,
    convert_to_numpy,
    get_namespace,
    is_on_accelerator,
    is_tensor,
    is_traced,
)
from howfar.containers.adapters import is_series, is_table
from howfar.containers.observations import convert_to_array
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import register_formula
from howfar.distributions.samples import (
    AXIS_ADVICE,
    Samples,
    align_sample_columns,
    convert_categorical_to_samples,
    create_samples,
    validate_same_dimensions,
)
from howfar.measures.dispatch import (
    convert_known_distribution,
    convert_result,
    create_unsupported_error,
    validate_batch_shapes,
)
from howfar.measures.registry import MEASURE_REGISTRY
from howfar.optimal_transport.univariate import (
    UNIVARIATE_MEASURES,
    compute_small_vector_distance,
    compute_univariate_distance,
)
from howfar.optimal_transport.validation import (
    validate_order,
    validate_positive_integer,
    validate_positive_number,
)
from howfar.runtime.errors import InvalidParameterError

# The density measures accept a probability vector whose sum is this far from 1.
_SUM_TOLERANCE = 0.02
_KERNEL_NAMES = ("gaussian", "laplacian", "polynomial")


@MEASURE_REGISTRY.register_measure(
    "wasserstein", input_kind="samples", symmetric=True, example_options=({}, {"order": 2})
)
def wasserstein(p: Any, q: Any, order: float = 1, *, axis: int | None = None) -> Array:
    """Compute the Wasserstein distance: the minimum of (E‖X − Y‖^order)^(1/order) over all couplings.

    Parameters
    ----------
    p, q : array_like, table, tensor or distribution
        An array of shape (n,) is a sample, and one of shape (n, d) is a point cloud.
    order : float, default 1
        At least 1. It may be inf for univariate distributions.
    axis : int, optional
        Interpret arrays as batches of univariate samples, with the observations along this axis.

    Returns
    -------
    float, ndarray or tensor
        The distance in the unit of the values, or in seconds for times; one per member of a batch.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `p` and `q` could both be probability vectors.
    TypeError
        If the two distribution types have no exact or error-controlled method.

    Examples
    --------
    >>> import howfar
    >>> howfar.wasserstein([0, 1, 3], [5, 6, 8])
    5.0
    >>> howfar.wasserstein([[0, 0], [1, 0]], [[3, 4], [4, 4]], order=2)
    5.0
    """
    return _evaluate_measure("wasserstein", p, q, axis, order=validate_order(order))


@MEASURE_REGISTRY.register_measure("ks", input_kind="samples", symmetric=True)
def ks(p: Any, q: Any, *, axis: int | None = None) -> Array:
    """Compute the Kolmogorov–Smirnov distance sup |F − G| between two CDFs. For a p-value see `ks_test`.

    Parameters
    ----------
    p, q : array_like, table, tensor or distribution
        An array of shape (n,) is a sample.
    axis : int, optional
        Interpret arrays as batches of univariate samples, with the observations along this axis.

    Returns
    -------
    float, ndarray or tensor
        The distance, in [0, 1]; one per member of a batch.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `p` and `q` could both be probability vectors.
    TypeError
        If a sample is multivariate, or the distribution types have no exact or error-controlled method.

    Examples
    --------
    >>> import howfar
    >>> howfar.ks([1, 2, 3, 4], [3, 4, 5, 6])
    0.5
    """
    return _evaluate_measure("ks", p, q, axis)


@MEASURE_REGISTRY.register_measure("energy", input_kind="samples", symmetric=True)
def energy(p: Any, q: Any, *, axis: int | None = None) -> Array:
    """Compute the energy distance √(2E‖X − Y‖ − E‖X − X′‖ − E‖Y − Y′‖), with means over all pairs.

    For univariate distributions it equals √(2 ∫ (F − G)²), which is SciPy's `energy_distance`.

    Parameters
    ----------
    p, q : array_like, table, tensor or distribution
        An array of shape (n,) is a sample, and one of shape (n, d) is a point cloud.
    axis : int, optional
        Interpret arrays as batches of univariate samples, with the observations along this axis.

    Returns
    -------
    float, ndarray or tensor
        The distance; one per member of a batch.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `p` and `q` could both be probability vectors.
    TypeError
        If the two distribution types have no exact or error-controlled method.

    Examples
    --------
    >>> import howfar
    >>> howfar.energy([0], [2])
    2.0
    """
    return _evaluate_measure("energy", p, q, axis)


@MEASURE_REGISTRY.register_measure("mmd", input_kind="samples", symmetric=True)
def mmd(
    p: Any,
    q: Any,
    *,
    bandwidth: Any = None,
    kernel: str = "gaussian",
    degree: int = 3,
    unbiased: bool = False,
    axis: int | None = None,
) -> Array:
    """Compute the maximum mean discrepancy √(E k(X, X′) + E k(Y, Y′) − 2E k(X, Y)) over all pairs.

    Parameters
    ----------
    p, q : array_like, table, tensor or distribution
        An array of shape (n,) is a sample, and one of shape (n, d) is a point cloud.
    bandwidth : float or scalar tensor, optional
        σ. The default is the median non-zero distance between the pooled observations, which gradients
        treat as a constant. For the polynomial kernel it is the square root of the dimension.
        A parametric distribution needs this argument, and the Gaussian kernel.
    kernel : {"gaussian", "laplacian", "polynomial"}, default "gaussian"
        exp(−d²/2σ²) or exp(−d/σ) for the Euclidean distance d, or (x·y/σ² + 1)^degree.
    degree : int, default 3
        The degree of the polynomial kernel.
    unbiased : bool, default False
        Whether to return the unbiased estimate of the squared MMD, which pairs no observation with itself.
        It can be negative, so no root is taken. With the polynomial kernel's defaults it is the KID.
    axis : int, optional
        Interpret arrays as batches of univariate samples, with the observations along this axis.

    Returns
    -------
    float, ndarray or tensor
        The discrepancy, in [0, √2] unless the kernel is polynomial; one per member of a batch.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `p` and `q` could both be probability vectors.
    TypeError
        If a distribution is neither a sample nor a Categorical with a support.

    Examples
    --------
    >>> import howfar
    >>> round(howfar.mmd([0], [100], bandwidth=1) ** 2, 12)
    2.0
    >>> howfar.mmd([0, 2], [1, 5], kernel="polynomial", degree=1, unbiased=True)
    -1.0
    """
    if kernel not in _KERNEL_NAMES:
        raise InvalidParameterError("kernel", f"one of {', '.join(map(repr, _KERNEL_NAMES))}", kernel)
    if validate_positive_integer(degree, "degree") != 3 and kernel != "polynomial":
        raise ValueError(f"degree={degree} needs kernel='polynomial'; got kernel={kernel!r}.")
    if unbiased not in (True, False):
        raise InvalidParameterError("unbiased", "True or False", unbiased)
    if unbiased and any(isinstance(one, Distribution) and not isinstance(one, Samples) for one in (p, q)):
        raise TypeError("unbiased=True corrects for sampling, so p and q must be samples, not distributions.")
    if bandwidth is not None and not is_tensor(bandwidth):
        bandwidth = validate_positive_number(bandwidth, "bandwidth")
    return _evaluate_measure(
        "mmd", p, q, axis, bandwidth=bandwidth, kernel=kernel, degree=degree, unbiased=unbiased
    )


def _evaluate_measure(name: str, p: Any, q: Any, axis: int | None, **options: Any) -> Array:
    p, q = _convert_argument(p, "p", axis), _convert_argument(q, "q", axis)
    is_p_distribution, is_q_distribution = isinstance(p, Distribution), isinstance(q, Distribution)
    if not (is_p_distribution or is_q_distribution):
        _validate_not_probabilities(name, p, q)
        if type(p) is type(q) is np.ndarray and axis is None and name in UNIVARIATE_MEASURES:
            distance = compute_small_vector_distance(name, p, q, *options.values())
            if distance is not None:
                return distance
    first = p if is_p_distribution else create_samples(p, "p", axis)
    second = q if is_q_distribution else create_samples(q, "q", axis)
    if isinstance(first, Samples) and isinstance(second, Samples):
        second = align_sample_columns(first, second)
    validate_batch_shapes(first, second)
    measure = MEASURE_REGISTRY.get_measure(name)
    result = measure.evaluate_pair(first, second, **options)
    if result is NotImplemented:
        samples = convert_categorical_to_samples(first, "p"), convert_categorical_to_samples(second, "q")
        result = measure.evaluate_pair(*samples, **options)
    if result is NotImplemented:
        raise create_unsupported_error(
            name, first, second, advice="Draw a sample from each, and compare those."
        )
    return convert_result(result)


def _convert_argument(value: Any, name: str, axis: int | None) -> Any:
    if isinstance(value, Distribution):
        return value
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    if not is_tensor(value) and is_table(value):
        return Samples(value, axis=axis, name=name)
    if type(value) is np.ndarray or type(value) is list or is_tensor(value):
        return convert_to_array(value, name)
    if isinstance(value, dict):
        raise TypeError(
            f"{name} is a dict, whose labels have no positions. "
            f"Use Categorical(list({name}.values()), support=positions)."
        )
    distribution = None if is_series(value) else convert_known_distribution(value)
    return convert_to_array(value, name) if distribution is None else distribution


def _validate_not_probabilities(name: str, p: Array, q: Array) -> None:
    if p.ndim != 1 or p.shape != q.shape or len(p) < 2:
        return

    def check_on_host() -> None:
        if (
            _is_probability_vector(p)
            and _is_probability_vector(q)
            and any((convert_to_numpy(x) % 1).any() for x in (p, q))
        ):
            raise ValueError(
                "p and q have equal length and each sums to 1, so they could be probabilities or samples. "
                f"Use {name}(Categorical(p, support=positions), Categorical(q, support=positions)) "
                f"or {name}(Samples(p), Samples(q))."
            )

    if is_on_accelerator(p) and not is_traced(p):
        check_mask(~(abs(p.sum() - 1) <= 2 * _SUM_TOLERANCE), check_on_host)
    else:
        check_on_host()


def _is_probability_vector(values: Array) -> bool:
    if type(values) is not np.ndarray:
        return (
            not is_traced(values) and 0 <= values[0] <= 1 and _is_probability_vector(convert_to_numpy(values))
        )
    if values.dtype.kind in "Mm" or not (0 <= values[0] <= 1 and 0 <= values[1] <= 1):
        return False
    if not (values[values.argmin()] >= 0 and values[values.argmax()] <= 1):
        return False
    sum_error = abs(values.sum(dtype=np.float64) - 1)
    # Proportions that were rounded for display, such as three times 0.33, have a larger error.
    return sum_error <= 1e-6 or (
        sum_error <= _SUM_TOLERANCE and np.allclose(values.round(4), values, rtol=1e-6, atol=0)
    )


@register_formula("wasserstein", Samples, Samples)
def _compute_sample_wasserstein(p: Samples, q: Samples, order: float) -> Array:
    validate_same_dimensions(p, q, AXIS_ADVICE)
    if p.dimensions == 1:
        return compute_univariate_distance("wasserstein", p, q, order)
    from howfar.optimal_transport.exact import compute_exact_distance

    return compute_exact_distance(p, q, order)


@register_formula("ks", Samples, Samples)
def _compute_sample_ks(p: Samples, q: Samples) -> Array:
    if p.dimensions > 1 or q.dimensions > 1:
        raise TypeError(
            "ks requires univariate samples, but a 2-D array is a point cloud. "
            "For one distance per column pass axis=0; for the joint distribution use energy or wasserstein."
        )
    return compute_univariate_distance("ks", p, q)


@register_formula("energy", Samples, Samples)
def _compute_sample_energy(p: Samples, q: Samples) -> Array:
    validate_same_dimensions(p, q, AXIS_ADVICE)
    if p.dimensions == 1:
        return compute_univariate_distance("energy", p, q)
    from howfar.measures.point_clouds import compute_cloud_energy

    return compute_cloud_energy(p, q)


@register_formula("mmd", Samples, Samples)
def _compute_sample_mmd(p: Samples, q: Samples, bandwidth: Any = None, **options: Any) -> Array:
    from howfar.measures.point_clouds import compute_cloud_mmd

    validate_same_dimensions(p, q, AXIS_ADVICE)
    if not (p.batch_shape or q.batch_shape):
        return compute_cloud_mmd(p, q, bandwidth, **options)
    shape = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    distances = [
        compute_cloud_mmd(p.get_member(index), q.get_member(index), bandwidth, **options)
        for index in np.ndindex(shape)
    ]
    if not distances:
        return np.empty(shape)
    xp = get_namespace(distances[0])
    return xp.reshape(xp.stack(distances), shape)
