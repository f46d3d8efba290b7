"""Reads the batches of `monitor_batches`, and computes their metrics."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from howfar.containers.column_names import resolve_column_name
from howfar.render.messages import format_count
from howfar.tables.column_types.registry import infer_column_types
from howfar.tables.comparison.grouping import GroupKey, GroupSamples
from howfar.tables.monitoring.metric_keys import MetricIndex
from howfar.tables.monitoring.metrics import MeasuredBatch, measure_batches, measure_profiles
from howfar.tables.monitoring.row_stacks import MAX_BATCH_ROW_COUNT, stack_rows
from howfar.tables.profiles.accumulator import ProfileAccumulator
from howfar.tables.profiles.building import (
    ColumnSelection,
    build_sample_profiles,
    convert_to_profile,
    get_column_names,
    open_source,
)
from howfar.tables.profiles.container import is_profile_file
from howfar.tables.profiles.table_profile import TableProfile
from howfar.tables.sources.directories import format_path
from howfar.tables.sources.files import create_listing, is_hidden_name
from howfar.tables.sources.options import ReadOptions

_MAX_GROUP_COUNT = 10_000


class BatchInput(NamedTuple):
    name: str | None
    """None if the batch has no name of its own."""
    is_identified_by_name: bool
    """False if the name is that of a file, which a pipeline may reuse for every batch."""
    measured: MeasuredBatch
    profile: TableProfile | None = None
    """Always present if the batch is stored."""


def list_batch_files(source: str | os.PathLike[str]) -> list[tuple[str, Any]]:
    """Return the name and path of each table or profile, with day-2 before day-10."""
    listing = create_listing(source)
    profile_paths = [
        path for path in listing.skipped_paths if not is_hidden_name(path.name) and is_profile_file(path)
    ]
    paths = {path.relative_to(listing.root).as_posix(): path for path in listing.paths + profile_paths}
    if not paths:
        raise FileNotFoundError(f"by_file= found no table or profile in {format_path(os.fspath(source))}.")
    names = sorted(paths, key=lambda name: re.sub(r"\d+", lambda match: match[0].zfill(24), name))
    return [(format_path(name), paths[name]) for name in names]


@dataclass
class BatchReader:
    options: ReadOptions
    selection: ColumnSelection
    is_stored: bool
    """Whether the profiles go into a history. The checks themselves need no correlations."""
    index: MetricIndex = field(default_factory=MetricIndex)
    key_column: str | None = None
    notes: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)

    @property
    def _profile_options(self) -> dict[str, bool]:
        return {"has_correlations": self.is_stored, "has_design_effects": False}

    def read_tables(
        self, tables: Iterable[tuple[str | None, Any]], are_names_unique: bool = False
    ) -> list[BatchInput]:
        names, profiles, column_names = [], [], dict[str, None]()
        for number, (name, table) in enumerate(tables, 1):
            source = open_source(table, self.options, name or f"batch {number}")
            own_names = get_column_names(source)
            column_names |= dict.fromkeys(own_names)
            selection = self.selection.restrict_names(own_names)
            if not selection.select_names(own_names):
                selection = self.selection.resolve_names(own_names)
            profile = convert_to_profile(source, selection, **self._profile_options)
            if name is None and isinstance(table, str | os.PathLike) and table != "-":
                name = source.name
            names.append(name)
            profiles.append(profile)
            self.paths += profile.paths
        if profiles:
            self.notes += profiles[-1].notes
            # A single batch may lack a selected column because it is broken, which the checks then report.
            if len(profiles) > 1:
                self.selection.resolve_names(list(column_names))
            else:
                self._note_unknown_names(list(column_names))
        return self._measure_profiles(names, are_names_unique, profiles)

    def _measure_profiles(
        self, names: Sequence[str | None], are_names_unique: bool, profiles: Sequence[TableProfile]
    ) -> list[BatchInput]:
        return [
            BatchInput(name, are_names_unique, measured, profile)
            for name, measured, profile in zip(
                names, measure_profiles(profiles, self.index), profiles, strict=True
            )
        ]

    def _note_unknown_names(self, names: Sequence[str]) -> None:
        try:
            self.selection.resolve_names(names)
        except ValueError as error:
            self.notes.append(str(error))

    def read_groups(self, table: Any, by: object) -> list[BatchInput]:
        source = open_source(table, self.options, "the table")
        if isinstance(source, TableProfile):
            raise ValueError(f"by= needs rows, but {source.name} is a profile.")
        key, selection = GroupKey.parse_argument(by, source.column_names), self.selection
        ignored = [resolve_column_name(name, source.column_names, "ignore=") for name in selection.ignore]
        typed = infer_column_types(
            [source],
            selection.columns and [*selection.columns, key.column],
            [name for name in ignored if name != key.column],
            selection.types,
        )
        [key_schema] = [column for column in typed.columns if column.name == key.column]
        # Within a period, the time column still shows a shift of the time zone.
        selected = selection.resolve_names(source.column_names).select_names(source.column_names)
        columns = [
            one for one in typed.columns if one.name in selected and (key.period or one is not key_schema)
        ]
        if not columns:
            raise ValueError(f"No column is left to check beside {key.column!r}, which forms the batches.")
        groups = GroupSamples(typed.tables[0], key_schema, key.period, False, (1, _MAX_GROUP_COUNT))
        if not groups.value_count:
            raise ValueError(f"by={key.column!r} has no valid value in any row, so there is no batch.")
        self.key_column = key.column
        self.notes += typed.notes
        self.paths += (str(path.absolute()) for path in source.paths)
        if excluded_count := sum(groups.row_counts[groups.value_count :]):
            self.notes.append(
                f"No batch holds the {format_count(excluded_count, 'row')} without a valid {key.column}."
            )
        names, row_counts = groups.names[: groups.value_count], groups.row_counts[: groups.value_count]
        frame = typed.tables[0].frame
        if frame is None or self.is_stored or max(row_counts) > MAX_BATCH_ROW_COUNT:
            profiles = build_sample_profiles(groups, typed, columns, **self._profile_options)
            return self._measure_profiles(names, True, profiles[: len(names)])
        accumulator = ProfileAccumulator.from_columns(typed, columns)
        stacks = stack_rows(accumulator, frame, key.extract_keys(frame), np.array(row_counts))
        measured = (one for stack in stacks for one in measure_batches(stack, self.index))
        return [BatchInput(name, True, one) for name, one in zip(names, measured, strict=True)]
