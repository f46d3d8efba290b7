"""Opening of a URL through a local copy, so that it is read by the same rules as a local path."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from howfar.runtime.progress import track_progress
from howfar.tables.sources.credentials import get_url_scheme
from howfar.tables.sources.options import ReadOptions
from howfar.tables.sources.remote import http, s3
from howfar.tables.sources.table import SourceTable


class _DownloadDirectory:
    """A temporary directory that is deleted with this object, but not by a forked child."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="howfar-"))
        self.delete = weakref.finalize(self, _delete_directory, self.path, os.getpid())


def open_download(
    url: str, options: ReadOptions, open_path: Callable[[str, ReadOptions, str], SourceTable]
) -> SourceTable:
    """Download `url` once, and open the copy with `open_path(path, options, name)`."""
    protocol = s3 if get_url_scheme(url) == "s3" else http
    name, directory = protocol.format_name(url), _DownloadDirectory()
    try:
        with track_progress(f"Downloading {name}", None):
            path = protocol.download_url(url, directory.path)
        table = open_path(path, options, name)
    except BaseException as error:
        directory.delete()
        if protocol is s3 and type(error) in (ValueError, FileNotFoundError):
            error.args = (str(error).replace(f"{directory.path}{os.sep}", "s3://"),)
        raise
    for part in table.parts:
        part.temporary_storage = directory
    table.paths = ()
    return table


def _delete_directory(path: Path, owner_process_id: int) -> None:
    if os.getpid() == owner_process_id:
        shutil.rmtree(path, ignore_errors=True)
