"""Scores of two sets of columns, less their conditional means given other columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howfar.inference.models.conditional_mean import (
    ConditionalMeanModel,
    Regressors,
    encode_indicators,
    standardize_numbers,
)

_MAX_LEVEL_SCORE_COUNT = 16
_MIN_LEVEL_ROW_COUNT = 3
# Scores are bounded, so that the normal approximation of their products' sums holds.
_MAX_Z_SCORE, _MAX_SPREAD = 2.5, 2.5
# A column whose residuals have less variance than this is a function of the given columns.
_MIN_RESIDUAL_VARIANCE = 1e-12
_NEIGHBOR_COUNT = 4


class Columns(NamedTuple):
    """Some variables of `PooledSamples`."""

    values: np.ndarray
    is_category: np.ndarray


@dataclass(frozen=True)
class ResidualScores:
    """Each matrix has shape (row_count, score_count). Scores have mean 0 and variance 1."""

    scores: np.ndarray
    model_variances: np.ndarray
    """Each score's conditional variance where the model implies it, as for an indicator; otherwise 0."""
    columns: np.ndarray
    """The source column of each score."""
    main_count: int
    """The first scores are values and indicators. The others describe spread and shape."""
    unclipped: np.ndarray | None = None
    """The residuals from which the main scores were made, if there was a regression."""


@dataclass(frozen=True)
class ResidualPair:
    first: ResidualScores
    second: ResidualScores
    regressors: Regressors | None = None
    linear_fit: np.ndarray | None = None
    """The standardized linear prediction of each side's main scores, those of `second` last."""
    fit: np.ndarray | None = None
    variance_inflation: float = 1.0
    neighbor_means: np.ndarray | None = None
    """The scores of `second`, averaged over the rows that are nearest in the given columns."""


def is_binary_or_categorical(values: np.ndarray, is_category: bool) -> bool:
    present = values[~np.isnan(values)]
    return (
        is_category
        or not len(present)
        or bool(((present == present.min()) | (present == present.max())).all())
    )


def encode_level_scores(levels: np.ndarray) -> np.ndarray:
    return encode_indicators(levels, _MAX_LEVEL_SCORE_COUNT, _MIN_LEVEL_ROW_COUNT)


def encode_main_scores(columns: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return numbers and indicators (row_count, score_count), which are indicators, and their columns."""
    scores, is_indicator = [], []
    sources: list[int] = []
    for index, (values, is_category) in enumerate(zip(*columns, strict=True)):
        if not is_binary_or_categorical(values, is_category):
            scores.append(standardize_numbers(values))
            is_indicator.append(False)
            values = np.isnan(values)
        indicators = encode_level_scores(values)
        scores += list(indicators)
        is_indicator += [True] * len(indicators)
        sources += [index] * (len(scores) - len(sources))
    return (
        np.reshape(scores, (-1, columns.values.shape[1])).T,
        np.array(is_indicator, bool),
        np.array(sources, int),
    )


def compute_residual_pair(
    first: Columns, second: Columns, given: Columns, rng: np.random.Generator
) -> ResidualPair:
    """Regress the scores of both sides on `given`, and then the spreads of their residuals."""
    regressors = Regressors(*given)
    model, sides = (
        ConditionalMeanModel(regressors, rng),
        [encode_main_scores(side) for side in (first, second)],
    )
    targets, is_indicator, sources = (np.concatenate(parts, axis=-1) for parts in zip(*sides, strict=True))
    is_second = np.arange(len(sources)) >= len(sides[0][2])
    model.add_linear_terms(targets)
    linear_fit = model.project_targets(targets) - targets.mean(axis=0)
    residuals = targets - (fit := model.fit_targets(targets))
    is_kept = residuals.var(axis=0) > _MIN_RESIDUAL_VARIANCE
    numbers = np.flatnonzero(is_kept & ~is_indicator)
    magnitudes = abs(residuals[:, numbers])
    spreads = np.minimum(magnitudes / magnitudes.mean(axis=0), _MAX_SPREAD)
    limits = np.where(is_indicator, np.inf, _MAX_Z_SCORE * residuals.std(axis=0))
    scores = np.hstack([residuals.clip(-limits, limits)[:, is_kept], spreads])
    scores -= model.fit_targets(scores, 1) if len(numbers) else 0
    origins = np.append(np.flatnonzero(is_kept), numbers)
    probabilities = fit[:, origins].clip(0, 1) * is_indicator[origins]
    deviations = scores.std(axis=0) + 1e-100
    scores, variances = scores / deviations, probabilities * (1 - probabilities) / deviations**2
    first_scores, second_scores = (
        ResidualScores(
            scores[:, own],
            variances[:, own],
            sources[origins[own]],
            int(own[: is_kept.sum()].sum()),
            residuals[:, origins[own]],
        )
        for own in (~is_second[origins], is_second[origins])
    )
    linear_fit /= linear_fit.std(axis=0) + 1e-9
    neighbor_means = second_scores.scores[model.find_neighbors(_NEIGHBOR_COUNT)].mean(axis=1)
    return ResidualPair(
        first_scores, second_scores, regressors, linear_fit, fit, model.variance_inflation, neighbor_means
    )
