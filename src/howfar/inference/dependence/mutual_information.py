"""`estimate_mutual_information`: the largest of several estimates, each of which tends to be too low."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from howfar.inference.contingency.p_values import MIN_P_VALUE
from howfar.inference.dependence.covariance_test import compute_covariance_p_value
from howfar.inference.dependence.model_information import (
    MIN_CLASS_ROW_COUNT,
    compute_held_out_log_loss,
    estimate_entropy,
    estimate_gaussian_information,
)
from howfar.inference.dependence.neighbor_information import NeighborEstimate, estimate_neighbor_information
from howfar.inference.dependence.ranked_columns import (
    RankedColumn,
    compute_normal_scores,
    compute_radius_scores,
    encode_joint_levels,
    encode_marginal_scores,
    rank_columns,
)
from howfar.inference.dependence.residuals import (
    Columns,
    ResidualPair,
    ResidualScores,
    compute_residual_pair,
    encode_level_scores,
)
from howfar.inference.pooling.pooled_samples import pool_samples
from howfar.inference.resampling.designs.base import IndependentDesign
from howfar.runtime.threads import limit_blas_threads

_MIN_ROW_COUNT, _MIN_CONDITIONAL_ROW_COUNT = 20, 50
_MIN_ROWS_PER_CELL = 3
_MAX_CLASS_COUNT = 20
_MAX_NEIGHBOR_DIMENSIONS, _MAX_GIVEN_DIMENSIONS = 10, 3
# Neighbors give a noisier estimate than a model, which they replace only by this many standard errors.
_REPLACEMENT_Z_SCORE = 3.5
_NEIGHBOR_ERROR_SHARE = 0.05


@dataclass(frozen=True)
class MutualInformation:
    """The result of `estimate_mutual_information`. `float(result)` is its `value`.

    Attributes
    ----------
    value : float
        The estimate, in nats.
    pvalue : float
        The p-value of the null hypothesis that `x` and `y` are independent, given any `given`.
    method : {"counts", "copula", "classifier", "neighbors"}
        The estimator that gave `value`.
    note : str or None
        Set if `x` or `y` is constant or determined by `given`, or if the rows cannot show a larger value.

    Examples
    --------
    >>> import howfar
    >>> print(howfar.estimate_mutual_information(["a", "b"] * 500, [0, 1] * 500).method)
    counts
    """

    value: float
    pvalue: float
    method: str
    note: str | None = None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return (
            f"mutual information ≈ {self.value:.3g} nats (p = {self.pvalue:.3g})\n{self.note or ''}".rstrip()
        )


def estimate_mutual_information(x: Any, y: Any, given: Any = None, *, rng: Any = 0) -> MutualInformation:
    """Estimate the mutual information of paired observations, and test their independence.

    With `given`, it measures and tests whether `x` adds information about `y` to the columns `given`.

    Parameters
    ----------
    x, y : array_like or table
        One row per observation, with any columns of numbers, dates and categories. A missing value is a
        value of its own. The rows must be independent, and at least 20, or 50 with `given`.
    given : array_like or table, optional
        The columns to condition on.
    rng : int or numpy.random.Generator, default=0
        The seed or generator for folds, subsamples and the breaking of ties.

    Returns
    -------
    MutualInformation
        With `value` in nats, and `pvalue`.

    Raises
    ------
    ValueError
        If the row counts differ, or the rows are too few, or fewer than the continuous columns.
    TypeError
        If an argument or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 2000))
    >>> round(howfar.estimate_mutual_information(2 * z + a, 2 * z + b).value, 1)  # −½ ln(1 − 0.8²)
    0.5
    >>> howfar.estimate_mutual_information(2 * z + a, 2 * z + b, given=z).pvalue > 0.05
    True
    """
    first, second, condition = _convert_arguments(x, y, given)
    generator, row_count = np.random.default_rng(rng), first.values.shape[1]
    sides = [rank_columns(columns) for columns in (first, second, condition)]
    for name, side in zip("xy", sides, strict=False):
        if all(len(column.counts) == 1 for column in side):
            return MutualInformation(0.0, 1.0, "counts", f"{name} is constant, so it carries no information.")
        if all(column.is_category and not len(encode_level_scores(column.codes)) for column in side):
            raise ValueError(f"The categories of {name} are too rare to estimate from. Is it a key?")
    with limit_blas_threads():
        if given is None:
            pair = ResidualPair(*map(encode_marginal_scores, sides[:2]))  # type: ignore[arg-type]
        else:
            pair = compute_residual_pair(first, second, condition, generator)
        for name, scores in ("x", pair.first), ("y", pair.second):
            if not scores.main_count:
                return MutualInformation(
                    0.0, 1.0, "counts", f"{name} is a function of given, so it adds nothing."
                )
        pvalue = compute_covariance_p_value(pair, IndependentDesign(np.zeros(row_count, np.intp)), generator)
        levels = [encode_joint_levels(side, row_count) for side in sides[:2]]
        model_value, method = _estimate_by_model((first, second, condition), sides, levels, pair, generator)
        value = max(model_value or 0.0, 0.0)
        if given is None or (method != "counts" and pvalue <= 0.05):
            estimates = list(_generate_neighbor_estimates(sides, pair, generator))
            if given is None:
                # The first estimate has not been selected, and finds dependence of any form.
                tail = math.erfc(estimates[0].value / estimates[0].null_error / math.sqrt(2)) / 2
                pvalue = min(
                    pvalue / (1 - _NEIGHBOR_ERROR_SHARE), max(tail / _NEIGHBOR_ERROR_SHARE, MIN_P_VALUE), 1.0
                )
            best = max(estimates)
            z_score = 0 if model_value is None else _REPLACEMENT_Z_SCORE
            if method != "counts" and pvalue <= 0.05 and best.value > value + z_score * best.null_error:
                value, method = best.value, "neighbors"
    max_value = min(_compute_plugin_entropy(codes) for codes in levels)
    is_saturated = method != "counts" and value > math.log(row_count) - 3
    note = (
        f"{row_count:,} rows cannot show much more, so the true value may be infinite."
        if is_saturated
        else None
    )
    return MutualInformation(min(value, max_value), pvalue, method, note)


def _convert_arguments(x: Any, y: Any, given: Any) -> list[Columns]:
    arguments = {"x": x, "y": y} | ({} if given is None else {"given": given})
    min_row_count = _MIN_ROW_COUNT if given is None else _MIN_CONDITIONAL_ROW_COUNT
    pooled = {
        name: pool_samples({name: own}, min_row_count, tokenize_text=False) for name, own in arguments.items()
    }
    if len({own.sizes for own in pooled.values()}) > 1:
        counts = ", ".join(f"{name} has {own.sizes[0]:,}" for name, own in pooled.items())
        raise ValueError(f"The rows are paired, so their counts must be equal; {counts}.")
    columns = [Columns(own.values, own.is_category) for own in pooled.values()]
    return columns + [Columns(columns[0].values[:0], np.zeros(0, bool))] * (given is None)


def _compute_plugin_entropy(codes: np.ndarray) -> float:
    proportions = np.bincount(codes) / len(codes)
    return float(-proportions @ np.log(proportions))


def _estimate_by_model(
    columns: tuple[Columns, Columns, Columns],
    sides: list[list[RankedColumn]],
    levels: list[np.ndarray],
    pair: ResidualPair,
    rng: np.random.Generator,
) -> tuple[float | None, str]:
    """Return the estimate that suits the types of the columns, if there is one, and its name."""
    (x, y, given), row_count = sides, len(levels[0])
    if max(codes.max() for codes in levels) < row_count / _MIN_ROWS_PER_CELL:
        joint = encode_joint_levels(x + y + given, row_count)
        if joint.max() < row_count / _MIN_ROWS_PER_CELL:
            entropies = [estimate_entropy(encode_joint_levels(own + given, row_count)) for own in (x, y, [])]
            return entropies[0] + entropies[1] - entropies[2] - estimate_entropy(joint), "counts"
    label_index = int(levels[1].max() <= levels[0].max())
    if levels[label_index].max() < min(_MAX_CLASS_COUNT, row_count / MIN_CLASS_ROW_COUNT):
        if len(sides[1 - label_index]) + len(given) == 1:
            return None, "neighbors"
        features = Columns(*map(np.concatenate, zip(columns[1 - label_index], columns[2], strict=True)))
        seed = int(rng.integers(2**63))
        before, after = (
            compute_held_out_log_loss(own, levels[label_index], seed) for own in (columns[2], features)
        )
        return before - after, "classifier"
    scores = [
        np.array(
            [
                _get_coordinates(side, residuals, index, bool(given))
                for index, own in enumerate(side)
                if own.is_continuous
            ]
        )
        for side, residuals in ((x, pair.first), (y, pair.second))
    ]
    if not all(own.any() for own in scores):
        return None, "neighbors"
    return estimate_gaussian_information(scores[0], scores[1], row_count / pair.variance_inflation), "copula"


def _get_coordinates(
    side: list[RankedColumn], residuals: ResidualScores, index: int, is_conditional: bool
) -> np.ndarray:
    """Return the normal scores of a continuous column or, under a condition, of its residuals."""
    if not is_conditional:
        return side[index].normal_scores
    assert residuals.unclipped is not None
    matches = np.flatnonzero(residuals.columns == index)
    return (
        compute_normal_scores(residuals.unclipped[:, matches[0]])
        if len(matches)
        else np.zeros(len(residuals.scores))
    )


def _generate_neighbor_estimates(
    sides: list[list[RankedColumn]], pair: ResidualPair, rng: np.random.Generator
) -> Iterator[NeighborEstimate]:
    """Estimate on all columns, on the most dependent pair of columns, and on the radii of the sides."""
    x, y, given = sides
    if pair.fit is not None and len(given) > _MAX_GIVEN_DIMENSIONS:
        condition = np.array([compute_normal_scores(pair.fit[:, index]) for index in (0, -1)])
    else:
        condition = np.reshape([column.coordinates for column in given], (-1, len(x[0].codes)))
    first, second = (
        np.array(
            [
                _get_coordinates(side, residuals, index, True)
                if given and column.is_continuous
                else column.coordinates
                for index, column in enumerate(side)
            ]
        )
        for side, residuals in ((x, pair.first), (y, pair.second))
    )
    limit = _MAX_NEIGHBOR_DIMENSIONS if len(x) + len(y) <= _MAX_NEIGHBOR_DIMENSIONS else 2
    yield estimate_neighbor_information(first[:limit], second[:limit], condition, rng)
    if len(x) + len(y) > 2:
        is_single = np.outer(pair.first.columns >= 0, pair.second.columns >= 0)
        row, column = np.unravel_index(
            (abs(pair.first.scores.T @ pair.second.scores) * is_single).argmax(), is_single.shape
        )
        yield estimate_neighbor_information(
            first[[pair.first.columns[row]]], second[[pair.second.columns[column]]], condition, rng
        )
    x_radii, y_radii = compute_radius_scores(x), compute_radius_scores(y)
    if x_radii is not None and y_radii is not None and not given:
        yield estimate_neighbor_information(x_radii[None], y_radii[None], condition, rng)
