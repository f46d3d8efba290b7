"""A deterministic quantile sketch: bounds on the empirical CDF at some knots, as in Greenwald and Khanna.

Unlike KLL or a t-digest, it knows its error at every point, which the tests of a comparison allow for.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from howfar.tables.profiles.container import encode_payload
from howfar.tables.profiles.segments import Runs, find_runs, repeat_by_segment
from howfar.tables.schema.privacy import is_rare_value

LOWER, ESTIMATE, UPPER = range(3)

_STORED_RANK_ERROR, _MAX_STORED_BYTES = 0.00095, 11_000
MAX_EXACT_KNOT_COUNT = int(1 / _STORED_RANK_ERROR)
"""A sketch of at most this many distinct values is stored with a knot for each."""
# The resolution while a table is being read, or while many sketches are merged.
WORKING_KNOT_COUNT = 2**14
# In a tail, an interval may hold this proportion of the rows beyond it, so that extremes stay resolved.
_TAIL_RATIO = 0.5
_MAGNITUDE_BITS = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """The first and last knot are the minimum and maximum. The others need not be values of the column."""

    kind: ClassVar[str] = "quantiles"

    knots: np.ndarray
    """Increasing float64, int64 or uint64."""
    ranks: np.ndarray
    """int64 of shape (3, 2 * len(knots)): the lower bound, estimate and upper bound of the number of rows
    that are < and <= each knot."""
    is_redacted: bool = False
    """Whether rare values are known to have been replaced already."""

    @classmethod
    def from_values(cls, values: np.ndarray, show_values: bool = False) -> "QuantileSketch":
        """Sketch non-null values, with exact ranks. Unless `show_values`, no knot is a rare value."""
        # Adding zero copies the values, and turns -0.0 into 0.0.
        values = values + 0
        values.sort()
        if len(values) > WORKING_KNOT_COUNT:
            tail = 2 ** np.arange(0, math.log2(len(values) / WORKING_KNOT_COUNT) + 4, 0.25) - 1
            even = np.linspace(0, len(values) - 1, WORKING_KNOT_COUNT)
            knots = np.unique(values[np.concatenate([tail, even, len(values) - 1 - tail]).astype(int)])
            runs = Runs(values.searchsorted(knots), values.searchsorted(knots, "right"), _span_array(knots))
        else:
            runs = find_runs(values, _span_array(values))
        knots, below = (values[runs.starts], runs.starts) if show_values else redact_runs(values, runs)
        ranks = np.empty((3, 2 * len(knots)), np.int64)
        ranks[:, 0::2], ranks[:, 1::2] = below, runs.stops
        return cls(knots, ranks, not show_values)

    @property
    def row_count(self) -> int:
        return int(self.ranks[ESTIMATE, -1]) if len(self.knots) else 0

    @property
    def point_counts(self) -> np.ndarray:
        """A lower bound on the number of rows that equal each knot."""
        return self.ranks[LOWER, 1::2] - self.ranks[LOWER, 0::2]

    @property
    def rank_error(self) -> float:
        """A bound on the error of the estimated CDF at any point."""
        gaps = self.ranks[UPPER, 2::2] - self.ranks[LOWER, 1:-1:2]
        return float(gaps.max(initial=0) / max(self.row_count, 1))

    def compute_ranks(self, points: np.ndarray) -> np.ndarray:
        """Return the equivalent of `ranks` at increasing `points`, interpolating between knots."""
        if not len(self.knots):
            return np.zeros((3, 2 * len(points)), np.int64)
        indices = self.knots.searchsorted(points)
        previous, following = np.maximum(indices - 1, 0), np.minimum(indices, len(self.knots) - 1)
        padded = np.pad(self.ranks, ((0, 0), (1, 1)), constant_values=(0, self.row_count))
        padded[:, 0] = 0
        start, stop = padded[:, 2 * indices], padded[:, 2 * indices + 1]
        with np.errstate(all="ignore"):
            offsets = _subtract_values(points, self.knots[previous])
            fractions = np.nan_to_num(offsets / _subtract_values(self.knots[following], self.knots[previous]))
        increments = (stop[ESTIMATE] - start[ESTIMATE]) * fractions.clip(0, 1)
        between = np.array([start[LOWER], start[ESTIMATE] + increments.round().astype(np.int64), stop[UPPER]])
        is_knot = self.knots[following] == points
        ranks = np.empty((3, 2 * len(points)), np.int64)
        ranks[:, 0::2] = np.where(is_knot, self.ranks[:, 2 * following], between)
        ranks[:, 1::2] = np.where(is_knot, self.ranks[:, 2 * following + 1], between)
        return ranks

    def replace_knots(self, knots: np.ndarray) -> "QuantileSketch":
        """Return the sketch after a non-decreasing function has mapped its knots to `knots`."""
        distinct, firsts = np.unique(knots, return_index=True)
        lasts = knots.searchsorted(distinct, "right") - 1
        return QuantileSketch(distinct, self.ranks[:, np.column_stack([2 * firsts, 2 * lasts + 1]).ravel()])

    @classmethod
    def merge_sketches(cls, sketches: Sequence["QuantileSketch"]) -> "QuantileSketch":
        """Merge at the working resolution. The result does not depend on the order of `sketches`."""
        sketches = convert_to_common_dtype([one for one in sketches if len(one.knots)] or sketches[:1])
        knots, codes = np.unique(np.concatenate([one.knots for one in sketches]), return_inverse=True)
        if len(knots) > 4 * WORKING_KNOT_COUNT:
            # Evaluating every sketch at every knot would take quadratic time.
            counts = np.concatenate([np.diff(one.ranks[LOWER, 1::2], prepend=0) for one in sketches])
            cumulative = np.bincount(codes, counts).cumsum()
            even = cumulative.searchsorted(np.linspace(0, cumulative[-1], WORKING_KNOT_COUNT))
            tail = np.geomspace(1, len(knots) / 8, 256).astype(int) - 1
            knots = knots[np.unique(np.concatenate([even, tail, len(knots) - 1 - tail]))]
        merged = cls(knots, functools.reduce(np.add, (one.compute_ranks(knots) for one in sketches)))
        pruned, rank_error = merged, merged.rank_error
        while len(pruned.knots) > 2 * WORKING_KNOT_COUNT:
            pruned = merged._prune_knots(rank_error)
            rank_error += 0.05 * rank_error + 0.25 / WORKING_KNOT_COUNT
        return pruned

    def compact_sketch(self, show_values: bool = False) -> "QuantileSketch":
        """Return the sketch that a profile stores."""
        sketch = self
        if not (show_values or self.is_redacted):
            # Rare values remain from the extremes of merged parts, and from parts with few distinct values.
            rare = _find_rare_knots(self.point_counts, _span_array(self.knots))
            rare = rare[self.point_counts[rare] > 0]
            knots = self.knots.copy()
            knots[rare] = _find_cut_points(knots[rare], knots[rare + 1])
            if (knots != self.knots).any():
                sketch = QuantileSketch(knots, self.compute_ranks(knots))
        is_exact = np.array_equal(sketch.ranks[LOWER], sketch.ranks[UPPER])
        if is_exact and len(sketch.knots) <= MAX_EXACT_KNOT_COUNT:
            return sketch
        rank_error = _STORED_RANK_ERROR
        while True:
            pruned = sketch._prune_knots(rank_error)
            if is_exact or len(encode_payload(pruned.serialize_sketch())) <= _MAX_STORED_BYTES:
                return pruned
            rank_error *= 1.1

    def _prune_knots(self, rank_error: float) -> "QuantileSketch":
        """Keep the fewest knots that leave at most `rank_error` of the rows unresolved between neighbors."""
        lower, upper = self.ranks[LOWER, 1::2], self.ranks[UPPER, 0::2]
        tail_ratio = _TAIL_RATIO * max(rank_error / _STORED_RANK_ERROR, 1) ** 2
        allowances = np.minimum(lower, self.row_count - lower) * tail_ratio
        limits = lower + np.minimum(allowances, rank_error * self.row_count).astype(np.int64)
        successors = np.maximum(upper.searchsorted(limits, "right") - 1, np.arange(1, len(lower) + 1))
        indices, last, successors = [0], len(lower) - 1, successors.tolist()
        while indices[-1] < last:
            indices.append(successors[indices[-1]])
        ranks = self.ranks.reshape(3, -1, 2)[:, indices].reshape(3, -1)
        return QuantileSketch(self.knots[indices], ranks)

    def serialize_sketch(self) -> dict[str, Any]:
        """Return the stored fields. Differences compress far better than the values."""
        lower, estimate, upper = self.ranks
        return {
            "dtype": self.knots.dtype.name,
            "knots": np.diff(self.knots.view(np.int64), prepend=0),
            "counts": np.diff(lower, prepend=0).reshape(-1, 2).T,
            "estimates": _split_offsets(estimate - lower),
            "upper_bounds": _split_offsets(upper - lower),
        }

    @classmethod
    def deserialize_sketch(cls, fields: dict[str, Any]) -> "QuantileSketch":
        dtype = {"float64": np.float64, "int64": np.int64, "uint64": np.uint64}[fields["dtype"]]
        knots, lower = fields["knots"].cumsum().view(dtype), fields["counts"].T.ravel().cumsum()
        offsets = [fields[name].cumsum(axis=0).T.ravel() for name in ("estimates", "upper_bounds")]
        ranks = np.array([lower, lower + offsets[0], lower + offsets[1]])
        is_ordered = (knots[1:] > knots[:-1]).all() and (np.diff(ranks) >= 0).all()
        if not is_ordered or ranks.shape[1] != 2 * len(knots):
            raise ValueError("the knots and ranks of a quantile sketch are inconsistent")
        return cls(knots, ranks)


def convert_to_common_dtype(sketches: Sequence[QuantileSketch]) -> Sequence[QuantileSketch]:
    """Convert all knots to float64, unless they have one dtype."""
    if len({sketch.knots.dtype for sketch in sketches}) == 1:
        return sketches
    return [sketch.replace_knots(sketch.knots.astype(float)) for sketch in sketches]


def _split_offsets(offsets: np.ndarray) -> np.ndarray:
    return np.diff(offsets.reshape(-1, 2).T, axis=0, prepend=0)


def _subtract_values(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """Return a multiple of the difference that does not overflow."""
    if larger.dtype.kind == "f":
        return larger / 2 - smaller / 2
    return (larger - smaller).view(np.uint64).astype(float)


def _span_array(values: np.ndarray) -> np.ndarray:
    """Return the offsets that make `values` one segment."""
    return np.array([0, len(values)])


def redact_runs(values: np.ndarray, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Return a knot for each run of the sorted `values`, and the index of the first value >= that knot.

    The knot of a rare value is a cut point between it and the next value.
    """
    knots, below = values[runs.starts], runs.starts
    if len(rare := _find_rare_knots(runs.stops - runs.starts, runs.offsets)):
        rare_values, stops, below = knots[rare], runs.stops[rare], below.copy()
        knots[rare] = cuts = _find_cut_points(rare_values, values[stops])
        below[rare] = np.where(cuts == rare_values, below[rare], stops)
    return knots, below


def _find_rare_knots(point_counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the indices of the knots that a report would not quote. It does quote the extremes."""
    is_rare = is_rare_value(point_counts, repeat_by_segment(np.diff(offsets), offsets))
    if len(is_rare):
        is_rare[offsets[:-1]] = is_rare[offsets[1:] - 1] = False
    return np.flatnonzero(is_rare)


def _find_cut_points(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the number with the fewest significant bits in each open interval, or `low` if it is empty."""

    def flip_negatives(keys: np.ndarray) -> np.ndarray:
        # This maps float64 bits to int64 keys in the same order, and back.
        return keys ^ ((keys >> 63) & _MAGNITUDE_BITS) if low.dtype.kind == "f" else keys

    first, last = flip_negatives(low.view(np.int64)), flip_negatives(high.view(np.int64)) - 1
    differing_bits = (first ^ last).view(np.uint64)
    for shift in 1, 2, 4, 8, 16, 32:
        differing_bits |= differing_bits >> np.uint64(shift)
    keys = last & ~(differing_bits >> np.uint64(1)).view(np.int64)
    if low.dtype.kind != "f":
        return keys.view(low.dtype)
    # The key of a short negative float ends in ones. Subtracting 1 from the key stays in the interval.
    cuts = flip_negatives(keys - ((keys < 0) & (keys - 1 > first))).view(np.float64)
    return cuts + 0
