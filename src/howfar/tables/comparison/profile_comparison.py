"""`compare` where a profile stands in for one table or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from howfar.containers.column_names import match_column_names, resolve_column_name
from howfar.render.messages import format_name_list
from howfar.tables.accumulators.passes import TableSamples
from howfar.tables.column_types.registry import get_column_type, infer_column_types
from howfar.tables.comparison.columns import ColumnResult
from howfar.tables.comparison.design.table_design import GATE_NOTE
from howfar.tables.comparison.profile_columns import compare_profile_columns
from howfar.tables.comparison.profile_correlations import compare_correlations
from howfar.tables.comparison.profile_design import (
    ProfileDesign,
    describe_design,
    find_designs,
    get_design_effects,
    thin_column,
)
from howfar.tables.comparison.report import Report
from howfar.tables.comparison.thresholds import FailureThresholds, check_threshold
from howfar.tables.comparison.verdict import Verdict, compute_verdict, find_separating_columns
from howfar.tables.profiles.building import (
    ColumnSelection,
    build_sample_profiles,
    convert_to_profile,
    get_column_names,
    open_source,
)
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.table_profile import (
    CORRELATIONS,
    DUPLICATES,
    FORMAT,
    ColumnProfile,
    TableProfile,
)
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.table import SourceTable

_LIMITS_NOTE = (
    "A profile holds no rows, so there is no classifier test, no rules and no count of shared rows. "
    "Whole rows are compared by the correlations of pairs of columns. Clusters are found only by a key, and "
    "serial dependence only by a time."
)


def reject_row_options(**options: Any) -> None:
    """Raise ValueError if any of these options of `compare` is given."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}= needs the rows of every table, and a profile holds none.")


def compare_profiles(
    tables: Sequence[Any],
    selection: ColumnSelection,
    read_options: ReadOptions,
    thresholds: FailureThresholds,
    alpha: float,
    joint: bool,
    show_values: bool,
    independent: bool,
) -> Report:
    """Compare two `tables`, of which at least one is a profile or its file."""
    sources = [
        open_source(table, replace(read_options, query=query), f"table {letter}")
        for table, query, letter in zip(tables, read_options.assign_queries(2), "AB", strict=True)
    ]
    headers = list(map(get_column_names, sources))
    indices = match_column_names(headers)
    selection = selection.resolve_names(list(indices))
    thresholds = thresholds.resolve_columns(
        lambda name, option: resolve_column_name(name, list(indices), option)
    )
    selected = selection.select_names(list(indices))
    common = [name for name in selected if None not in indices[name]]
    if not common:
        raise ValueError(
            f"{sources[0].name} and {sources[1].name} have no column in common among those chosen."
        )
    own_names = [
        {name: header[indices[name][side] or 0] for name in common} for side, header in enumerate(headers)
    ]
    profiles = _create_profiles(sources, own_names, selection.types, joint)
    comparison = _ProfileComparison(profiles, own_names, selection, thresholds, alpha, joint, show_values)
    results = [comparison.compare_column(name) for name in common]
    notes = [_LIMITS_NOTE, *(note for profile in profiles for note in profile.notes), *comparison.notes]
    notes += _describe_approximations(results, profiles)
    designs = [] if independent else find_designs(profiles, own_names, results)
    gate = outcome = comparison.apply_designs(results, designs)
    # A fault in a few periods inflates the variation between periods, and must not pass for that reason.
    gate_designs = [design for design in designs if design.type != "serial"]
    if thresholds.has_thresholds and len(gate_designs) < len(designs):
        gate = comparison.apply_designs(results, gate_designs)
        notes.append(GATE_NOTE)
    verdict, separating, joint_result, _ = outcome
    only_in = [tuple(name for name in selected if indices[name][1 - side] is None) for side in (0, 1)]
    failures = [
        failure
        for names, profile in zip(only_in, profiles, strict=True)
        for failure in thresholds.check_unmatched_columns(names, profile.name)
    ]
    failures += gate.failures
    if not failures:
        thresholds.validate_coverage(gate.verdict.columns)
        notes += thresholds.describe_inconclusive(gate.verdict.columns)
    a, b = ({"name": profile.name, "rows": profile.row_count} for profile in profiles)
    return Report(
        a=a,
        b=b,
        different=verdict.is_different,
        p_value=verdict.p_value,
        alpha=alpha,
        columns=verdict.columns,
        only_in_a=only_in[0],
        only_in_b=only_in[1],
        separating=separating,
        ignored=tuple(dict.fromkeys(map(str, selection.ignore))),
        joint=joint_result,
        design=describe_design(designs, independent),
        failures=tuple(failures),
        notes=tuple(dict.fromkeys([*notes, *thresholds.describe_unused(selected)])),
        inputs=tuple(path for profile in profiles for path in profile.paths),
    )


class _Outcome(NamedTuple):
    verdict: Verdict
    separating: tuple[str, ...]
    joint: dict[str, Any] | None
    failures: list[str]


@dataclass
class _ProfileComparison:
    profiles: Sequence[TableProfile]
    own_names: Sequence[Mapping[str, str]]
    """For each profile, its name of each common column."""
    selection: ColumnSelection
    thresholds: FailureThresholds
    alpha: float
    joint: bool
    show_values: bool
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._columns = [{column.name: column for column in profile.columns} for profile in self.profiles]

    def compare_column(self, name: str, effects: Sequence[float] = (1, 1)) -> ColumnResult:
        """Compare a column whose counts in each table are divided by its design effect."""
        profiles = list(self.profiles)
        columns = [own[names[name]] for own, names in zip(self._columns, self.own_names, strict=True)]
        for side, effect in enumerate(effects):
            if effect > 1:
                columns[side], row_count = thin_column(columns[side], profiles[side].row_count, effect)
                profiles[side] = replace(profiles[side], row_count=row_count)
        is_requested = name in (self.selection.columns or ())
        return compare_profile_columns(name, profiles, columns, is_requested, self.show_values, self.notes)

    def _revise_result(self, result: ColumnResult, designs: Sequence[ProfileDesign]) -> ColumnResult:
        # A profile has no design effect of a vector, so it gets the largest.
        is_vector = result.type in ("list", "embedding")
        if max(effects := get_design_effects(designs, None if is_vector else result.name)) <= 1:
            return result
        thinned = self.compare_column(result.name, effects)
        p_value = max(thinned.p_value or 0, result.p_value or 0)
        low = min(thinned.low or 0, result.low or 0)
        return replace(result, hellinger=thinned.hellinger, low=low, high=thinned.high, p_value=p_value)

    def apply_designs(self, results: Sequence[ColumnResult], designs: Sequence[ProfileDesign]) -> _Outcome:
        """Revise the `results` for independent rows, test the correlations, and apply the thresholds."""
        results = [self._revise_result(result, designs) for result in results]
        separating = find_separating_columns(results, self.alpha)
        distances = {
            one.name: one.low or 0 for one in results if one.values_counted and one.name not in separating
        }
        joint = self._compare_correlations(distances, designs)
        verdict = compute_verdict(results, joint["p_value"] if joint else None, self.alpha)
        significant, failures = [column for column in verdict.columns if column.different], []
        for column in significant:
            threshold = self.thresholds.get_column_threshold(column.name)
            failures += check_threshold(f"column {column.name} differs", column.low, threshold)
        if joint:
            joint |= {"different": verdict.is_joint_different, "p_adjusted": verdict.joint_p_adjusted}
            if verdict.is_joint_different:
                highs = {one.name: one.high or 0 for one in significant}
                threshold = self.thresholds.compute_joint_threshold(highs)
                failures += check_threshold("whole rows differ", joint["low"], threshold)
            else:
                joint |= {"hellinger": 0.0, "low": 0.0, "columns": [], "links": []}
        return _Outcome(verdict, separating, joint, failures)

    def _compare_correlations(
        self, distances: Mapping[str, float], designs: Sequence[ProfileDesign]
    ) -> dict[str, Any] | None:
        if not (self.joint and all(CORRELATIONS in profile.sketches for profile in self.profiles)):
            return None
        first, second = (
            profile.sketches[CORRELATIONS].rename_columns({own: name for name, own in names.items()})
            for profile, names in zip(self.profiles, self.own_names, strict=True)
        )
        effects = {name: get_design_effects(designs, name) for name in distances}
        return compare_correlations(first, second, distances, effects, self.alpha)


def _create_profiles(
    sources: Sequence[SourceTable | TableProfile],
    own_names: Sequence[Mapping[str, str]],
    types: Mapping[str, str],
    joint: bool,
) -> list[TableProfile]:
    """Select the common columns of a profile, and profile a table with the other's types where they fit."""
    profiles = []
    for source, names, other, other_names in zip(
        sources, own_names, sources[::-1], own_names[::-1], strict=True
    ):
        selection = ColumnSelection(
            list(names.values()), [], {names[name]: types[name] for name in types if name in names}
        )
        if isinstance(source, TableProfile):
            profiles.append(convert_to_profile(source, selection))
            continue
        assert isinstance(other, TableProfile)
        stored = {column.name: column for column in other.columns}
        references = {names[name]: stored[other_names[name]] for name in names}
        typed = infer_column_types([source], selection.columns, None, selection.types)
        adopted = {
            column.name: references[column.name].type
            for column in typed.columns
            if column.name not in selection.types and _should_adopt_type(column, references[column.name])
        }
        if adopted:
            typed = infer_column_types([source], selection.columns, None, adopted | dict(selection.types))
        [profile] = build_sample_profiles(
            TableSamples(typed.tables), typed, typed.columns, show_values=True, has_correlations=joint
        )
        profiles.append(
            replace(profile, notes=typed.notes, paths=tuple(str(path.absolute()) for path in source.paths))
        )
    return profiles


def _should_adopt_type(column: ColumnSchema, reference: ColumnProfile) -> bool:
    """Return whether a table's column differs in type only because it was inferred without the other."""
    type_name = get_column_type(column).name
    if (
        type_name == reference.type
        or not reference.value_kind
        or reference.type not in ("category", "text", "id")
    ):
        return False
    if type_name == "number":
        labels = getattr(reference.sketches.get("values"), "counts", ())
        return reference.value_kind == "numbers" or (bool(labels) and set(labels) <= {"true", "false"})
    return type_name in ("category", "text")


def _describe_approximations(results: Sequence[ColumnResult], profiles: Sequence[TableProfile]) -> list[str]:
    notes = []
    if errors := [result.error["ks"] or 0 for result in results if result.error]:
        notes.append(
            f"Quantiles come from sketches. KS and their ranks are within {max(errors):.2g}, and the "
            "p-values and distances allow for that."
        )
    columns = [column for profile in profiles for column in profile.columns]
    if names := sorted(
        {
            column.name
            for column in columns
            for feature, sketch in column.sketches.items()
            if isinstance(sketch, CategorySketch)
            and sum(sketch.counts.values()) < sketch.total
            and feature != FORMAT
        }
    ):
        notes.append(
            f"A profile omits the rare or identifying values of {format_name_list(names)}, so those "
            "count as one category."
        )
    if names := sorted(
        {
            one.name
            for one in columns
            if one.type == "id" and getattr(one.sketches.get(DUPLICATES), "is_merged", False)
        }
    ):
        notes.append(
            f"A merged profile cannot count the duplicate keys of {format_name_list(names)}, so they "
            "are not compared."
        )
    return notes
