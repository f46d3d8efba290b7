"""A beam search for the segment of binned rows whose proportion differs most between two tables."""

import itertools
import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from howfar.runtime.threads import map_threads
from howfar.tables.comparison.multivariate.binned_features import BinnedFeature
from howfar.tables.comparison.multivariate.kernels.segments import (
    BIN_COUNT,
    compute_split_gain,
    count_rows_by_bin,
    find_best_bin_ranges,
    list_bin_ranges,
)

_MAX_CONDITION_COUNT = 3
_MAX_FEATURE_COUNT = 32
_MAX_INITIAL_CATEGORY_COUNT = 12
_BEAM_WIDTH = 12
_REFINED_SEGMENT_COUNT = 4
# Each additional condition must add this proportion of the gain, beyond the gain expected from noise.
_CONDITION_PENALTY = 0.05


class BinRange(NamedTuple):
    """The bins from `first` to `last` inclusive of one feature or, if `is_negated`, their complement."""

    feature_index: int
    first: int
    last: int
    is_negated: bool = False


Segment = tuple[BinRange, ...]
"""A conjunction of bin ranges."""


class SegmentSearch:
    """Finds segments by sequential covering: each among the rows that earlier segments do not cover."""

    def __init__(
        self,
        features: list[BinnedFeature],
        is_b: np.ndarray,
        row_indices: np.ndarray,
        priority_columns: Collection[str],
    ):
        self.is_b = is_b[row_indices]
        self._is_uncovered = np.ones(len(row_indices), dtype=bool)
        counts = np.arange(len(row_indices) + 1)
        self._x_log_x = counts * np.log(np.maximum(counts, 1))
        self._sizes = self._count_rows(self._is_uncovered)
        self._set_features(features, row_indices)
        if len(features) > _MAX_FEATURE_COUNT:
            has_priority = np.array([binned.feature.column in priority_columns for binned in features])
            best_indices = np.lexsort((self._find_best_ranges(())[0], has_priority))[-_MAX_FEATURE_COUNT:]
            self._set_features([features[index] for index in sorted(best_indices)], row_indices)
        self._extension_cache: dict[Segment, Segment] = {}
        self._noise_gain = math.log(64 * len(features))
        self._beam: list[Segment] = [(bin_range,) for bin_range in self._generate_coarse_ranges()]

    def find_next_segment(self) -> Segment:
        """Return the best segment among the uncovered rows, or () if none has a positive score."""
        if not all(self._sizes):
            return ()
        gains, ranges = self._find_best_ranges(())
        singles = self._rank_segments(
            (_get_range(ranges, index),) for index in np.argsort(-gains)[:_BEAM_WIDTH]
        )
        parents = [*singles, *self._beam]
        parent_by_pair = dict(zip(map_threads(self._extend_segment, parents), parents, strict=True))
        pairs = self._rank_segments(parent_by_pair)
        self._beam = [parent_by_pair[pair] for pair in pairs[:_BEAM_WIDTH]]
        refined = map_threads(self._refine_segment, [singles[0], *pairs[:_REFINED_SEGMENT_COUNT]])
        best = self._rank_segments(refined)[0]
        return best if self._score_segment(best) > 0 else ()

    def remove_rows(self, is_covered: np.ndarray) -> None:
        self._is_uncovered &= ~is_covered
        self._extension_cache.clear()
        self._sizes = self._count_rows(self._is_uncovered)

    def compute_gain(self, count_a: Any, count_b: Any) -> Any:
        """Return the log-likelihood gain of a segment with these counts of uncovered rows."""
        return compute_split_gain(count_a, count_b, *self._sizes, self._x_log_x)

    def compute_mask(self, segment: Segment) -> np.ndarray:
        """Return the Boolean mask of the uncovered rows in `segment`."""
        mask = self._is_uncovered
        for feature_index, first, last, is_negated in segment:
            codes = self._codes_by_feature[feature_index]
            # The subtraction wraps around, so one comparison tests both bounds.
            offsets = codes - np.uint8(first)
            mask = mask & (offsets > last - first if is_negated else offsets <= last - first)
        return mask

    def _set_features(self, features: list[BinnedFeature], row_indices: np.ndarray) -> None:
        self.features = features
        self._codes_by_feature = np.array([binned.codes[row_indices] for binned in features])
        self._codes_by_row = np.ascontiguousarray(self._codes_by_feature.T)
        shapes = [(binned.bin_count, binned.feature.is_ordered) for binned in features]
        # Features of one shape share their ranges.
        by_shape = {shape: list_bin_ranges(*shape) for shape in shapes}
        self._ranges, self._adjustments = map(np.hstack, zip(*by_shape.values(), strict=True))
        offsets = itertools.accumulate((ranges.shape[1] for ranges, _ in by_shape.values()), initial=0)
        spans = dict(zip(by_shape, itertools.pairwise(offsets), strict=True))
        self._spans = np.array([spans[shape] for shape in shapes])

    def _count_rows(self, mask: np.ndarray) -> tuple[int, int]:
        count_b = int(np.count_nonzero(mask & self.is_b))
        return int(np.count_nonzero(mask)) - count_b, count_b

    def _generate_coarse_ranges(self) -> Iterable[BinRange]:
        """Yield frequent categories and quartile ranges, which seed segments that have no marginal effect."""
        for index, binned in enumerate(self.features):
            bin_count = binned.bin_count
            if binned.feature.is_ordered and bin_count > 4:
                yield from (
                    BinRange(index, bin_count * i // 4 + 1, bin_count * (i + 1) // 4) for i in range(4)
                )
            else:
                codes = range(1, min(bin_count, _MAX_INITIAL_CATEGORY_COUNT) + 1)
                yield from (BinRange(index, code, code) for code in codes)

    def _find_best_ranges(self, segment: Segment) -> tuple[np.ndarray, np.ndarray]:
        """Return the gains (features,) and ranges (features, 3) of the best extension by each feature."""
        feature_count = len(self.features)
        counts = np.zeros((feature_count, 2, BIN_COUNT), np.int64)
        rows = np.flatnonzero(self.compute_mask(segment))
        count_rows_by_bin(self._codes_by_row, self.is_b.view(np.uint8), rows, counts.ravel())
        cumulative_counts = np.zeros((feature_count, 2, BIN_COUNT + 1), np.int64)
        counts.cumsum(axis=2, out=cumulative_counts[..., 1:])
        gains, range_indices = np.empty(feature_count), np.empty(feature_count, np.int64)
        candidates = self._ranges, self._adjustments, self._spans
        find_best_bin_ranges(
            cumulative_counts, *candidates, *self._sizes, self._x_log_x, gains, range_indices
        )
        return gains, self._ranges.T[range_indices]

    def _extend_segment(self, segment: Segment) -> Segment:
        if segment not in self._extension_cache:
            gains, ranges = self._find_best_ranges(segment)
            gains[[bin_range.feature_index for bin_range in segment]] = 0
            added = [_get_range(ranges, gains.argmax())] if gains.any() else []
            self._extension_cache[segment] = tuple(sorted([*segment, *added]))
        return self._extension_cache[segment]

    def _score_segment(self, segment: Segment) -> float:
        """Return the gain minus a penalty for each condition after the first."""
        gain = self.compute_gain(*self._count_rows(self.compute_mask(segment)))
        extra_count = len(segment) - 1
        return gain * (1 - _CONDITION_PENALTY * extra_count) - self._noise_gain * extra_count

    def _rank_segments(self, segments: Iterable[Segment]) -> list[Segment]:
        return sorted(dict.fromkeys(segments), key=self._score_segment, reverse=True)

    def _refine_segment(self, segment: Segment) -> Segment:
        """Drop, replace or add one condition at a time until the score reaches a local maximum."""
        while True:
            reduced = [tuple(kept for kept in segment if kept != dropped) for dropped in segment]
            bases = [base for base in [*reduced, segment] if len(base) < _MAX_CONDITION_COUNT]
            best = self._rank_segments(filter(None, [segment, *reduced, *map(self._extend_segment, bases)]))[
                0
            ]
            if best == segment:
                return segment
            segment = best


def _get_range(ranges: np.ndarray, feature_index: np.intp) -> BinRange:
    first, last, is_negated = ranges[feature_index].tolist()
    return BinRange(int(feature_index), first, last, bool(is_negated))
