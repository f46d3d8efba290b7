"""Atomic writing of output files, which never overwrites an input."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path


def is_same_file(first: str | Path | int, second: str | Path | int) -> bool:
    """Return whether two paths or descriptors refer to one existing file, through any kind of link."""
    try:
        return os.path.samestat(os.stat(first), os.stat(second))
    except (OSError, ValueError):
        return False


def validate_output_path(path: str | Path, inputs: Iterable[str | Path | int] = ()) -> None:
    """Raise ValueError if `path` is one of `inputs`, and OSError if it cannot be written."""
    if "://" in str(path):
        # A URL may contain a password, so it is not quoted.
        raise ValueError("Cannot write to a URL. Give the path of a local file.")
    if any(is_same_file(path, source) for source in inputs):
        raise ValueError(f"{path} is an input, and is never overwritten. Choose another name for the output.")
    with _attribute_errors_to(path):
        if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
            raise IsADirectoryError(errno.EISDIR, "it is a directory; name a file")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        if not _is_special_file(path):
            target = Path(os.path.realpath(path))
            if not target.parent.is_dir():
                raise FileNotFoundError(errno.ENOENT, f"there is no directory {target.parent}")
            with _reserve_temporary_path(target) as temporary_path:
                temporary_path.touch(exist_ok=False)


def write_file_atomically(path: str | Path, content: str | bytes) -> None:
    """Write `content`, a string as UTF-8. On failure, an existing file at `path` is unchanged."""
    validate_output_path(path)
    content = content.encode() if isinstance(content, str) else content
    with _attribute_errors_to(path):
        if _is_special_file(path):
            Path(path).write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        with _reserve_temporary_path(target) as temporary_path:
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)


def _is_special_file(path: str | Path) -> bool:
    """Return whether `path` is a pipe or a device, which must be written to and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused path in the directory of `target`, and delete any file left there."""
    temporary_path = target.with_name(f".howfar-{secrets.token_hex(8)}.tmp")
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def _attribute_errors_to(path: str | Path) -> Iterator[None]:
    """Reraise an OSError with `path` in its message, in place of the temporary path."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from None
