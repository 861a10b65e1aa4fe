"""Finds the newest intact state of a broken table, and words the way back to it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator

from spark_ice.errors import ServiceError
from spark_ice.metadata import discovery
from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import base_name, parent
from spark_ice.metadata.model import Snapshot, TableMetadata
from spark_ice.names import TableName, display, literal, quote
from spark_ice.verify.audit import Audit
from spark_ice.verify.log import Log
from spark_ice.verify.report import NotChecked, Recovery
from spark_ice.verify.subject import Access, Subject

_MOST_SNAPSHOTS = 2000
_MOST_METADATA_FILES = 100
_UNNAMED = TableName("CATALOG", ("NAMESPACE",), "TABLE")


def back_to_snapshots(audit: Audit, log: Log, name: TableName | None) -> Iterator[Recovery]:
    """For each broken ref, its newest ancestor in which the same depth finds no error."""
    table = audit.subject.table
    for ref, head in table.heads.items():
        if head not in log.broken:
            continue
        line = list(itertools.islice(table.ancestors(head), _MOST_SNAPSHOTS))
        intact, caveat = _first_intact(audit, line, log)
        if intact is None:
            advice = f"No snapshot among the last {len(line):,} of {ref} is intact. Restore the files from a backup."
            yield Recovery(ref, None, None, None, advice)
        else:
            lost = line[: line.index(intact)]
            call = _move_call(table, ref, intact.id, name or _UNNAMED)
            yield Recovery(ref, intact.id, None, call, _describe(lost) + caveat, tuple(item.id for item in lost))


def _first_intact(audit: Audit, line: list[Snapshot], log: Log) -> tuple[Snapshot | None, str]:
    for snapshot in line[1:]:
        trial = Log()
        if snapshot.id not in log.broken:
            audit.check([snapshot], trial)
            log.widen(trial)
            if not trial.broken:
                gaps = [note for note in trial.notes if isinstance(note, NotChecked) and "parent" not in note.what]
                return snapshot, " Parts of the intact snapshot could not be checked." if gaps else ""
    return None, ""


def _move_call(table: TableMetadata, ref: str, snapshot_id: int, name: TableName) -> str:
    if ref == "main":
        arguments = f"table => {literal(str(name))}, snapshot_id => {snapshot_id}"
        return f"CALL {display(name.catalog)}.system.rollback_to_snapshot({arguments})"
    kind = next(item.kind for item in table.refs if item.name == ref)
    return f"ALTER TABLE {name} REPLACE {kind.upper()} {quote(ref)} AS OF VERSION {snapshot_id}"


def _describe(lost: list[Snapshot]) -> str:
    changes = [snapshot for snapshot in lost if snapshot.operation != "replace"]
    added = sum(snapshot.count("added-records") or 0 for snapshot in changes)
    keys = ("deleted-records", "added-position-deletes", "added-equality-deletes")
    removed = sum(snapshot.count(key) or 0 for snapshot in changes for key in keys)
    operations = ", ".join(dict.fromkeys(snapshot.operation or "unknown" for snapshot in lost))
    commits = "1 commit" if len(lost) == 1 else f"{len(lost):,} commits"
    return f"{commits} ({operations}) that added {added:,} rows and removed {removed:,}."


def back_to_metadata_file(
    location: str,
    broken: Subject | None,
    access: Access,
    name: TableName | None,
    intact: Callable[[str], Subject | None],
) -> Recovery:
    """`intact` verifies a metadata file, and gives its table if it finds no error."""
    for candidate in itertools.islice(_earlier_files(location, broken, access), _MOST_METADATA_FILES):
        with contextlib.suppress(ServiceError):
            found = intact(candidate)
            if found and (broken is None or found.table.uuid in (None, broken.table.uuid) or not broken.table.uuid):
                return _register(found, location, broken, name or _UNNAMED)
    return Recovery(None, None, None, None, "No earlier metadata file is intact. Restore one from a backup.")


def _earlier_files(location: str, broken: Subject | None, access: Access) -> Iterator[str]:
    """First those that the log proves to have been committed, then the rest of the folder."""
    seen = {location}
    for _, recorded in reversed(broken.table.metadata_log) if broken else ():
        with contextlib.suppress(FileFault):
            seen.add(file := broken.locator.resolve(recorded))  # type: ignore[union-attr]
            yield file
    version = discovery.version_of(location)
    with contextlib.suppress(FileFault):
        for file, _, _ in discovery.metadata_files(access.storage, parent(location)):
            number = discovery.version_of(file)
            if file not in seen and number is not None and (version is None or number < version):
                yield file


def _register(found: Subject, location: str, broken: Subject | None, name: TableName) -> Recovery:
    recovered = literal(str(name.sibling(f"{name.name}_recovered")))
    arguments = f"table => {recovered}, metadata_file => {literal(found.location)}"
    lost = [item for item in broken.table.snapshots if item.id not in found.table.by_id] if broken else []
    what = (
        _describe(lost) if lost else f"whatever changed after {base_name(found.location)}, up to {base_name(location)}."
    )
    warning = " The old name shares the files: drop it without PURGE, and never in a Hadoop catalog."
    call = f"CALL {display(name.catalog)}.system.register_table({arguments})"
    return Recovery(None, found.table.current_id, found.location, call, what + warning, tuple(item.id for item in lost))
