"""M-CHAIN: earlier metadata files, and the version hint."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from spark_ice.metadata import discovery
from spark_ice.metadata.document import read_document
from spark_ice.metadata.faults import Damaged, FileFault, Unreadable
from spark_ice.metadata.locations import base_name, parent
from spark_ice.metadata.storage import Storage
from spark_ice.verify.report import Finding, NotChecked, Note, info, warning
from spark_ice.verify.scan.subject import Subject
from spark_ice.verify.scan.workers import concurrently

_COMMIT_SECONDS = 0.3
_RISING = ("format-version", "last-sequence-number", "last-column-id", "last-partition-id", "next-row-id")


def earlier_files(subject: Subject) -> Iterator[Note]:
    def read(recorded: str) -> tuple[str, dict[str, Any] | FileFault]:
        try:
            recorded = subject.locator.resolve(recorded)
            document = read_document(subject.storage, recorded)
        except FileFault as fault:
            return recorded, fault
        return recorded, {key: document.get(key) for key in (*_RISING, "table-uuid")}

    files = [file for _, file in reversed(subject.table.metadata_log)]
    later, uuid = dict(subject.table.numbers), subject.table.uuid
    for done, (path, earlier) in enumerate(concurrently(read, files, min(subject.requests, 8)), 1):
        subject.access.tell("metadata files", done, len(files))
        if isinstance(earlier, Unreadable):
            yield NotChecked("earlier metadata file", path, str(earlier))
        elif isinstance(earlier, Damaged):
            action = "Readers don't need it, but the table can't be taken back to it."
            yield warning("M-CHAIN", path, "An earlier metadata file is damaged", "a JSON object", earlier, action)
        elif isinstance(earlier, FileFault):
            continue  # old files may be cleaned up
        elif uuid and earlier["table-uuid"] and str(earlier["table-uuid"]).lower() != uuid.lower():
            yield warning("M-CHAIN", path, "An earlier metadata file is another table's", uuid, earlier["table-uuid"])
        else:
            for key in (key for key in _RISING if type(earlier[key]) is int):
                if earlier[key] > later.get(key, earlier[key]):
                    yield warning("M-CHAIN", path, f"{key} fell after this file", f"at most {later[key]}", earlier[key])
                later[key] = earlier[key]


def waited_for_writer(storage: Storage, location: str) -> bool:
    """Gives a new file a moment: in a folder, a commit can be seen half written, or ahead of its hint."""
    try:
        young = abs(time.time() - storage.stat(location).modified) < 5
    except FileFault:
        return False
    if young:
        time.sleep(_COMMIT_SECONDS)
    return young


def version_hint(subject: Subject) -> list[Note]:
    """For a table found by its folder, where the hint is all that readers have."""
    try:
        notes = _check_hint(subject)
        if any(note.severity == "warning" for note in notes) and waited_for_writer(subject.storage, subject.location):
            notes = _check_hint(subject)
    except FileFault as fault:
        return [NotChecked("version hint", parent(subject.location), str(fault))]
    return list(notes)


def _check_hint(subject: Subject) -> list[Finding]:
    folder, name = parent(subject.location), base_name(subject.location)
    hint = discovery.read_hint(subject.storage, folder)
    if hint is None:
        action = "A failed commit can leave a higher number behind. To be sure, verify the table by its name."
        note = info("M-CHAIN", subject.location, "The file was chosen by its number", "a catalog's word", name, action)
        return [] if name.startswith("v") else [note]
    files = discovery.metadata_files(subject.storage, folder)
    newest = files[0].location if files else subject.location
    version, highest = (discovery.version_of(file) or 0 for file in (subject.location, newest))
    if highest > version and name.startswith("v"):
        return []  # a commit has landed since the run began
    if hint.names is not None and (discovery.version_of(hint.names) or version) >= highest:
        return []
    action = "Readers that trust the hint see an old state, or fail. Write the current version into it."
    return [warning("M-CHAIN", hint.location, "The version hint is stale", base_name(newest), repr(hint.text), action)]
