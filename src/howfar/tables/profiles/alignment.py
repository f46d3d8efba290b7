"""Convert the sketches of two profiles to the summaries that the tests of a comparison take.

Wherever a sketch leaves a count uncertain, the tests get the value that is closest to the null hypothesis.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from howfar.inference.contingency.counts import ContingencyTable
from howfar.inference.contingency.distance import DistanceEstimate
from howfar.tables.accumulators.sorted_values import SortedValues
from howfar.tables.accumulators.summaries import CategorySummary, OrderedSummary, SampleSplit
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.quantile_sketch import (
    ESTIMATE,
    LOWER,
    UPPER,
    QuantileSketch,
    convert_to_common_dtype,
)
from howfar.tables.sources.parsing.strings import find_canonical_labels

UNLISTED_LABEL = "(rare values)"
# Under the null hypothesis, a label with this many times the unlisted bound is listed almost surely.
_LISTING_MARGIN = 4
# Floats are matched at float32 precision if their magnitude is at most this multiple of their spread.
_MAX_FLOAT32_MAGNITUDE_RATIO = 1e3


@dataclass(frozen=True)
class SketchedSummary(OrderedSummary):
    """`samples` are the estimates, for display. The tests use `closest`."""

    closest: OrderedSummary

    def compute_p_value(self, split: SampleSplit) -> float | None:
        return self.closest.compute_p_value(split)

    def compute_distance(self, split: SampleSplit, other_bins: ContingencyTable) -> DistanceEstimate | None:
        return self.closest.compute_distance(split, other_bins)


class _SketchedCategories(CategorySummary):
    """The unlisted rows are tested as a category, but histograms and lists of levels omit them."""

    def drop_redacted(self, indices: np.ndarray) -> np.ndarray:
        return super().drop_redacted(indices[(self.labels != UNLISTED_LABEL).to_numpy()[indices]])


def align_quantiles(sketches: Sequence[QuantileSketch]) -> OrderedSummary:
    """Put two sketches on the union of their knots, with one more value inside each interval."""
    a, b = _match_precision(convert_to_common_dtype(sketches))
    knots = np.union1d(a.knots, b.knots)
    values = knots.repeat(2)[:-1]
    if knots.dtype.kind == "f":
        values[1::2] = np.where(np.isinf(knots[:-1]), knots[1:], _compute_midpoints(knots))
    else:
        values[1::2] += ((knots[1:] - knots[:-1]).view(np.uint64) // np.uint64(2)).astype(knots.dtype)
    ranks = np.array([a.compute_ranks(knots), b.compute_ranks(knots)])
    sizes = np.array([[a.row_count], [b.row_count]])
    is_uncertain = a.rank_error or b.rank_error

    def create_summary(cumulative_counts: np.ndarray) -> OrderedSummary:
        samples = []
        for counts, sketch in zip(np.diff(cumulative_counts), (a, b), strict=True):
            distinct, codes = np.unique(values[counts > 0], return_inverse=True)
            errors = (a.rank_error + b.rank_error, _compute_mean_error(sketch))
            samples.append(
                SortedValues(distinct, np.bincount(codes, counts[counts > 0]).astype(float), *errors)
            )
        return OrderedSummary(tuple(samples))

    estimates = create_summary(ranks[:, ESTIMATE])
    if not (is_uncertain and sizes.all()):
        return estimates
    cdfs = ranks / sizes[:, None]
    pooled = ranks[:, ESTIMATE].sum(axis=0) / sizes.sum()
    differences = _compute_taut_string(
        pooled, cdfs[0, LOWER] - cdfs[1, UPPER], cdfs[0, UPPER] - cdfs[1, LOWER]
    )
    closest = (pooled + differences * sizes[::-1] * [[1], [-1]] / sizes.sum()).clip(0, 1) * sizes
    return SketchedSummary(estimates.samples, create_summary(np.maximum.accumulate(closest.round(), axis=1)))


def _compute_midpoints(knots: np.ndarray) -> np.ndarray:
    finite = np.where(np.isinf(knots), 0, knots)
    return np.where(np.isinf(knots[1:]), knots[:-1], finite[:-1] / 2 + finite[1:] / 2)


def _compute_mean_error(sketch: QuantileSketch) -> float:
    """Bound the Wasserstein distance between the sketch's estimate and its rows."""
    gaps = (sketch.ranks[UPPER, 2::2] - sketch.ranks[LOWER, 1:-1:2]) / max(sketch.row_count, 1)
    knots = sketch.knots.astype(float)
    return float(2 * gaps @ np.diff(knots / 2)) if np.isfinite(knots).all() else 0.0


def _match_precision(sketches: Sequence[QuantileSketch]) -> Sequence[QuantileSketch]:
    """Make 0.1 as float32 equal to 0.1 as float64, and 0.1 + 0.2 equal to 0.3."""
    if sketches[0].knots.dtype.kind != "f":
        return sketches
    for sketch in sketches:
        magnitudes = np.abs(sketch.knots[sketch.knots != 0])
        if not sketch.row_count or not ((magnitudes > 1e-30) & (magnitudes < 1e30)).all():
            return sketches
        low, high = sketch.knots[[len(sketch.knots) // 10, -1 - len(sketch.knots) // 10]]
        if max(-low, high) > _MAX_FLOAT32_MAGNITUDE_RATIO * (high - low) > 0:
            return sketches
    return [one.replace_knots(one.knots.astype(np.float32).astype(str).astype(float)) for one in sketches]


def _compute_taut_string(positions: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the shortest path between the bounds that starts and ends at 0.

    Of all such paths it minimizes every convex function of the slopes, so also the chi-square statistic.
    """
    path, segments = np.zeros(len(positions)), [(0, len(positions) - 1)]
    while segments:
        start, stop = segments.pop()
        if stop - start < 2:
            continue
        inner = slice(start + 1, stop)
        fractions = (positions[inner] - positions[start]) / max(positions[stop] - positions[start], 1e-300)
        chord = path[start] + (path[stop] - path[start]) * fractions
        path[inner] = np.minimum(np.maximum(chord, lower[inner]), upper[inner])
        violations = np.abs(path[inner] - chord)
        # The path touches a bound where the chord violates one most.
        if violations[index := int(violations.argmax())] > 1e-12:
            segments += [(start, start + 1 + index), (start + 1 + index, stop)]
    return path


def align_categories(
    sketches: Sequence[CategorySketch], sizes: Sequence[float] | None = None
) -> CategorySummary:
    """Return the counts of the labels that both sketches resolve.

    `sizes` are the numbers of rows if a row has several labels. Otherwise the other rows form one category.
    """
    totals = np.array(sizes or [sketch.total for sketch in sketches], float)
    canonical_labels = find_canonical_labels([sketch.counts for sketch in sketches])
    counts, errors = [Counter[str](), Counter[str]()], [Counter[str](), Counter[str]()]
    for sketch, own_counts, own_errors in zip(sketches, counts, errors, strict=True):
        for label, count in sketch.counts.items():
            own_counts[canonical_labels.get(label, label)] += count
            own_errors[canonical_labels.get(label, label)] += sketch.errors.get(label, 0)
    labels = np.array(sorted(counts[0] | counts[1]), object)
    bounds = np.array([sketch.unlisted_bound for sketch in sketches])
    lower = np.array([[own[label] for label in labels] for own in counts], float)
    upper = lower + [
        [own.get(label, bound) for label in labels] for own, bound in zip(errors, bounds, strict=True)
    ]
    scales = totals.clip(1)[:, None]
    # The point of each interval of proportions that is nearest to the other interval.
    nearest = ((lower / scales).max(axis=0) * scales).round().clip(lower, upper)
    # Selecting labels by their count in one table would bias the test; the pooled count does not.
    expected = nearest.sum(axis=0) * scales / scales.sum()
    is_resolved = (expected >= _LISTING_MARGIN * bounds[:, None]).all(axis=0)
    labels, table = labels[is_resolved], nearest[:, is_resolved]
    if sizes is None:
        totals = np.maximum(totals, table.sum(axis=1))
        if (remainders := totals - table.sum(axis=1)).any():
            labels, table = np.append(labels, UNLISTED_LABEL), np.column_stack([table, remainders])
    order = np.argsort(-table.sum(axis=0), kind="stable")
    return _SketchedCategories(pl.Series(labels[order].tolist(), dtype=pl.String), table[:, order], totals)
