"""The multivariate normal distribution."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_real_array,
    convert_to_tensors,
    detach,
    get_namespace,
    has_any_tensor,
    is_tensor,
    is_traced,
    read_checks_with,
)
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import (
    GEOMETRIC_PRIMITIVES,
    UnsupportedMeasureError,
    dispatch_formula,
    register_fallback,
    register_formula,
)
from howfar.distributions.families.base import cast_to_widest_float
from howfar.distributions.gaussian import divergences
from howfar.distributions.gaussian.batches import Moments, evaluate_batches
from howfar.distributions.gaussian.bures import compute_squared_bures
from howfar.distributions.gaussian.covariance import (
    create_covariance_from_root,
    factorize_covariance,
    validate_mean,
)
from howfar.distributions.gaussian.singular import (
    compute_log_pseudodeterminant,
    compute_thin_root,
    evaluate_on_common_support,
)
from howfar.distributions.gaussian.support import EPSILON
from howfar.distributions.gaussian.triangular import (
    compute_cholesky,
    create_identity_like,
    mask_matrices,
    solve_triangular,
)
from howfar.numerics.elementary import sqrt, where


class MultivariateNormal(Distribution):
    """The normal distribution with mean vector `mean` and covariance matrix `cov`.

    Parameters
    ----------
    mean : array_like or tensor, shape (..., d)
        The mean. Leading axes are a batch, and broadcast with those of `cov`.
    cov : array_like or tensor, shape (..., d, d)
        A symmetric positive semi-definite matrix. It may be singular: normals with the same support are
        compared on it, others do not overlap, and the entropy is that on the support.

    Raises
    ------
    ValueError
        If the shapes do not match, an entry is not finite, or `cov` is not symmetric positive semi-definite.

    Examples
    --------
    >>> import howfar
    >>> p = howfar.MultivariateNormal([0, 0], [[1, 0.5], [0.5, 1]])
    >>> q = howfar.MultivariateNormal([3, 4], [[1, 0.5], [0.5, 1]])
    >>> howfar.wasserstein(p, q, order=2)
    5.0
    >>> round(howfar.kl(p, q), 6)
    8.666667
    """

    scipy_equivalents: ClassVar = {
        "multivariate_normal_frozen": lambda mean, cov: MultivariateNormal(mean, cov)
    }
    torch_equivalents: ClassVar = {
        "MultivariateNormal": lambda d: MultivariateNormal(d.loc, d.covariance_matrix),
        "MultivariateNormal(scale_tril)": lambda d: MultivariateNormal._from_root(
            d.loc, lambda root: root, d.scale_tril
        ),
        "MultivariateNormal(precision_matrix)": lambda d: MultivariateNormal._from_root(
            d.loc, _factorize_inverse, d.precision_matrix
        ),
    }
    _tensor_like: Array = None
    """For tensor parameters, an empty tensor of their dtype, which results take."""

    def __init__(self, mean: Array, cov: Array) -> None:
        self._set_moments(convert_to_real_array(mean, "mean"), convert_to_real_array(cov, "cov"))

    def _set_moments(self, mean: Array, cov: Array, names: Sequence[Any] | None = None) -> None:
        _validate_shapes(tuple(mean.shape), tuple(cov.shape))
        self._epsilon = _get_epsilon(cov)
        if is_tensor(mean) or is_tensor(cov):
            mean, cov = convert_to_tensors(mean, cov)
            self._tensor_like = mean[..., :0]
            mean, cov = cast_to_widest_float(mean), cast_to_widest_float(cov)
            self._epsilon = max(self._epsilon, _get_epsilon(cov))
        else:
            mean, cov = mean.astype(np.float64), cov.astype(np.float64)
        self._moments = Moments(validate_mean(mean, names), factorize_covariance(cov, self._epsilon, names))

    @classmethod
    def _from_root(cls, mean: Array, compute_root: Callable[..., Array], *parameters: Array) -> Self:
        """Create a normal whose Cholesky factor is `compute_root(*parameters)`, in the widest precision."""
        self, tensors = cls.__new__(cls), convert_to_tensors(mean, *parameters)
        self._tensor_like, (mean, *widened) = tensors[0][..., :0], map(cast_to_widest_float, tensors)
        self._moments = Moments(validate_mean(mean), create_covariance_from_root(compute_root(*widened)))
        return self

    @property
    def mean(self) -> Array:
        """The mean, with shape (..., d)."""
        return self._export_parameter(self._moments.mean)

    @property
    def cov(self) -> Array:
        """The covariance, with shape (..., d, d)."""
        return self._export_parameter(self._moments.cov.matrix)

    def _export_parameter(self, parameter: Array) -> Array:
        if is_tensor(parameter):
            return _cast_to_parameter_dtype(parameter, self)
        # The factorization would not reflect an in-place change.
        view = parameter.view()
        view.flags.writeable = False
        return view

    @property
    def moments(self) -> Moments:
        """The validated and factorized parameters, in the widest precision."""
        return self._moments

    def replace_moments(self, moments: Moments) -> "MultivariateNormal":
        """Return a normal with other moments, whose results have the same dtype."""
        other = MultivariateNormal.__new__(MultivariateNormal)
        other._tensor_like, other._moments = self._tensor_like, moments
        return other

    @property
    def dimension(self) -> int:
        """The number of variables."""
        return self._moments.mean.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._moments.batch_shape

    def select(self, index: tuple[Any, ...]) -> Any:
        selected = MultivariateNormal.__new__(MultivariateNormal)
        selected._tensor_like, selected._moments = (
            self._tensor_like,
            self._moments.select_batch(self.batch_shape, index),
        )
        if self._moments.cov.matrix.ndim == 2:
            selected._moments = selected._moments._replace(cov=self._moments.cov)
        return selected

    def _align_moments(self, p: "MultivariateNormal") -> Moments:
        """Return the moments, with the variables in the order of those of `p`."""
        if self.dimension != p.dimension:
            raise ValueError(
                f"p and q must have the same number of variables; got {p.dimension} and {self.dimension}."
            )
        return self._moments

    def __repr__(self) -> str:
        return f"MultivariateNormal(mean={self.mean!r}, cov={self.cov!r})"


def align_variables(p: Any, q: Any) -> Any:
    """Return `q`, with its variables in the order of those of `p` if both are normals with names."""
    are_normal = isinstance(p, MultivariateNormal) and isinstance(q, MultivariateNormal)
    return q.replace_moments(q._align_moments(p)) if are_normal else q


def _factorize_inverse(precision: Array) -> Array:
    """Return the Cholesky factor of the inverse of `precision`, without forming that inverse."""
    xp = get_namespace(precision)
    # With the variables reversed, the factorization gives precision = UUᵀ for an upper triangular U.
    root, is_definite = compute_cholesky(xp.flip(precision, axis=(-2, -1)))
    if not (is_traced(is_definite) or read_checks_with(is_definite)):
        raise ValueError("precision_matrix must be positive definite, but its Cholesky decomposition fails.")
    root = mask_matrices(is_definite, xp.flip(root, axis=(-2, -1)).mT, math.nan)
    return solve_triangular(root, create_identity_like(root))


def _validate_shapes(mean: tuple[int, ...], cov: tuple[int, ...]) -> None:
    if not mean or not mean[-1] or cov[-2:] != (mean[-1], mean[-1]):
        raise ValueError(
            f"mean has shape {mean} and cov has shape {cov}, but for d ≥ 1 variables they must end in "
            "(d,) and (d, d). For independent variables pass np.diag(variances)."
        )
    if len(mean) > 1 and len(cov) > 2:
        try:
            np.broadcast_shapes(mean[:-1], cov[:-2])
        except ValueError:
            raise ValueError(
                f"mean is a batch of shape {mean[:-1]} and cov one of shape {cov[:-2]}, "
                "which do not broadcast."
            ) from None


def _get_epsilon(cov: Array) -> float:
    """Return the relative precision of the entries of `cov`. Half-precision entries are treated as exact."""
    return 2.0**-23 if cov.dtype.itemsize == 4 and cov.dtype == get_namespace(cov).float32 else EPSILON


def _cast_to_parameter_dtype(result: Array, *normals: MultivariateNormal) -> Array:
    if not is_tensor(result):
        return result
    xp = get_namespace(result)
    dtypes = [normal._tensor_like.dtype for normal in normals if normal._tensor_like is not None]
    return xp.astype(result, xp.result_type(*dtypes), copy=False)


def _evaluate_pair(formula: Callable[..., Array], p: MultivariateNormal, q: MultivariateNormal) -> Array:
    result = evaluate_batches(formula, p._moments, q._align_moments(p))
    return result if isinstance(result, float) else _cast_to_parameter_dtype(result, p, q)


@register_formula("entropy", MultivariateNormal)
def _compute_entropy(p: MultivariateNormal) -> Array:
    def compute_entropy(normal: Moments) -> Array:
        rank, log_det = compute_log_pseudodeterminant(normal.cov)
        return 0.5 * (rank * divergences.LOG_2_PI_E + log_det) + 0 * normal.mean[..., 0]

    return _cast_to_parameter_dtype(evaluate_batches(compute_entropy, p._moments), p)


@register_formula("kl", MultivariateNormal, MultivariateNormal)
def _compute_kl(p: MultivariateNormal, q: MultivariateNormal) -> Array:
    return _evaluate_pair(partial(evaluate_on_common_support, divergences.compute_kl, math.inf), p, q)


@register_formula("log_affinity", MultivariateNormal, MultivariateNormal)
def _compute_log_affinity(p: MultivariateNormal, q: MultivariateNormal, alpha: float) -> Array:
    formula = partial(divergences.compute_log_affinity, alpha=alpha)
    return _evaluate_pair(
        partial(evaluate_on_common_support, formula, math.copysign(math.inf, alpha - 1)), p, q
    )


@register_formula("max_log_ratio", MultivariateNormal, MultivariateNormal)
def _compute_max_log_ratio(p: MultivariateNormal, q: MultivariateNormal) -> Array:
    return _evaluate_pair(
        partial(evaluate_on_common_support, divergences.compute_max_log_ratio, math.inf), p, q
    )


@register_formula("wasserstein", MultivariateNormal, MultivariateNormal)
def _compute_wasserstein(p: MultivariateNormal, q: MultivariateNormal, order: float) -> Array:
    if order == 2:
        return _evaluate_pair(_compute_wasserstein_2, p, q)
    if p.dimension > 1:
        raise UnsupportedMeasureError(
            f"wasserstein of order {order} has no closed form for multivariate normals. Pass order=2."
        )
    return NotImplemented


def _compute_wasserstein_2(p: Moments, q: Moments) -> Array:
    xp = get_namespace(p.mean)
    a, b = roots = compute_thin_root(p.cov), compute_thin_root(q.cov)
    if a.shape[-1] != b.shape[-1]:
        widest = max(roots, key=lambda root: root.shape[-1])
        a, b = (xp.concat([root, xp.zeros_like(widest[..., root.shape[-1] :])], axis=-1) for root in roots)
    shift, bures = p.mean - q.mean, compute_squared_bures(p.cov.matrix, q.cov.matrix, a, b)
    if xp is np and shift.ndim == 1 and p.cov.matrix.ndim == 2:
        return math.hypot(math.sqrt(abs(bures)), *shift.tolist())
    # In this unit the square of the shift neither overflows nor underflows.
    unit = detach(xp.max(abs(shift), axis=-1) + sqrt(abs(bures)))
    # The square root has no derivative at 0, which is its minimum.
    is_equal = unit == 0
    unit = unit + is_equal
    squared = ((shift / unit[..., None]) ** 2).sum(-1) + bures / unit / unit
    return where(is_equal, 0.0, unit * sqrt(squared + is_equal))


def _convert_to_univariate(value: Distribution, measure: str) -> Distribution:
    """Convert a normal in one variable to a `Normal` or, at variance 0, a point mass. Other types pass."""
    from howfar.distributions.categorical.distribution import Categorical
    from howfar.distributions.families.normal import Normal
    from howfar.distributions.samples import Samples

    if not isinstance(value, MultivariateNormal):
        return value
    if value._moments.cov.supports is None:
        return Normal(value.mean[..., 0], value._export_parameter(value._moments.cov.root)[..., 0, 0])
    return Samples(value.mean) if measure in GEOMETRIC_PRIMITIVES else Categorical([1], support=value.mean)


def _dispatch_as_univariate(name: str, p: Distribution, q: Distribution, **options: Any) -> Array:
    normals = [value for value in (p, q) if isinstance(value, MultivariateNormal)]
    if len(normals) == 2:
        normals[1]._align_moments(normals[0])
    if normals[0].dimension > 1:
        return NotImplemented
    shape = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    if not shape or all(normal._moments.cov.supports is None for normal in normals):
        return dispatch_formula(
            name, _convert_to_univariate(p, name), _convert_to_univariate(q, name), **options
        )
    # Point masses and normals cannot share a batch.
    values = [
        _dispatch_as_univariate(name, p.get_member(index), q.get_member(index), **options)
        for index in np.ndindex(shape)
    ]
    if any(value is NotImplemented for value in values):
        return NotImplemented
    xp = get_namespace(*values)
    return xp.stack(convert_to_tensors(*values) if has_any_tensor(*values) else values).reshape(shape)


register_fallback(_dispatch_as_univariate, MultivariateNormal)
