"""Changed correlations between two profiles, from their moments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr

from howfar.inference.contingency.p_values import MIN_P_VALUE
from howfar.tables.comparison.multivariate.correlations import CorrelationChange
from howfar.tables.profiles.moment_sketch import MIN_ROW_COUNT, MomentSketch

_MAX_REPORTED_CORRELATION_COUNT = 5


class _Correlations(NamedTuple):
    """Arrays of shape (term, term)."""

    values: np.ndarray
    sizes: np.ndarray
    """The effective numbers of rows."""
    variances: np.ndarray
    """Those of the influence function of Fisher's z, which are 1 for a normal pair."""
    product_variances: np.ndarray
    kurtoses: np.ndarray


def _compute_correlations(sketch: MomentSketch, effects: np.ndarray) -> _Correlations:
    counts = sketch.sums[0, 0]
    means = sketch.sums[1, 0] / counts
    moments = sketch.shift_sums(-means, -means.T) / counts
    deviations = np.sqrt(moments[2, 0])
    # The cancellation error of a constant term is no variance.
    deviations[deviations <= 1e-7 * (np.abs(means) + 1e-7 * np.abs(sketch.centers[:, None]))] = np.nan

    def standardize_moment(first: int, second: int) -> np.ndarray:
        return moments[first, second] / deviations**first / deviations.T**second

    r, square_moments = standardize_moment(1, 1).clip(-0.9999, 0.9999), standardize_moment(2, 2)
    cube_moments, kurtoses = standardize_moment(3, 1), standardize_moment(4, 0)
    variances = (
        square_moments * (1 + r * r / 2)
        - r * (cube_moments + cube_moments.T)
        + r * r * (kurtoses + kurtoses.T) / 4
    )
    # A product is at most as dependent as its less dependent factor. That adds to the error of sampling.
    sizes = counts / (sketch.weight_sums[1] / sketch.weight_sums[0] + np.minimum.outer(effects, effects) - 1)
    # A sample underestimates the variance of a heavy-tailed product, so it counts as at least the normal one.
    return _Correlations(
        r, sizes, np.maximum(variances / (1 - r * r) ** 2, 1), square_moments - r * r, kurtoses * kurtoses.T
    )


def compare_correlations(
    a: MomentSketch,
    b: MomentSketch,
    distances: Mapping[str, float],
    effects: Mapping[str, Sequence[float]],
    alpha: float,
) -> dict[str, Any] | None:
    """Return the report's `joint` before the verdict, or None if no pair can be tested.

    `distances` has a lower bound on the distance of each column to test, and `effects` its design effects.
    """
    terms = [term for term in a.terms if term in b.terms and term[0] in distances]
    with np.errstate(all="ignore"):
        first, second = (
            _compute_correlations(
                sketch.select_terms(terms), np.array([effects[column][side] for column, _ in terms])
            )
            for side, sketch in enumerate((a, b))
        )
        sizes = np.minimum(first.sizes, second.sizes)
        pooled_variances = (first.variances * first.sizes + second.variances * second.sizes) / (
            first.sizes + second.sizes
        )
        errors = np.sqrt(
            sum(np.maximum(one.variances, pooled_variances) / (one.sizes - 3) for one in (first, second))
        )
        statistics = np.abs(np.arctanh(first.values) - np.arctanh(second.values)) / errors
        # The product of the kurtoses is that of the product of independent terms.
        degrees = 2 * sizes / np.maximum(first.kurtoses, second.kurtoses)
    columns = np.array([column for column, _ in terms], object)
    is_testable = np.triu(
        np.isfinite(statistics) & (sizes >= MIN_ROW_COUNT) & (degrees >= 2) & (columns[:, None] != columns)
    )
    if not (pair_count := int(is_testable.sum())):
        return None
    changes: dict[tuple[str, str], CorrelationChange] = {}
    rows, others = np.nonzero(is_testable)
    p_values = np.clip(
        pair_count * 2 * stdtr(degrees[rows, others], -statistics[rows, others]), MIN_P_VALUE, 1
    )
    bounds = [(0.0, 0.0)]
    for p_value, i, j in sorted(zip(p_values.tolist(), rows, others, strict=True)):
        pair, values = (columns[i], columns[j]), (float(first.values[i, j]), float(second.values[i, j]))
        difference = abs(values[0] - values[1])
        # A change of a column itself also moves its correlations, by up to about twice its distance.
        if p_value < 1 and difference > 2 * (distances[pair[0]] + distances[pair[1]]):
            labels = [name if label is None else f"{name} = {label}" for name, label in (terms[i], terms[j])]
            changes.setdefault(pair, CorrelationChange(pair, (labels[0], labels[1]), values, p_value))
            spread = sum(math.sqrt(max(one.product_variances[i, j], 1e-12)) for one in (first, second))
            margin = 2 * spread / math.sqrt(sizes[i, j])
            if p_value <= alpha:
                bounds.append(
                    (
                        _bound_distance(max(difference - margin, 0) / spread),
                        _bound_distance(difference / spread),
                    )
                )
    p_value = min((change.p_value for change in changes.values()), default=1.0)
    listed = [one for one in changes.values() if one.p_value <= min(alpha, max(p_value, alpha / 20))]
    low, hellinger = max(bounds)
    return {
        "hellinger": hellinger,
        "low": low,
        "p_value": p_value,
        "columns": list(dict.fromkeys(column for change in listed for column in change.columns)),
        "links": [change.to_dict() for change in listed[:_MAX_REPORTED_CORRELATION_COUNT]],
        "rows_used": [round(one.weight_sums[0] ** 2 / one.weight_sums[1]) for one in (a, b)],
        **dict.fromkeys(("log_loss", "baseline_log_loss", "posteriors")),
    }


def _bound_distance(ratio: float) -> float:
    """Return the least Hellinger distance at which means differ by `ratio` times the summed deviations."""
    return math.sqrt(1 - 1 / math.sqrt(1 + ratio**2))
