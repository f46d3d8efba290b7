"""Decoding of a text file into blocks of complete lines in UTF-8."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from typing import IO

from howfar.tables.sources.source_file import SourceFile

_ENCODING_NOTES = {
    "utf_16": "{} was read as UTF-16.",
    "cp1252": "{} was read as Windows-1252; if its letters look wrong, pass encoding= to name another.",
}
_LINE_ENDING_SAMPLE_BYTES = 1 << 16
_BARE_CARRIAGE_RETURN = re.compile(rb"\r[^\n]")


def _extend_to_line_end(stream: IO[bytes], byte_count: int) -> int:
    """Return `byte_count` plus the rest of the line, if that is cheap to find, which saves a copy."""
    if type(stream) is not io.BufferedReader:
        return byte_count
    position = stream.tell()
    stream.seek(position + byte_count)
    rest = stream.readline(byte_count)
    stream.seek(position)
    return byte_count + len(rest)


class TextFile:
    """A text file in UTF-8, UTF-16 or `encoding` (Windows-1252 by default), with any line endings."""

    def __init__(self, file: SourceFile, encoding: str | None) -> None:
        self._file, self._legacy_encoding = file, encoding or "cp1252"
        self._encoding: str | None = None
        """None while all bytes have been ASCII."""
        self.notes: list[str] = []

    def read_blocks(self, byte_count: int) -> Iterator[tuple[bytes, float]]:
        """Yield complete lines in blocks of about `byte_count` bytes, and the proportion of the file read."""
        remainder = b""
        for buffer, progress in self._read_utf8(byte_count):
            if _BARE_CARRIAGE_RETURN.search(buffer, 0, _LINE_ENDING_SAMPLE_BYTES):
                buffer = re.sub(rb"\r+\n?", b"\n", buffer)
            end = buffer.rfind(b"\n") + 1
            if end == len(buffer) > 0:
                yield remainder + buffer, progress
            elif end:
                yield b"".join((remainder, memoryview(buffer)[:end])), progress
            remainder = buffer[end:] if end else remainder + buffer
        if remainder:
            yield remainder, 1.0

    def decode_block(self, block: bytes) -> str:
        """Convert a block of `read_blocks` to a string."""
        try:
            return block.decode()
        except UnicodeError:
            raise self._create_decoding_error() from None

    def _read_utf8(self, byte_count: int) -> Iterator[tuple[bytes, float]]:
        decoder = None
        with self._file.open() as (stream, get_progress):
            while buffer := stream.read(_extend_to_line_end(stream, byte_count)):
                is_last = len(buffer) < byte_count
                if self._encoding is None and (not buffer.isascii() or b"\0" in buffer[:2]):
                    buffer += stream.readline()
                    # In UTF-16, that line feed may be half of a code unit.
                    self._detect_encoding(buffer.removesuffix(b"\n") if len(buffer) % 2 else buffer)
                if self._encoding not in (None, "utf_8"):
                    decoder = decoder or codecs.getincrementaldecoder(self._encoding)()
                    try:
                        buffer = decoder.decode(buffer, is_last).encode()
                    except UnicodeError:
                        raise self._create_decoding_error() from None
                yield buffer.removeprefix(codecs.BOM_UTF8), get_progress()

    def _detect_encoding(self, sample: bytes) -> None:
        from charset_normalizer import from_bytes

        # ASCII text in UTF-16 without a byte order mark is also valid UTF-8.
        candidates = ["utf_16", self._legacy_encoding] + ["utf_8"] * (b"\0" not in sample[:2])
        # The library's scores assume prose. With these arguments, it decides by which encodings are valid.
        match = from_bytes(sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=candidates).best()
        if match is None:
            raise self._create_decoding_error()
        self._encoding = match.encoding
        if match.encoding in _ENCODING_NOTES:
            self.notes.append(_ENCODING_NOTES[match.encoding].format(self._file.name))

    def _create_decoding_error(self) -> ValueError:
        return ValueError(
            f"{self._file.name} is binary, or is not entirely in UTF-8, UTF-16 or {self._legacy_encoding}. "
            "If it is a table, pass encoding= to name its encoding."
        )
