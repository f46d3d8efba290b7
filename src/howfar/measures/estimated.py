"""Divergences between densities that have no exact method, estimated to a stated error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from howfar.backends.arrays import get_namespace, is_tensor
from howfar.distributions.adapters.transformed import contains_transformed_vector
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import UnsupportedMeasureError
from howfar.distributions.families.base import convert_to_host
from howfar.distributions.gaussian.multivariate_normal import align_variables
from howfar.distributions.quadrature.clenshaw_curtis import MAX_ERROR, QuadratureError
from howfar.distributions.sampling.families import create_sampler
from howfar.distributions.sampling.foreign import create_foreign_sampler
from howfar.distributions.sampling.quasi_monte_carlo import Term, generate_estimates
from howfar.distributions.sampling.sampler import Sampler
from howfar.measures.dispatch import convert_known_distribution, convert_result, validate_batch_shapes
from howfar.measures.registry import MEASURE_REGISTRY, Measure
from howfar.numerics.elementary import LN2, log1p
from howfar.optimal_transport.validation import validate_positive_number

_MAX_POINT_COUNT = 2**26
# Points times components times coordinates: about a minute.
_MAX_WORK = 2e10


@dataclass(frozen=True)
class DivergenceEstimate:
    """The result of `estimate_divergence`. For a batch, `value` and `error` are arrays."""

    measure: str
    value: Any
    """The estimate, in nats for a logarithmic measure."""
    error: Any
    """A bound on the absolute error that holds with a probability of at least 99%."""
    point_count: int
    """The number of points that were drawn; 0 if an exact method applied."""

    def __str__(self) -> str:
        if np.ndim(self.value):
            return f"{self.measure} {self.value} ± {self.error}"
        return f"{self.measure} {self.value:.6g} ± {self.error:.2g}"

    def __float__(self) -> float:
        return float(self.value)


class SampledMeasure(NamedTuple):
    """A measure as a monotone function of the mean of a term under m = (p + q)/2."""

    compute_term: Term
    convert_mean: Callable[[float], float] = float


def _compute_share(log_ratio: np.ndarray) -> np.ndarray:
    """Return p/m."""
    return 2 * special.expit(log_ratio)


def _compute_kl_term(log_ratio: np.ndarray, _: np.ndarray) -> np.ndarray:
    # The control variate (q − p)/m has mean 0, and makes the term non-negative.
    return np.where(log_ratio > -np.inf, _compute_share(log_ratio) * log_ratio, 0.0) - 2 * np.tanh(
        0.5 * log_ratio
    )


def _compute_js_term(log_ratio: np.ndarray, _: np.ndarray) -> np.ndarray:
    return -0.5 * (special.entr(_compute_share(log_ratio)) + special.entr(_compute_share(-log_ratio)))


def _compute_affinity_deficit(log_ratio: np.ndarray, _: np.ndarray) -> np.ndarray:
    return 1 - 1 / np.cosh(0.5 * log_ratio)


for _name, _implementation in {
    "kl": SampledMeasure(_compute_kl_term, lambda mean: max(mean, 0.0)),
    "cross_entropy": SampledMeasure(lambda r, log_q: np.where(r > -np.inf, -_compute_share(r) * log_q, 0.0)),
    "psi": SampledMeasure(lambda r, _: 2 * np.tanh(0.5 * r) * r),
    "js": SampledMeasure(_compute_js_term, lambda mean: min(max(mean, 0.0), LN2)),
    "total_variation": SampledMeasure(lambda r, _: np.tanh(0.5 * abs(r)), lambda mean: min(mean, 1.0)),
    "hellinger": SampledMeasure(_compute_affinity_deficit, lambda mean: math.sqrt(min(max(mean, 0.0), 1.0))),
    "bhattacharyya": SampledMeasure(_compute_affinity_deficit, lambda mean: 0.0 - log1p(-min(mean, 1.0))),
}.items():
    MEASURE_REGISTRY.register_implementation(_name, SampledMeasure, _implementation)


def estimate_divergence(
    p: Any, q: Any, measure: Any = "kl", tolerance: float = 1e-3, *, rng: Any = None
) -> DivergenceEstimate:
    """Estimate a divergence between two densities that can be sampled, to an absolute `tolerance`.

    It uses randomized quasi-Monte Carlo, stratified by mixture component, and doubles the number of points
    until the error is within `tolerance`. A pair with a closed form or quadrature gets that value instead.

    Parameters
    ----------
    p, q : distribution
        howfar, SciPy or torch distributions of the same variables, or scikit-learn Gaussian mixtures.
    measure : str or function
        kl, cross_entropy, psi, js, total_variation, hellinger or bhattacharyya.
    tolerance : float
        The largest acceptable `error`, in the units of the measure.
    rng : int or numpy.random.Generator, optional
        The seed or generator.

    Returns
    -------
    DivergenceEstimate
        `value`, and `error`, a bound that holds in at least 99% of runs. It has no gradient.

    Raises
    ------
    TypeError
        If `p` or `q` has no density, or cannot be sampled.
    ValueError
        If their outcomes differ in kind or shape, or `measure` or `tolerance` is invalid.
    ArithmeticError
        If `tolerance` cannot be reached with 2**26 points, or in about a minute for large mixtures.

    Examples
    --------
    >>> import howfar
    >>> p, q = howfar.Dirichlet([2, 1, 1]), howfar.Dirichlet([1, 1, 1])
    >>> result = howfar.estimate_divergence(p, q, "total_variation", rng=0)
    >>> abs(result.value - 8 / 27) <= result.error <= 1e-3
    True
    """
    entry = MEASURE_REGISTRY.get_measure(measure, SampledMeasure)
    tolerance, generator = validate_positive_number(tolerance, "tolerance"), np.random.default_rng(rng)
    pair = [_convert_argument(p, "p"), _convert_argument(q, "q")]
    known = [each for each in pair if isinstance(each, Distribution)]
    if len(known) == 2:
        validate_batch_shapes(*known)
        if exact := _try_exact_method(entry, known[0], known[1], tolerance):
            return exact
    pair[1] = align_variables(*pair)
    shape = np.broadcast_shapes(*(each.batch_shape for each in known))
    results = np.empty((*shape, 3))
    for index in np.ndindex(shape):
        with np.errstate(all="ignore"):
            first, second = (
                create_sampler(each.get_member(index))
                if isinstance(each, Distribution)
                else create_foreign_sampler(each, generator)
                for each in pair
            )
            results[index] = _estimate_single(entry.name, first, second, tolerance, generator)
    return DivergenceEstimate(
        entry.name,
        convert_result(results[..., 0]),
        convert_result(results[..., 1]),
        int(results[..., 2].sum()),
    )


def _convert_argument(value: Any, name: str) -> Any:
    """Return a `Distribution`, or a SciPy or torch object that only its own methods can sample."""
    try:
        distribution = convert_known_distribution(value)
    except TypeError:
        return value
    if distribution is None:
        raise TypeError(
            f"{name} must be a distribution; got {type(value).__name__}. For two samples use estimate."
        )
    return value if contains_transformed_vector(distribution) else distribution


def _try_exact_method(
    entry: Measure, p: Distribution, q: Distribution, tolerance: float
) -> DivergenceEstimate | None:
    try:
        value = entry.evaluate_pair(p, q, **({"squared": False} if entry.name == "hellinger" else {}))
    except (UnsupportedMeasureError, QuadratureError):
        return None
    if value is NotImplemented:
        return None
    precision = max(
        MAX_ERROR, 1000 * float(get_namespace(value).finfo(value.dtype).eps) if is_tensor(value) else 0.0
    )
    value = convert_to_host(convert_result(value))
    error = np.where(np.isfinite(value) & (value != 0), precision * np.maximum(abs(value), 1.0), 0.0)
    return (
        DivergenceEstimate(entry.name, value, convert_result(error), 0)
        if (error <= tolerance).all()
        else None
    )


def _estimate_single(
    name: str, p: Sampler, q: Sampler, tolerance: float, rng: np.random.Generator
) -> tuple[float, float, int]:
    if p[:2] != q[:2]:
        raise ValueError(
            f"p and q must have the same kind and shape of outcome; got {p.space} of shape {p.event_shape} "
            f"and {q.space} of shape {q.event_shape}."
        )
    implementation = MEASURE_REGISTRY.get_implementation(name, SampledMeasure)
    assert implementation is not None
    compute_term, convert_mean = implementation
    work_per_point = (2 + len(p.components) + len(q.components)) * (2 + math.prod(p.event_shape))
    max_count = min(_MAX_POINT_COUNT, _MAX_WORK / work_per_point)
    for mean, mean_error, count in generate_estimates(p, q, compute_term, rng):
        if math.isnan(mean):
            raise ArithmeticError(
                f"{name} cannot be estimated: a density is NaN, or 0 at one of its own draws."
            )
        if mean == math.inf:
            return math.inf, 0.0, count
        value = convert_mean(mean)
        error = max(abs(convert_mean(mean + side * mean_error) - value) for side in (-1, 1))
        if error <= tolerance:
            break
        # At best the error falls as count^(−3/2).
        if max(2.0, (min(error, 1e6) / tolerance) ** (2 / 3)) * count > max_count:
            raise ArithmeticError(
                f"{name} cannot be estimated to tolerance={tolerance:g} with {int(max_count):,} points: "
                f"after {count:,} it is {value:.6g} ± {error:.2g}. Pass a larger tolerance. "
                "If the estimate is unstable, the divergence may be infinite."
            )
    return value, error, count
