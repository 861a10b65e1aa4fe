"""M-CHAIN: earlier metadata files, and the version hint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spark_ice.metadata import discovery
from spark_ice.metadata.document import read_document
from spark_ice.metadata.faults import Damaged, FileFault, Missing, Unreadable
from spark_ice.metadata.locations import base_name, parent
from spark_ice.verify.report import NotChecked, Note, info, warning
from spark_ice.verify.subject import Subject
from spark_ice.verify.workers import concurrently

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


def version_hint(subject: Subject) -> Iterator[Note]:
    """For a table found by its folder, where the hint is all that readers have."""
    folder, name = parent(subject.location), base_name(subject.location)
    try:
        hint = discovery.read_hint(subject.storage, folder)
        newest = discovery.metadata_files(subject.storage, folder)[0].location
    except (Unreadable, Missing) as fault:
        yield NotChecked("version hint", folder, str(fault))
        return
    version = discovery.version_of(subject.location) or 0
    if hint is None:
        if not name.startswith("v"):
            action = "A failed commit can leave a higher number behind. To be sure, verify the table by its name."
            yield info(
                "M-CHAIN", subject.location, "The file was chosen by its number", "a catalog's word", name, action
            )
    elif hint.names is None or (discovery.version_of(hint.names) or version) < (discovery.version_of(newest) or 0):
        if (discovery.version_of(newest) or 0) > version and name.startswith("v"):
            return  # a commit is landing right now
        action = "Readers that trust the hint see an old state, or fail. Write the current version into it."
        yield warning("M-CHAIN", hint.location, "The version hint is stale", base_name(newest), repr(hint.text), action)
