"""Access to the bytes of one input file: decompression, copies of pipes, and detection of the format."""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from howfar.tables.sources.files import get_format_suffix, is_hidden_name

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# `zstd --long` and archives such as Pushshift's use windows above the default limit of 128 MB.
_ZSTD_OPTIONS = {
    zstd.DecompressionParameter.window_log_max: zstd.DecompressionParameter.window_log_max.bounds()[1]
}
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[IO[bytes]], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ",): lzma.open,
    # pzstd writes a skippable frame first.
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): functools.partial(zstd.open, options=_ZSTD_OPTIONS),
}
_ZIP_ENCRYPTED_FLAG = 1
# Unsupported formats are listed so that they are not read as text, or reported as a wrong encoding.
_SIGNATURES = {
    "Parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "Arrow": rb"ARROW1\0",
    "Arrow stream": rb"\xff\xff\xff\xff",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "encrypted Parquet": rb"PARE.{0,8}\0",
    "Feather 1": rb"FEA1\0",
    "ORC": rb"ORC.{0,8}\0",
    "Avro": rb"Obj\x01",
    "SQLite": rb"SQLite format 3\0",
    "DuckDB": rb".{8}DUCK..\0{6}",
    "NumPy": rb"\x93NUMPY",
    "PDF": rb"%PDF",
    "pickle": rb"\x80[\x02-\x05]",
    "HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html)",
}
# Byte order marks, the zero bytes of UTF-16, and white space.
_JSON_PADDING = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


class SourceFile:
    """A file that can be read more than once. `name` identifies it in messages."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.byte_count = path.stat().st_size

    @classmethod
    def copy_stream(cls, stream: IO[Any], name: str) -> "SourceFile":
        """Copy `stream` to a temporary file, which is deleted with the returned object."""
        with tempfile.NamedTemporaryFile(prefix="howfar-", delete=False) as copy:
            file = cls(Path(copy.name), name)
            weakref.finalize(file, _delete_copy, copy.name, os.getpid())
            if isinstance(stream.read(0), str):
                copy.writelines(line.encode() for line in stream)
            else:
                shutil.copyfileobj(stream, copy)
            file.byte_count = copy.tell()
        return file

    def decompress_file(self) -> "SourceFile":
        """Return a decompressed temporary copy, or this file if it is not compressed."""
        with self.open() as (stream, _):
            is_compressed = not isinstance(stream, io.BufferedReader)
            return SourceFile.copy_stream(stream, self.name) if is_compressed else self

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """Yield the decompressed stream and a function that returns the proportion of the file read."""
        try:
            with self.path.open("rb") as raw_stream:
                yield self._wrap_decompressor(raw_stream), lambda: raw_stream.tell() / max(self.byte_count, 1)
        except PermissionError:
            raise PermissionError(f"{self.name} cannot be read: permission denied.") from None
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
            raise ValueError(f"{self.name} is truncated or corrupted ({error}). Copy it again.") from None
        self.validate_size()

    def validate_size(self) -> None:
        """Raise ValueError if the file has shrunk since this object was created."""
        if not self.path.exists() or self.path.stat().st_size < self.byte_count:
            raise ValueError(f"{self.name} was truncated while it was read. Wait until it is written.")

    def read_bytes(self, byte_count: int = -1) -> bytes:
        """Return the first `byte_count` decompressed bytes, or all of them."""
        with self.open() as (stream, _):
            return stream.read(byte_count)

    def detect_format(self) -> str:
        """Return a key of `_SIGNATURES`, "JSON" or "delimited".

        The first bytes determine the format, because a pipe has no suffix and a suffix may be wrong.
        """
        prefix, suffix = self.read_bytes(256), get_format_suffix(self.path)
        if not prefix:
            raise ValueError(f"{self.name} is empty.")
        if suffix == ".parquet" and prefix.startswith(b"PAR1"):
            return "Parquet"
        if suffix == ".npz" and prefix.startswith(b"PK"):
            return "an archive of NumPy arrays"
        for format_name, signature in _SIGNATURES.items():
            if re.match(signature, prefix, re.DOTALL):
                return format_name
        if suffix in (".parquet", ".xlsx") and b"\n" not in prefix:
            raise ValueError(f"{self.name} is corrupted: it lacks the signature of a {suffix} file.")
        is_json = prefix.translate(None, _JSON_PADDING).startswith((b'{"', b"{}", b"[{", b"[]"))
        return "JSON" if is_json else "delimited"

    def _wrap_decompressor(self, stream: io.BufferedReader) -> IO[bytes]:
        prefix = stream.peek(8)
        if prefix.startswith(b"PK") and self.path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(stream)
            members = [
                member
                for member in archive.infolist()
                if not (member.is_dir() or is_hidden_name(member.filename))
            ]
            if len(members) != 1 or members[0].flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise ValueError(f"{self.name} is not an unencrypted archive of one file. Extract it first.")
            return archive.open(members[0])
        for signatures, open_compressed in _DECOMPRESSORS.items():
            if prefix.startswith(signatures):
                return open_compressed(stream)
        return stream


def create_unsupported_format_error(name: str, detail: str) -> ValueError:
    """Return the error for a file in no supported format; `detail` is a sentence on the cause."""
    return ValueError(
        f"{name} is not a table that howfar reads (CSV, TSV, Parquet, Arrow, xlsx, JSON Lines, .npy, "
        f"SQLite or DuckDB). {detail}"
    )


def _delete_copy(path: str, owner_process_id: int) -> None:
    # A forked child must not delete the copy that its parent uses.
    if os.getpid() == owner_process_id:
        Path(path).unlink(missing_ok=True)
