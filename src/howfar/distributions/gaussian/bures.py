"""The Bures distance: Wasserstein-2 between centered normals with covariances P = AAᵀ and Q = BBᵀ."""

import numpy as np
from scipy.linalg import blas, lapack

from howfar.backends.arrays import Array, detach, get_namespace, is_tensor
from howfar.distributions.gaussian.triangular import (
    compute_trace,
    get_diagonal,
    is_known_true,
    is_single_matrix,
)
from howfar.numerics.elementary import where

# Below this proportion of the traces, their difference has too much cancellation.
CANCELLATION_THRESHOLD = 1e-3
# Above this ratio of variances, an ordinary SVD is inaccurate for the variables of small variance.
_GRADING_THRESHOLD = 100.0
_MAX_CHEAP_SVD_SIZE = 4
_MIN_EIGENVALUE_RATIO = 1e-7
_ITERATION_TOLERANCE, _MAX_ITERATION_COUNT = 1e-13, 8


def compute_squared_bures(p: Array, q: Array, a: Array, b: Array) -> Array:
    """Return tr P + tr Q − 2 tr (BᵀPB)^½. The factors have equal shapes, and one has full column rank."""
    total = compute_trace(p) + compute_trace(q)
    if not a.shape[-1]:
        return total
    if is_single_matrix(p):
        return _compute_for_single_pair(p, q, a, b, total)
    direct = total - 2 * _sum_singular_values(b.mT @ a)
    is_accurate = direct >= CANCELLATION_THRESHOLD * total
    if is_known_true(is_accurate):
        return direct
    if is_tensor(p):
        # The direct formula supplies the gradient, which has no singular vectors in a denominator.
        accurate = _compute_from_difference(*map(detach, (p, q, a, b)))
        return accurate + (direct - detach(direct))
    direct = np.array(direct)
    direct[~is_accurate] = _compute_from_difference(
        p[~is_accurate], q[~is_accurate], a[~is_accurate], b[~is_accurate]
    )
    return direct


def _compute_for_single_pair(
    p: np.ndarray, q: np.ndarray, a: np.ndarray, b: np.ndarray, total: float
) -> float:
    """This uses SciPy's BLAS only, like the factorization. NumPy's has other threads, which would compete."""
    # Any two factors bound the distance from above, which can avoid a decomposition.
    if (
        len(p) <= _MAX_CHEAP_SVD_SIZE
        or _sum_products(offsets := a - b, offsets) >= CANCELLATION_THRESHOLD * total
    ):
        _, values, _, status = lapack.dgesvd(blas.dgemm(1.0, b, a, trans_a=1), 0)
        direct = total - 2 * sum(values.tolist())
        if not status and direct >= CANCELLATION_THRESHOLD * total:
            return direct
    squared = _solve_by_iteration(p, q) if a.shape == p.shape else None
    return _compute_from_difference(p[None], q[None], a[None], b[None])[0] if squared is None else squared


def _solve_by_iteration(p: np.ndarray, q: np.ndarray) -> float | None:
    """Return the squared distance of nearly equal matrices from one eigendecomposition, or None.

    It is tr X(P − Q) for the symmetric X that solves XS + SX = 2(P − Q) with S = 2(P + Q) − XSX.
    """
    pooled = p + q
    variances = pooled.diagonal().tolist()
    if max(variances) > _GRADING_THRESHOLD * min(variances):
        return None
    values, axes, status = lapack.dsyevd(pooled.T, 1, 1)
    if status or not values[0] > _MIN_EIGENVALUE_RATIO * values[-1]:
        return None
    difference = blas.dgemm(1.0, axes, blas.dgemm(1.0, (p - q).T, axes), trans_a=1)
    value_sums = (values + values[:, None]).T
    x = difference / value_sums
    # The next term is smaller by a factor of about |X|², in the metric of S.
    if _sum_products(x, x) * values[-1] < _ITERATION_TOLERANCE * values[0]:
        return _sum_products(x, difference)
    correction, previous_step = np.zeros_like(x), np.inf
    for _ in range(_MAX_ITERATION_COUNT):
        # In this basis S/2 is diag(values) − correction, with correction = XSX/2.
        correction.ravel("F")[:: len(x) + 1] -= values
        correction = blas.dgemm(-1.0, blas.dgemm(1.0, x, correction), x)
        product = blas.dgemm(1.0, x, correction)
        change = (product + product.T + difference) / value_sums - x
        x += change
        squared, step = _sum_products(x, difference), _sum_products(abs(change), abs(difference))
        if not step < previous_step:
            break
        if step <= _ITERATION_TOLERANCE * squared:
            return squared
        previous_step = step
    return None


def _sum_products(a: np.ndarray, b: np.ndarray) -> float:
    return blas.ddot(a.ravel("F"), b.ravel("F"))


def _sum_singular_values(matrices: Array) -> Array:
    if type(matrices) is np.ndarray and matrices.ndim > 2 and matrices.shape[-2:] == (2, 2):
        # A 2 × 2 matrix is a scaled rotation plus a scaled reflection, and the larger determines the sum.
        a, b, c, d = (matrices[..., i, j] for i in range(2) for j in range(2))
        return np.maximum(np.hypot(a + d, b - c), np.hypot(a - d, b + c))
    return get_namespace(matrices).linalg.svdvals(matrices).sum(-1)


def _compute_from_difference(p: Array, q: Array, a: Array, b: Array) -> Array:
    """Return the squared distance as a sum of squares of P − Q, without cancellation.

    Rotate B to be nearest to A, and let A + B have singular values σ and left vectors U.
    Then |A − B|² = 2 Σ (Uᵀ(P − Q)U)_ij² / (σ_i² + σ_j²).
    """
    xp = get_namespace(p)
    variances = get_diagonal(p) + get_diagonal(q)
    difference, compute_svd = p - q, xp.linalg.svd
    if not is_tensor(p) and (variances.max(-1) > _GRADING_THRESHOLD * variances.min(-1)).any():
        # Triangular factors with the largest variable first preserve the grading in BᵀA.
        order = np.argsort(-variances, axis=-1)[..., None]
        a, b = (_compute_lower_factor(np.take_along_axis(f, order, -2)) for f in (a, b))
        difference = np.take_along_axis(np.take_along_axis(difference, order, -2), order.mT, -1)
        compute_svd = _compute_jacobi_svd
    left, _, right = compute_svd(b.mT @ a)
    axes, values, _ = compute_svd(a + b @ (left @ right))
    # Directions in which neither varies have σ = 0.
    values = xp.concat([values, xp.zeros_like(variances[..., values.shape[-1] :])], axis=-1)
    scale = xp.hypot(values[..., None], values[..., None, :])
    terms = axes.mT @ difference @ axes / where(scale > 0, scale, np.inf)
    return 2 * (terms * terms).sum((-2, -1))


def _compute_lower_factor(factor: Array) -> Array:
    upper: Array = np.linalg.qr(factor.mT, mode="r")
    return upper.mT


def _compute_jacobi_svd(stack: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return `np.linalg.svd` of tall matrices, accurately for any scaling of their rows and columns."""
    parts = []
    for matrix in stack:
        values, left, right, scaling, _, status = lapack.dgejsv(matrix, joba=2, jobu=1, jobp=0)
        if status:
            raise ArithmeticError("The singular value decomposition of the covariances did not converge.")
        parts.append((left, values * (scaling[0] / scaling[1]), right.T))
    return tuple(map(np.array, zip(*parts, strict=True)))
