"""The sampling design of a comparison with a profile: each column's counts are divided by its design effect.

That is the first-order correction of Rao and Scott.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from howfar.tables.comparison.columns import ColumnResult
from howfar.tables.comparison.design.table_design import TableDesign
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.design_effects import DesignEffectSketch
from howfar.tables.profiles.quantile_sketch import QuantileSketch
from howfar.tables.profiles.table_profile import UNPARSABLE, ColumnProfile, TableProfile


class ProfileDesign(NamedTuple):
    """The dependence of rows with one key, or of rows that are close in time."""

    type: str
    column: str
    unit_counts: list[int] | None
    effects: list[dict[str, float]]
    """For each table, by the common name of the column."""


def find_designs(
    profiles: Sequence[TableProfile], own_names: Sequence[Mapping[str, str]], results: Sequence[ColumnResult]
) -> list[ProfileDesign]:
    """Return the designs that apply, the strongest last. `own_names` map common names to each profile's."""
    designs = []
    for result in results:
        # Time matters only if the tables cover different periods, so that its values are not compared.
        if result.type not in ("id", "datetime") or result.values_counted:
            continue
        sketches = [
            _find_sketch(profile, names[result.name])
            for profile, names in zip(profiles, own_names, strict=True)
        ]
        effects = [
            sketch and {name: sketch.effects[own] for name, own in names.items() if own in sketch.effects}
            for sketch, names in zip(sketches, own_names, strict=True)
        ]
        # Two tables with one design can differ in whether it is evident, and an old profile has no sketch.
        if first := effects[0] or effects[1]:
            design_type = "clustered" if result.type == "id" else "serial"
            rates = [sketch.unit_count / sketch.row_count for sketch in sketches if sketch]
            counts = [round(rates[side] * profiles[side].row_count) for side in (0, -1)]
            unit_counts = counts if design_type == "clustered" else None
            designs.append(ProfileDesign(design_type, result.name, unit_counts, [first, effects[1] or first]))
    return sorted(designs, key=lambda one: sum(math.log(x) for own in one.effects for x in own.values()))


def _find_sketch(profile: TableProfile, column: str) -> DesignEffectSketch | None:
    sketches = (one for one in profile.sketches.values() if isinstance(one, DesignEffectSketch))
    return next((sketch for sketch in sketches if sketch.column == column), None)


def get_design_effects(designs: Sequence[ProfileDesign], name: str | None) -> list[float]:
    """Return each table's effect on a column or, for None, its largest on any column."""
    return [
        max(
            (effect for one in designs for own, effect in one.effects[side].items() if name in (own, None)),
            default=1.0,
        )
        for side in (0, 1)
    ]


def describe_design(designs: Sequence[ProfileDesign], is_declared: bool) -> dict[str, Any]:
    """Return the report's `design`."""
    if is_declared:
        return TableDesign(is_detected=False, reason="as declared").to_dict()
    if not designs:
        return TableDesign(reason="the profiles show no dependence on a key or a time").to_dict()
    design = designs[-1]
    rows = (
        "rows with one key"
        if design.type == "clustered"
        else "the tables have their own periods, and nearby rows"
    )
    reason = f"{rows} are alike, by a design effect of up to {max(get_design_effects([design], None)):,.1f}"
    fields = {"type": design.type, "column": design.column, "unit_count": design.unit_counts}
    return TableDesign(reason=reason).to_dict() | fields


def thin_column(column: ColumnProfile, row_count: int, effect: float) -> tuple[ColumnProfile, int]:
    """Return the column and its row count with the counts of as many independent rows as they are worth."""
    value_count = row_count - column.null_count
    effect = min(effect, max(value_count / 2, 1))
    sketches = {name: _thin_sketch(sketch, effect) for name, sketch in column.sketches.items()}
    if column.type in ("number", "datetime") and value_count:
        value_count = sketches["values"].row_count + getattr(sketches.get(UNPARSABLE), "total", 0)
    else:
        value_count = round(value_count / effect)
    null_count = round(column.null_count / effect)
    return replace(column, null_count=null_count, sketches=sketches), null_count + value_count


def _thin_sketch(sketch: Any, effect: float) -> Any:
    def thin_counts(counts: Any) -> np.ndarray:
        return np.round(np.divide(counts, effect)).astype(np.int64)

    if isinstance(sketch, QuantileSketch):
        return replace(sketch, ranks=thin_counts(sketch.ranks))
    if not isinstance(sketch, CategorySketch):
        return sketch
    # Rounding the cumulative counts keeps their sum. A word's count must rather stay within the rows.
    counts = list(sketch.counts.values())
    counts = (
        thin_counts(counts) if sketch.is_vocabulary else np.diff(thin_counts(np.cumsum([0, *counts])))
    ).tolist()
    return replace(
        sketch,
        counts={label: count for label, count in zip(sketch.counts, counts, strict=True) if count},
        total=round(sketch.total / effect),
        unlisted_bound=math.ceil(sketch.unlisted_bound / effect),
        errors={label: math.ceil(error / effect) for label, error in sketch.errors.items()},
    )
