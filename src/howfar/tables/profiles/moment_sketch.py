"""The mixed moments of pairs of columns up to order 4, which give each correlation and its variance."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from howfar.containers.value_counts import count_values
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.privacy import MAX_ORDINARY_DISTINCT_COUNT, MIN_QUOTED_ROW_COUNT

Term = tuple[str, str | None]
"""A numeric column and None, or a categorical column and the label that the term indicates."""

MAX_TERM_COUNT = 48
MIN_ROW_COUNT = 30
"""The moments of fewer rows are not kept, since they could be solved for the rows."""

_MAX_SAMPLED_ROW_COUNT, _MAX_INDICATOR_COUNT = 20_000, 3
_POWERS = [(first, second) for first in range(5) for second in range(min(first, 4 - first) + 1)]


@dataclass(frozen=True, eq=False)
class MomentSketch:
    """Numbers enter as their inverse hyperbolic sine: a fixed transform that shortens heavy tails."""

    kind: ClassVar[str] = "moments"

    terms: tuple[Term, ...]
    centers: np.ndarray
    sums: np.ndarray
    """Of shape (5, 5, term, term). For a + b <= 4, [a, b, i, j] is the weighted sum of x^a y^b over the rows
    where the centered terms x = i and y = j are both present."""
    weight_sums: np.ndarray
    """The sums of the sampled rows' weights and squared weights."""

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, columns: Sequence[ColumnSchema]) -> "MomentSketch":
        """Sketch a random sample of `rows`, preferring numeric columns and then the order of names."""
        row_count = rows.height
        if row_count > _MAX_SAMPLED_ROW_COUNT:
            indices = np.random.default_rng(0).choice(row_count, _MAX_SAMPLED_ROW_COUNT, replace=False)
            rows = rows[np.sort(indices)]
        scores: dict[Term, np.ndarray] = {}
        for column in sorted(columns, key=lambda column: (column.type != "number", column.name)):
            if len(scores) < MAX_TERM_COUNT and column.type in ("number", "category"):
                scores |= _compute_scores(column, rows.get_column(column.name))
        terms = tuple(scores)[:MAX_TERM_COUNT]
        values = np.array([scores[term] for term in terms]).reshape(len(terms), rows.height)
        is_present = np.isfinite(values)
        values[~is_present] = 0
        centers = values.sum(axis=1) / np.maximum(is_present.sum(axis=1), 1)
        values -= centers[:, None]
        powers = list(itertools.accumulate([values] * 4, np.multiply, initial=is_present.astype(float)))
        weight = row_count / rows.height
        sums = _expand_sums([weight * (powers[first] @ powers[second].T) for first, second in _POWERS])
        return cls(terms, centers, sums, np.array([row_count, weight * row_count]))

    def select_terms(self, terms: Sequence[Term]) -> "MomentSketch":
        indices = np.array([self.terms.index(term) for term in terms], int)
        sums = self.sums[:, :, indices[:, None], indices]
        return MomentSketch(tuple(terms), self.centers[indices], sums, self.weight_sums)

    def rename_columns(self, names: Mapping[str, str]) -> "MomentSketch":
        return replace(self, terms=tuple((names.get(column, column), label) for column, label in self.terms))

    def shift_sums(self, row_shifts: np.ndarray, column_shifts: np.ndarray) -> np.ndarray:
        """Return `sums` after adding these shifts, which broadcast to (term, term), to x and to y."""
        shifted = np.zeros_like(self.sums)
        for first, second in _POWERS:
            for a, b in itertools.product(range(first + 1), range(second + 1)):
                factor = math.comb(first, a) * math.comb(second, b) * row_shifts ** (first - a)
                shifted[first, second] += factor * column_shifts ** (second - b) * self.sums[a, b]
        return _expand_sums([shifted[powers] for powers in _POWERS])

    @classmethod
    def merge_sketches(cls, sketches: Sequence["MomentSketch"]) -> "MomentSketch":
        """Merge the terms that every sketch has."""
        # A canonical order makes the rounding errors independent of the order of the arguments.
        sketches = sorted(sketches, key=lambda sketch: (sketch.centers.tobytes(), sketch.sums.tobytes()))
        terms = [term for term in sketches[0].terms if all(term in one.terms for one in sketches)]
        sketches = [sketch.select_terms(terms) for sketch in sketches]
        weights = np.array([one.sums[0, 0].diagonal() for one in sketches])
        centers = (weights * [one.centers for one in sketches]).sum(axis=0) / weights.sum(axis=0).clip(1)
        sums = np.zeros_like(sketches[0].sums)
        for sketch in sketches:
            shifts = sketch.centers - centers
            sums += sketch.shift_sums(shifts[:, None], shifts)
        return cls(tuple(terms), centers, sums, np.sum([one.weight_sums for one in sketches], axis=0))

    def compact_sketch(self, show_values: bool = False) -> "MomentSketch":
        counts = self.sums[0, 0]
        terms = [
            term for term, count in zip(self.terms, counts.diagonal(), strict=True) if count >= MIN_ROW_COUNT
        ]
        sketch = self.select_terms(terms)
        sketch.sums[...] *= sketch.sums[0, 0] >= MIN_ROW_COUNT
        return sketch

    def serialize_sketch(self) -> dict[str, Any]:
        return {
            "terms": self.terms,
            "centers": self.centers,
            "sums": np.array([self.sums[powers] for powers in _POWERS]),
            "weight_sums": self.weight_sums,
        }

    @classmethod
    def deserialize_sketch(cls, fields: dict[str, Any]) -> "MomentSketch":
        terms = tuple((str(column), label) for column, label in fields["terms"])
        sums = fields["sums"].reshape(len(_POWERS), len(terms), len(terms))
        return cls(terms, fields["centers"].reshape(len(terms)), _expand_sums(sums), fields["weight_sums"])


def _expand_sums(matrices: Any) -> np.ndarray:
    """Return the complete `sums`, given one matrix for each of `_POWERS`."""
    sums = np.zeros((5, 5, *matrices[0].shape))
    for (first, second), matrix in zip(_POWERS, matrices, strict=True):
        sums[second, first] = matrix.T
        sums[first, second] = matrix
    return sums


def _compute_scores(column: ColumnSchema, values: pl.Series) -> dict[Term, np.ndarray]:
    """Return the terms of one column, with NaN for null."""
    if column.type == "number":
        return {(column.name, None): np.arcsinh(values.cast(pl.Float64).to_numpy())}
    counts = count_values(values.drop_nulls().rename("label"))
    if counts.height > MAX_ORDINARY_DISTINCT_COUNT:
        return {}
    labels = [
        label
        for label, count in sorted(counts.rows(), key=lambda row: (-row[1], row[0]))
        if count >= MIN_QUOTED_ROW_COUNT and "@" not in label
    ]
    return {
        (column.name, label): (values == label).cast(pl.Float64).to_numpy()
        for label in sorted(labels[:_MAX_INDICATOR_COUNT])
    }
