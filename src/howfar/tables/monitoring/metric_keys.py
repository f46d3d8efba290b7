"""The names of metrics, their numbering, and the metrics of one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from howfar.tables.monitoring.stacks import ColumnEntry
from howfar.tables.profiles.features import TIME_OF_DAY
from howfar.tables.profiles.table_profile import DUPLICATES, UNPARSABLE


class MetricKey(NamedTuple):
    column: str
    """Empty for the whole table."""
    statistic: str
    feature: str = "values"
    label: str = ""
    """For the statistic "share", the category or value."""

    def __str__(self) -> str:
        # Only a label can contain a tab.
        return "\t".join(self)

    @classmethod
    def parse_text(cls, text: str) -> "MetricKey":
        return cls(*text.split("\t", 3))


SHARE, UNLISTED, NOVELTY, CLOCK, MINIMUM, MAXIMUM, MISSING, NULL_EXCESS, DEFECT, SPREAD, OTHER = range(11)
"""The kinds of metric that the baseline treats differently."""

_KINDS = {
    "share": SHARE,
    "unlisted": UNLISTED,
    "novelty": NOVELTY,
    "minimum": MINIMUM,
    **dict.fromkeys(("maximum", "at minimum", "at maximum", "mode"), MAXIMUM),
    **dict.fromkeys((UNPARSABLE, DUPLICATES), DEFECT),
    "missing": MISSING,
    "spread": SPREAD,
}
_PARENT_STATISTICS = {SHARE: "unlisted", UNLISTED: "novelty"}


class MetricIndex:
    """Numbers the metric keys of all batches, so that the baseline is assembled by array operations."""

    def __init__(self) -> None:
        self.keys: list[MetricKey] = []
        self._ids: dict[str, int] = {}
        self._attributes: list[tuple[int, int]] = []
        self._array = np.empty((2, 0), int)

    def encode_keys(self, texts: Sequence[str]) -> np.ndarray:
        for text in set(texts).difference(self._ids):
            self._add_key(text)
        return np.fromiter(map(self._ids.__getitem__, texts), int, len(texts))

    def _add_key(self, text: str) -> int:
        if text not in self._ids:
            key = MetricKey.parse_text(text)
            kind = CLOCK if key.feature == TIME_OF_DAY else _KINDS.get(key.statistic, OTHER)
            statistic = _PARENT_STATISTICS.get(kind)
            parent = self._add_key(str(MetricKey(key.column, statistic, key.feature))) if statistic else 0
            self._ids[text] = len(self.keys)
            self.keys.append(key)
            self._attributes.append((kind, parent))
        return self._ids[text]

    def get_attributes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the kind and the parent of each metric.

        The parent of a share is the metric "unlisted" of its feature, and the parent of that is "novelty".
        """
        if (count := self._array.shape[1]) < len(self.keys):
            self._array = np.hstack([self._array, np.array(self._attributes[count:]).T])
        return self._array[0], self._array[1]


@dataclass(frozen=True, eq=False)
class BatchMetrics:
    index: MetricIndex
    ids: np.ndarray
    numbers: np.ndarray
    """Of shape (3, metric):

    - The value: the logarithm of a size, the arcsine of the root of a proportion, or a value of the column.
    - The smallest deviation that is one standard error: that of sampling, or the values' resolution.
    - For a quantile or an extreme, the width beyond which deviations grow logarithmically; otherwise 0.
    """
    schema: dict[str, ColumnEntry]

    @property
    def keys(self) -> list[MetricKey]:
        return list(map(self.index.keys.__getitem__, self.ids.tolist()))

    def append_metrics(self, ids: np.ndarray, numbers: np.ndarray) -> "BatchMetrics":
        return replace(
            self, ids=np.concatenate([self.ids, ids]), numbers=np.concatenate([self.numbers, numbers], axis=1)
        )
