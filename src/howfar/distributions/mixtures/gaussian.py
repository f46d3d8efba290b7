"""Gaussian mixtures as arrays, and their `mmd` and `energy`, which are sums over pairs of components."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from howfar.backends.arrays import (
    Array,
    cast_like,
    convert_to_tensors,
    detach,
    get_namespace,
    is_tensor,
    requires_gradient,
)
from howfar.distributions.base import Distribution
from howfar.distributions.families.base import cast_to_widest_float, promote_arrays
from howfar.distributions.families.normal import Normal
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal, align_variables
from howfar.distributions.gaussian.triangular import (
    compute_cholesky,
    compute_log_determinant,
    compute_squared_mahalanobis,
    create_identity_like,
    get_diagonal,
)
from howfar.distributions.mixtures.mixture import FiniteMixture
from howfar.distributions.product import IndependentProduct
from howfar.numerics.elementary import exp, expm1, log1p, sqrt, where
from howfar.numerics.power_means import compute_safe_root

# The trapezoidal rule in ln t has an error of about exp(−π²/step), and these bounds leave about as much.
_LOG_STEP = 0.3
_RATES = np.exp(np.arange(-22.0, 33.0, _LOG_STEP))
_ELEMENTS_PER_BLOCK = 2**20


class GaussianComponents(NamedTuple):
    """One Gaussian mixture: weights (k,), means (k, d), and covariances (k, d, d) with their factors."""

    weights: Array
    means: Array
    covariances: Array
    roots: Array | None
    """None if a covariance is singular."""


def is_gaussian_mixture(distribution: Distribution) -> bool:
    """Return whether `distribution` is normal, or a mixture of normal distributions."""
    if isinstance(distribution, FiniteMixture):
        return all(map(is_gaussian_mixture, distribution.parts))
    if isinstance(distribution, IndependentProduct):
        return distribution.axis_count == 1 and isinstance(distribution.factors, Normal)
    return isinstance(distribution, Normal | MultivariateNormal)


def _extract_normals(normals: Any, weights: Array) -> GaussianComponents:
    """Return the components of a single normal, or of a batch with the shape of `weights`."""
    if isinstance(normals, MultivariateNormal):
        mean, (cov, root, _, supports, _), _ = normals.moments
        root = root if supports is None else None
    else:
        is_product = isinstance(normals, IndependentProduct)
        factors: Any = normals.factors.select((...,)) if is_product else normals
        mean, sd = (
            cast_to_widest_float(x) if is_tensor(x) else np.asarray(x)
            for x in promote_arrays(factors.mean, factors.sd)
        )
        mean, sd = (mean, sd) if is_product else (mean[..., None], sd[..., None])
        root = sd[..., None] * create_identity_like(sd)
        cov = root * root
    (k,), d = weights.shape, mean.shape[-1]

    def expand_array(x: Array, *shape: int) -> Array:
        return x if x is None or x.shape == (k, *shape) else get_namespace(x).broadcast_to(x, (k, *shape))

    return GaussianComponents(
        weights, expand_array(mean, d), expand_array(cov, d, d), expand_array(root, d, d)
    )


def extract_gaussian_components(distribution: Distribution) -> GaussianComponents:
    """Return the components of a single distribution for which `is_gaussian_mixture` holds."""
    if not isinstance(distribution, FiniteMixture):
        return _extract_normals(distribution, np.ones(1))
    if distribution.is_stacked and not isinstance(distribution.parts[0], FiniteMixture):
        return _extract_normals(distribution.parts[0], distribution.weights)
    parts = [extract_gaussian_components(distribution.get_component(i)) for i in range(distribution.size)]
    if len(dimensions := {part.means.shape[-1] for part in parts}) > 1:
        raise ValueError(f"components must have the same number of variables; got {sorted(dimensions)}.")
    weights = [
        operator.mul(*promote_arrays(distribution.weights[i], part.weights)) for i, part in enumerate(parts)
    ]
    fields = [weights, *list(zip(*parts, strict=True))[1:]]
    return GaussianComponents(
        *(
            None if any(x is None for x in field) else get_namespace(*field).concat(promote_arrays(*field))
            for field in fields
        )
    )


def _find_result_like(distribution: Any) -> list[Array]:
    """Return the tensors among the parameters, whose dtype a result takes."""
    if isinstance(distribution, FiniteMixture):
        arrays = [distribution.weights, *(x for part in distribution.parts for x in _find_result_like(part))]
    elif isinstance(distribution, MultivariateNormal):
        arrays = [distribution.mean] if is_tensor(distribution.moments.mean) else []
    else:
        arrays = getattr(distribution, "factors", distribution).parameters.values()
    return list(filter(is_tensor, arrays))


def evaluate_gaussian_pairs(formula: Callable[..., Array], p: Distribution, q: Distribution) -> Array:
    """Return `formula(p_components, q_components)` over the broadcast batch, computed in the widest dtype."""
    shape = np.broadcast_shapes(p.batch_shape, q.batch_shape) if p.batch_shape or q.batch_shape else ()
    q = align_variables(p, q)
    tensors, values = _find_result_like(p) + _find_result_like(q), []
    for index in np.ndindex(shape) if shape else [()]:
        pair = [extract_gaussian_components(each.get_member(index)) for each in (p, q)]
        sizes = [each.means.shape[-1] for each in pair]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"p and q must have the same number of variables; got {sizes[0]} and {sizes[1]}."
            )
        if tensors:
            like = cast_to_widest_float(tensors[0])
            pair = [
                GaussianComponents(*(x if x is None else convert_to_tensors(x, like)[0] for x in each))
                for each in pair
            ]
        values.append(formula(*pair))
    if not values:
        return np.empty(shape)
    result = get_namespace(*values).stack(values).reshape(shape) if shape else values[0]
    return cast_like(result, convert_to_tensors(*tensors)[0]) if tensors else result


def _compute_contrast(
    compute_term: Callable[[Array, Array], Array], cost: int, p: GaussianComponents, q: GaussianComponents
) -> Array:
    """Return E f(X − X′) + E f(Y − Y′) − 2 E f(X − Y), given E f of a normal from its mean and covariance."""

    def compute_mean(a: GaussianComponents, b: GaussianComponents) -> Array:
        d, row_count = a.means.shape[-1], max(1, _ELEMENTS_PER_BLOCK // (cost * len(b.weights)))
        total = 0.0
        for start in range(0, len(a.weights), row_count):
            rows = slice(start, start + row_count)
            shifts = (a.means[rows, None] - b.means).reshape(-1, d)
            terms = compute_term(shifts, (a.covariances[rows, None] + b.covariances).reshape(-1, d, d))
            total = total + (terms * (a.weights[rows, None] * b.weights).reshape(-1)).sum()
        return total

    return compute_mean(p, p) + compute_mean(q, q) - 2 * compute_mean(p, q)


def _compute_log_kernel_mean(shifts: Array, covariances: Array) -> Array:
    """Return ln E exp(−|Z|²/2) for normals Z with means (m, d) and covariances (m, d, d)."""
    root = compute_cholesky(create_identity_like(covariances) + covariances)[0]
    return -0.5 * (compute_log_determinant(root) + compute_squared_mahalanobis(root, shifts))


def _compute_root(square: Array) -> Array:
    return compute_safe_root(get_namespace(square).clip(square, min=0.0), 2)


def compute_gaussian_mmd(p: GaussianComponents, q: GaussianComponents, bandwidth: Array) -> Array:
    """Return the MMD from the closed form of the Gaussian kernel's mean."""

    def compute_term(shifts: Array, covariances: Array) -> Array:
        shifts, covariances, sigma = promote_arrays(shifts, covariances, bandwidth)
        return expm1(_compute_log_kernel_mean(shifts / sigma, covariances / sigma / sigma))

    return _compute_root(_compute_contrast(compute_term, p.means.shape[-1] ** 2, p, q))


def _compute_mean_norm(shifts: Array, covariances: Array) -> Array:
    """Return E|Z| = ∫ (1 − E exp(−t|Z|²)) t^(−3/2) dt / (2√π), in units in which E|Z|² is 1."""
    xp, d = get_namespace(shifts), shifts.shape[-1]
    square = detach((shifts * shifts).sum(-1) + get_diagonal(covariances).sum(-1))
    unit = sqrt(where(square > 0, square, 1.0))
    shifts, covariances = shifts / unit[:, None], covariances / (unit * unit)[:, None, None]
    rates = promote_arrays(_RATES, shifts)[0]
    if requires_gradient(covariances):
        # Eigenvectors have no gradient at equal eigenvalues.
        scaled = (
            (sqrt(2 * rates)[:, None] * shifts[:, None]).reshape(-1, d),
            (2 * rates[:, None, None] * covariances[:, None]).reshape(-1, d, d),
        )
        logs = _compute_log_kernel_mean(*scaled).reshape(-1, len(_RATES))
    else:
        variances, axes = xp.linalg.eigh(covariances)
        growth = 2 * rates[:, None] * xp.clip(variances, min=0.0)[:, None]
        logs = -(0.5 * log1p(growth) + rates[:, None] * (shifts[:, None] @ axes) ** 2 / (1 + growth)).sum(-1)
    # Subtracting the integrand of the constant 1, whose norm is known, makes both tails decay quickly.
    difference = where(rates < 1, expm1(-rates) - expm1(logs), exp(-rates) - exp(logs))
    norm = 1 + (difference / sqrt(rates)).sum(-1) * (_LOG_STEP / (2 * math.sqrt(math.pi)))
    return where(square == 0, 0.0, unit * norm)


def compute_gaussian_energy(p: GaussianComponents, q: GaussianComponents) -> Array:
    """Return the energy distance from a one-dimensional integral for each pair of components."""
    return _compute_root(-_compute_contrast(_compute_mean_norm, len(_RATES) * p.means.shape[-1] ** 2, p, q))
