"""Cholesky factors and triangular solves, for one matrix or a stack, in any array library."""

import numpy as np
from scipy.linalg import blas, lapack

from howfar.backends.arrays import (
    Array,
    can_inspect,
    get_backend,
    get_namespace,
    get_tensor_backend,
    is_tensor,
)
from howfar.distributions.gaussian.kernels.triangular import factor_stack, solve_stack
from howfar.numerics.elementary import where

# From this size a call to LAPACK for each matrix of a stack is faster than the kernels.
_LAPACK_SIZE_THRESHOLD = 24
# Shorter stacks of tensors are not worth loading a kernel.
_MIN_KERNEL_MATRIX_COUNT = 1000


def is_single_matrix(matrix: Array) -> bool:
    """Return whether `matrix` is one NumPy matrix, which LAPACK takes directly."""
    return type(matrix) is np.ndarray and matrix.ndim == 2


def get_diagonal(matrix: Array) -> Array:
    """Return the diagonal (..., d) of each matrix."""
    return matrix.diagonal(0, -2, -1)


def compute_trace(matrix: Array) -> Array:
    """Return the trace of each matrix."""
    if is_single_matrix(matrix):
        # A NumPy reduction has the overhead of adding hundreds of floats.
        return np.float64(sum(matrix.diagonal().tolist()))
    return get_diagonal(matrix).sum(-1)


def create_identity_like(matrix: Array) -> Array:
    """Return one identity matrix with the size, dtype and device of `matrix`."""
    backend = get_backend(matrix)
    return backend.namespace.eye(matrix.shape[-1], dtype=matrix.dtype, **backend.get_device_options(matrix))


def is_known_true(condition: Array) -> bool:
    """Return whether `condition` holds everywhere; False while it is traced, or on an accelerator."""
    if type(condition) is bool or type(condition) is np.bool_:
        return bool(condition)
    if type(condition) is np.ndarray:
        # This has a tenth of the overhead of `all`.
        return 0 not in condition.tobytes("A")
    return can_inspect(condition) and bool(condition.all())


def mask_matrices(keep: Array, matrices: Array, other: Array) -> Array:
    """Return `matrices` (..., d, d), with `other` wherever `keep` (...) is false."""
    return (
        matrices
        if is_known_true(keep)
        else where(get_namespace(keep).asarray(keep)[..., None, None], matrices, other)
    )


def compute_cholesky(matrix: Array) -> tuple[Array, Array]:
    """Return the lower factor, and whether the matrix is positive definite. If it is not, the factor is I."""
    root, is_definite = _attempt_cholesky(matrix)
    if is_known_true(is_definite):
        return root, is_definite
    if is_tensor(matrix):
        # A failed factorization would put NaN in the gradient, even behind a mask.
        return _attempt_cholesky(mask_matrices(is_definite, matrix, create_identity_like(matrix)))[
            0
        ], is_definite
    return mask_matrices(is_definite, root, create_identity_like(matrix)), is_definite


def _attempt_cholesky(matrix: Array) -> tuple[Array, Array]:
    if is_single_matrix(matrix):
        # The transpose of a symmetric matrix is the same, in LAPACK's order.
        root, status = lapack.dpotrf(matrix.T, 1)
        return root, np.False_ if status else np.True_
    if is_tensor(matrix):
        return get_tensor_backend(matrix).compute_cholesky(matrix)
    stack = np.ascontiguousarray(matrix).reshape(-1, *matrix.shape[-2:])
    roots, is_definite = np.zeros(stack.shape), np.empty(len(stack), dtype=bool)
    if matrix.shape[-1] < _LAPACK_SIZE_THRESHOLD:
        factor_stack(stack, roots, is_definite)
    else:
        for index, single in enumerate(stack):
            roots[index], is_definite[index] = _attempt_cholesky(single)
    return roots.reshape(matrix.shape), is_definite.reshape(matrix.shape[:-2])


def sum_squares_below_diagonal(change: Array, scale: float) -> Array:
    """Return Σ M_ij² over j < i for each row i, where MMᵀ = I + scale × E, from the lower triangle of E."""
    if is_single_matrix(change):
        lower = np.multiply(change, scale, order="F")
        diagonal = lower.ravel("F")[:: len(lower) + 1]
        diagonal += 1.0
        lapack.dpotrf(lower, lower=1, clean=0, overwrite_a=1)
        diagonal.fill(0.0)
        return blas.dtrmv(np.square(lower, out=lower), np.ones(len(lower)), lower=1)
    lower = get_namespace(change).tril(
        compute_cholesky(create_identity_like(change) + scale * change)[0], k=-1
    )
    return (lower * lower).sum(-1)


def compute_cholesky_of_product(factor: Array) -> Array:
    """Return the Cholesky factor of FFᵀ for F (..., d, k ≥ d), without squaring its condition number."""
    return flip_negative_columns(get_namespace(factor).linalg.qr(factor.mT)[1].mT)


def compute_thin_qr(tall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Q and R of one NumPy matrix. Only the upper triangle of R is valid."""
    workspace_size = 64 * tall.shape[1]
    reflectors, scales, *_ = lapack.dgeqrf(tall, workspace_size)
    return lapack.dorgqr(reflectors, scales, workspace_size)[0], reflectors[: tall.shape[1]]


def flip_negative_columns(root: Array) -> Array:
    """Return the triangular factor of the same matrix that has a non-negative diagonal."""
    return where(get_diagonal(root)[..., None, :] < 0, -root, root)


def compute_log_determinant(root: Array) -> Array:
    """Return ln |LLᵀ|."""
    if is_single_matrix(root):
        return np.float64(2 * sum(np.log(root.diagonal()).tolist()))
    return 2 * get_namespace(root).log(get_diagonal(root)).sum(-1)


def solve_triangular(root: Array, right_hand_sides: Array) -> Array:
    """Return L⁻¹B, for two matrices or two stacks of equal length."""
    if is_tensor(root):
        backend = get_tensor_backend(root)
        is_long_stack = root.ndim == 3 and len(root) == len(right_hand_sides) >= _MIN_KERNEL_MATRIX_COUNT
        if is_long_stack and root.shape[-1] < _LAPACK_SIZE_THRESHOLD and root.dtype.itemsize == 8:
            return backend.call_cpu_kernel(
                solve_triangular, None, backend.solve_triangular, root, right_hand_sides
            )
        return backend.solve_triangular(root, right_hand_sides)
    if root.ndim == 2:
        return _solve_single(root, right_hand_sides) if right_hand_sides.size else right_hand_sides
    solved = np.array(right_hand_sides, np.float64, order="C")
    if root.shape[-1] < _LAPACK_SIZE_THRESHOLD or not solved.size:
        solve_stack(np.ascontiguousarray(root), solved)
    else:
        for index, single in enumerate(root):
            # The transposed system is in LAPACK's order, so it is solved in place.
            blas.dtrsm(1.0, single.T, solved[index].T, side=1, overwrite_b=1)
    return solved


def _solve_single(root: np.ndarray, right_hand_sides: np.ndarray) -> np.ndarray:
    # LAPACK's solver starts its threads even for the smallest matrix.
    return (
        blas.dtrsv(root, right_hand_sides, lower=1)
        if right_hand_sides.ndim == 1
        else blas.dtrsm(1.0, root, right_hand_sides, lower=1)
    )


def solve_from_right(rows: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return BL⁻¹, for one NumPy matrix."""
    return blas.dtrsm(1.0, root, rows, side=1, lower=1)


def whiten_matrix(root: Array, symmetric: Array) -> Array:
    """Return L⁻¹AL⁻ᵀ, possibly overwriting A. For a single matrix, only the lower triangle is valid."""
    if is_single_matrix(root):
        return lapack.dsygst(symmetric.T, root, 1, 1, overwrite_a=True)[0]
    return solve_triangular(root, solve_triangular(root, symmetric).mT)


def compute_squared_mahalanobis(root: Array, offset: Array) -> Array:
    """Return |L⁻¹x|². One factor broadcasts over a batch of offsets."""
    if root.ndim > 2:
        return (solve_triangular(root, offset[..., None]) ** 2).sum((-2, -1))
    if offset.ndim == 1 and type(root) is np.ndarray:
        whitened = _solve_single(root, offset)
        return whitened.dot(whitened)
    whitened = solve_triangular(root, offset.reshape(-1, offset.shape[-1]).mT)
    return (whitened**2).sum(0).reshape(offset.shape[:-1])
