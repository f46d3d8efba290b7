"""A test of conditional independence from weighted covariances of residuals.

Under the null hypothesis the product of two residuals has conditional mean 0, so any function of the given
columns may weight it. That is the generalized covariance measure of Shah and Peters. Its bias is the product
of the two regressions' errors. Bonferroni's inequality combines fixed weights and learned ones.
"""

from dataclasses import replace

import numpy as np

from howfar.inference.contingency.p_values import MIN_P_VALUE
from howfar.inference.dependence.residuals import ResidualPair, ResidualScores
from howfar.inference.resampling.designs.base import SamplingDesign

_MAX_WEIGHTED_PAIR_COUNT, _MAX_WEIGHT_COUNT = 16, 64
_MAX_WEIGHT = 3.0
# Errors of the regressions also correlate the residuals of neighboring rows, though only in part.
_NEIGHBOR_BIAS_FACTOR = 2.5


def compute_covariance_p_value(pair: ResidualPair, design: SamplingDesign, rng: np.random.Generator) -> float:
    """Return the p-value of the hypothesis that the two sides are independent given the regressors."""
    first_count, second_count = pair.first.main_count, pair.second.main_count
    if not (first_count and second_count):
        return 1.0
    p_values = compute_product_p_values(pair, design)
    is_main = np.zeros(p_values.shape, bool)
    is_main[:first_count, :second_count] = True
    # Each component is its share of the error rate, and the p-values of its tests.
    components = [(3, p_values[is_main]), (2, p_values[~is_main])]
    if pair.regressors is not None or is_main.sum() > 1:
        components.append((1, _test_learned_weights(pair, design, rng)))
    if (
        pair.regressors is not None
        and pair.linear_fit is not None
        and is_main.sum() <= _MAX_WEIGHTED_PAIR_COUNT
    ):
        main = _combine_main_scores(pair, np.eye(first_count), np.eye(second_count))
        for weights in pair.linear_fit, pair.regressors.linear_terms[:, :_MAX_WEIGHT_COUNT]:
            clipped = weights.T.clip(-_MAX_WEIGHT, _MAX_WEIGHT)
            components.append((1, np.array([compute_product_p_values(main, design, own) for own in clipped])))
    components = [(share, values) for share, values in components if values.size]
    total = sum(share for share, _ in components)
    p_value = min(values.min() * values.size * total / share for share, values in components)
    return float(np.clip(p_value, MIN_P_VALUE, 1))


def compute_product_p_values(
    pair: ResidualPair, design: SamplingDesign, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the two-sided p-value of each pair of scores, with shape (first_count, second_count)."""
    from scipy.special import stdtr

    x, x_variances, y = pair.first.scores, pair.first.model_variances, pair.second.scores
    if weights is not None:
        x, x_variances = x * weights[:, None], x_variances * weights[:, None] ** 2
    sums, x_squares, y_squares = x.T @ y, x * x, y * y
    # A sample that lacks the rare large products understates their variance, which the model does not.
    variances = np.maximum(x_variances.T @ y_squares, x_squares.T @ pair.second.model_variances)
    variances, degrees_of_freedom = (
        np.maximum(variances, x_squares.T @ y_squares),
        len(x) / pair.variance_inflation - 1,
    )
    if not design.is_independent:
        # Scaled so that the difference of the two samples' means is the sum of the products.
        factors = (design.effective_sizes * [1, -1])[design.labels]
        products = (x[:, :, None] * y[:, None]).reshape(len(x), -1).T
        residuals, degrees_of_freedom = design.sum_scores(products * factors).compute_residuals()
        variances = np.maximum(variances, (residuals**2).sum(axis=0).reshape(variances.shape))
    magnitudes, errors = abs(sums), np.sqrt(variances * pair.variance_inflation + 1e-300)
    if pair.neighbor_means is not None:
        magnitudes -= _NEIGHBOR_BIAS_FACTOR * (np.sign(sums) * (x.T @ pair.neighbor_means) - errors / 4).clip(
            0
        )
    return 2 * stdtr(degrees_of_freedom, -magnitudes.clip(0) / errors)


def _combine_main_scores(pair: ResidualPair, first: np.ndarray, second: np.ndarray) -> ResidualPair:
    """Return the pair of linear combinations, given as (main_count, combination_count) for each side."""

    def combine_side(side: ResidualScores, coefficients: np.ndarray) -> ResidualScores:
        main, count = slice(side.main_count), coefficients.shape[1]
        variances = side.model_variances[:, main] @ coefficients**2
        return ResidualScores(side.scores[:, main] @ coefficients, variances, side.columns[:count], count)

    means = None if pair.neighbor_means is None else pair.neighbor_means[:, : len(second)] @ second
    return replace(
        pair,
        first=combine_side(pair.first, first),
        second=combine_side(pair.second, second),
        neighbor_means=means,
    )


def project_on_leading_directions(pair: ResidualPair, rows: np.ndarray) -> ResidualPair:
    """Reduce each side to the combination of its main scores that has the largest covariance in `rows`."""
    x, y = (side.scores[rows, : side.main_count] for side in (pair.first, pair.second))
    left, _, right = np.linalg.svd(x.T @ y, full_matrices=False)
    return _combine_main_scores(pair, left[:, :1], right[:1].T)


def get_product_factors(pair: ResidualPair) -> list[np.ndarray]:
    """Return the factors that turn a local change of level, and one of slope, into a nonzero mean product."""
    assert pair.linear_fit is not None
    return [np.ones(len(pair.linear_fit)), pair.linear_fit[:, -1].clip(-_MAX_WEIGHT, _MAX_WEIGHT)]


def _test_learned_weights(pair: ResidualPair, design: SamplingDesign, rng: np.random.Generator) -> np.ndarray:
    """Learn directions and weights on each half of the rows, and test them on the other half, one-sided."""
    folds, p_values = design.assign_folds(2, rng), np.ones(2)
    for fold in range(2 if np.ptp(folds) else 0):
        rows = np.flatnonzero(folds != fold)
        projected = project_on_leading_directions(pair, rows)
        products = (projected.first.scores * projected.second.scores)[:, 0]
        weights = np.full(len(products), products[rows].mean())
        if pair.regressors is not None:
            for factor in get_product_factors(pair):
                weights += factor * pair.regressors.binned.predict_by_trees(
                    ((products - weights) * factor)[rows], rows
                )
        weights[rows] = 0
        if products @ weights > 0:
            p_values[fold] = compute_product_p_values(projected, design, weights).item() / 2
    return p_values
