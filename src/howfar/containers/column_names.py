"""Deduplication of column names, matching between tables, and lookup of a name that a user gives."""

import ast
import contextlib
import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from howfar.render.messages import format_quoted_list

_IGNORED_CHARACTERS = re.compile(r"[\s_.#\-()\[\]\ufeff\u200b]+")
# Parquet and Arrow store a label of a pandas MultiIndex as the repr of a tuple of strings.
_TUPLE_REPR = re.compile(r"""\(['"].*['"],?\)""")


def make_unique_names(labels: Iterable[object]) -> list[str]:
    """Convert `labels` to distinct strings. A duplicate gets a numeric suffix: x, x (2)."""
    names = [_format_label(label) or f"column {number}" for number, label in enumerate(labels, 1)]
    reserved_names, seen_names = set(names), set()
    for index, name in enumerate(names):
        if name in seen_names:
            candidates = (f"{name} ({number})" for number in range(2, len(names) + 2))
            names[index] = next(candidate for candidate in candidates if candidate not in reserved_names)
            reserved_names.add(names[index])
        seen_names.add(name)
    return names


def match_column_names(headers: Sequence[Sequence[str]]) -> dict[str, list[int | None]]:
    """Map each column, by its first name, to its index in each of `headers` (None where it is absent).

    Names match exactly or, if the match is unique, ignoring case, white space and `_ - . # ( ) [ ]`.
    """
    indices: dict[str, list[int | None]] = {}
    for header_index, header in enumerate(headers):
        exact_matches = set(header) & indices.keys()
        unmatched_names = [name for name in indices if name not in exact_matches]
        new_counts = Counter(_normalize_name(name) for name in header if name not in exact_matches)
        keys = list(map(_normalize_name, unmatched_names))
        known_counts = Counter(keys)
        normalized_matches = {
            key: name
            for key, name in zip(keys, unmatched_names, strict=True)
            if new_counts[key] == known_counts[key] == 1
        }
        for column_index, name in enumerate(header):
            if name not in exact_matches:
                name = normalized_matches.get(_normalize_name(name), name)
            indices.setdefault(name, [None] * len(headers))[header_index] = column_index
    return indices


def resolve_column_name(label: object, names: Sequence[str], parameter: str) -> str:
    """Return the element of `names` that matches `label`. Error messages start with `parameter`."""
    name = _format_label(label)
    if name in names:
        return name
    matches = [candidate for candidate in names if _normalize_name(candidate) == _normalize_name(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(
            f"{parameter} names {name!r}, which could be {format_quoted_list(matches)}. Give the exact name."
        )
    names_by_key = {_normalize_name(candidate): candidate for candidate in names}
    closest_key = difflib.get_close_matches(_normalize_name(name), names_by_key, n=1, cutoff=0)[0]
    raise ValueError(
        f"{parameter} names {name!r}, but there is no such column. "
        f"Did you mean {names_by_key[closest_key]!r}?"
    )


def _format_label(label: object) -> str:
    if isinstance(label, str) and _TUPLE_REPR.fullmatch(label):
        with contextlib.suppress(SyntaxError, ValueError):
            levels = ast.literal_eval(label)
            label = levels if isinstance(levels, tuple) else label
    if isinstance(label, tuple):
        return ".".join(filter(None, map(_format_label, label)))
    return " ".join(str(label).split())


def _normalize_name(name: str) -> str:
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKC", name)).casefold() or name
