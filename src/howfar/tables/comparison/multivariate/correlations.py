"""Pairs of columns whose correlation differs between two tables.

Each column is encoded as a few scores: normal scores, their absolute values (the spread), and indicators
of null and of frequent categories. One matrix product screens all pairs of scores. The best candidates
get a permutation test, Bonferroni-corrected for all pairs.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from howfar.inference.contingency.p_values import MIN_P_VALUE
from howfar.inference.contingency.saddlepoint import compute_sum_p_value
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.runtime.threads import limit_blas_threads, map_threads
from howfar.tables.comparison.multivariate.binned_features import NULL_BIN, RARE_BIN, BinnedFeature
from howfar.tables.comparison.multivariate.conditions import Equals

_CANDIDATE_COUNT = 24
_VARIANCE_SAMPLE_SIZE = 3000
_BLOCK_SIZE = 256
# Wide tables get fewer scores per column, since the number of pairs is quadratic.
_TARGET_SCORE_COUNT = 1500
_MAX_CATEGORY_COUNT = 24
_MIN_CATEGORY_ROW_COUNT, _MIN_CATEGORY_PROPORTION = 10, 0.002
_CODE_COUNT = RARE_BIN + 1
# A correlation is negligible if it is below this, and below this fraction of the other table's.
_MAX_NEGLIGIBLE_CORRELATION, _MAX_NEGLIGIBLE_RATIO = 0.15, 1 / 3


@dataclass(frozen=True)
class CorrelationChange:
    """A correlation in each table, and the p-value of their difference, adjusted for all searched pairs."""

    columns: tuple[str, str]
    terms: tuple[str, str]
    correlation: tuple[float, float]
    p_value: float
    scores: tuple["Score", ...] = field(default=(), repr=False, compare=False)
    description: str | None = None
    """The change in the units of the columns, if rows were available."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": list(self.columns),
            "terms": list(self.terms),
            "correlation": list(self.correlation),
            "p_value": self.p_value,
            "change": self.description or describe_trend(self),
        }


def describe_trend(change: CorrelationChange) -> str:
    """Say in words how the two terms are related in B, compared with A."""
    before, after = change.correlation
    verb_before, verb_after = (
        "rise together" if correlation > 0 else "move in opposite directions"
        for correlation in (before, after)
    )
    max_negligible = min(_MAX_NEGLIGIBLE_CORRELATION, _MAX_NEGLIGIBLE_RATIO * max(abs(before), abs(after)))
    if abs(after) < max_negligible:
        trend = f"no longer {verb_before}"
    elif abs(before) < max_negligible or verb_before != verb_after:
        trend = f"now {verb_after}"
    else:
        trend = f"{verb_after} {'more' if abs(after) > abs(before) else 'less'} strongly"
    terms = (term if term in change.columns else f'"{term}"' for term in change.terms)
    return f"{' and '.join(terms)} {trend}"


@dataclass(frozen=True)
class Score:
    """A numeric encoding of a binned feature."""

    binned: BinnedFeature
    encoding: Literal["rank", "spread", "indicator"]
    indicated_bin: int = NULL_BIN

    def __str__(self) -> str:
        feature = self.binned.feature
        if self.encoding != "indicator":
            return str(feature) if self.encoding == "rank" else f"spread of {feature}"
        is_null = self.indicated_bin == NULL_BIN
        return str(Equals(feature, None if is_null else self.binned.levels[self.indicated_bin - 1]))

    def compute_bin_scores(self, counts: np.ndarray) -> np.ndarray:
        """Return the score of each bin, standardized under the bin frequencies `counts`."""
        scores = np.zeros(len(counts))
        if self.encoding == "indicator":
            scores[self.indicated_bin] = 1
        elif (non_null := counts[1:]).any():
            normal = np.interp(
                (np.cumsum(non_null) - non_null / 2) / non_null.sum(), *_get_normal_quantiles()
            )
            scores[1:] = normal if self.encoding == "rank" else np.abs(normal)
            scores[NULL_BIN] = scores[1:] @ non_null / non_null.sum()
        scores -= scores @ counts / counts.sum()
        deviation = np.sqrt(scores**2 @ counts / counts.sum())
        return scores / deviation if deviation > 1e-9 else np.zeros(len(counts))


def find_correlation_changes(
    features: list[BinnedFeature], design: SamplingDesign
) -> list[CorrelationChange]:
    """Return the best candidate of each column pair by ascending p-value. The rows of A come first."""
    max_score_count = _TARGET_SCORE_COUNT // max(len(features), 1)
    scores = [score for binned in features for score in _create_scores(binned, max_score_count)]
    _, column_indices, score_counts = np.unique(
        [score.binned.feature.column for score in scores], return_inverse=True, return_counts=True
    )
    pair_count = int(len(scores) ** 2 - score_counts @ score_counts) // 2
    if not pair_count:
        return []
    size_a = int(np.count_nonzero(design.labels == 0))
    with limit_blas_threads():
        candidates = _screen_pairs(scores, column_indices, size_a, pair_count)
        changes = [_test_pair(scores[i], scores[j], size_a, pair_count, design) for i, j in candidates]
    best_by_columns: dict[tuple[str, str], CorrelationChange] = {}
    for change in sorted(changes, key=lambda change: change.p_value):
        best_by_columns.setdefault(change.columns, change)
    return list(best_by_columns.values())


@cache
def _get_normal_quantiles() -> tuple[np.ndarray, np.ndarray]:
    probabilities = np.linspace(0.005, 0.995, 199)
    return probabilities, np.array([NormalDist().inv_cdf(probability) for probability in probabilities])


def _create_scores(binned: BinnedFeature, max_count: int) -> list[Score]:
    counts = np.bincount(binned.codes, minlength=_CODE_COUNT)
    if binned.feature.is_ordered:
        scores = [Score(binned, "rank")] + [Score(binned, "spread")] * (binned.bin_count > 2)
    else:
        # Of two categories, the indicator of the rarer one determines the other.
        codes = [2] if binned.bin_count == 2 else range(1, min(binned.bin_count, _MAX_CATEGORY_COUNT) + 1)
        scores = [Score(binned, "indicator", code) for code in codes]
    scores.append(Score(binned, "indicator", NULL_BIN))
    min_row_count = max(_MIN_CATEGORY_ROW_COUNT, _MIN_CATEGORY_PROPORTION * len(binned.codes))
    scores = [
        score
        for score in scores
        if score.encoding != "indicator" or counts[score.indicated_bin] >= min_row_count
    ]
    return scores[: max(max_count, 1 if binned.feature.is_ordered else 3)]


def _screen_pairs(
    scores: list[Score], column_indices: np.ndarray, size_a: int, pair_count: int
) -> list[tuple[int, int]]:
    """Return the pairs of scores of different columns with the largest standardized change of correlation."""
    matrices = _build_score_matrix(scores, slice(size_a)), _build_score_matrix(scores, slice(size_a, None))
    subsample = np.hstack([matrix[:, :_VARIANCE_SAMPLE_SIZE] for matrix in matrices])
    standard_error = math.sqrt(sum(1 / matrix.shape[1] for matrix in matrices))
    # Well below the expected maximum over all pairs under the null hypothesis.
    min_z_difference = 0.75 * standard_error * NormalDist().inv_cdf(1 - 0.5 / pair_count)

    def screen_block(offsets: tuple[int, int]) -> list[tuple[float, int, int]]:
        top, left = offsets
        rows, columns = slice(top, top + _BLOCK_SIZE), slice(left, left + _BLOCK_SIZE)
        r_a, r_b = (
            np.clip(matrix[rows] @ matrix[columns].T / matrix.shape[1], -0.995, 0.995) for matrix in matrices
        )
        # Fisher's z is cheap, but overstates the difference for rare or heavy-tailed scores.
        is_candidate = np.abs(np.arctanh(r_a) - np.arctanh(r_b)) > min_z_difference
        is_candidate &= column_indices[rows, None] != column_indices[columns]
        i, j = np.nonzero(np.triu(is_candidate) if top == left else is_candidate)
        (unique_i, inverse_i), (unique_j, inverse_j) = (
            np.unique(index, return_inverse=True) for index in (i, j)
        )
        variances = _compute_influence_variances(subsample[top + unique_i], subsample[left + unique_j])
        statistics = np.abs(r_a - r_b)[i, j] / np.sqrt(variances[inverse_i, inverse_j])
        return [(statistics[k], top + i[k], left + j[k]) for k in np.argsort(-statistics)[:_CANDIDATE_COUNT]]

    starts = range(0, len(scores), _BLOCK_SIZE)
    blocks = map_threads(screen_block, [(top, left) for top in starts for left in starts if left >= top])
    candidates = sorted((candidate for block in blocks for candidate in block), reverse=True)
    return [(i, j) for _, i, j in candidates[:_CANDIDATE_COUNT]]


def _compute_influence_variances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the variance (p, q) of the influence function xy - r(x² + y²)/2, for x (p, n) and y (q, n)."""
    row_count, xx, yy = x.shape[1], x * x, y * y
    r, square_moments = x @ y.T / row_count, xx @ yy.T / row_count
    cube_moments = ((xx * x) @ y.T + x @ (yy * y).T) / row_count
    fourth_moments = (xx * xx).mean(axis=1)[:, None] + (yy * yy).mean(axis=1)
    return np.maximum(square_moments * (1 + r * r / 2) - r * cube_moments + r * r * fourth_moments / 4, 1e-4)


def _build_score_matrix(scores: list[Score], rows: slice) -> np.ndarray:
    """Return the scores (len(scores), row count), standardized within `rows`."""
    matrix = np.empty((len(scores), len(scores[0].binned.codes[rows])), dtype=np.float32)
    for output, score in zip(matrix, scores, strict=True):
        codes = score.binned.codes[rows]
        bin_scores = score.compute_bin_scores(np.bincount(codes, minlength=_CODE_COUNT))
        bin_scores.astype(np.float32).take(codes, out=output, mode="clip")
    return matrix


def _test_pair(x: Score, y: Score, size_a: int, pair_count: int, design: SamplingDesign) -> CorrelationChange:
    """Test a change of correlation in two ways, and keep the larger p-value.

    Pooled scores give an exact permutation test, but it also responds to a shift of both columns.
    Scores computed within each table respond only to the dependence. Dependent or weighted rows must also
    pass the test of their design.
    """
    joint_codes = x.binned.codes.astype(np.intp) * _CODE_COUNT + y.binned.codes
    counts_a, counts_b = (
        np.bincount(
            joint_codes[rows], None if design.weights is None else design.weights[rows], _CODE_COUNT**2
        )
        for rows in (slice(size_a), slice(size_a, None))
    )
    occupied = np.flatnonzero(counts_a + counts_b)
    counts_a, counts_b = counts_a[occupied], counts_b[occupied]
    pooled_counts = counts_a + counts_b
    x_codes, y_codes = np.divmod(occupied, _CODE_COUNT)

    def compute_scores(counts: np.ndarray) -> np.ndarray:
        margin_x, margin_y = (np.bincount(codes, counts, _CODE_COUNT) for codes in (x_codes, y_codes))
        return np.array([x.compute_bin_scores(margin_x)[x_codes], y.compute_bin_scores(margin_y)[y_codes]])

    scores_a, scores_b = compute_scores(counts_a), compute_scores(counts_b)
    correlation = _compute_correlation(scores_a, counts_a), _compute_correlation(scores_b, counts_b)
    p_value = 1.0
    # The correlation is undefined in a table where a score is constant.
    if scores_a.any(axis=1).all() and scores_b.any(axis=1).all():
        scores, counts = np.hstack([scores_a, scores_b]), np.concatenate([counts_a, counts_b])
        within_p_value = _compute_p_value(scores, counts, np.concatenate([0 * counts_a, counts_b]))
        if within_p_value * pair_count < 1:
            pooled_scores = compute_scores(pooled_counts)
            p_values = [within_p_value, _compute_p_value(pooled_scores, pooled_counts, counts_b), MIN_P_VALUE]
            if not design.is_independent:
                # A row of weight 0 may be in no occupied cell, and then any cell will do.
                cell_indices = np.zeros(_CODE_COUNT**2, np.intp)
                cell_indices[occupied] = np.arange(len(occupied))
                cells = cell_indices.take(joint_codes)
                influences = [
                    _compute_influences(scores, counts)[cells + len(occupied) * design.labels],
                    _compute_influences(pooled_scores, pooled_counts)[cells],
                ]
                p_values += design.sum_scores(np.array(influences)).compute_p_values().tolist()
            p_value = min(1.0, pair_count * max(p_values))
    return CorrelationChange(
        (x.binned.feature.column, y.binned.feature.column), (str(x), str(y)), correlation, p_value, (x, y)
    )


def _compute_correlation(scores: np.ndarray, counts: np.ndarray) -> float:
    return float(np.clip(scores[0] * scores[1] @ counts / counts.sum(), -1, 1))


def _compute_influences(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # The influence function of the correlation. The plain product is too noisy to detect 0.95 → 0.9.
    return scores[0] * scores[1] - _compute_correlation(scores, counts) * (scores**2).sum(axis=0) / 2


def _compute_p_value(scores: np.ndarray, counts: np.ndarray, counts_b: np.ndarray) -> float:
    return compute_sum_p_value(_compute_influences(scores, counts), counts, counts_b)
