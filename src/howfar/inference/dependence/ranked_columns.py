"""Rank-based encodings of columns, which no increasing transform of a column changes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howfar.inference.dependence.residuals import Columns, ResidualScores, encode_level_scores

# Beyond the range of normal scores, so that rows of different levels are never neighbors.
_LEVEL_GAP = 20.0
_MAX_DISCRETE_NUMBER_COUNT = 12
_MAX_COSINE_COUNT, _COSINE_BUDGET = 6, 18


def compute_normal_scores(values: np.ndarray) -> np.ndarray:
    return RankedColumn.from_values(values, False).normal_scores


@dataclass(frozen=True)
class RankedColumn:
    codes: np.ndarray
    """The index of each row's value among the distinct values, in ascending order with NaN last."""
    counts: np.ndarray
    is_missing: np.ndarray
    is_category: bool

    @classmethod
    def from_values(cls, values: np.ndarray, is_category: bool) -> "RankedColumn":
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        is_missing = np.isnan(values)
        return cls(codes, counts, is_missing, bool(is_category or len(counts) - is_missing.any() <= 2))

    @property
    def is_continuous(self) -> bool:
        return not self.is_category and len(self.counts) > min(
            _MAX_DISCRETE_NUMBER_COUNT, len(self.codes) / 3
        )

    @cached_property
    def ranks(self) -> np.ndarray:
        """Midranks in (0, 1); 0.5 for a missing value."""
        levels = (self.counts.cumsum() - self.counts / 2) / max(len(self.codes) - self.is_missing.sum(), 1)
        return np.where(self.is_missing, 0.5, levels[self.codes])

    @cached_property
    def normal_scores(self) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(self.ranks)

    @property
    def coordinates(self) -> np.ndarray:
        """Positions for a nearest-neighbor search."""
        if self.is_category:
            return self.codes * _LEVEL_GAP
        return self.normal_scores + _LEVEL_GAP * self.is_missing


def rank_columns(columns: Columns) -> list[RankedColumn]:
    return [RankedColumn.from_values(*column) for column in zip(*columns, strict=True)]


def encode_joint_levels(columns: list[RankedColumn], row_count: int) -> np.ndarray:
    """Return the index of each row among the distinct rows."""
    codes = columns[0].codes if columns else np.zeros(row_count, np.intp)
    for column in columns[1:]:
        if codes.max() < row_count - 1:
            codes = np.unique(codes * len(column.counts) + column.codes, return_inverse=True)[1]
    return codes


def compute_radius_scores(columns: list[RankedColumn]) -> np.ndarray | None:
    """Return normal scores of the distance from the center, which shows a scale that columns share."""
    scores = [column.normal_scores for column in columns if column.is_continuous]
    return compute_normal_scores(np.square(scores).sum(axis=0)) if len(scores) > 1 else None


def encode_marginal_scores(columns: list[RankedColumn]) -> ResidualScores:
    """Return the scores for a test of plain independence: ranks, indicators, and cosines of the ranks."""
    main, others = [], []
    cosine_count = min(math.ceil(_COSINE_BUDGET / len(columns)), _MAX_COSINE_COUNT)
    for index, column in enumerate(columns):
        if column.is_category or column.is_missing.any():
            main += [
                (index, own)
                for own in encode_level_scores(column.codes if column.is_category else column.is_missing)
            ]
        if not column.is_category:
            main.append((index, column.normal_scores))
            previous, current = 1.0, (first := np.cos(np.pi * column.ranks))
            for _ in range(min(cosine_count, len(column.counts) - 2)):
                previous, current = current, 2 * first * current - previous
                others.append((index, current))
    if (radii := compute_radius_scores(columns)) is not None:
        others.append((-1, radii))
    scores = np.reshape([own for _, own in main + others], (-1, len(columns[0].codes)))
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= np.sqrt(np.einsum("ij,ij->i", scores, scores) / scores.shape[1])[:, None] + 1e-9
    return ResidualScores(
        scores.T, np.ones(scores.shape).T, np.array([index for index, _ in main + others]), len(main)
    )
