"""A directory with one profile per batch.

Each file is written atomically and is complete by itself, so there is no index that a kill could corrupt.
It begins with three extra sections, which a check reads without decoding the profile: the batch's verdict,
its metrics and its limits.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from howfar.render.output import write_file_atomically
from howfar.tables.monitoring.batches import Batch, BatchResult, Limits, create_unchecked_limits
from howfar.tables.monitoring.findings import Finding
from howfar.tables.monitoring.judge import BatchJudge
from howfar.tables.monitoring.metric_keys import BatchMetrics, MetricIndex
from howfar.tables.monitoring.metrics import METRICS_VERSION, measure_profiles
from howfar.tables.profiles.container import (
    decode_payload,
    encode_payload,
    is_profile_file,
    iterate_sections,
    join_sections,
)
from howfar.tables.profiles.storage import load_profile, report_damage, serialize_profile
from howfar.tables.profiles.table_profile import TableProfile
from howfar.tables.sources.directories import format_path

_VERDICT_TAG, _METRICS_TAG, _LIMITS_TAG = "BTCH", "METR", "LIMT"
_FILE_NAME = re.compile(r"(\d{6,})-[0-9a-f]{8}\.howfar")
_TEMPORARY_FILE_NAME = re.compile(r"\.howfar-[0-9a-f]{16}\.tmp")


class _Entry(NamedTuple):
    path: str
    digest: str | None


def compute_digest(profile: TableProfile) -> str:
    """Return a hash of the stored columns. It reveals nothing that the profile does not."""
    payloads = sorted(payload for _, payload in serialize_profile(profile)[1:])
    return hashlib.sha256(b"".join([str(profile.row_count).encode(), *payloads])).hexdigest()


class History:
    """The batches in a directory, in the order in which they were first recorded."""

    def __init__(self, directory: str, judge: BatchJudge, index: MetricIndex) -> None:
        self._directory = directory
        self._entries: list[_Entry] = []
        self.batches: list[Batch] = []
        self._next_number = 1
        numbered, unnumbered = [], []
        for name in sorted(os.listdir(directory)):
            path = os.path.join(directory, name)
            if match := _FILE_NAME.fullmatch(name):
                numbered.append((int(match[1]), path))
                self._next_number = max(self._next_number, int(match[1]) + 1)
            elif not name.startswith(".") and is_profile_file(path):
                unnumbered.append(path)
        # Profiles that the user put there come first.
        paths = unnumbered + [path for _, path in sorted(numbered)]
        verdicts = [_read_section(path, _VERDICT_TAG) for path in paths]
        plain_paths = [path for path, fields in zip(paths, verdicts, strict=True) if fields is None]
        measured = measure_profiles(map(load_profile, plain_paths), index)
        for path, fields in zip(paths, verdicts, strict=True):
            if fields is None:
                name, digest = format_path(os.path.basename(path)), None
                self.batches.append(judge.skip_batch(name, next(measured), self.batches))
            else:
                with report_damage(format_path(path)):
                    digest = fields["digest"]
                    self.batches.append(_create_stored_batch(path, fields, index))
            self._entries.append(_Entry(path, digest))

    def find_batch(self, name: str | None, digest: str) -> tuple[int, bool]:
        """Return the index of the batch with this name or, for None, this content, and whether that is equal.

        The index of a new batch is the number of batches.
        """
        for index in reversed(range(len(self.batches))):
            is_equal = self._entries[index].digest == digest
            if is_equal if name is None else self.batches[index].result.name == name:
                return index, is_equal
        return len(self.batches), False

    def record_batch(self, index: int, batch: Batch, profile: TableProfile, digest: str) -> None:
        """Replace the batch at `index`, or append one."""
        if index == len(self.batches):
            path = os.path.join(self._directory, f"{self._next_number:06}-{digest[:8]}.howfar")
            self._next_number += 1
        else:
            path = self._entries[index].path
        metrics, limits = batch.get_metrics(), batch.get_limits()
        payloads = {
            _VERDICT_TAG: dataclasses.asdict(batch.result) | {"phases": batch.phases, "digest": digest},
            _METRICS_TAG: {
                "keys": list(map(str, metrics.keys)),
                "numbers": metrics.numbers,
                "schema": metrics.schema,
                "version": METRICS_VERSION,
            },
            _LIMITS_TAG: limits._asdict() | {"version": METRICS_VERSION},
        }
        sections = [(tag, encode_payload(fields)) for tag, fields in payloads.items()]
        write_file_atomically(path, join_sections(sections + serialize_profile(profile)))
        self.batches[index : index + 1], self._entries[index : index + 1] = [batch], [_Entry(path, digest)]


@contextlib.contextmanager
def lock_history(directory: str) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock if the process is killed."""
    if os.path.exists(directory) and not os.path.isdir(directory):
        raise NotADirectoryError(f"history= must be a directory, but {format_path(directory)} is a file.")
    os.makedirs(directory, exist_ok=True)
    if sys.platform == "win32":
        # Windows cannot lock a directory. Concurrent runs still write different files.
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for name in filter(_TEMPORARY_FILE_NAME.fullmatch, os.listdir(directory)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(directory, name))
        yield
    finally:
        os.close(descriptor)


def _read_section(path: str, tag: str) -> dict[str, Any] | None:
    """Return one of the leading sections, or None if the file is a plain profile."""
    name = format_path(path)
    with open(path, "rb") as file, report_damage(name):
        for own_tag, payload in iterate_sections(file, name):
            if own_tag == tag:
                return decode_payload(payload)
    return None


def _create_stored_batch(path: str, verdict: dict[str, Any], index: MetricIndex) -> Batch:
    @functools.cache
    def load_metrics() -> BatchMetrics:
        fields = _read_section(path, _METRICS_TAG)
        if fields is None or fields.get("version") != METRICS_VERSION:
            return next(measure_profiles([load_profile(path)], index)).metrics
        return BatchMetrics(index, index.encode_keys(fields["keys"]), fields["numbers"], fields["schema"])

    def load_limits() -> Limits:
        fields = _read_section(path, _LIMITS_TAG)
        if fields is None or fields.get("version") != METRICS_VERSION:
            return create_unchecked_limits(load_metrics())
        return Limits(fields["keys"], fields["numbers"])

    findings = tuple(_create_record(Finding, finding) for finding in verdict["findings"])
    result = _create_record(BatchResult, verdict | {"findings": findings})
    return Batch(result, (verdict["phases"][0], verdict["phases"][1]), load_metrics, load_limits)


def _create_record(record_class: Any, fields: dict[str, Any]) -> Any:
    """Create a dataclass, ignoring the fields that a later release added."""
    return record_class(
        **{name: fields[name] for name in record_class.__dataclass_fields__ if name in fields}
    )
