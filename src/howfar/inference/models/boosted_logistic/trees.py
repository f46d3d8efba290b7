"""Boosted trees on the regression's residuals, added until no split is significant."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from howfar.inference.models.boosted_logistic.kernels.boosting import NODE_COUNT, add_tree_scores, grow_tree
from howfar.inference.models.boosted_logistic.regression import compute_residuals_and_weights
from howfar.inference.models.kernels.binning import BIN_COUNT

_MAX_TREE_COUNT = 40
_MAX_COLUMN_COUNT = 48
_LEARNING_RATE = 0.6
_MAX_STEP = 3.0
# Adjacent thresholds of a column are so correlated that they amount to about this many independent tests.
_EFFECTIVE_SPLITS_PER_COLUMN = 60


class BinnedColumns(Protocol):
    @property
    def codes(self) -> np.ndarray:
        """Bin codes, with shape (column_count, row_count)."""

    @property
    def is_category(self) -> np.ndarray: ...


class BoostedTrees:
    """Corrections to `scores`, from the columns with the largest `priorities`. The constructor fits them."""

    def __init__(
        self,
        features: BinnedColumns,
        targets: np.ndarray,
        scores: np.ndarray,
        priorities: np.ndarray,
        compute_derivatives: Callable[..., tuple[np.ndarray, np.ndarray]] = compute_residuals_and_weights,
    ) -> None:
        self._columns = np.sort(np.argsort(-priorities, kind="stable")[:_MAX_COLUMN_COUNT])
        self._trees: list[tuple[np.ndarray, np.ndarray]] = []
        self.importances = np.zeros(len(priorities))
        """The chi-squared that each column explained."""
        codes, scores = self._select_codes(features), scores.copy()
        is_category = features.is_category[self._columns]
        cost = 2 * np.log(_EFFECTIVE_SPLITS_PER_COLUMN * len(self._columns))
        histograms = np.empty((NODE_COUNT // 2, 2 * BIN_COUNT * len(self._columns)))
        for _ in range(_MAX_TREE_COUNT):
            residuals, weights = compute_derivatives(scores, targets)
            rows, spans = np.arange(len(targets), dtype=np.uint32), np.zeros((NODE_COUNT, 2), np.int64)
            splits, totals = np.full((NODE_COUNT, 3), -1), np.zeros((NODE_COUNT, 3))
            spans[1, 1] = len(targets)
            grow_tree(
                codes,
                is_category,
                residuals,
                weights,
                cost / 2,
                rows,
                np.empty_like(rows),
                histograms,
                spans,
                splits,
                totals,
            )
            residual_sums, weight_sums, gains = totals.T
            is_kept = _prune_splits(gains, cost)
            if not is_kept[1]:
                break
            splits[~is_kept, 0] = -1
            values = _LEARNING_RATE * (residual_sums / (weight_sums + 1)).clip(-_MAX_STEP, _MAX_STEP)
            self._trees.append((splits, values))
            add_tree_scores(codes, splits, values, scores)
            np.add.at(
                self.importances, self._columns[splits[is_kept, 0]], np.maximum(gains[is_kept] - cost, 0)
            )

    def _select_codes(self, features: BinnedColumns) -> np.ndarray:
        return np.ascontiguousarray(features.codes[self._columns].T)

    def predict_scores(self, features: BinnedColumns) -> np.ndarray:
        scores = np.zeros(features.codes.shape[1])
        if self._trees:
            codes = self._select_codes(features)
            for splits, values in self._trees:
                add_tree_scores(codes, splits, values, scores)
        return scores


def _prune_splits(gains: np.ndarray, cost: float) -> np.ndarray:
    """Return a mask of the splits whose best subtree gains more than `cost` per split."""
    net_gains = [0.0] * NODE_COUNT
    for node in np.flatnonzero(gains)[::-1].tolist():
        net_gains[node] = max(gains[node] - cost + net_gains[2 * node] + net_gains[2 * node + 1], 0.0)
    is_kept = np.array(net_gains) > 0
    for node in np.flatnonzero(is_kept[2:]) + 2:
        is_kept[node] = is_kept[node // 2]
    return is_kept
