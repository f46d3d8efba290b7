"""A stream of frames that can be read only once, stored in a temporary file for the later passes."""

import tempfile
from collections.abc import Iterable

import polars as pl

from howfar.runtime.progress import track_progress
from howfar.tables.sources.formats.frames import FramePart
from howfar.tables.sources.spool import SpoolPart


class SnapshotPart(SpoolPart):
    """All rows of `batches`, which have the same columns. Only one batch is in memory at a time."""

    def __init__(self, batches: Iterable[pl.DataFrame], name: str) -> None:
        super().__init__((), compression="lz4")
        self.name = name
        with track_progress(f"Fetching {name}", None):
            for batch in batches:
                part = FramePart(batch, name)
                self.column_names, self.notes = part.column_names, part.notes
                self.estimated_row_count += batch.height
                for chunk, _ in part.read_chunks(range(len(part.column_names)), ()):
                    self.add_chunk(chunk)
                if not self.is_complete:
                    raise ValueError(
                        f"The rows of {name} need more than a quarter of the free space in "
                        f"{tempfile.gettempdir()}, or it is not writable. Select fewer rows or set TMPDIR."
                    )
