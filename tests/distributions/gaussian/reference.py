"""The textbook formulas for multivariate normals in mpmath, with enough precision for poor scaling."""

import mpmath as mp
import numpy as np

DIGITS = 150


def _convert_to_mpmath(mean, cov):
    return mp.matrix(np.asarray(mean, float).tolist()), mp.matrix(np.asarray(cov, float).tolist())


def _compute_log_det(matrix):
    return 2 * sum(mp.log(mp.cholesky(matrix, tol=0)[i, i]) for i in range(matrix.rows))


def _compute_quadratic_form(matrix, x):
    return (x.T * matrix**-1 * x)[0]


def _is_definite(matrix):
    return min(mp.eigsy(matrix, eigvals_only=True)) > 0


@mp.workdps(DIGITS)
def compute_entropy(p):
    mean, cov = _convert_to_mpmath(*p)
    return float((len(mean) * mp.log(2 * mp.pi * mp.e) + _compute_log_det(cov)) / 2)


@mp.workdps(DIGITS)
def compute_renyi(p, q, alpha):
    (a, first), (b, second) = _convert_to_mpmath(*p), _convert_to_mpmath(*q)
    log_ratio = _compute_log_det(second) - _compute_log_det(first)
    if alpha == 1:
        product = second**-1 * first
        trace = sum(product[i, i] for i in range(len(a)))
        return float((trace - len(a) + log_ratio + _compute_quadratic_form(second, a - b)) / 2)
    if alpha == np.inf:
        # Where the variances agree, the ratio is bounded only if the means do too.
        excess = second - first + mp.mpf(10) ** -100 * mp.eye(len(a))
        distance = _compute_quadratic_form(excess, a - b) if _is_definite(excess) else mp.inf
        return float((log_ratio + distance) / 2) if distance < 1e50 else np.inf
    alpha = mp.mpf(alpha)
    blend = alpha * second + (1 - alpha) * first
    if not _is_definite(blend):
        return np.inf
    log_det_term = _compute_log_det(blend) - _compute_log_det(first) - alpha * log_ratio
    return float(alpha * _compute_quadratic_form(blend, a - b) / 2 - log_det_term / (2 * (alpha - 1)))


@mp.workdps(DIGITS)
def compute_wasserstein(p, q):
    (a, first), (b, second) = _convert_to_mpmath(*p), _convert_to_mpmath(*q)
    values, vectors = mp.eigsy(second)
    root = vectors * mp.diag([mp.sqrt(abs(value)) for value in values]) * vectors.T
    cross = sum(mp.sqrt(abs(value)) for value in mp.eigsy(root * first * root, eigvals_only=True))
    traces = sum(first[i, i] + second[i, i] for i in range(len(a)))
    return float(mp.sqrt(mp.norm(a - b) ** 2 + traces - 2 * cross))


def draw_covariance(rng, size, condition=30.0):
    """Draw a covariance with variances near 1 and about this condition number."""
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0]
    cov = axes * np.geomspace(1, 1 / condition, size) @ axes.T
    return (cov + cov.T) / 2


def draw_ill_conditioned_pair(rng, case):
    """Draw (mean, cov) of two normals for one of `CONDITIONING_CASES`."""
    size = int(rng.integers(1, 6))
    first, second = (draw_covariance(rng, size, 10 ** rng.uniform(0, 4)) for _ in range(2))
    a, b = rng.normal(size=(2, size))
    p_scale = q_scale = 10 ** rng.uniform(-9, 9, size) if "scaled" in case else np.ones(size)
    if "near" in case:
        step = 10 ** rng.uniform(-13, -1)
        second, b = first + step * second, a + step * b * rng.integers(2)
    if "small part" in case:
        # Only the variable of least scale differs.
        second, b = first.copy(), a
        second[p_scale.argmin(), p_scale.argmin()] *= 1 + 10 ** rng.uniform(-9, 0)
    if "unlike" in case:
        q_scale = 10 ** rng.uniform(-9, 9, size)
    return (a * p_scale, first * np.outer(p_scale, p_scale)), (
        b * q_scale,
        second * np.outer(q_scale, q_scale),
    )


CONDITIONING_CASES = ["ordinary", "near", "scaled", "scaled near", "scaled small part", "scaled unlike"]
