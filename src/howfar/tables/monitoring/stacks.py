"""The sketches of many batches in shared arrays, so that each metric is computed for all of them at once.

Each stack has one segment per entry of `batches`, the indices of the batches that have the feature.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.duplicate_sketch import DuplicateSketch
from howfar.tables.profiles.quantile_sketch import ESTIMATE, QuantileSketch
from howfar.tables.profiles.segments import compute_offsets, repeat_by_segment
from howfar.tables.profiles.table_profile import DUPLICATES, UNPARSABLE, ColumnProfile, TableProfile

MAX_MAGNITUDE = 1e150
"""Values are clipped to this, so that their squares are finite."""

ColumnEntry = list[str | None]
"""A column's type, its kind of values and its unit."""


@dataclass(frozen=True, eq=False)
class QuantileStack:
    batches: np.ndarray
    offsets: np.ndarray
    knots: np.ndarray
    below: np.ndarray
    through: np.ndarray
    """The estimated numbers of rows < and <= each knot, plus the rows of all earlier segments."""
    point_counts: np.ndarray
    unresolved_counts: np.ndarray
    """For each batch, a bound on the number of rows between two knots."""

    @classmethod
    def from_sketches(cls, batches: np.ndarray, sketches: Sequence[QuantileSketch]) -> "QuantileStack":
        """Stack non-empty sketches with one dtype."""
        offsets = compute_offsets([len(sketch.knots) for sketch in sketches])
        row_offsets = compute_offsets([sketch.row_count for sketch in sketches])
        ranks = np.concatenate([sketch.ranks[ESTIMATE] for sketch in sketches]).reshape(-1, 2).T
        below, through = np.ascontiguousarray(ranks + repeat_by_segment(row_offsets[:-1], offsets))
        return cls(
            batches,
            offsets,
            np.concatenate([sketch.knots for sketch in sketches]),
            below,
            through,
            np.concatenate([sketch.point_counts for sketch in sketches]),
            np.array([round(sketch.rank_error * sketch.row_count) for sketch in sketches]),
        )

    @functools.cached_property
    def row_counts(self) -> np.ndarray:
        return self.through[self.offsets[1:] - 1] - self.below[self.offsets[:-1]]

    @functools.cached_property
    def finite_knots(self) -> np.ndarray:
        """The knots as floats. An infinite one counts as the finite extreme of its batch."""
        knots = self.knots.astype(float)
        firsts, lasts = self.offsets[:-1], self.offsets[1:] - 1
        for segment in np.flatnonzero(np.isinf(knots[firsts]) | np.isinf(knots[lasts])):
            own = knots[firsts[segment] : lasts[segment] + 1]
            finite = own[np.isfinite(own)]
            own[:] = own.clip(finite[0], finite[-1]) if len(finite) else 0
        return knots.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=knots)

    def remove_knots(self, is_selected: np.ndarray, indices: np.ndarray) -> "QuantileStack":
        """Return the batches with `is_selected`, without the rows at one knot of each, given by `indices`."""
        is_kept, removed_counts = repeat_by_segment(is_selected, self.offsets), np.zeros_like(self.through)
        is_kept[indices], removed_counts[indices] = False, self.point_counts[indices]
        kept = np.flatnonzero(is_kept)
        shifts = removed_counts.cumsum()[kept]
        return QuantileStack(
            self.batches[is_selected],
            compute_offsets(np.diff(self.offsets)[is_selected] - 1),
            self.knots[kept],
            self.below[kept] - shifts,
            self.through[kept] - shifts,
            self.point_counts[kept],
            self.unresolved_counts[is_selected],
        )

    def locate_quantiles(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return quantiles of shape (batch, probability), and the index of the first knot >= each."""
        ranks = (probabilities * (self.row_counts[:, None] - 1)).round().astype(np.int64)
        ranks += self.below[self.offsets[:-1], None]
        indices = self.through.searchsorted(ranks, "right")
        start, stop = self.through[indices - 1], self.below[indices]
        high, low = self.finite_knots[indices], self.finite_knots[indices - 1]
        # Rank r + 0.5 is the middle of a row, so it never falls on a jump of the CDF.
        between = low + (high - low) / np.maximum(stop - start, 1) * (ranks - start + 0.5)
        return np.where(ranks >= stop, high, between), indices


class CategoryStack(NamedTuple):
    batches: np.ndarray
    offsets: np.ndarray
    labels: Sequence[str]
    codes: np.ndarray
    """Indices into `labels`."""
    counts: np.ndarray
    totals: np.ndarray
    distinct_counts: np.ndarray
    unlisted_bounds: np.ndarray
    is_vocabulary: bool = False

    @classmethod
    def from_sketches(cls, batches: np.ndarray, sketches: Sequence[CategorySketch]) -> "CategoryStack":
        codes: dict[str, int] = {}
        entries = [codes.setdefault(label, len(codes)) for sketch in sketches for label in sketch.counts]
        return cls(
            batches,
            compute_offsets([len(sketch.counts) for sketch in sketches]),
            list(codes),
            np.array(entries, int),
            np.array([count for sketch in sketches for count in sketch.counts.values()], np.int64),
            np.array([sketch.total for sketch in sketches]),
            np.array([sketch.distinct_count for sketch in sketches]),
            np.array([sketch.unlisted_bound for sketch in sketches]),
            sketches[0].is_vocabulary,
        )


class DuplicateStack(NamedTuple):
    batches: np.ndarray
    repeat_counts: np.ndarray
    totals: np.ndarray

    @classmethod
    def from_sketches(cls, batches: np.ndarray, sketches: Sequence[DuplicateSketch]) -> "DuplicateStack":
        return cls(batches, *np.array([(one.repeat_count, one.row_counts.sum()) for one in sketches]).T)


Stack = QuantileStack | CategoryStack | DuplicateStack


class ColumnStack(NamedTuple):
    """One column in the batches in which it has one type. The lists and arrays follow `batches`."""

    name: str
    type: str
    batches: np.ndarray
    entries: list[ColumnEntry]
    null_counts: np.ndarray
    unparsable_counts: np.ndarray
    features: list[tuple[str, Stack]]
    """A feature has several stacks if its kind of sketch differs between batches."""

    @classmethod
    def from_profiles(cls, batches: np.ndarray, columns: Sequence[ColumnProfile]) -> "ColumnStack":
        return cls(
            columns[0].name,
            columns[0].type,
            batches,
            [[column.type, column.value_kind, column.unit] for column in columns],
            np.array([column.null_count for column in columns]),
            np.array([getattr(column.sketches.get(UNPARSABLE), "total", 0) for column in columns]),
            _stack_features(batches, [column.sketches for column in columns]),
        )

    def list_quantile_stacks(self, feature: str) -> list[QuantileStack]:
        return [one for name, one in self.features if name == feature and isinstance(one, QuantileStack)]


class TableStack(NamedTuple):
    row_counts: np.ndarray
    column_names: list[list[str]]
    """For each batch, in its order."""
    columns: list[ColumnStack]
    features: list[tuple[str, Stack]]
    """Those of whole rows."""


def stack_profiles(profiles: Sequence[TableProfile]) -> TableStack:
    groups: dict[tuple[str, str], dict[int, ColumnProfile]] = defaultdict(dict)
    for batch, profile in enumerate(profiles):
        for column in profile.columns:
            groups[column.name, column.type][batch] = column
    return TableStack(
        np.array([profile.row_count for profile in profiles]),
        [[column.name for column in profile.columns] for profile in profiles],
        [ColumnStack.from_profiles(np.array(list(one)), list(one.values())) for one in groups.values()],
        _stack_features(
            np.arange(len(profiles)), [{DUPLICATES: one.sketches.get(DUPLICATES)} for one in profiles]
        ),
    )


def _stack_features(batches: np.ndarray, sketches: Sequence[Mapping[str, Any]]) -> list[tuple[str, Stack]]:
    """Stack the sketches of each feature, except those that count nothing."""
    groups: dict[tuple[str, Any, Any], dict[int, Any]] = defaultdict(dict)
    for batch, own in zip(batches.tolist(), sketches, strict=True):
        for feature, sketch in own.items():
            if isinstance(sketch, QuantileSketch) and sketch.row_count:
                groups[feature, QuantileStack, sketch.knots.dtype][batch] = sketch
            elif isinstance(sketch, CategorySketch) and sketch.total and feature != UNPARSABLE:
                groups[feature, CategoryStack, None][batch] = sketch
            elif isinstance(sketch, DuplicateSketch) and sketch.row_counts.any() and not sketch.is_merged:
                groups[feature, DuplicateStack, None][batch] = sketch
    return [
        (feature, stack_class.from_sketches(np.array(list(group)), list(group.values())))
        for (feature, stack_class, _), group in groups.items()
    ]
