"""The entry point. It pins one metadata file, and starts over if a concurrent expiry took files from under it."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import TypedDict

from spark_ice.common.options import public, require_choice
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.metadata import discovery
from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import absolute, parent
from spark_ice.metadata.model import TableMetadata
from spark_ice.metadata.storage import Storage
from spark_ice.names import TableName
from spark_ice.verify.attempt import Attempt, Request
from spark_ice.verify.log import Log
from spark_ice.verify.report import Finding, NotChecked, Note, Report
from spark_ice.verify.rulebook import DEPTHS, Depth
from spark_ice.verify.scan.subject import Access, Progress, find_metadata_file, open_subject

_ATTEMPTS = 3


class VerifyOptions(TypedDict, total=False):
    """The options of `Table.verify` beside its depth. Each means what it does for `verify`."""

    io_properties: Mapping[str, str] | None
    remap: Mapping[str, str] | None
    snapshot: int | str | None
    all_snapshots: bool
    in_place: bool
    name: TableName | None
    refresh: Callable[[], str] | None
    workers: int | None
    progress: Progress | None


@public
def verify(
    target: str | os.PathLike[str],
    *,
    depth: Depth = "files",
    io_properties: Mapping[str, str] | None = None,
    remap: Mapping[str, str] | None = None,
    snapshot: int | str | None = None,
    all_snapshots: bool = False,
    in_place: bool = False,
    name: TableName | None = None,
    refresh: Callable[[], str] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Checks the table at `target`, a folder or a metadata file, local or on S3. It commits and writes nothing.

        report = verify("s3://lake/shop/orders", depth="rows")
        assert report.ok, report.findings

    Args:
        depth: `metadata`, `manifests`, `files`, `footers` or `rows`. Each includes those before it.
        io_properties: storage settings under Java Iceberg's names, such as `s3.endpoint`.
        remap: recorded path prefixes, and the places where those files lie now.
        snapshot: one snapshot id or ref to check. The default is every ref's head.
        all_snapshots: check every retained snapshot.
        in_place: `target` came from a catalog, so recorded locations are opened as they are.
        name: the table's name, for the calls that the report suggests.
        refresh: asks the catalog for the current metadata file, to tell a concurrent expiry from damage.
        workers: the most processes to use. The default is one for each core.
        progress: called with a stage's name, the items done and the items in all.
    """
    require_choice("depth", depth, DEPTHS)
    if snapshot is not None and all_snapshots:
        raise UsageError("Give one snapshot or ask for all snapshots, not both.")
    if workers is not None and workers < 1:
        raise UsageError(f"The number of workers must be at least 1, not {workers}.")
    access = Access(Storage(io_properties), dict(remap or {}), in_place, workers, progress)
    started = time.time()
    location, from_folder = find_metadata_file(target, access)
    request = Request(access, depth, snapshot, all_snapshots, name, from_folder)
    if from_folder and refresh is None:
        refresh = functools.partial(discovery.find_current, access.storage, parent(location))
    for attempts_left in reversed(range(_ATTEMPTS)):
        attempt = Attempt(location, request)
        attempt.check_snapshots()
        attempt.check_surroundings()
        # A metadata file that the user named is judged as it is, unless its successor came during this run.
        location, expired = _expired_meanwhile(attempt, refresh, 0 if in_place else started)
        if not expired:
            break
        if not attempts_left or (snapshot is not None and attempt.subject):
            attempt.log = _excused(attempt.log, expired)
            attempt.metadata_is_broken &= attempt.subject is not None
            break
    return attempt.report()


def _expired_meanwhile(attempt: Attempt, refresh: Callable[[], str] | None, since: float) -> tuple[str, set[Note]]:
    """The table's newest metadata file, and the findings about files that it no longer needs."""
    gone = {note: hit for note, hit in attempt.log.notes.items() if _is_about_a_lost_file(note)}
    access = attempt.request.access
    with contextlib.suppress(FileFault, SparkIceError):
        if gone and (newest := absolute(refresh()) if refresh else _successor(attempt, since)) != attempt.location:
            newer = open_subject(newest, access)[0]
            if newer and (attempt.subject is None or newer.table.uuid == attempt.subject.table.uuid):
                return newest, {
                    note for note, hit in gone.items() if not _still_needed(note, hit, attempt, newer.table)
                }
    return attempt.location, set()


def _is_about_a_lost_file(note: Note) -> bool:
    return note.vanished if isinstance(note, Finding) else "parent" in note.what


def _still_needed(note: Note, hit: set[int], attempt: Attempt, newer: TableMetadata) -> bool:
    if attempt.subject is None:
        return False
    if isinstance(note, NotChecked):
        return any(attempt.subject.table.by_id[key].parent_id in newer.by_id for key in hit)
    if note.rule == "F-STATS":
        return any(file.path == note.path for file in newer.statistics)
    return bool(hit & newer.by_id.keys())


def _successor(attempt: Attempt, since: float) -> str:
    version = discovery.version_of(attempt.location)
    for file in discovery.metadata_files(attempt.request.access.storage, parent(attempt.location))[:1]:
        if version is not None and (discovery.version_of(file.location) or 0) > version and file.modified >= since:
            return file.location
    return attempt.location


def _excused(log: Log, expired: set[Note]) -> Log:
    kept = Log()
    for note, hit in log.notes.items():
        gap = NotChecked("expired file", note.path, "a commit removed it while the table was being verified")
        kept.add([gap if note in expired else note], hit)
    return kept
