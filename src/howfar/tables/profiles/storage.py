"""Saving and loading of profiles."""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from howfar.render.output import validate_output_path, write_file_atomically
from howfar.tables.profiles.category_sketch import CategorySketch
from howfar.tables.profiles.container import (
    ProfileFormatError,
    Section,
    decode_payload,
    encode_payload,
    iterate_sections,
    join_sections,
)
from howfar.tables.profiles.design_effects import DesignEffectSketch
from howfar.tables.profiles.duplicate_sketch import DuplicateSketch
from howfar.tables.profiles.moment_sketch import MomentSketch
from howfar.tables.profiles.quantile_sketch import QuantileSketch
from howfar.tables.profiles.table_profile import ColumnProfile, Sketch, TableProfile
from howfar.tables.sources.directories import format_path

SKETCH_CLASSES: dict[str, type[Sketch]] = {
    one.kind: one
    for one in (QuantileSketch, CategorySketch, DuplicateSketch, MomentSketch, DesignEffectSketch)
}

_TABLE_TAG, _COLUMN_TAG = "TABL", "COLN"


def save_profile(profile: TableProfile, path: str | os.PathLike[str]) -> None:
    """Write a profile to a file, atomically. Every later release can load it.

    Parameters
    ----------
    profile : TableProfile
    path : str or path-like
        The conventional suffix is `.howfar`.

    Raises
    ------
    TypeError
        If `profile` is not a profile.
    ValueError
        If `path` is one of the profiled files.
    OSError
        If `path` cannot be written. An existing file is then unchanged.

    Examples
    --------
    >>> import howfar, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     howfar.save_profile(howfar.build_profile({"x": [1.5, 2.5]}), f"{directory}/x.howfar")
    """
    if not isinstance(profile, TableProfile):
        raise TypeError(f"profile must be the result of build_profile; got a {type(profile).__name__}.")
    path = os.path.expanduser(os.fsdecode(path))
    validate_output_path(path, profile.paths)
    write_file_atomically(path, join_sections(serialize_profile(profile)))


def load_profile(path: str | os.PathLike[str]) -> TableProfile:
    """Read a profile that this or an earlier release saved. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    TableProfile

    Raises
    ------
    ValueError
        If the file is no profile, is damaged, or has a newer format version.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> import howfar, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     howfar.save_profile(howfar.build_profile({"x": [1.5, 2.5]}), f"{directory}/x.howfar")
    ...     howfar.load_profile(f"{directory}/x.howfar").row_count
    2
    """
    path = os.path.expanduser(os.fsdecode(path))
    name = format_path(path)
    with open(path, "rb") as file:
        sections = list(iterate_sections(file, name))
    skipped_kinds: set[str] = set()

    def deserialize_sketches(entries: list[dict[str, Any]]) -> dict[str, Sketch]:
        skipped_kinds.update(entry["kind"] for entry in entries if entry["kind"] not in SKETCH_CLASSES)
        return {
            str(entry["feature"]): SKETCH_CLASSES[entry["kind"]].deserialize_sketch(entry)
            for entry in entries
            if entry["kind"] in SKETCH_CLASSES
        }

    with report_damage(name):
        [table] = [decode_payload(payload) for tag, payload in sections if tag == _TABLE_TAG]
        columns = tuple(
            ColumnProfile(
                str(fields["name"]),
                str(fields["type"]),
                fields["value_kind"],
                fields["unit"],
                int(fields["null_count"]),
                deserialize_sketches(fields["sketches"]),
            )
            for fields in (decode_payload(payload) for tag, payload in sections if tag == _COLUMN_TAG)
        )
        row_count, sketches = int(table["row_count"]), deserialize_sketches(table["sketches"])
        has_valid_counts = row_count > 0 and all(0 <= column.null_count <= row_count for column in columns)
        if len(columns) != table["column_count"] or not has_valid_counts:
            raise ValueError("its counts of rows or columns are inconsistent")
        notes = [str(note) for note in table["notes"]]
        notes += [
            f"{name} has a {kind!r} sketch, which needs a newer howfar." for kind in sorted(skipped_kinds)
        ]
        return TableProfile(str(table["name"]), row_count, columns, sketches, tuple(notes))


def serialize_profile(profile: TableProfile) -> list[Section]:
    """Return the section of the table, then that of each column."""
    table = {
        "name": profile.name,
        "row_count": profile.row_count,
        "column_count": len(profile.columns),
        "notes": profile.notes,
        "sketches": _serialize_sketches(profile.sketches),
    }
    columns = (
        {
            "name": column.name,
            "type": column.type,
            "value_kind": column.value_kind,
            "unit": column.unit,
            "null_count": column.null_count,
            "sketches": _serialize_sketches(column.sketches),
        }
        for column in profile.columns
    )
    return [(_TABLE_TAG, encode_payload(table)), *((_COLUMN_TAG, encode_payload(one)) for one in columns)]


def _serialize_sketches(sketches: Mapping[str, Sketch]) -> list[dict[str, Any]]:
    return [{"feature": name, "kind": one.kind, **one.serialize_sketch()} for name, one in sketches.items()]


@contextlib.contextmanager
def report_damage(name: str) -> Iterator[None]:
    """Convert the errors of decoding sections that have valid checksums but invalid content."""
    try:
        yield
    except ProfileFormatError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        zlib.error,
        struct.error,
    ) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise ProfileFormatError.from_damage(name, cause) from None
