"""Listing of the files that a path, directory or glob pattern refers to."""

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from howfar.tables.sources.credentials import get_url_scheme

TABLE_SUFFIXES = frozenset(".csv .tsv .tab .parquet .pq .jsonl .ndjson .xlsx .feather .arrow .arrows".split())  # noqa: SIM905
# Files with these suffixes may be parts (Hive's 000000_0, Spark's .c000) or documentation and metadata.
_AMBIGUOUS_SUFFIX = re.compile(r"|\.(txt|json|dat|ipc|npy|parq|c?\d+)")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst", ".zstd")
_WILDCARD = re.compile(r"[*?[]")


class FileListing(NamedTuple):
    """The contents of a directory, or the matches of a pattern."""

    root: Path
    """The directory, or the part of the pattern before its first wildcard."""
    paths: list[Path]
    """The files that may contain rows, in order."""
    skipped_paths: list[Path]
    """The other files, and the directories that were not searched."""


def list_source_files(source: str | os.PathLike[str]) -> list[Path]:
    """Return the files that reading `source` may open; none for "-", a URL or a missing file."""
    return (
        [] if os.fspath(source) == "-" or get_url_scheme(os.fspath(source)) else create_listing(source).paths
    )


def create_listing(source: str | os.PathLike[str]) -> FileListing:
    """List a file, directory or glob pattern."""
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        root, entries = path, list(_walk_directory(path))
    elif os.path.exists(path):
        return FileListing(path.parent, [path], [])
    else:
        root = Path(*itertools.takewhile(lambda name: not _WILDCARD.search(name), path.parts))
        entries = list(_expand_pattern(path, root))
    paths = list(dict.fromkeys(entry for entry, is_candidate in entries if is_candidate))
    # An indented JSON object is metadata, or the report of an earlier run.
    paths = [candidate for candidate in paths if not _is_indented_json(candidate)] or paths
    return FileListing(root, paths, sorted({entry for entry, _ in entries}.difference(paths)))


def is_hidden_name(name: str) -> bool:
    """Match dotfiles, Excel's lock files, and _SUCCESS or _temporary, but not the partition _day=1."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def get_format_suffix(path: Path) -> str:
    """Return the suffix in lower case, ignoring a compression suffix."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSION_SUFFIXES else path).suffix.lower()


def _walk_directory(directory: Path, ancestors: Sequence[Path] = ()) -> Iterator[tuple[Path, bool]]:
    """Yield each entry, following symbolic links, and whether it may contain rows."""
    ancestors = [*ancestors, directory.resolve()]
    for path in sorted(directory.iterdir()):
        if is_hidden_name(path.name):
            yield path, False
        elif not path.is_dir():
            suffix = get_format_suffix(path)
            has_data_suffix = suffix in TABLE_SUFFIXES or bool(_AMBIGUOUS_SUFFIX.fullmatch(suffix))
            yield path, has_data_suffix and path.is_file()
        elif any(ancestor.is_relative_to(path.resolve()) for ancestor in ancestors):
            # Following this link would never end.
            yield path, False
        else:
            yield from _walk_directory(path, ancestors)


def _expand_pattern(pattern: Path, root: Path) -> Iterator[tuple[Path, bool]]:
    """Like `_walk_directory`. A hidden name is included only if the pattern has its first character."""
    components = pattern.relative_to(root).parts

    def is_excluded(name: str) -> bool:
        return is_hidden_name(name) and not any(
            component[0] == name[0] and fnmatch.fnmatch(name, component) for component in components
        )

    for match in map(Path, sorted(glob.glob(str(pattern), recursive=True))):
        names = match.relative_to(root).parts
        depth = next((depth for depth, name in enumerate(names, 1) if is_excluded(name)), None)
        if depth:
            yield root.joinpath(*names[:depth]), False
        elif match.is_dir():
            yield from _walk_directory(match)
        else:
            yield match, match.exists()


def _is_indented_json(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    with path.open("rb") as stream:
        return stream.read(2) in (b"{\n", b"{\r")
