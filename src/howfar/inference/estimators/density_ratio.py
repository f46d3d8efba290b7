"""Importance weights, from the held-out scores of the classifier of two samples."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from howfar.inference.estimators.classifier_evaluation import ClassifierEvaluation, evaluate_classifier

MAX_COVERED_RATIO = 30
"""A row is outside the other sample's region where its own sample's density is this many times as large."""
MAX_UNCOVERED_FRACTION = 0.8
_WARNING_UNCOVERED_FRACTION = 0.2
_MIN_ROW_COUNT = 20
# The standard deviation of the prior on the factor by which calibration scales the scores, which is 1.
_SLOPE_PRIOR_DEVIATION = 0.5


@dataclass(frozen=True, eq=False)
class DensityRatio:
    """The result of `estimate_density_ratio`.

    Attributes
    ----------
    weights : ndarray of shape (len(x),)
        The weights, of mean 1, under which the rows of `x` resemble `y`. They include any weights of `x`.
    effective_sample_size : float
        Kish's (Σw)²/Σw².
    uncovered_fraction : float
        The proportion of `y` where its density is over 30 times that of `x`, which weights hardly reach.
    columns : tuple
        The columns that the model used, in descending order of importance.
    note : str or None
        Set if `uncovered_fraction` is above 0.2.

    Examples
    --------
    >>> import howfar
    >>> print(howfar.estimate_density_ratio(range(50), range(50)))
    50 weights from 1 to 1, with an effective sample size of 50
    """

    weights: np.ndarray = field(repr=False)
    effective_sample_size: float
    uncovered_fraction: float
    columns: tuple[Any, ...]
    note: str | None = None

    def __str__(self) -> str:
        return (
            f"{len(self.weights):,} weights from {self.weights.min():.3g} to {self.weights.max():.3g}, "
            f"with an effective sample size of {self.effective_sample_size:,.0f}\n{self.note or ''}"
        ).rstrip()


def estimate_density_ratio(
    x: Any, y: Any, *, clusters: Any = None, serial: bool = False, rng: Any = None
) -> DensityRatio:
    """Estimate the importance weights q/p under which the rows of `x` resemble the sample `y`.

    Each weight comes from a classifier that was trained without its row.

    Parameters
    ----------
    x, y : array_like or table
        Samples as in `estimate`, with at least 20 rows each.
    clusters : sequence of array_like, optional
        The cluster label of each row, one array per sample.
    serial : bool, default=False
        Whether each sample is a time series, in the order of its rows.
    rng : int or numpy.random.Generator, optional
        The seed or generator for the folds and the model.

    Returns
    -------
    DensityRatio
        With `weights` and `effective_sample_size`.

    Raises
    ------
    ValueError
        If a sample has too few rows, the columns or `clusters` do not match, or over 80% of `y` lies where
        `x` has almost no rows. Over 20% gives a warning.
    TypeError
        If a sample or a column has an unsupported type.

    Examples
    --------
    >>> import howfar
    >>> import numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 5000))
    >>> weights = howfar.estimate_density_ratio(x, y + 0.5, rng=0).weights
    >>> round(float(np.average(x, weights=weights)), 1)
    0.5
    """
    evaluation = evaluate_classifier(
        {"x": x, "y": y}, rng, tokenize_text=True, clusters=clusters, serial=serial
    )
    if min(evaluation.sizes) < _MIN_ROW_COUNT:
        raise ValueError(f"x and y must have at least {_MIN_ROW_COUNT} rows each; got {evaluation.sizes}.")
    log_ratios, design = calibrate_log_ratios(evaluation), evaluation.design
    is_y, note = design.labels == 1, None
    is_uncovered = find_uncovered_rows(log_ratios, is_y)
    uncovered_fraction = float(np.average(is_uncovered[is_y], weights=design.row_weights[is_y]))
    if uncovered_fraction > _WARNING_UNCOVERED_FRACTION:
        note = (
            f"{uncovered_fraction:.0%} of y lies where x has almost no rows, which no weights can reach. "
            f"The samples differ in the columns {list(evaluation.columns)!r:.200}."
        )
        if uncovered_fraction > MAX_UNCOVERED_FRACTION:
            raise ValueError(f"The samples do not overlap: {note}")
        warnings.warn(note, stacklevel=2)
    weights = np.exp(log_ratios[~is_y]) * design.row_weights[~is_y]
    weights /= weights.mean()
    effective_size = float(weights.sum() ** 2 / (weights @ weights))
    return DensityRatio(weights, effective_size, uncovered_fraction, evaluation.columns, note)


def calibrate_log_ratios(evaluation: ClassifierEvaluation) -> np.ndarray:
    """Return ln(q/p) at the pooled rows, after a logistic regression of the labels on the held-out scores.

    The model's shrinkage suits a test, but would leave part of the difference unweighted.
    """
    design, scores = evaluation.design, np.diff(evaluation.held_out.from_other_folds)[:, 0]
    if evaluation.pvalue > 0.05:
        return scores
    terms, precision = np.array([np.ones(len(scores)), scores]), np.array([0.01, _SLOPE_PRIOR_DEVIATION**-2])
    offset, change = np.log(design.effective_sizes[1] / design.effective_sizes[0]), np.zeros(2)
    for _ in range(10):
        probabilities = (1 + np.tanh((offset + scores + change @ terms) / 2)) / 2
        gradient = terms @ ((design.labels - probabilities) * design.row_weights) - precision * change
        hessian = terms * (probabilities * (1 - probabilities) * design.row_weights) @ terms.T
        change += np.linalg.solve(hessian + np.diag(precision), gradient).clip(-0.5, 0.5)
    return scores + change @ terms


def find_uncovered_rows(log_ratios: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    """Return a mask of the pooled rows that lie where the other sample has almost none."""
    # A small sample cannot demonstrate a ratio as large as the limit, even if the samples are disjoint.
    limit = min(MAX_COVERED_RATIO, min(is_second.sum(), (~is_second).sum()) / 4)
    return abs(log_ratios) > np.log(limit)
