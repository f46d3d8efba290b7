"""The samplers of howfar's distribution types."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from howfar.distributions.dispatch import UnsupportedMeasureError
from howfar.distributions.families.base import convert_to_host
from howfar.distributions.families.dirichlet import Dirichlet
from howfar.distributions.families.dirichlet_multinomial import DirichletMultinomial
from howfar.distributions.families.multinomial import Multinomial
from howfar.distributions.families.sphere import compute_log_peak_density, specify_versine_density
from howfar.distributions.families.von_mises_fisher import VonMisesFisher
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.gaussian.triangular import solve_triangular
from howfar.distributions.gaussian.wishart import Wishart
from howfar.distributions.mixtures.mixture import FiniteMixture
from howfar.distributions.product import IndependentProduct
from howfar.distributions.quadrature.cdf_table import tabulate_density
from howfar.distributions.quadrature.pointwise import compute_quantiles, evaluate_log_density
from howfar.distributions.sampling.sampler import Draws, Sampler, mix_samplers
from howfar.numerics.elementary import LN2
from howfar.numerics.log_gamma import HALF_LOG_TAU


@functools.singledispatch
def create_sampler(distribution: Any) -> Sampler:
    """Return the sampler of a single distribution, or raise `UnsupportedMeasureError`."""
    if not distribution.is_univariate:
        raise UnsupportedMeasureError(
            f"estimate_divergence needs a density that can be sampled; got {type(distribution).__name__}. "
            "For two samples use estimate."
        )
    density = distribution.copy_to_host().specify_density()
    table = tabulate_density(density, deep=False)
    return Sampler(
        *("counts" if density.discrete else "real", (), 1),
        lambda levels, _: Draws(compute_quantiles(table, levels[:, 0])),
        lambda draws: evaluate_log_density(density, draws.values),
    )


@create_sampler.register
def _create_mixture_sampler(mixture: FiniteMixture) -> Sampler:
    weights = convert_to_host(mixture.weights)
    indices = np.flatnonzero(weights)
    return mix_samplers(
        weights[indices] / weights.sum(), [create_sampler(mixture.get_component(int(i))) for i in indices]
    )


@create_sampler.register
def _create_product_sampler(product: IndependentProduct) -> Sampler:
    shape = product.factors.batch_shape
    factors = [create_sampler(product.factors.select(index)) for index in np.ndindex(shape)]
    stops = np.cumsum([factor.level_count for factor in factors]).tolist()
    space, factor_shape = factors[0][:2]

    def draw_points(levels: np.ndarray, rng: np.random.Generator) -> Draws:
        parts = [
            each.draw_points(levels[:, stop - each.level_count : stop], rng).values
            for each, stop in zip(factors, stops, strict=True)
        ]
        return Draws(np.stack(parts, axis=1).reshape(-1, *shape, *factor_shape))

    def compute_log_density(draws: Draws) -> Any:
        values = draws.values.reshape(-1, len(factors), *factor_shape)
        return sum(each.compute_log_density(Draws(values[:, i])) for i, each in enumerate(factors))

    return Sampler(space, shape + factor_shape, stops[-1], draw_points, compute_log_density)


def _get_root(normal: MultivariateNormal) -> np.ndarray:
    if normal.moments.cov.supports is not None:
        raise UnsupportedMeasureError("estimate_divergence needs a density, but a covariance is singular.")
    return convert_to_host(normal.moments.cov.root)


@create_sampler.register
def _create_normal_sampler(normal: MultivariateNormal) -> Sampler:
    mean, root = convert_to_host(normal.moments.mean), _get_root(normal)
    inverse, d = solve_triangular(root, np.eye(len(root))), len(root)
    constant = d * HALF_LOG_TAU + np.log(root.diagonal()).sum()
    # The first coordinates of a Sobol sequence are the most uniform, so they get the principal axes.
    axes, sds, _ = np.linalg.svd(root)

    def compute_log_density(draws: Draws) -> np.ndarray:
        whitened = inverse @ (draws.values - mean).T
        return -0.5 * np.einsum("ij,ij->j", whitened, whitened) - constant

    return Sampler(
        "real",
        (d,),
        d,
        lambda levels, _: Draws(((axes * sds) @ special.ndtri(levels).T).T + mean),
        compute_log_density,
    )


def _draw_log_proportions(alpha: np.ndarray, levels: np.ndarray) -> np.ndarray:
    gammas = special.gammaincinv(alpha, levels)
    # Near 0 the gamma CDF is x^alpha / Γ(alpha + 1).
    logs = np.where(gammas > 1e-100, np.log(gammas), (np.log(levels) + special.gammaln(alpha + 1)) / alpha)
    return logs - special.logsumexp(logs, axis=1, keepdims=True)


def _compute_log_beta(alpha: np.ndarray) -> np.ndarray:
    return special.gammaln(alpha).sum(-1) - special.gammaln(alpha.sum(-1))


@create_sampler.register
def _create_dirichlet_sampler(dirichlet: Dirichlet) -> Sampler:
    alpha = convert_to_host(dirichlet.alpha)

    def draw_points(levels: np.ndarray, _: np.random.Generator) -> Draws:
        logs = _draw_log_proportions(alpha, levels)
        return Draws(np.exp(logs), logs)

    def compute_log_density(draws: Draws) -> np.ndarray:
        return (np.log(draws.values) if draws.logs is None else draws.logs) @ (alpha - 1) - _compute_log_beta(
            alpha
        )

    return Sampler("proportions", alpha.shape, len(alpha), draw_points, compute_log_density)


def _create_count_sampler(
    n: float,
    size: int,
    level_count: int,
    draw_probabilities: Callable[[np.ndarray], np.ndarray],
    compute_log_sequence: Callable[[np.ndarray], np.ndarray],
) -> Sampler:
    """Return a sampler of multinomial counts, given the log-probability of one sequence with those counts."""

    def compute_log_density(draws: Draws) -> np.ndarray:
        counts = draws.values
        logs = compute_log_sequence(counts) + math.lgamma(n + 1) - special.gammaln(counts + 1).sum(axis=1)
        return np.where(counts.sum(axis=1) == n, logs, -np.inf)

    def draw_points(levels: np.ndarray, rng: np.random.Generator) -> Draws:
        return Draws(rng.multinomial(int(n), draw_probabilities(levels), len(levels)).astype(np.float64))

    return Sampler("counts", (size,), level_count, draw_points, compute_log_density)


@create_sampler.register
def _create_multinomial_sampler(multinomial: Multinomial) -> Sampler:
    if multinomial.trial.labels:
        raise UnsupportedMeasureError(
            "estimate_divergence cannot match labeled outcomes. Pass the weights as an array."
        )
    probabilities = convert_to_host(multinomial.trial.probabilities)
    probabilities /= probabilities.sum()
    return _create_count_sampler(
        convert_to_host(multinomial.n),
        len(probabilities),
        0,
        lambda _: probabilities,
        lambda counts: special.xlogy(counts, probabilities).sum(axis=1),
    )


@create_sampler.register
def _create_dirichlet_multinomial_sampler(distribution: DirichletMultinomial) -> Sampler:
    n, alpha = distribution.copy_to_host().parameters.values()
    return _create_count_sampler(
        *(n, len(alpha), len(alpha)),
        lambda levels: np.exp(_draw_log_proportions(alpha, levels)),
        lambda counts: _compute_log_beta(alpha + counts) - _compute_log_beta(alpha),
    )


@create_sampler.register
def _create_sphere_sampler(distribution: VonMisesFisher) -> Sampler:
    direction, kappa = distribution.copy_to_host().parameters.values()
    direction, d = direction / np.linalg.norm(direction), len(direction)
    tangents = np.linalg.qr(direction[:, None], mode="complete")[0][:, 1:]
    table = tabulate_density(specify_versine_density(kappa, d), deep=False)
    log_peak = compute_log_peak_density(kappa, float(d))

    def draw_points(levels: np.ndarray, _: np.random.Generator) -> Draws:
        u, normals = compute_quantiles(table, levels[:, :1]).clip(0, 2), special.ndtri(levels[:, 1:])
        across = normals * (np.sqrt(u * (2 - u)) / np.linalg.norm(normals, axis=1, keepdims=True))
        return Draws((1 - u) * direction + across @ tangents.T)

    return Sampler(
        "directions",
        (d,),
        d,
        draw_points,
        lambda draws: log_peak - 0.5 * kappa * ((draws.values - direction) ** 2).sum(axis=1),
    )


@create_sampler.register
def _create_wishart_sampler(wishart: Wishart) -> Sampler:
    df, root = convert_to_host(wishart.df), _get_root(wishart.normal)
    d, inverse = len(root), solve_triangular(root, np.eye(len(root)))
    rows, columns = np.tril_indices(d, -1)
    constant = special.multigammaln(0.5 * df, d) + df * (0.5 * d * LN2 + np.log(root.diagonal()).sum())

    def draw_points(levels: np.ndarray, _: np.random.Generator) -> Draws:
        # Bartlett's decomposition.
        lower = np.sqrt(2 * special.gammaincinv(0.5 * (df - np.arange(d)), levels[:, :d]))[:, None] * np.eye(
            d
        )
        lower[:, rows, columns] = special.ndtri(levels[:, d:])
        factors = root @ lower
        return Draws(factors @ factors.mT, 2 * np.log(factors.diagonal(0, 1, 2)))

    def compute_log_density(draws: Draws) -> np.ndarray:
        log_det = np.linalg.slogdet(draws.values)[1] if draws.logs is None else draws.logs.sum(axis=1)
        return (
            0.5 * ((df - d - 1) * log_det - np.einsum("nij,ij->n", draws.values, inverse.T @ inverse))
            - constant
        )

    return Sampler("matrices", (d, d), d * (d + 1) // 2, draw_points, compute_log_density)
