"""Reduction of singular normals to non-singular ones in fewer variables."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from howfar.backends.arrays import Array, convert_to_numpy, get_namespace
from howfar.distributions.gaussian.batches import Moments
from howfar.distributions.gaussian.covariance import Covariance
from howfar.distributions.gaussian.support import MEAN_ROUNDING, Support, compute_rank_tolerance
from howfar.distributions.gaussian.triangular import (
    compute_cholesky,
    compute_log_determinant,
    get_diagonal,
    solve_triangular,
)
from howfar.numerics.elementary import log, where


def get_support(cov: Covariance) -> Support:
    """Return the support of a single covariance."""
    if cov.supports is not None:
        return cov.supports.item()
    root = convert_to_numpy(cov.root).astype(np.float64, copy=False)
    sd = np.sqrt(convert_to_numpy(get_diagonal(cov.matrix)), dtype=np.float64)
    return Support(root, np.arange(len(sd)), sd, compute_rank_tolerance(len(sd)))


def bound_mean_error(normal: Moments) -> np.ndarray:
    """Return a bound on the error in each entry of the mean."""
    return normal.mean_error + MEAN_ROUNDING * np.abs(convert_to_numpy(normal.mean))


def _factorize_block(cov: Covariance, variables: np.ndarray) -> Covariance | None:
    """Return the covariance of some variables, or None if it is singular."""
    matrix = cov.matrix[variables][:, variables]
    root, is_definite = compute_cholesky(matrix)
    return Covariance(matrix, root, compute_log_determinant(root), None) if is_definite else None


def evaluate_on_common_support(
    formula: Callable[..., Array], disjoint_value: float, p: Moments, q: Moments
) -> Array:
    """Return `formula(P, Q, offset)` on the common support, or `disjoint_value` if the supports differ."""
    offset = p.mean - q.mean
    if p.cov.supports is None and q.cov.supports is None:
        return formula(p.cov, q.cov, offset)
    zero = (offset * 0).sum(-1) + 0 * (p.cov.matrix[0, 0] + q.cov.matrix[0, 0])
    first, second = get_support(p.cov), get_support(q.cov)
    if not second.is_parallel_to(first):
        return zero + disjoint_value
    has_same_support = ~second.find_violated_relations(
        convert_to_numpy(offset), bound_mean_error(p) + bound_mean_error(q)
    ).any(axis=-1)
    if not second.rank:
        return zero + _convert_like(zero, np.where(has_same_support, 0.0, disjoint_value))
    # The free variables determine the rest, and density measures do not change under such a bijection.
    for free in (second.free, first.free):
        blocks = _factorize_block(p.cov, free), _factorize_block(q.cov, free)
        if None not in blocks:
            return where(
                _convert_like(zero, has_same_support) > 0, formula(*blocks, offset[..., free]), disjoint_value
            )
    return zero + disjoint_value


def _convert_like(template: Array, values: Array) -> Array:
    return get_namespace(template).asarray(
        values, dtype=template.dtype, device=getattr(template, "device", None)
    )


def compute_thin_root(cov: Covariance) -> Array:
    """Return F (d, rank) such that FFᵀ is the covariance; for tensors, with a gradient."""
    if cov.supports is None:
        return cov.root
    support = get_support(cov)
    block = _factorize_block(cov, support.free) if support.rank else None
    if type(cov.matrix) is np.ndarray or block is None:
        return _convert_like(cov.matrix, support.root)
    return solve_triangular(block.root, cov.matrix[support.free]).mT


def compute_log_pseudodeterminant(cov: Covariance) -> tuple[int, Array]:
    """Return the rank, and the logarithm of the product of the non-zero eigenvalues."""
    if cov.supports is None:
        return cov.matrix.shape[-1], cov.log_det
    support = get_support(cov)
    if not support.rank:
        return 0, 0 * cov.matrix[0, 0]
    # Sorted rows and pivoted columns make QR accurate for any scaling.
    rows = np.argsort(-support.sd)
    columns = qr(support.root[rows], mode="r", pivoting=True)[1]
    triangle = get_namespace(cov.matrix).linalg.qr(compute_thin_root(cov)[rows][:, columns])[1]
    return support.rank, 2 * log(abs(get_diagonal(triangle))).sum()
