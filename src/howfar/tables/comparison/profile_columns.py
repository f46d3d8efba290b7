"""The comparison of one column between two profiles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from howfar.tables.accumulators.summaries import CategorySummary, ColumnSummary
from howfar.tables.column_types.advancing_times import FlagSummary
from howfar.tables.column_types.key_duplicates import DuplicateSummary, Multiplicities
from howfar.tables.column_types.key_formats import FormatSummary
from howfar.tables.column_types.registry import get_column_type
from howfar.tables.comparison.columns import ColumnResult, compare_column
from howfar.tables.profiles.alignment import align_categories, align_quantiles
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.duplicate_sketch import DuplicateSketch
from howfar.tables.profiles.features import TIME_OF_DAY
from howfar.tables.profiles.quantile_sketch import QuantileSketch
from howfar.tables.profiles.table_profile import (
    DUPLICATES,
    FORMAT,
    UNPARSABLE,
    ColumnProfile,
    TableProfile,
    find_common_features,
    find_common_type,
)
from howfar.tables.schema.parsers import format_kind_label
from howfar.tables.schema.plans import ColumnSchema

_NO_LABELS = CategorySketch({}, 0, 0)
_ROUNDING_MINUTES, _MIN_ROUNDING_ROW_COUNT = {"days": 1440, "hours": 60}, 30


def compare_profile_columns(
    name: str,
    profiles: Sequence[TableProfile],
    columns: Sequence[ColumnProfile],
    is_requested: bool,
    show_values: bool,
    notes: list[str],
) -> ColumnResult:
    """Of `profiles`, only the names and the row counts are used. Remarks are appended to `notes`."""
    row_counts = np.array([profile.row_count for profile in profiles], float)
    null_counts = np.array([column.null_count for column in columns], float)
    value_counts, type_name = row_counts - null_counts, find_common_type(columns)
    schema = _create_schema(name, type_name, columns, is_requested)
    features = {
        feature: aligned
        for feature in find_common_features(columns)
        if _is_compared(type_name, feature) and (aligned := _align_feature(feature, columns, value_counts))
    }
    if type_name is None or not features or (type_name == "id" and FORMAT not in features):
        # Only the kinds of value and the null rates are comparable.
        kinds = [
            format_kind_label(str(one.value_kind).removesuffix("s"), one.unit if type_name is None else None)
            for one in columns
        ]
        sketches = [
            CategorySketch({kind: int(count)} if count else {}, int(count), 1)
            for kind, count in zip(kinds, value_counts, strict=True)
        ]
        features, schema = {"values": align_categories(sketches)}, ColumnSchema(name, "category", pl.String())
        listing = ", ".join(
            f"{one.describe_values()} in {table.name}" for one, table in zip(columns, profiles, strict=True)
        )
        if kinds[0] != kinds[1] and value_counts.all():
            schema = replace(schema, mismatch=listing)
            notes.append(f"{name} holds {listing}.")
        elif value_counts.all():
            notes.append(
                f"{name} has the types {columns[0].type} and {columns[1].type}, so only its null rate is "
                "compared. Build the profile with types=."
            )
        summary = ColumnSummary(
            schema, row_counts, null_counts, features, values_counted=bool(schema.mismatch)
        )
    else:
        unparsable = None
        if any(UNPARSABLE in column.sketches for column in columns):
            unparsable = align_categories([column.sketches.get(UNPARSABLE, _NO_LABELS) for column in columns])
        summary = ColumnSummary(
            schema, row_counts, null_counts, features, unparsable, values_counted=type_name != "id"
        )
        if type_name == "datetime" or "words" in features:
            summary = get_column_type(schema).complete_summary(summary)
        if type_name == "datetime" and not summary.values_counted:
            summary = _revise_rounding_check(summary, columns)
    result = compare_column(tuple(profile.name for profile in profiles), summary, show_values).result
    return replace(result, type=type_name) if type_name and not schema.mismatch else result


def _revise_rounding_check(summary: ColumnSummary, columns: Sequence[ColumnProfile]) -> ColumnSummary:
    """Check the rounding of advancing times by their time of day, if some knots are only cut points."""
    if not any(column.sketches["values"].rank_error for column in columns):
        return summary
    features = {name: feature for name, feature in summary.features.items() if name != "rounded"}
    clocks = [column.sketches[TIME_OF_DAY] for column in columns]
    sizes = np.array([clock.row_count for clock in clocks], float)
    for unit, minutes in _ROUNDING_MINUTES.items():
        shares = [clock.point_counts @ (clock.knots % minutes == 0) for clock in clocks] / sizes
        if sizes.min() >= _MIN_ROUNDING_ROW_COUNT and shares.max() == 1 and shares.min() < 0.5:
            features["rounded"] = FlagSummary(f"rounded to {unit}", sizes * (shares == 1), sizes)
            break
    return replace(summary, features=features)


def _create_schema(
    name: str, type_name: str | None, columns: Sequence[ColumnProfile], is_requested: bool
) -> ColumnSchema:
    if type_name == "datetime":
        return ColumnSchema(name, type_name, pl.Datetime("us", "UTC"), is_requested)
    if type_name == "number":
        is_duration = any(column.unit == "seconds" for column in columns)
        return ColumnSchema(name, type_name, pl.Float64(), unit="seconds" if is_duration else None)
    if type_name in ("category", "text", "id"):
        return ColumnSchema(name, type_name, pl.String())
    # The features of a list, of an embedding or of a type from a later release need no special treatment.
    return ColumnSchema(name, "text", pl.String(), is_number_list=True)


def _is_compared(type_name: str | None, feature: str) -> bool:
    """Return whether `compare` tests the feature. The others are for `monitor`."""
    if type_name in ("number", "datetime", "category"):
        return feature == "values"
    return (feature in (FORMAT, DUPLICATES)) == (type_name == "id")


def _align_feature(feature: str, columns: Sequence[ColumnProfile], value_counts: np.ndarray) -> Any:
    """Return the `FeatureSummary` of both columns, or None if it cannot be tested."""
    sketches = [column.sketches.get(feature) for column in columns]
    example = next(filter(None, sketches))
    if any(sketch and type(sketch) is not type(example) for sketch in sketches):
        return None
    if isinstance(example, QuantileSketch):
        return align_quantiles(
            [sketch or QuantileSketch.from_values(example.knots[:0]) for sketch in sketches]
        )
    if isinstance(example, DuplicateSketch):
        if not all(sketch and not sketch.is_merged for sketch in sketches):
            return None
        samples = tuple(
            Multiplicities(sketch.multiplicities, sketch.row_counts) for sketch in sketches if sketch
        )
        # Without hashes it is unknown whether keys are shared. Assuming so can only remove findings.
        return DuplicateSummary(samples, value_counts, has_shared_keys=True, keys=())
    sizes = value_counts.tolist() if feature == "words" else None
    categories: CategorySummary = align_categories([sketch or _NO_LABELS for sketch in sketches], sizes)
    return (
        FormatSummary(categories.labels, categories.counts, categories.sizes)
        if feature == FORMAT
        else categories
    )
