"""A temporary file with the parsed rows of a large text file, so that later passes do not parse again."""

import io
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Collection, Sequence
from typing import Literal

import polars as pl

from howfar.tables.sources.table import ChunkIterator, TablePart

# Two tables leave half of the space free, which matters if the temporary directory is in memory.
_MAX_FREE_SPACE_PROPORTION = 0.25


class SpoolPart(TablePart):
    """A cache of chunks. If it runs out of space, it discards them and sets `is_complete` to False."""

    def __init__(
        self, column_names: Sequence[str], compression: Literal["uncompressed", "lz4"] = "uncompressed"
    ) -> None:
        super().__init__(column_names)
        self._compression = compression
        self._offsets = [0]
        try:
            self._max_byte_count = _MAX_FREE_SPACE_PROPORTION * shutil.disk_usage(tempfile.gettempdir()).free
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError:
            self.is_complete = False
        else:
            self.is_complete = True
            weakref.finalize(self, self._file.close)

    def add_chunk(self, chunk: pl.DataFrame) -> None:
        """Append `chunk`, unless the cache has been discarded."""
        if not self.is_complete:
            return
        buffer = io.BytesIO()
        chunk.write_ipc(buffer, compression=self._compression)
        self._offsets.append(self._offsets[-1] + buffer.tell())
        has_space = self._offsets[-1] < self._max_byte_count
        try:
            self.is_complete = has_space and self._file.write(buffer.getbuffer()) == buffer.tell()
        except OSError:
            self.is_complete = False
        if not self.is_complete:
            self._file.close()

    def read_chunks(self, column_indices: Sequence[int], verbatim_indices: Collection[int]) -> ChunkIterator:
        for start, end in itertools.pairwise(self._offsets):
            self._file.seek(start)
            chunk = pl.read_ipc(self._file.read(end - start), columns=list(map(str, column_indices)))
            yield chunk, end / self._offsets[-1]
