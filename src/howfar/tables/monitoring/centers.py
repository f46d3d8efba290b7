"""The expected value of each metric, with its weekly and daily pattern. Arrays are (batch, metric)."""

import numpy as np

from howfar.tables.monitoring.dates import Phases

# A metric is seasonal if the means by phase leave at most this proportion of its variation.
_MAX_SEASONAL_RATIO = 0.7


def compute_medians(values: np.ndarray) -> np.ndarray:
    """Return the median of each column without NaN, many times as fast as `np.nanmedian`."""
    ordered = values.T.copy()
    ordered.sort()
    counts, columns = np.count_nonzero(~np.isnan(ordered), axis=1), np.arange(len(ordered))
    return ordered[columns, (counts - 1) // 2] / 2 + ordered[columns, counts // 2] / 2


def compute_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of each column without NaN, or 0 if it has no other value."""
    means = values.sum(axis=0) / max(len(values), 1)
    # Few columns have gaps.
    if len(columns := np.flatnonzero(np.isnan(means))):
        is_missing = np.isnan(values := values.take(columns, axis=1))
        counts = np.maximum(len(values) - is_missing.sum(axis=0), 1)
        means[columns] = np.where(is_missing, 0, values).sum(axis=0) / counts
    return means


class CenterModel:
    """A metric's center is its median or, if it is seasonal, its mean in the batches of the same phase."""

    def __init__(self, values: np.ndarray, phases: np.ndarray) -> None:
        self._medians = medians = compute_medians(values)
        self._seasons: list[tuple[int, dict[int, np.ndarray]]] = []
        self._cache: dict[Phases, np.ndarray] = {}
        self.centers = np.tile(medians, (len(values), 1))
        """The center of each row, without that row's own effect on a seasonal mean."""
        deviations = values - medians
        is_missing = np.isnan(deviations)
        deviations[is_missing], weights = 0, 1.0 - is_missing
        max_errors = _MAX_SEASONAL_RATIO * np.abs(deviations).sum(axis=0)
        for period, own_phases in enumerate(phases):
            if own_phases.min() == own_phases.max():
                continue
            distinct, codes = np.unique(own_phases, return_inverse=True)
            membership = (distinct[:, None] == own_phases).astype(float)
            sums, counts = membership @ deviations, membership @ weights
            effects = (sums[codes] - deviations) / np.maximum(counts - 1, 1)[codes]
            errors = (np.abs(deviations - effects) * weights).sum(axis=0)
            is_seasonal = errors < max_errors
            self.centers[:, is_seasonal] = medians[is_seasonal] + effects[:, is_seasonal]
            means = np.where(is_seasonal & (counts > 0), medians + sums / np.maximum(counts, 1), np.nan)
            self._seasons.append((period, dict(zip(distinct.tolist(), means, strict=True))))
            max_errors = np.where(is_seasonal, errors, max_errors)

    def predict_centers(self, phases: Phases) -> np.ndarray:
        """Return the centers of a new batch."""
        if phases not in self._cache:
            centers = self._medians
            for period, means in self._seasons:
                if (own := means.get(phases[period])) is not None:
                    centers = np.where(np.isnan(own), centers, own)
            self._cache[phases] = centers
        return self._cache[phases]
