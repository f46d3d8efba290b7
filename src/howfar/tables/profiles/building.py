"""`build_profile`, and the conversion of any table, profile or profile file to a profile."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from howfar.containers.column_names import match_column_names, resolve_column_name
from howfar.containers.fork_safety import make_fork_safe
from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.profiles.accumulator import ProfileAccumulator
from howfar.tables.profiles.container import is_profile_file
from howfar.tables.profiles.single_pass import profile_table
from howfar.tables.profiles.storage import load_profile
from howfar.tables.profiles.table_profile import TableProfile, merge_profiles
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables
from howfar.tables.sources.credentials import protect_credentials
from howfar.tables.sources.directories import format_path
from howfar.tables.sources.files import create_listing, is_hidden_name
from howfar.tables.sources.opening import open_table, open_tables
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.table import SourceTable


@dataclass(frozen=True)
class ColumnSelection:
    """The arguments `columns`, `ignore` and `types`."""

    columns: list[object] | None
    ignore: list[object]
    types: Mapping[Any, str]

    @classmethod
    def from_arguments(cls, columns: Any, ignore: Any, types: Any) -> "ColumnSelection":
        if not isinstance(types, Mapping | None):
            raise TypeError(f"types must map columns to types, as {{'zip': 'category'}} does; got {types!r}.")
        columns, ignore = (
            None if names is None else [names] if isinstance(names, str | int) else list(names)
            for names in (columns, ignore)
        )
        return cls(columns, ignore or [], types or {})

    def resolve_names(self, names: Sequence[str]) -> "ColumnSelection":
        """Return the selection with exact `names`. Raise ValueError if it names any other column."""
        return ColumnSelection(
            self.columns and [resolve_column_name(name, names, "columns=") for name in self.columns],
            [resolve_column_name(name, names, "ignore=") for name in self.ignore],
            {resolve_column_name(name, names, "types="): one for name, one in self.types.items()},
        )

    def restrict_names(self, names: Sequence[str]) -> "ColumnSelection":
        """Return the selection with exact `names`, omitting the columns that only other tables have."""

        def find_names(labels: Iterable[object]) -> dict[object, str]:
            matches = {label: match_column_names([names, [str(label)]]) for label in labels}
            return {
                label: next(name for name, indices in match.items() if indices[1] is not None)
                for label, match in matches.items()
                if len(match) == len(names)
            }

        return ColumnSelection(
            self.columns and list(find_names(self.columns).values()),
            list(find_names(self.ignore).values()),
            {name: self.types[label] for label, name in find_names(self.types).items()},
        )

    def select_names(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that a selection with exact names includes."""
        return [
            name
            for name in names
            if name not in self.ignore and (self.columns is None or name in self.columns)
        ]


@protect_credentials
@make_fork_safe
def build_profile(
    table: Any,
    columns: Iterable[object] | None = None,
    ignore: Iterable[object] | None = None,
    types: Mapping[object, str] | None = None,
    **reading: Any,
) -> TableProfile:
    """Summarize a table in a small profile that holds no rows and no identifying values.

    Parameters
    ----------
    table : path or frame
        Anything that `compare` reads. A table that does not fit in memory is streamed.
    columns, ignore : iterable of str, optional
        Profile only these columns, or exclude these.
    types : mapping, optional
        The type of any column, as in `compare`.
    **reading
        Overrides for the detected file format, as in `compare`.

    Returns
    -------
    TableProfile

    Raises
    ------
    ValueError
        If an argument is invalid, or the table is empty or cannot be parsed.
    TypeError
        If an argument has an unsupported type.
    OSError
        If a file cannot be read.

    Examples
    --------
    >>> import howfar
    >>> profile = howfar.build_profile({"price": [1.5, 2.5, 3.5, 4.5] * 50})
    >>> howfar.compare(profile, {"price": [1.5, 2.5, 9.5, 9.5] * 50})["price"].change
    '9.5 in 0% → 50% of rows'
    """
    source = open_source(table, ReadOptions.from_keywords(reading, "build_profile"), "the table")
    selection = ColumnSelection.from_arguments(columns, ignore, types)
    return convert_to_profile(source, selection.resolve_names(get_column_names(source)))


def build_merged_profile(
    tables: Sequence[str], selection: ColumnSelection, options: ReadOptions
) -> TableProfile:
    """Merge the profile files among `tables` with the profile of the others, which are read as one table."""
    locations = [location for table in tables for location in list_profile_files(table) or [table]]
    if len(set(map(os.path.realpath, locations))) < len(locations):
        raise ValueError("A table is listed twice, so its rows would be counted twice.")
    sources = [open_source(location, options, "") for location in locations if is_profile_file(location)]
    if others := [location for location in locations if not is_profile_file(location)]:
        # Inferring the types from all rows together keeps a column from having one type per file.
        groups = [[location] for location in others] if isinstance(options.query, tuple) else [others]
        sources += open_tables(groups, options, ["the table"] * len(groups))
    headers = list(map(get_column_names, sources))
    selection = selection.resolve_names(list(match_column_names(headers)))
    return merge_profiles(*map(convert_to_profile, sources, map(selection.restrict_names, headers)))


def list_profile_files(source: str | os.PathLike[str]) -> list[str]:
    """Return the files of a directory or glob that holds profiles and no table, and otherwise none."""
    if os.path.isfile(source) or "://" in os.fspath(source) or source in ("", "-"):
        return []
    listing = create_listing(source)
    profiles = [
        path
        for path in listing.paths + listing.skipped_paths
        if not is_hidden_name(path.name) and is_profile_file(path)
    ]
    return [] if set(listing.paths) - set(profiles) else sorted(map(str, profiles))


def open_source(source: Any, options: ReadOptions, name: str) -> SourceTable | TableProfile:
    """Load a profile file, named as the file is, or open a table. `name` is for a table without a path."""
    if isinstance(source, TableProfile):
        return source
    if is_profile_file(source):
        path = os.path.abspath(os.path.expanduser(os.fsdecode(source)))
        return replace(load_profile(path), name=format_path(os.path.basename(path)), paths=(path,))
    return open_table(source, options, name)


def get_column_names(source: SourceTable | TableProfile) -> Sequence[str]:
    return (
        [column.name for column in source.columns]
        if isinstance(source, TableProfile)
        else source.column_names
    )


def convert_to_profile(
    source: SourceTable | TableProfile, selection: ColumnSelection, **options: bool
) -> TableProfile:
    """Profile the columns of a `selection` with exact names. `options` are those of `ProfileAccumulator`."""
    if isinstance(source, SourceTable):
        typed, profile = profile_table(source, selection.columns, selection.ignore, selection.types, options)
        return replace(profile, notes=typed.notes, paths=tuple(str(path.absolute()) for path in source.paths))
    profile = source.select_columns(selection.select_names(get_column_names(source)))
    if not profile.columns:
        raise ValueError(f"No column of {source.name} is left: see columns= and ignore=.")
    for column in profile.columns:
        if column.value_kind and (requested := selection.types.get(column.name, column.type)) != column.type:
            raise ValueError(
                f"types={ {column.name: requested}!r} needs the rows, but the profile {source.name} stores "
                f"{column.name!r} as {column.type}. Build the profile with that option."
            )
    return profile


def build_sample_profiles(
    samples: SampleSet, typed: TypedTables, columns: Sequence[ColumnSchema], **options: bool
) -> list[TableProfile]:
    """Profile every sample in one pass. `options` are those of `ProfileAccumulator`."""
    accumulator = ProfileAccumulator.from_columns(typed, columns, **options)
    summaries = samples.reduce_chunks(
        accumulator.summarize_chunk, accumulator.merge_summaries, accumulator.columns
    )
    return list(map(accumulator.create_profile, samples.names, summaries))
