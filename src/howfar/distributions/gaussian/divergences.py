"""The density measures of normals with non-singular covariances P and Q, and mean difference Δ.

No determinant is formed and no eigenvector is differentiated, so the gradients are finite everywhere.
"""

import math

from howfar.backends.arrays import Array, detach, get_namespace
from howfar.distributions.gaussian.covariance import Covariance
from howfar.distributions.gaussian.support import compute_entry_tolerance, compute_rank_tolerance
from howfar.distributions.gaussian.triangular import (
    compute_cholesky,
    compute_cholesky_of_product,
    compute_log_determinant,
    compute_squared_mahalanobis,
    compute_trace,
    create_identity_like,
    get_diagonal,
    is_known_true,
    mask_matrices,
    solve_triangular,
    sum_squares_below_diagonal,
    whiten_matrix,
)
from howfar.numerics.elementary import where
from howfar.numerics.remainders import compute_log1p_remainder

LOG_2_PI_E = math.log(2 * math.pi) + 1


def _get_cancellation_threshold(matrix: Array) -> float:
    """Return the value below which a difference of log determinants has too much cancellation."""
    return min(1.0, 0.02 * matrix.shape[-1])


def _compute_log_det_remainder(change: Array, log_ratio: Array, scale: float = 1.0) -> Array:
    """Return tr E − ln|I + E| for E = scale × change, given an approximate log_ratio = ln|I + E|."""
    direct = scale * compute_trace(change) - log_ratio
    threshold = _get_cancellation_threshold(change)
    if is_known_true(direct >= threshold):
        return direct
    # NaN comes from an overflow while whitening, or from an invalid traced value, which also marks log_ratio.
    direct = where(direct == direct, direct, math.inf + 0 * log_ratio)
    is_near = direct < threshold
    # With I + E = MMᵀ, each row of M gives non-negative terms, and M_ii² − 1 is known without cancellation.
    change = mask_matrices(is_near, change, 0.0)
    explained = sum_squares_below_diagonal(change, scale)
    return where(
        is_near,
        (explained + compute_log1p_remainder(scale * get_diagonal(change) - explained)).sum(-1),
        direct,
    )


def _whiten_difference(root: Array, p: Covariance, q: Covariance) -> Array:
    """Return L⁻¹(P − Q)L⁻ᵀ for the factor L = `root`."""
    if not (p.has_exact_root or q.has_exact_root):
        return whiten_matrix(root, p.matrix - q.matrix)
    # AAᵀ − BBᵀ is the symmetric part of (A − B)(A + B)ᵀ, which needs neither P nor Q.
    product = solve_triangular(root, p.root - q.root) @ solve_triangular(root, p.root + q.root).mT
    return 0.5 * (product + product.mT)


def _factorize_blend(p: Covariance, q: Covariance, alpha: float) -> tuple[Array, Array]:
    """Return the Cholesky factor of (1 − α)P + αQ, and whether that matrix is positive definite."""
    beta = 1 - alpha
    if not (p.has_exact_root or q.has_exact_root):
        return compute_cholesky(
            beta * p.matrix + alpha * q.matrix if alpha < 1 else q.matrix + beta * (p.matrix - q.matrix)
        )
    if alpha < 1:
        factor = get_namespace(p.root).concat([math.sqrt(beta) * p.root, math.sqrt(alpha) * q.root], axis=-1)
        return compute_cholesky_of_product(factor), True
    root, is_definite = compute_cholesky(
        create_identity_like(q.root) + beta * _whiten_difference(q.root, p, q)
    )
    return q.root @ root, is_definite


def compute_kl(p: Covariance, q: Covariance, offset: Array) -> Array:
    """Return ½ (tr Q⁻¹P − d − ln|P|/|Q| + ΔᵀQ⁻¹Δ)."""
    change = _whiten_difference(q.root, p, q)
    return 0.5 * (
        _compute_log_det_remainder(change, p.log_det - q.log_det)
        + compute_squared_mahalanobis(q.root, offset)
    )


def compute_log_affinity(p: Covariance, q: Covariance, offset: Array, alpha: float) -> Array:
    """Return −½ (α(1 − α) ΔᵀS⁻¹Δ + ln|S| − (1 − α) ln|P| − α ln|Q|), with S = (1 − α)P + αQ."""
    if alpha == 0:
        return 0 * (p.log_det + q.log_det + offset.sum(-1))
    beta = 1 - alpha
    root, is_definite = _factorize_blend(p, q, alpha)
    log_det = compute_log_determinant(root)
    log_det_term = beta * (log_det - p.log_det) + alpha * (log_det - q.log_det)
    if not is_known_true(abs(log_det_term) > max(alpha, 1.0) * _get_cancellation_threshold(root)):
        # One of P, Q and S is a weighted mean of the others. Around it the traces cancel, which
        # turns the log determinants into two remainders of equal sign.
        if alpha < 1:
            change = _whiten_difference(root, p, q)
            log_det_term = beta * _compute_log_det_remainder(change, p.log_det - log_det, alpha)
            log_det_term = log_det_term + alpha * _compute_log_det_remainder(
                change, q.log_det - log_det, -beta
            )
        else:
            change = mask_matrices(is_definite, _whiten_difference(q.root, p, q), 0.0)
            log_det_term = beta * _compute_log_det_remainder(
                change, p.log_det - q.log_det
            ) - _compute_log_det_remainder(change, log_det - q.log_det, beta)
    value = -0.5 * (alpha * (beta * compute_squared_mahalanobis(root, offset)) + log_det_term)
    return where(is_definite | (value != value), value, math.inf)


def compute_max_log_ratio(p: Covariance, q: Covariance, offset: Array) -> Array:
    """Return ½ (ln|Q|/|P| + Δᵀ(Q − P)⁺Δ) if Q − P is positive semi-definite with Δ in its range; else inf."""
    xp = get_namespace(offset)
    change, log_ratio = _whiten_difference(q.root, p, q), p.log_det - q.log_det
    if p.has_exact_root or q.has_exact_root:
        excess, q_variances = -change, 1.0
        offset = solve_triangular(q.root, offset[..., None])[..., 0]
    else:
        excess, q_variances = q.matrix - p.matrix, get_diagonal(q.matrix)
    variances = abs(get_diagonal(excess))
    scale = detach(xp.sqrt(where(variances > 0, variances, q_variances)))
    excess, offset = excess / scale[..., None] / scale[..., None, :], offset / scale

    rank_tolerance = compute_rank_tolerance(excess.shape[-1], float(xp.finfo(excess.dtype).eps))
    values, vectors = xp.linalg.eigh(xp.clip(detach(excess), -2.0, 2.0))
    null_vectors = where((values <= rank_tolerance)[..., None, :], vectors, 0.0)
    null_component = ((offset[..., None, :] @ null_vectors) ** 2).sum((-2, -1))
    is_bounded = (values[..., 0] >= -rank_tolerance) & (
        null_component <= compute_entry_tolerance(rank_tolerance) ** 2 * (offset**2).sum(-1)
    )
    # Filling the null space changes nothing for an offset in the range.
    distance = compute_squared_mahalanobis(
        compute_cholesky(excess + null_vectors @ null_vectors.mT)[0], offset
    )
    value = 0.5 * (_compute_log_det_remainder(change, log_ratio) - compute_trace(change) + distance)
    return where(is_bounded | (log_ratio != log_ratio), value, math.inf)
