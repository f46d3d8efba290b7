"""The metric "novelty": how far the uncommon labels of a feature exceed their largest earlier share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howfar.tables.monitoring.metric_keys import SHARE, UNLISTED, BatchMetrics
from howfar.tables.monitoring.metric_matrix import MetricLayout, Observation

NovelLabels = Sequence[tuple[str, float, float]]
"""Labels, each with its largest earlier share and its share, as arcsines."""


class Novelties(NamedTuple):
    metrics: BatchMetrics
    """With the novelty of each feature that the earlier batches have."""
    label_indices: np.ndarray
    """The entries of `metrics` that are shares of uncommon labels."""
    earlier_shares: np.ndarray

    def list_labels(self, novelty_id: int) -> NovelLabels:
        """Return the labels that are responsible for a novelty, the most unusual first."""
        index, ids = self.metrics.index, self.metrics.ids[self.label_indices]
        parents, shares = index.get_attributes()[1], self.metrics.numbers[0, self.label_indices]
        members = np.flatnonzero((parents[parents[ids]] == novelty_id) & (shares > self.earlier_shares))
        labels = [(index.keys[ids[one]].label, self.earlier_shares[one], shares[one]) for one in members]
        return sorted(labels, key=lambda one: (one[1] - one[2], one[0]))


class LabelRecords:
    """The largest share that each label had, or -1 if no batch listed it."""

    def __init__(self, layout: MetricLayout, observations: Sequence[Observation]) -> None:
        self._layout, self._maxima = layout, np.empty(0)
        self.add_batches(observations)

    def _extend_maxima(self) -> None:
        if count := len(self._layout.index.keys) - len(self._maxima):
            self._maxima = np.append(self._maxima, np.full(count, -1.0))

    def add_batches(self, observations: Sequence[Observation]) -> None:
        self._extend_maxima()
        ids = np.concatenate([one.metrics.ids for one in observations])
        np.maximum.at(self._maxima, ids, np.concatenate([one.metrics.numbers[0] for one in observations]))

    def measure_novelties(self, metrics: BatchMetrics) -> Novelties:
        self._extend_maxima()
        ids, (values, errors, _) = metrics.ids, metrics.numbers
        kinds, parents = metrics.index.get_attributes()
        own_kinds, own_parents = kinds[ids], parents[ids]
        features = np.flatnonzero((own_kinds == UNLISTED) & (self._maxima[ids] >= 0))
        features = features[ids[features].argsort()]
        is_label = (own_kinds == SHARE) & (self._maxima[own_parents] >= 0)
        labels = np.flatnonzero(is_label & self._layout.find_unchecked(ids))
        earlier = np.maximum(self._maxima[ids[labels]], self._maxima[own_parents[labels]])
        slots, shares = ids[features].searchsorted(own_parents[labels]), values[labels]
        numbers = np.zeros((3, len(features)))
        # Labels that are certainly new count together, however rare each is.
        new_shares = np.bincount(slots, np.sin(shares) ** 2 * (earlier == 0), len(features))
        numbers[0], numbers[1] = np.arcsin(np.sqrt(np.minimum(new_shares, 1))), errors[features]
        np.maximum.at(numbers[0], slots, shares - earlier)
        np.minimum.at(numbers[1], slots, errors[labels])
        return Novelties(metrics.append_metrics(own_parents[features], numbers), labels, earlier)
