"""Downloads of objects, prefixes and patterns from S3 and compatible stores."""

import contextlib
import glob
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

from howfar.render.messages import get_first_line
from howfar.runtime.extras import import_extra
from howfar.tables.sources.files import create_listing
from howfar.tables.sources.formats.table_formats import detect_table_format, validate_no_table_format

_CONCURRENT_DOWNLOAD_COUNT = 16
_CREDENTIALS_ADVICE = (
    "Credentials come from AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
    "for a public bucket, set FSSPEC_S3_ANON=true."
)


def format_name(url: str) -> str:
    """Return `url`, or raise ValueError if it has no bucket or contains credentials."""
    address = url.partition("://")[2]
    bucket = address.partition("/")[0]
    if "@" in bucket or (":" in bucket and "@" in address) or "X-Amz-" in address:
        raise ValueError(f"An s3:// URL must not contain credentials. {_CREDENTIALS_ADVICE}")
    if not bucket or glob.has_magic(bucket) or not _is_relative_path(address):
        raise ValueError(f"{url} is not of the form s3://bucket/key.")
    return f"s3://{address}"


def download_url(url: str, directory: Path) -> str:
    """Copy the objects that are read to `directory`/bucket/key, and return the local path or pattern."""
    s3fs, exceptions = (
        import_extra(module, "remote", f"Reading {url}") for module in ("s3fs", "botocore.exceptions")
    )
    address = url.partition("://")[2].rstrip("/")
    try:
        _download_objects(s3fs.S3FileSystem(skip_instance_cache=True), address, directory)
    except FileNotFoundError:
        raise FileNotFoundError(f"{url}: no such bucket, object or prefix.") from None
    except (PermissionError, exceptions.NoCredentialsError) as error:
        raise PermissionError(f"Cannot read {url}: {get_first_line(error)}. {_CREDENTIALS_ADVICE}") from None
    except (OSError, exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise ConnectionError(f"Cannot download {url}: {get_first_line(error)}.") from None
    return str(directory / address)


def _download_objects(filesystem: Any, address: str, directory: Path) -> None:
    path = directory / address
    if _is_object(filesystem, address):
        path.parent.mkdir(parents=True)
        filesystem.get_file(address, str(path))
        return
    # Empty files stand in for the objects, so that the local rules select those to download.
    keys = _list_keys(filesystem, address)
    for key in keys:
        (directory / key).parent.mkdir(parents=True, exist_ok=True)
        (directory / key).touch()
    if path.is_dir() and detect_table_format(path) == "Delta":
        paths = [directory / key for key in keys]
    else:
        listing = create_listing(path)
        _mirror_table_markers(filesystem, address, keys, directory)
        validate_no_table_format(listing)
        paths = listing.paths
    # `filesystem.get` would interpret the brackets in a key as a pattern.
    with ThreadPoolExecutor(_CONCURRENT_DOWNLOAD_COUNT) as executor:
        selected_keys = [file.relative_to(directory).as_posix() for file in paths]
        list(executor.map(filesystem.get_file, selected_keys, map(str, paths)))


def _is_object(filesystem: Any, address: str) -> bool:
    try:
        return "/" in address and filesystem.info(address)["type"] == "file"
    except FileNotFoundError:
        return False


def _list_keys(filesystem: Any, address: str) -> list[str]:
    """Return the objects under a prefix, or those that a pattern or one of its directories matches."""
    keys = set()
    matches = filesystem.glob(address, detail=True) if glob.has_magic(address) else {address: {}}
    for key, details in matches.items():
        # With **, the contents of a matching directory may be matches too.
        if details.get("type") == "file":
            keys.add(key)
        elif not address.endswith("**"):
            keys.update(filesystem.find(key))
    # Some tools store an empty object for each directory.
    prefixes = {str(parent) for key in keys for parent in PurePosixPath(key).parents}
    object_keys = sorted(key for key in keys - prefixes if not key.endswith("/"))
    if not object_keys:
        raise FileNotFoundError(address)
    for key in object_keys:
        if not _is_relative_path(key):
            raise ValueError(f"s3://{address} contains the key {key!r}, which is not a valid file name.")
    return object_keys


def _is_relative_path(key: str) -> bool:
    """Return whether the copy of `key` stays inside the download directory."""
    return not Path(key).anchor and ".." not in Path(key).parts


def _mirror_table_markers(filesystem: Any, address: str, keys: Collection[str], directory: Path) -> None:
    """Create the entries that identify Delta, Hudi and Iceberg tables, if the listing did not cover them."""
    parents = {parent for key in keys for parent in PurePosixPath(key).parents if parent.name}
    for parent in parents:
        # A partition is not the root of a table, and a prefix was listed completely.
        if "=" in parent.name or parent.is_relative_to(address):
            continue
        # A policy may allow listing only below the prefix.
        with contextlib.suppress(PermissionError):
            for marker in ("_delta_log", ".hoodie"):
                if filesystem.exists(f"{parent}/{marker}"):
                    (directory / parent / marker).mkdir(exist_ok=True)
            if parent / "data" in parents and filesystem.glob(f"{parent}/metadata/*.metadata.json*"):
                (directory / parent / "metadata").mkdir(exist_ok=True)
                (directory / parent / "metadata" / "0.metadata.json").touch()
