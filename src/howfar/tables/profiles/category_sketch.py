"""Counts of the frequent categories, with bounds on the counts that were left out."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import polars as pl

from howfar.tables.profiles.segments import find_count_thresholds
from howfar.tables.schema.privacy import find_identifying_values, is_rare_value

_MAX_WORKING_LABEL_COUNT, _MAX_STORED_LABEL_COUNT = 50_000, 5000


@dataclass(frozen=True, eq=False)
class CategorySketch:
    kind: ClassVar[str] = "categories"

    counts: dict[str, int]
    """A lower bound on the count of each listed label."""
    total: int
    """The number of values, listed or not."""
    distinct_count: int
    """A lower bound on the number of distinct labels."""
    is_vocabulary: bool = False
    """Whether the labels are the words of free text, of which a rare one is always identifying."""
    unlisted_bound: int = 0
    """An upper bound on the count of any unlisted label, except an email address."""
    errors: dict[str, int] = field(default_factory=dict)
    """How far a listed count may be too low, since some merged parts did not list the label."""

    @classmethod
    def from_counts(cls, frame: pl.DataFrame, is_vocabulary: bool = False) -> "CategorySketch":
        """Sketch a frame of distinct labels and their `count`."""
        total, distinct_count, bound = int(frame["count"].sum()), frame.height, 0
        if distinct_count > _MAX_WORKING_LABEL_COUNT:
            bound = _find_count_threshold(frame["count"].to_numpy(), _MAX_WORKING_LABEL_COUNT)
            frame = frame.filter(frame["count"] > bound)
        counts = dict(zip(frame.to_series(0).to_list(), frame["count"].to_list(), strict=True))
        return cls(counts, total, distinct_count, is_vocabulary, bound)

    @classmethod
    def merge_sketches(cls, sketches: Sequence["CategorySketch"]) -> "CategorySketch":
        counts, errors = Counter[str](), Counter[str]()
        bound = sum(sketch.unlisted_bound for sketch in sketches)
        for sketch in sketches:
            counts.update(sketch.counts)
            errors.update(sketch.errors)
            if sketch.unlisted_bound:
                errors.subtract(dict.fromkeys(sketch.counts, sketch.unlisted_bound))
        merged = cls(
            dict(counts),
            sum(sketch.total for sketch in sketches),
            max(len(counts), *(sketch.distinct_count for sketch in sketches)),
            any(sketch.is_vocabulary for sketch in sketches),
            bound,
            {label: bound + errors[label] for label in counts if bound + errors[label]},
        )
        if len(counts) <= _MAX_WORKING_LABEL_COUNT:
            return merged
        values = np.array(list(counts.values()))
        return merged._drop_labels(values <= _find_count_threshold(values, _MAX_WORKING_LABEL_COUNT))

    def compact_sketch(self, show_values: bool = False) -> "CategorySketch":
        """Return the sketch that a profile stores. Unless `show_values`, it has no identifying label."""
        counts = np.array(list(self.counts.values()), np.int64)
        is_dropped = counts <= _find_count_threshold(counts, _MAX_STORED_LABEL_COUNT)
        if not show_values:
            is_dropped |= is_rare_value(counts, np.inf if self.is_vocabulary else self.distinct_count)
        sketch = self._drop_labels(is_dropped)
        # No profile lists an address, so addresses need no bound, and every comparison pools them.
        for label in itertools.compress(labels := list(sketch.counts), find_addresses(labels)):
            del sketch.counts[label]
            sketch.errors.pop(label, None)
        return sketch

    def _drop_labels(self, is_dropped: np.ndarray) -> "CategorySketch":
        """Return a copy without the masked labels, in order of decreasing count and then of label."""
        kept, bound = [], self.unlisted_bound
        for (label, count), is_unlisted in zip(self.counts.items(), is_dropped.tolist(), strict=True):
            if is_unlisted:
                bound = max(bound, count + self.errors.get(label, 0))
            else:
                kept.append((-count, label))
        counts = {label: -count for count, label in sorted(kept)}
        errors = {label: error for label, error in self.errors.items() if label in counts}
        return CategorySketch(counts, self.total, self.distinct_count, self.is_vocabulary, bound, errors)

    def serialize_sketch(self) -> dict[str, Any]:
        return {
            "labels": list(self.counts),
            "counts": np.array(list(self.counts.values()), np.int64),
            "errors": np.array([self.errors.get(label, 0) for label in self.counts], np.int64),
            "total": self.total,
            "distinct_count": self.distinct_count,
            "is_vocabulary": self.is_vocabulary,
            "unlisted_bound": self.unlisted_bound,
        }

    @classmethod
    def deserialize_sketch(cls, fields: dict[str, Any]) -> "CategorySketch":
        counts, errors = (
            dict(zip(map(str, fields["labels"]), fields[name].tolist(), strict=True))
            for name in ("counts", "errors")
        )
        if (fields["counts"] <= 0).any() or sum(counts.values()) > fields["total"]:
            raise ValueError("the counts of a category sketch are inconsistent")
        return cls(
            counts,
            int(fields["total"]),
            int(fields["distinct_count"]),
            bool(fields["is_vocabulary"]),
            int(fields["unlisted_bound"]),
            {label: error for label, error in errors.items() if error},
        )


def find_addresses(labels: Sequence[str]) -> np.ndarray:
    """Return a mask of the `labels` that hold an email address."""
    is_address = np.array(["@" in label for label in labels], bool)
    if candidates := list(itertools.compress(labels, is_address)):
        is_address[is_address.copy()] = find_identifying_values(candidates, np.zeros(len(candidates)), 0)
    return is_address


def _find_count_threshold(counts: np.ndarray, max_label_count: int) -> int:
    return int(find_count_thresholds(counts, np.array([0, len(counts)]), max_label_count)[0])
