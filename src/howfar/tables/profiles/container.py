"""The container of a profile file: a header, then checksummed sections of JSON and arrays.

docs/profiles.md specifies it. Every later release must read what any release wrote.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

MAGIC = b"\x89HOWFAR\n"
FORMAT_VERSION = 1

Section = tuple[str, bytes]
"""A tag of four ASCII letters, and an encoded payload."""

_END_TAG = "DONE"
_UINT32 = struct.Struct("<I")
_SECTION_HEADER = struct.Struct("<4sI")
_MAX_PAYLOAD_BYTES = 2**28
_ARRAY_DTYPES = {"int64": "<i8", "float64": "<f8"}


class ProfileFormatError(ValueError):
    """A file is no profile, is damaged, or needs a newer release."""

    @classmethod
    def from_damage(cls, name: str, cause: object) -> "ProfileFormatError":
        return cls(f"The profile {name} is damaged: {cause}. Restore it, or build it again.")


def encode_payload(fields: dict[str, Any]) -> bytes:
    """Compress JSON-compatible `fields`, which may contain int64 and float64 arrays."""
    data = bytearray()

    def encode_array(array: np.ndarray) -> dict[str, Any]:
        reference = {"$array": array.dtype.name, "shape": array.shape, "offset": len(data)}
        values = np.ascontiguousarray(array, _ARRAY_DTYPES[array.dtype.name])
        # Grouping the bytes by significance turns small numbers into runs of zeros.
        data.extend(values.reshape(-1).view(np.uint8).reshape(-1, 8).T.tobytes())
        return reference

    text = json.dumps(fields, default=encode_array, allow_nan=False, separators=(",", ":")).encode()
    return zlib.compress(_UINT32.pack(len(text)) + text + data)


def decode_payload(payload: bytes) -> dict[str, Any]:
    """Invert `encode_payload`."""
    decompressor = zlib.decompressobj()
    content = decompressor.decompress(payload, _MAX_PAYLOAD_BYTES)
    if not decompressor.eof:
        raise ValueError(f"a section is incomplete or larger than {_MAX_PAYLOAD_BYTES:,} bytes")
    data_start = _UINT32.size + _UINT32.unpack_from(content)[0]

    def decode_array(fields: dict[str, Any]) -> Any:
        # Arrays of other dtypes belong to fields of a later release, which are never accessed.
        if fields.get("$array") not in _ARRAY_DTYPES:
            return fields
        planes = np.frombuffer(
            content, np.uint8, 8 * math.prod(fields["shape"]), data_start + fields["offset"]
        )
        values = np.ascontiguousarray(planes.reshape(8, -1).T).view(_ARRAY_DTYPES[fields["$array"]])
        return values.astype(fields["$array"]).reshape(fields["shape"])

    return json.loads(content[_UINT32.size : data_start].decode(), object_hook=decode_array)


def join_sections(sections: Iterable[Section]) -> bytes:
    """Return the content of a file."""
    parts = [MAGIC, _UINT32.pack(FORMAT_VERSION)]
    for tag, payload in [*sections, (_END_TAG, b"")]:
        block = _SECTION_HEADER.pack(tag.encode(), len(payload)) + payload
        parts += [block, _UINT32.pack(zlib.crc32(block))]
    return b"".join(parts)


def iterate_sections(file: BinaryIO, name: str) -> Iterator[Section]:
    """Yield the verified sections of `file`, reading no further than the caller iterates."""

    def read_bytes(count: int) -> bytes:
        if count > _MAX_PAYLOAD_BYTES or len(content := file.read(count)) < count:
            raise ProfileFormatError.from_damage(name, "it ends before its last section")
        return content

    if file.read(len(MAGIC)) != MAGIC:
        raise ProfileFormatError(f"{name} is not a howfar profile, or its first bytes are damaged.")
    [version] = _UINT32.unpack(read_bytes(_UINT32.size))
    if version > FORMAT_VERSION:
        raise ProfileFormatError(
            f"The profile {name} has format version {version}, which is newer than version {FORMAT_VERSION} "
            "that this release reads. Upgrade howfar."
        )
    if not version:
        raise ProfileFormatError.from_damage(name, "its format version is 0")
    while True:
        header = read_bytes(_SECTION_HEADER.size)
        tag, length = _SECTION_HEADER.unpack(header)
        payload = read_bytes(length)
        if _UINT32.unpack(read_bytes(_UINT32.size))[0] != zlib.crc32(payload, zlib.crc32(header)):
            raise ProfileFormatError.from_damage(name, "a checksum does not match")
        if tag == _END_TAG.encode():
            break
        yield tag.decode("latin-1"), payload
    if file.read(1):
        raise ProfileFormatError.from_damage(name, "it has data after its last section")


def is_profile_file(source: object) -> bool:
    """Return whether `source` is the path of a regular file that is, or is named as, a profile."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = os.path.expanduser(os.fsdecode(source))
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.endswith(".howfar") or file.read(len(MAGIC)) == MAGIC
