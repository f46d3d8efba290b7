"""`TableProfile`: the summary of one table, which holds no rows and merges with others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

from howfar.containers.column_names import match_column_names
from howfar.render.messages import format_count, format_name_list
from howfar.render.quoting import escape_control_characters

UNPARSABLE, FORMAT, DUPLICATES, CORRELATIONS = "unparsable", "format", "duplicates", "correlations"


class Sketch(Protocol):
    """A mergeable summary of one feature. Register a new class in `storage.SKETCH_CLASSES`."""

    kind: ClassVar[str]
    """Its name in a file. The meaning of a released kind and of its fields never changes."""

    @classmethod
    def merge_sketches(cls, sketches: Sequence[Self]) -> Self:
        """Merge one or more sketches. The result must not depend on their order."""

    def compact_sketch(self, show_values: bool = False) -> Self:
        """Return the stored form: bounded in size and, unless `show_values`, without identifying values."""

    def serialize_sketch(self) -> dict[str, Any]:
        """Return JSON-compatible fields, which may contain int64 and float64 arrays."""

    @classmethod
    def deserialize_sketch(cls, fields: dict[str, Any]) -> Self: ...


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """The summary of one column."""

    name: str
    type: str
    """The name of its column type, which may be unknown to this release."""
    value_kind: str | None
    """How the values are written: "numbers", "dates" or "words". None if all are null."""
    unit: str | None
    """The unit written beside its numbers; "seconds" for durations."""
    null_count: int
    sketches: Mapping[str, Any] = field(repr=False)
    """The `Sketch` of each feature."""

    def describe_values(self) -> str:
        return f"{self.value_kind} in {self.unit}" if self.unit else self.value_kind or "no values"


@dataclass(frozen=True, eq=False, repr=False)
class TableProfile:
    """The summary of a table, from `build_profile`, `load_profile` or `merge_profiles`.

    It stands in for the table in `compare` and `monitor_batches`.

    Attributes
    ----------
    name : str
    row_count : int
    columns : tuple
        One summary per column, with its `name`, `type` and `null_count`.
    sketches : mapping
        The summaries of whole rows: duplicates, correlations and design effects.
    notes : tuple of str
        What was assumed when the table was read, or lost when profiles were merged.

    Examples
    --------
    >>> import howfar
    >>> howfar.build_profile({"price": [1.5, 2.5, None], "shop": ["north", "south", "north"]})
    Profile of the table: 3 rows, 2 columns: price (number) and shop (category)
    """

    name: str
    row_count: int
    columns: tuple[ColumnProfile, ...]
    sketches: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    """The files that were read, which `save_profile` never overwrites. They are not stored."""

    def select_columns(self, names: Iterable[str]) -> "TableProfile":
        """Return the profile of the columns `names`."""
        selected = set(names)
        return replace(self, columns=tuple(column for column in self.columns if column.name in selected))

    def __repr__(self) -> str:
        listing = format_name_list([f"{column.name} ({column.type})" for column in self.columns], 20)
        size = f"{format_count(self.row_count, 'row')}, {format_count(len(self.columns), 'column')}"
        return escape_control_characters(f"Profile of {self.name}: {size}: {listing}")


def find_common_type(columns: Sequence[ColumnProfile]) -> str | None:
    """Return the type under which the columns are comparable, or None if they hold different things."""
    columns = [column for column in columns if column.value_kind] or columns
    types = {column.type for column in columns}
    if len({column.unit for column in columns} - {None}) > 1:
        return None
    if len(types) == 1:
        return types.pop()
    if len({column.value_kind for column in columns}) > 1:
        return None
    # As between tables, a key in one is a key in all.
    return "id" if "id" in types else "text" if types == {"text", "category"} else None


def find_common_features(columns: Sequence[ColumnProfile]) -> list[str]:
    """Return the features that all columns with values have, in the order of the least such list."""
    listings = [list(column.sketches) for column in columns if column.value_kind] or [[]]
    return [name for name in min(listings) if name != UNPARSABLE and all(name in one for one in listings)]


def merge_profiles(*profiles: TableProfile) -> TableProfile:
    """Merge the profiles of disjoint sets of rows. The order of the arguments does not matter.

    A column that some profiles lack is null in their rows.

    Parameters
    ----------
    *profiles : TableProfile

    Returns
    -------
    TableProfile

    Raises
    ------
    TypeError
        If an argument is not a profile.
    ValueError
        If there is no argument, or a column has incompatible types or units.

    Examples
    --------
    >>> import howfar
    >>> parts = [howfar.build_profile({"price": prices}) for prices in ([1.5, 2.5], [3.5])]
    >>> howfar.merge_profiles(*parts).row_count
    3
    """
    if not profiles:
        raise ValueError("merge_profiles needs at least one profile.")
    for profile in profiles:
        if not isinstance(profile, TableProfile):
            raise TypeError(
                f"merge_profiles takes the results of build_profile or load_profile, each as one argument; "
                f"got a {type(profile).__name__}."
            )
    if len(profiles) == 1:
        return profiles[0]
    ordered = sorted(profiles, key=lambda profile: [column.name for column in profile.columns])
    row_count = sum(profile.row_count for profile in profiles)
    notes, columns = {note for profile in profiles for note in profile.notes}, []
    headers = [[column.name for column in profile.columns] for profile in ordered]
    for name, indices in match_column_names(headers).items():
        parts = [
            (one, one.columns[index])
            for one, index in zip(ordered, indices, strict=True)
            if index is not None
        ]
        value_count = sum(profile.row_count - column.null_count for profile, column in parts)
        columns.append(_merge_columns(name, parts, row_count - value_count))
        if len(parts) < len(profiles):
            notes.add(f"Some merged profiles lack {name!r}, which counts as missing there.")
    shared_names = sorted(set.intersection(*(set(profile.sketches) for profile in profiles)))
    return TableProfile(
        "merged profiles",
        row_count,
        tuple(columns),
        {name: _merge_stored_sketches([one.sketches[name] for one in profiles]) for name in shared_names},
        tuple(sorted(notes)),
        tuple(path for profile in profiles for path in profile.paths),
    )


def _merge_columns(
    name: str, parts: Sequence[tuple[TableProfile, ColumnProfile]], null_count: int
) -> ColumnProfile:
    columns = [column for _, column in parts]
    type_name = find_common_type(columns)
    if type_name is None and any(column.value_kind for column in columns):
        examples = {
            (column.type, column.describe_values()): one.name for one, column in parts if column.value_kind
        }
        listing = ", ".join(f"{kind} ({own}) in {table}" for (own, kind), table in examples.items())
        raise ValueError(
            f"The profiles cannot be merged, since {name!r} holds {listing}. Build them with the same "
            "types=, or exclude the column with ignore=."
        )
    names = find_common_features(columns) + [UNPARSABLE] * any(UNPARSABLE in one.sketches for one in columns)
    sources = [column.sketches for column in columns if column.value_kind]
    return ColumnProfile(
        name,
        type_name or "category",
        max((column.value_kind for column in columns if column.value_kind), default=None),
        max((column.unit for column in columns if column.unit), default=None),
        null_count,
        {one: _merge_stored_sketches([own[one] for own in sources if one in own]) for one in names},
    )


def _merge_stored_sketches(sketches: Sequence[Sketch]) -> Sketch:
    return type(sketches[0]).merge_sketches(sketches).compact_sketch()
