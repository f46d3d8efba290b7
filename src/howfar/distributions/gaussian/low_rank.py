"""Normals with covariance diag(variances) + factor × factorᵀ, in time linear in the number of variables."""

import math
from typing import Any, ClassVar

import numpy as np

from howfar.backends.arrays import Array, cast_like, convert_to_tensors, get_namespace
from howfar.distributions.dispatch import (
    ADDITIVE_PRIMITIVES,
    dispatch_formula,
    register_delegate,
    register_formula,
)
from howfar.distributions.families.base import POSITIVE, REAL, cast_to_widest_float, promote_arrays
from howfar.distributions.families.normal import Normal
from howfar.distributions.gaussian.batches import Moments
from howfar.distributions.gaussian.covariance import create_covariance_from_root, validate_mean
from howfar.distributions.gaussian.divergences import LOG_2_PI_E
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.gaussian.triangular import (
    compute_cholesky_of_product,
    create_identity_like,
    get_diagonal,
)
from howfar.distributions.product import IndependentProduct
from howfar.numerics.elementary import log, sqrt, where
from howfar.numerics.ratios import compute_ratio_remainder
from howfar.runtime.lazy import lazy_property

# Up to this size the dense formulas, which are accurate for nearly equal normals too, cost no more.
_MAX_DENSE_DIMENSION = 64


class LowRankNormal(MultivariateNormal):
    """A normal given by tensors: `mean` (..., d), `factor` (..., d, k) and `variances` (..., d)."""

    torch_equivalents: ClassVar = {
        "LowRankMultivariateNormal": lambda d: LowRankNormal(d.loc, d.cov_factor, d.cov_diag)
    }

    def __init__(self, mean: Array, factor: Array, variances: Array) -> None:
        tensors = convert_to_tensors(mean, factor, variances)
        self._tensor_like, (mean, factor, variances) = tensors[0][..., :0], map(cast_to_widest_float, tensors)
        shape = np.broadcast_shapes(tuple(mean.shape), tuple(factor.shape[:-1]), tuple(variances.shape))
        xp = get_namespace(mean)
        self.arrays = (
            xp.broadcast_to(validate_mean(mean), shape),
            xp.broadcast_to(REAL.validate_parameter(factor, "cov_factor"), (*shape, factor.shape[-1])),
            xp.broadcast_to(POSITIVE.validate_parameter(variances, "cov_diag"), shape),
        )

    @lazy_property
    def _moments(self) -> Moments:
        """The dense parameters, for the measures that have no low-rank formula."""
        mean, factor, variances = self.arrays
        sd = sqrt(variances)[..., None]
        columns = get_namespace(factor).concat([sd * create_identity_like(sd.mT), factor], axis=-1)
        return Moments(mean, create_covariance_from_root(compute_cholesky_of_product(columns)))

    @property
    def dimension(self) -> int:
        return self.arrays[0].shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.arrays[0].shape[:-1])

    def select(self, index: tuple[Any, ...]) -> Any:
        selected, (mean, factor, variances) = object.__new__(LowRankNormal), self.arrays
        vector_index = (*index, slice(None)) if any(i is ... for i in index) else (*index, ..., slice(None))
        selected.arrays = mean[vector_index], factor[(*vector_index, slice(None))], variances[vector_index]
        selected._tensor_like = self._tensor_like
        return selected


class _Precision:
    """The inverse of a low-rank covariance, from the QR decomposition of the whitened factor above I."""

    def __init__(self, factor: Array, variances: Array) -> None:
        xp = self._xp = get_namespace(factor)
        self._sd = sqrt(variances)[..., None]
        identity = xp.broadcast_to(create_identity_like(factor), (*factor.shape[:-2], *factor.shape[-1:] * 2))
        self._basis, triangle = xp.linalg.qr(xp.concat([factor / self._sd, identity], axis=-2))
        self.leverages = (self._basis[..., : variances.shape[-1], :] ** 2).sum(-1)
        self.log_det_excess = 2 * log(abs(get_diagonal(triangle))).sum(-1)
        """The log determinant of the covariance minus that of its diagonal part."""

    def whiten_columns(self, columns: Array) -> Array:
        """Return vectors (..., d + k, m) whose inner products are those of `columns` under the precision."""
        scaled, d = columns / self._sd, columns.shape[-2]
        projection = self._basis @ (self._basis[..., :d, :].mT @ scaled)
        return self._xp.concat([scaled - projection[..., :d, :], projection[..., d:, :]], axis=-2)


def _align_arrays(p: LowRankNormal, q: LowRankNormal) -> tuple[Array, ...]:
    """Return the offset (..., d, 1), then the factor and the variances of each, with equal shapes."""
    if p.dimension != q.dimension:
        raise ValueError(
            f"p and q must have the same number of variables; got {p.dimension} and {q.dimension}."
        )
    xp, offset = get_namespace(p.arrays[0]), (p.arrays[0] - q.arrays[0])[..., None]
    zeros = xp.zeros_like(offset) + xp.zeros_like(max(p.arrays[1], q.arrays[1], key=lambda x: x.shape[-1]))
    arrays = [offset]
    for _, factor, variances in (p.arrays, q.arrays):
        rank = factor.shape[-1]
        arrays += [
            xp.concat([factor + zeros[..., :rank], zeros[..., rank:]], axis=-1),
            variances + zeros[..., 0],
        ]
    return tuple(arrays)


def _cast_result(value: Array, *normals: LowRankNormal) -> Array:
    return cast_like(value, convert_to_tensors(*(each._tensor_like for each in normals))[0])


@register_formula("entropy", LowRankNormal)
def _compute_entropy(p: LowRankNormal) -> Array:
    _, factor, variances = p.arrays
    return _cast_result(
        0.5 * ((LOG_2_PI_E + log(variances)).sum(-1) + _Precision(factor, variances).log_det_excess), p
    )


@register_formula("kl", LowRankNormal, LowRankNormal)
def _compute_kl(p: LowRankNormal, q: LowRankNormal) -> Array:
    if p.dimension <= _MAX_DENSE_DIMENSION:
        return NotImplemented
    offset, a, a_variances, b, b_variances = _align_arrays(p, q)
    precision, increase = _Precision(b, b_variances), a_variances - b_variances
    diagonal = (
        compute_ratio_remainder(b_variances, a_variances, increase)
        - increase / b_variances * precision.leverages
    )
    trace = (precision.whiten_columns(a - b) * precision.whiten_columns(a + b)).sum((-2, -1))
    log_det = _Precision(a, a_variances).log_det_excess - precision.log_det_excess
    value = 0.5 * (
        diagonal.sum(-1) + (trace - log_det) + (precision.whiten_columns(offset) ** 2).sum((-2, -1))
    )
    return _cast_result(where(value < 0, 0.0, value), p, q)


@register_formula("log_affinity", LowRankNormal, LowRankNormal)
def _compute_log_affinity(p: LowRankNormal, q: LowRankNormal, alpha: float) -> Array:
    if p.dimension <= _MAX_DENSE_DIMENSION or alpha > 1:
        return NotImplemented
    offset, a, a_variances, b, b_variances = _align_arrays(p, q)
    beta, difference = 1 - alpha, a_variances - b_variances
    variances = beta * a_variances + alpha * b_variances
    blend = _Precision(
        get_namespace(a).concat([math.sqrt(beta) * a, math.sqrt(alpha) * b], axis=-1), variances
    )
    diagonal = beta * compute_ratio_remainder(variances, a_variances, alpha * difference)
    diagonal = diagonal + alpha * compute_ratio_remainder(variances, b_variances, -beta * difference)
    excess = (
        blend.log_det_excess
        - beta * _Precision(a, a_variances).log_det_excess
        - alpha * _Precision(b, b_variances).log_det_excess
    )
    has_equal_covariances = (a == b).all((-2, -1)) & (difference == 0).all(-1)
    log_det = where(has_equal_covariances | (alpha == 0), 0.0, diagonal.sum(-1) + excess)
    value = 0.5 * (log_det + alpha * beta * (blend.whiten_columns(offset) ** 2).sum((-2, -1)))
    return _cast_result(-where(value < 0, 0.0, value), p, q)


def _dispatch_with_diagonal(name: str, *distributions: Any, **options: Any) -> Array:
    """Replace independent normal variables with the multivariate normal of rank 0."""
    converted = []
    for each in distributions:
        if isinstance(each, IndependentProduct):
            if each.axis_count != 1 or not isinstance(each.factors, Normal):
                return NotImplemented
            mean, sd = promote_arrays(each.factors.mean, each.factors.sd)
            each = LowRankNormal(mean, 0.0 * sd[..., None], sd * sd)
        converted.append(each)
    return dispatch_formula(name, *converted, **options)


for _types in ((IndependentProduct, MultivariateNormal), (MultivariateNormal, IndependentProduct)):
    register_delegate(_dispatch_with_diagonal, (*ADDITIVE_PRIMITIVES, "wasserstein"), *_types)
