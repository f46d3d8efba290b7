"""The datasets and scanners of `pyarrow.dataset`."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from howfar.containers.arrow_conversion import convert_arrow_table
from howfar.render.messages import get_first_line
from howfar.tables.sources.formats.columnar import convert_record_batches
from howfar.tables.sources.formats.frames import POLARS_ERRORS, TypedPart
from howfar.tables.sources.formats.snapshot import SnapshotPart
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.table import SourceTable


class _DatasetPart(TypedPart):
    """A dataset, which is scanned once per pass if it is too large for memory."""

    def __init__(self, dataset: Any, name: str) -> None:
        self._dataset, self._name = dataset, name
        super().__init__(convert_arrow_table(dataset.schema.empty_table()).schema, name)

    def _read_batches(self, columns: Sequence[pl.Expr], chunk_size: int) -> Iterator[pl.DataFrame]:
        with _translate_errors(self._name):
            # By default, a scan reads 16 batches of each of 4 files ahead.
            batches = self._dataset.to_batches(batch_readahead=1, fragment_readahead=1)
            for frame in convert_record_batches(batches):
                yield frame.select(columns)


def open_arrow_dataset(dataset: Any, name: str, options: ReadOptions) -> SourceTable:
    """Open a `pyarrow.dataset.Dataset`, including its partition columns and its filter."""
    is_local = getattr(getattr(dataset, "filesystem", None), "type_name", None) == "local"
    paths = list(map(Path, dataset.files)) if is_local else []
    with _translate_errors(name):
        return SourceTable(name, [_DatasetPart(dataset, name)], options, paths)


def open_arrow_scanner(scanner: Any, name: str, options: ReadOptions) -> SourceTable:
    """Open a `pyarrow.dataset.Scanner`. One that scans a stream can run only once."""
    with _translate_errors(name):
        return SourceTable(name, [SnapshotPart(convert_record_batches(scanner.to_batches()), name)], options)


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, *POLARS_ERRORS) as error:
        raise ValueError(
            f"{name} is an Arrow dataset that cannot be read: {get_first_line(error)}."
        ) from None
