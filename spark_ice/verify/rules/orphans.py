"""F-ORPHAN: files in the table's folder that nothing reaches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from spark_ice.metadata import discovery
from spark_ice.metadata.document import read_document
from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import base_name, parent
from spark_ice.metadata.manifests import DELETED
from spark_ice.metadata.model import Snapshot
from spark_ice.metadata.storage import Listed
from spark_ice.verify.report import NotChecked, Note, info
from spark_ice.verify.scan.inventory import Inventory
from spark_ice.verify.scan.subject import Subject

_MOST_UNCHECKED_SNAPSHOTS = 200  # a longer history is read only on request


def find_orphans(inventory: Inventory, checked: list[Snapshot]) -> Iterator[Note]:
    subject = inventory.subject
    folder = parent(subject.location)
    root = parent(folder)
    if base_name(folder) != "metadata":
        return
    others = list(set(subject.table.by_id.values()) - set(checked))
    try:
        if len(others) > _MOST_UNCHECKED_SNAPSHOTS:
            yield _skipped(root, f"{len(others):,} snapshots that were not read", "Pass --all-snapshots.")
        elif strays := _strays(subject, root, _reached(inventory, checked)):
            if foreign := _foreign_metadata(subject, strays):
                yield _skipped(root, f"another table's {foreign}", "Never run remove_orphan_files on this folder.")
                return
            inventory.load(others)
            if not all(inventory.is_whole(snapshot) for snapshot in (*checked, *others)):
                yield _skipped(root, "manifests that can't be read", "Remove no files until they are restored.")
                return
            reached = _reached(inventory, others)
            for file in strays:
                if hash(file.location) not in reached:
                    found = f"none (its size is {file.size:,} B)"
                    yield info(
                        "F-ORPHAN", file.location, "The file is an orphan", "a snapshot or log that names it", found
                    )
    except FileFault as fault:
        yield NotChecked("search for orphans", root, f"the folder can't be listed: {fault}")


def _skipped(root: str, found: object, action: str) -> Note:
    return info("F-ORPHAN", root, "Orphans were not looked for", "a view of all that the table reaches", found, action)


def _foreign_metadata(subject: Subject, strays: list[Listed]) -> str | None:
    """A metadata file of another table in this folder, all of whose files would look like orphans."""
    files = [file for file in strays if discovery.is_metadata_file(file.location)]
    files.sort(key=lambda file: (parent(file.location) != parent(subject.location), file.modified), reverse=True)
    for file in files[:5]:
        with contextlib.suppress(FileFault):
            if read_document(subject.storage, file.location).get("table-uuid") not in (None, subject.table.uuid):
                return file.location
    return None


def _strays(subject: Subject, root: str, reached: set[int]) -> list[Listed]:
    strays = []
    for file in subject.storage.list(root, recursive=True):
        name = base_name(file.location)
        if hash(file.location) not in reached and not name.startswith((".", "_")) and name not in discovery.HINT_NAMES:
            strays.append(file)
    # Listed after the files: if the table has moved on by now, what is new belongs to commits that we have not read.
    version = discovery.version_of(subject.location) or 0
    later = discovery.metadata_files(subject.storage, parent(subject.location))
    if later and (discovery.version_of(later[0].location) or 0) > version:
        # By now the metadata file itself may have been cleaned up.
        times = (file.modified for file in later if file.location == subject.location)
        since = next(times, subject.table.numbers.get("last-updated-ms", 0) / 1000)
        return [file for file in strays if file.modified < since]
    return strays


def _reached(inventory: Inventory, snapshots: list[Snapshot]) -> set[int]:
    subject, reached = inventory.subject, {hash(inventory.subject.location)}
    for recorded in _recorded(inventory, snapshots):
        with contextlib.suppress(FileFault):
            reached.add(hash(subject.locator.resolve(recorded)))
    return reached


def _recorded(inventory: Inventory, snapshots: list[Snapshot]) -> Iterable[str]:
    table = inventory.subject.table
    yield from (file for _, file in table.metadata_log)
    yield from (file.path for file in table.statistics)
    yield from (snapshot.manifest_list for snapshot in table.snapshots if snapshot.manifest_list)
    for path in {row.path for snapshot in snapshots for row in inventory.rows(snapshot)}:
        yield path
        yield from (entry.path for entry in inventory.scans[path].entries() if entry.status != DELETED)
