"""Validation of a covariance matrix, and its factorization for all later use."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import (
    Array,
    convert_to_numpy,
    format_element_name,
    get_namespace,
    is_traced,
    read_checks_with,
    validate_elements,
)
from howfar.distributions.families.base import ignore_float_errors
from howfar.distributions.gaussian.support import (
    EPSILON,
    Support,
    compute_entry_tolerance,
    compute_rank_tolerance,
    convert_to_correlation,
)
from howfar.distributions.gaussian.triangular import (
    compute_cholesky,
    compute_log_determinant,
    flip_negative_columns,
    get_diagonal,
    is_known_true,
    is_single_matrix,
    mask_matrices,
)
from howfar.distributions.variables import format_name_list

# Unpivoted Cholesky decomposition does not reveal the rank: a pivot that should be 0 can be this large.
_RANK_CHECK_THRESHOLD = 1e-6
# A smaller variance may have underflowed in float32.
_MIN_VARIANCE = 2.0**-126


class Covariance(NamedTuple):
    """A validated matrix or batch. For a singular matrix, `root` and `log_det` are placeholders."""

    matrix: Array
    root: Array
    log_det: Array
    supports: np.ndarray | None
    """None if none is singular; else an array of the batch shape with a Support for each singular matrix."""
    has_exact_root: bool = False
    """Whether `matrix` was computed from `root`. The product loses the smallest eigenvalues to rounding."""

    def select_batch(self, select_array: Callable[[Array, int], Array]) -> "Covariance":
        """Return part of the batch. `select_array(array, trailing_ndim)` indexes the batch axes."""
        supports = None if self.supports is None else select_array(self.supports, 0)
        if supports is not None and not supports.astype(bool).any():
            supports = None
        matrix, root = select_array(self.matrix, 2), select_array(self.root, 2)
        return Covariance(matrix, root, select_array(self.log_det, 0), supports, self.has_exact_root)


def factorize_covariance(cov: Array, epsilon: float, names: Sequence[Any] | None = None) -> Covariance:
    """Validate and factorize `cov` (..., d, d), whose entries have the relative precision `epsilon`."""
    rank_tolerance = compute_rank_tolerance(cov.shape[-1], epsilon)
    matrix, is_symmetric = _symmetrize_matrices(cov, compute_entry_tolerance(rank_tolerance))
    min_pivot = max(_RANK_CHECK_THRESHOLD, 100 * rank_tolerance)
    if is_single_matrix(matrix) and is_symmetric:
        covariance = _factorize_clear_rank(matrix, min_pivot, rank_tolerance)
        if covariance is not None:
            return covariance
    root, is_definite = compute_cholesky(matrix)
    traced = is_traced(is_definite)
    has_large_pivot = _check_pivots(matrix, root, rank_tolerance if traced else min_pivot)
    is_nonsingular = is_symmetric & is_definite & has_large_pivot.all(-1)
    supports = None
    if traced:
        matrix, root = (
            mask_matrices(is_nonsingular, matrix, np.nan),
            mask_matrices(is_nonsingular, root, np.nan),
        )
    elif not read_checks_with(is_nonsingular):
        values, is_definite = (
            convert_to_numpy(cov).astype(np.float64, copy=False),
            convert_to_numpy(is_definite),
        )
        supports = np.full(is_definite.shape, None)
        for index in map(tuple, np.argwhere(~convert_to_numpy(is_nonsingular))):
            support = _find_support(_flush_underflow(values[index], epsilon), index, rank_tolerance, names)
            if support.rank < cov.shape[-1] or not is_definite[index]:
                supports[index] = support
        supports = supports if supports.astype(bool).any() else None
    return Covariance(matrix, root, compute_log_determinant(root), supports)


def _check_pivots(matrix: Array, root: Array, min_pivot: float) -> Array:
    """Return whether the preceding variables leave more than `min_pivot` of each variance unexplained."""
    pivots = get_diagonal(root)
    return pivots * pivots > get_diagonal(matrix) * min_pivot


def _factorize_clear_rank(matrix: np.ndarray, min_pivot: float, rank_tolerance: float) -> Covariance | None:
    """Factorize a symmetric matrix that is clearly positive definite apart from rows of zeros; else None."""
    variances = matrix.diagonal()
    block, (free,) = matrix, variances.nonzero()
    if len(free) < len(matrix):
        if np.count_nonzero(matrix[variances == 0]) or not len(free) or variances[free].min() < _MIN_VARIANCE:
            return None
        block = matrix.take(free, axis=0).take(free, axis=1)
    root, is_definite = compute_cholesky(block)
    if not (is_definite and is_known_true(_check_pivots(block, root, min_pivot))):
        return None
    if block is matrix:
        return Covariance(matrix, root, compute_log_determinant(root), None)
    thin_root, supports = np.zeros((len(matrix), len(free))), np.empty((), object)
    thin_root[free] = root
    supports[()] = Support(thin_root, free, np.sqrt(variances), rank_tolerance)
    return Covariance(matrix, np.eye(len(matrix)), np.float64(0), supports)


def create_covariance_from_root(root: Array) -> Covariance:
    """Return the covariance LLᵀ of a tensor L (..., d, d), keeping L if it is triangular and invertible."""
    xp, root = get_namespace(root), flip_negative_columns(root)
    is_valid = (xp.isfinite(root) & (xp.tril(root) == root)).all((-2, -1)) & (get_diagonal(root) > 0).all(-1)
    if not (is_traced(is_valid) or read_checks_with(is_valid)):
        return factorize_covariance(root @ root.mT, float(xp.finfo(root.dtype).eps))
    root = mask_matrices(is_valid, root, np.nan)
    return Covariance(root @ root.mT, root, compute_log_determinant(root), None, True)


def _flush_underflow(cov: np.ndarray, epsilon: float) -> np.ndarray:
    """Treat a variable as constant if its variance has underflowed and its covariances have not.

    In float32 that happens to values below 1e-19, such as those of an inactive unit of an embedding.
    """
    min_sd = np.sqrt(float(np.finfo(np.float32 if epsilon > EPSILON else np.float64).smallest_normal))
    variances = cov.diagonal()
    underflows = (variances >= 0) & (variances < min_sd**2)
    if not underflows.any():
        return cov
    magnitudes = np.maximum(abs(cov), abs(cov.T))
    np.fill_diagonal(magnitudes, 0.0)
    bounds = 2 * min_sd * np.maximum(np.sqrt(abs(variances)), min_sd)
    underflows &= magnitudes.any(axis=1) & (magnitudes <= bounds).all(axis=1)
    return np.where(underflows | underflows[:, None], 0.0, cov)


def _symmetrize_matrices(cov: Array, tolerance: float) -> tuple[Array, Array]:
    """Return the symmetric part of each matrix, and whether the rest is within `tolerance`."""
    if type(cov) is np.ndarray and is_known_true(cov == cov.mT):
        return cov, True
    with ignore_float_errors(cov):
        antisymmetric = 0.5 * (cov.mT - cov)
        sd = get_namespace(cov).sqrt(abs(get_diagonal(cov)))
        is_symmetric = (abs(antisymmetric) <= tolerance * sd[..., None] * sd[..., None, :]).all((-2, -1))
        return 0.5 * cov + 0.5 * cov.mT, is_symmetric


def _find_support(
    cov: np.ndarray, index: tuple[int, ...], rank_tolerance: float, names: Sequence[Any] | None
) -> Support:
    """Return the support of the matrix at `index` of its batch, or raise ValueError if it is invalid."""
    label = format_element_name("cov", index)

    def describe_entry(i: int, j: int) -> str:
        if names is None:
            return f"{format_element_name('cov', (*index, i, j))} is {cov[i, j]}"
        quantity = f"variance of {names[i]!r}" if i == j else f"covariance of {names[i]!r} with {names[j]!r}"
        return f"the {quantity} is {cov[i, j]}"

    for i, j in np.argwhere(~np.isfinite(cov))[:1]:
        raise ValueError(f"{label} must be finite, but {describe_entry(i, j)}.")
    for i in np.flatnonzero(cov.diagonal() < 0)[:1]:
        raise ValueError(f"{label} is not positive semi-definite: {describe_entry(i, i)}.")
    matrix, is_symmetric = _symmetrize_matrices(cov, compute_entry_tolerance(rank_tolerance))
    with np.errstate(over="ignore", invalid="ignore"):
        if not is_symmetric:
            sd = np.sqrt(cov.diagonal())
            i, j = np.argwhere(
                abs(cov - matrix) > 0.5 * compute_entry_tolerance(rank_tolerance) * np.outer(sd, sd)
            )[0]
            raise ValueError(f"{label} is not symmetric: {describe_entry(i, j)}, but {describe_entry(j, i)}.")
        support = _factorize_semidefinite(matrix, rank_tolerance)
        if support is None:
            indices = _find_indefinite_variables(matrix, rank_tolerance)
            variables = indices if names is None else [names[i] for i in indices]
            raise ValueError(
                f"{label} is not positive semi-definite: it gives a negative variance to a combination "
                f"of the variables {format_name_list(variables)}. Check their covariances."
            )
    return support


def _factorize_semidefinite(matrix: np.ndarray, rank_tolerance: float) -> Support | None:
    """Return the support of a symmetric matrix, or None if it is indefinite beyond rounding."""
    support, tolerance = (
        Support.from_covariance(matrix, rank_tolerance),
        compute_entry_tolerance(rank_tolerance),
    )
    dependent, scales = support.dependent, np.outer(support.sd, support.sd)
    residuals = abs(matrix[dependent] - support.root[dependent] @ support.root.T)
    if (residuals <= tolerance * scales[dependent]).all():
        return support
    if not (abs(matrix) <= (1 + tolerance) * scales).all():
        return None
    # Pivots at the level of the errors in the entries amplify them. The eigenvalues measure that level.
    error = -np.linalg.eigvalsh(convert_to_correlation(matrix)[0])[0]
    if error > tolerance:
        return None
    support = Support.from_covariance(matrix, max(rank_tolerance, 4 * error))
    return replace(support, rank_tolerance=rank_tolerance)


def _find_indefinite_variables(cov: np.ndarray, rank_tolerance: float) -> list[int]:
    """Return a small set of variables whose covariance matrix is indefinite."""
    sd = np.sqrt(cov.diagonal())
    for pair in np.argwhere(abs(cov) > (1 + compute_entry_tolerance(rank_tolerance)) * np.outer(sd, sd))[:1]:
        return pair.tolist()
    correlation = convert_to_correlation(cov)[0]
    order = np.argsort(-abs(np.linalg.eigh(correlation)[1][:, 0]), kind="stable")

    def is_indefinite(count: int) -> bool:
        return np.linalg.eigvalsh(correlation[np.ix_(order[:count], order[:count])])[0] < -rank_tolerance

    count = bisect.bisect_left(range(len(cov)), True, lo=2, key=is_indefinite)
    return sorted(order[:count].tolist())


def validate_mean(mean: Array, names: Sequence[Any] | None = None) -> Array:
    """Return `mean`, or raise ValueError if an entry is not finite."""
    if type(mean) is np.ndarray and is_known_true(np.isfinite(mean)):
        return mean
    is_finite = get_namespace(mean).isfinite(mean)
    if names is not None and not is_finite.all():
        invalid_names = [
            name for name, is_valid in zip(names, convert_to_numpy(is_finite), strict=True) if not is_valid
        ]
        raise ValueError(f"mean must be finite, but is not for {format_name_list(invalid_names)}.")
    return validate_elements(is_finite, mean, "mean", "a mean must be finite.")
