"""How much clusters or time inflate the variance of each column's statistics: Kish's design effect.

The rows are counted by unit, which is a group of keys or a stretch of time, and by a few bins per column.
Only the resulting ratio is kept, so the sketch holds no key and no hash.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from howfar.containers.hashing import hash_values
from howfar.tables.schema.plans import ColumnSchema

_MAX_CANDIDATE_COUNT = 3
_MIN_UNIT_COUNT, _MIN_ROWS_PER_UNIT = 10, 1.1
# Keys share slots at random. A union of independent units is itself an independent unit.
_KEY_SLOT_COUNT, _TIME_SLOT_COUNT = 1024, 24
_PROBABILITIES, _LABEL_BIN_COUNT = np.array([0.1, 0.3, 0.5, 0.7, 0.9]), 16
_QUANTILE_SAMPLE_SIZE = 2000
# The sum of an indicator over a unit is far from normal if the table has few of its rows.
_MIN_INDICATOR_ROW_COUNT = 30
_MAX_FALSE_DETECTION_RATE = 0.01


@dataclass(frozen=True, eq=False)
class DesignEffectSketch:
    """The effects of the units that one key or time column forms."""

    kind: ClassVar[str] = "design effects"

    column: str
    row_count: int
    unit_count: int
    """For a key, the number of its distinct values, summed over chunks."""
    effects: dict[str, float]
    """By column. It is empty if the rows showed no dependence."""

    @classmethod
    def merge_sketches(cls, sketches: Sequence["DesignEffectSketch"]) -> "DesignEffectSketch":
        """Variances add, if the parts are independent of each other."""
        row_count = sum(one.row_count for one in sketches)
        effects = {
            name: math.fsum(one.row_count * one.effects.get(name, 1) for one in sketches) / row_count
            for name in sorted({name for one in sketches for name in one.effects})
        }
        return cls(sketches[0].column, row_count, sum(one.unit_count for one in sketches), effects)

    def compact_sketch(self, show_values: bool = False) -> "DesignEffectSketch":
        return self

    def serialize_sketch(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def deserialize_sketch(cls, fields: dict[str, Any]) -> "DesignEffectSketch":
        effects = {str(name): float(effect) for name, effect in fields["effects"].items()}
        if fields["row_count"] <= 0 or not all(0 < effect < math.inf for effect in effects.values()):
            raise ValueError("the design effects are inconsistent")
        return cls(str(fields["column"]), int(fields["row_count"]), int(fields["unit_count"]), effects)


def create_design_sketches(
    rows: pl.DataFrame, columns: Sequence[ColumnSchema]
) -> dict[str, DesignEffectSketch]:
    """Return a sketch for each of the first key columns and time columns, by its name in a profile."""
    candidates = [
        column
        for type_name in ("id", "datetime")
        for column in [one for one in columns if one.type == type_name][:_MAX_CANDIDATE_COUNT]
    ]
    units = {column.name: _assign_units(rows.get_column(column.name)) for column in candidates}
    slots = {name: own for name, (_, own) in units.items() if own is not None}
    estimates: dict[str, dict[str, tuple[float, float]]] = {name: {} for name in slots}
    for column in columns if slots else ():
        if column.type != "id" and (binned := _assign_bins(column, rows.get_column(column.name))):
            for name in slots.keys() - {column.name}:
                estimates[name][column.name] = _estimate_effect(slots[name], *binned)
    return {
        f"{DesignEffectSketch.kind} of {name}": DesignEffectSketch(
            name, rows.height, unit_count, _select_effects(estimates.get(name, {}))
        )
        for name, (unit_count, _) in units.items()
    }


def _convert_to_floats(values: pl.Series) -> np.ndarray:
    return values.to_physical().cast(pl.Float64).to_numpy()


def _count_exceeded_quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return for each value the number of quantiles below it, which is 0 for NaN."""
    sample = values[np.random.default_rng(0).integers(len(values), size=_QUANTILE_SAMPLE_SIZE)]
    sample, counts = np.sort(sample[~np.isnan(sample)]), np.zeros(len(values), np.uint8)
    for edge in np.unique(sample[(probabilities * len(sample)).astype(int)]) if len(sample) else ():
        counts += values > edge
    return counts


def _assign_units(values: pl.Series) -> tuple[int, np.ndarray | None]:
    """Return the number of units, and the slot of each row, or None if they cannot form a design."""
    if values.dtype == pl.String:
        unit_count = values.n_unique() - values.has_nulls()
        if not _MIN_UNIT_COUNT <= unit_count <= values.count() / _MIN_ROWS_PER_UNIT:
            return unit_count, None
        slots = (hash_values(values) % np.uint64(_KEY_SLOT_COUNT)).astype(np.intp)
    else:
        probabilities = np.arange(1, _TIME_SLOT_COUNT) / _TIME_SLOT_COUNT
        slots = _count_exceeded_quantiles(_convert_to_floats(values), probabilities).astype(np.intp)
        if (unit_count := int(slots.max()) + 1) < 2:
            return unit_count, None
    # Rows without a key or a time are independent.
    null_rows = np.flatnonzero(values.is_null().to_numpy())
    slots[null_rows] = np.random.default_rng(0).integers(slots.max() + 1, size=len(null_rows))
    return unit_count, slots


def _assign_bins(column: ColumnSchema, values: pl.Series) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the bin of each row, with null last, and scores of shape (bin, score)."""
    if column.type == "category":
        codes = (hash_values(values) % np.uint64(_LABEL_BIN_COUNT)).astype(np.uint8)
        scores = np.eye(_LABEL_BIN_COUNT + 1)
    elif column.type in ("number", "datetime", "text"):
        numbers = _convert_to_floats(values.str.len_bytes() if column.type == "text" else values)
        codes = _count_exceeded_quantiles(numbers, _PROBABILITIES)
        # The indicators of the lower tails and of null, and the mean rank.
        scores = np.triu(np.ones((len(_PROBABILITIES) + 2,) * 2))
        scores[:, -1] = np.append(np.linspace(0, 1, len(_PROBABILITIES) + 1), 0.5)
    else:
        return None
    if values.has_nulls():
        codes[values.is_null().to_numpy()] = len(scores) - 1
    return codes, scores


def _estimate_effect(slots: np.ndarray, codes: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the largest design effect of any score, and its degrees of freedom."""
    bin_count, row_count = len(scores), len(codes)
    counts = np.bincount(slots * bin_count + codes, minlength=(slots.max() + 1) * bin_count)
    counts = counts.reshape(-1, bin_count).astype(float)
    totals, concentration = counts.sum(axis=0), ((counts.sum(axis=1) / row_count) ** 2).sum()
    centered = scores - totals @ scores / row_count
    independent_variances = totals @ centered**2
    is_used = independent_variances >= min(_MIN_INDICATOR_ROW_COUNT, row_count / 20)
    ratios = ((counts @ centered[:, is_used]) ** 2).sum(axis=0) / independent_variances[is_used]
    return float(ratios.max(initial=0) / max(1 - concentration, 0.5)), max(1 / concentration - 1, 1)


def _select_effects(estimates: dict[str, tuple[float, float]]) -> dict[str, float]:
    """Return no effects unless one is significant, so that independent rows lose no power."""
    # Chernoff's bound on the chi-square tail, for every score of every column.
    min_exponent = math.log(max(len(estimates), 1) * _LABEL_BIN_COUNT / _MAX_FALSE_DETECTION_RATE)
    if not any(
        effect > 1 and degrees / 2 * (effect - 1 - math.log(effect)) > min_exponent
        for effect, degrees in estimates.values()
    ):
        return {}
    # At three standard errors, Student's t needs this factor more variance than the normal distribution.
    return {name: max(effect * (1 + 5 / degrees), 1) for name, (effect, degrees) in estimates.items()}
