"""Rules that describe where two tables differ: found on half of the rows, tested on the other half."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from howfar.containers.row_filter import filter_rows
from howfar.inference.contingency.kernels.count_tables import compute_fisher_p_value
from howfar.inference.resampling.designs.base import SamplingDesign
from howfar.tables.comparison.multivariate.binned_features import NULL_BIN, PooledRows
from howfar.tables.comparison.multivariate.conditions import (
    Condition,
    Equals,
    evaluate_conditions,
    optimize_range,
)
from howfar.tables.comparison.multivariate.segment_search import Segment, SegmentSearch

_MAX_RULE_COUNT = 5
_MAX_ATTEMPT_COUNT = 8
# Alternate folds are held out, so that both halves of a time-ordered table cover its whole span.
_DEPENDENT_FOLD_COUNT = 8

FrameParser = Callable[[Any, Sequence[str]], pl.DataFrame]
"""Parses the named columns of a user's frame to the values that the comparison used."""


@dataclass(frozen=True, repr=False)
class SegmentRule:
    """A segment of rows that is more frequent in one table. `Report.where` holds these.

    Attributes
    ----------
    conditions : tuple
        One to three conditions, all of which hold in the segment.
    share : tuple of float
        The proportion of the rows of A and of B in the segment, measured on held-out rows.
    columns : tuple of str
        The columns in the conditions.

    Examples
    --------
    >>> import howfar
    >>> a, b = {"size": ["S", "M", "L", "L"] * 100}, {"size": ["S", "M", "L", "XL"] * 100}
    >>> print(howfar.compare(a, b).where[0])
    size is XL
    """

    conditions: tuple[Condition, ...]
    share: tuple[float, float]
    parse_frame: FrameParser = field(compare=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(condition.feature.column for condition in self.conditions))

    def mask(self, frame: Any) -> np.ndarray:
        """Evaluate the rule on each row of `frame`, whose values are parsed as in the comparison.

        Parameters
        ----------
        frame : pandas, Polars or Arrow frame

        Returns
        -------
        ndarray of bool, shape (row_count,)

        Raises
        ------
        ValueError
            If `frame` lacks a column of the rule.

        Examples
        --------
        >>> import howfar, polars as pl
        >>> rule = howfar.compare({"size": ["S"] * 400}, {"size": ["S", "S", "S", "XL"] * 100}).where[0]
        >>> rule.mask(pl.DataFrame({"size": ["XL", "S"]})).tolist()
        [True, False]
        """
        if getattr(frame, "shape", [None])[0] == 0:
            return np.zeros(0, dtype=bool)
        return evaluate_conditions(self.conditions, self.parse_frame(frame, self.columns))

    def select(self, frame: Any) -> Any:
        """Return the rows of `frame` that satisfy the rule.

        Parameters
        ----------
        frame : pandas, Polars, Arrow or Dask frame

        Returns
        -------
        A frame of the same type.

        Raises
        ------
        TypeError
            If `frame` is of another type.
        ValueError
            If `frame` lacks a column of the rule.

        Examples
        --------
        >>> import howfar, polars as pl
        >>> b = pl.DataFrame({"size": ["S", "S", "S", "XL"] * 100})
        >>> howfar.compare({"size": ["S"] * 400}, b).where[0].select(b).height
        100
        """
        return filter_rows(frame, self.mask)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule's entry in the JSON: `rule`, `columns` and `share`."""
        return {"rule": str(self), "columns": list(self.columns), "share": list(self.share)}

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))

    def __repr__(self) -> str:
        return f"Rule({str(self)!r}, share=({self.share[0]:.3g}, {self.share[1]:.3g}))"


def find_rules(
    pooled: PooledRows,
    alpha: float,
    seed: int,
    priority_columns: Collection[str],
    parse_frame: FrameParser,
    design: SamplingDesign,
) -> tuple[SegmentRule, ...]:
    """Return up to five rules, strongest first. A wide table's search includes `priority_columns`."""
    a, b, rows = pooled.a, pooled.b, pooled.rows
    if not pooled.binned_features or min(a.height, b.height) < 2:
        return ()
    is_b = np.arange(rows.height) >= a.height
    rng = np.random.default_rng(seed)
    if design.is_independent:
        is_held_out = design.assign_folds(2, rng) == 0
        is_searched = ~is_held_out
    else:
        is_held_out = design.assign_folds(_DEPENDENT_FOLD_COUNT, rng) % 2 == 0
        is_searched = ~is_held_out & design.sample_rows(rng)
    search = SegmentSearch(pooled.binned_features, is_b, np.flatnonzero(is_searched), priority_columns)
    rules: list[SegmentRule] = []
    is_uncovered = is_held_out.copy()
    for _ in range(_MAX_ATTEMPT_COUNT):
        if len(rules) == _MAX_RULE_COUNT or not (segment := search.find_next_segment()):
            break
        conditions = convert_to_conditions(segment, search, rows, is_searched)
        in_segment = evaluate_conditions(conditions, rows)
        # A rule must be significant both on all held-out rows and on those that earlier rules do not cover.
        test_direction = functools.partial(_test_direction, in_segment, design, alpha / _MAX_ATTEMPT_COUNT)
        if test_direction(is_held_out) == test_direction(is_uncovered) != 0:
            proportion_a, proportion_b = (
                float(np.average(in_segment, weights=design.row_weights * (is_held_out & mask)))
                for mask in (~is_b, is_b)
            )
            rules.append(SegmentRule(conditions, (proportion_a, proportion_b), parse_frame))
            is_uncovered &= ~in_segment
        search.remove_rows(in_segment[is_searched])
    return tuple(rules)


def convert_to_conditions(
    segment: Segment, search: SegmentSearch, rows: pl.DataFrame, is_searched: np.ndarray
) -> tuple[Condition, ...]:
    """Convert each bin range of `segment` to a condition on the column's values."""
    conditions: list[Condition] = []
    for bin_range in segment:
        binned = search.features[bin_range.feature_index]
        if bin_range.first == NULL_BIN or not binned.feature.is_ordered:
            level = None if bin_range.first == NULL_BIN else binned.levels[bin_range.first - 1]
            conditions.append(Equals(binned.feature, level, bin_range.is_negated))
        else:
            mask = search.compute_mask(tuple(other for other in segment if other != bin_range))
            values = binned.feature.extract_values(rows).to_numpy()[is_searched]
            initial_values = values[search.compute_mask(segment)]
            conditions.append(
                optimize_range(
                    binned.feature, values[mask], search.is_b[mask], initial_values, search.compute_gain
                )
            )
    return tuple(conditions)


def _test_direction(
    in_segment: np.ndarray, design: SamplingDesign, alpha: float, row_mask: np.ndarray
) -> int:
    """Test the rows in `row_mask`: 1 if the segment is more frequent in B, -1 if in A, else 0."""
    count_a, count_b, size_a, size_b = (
        count
        for rows in (row_mask & in_segment, row_mask)
        for count in np.bincount(design.labels, design.row_weights * rows).round().tolist()
    )
    is_significant = (
        min(size_a, size_b) > 0 and compute_fisher_p_value(count_a, count_b, size_a, size_b) <= alpha
    )
    if is_significant and not design.is_independent:
        sums = design.select_rows(np.flatnonzero(row_mask)).sum_scores(in_segment[None, row_mask])
        is_significant = sums.compute_p_values()[0] <= alpha
    return int(np.sign(count_b * size_a - count_a * size_b)) if is_significant else 0
