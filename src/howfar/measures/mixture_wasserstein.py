"""The Wasserstein distance between Gaussian mixtures, over couplings that are Gaussian mixtures too."""

import math
from typing import Any

import numpy as np

from howfar.backends.arrays import Array, convert_like, convert_to_float64, detach, is_abstract, is_tensor
from howfar.distributions.base import Distribution
from howfar.distributions.dispatch import UnsupportedMeasureError, dispatch_formula
from howfar.distributions.gaussian.bures import CANCELLATION_THRESHOLD, compute_squared_bures
from howfar.distributions.gaussian.kernels.bures import fill_squared_distances
from howfar.distributions.gaussian.multivariate_normal import MultivariateNormal
from howfar.distributions.mixtures.gaussian import (
    GaussianComponents,
    evaluate_gaussian_pairs,
    is_gaussian_mixture,
)
from howfar.measures.dispatch import convert_known_distribution, convert_result, validate_batch_shapes
from howfar.numerics.loops import get_read_only_view
from howfar.numerics.power_means import compute_safe_root
from howfar.optimal_transport.cost_matrix import solve_cost_matrix
from howfar.runtime.threads import map_blocks

# Above this LAPACK is faster for a few components.
_MAX_KERNEL_DIMENSION = 16
_NS_PER_CUBED_DIMENSION = 6.0


def compute_mixture_wasserstein(p: Any, q: Any) -> Array:
    """Compute MW2: optimal transport between the components, at the cost of their squared Wasserstein-2.

    It is a metric, and an upper bound on `wasserstein(p, q, 2)`. Its square is POT's `gmm_ot_loss`.

    Parameters
    ----------
    p, q : Mixture or normal distribution
        Mixtures of normals with the same number of variables, from howfar, scikit-learn, SciPy or torch.

    Returns
    -------
    float, ndarray or tensor
        The distance, in the broadcast batch shape. Tensors get gradients for the means, the covariances and
        the weights.

    Raises
    ------
    TypeError
        If a component is not normal, or a tensor is traced.
    ValueError
        If the numbers of variables differ, or the batches do not broadcast.

    Examples
    --------
    >>> import howfar
    >>> p, q = howfar.Mixture(howfar.Normal([0, 10], 1)), howfar.Mixture(howfar.Normal([13, 3], 5))
    >>> round(howfar.compute_mixture_wasserstein(p, q), 12)
    5.0
    """
    p, q = _convert_argument(p, "p"), _convert_argument(q, "q")
    validate_batch_shapes(p, q)
    return convert_result(evaluate_gaussian_pairs(_compute_distance, p, q))


def _convert_argument(value: Any, name: str) -> Distribution:
    distribution = convert_known_distribution(value)
    if distribution is None or not is_gaussian_mixture(distribution):
        raise TypeError(f"{name} must be a normal distribution or a mixture of them; got {value!r:.100}.")
    return distribution


def _compute_costs(
    p: GaussianComponents, q: GaussianComponents, rows: np.ndarray, columns: np.ndarray
) -> Array:
    """Return the squared Wasserstein-2 distance between each listed pair of components."""
    if p.roots is None or q.roots is None:
        pair = (
            MultivariateNormal(each.means[i], each.covariances[i]) for each, i in ((p, rows), (q, columns))
        )
        return dispatch_formula("wasserstein", *pair, order=2) ** 2
    shifts = p.means[rows] - q.means[columns]
    return (shifts * shifts).sum(-1) + compute_squared_bures(
        p.covariances[rows], q.covariances[columns], p.roots[rows], q.roots[columns]
    )


def _compute_cost_matrix(p: GaussianComponents, q: GaussianComponents) -> np.ndarray:
    shape, d = (len(p.weights), len(q.weights)), p.means.shape[-1]
    costs = np.empty(shape[0] * shape[1])
    if p.roots is None or q.roots is None or d > _MAX_KERNEL_DIMENSION:
        costs.fill(np.nan)
    else:
        arrays = list(map(get_read_only_view, (p.means, p.roots, q.means, q.roots)))
        map_blocks(
            lambda start, stop: fill_squared_distances(
                *arrays, CANCELLATION_THRESHOLD, start, costs[start:stop]
            ),
            len(costs),
            _NS_PER_CUBED_DIMENSION * d**3,
        )
    (pending,), block_size = np.isnan(costs).nonzero(), 1 + 2**18 // (d * d)
    for start in range(0, len(pending), block_size):
        pairs = pending[start : start + block_size]
        costs[pairs] = _compute_costs(p, q, *np.divmod(pairs, shape[1]))
    return costs.reshape(shape)


def _compute_distance(p: GaussianComponents, q: GaussianComponents) -> Array:
    if not is_tensor(p.means):
        return math.sqrt(solve_cost_matrix(_compute_cost_matrix(p, q), p.weights, q.weights).cost)
    if any(map(is_abstract, (*p, *q))):
        raise UnsupportedMeasureError(
            "compute_mixture_wasserstein solves on the host, so it cannot be traced."
        )
    p_host, q_host = (
        GaussianComponents(*(x if x is None else convert_to_float64(x) for x in each)) for each in (p, q)
    )
    plan = solve_cost_matrix(_compute_cost_matrix(p_host, q_host), p_host.weights, q_host.weights)
    # By the envelope theorem the plan is constant, and the potentials are the gradients of the weights.
    cost = (_compute_costs(p, q, plan.rows, plan.columns) * convert_like(plan.masses, p.means)).sum()
    for weights, potentials in zip(
        (p.weights, q.weights), (plan.row_potentials, plan.column_potentials), strict=True
    ):
        cost = cost + ((weights - detach(weights)) * convert_like(potentials, weights)).sum()
    return compute_safe_root(cost, 2)
