"""The built-in classifier as a learner for cross-fitting, one-vs-rest for more than two samples."""

import numpy as np

from howfar.inference.models.boosted_logistic.features import build_features
from howfar.inference.models.boosted_logistic.regression import StagewiseRegression
from howfar.inference.models.boosted_logistic.trees import BoostedTrees
from howfar.inference.pooling.pooled_samples import PooledSamples
from howfar.inference.resampling.cross_fitting import ProgressCallback

# More training data than this adds little accuracy, and would make single kernel calls long.
_MAX_ROW_COUNT, _MAX_VALUE_COUNT = 200_000, 16_000_000
# Beyond this class ratio, more rows of the majority class do not improve the fit.
_MAX_IMBALANCE = 6
_MIN_CLASS_ROW_LIMIT = 500
_PREDICTION_VALUE_BATCH_SIZE = 2_000_000


class BoostedLogisticLearner:
    """Fits on some of the pooled rows and scores others."""

    def __init__(self, pooled: PooledSamples, order: np.ndarray, rng: np.random.Generator) -> None:
        self._features = build_features(pooled, order, rng)
        self._labels = pooled.labels[order]
        self._sample_count = len(pooled.sizes)

    def __call__(
        self, train_rows: np.ndarray, test_rows: np.ndarray, report_progress: ProgressCallback
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's log density at `test_rows`, up to a constant per row, and the importances."""
        scores = np.zeros((len(test_rows), self._sample_count))
        if self._sample_count == 2:
            scores[:, 1], importances = self._fit_one_vs_rest(1, train_rows, test_rows, report_progress)
            return scores, importances
        importances = np.zeros(len(self._features.codes))
        for label, proportion in enumerate(np.bincount(self._labels[train_rows]) / len(train_rows)):
            log_ratios, fit_importances = self._fit_one_vs_rest(label, train_rows, test_rows, report_progress)
            # The rest depends on the label, so convert to the ratio against the pooled density.
            scores[:, label] = -np.logaddexp(np.log(proportion), np.log1p(-proportion) - log_ratios)
            importances += fit_importances
        return scores, importances

    def _fit_one_vs_rest(
        self, label: int, train_rows: np.ndarray, test_rows: np.ndarray, report_progress: ProgressCallback
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density ratio of one sample to the others at `test_rows`, and the importances."""
        column_count = len(self._features.codes)
        is_positive = self._labels[train_rows] == label
        negatives, positives = train_rows[~is_positive], train_rows[is_positive]
        limit = min(
            _MAX_IMBALANCE * min(len(negatives), len(positives)), _MAX_VALUE_COUNT // (2 * column_count)
        )
        limit = min(max(limit, _MIN_CLASS_ROW_LIMIT), _MAX_ROW_COUNT // 2)
        negatives, positives = negatives[:limit], positives[:limit]
        rows = np.sort(np.concatenate([negatives, positives]))
        features, targets = self._features.select_rows(rows), (self._labels[rows] == label).astype(np.float64)
        stage_fraction = 0.5 if self._sample_count == 2 else 0.5 / self._sample_count
        regression = StagewiseRegression(features, targets)
        report_progress(stage_fraction)
        trees = BoostedTrees(features, targets, regression.training_scores, regression.importances)
        report_progress(stage_fraction)
        batch_count = min(1 + len(test_rows) * column_count // _PREDICTION_VALUE_BATCH_SIZE, len(test_rows))
        batches = map(self._features.select_rows, np.array_split(test_rows, batch_count))
        log_odds = np.concatenate(
            [regression.predict_scores(batch) + trees.predict_scores(batch) for batch in batches]
        )
        return log_odds - np.log(len(positives) / len(negatives)), regression.importances + trees.importances
