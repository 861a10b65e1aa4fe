"""Depth `files`: existence and size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.manifests import DATA, Entry, ListRow
from spark_ice.verify.log import fault_note
from spark_ice.verify.report import Finding, Note, error, warning
from spark_ice.verify.rulebook import RULES
from spark_ice.verify.scan.manifests import ManifestScan
from spark_ice.verify.scan.subject import Subject


def kind_of(entry: Entry) -> str:
    return "data file" if entry.content == DATA else "deletion vector" if entry.is_vector else "delete file"


def check_file(entry: Entry, subject: Subject) -> list[Note]:
    try:
        size = subject.storage.stat(subject.locator.resolve(entry.path)).size
    except FileFault as fault:
        return [fault_note("F-EXISTS", entry.path, kind_of(entry), fault)]
    notes: list[Note] = []
    if size != entry.size:
        notes.append(error("F-SIZE", entry.path, f"The size of the {kind_of(entry)}", entry.size, size))
    start, length = entry.offset or 0, entry.length or 0
    if entry.is_vector and not 0 <= start <= start + length <= size:
        found = f"bytes {start} to {start + length}"
        notes.append(
            error("F-DVRANGE", entry.path, f"The vector for {entry.target}", f"a range within {size} bytes", found)
        )
    return notes


def check_length(row: ListRow, scan: ManifestScan) -> Iterator[Finding]:
    if None not in (row.length, scan.size) and row.length != scan.size:
        yield error("F-MLEN", row.path, "The length of the manifest", row.length, scan.size)


def check_statistics(subject: Subject, *, footers: bool) -> Iterator[tuple[Note, int]]:
    """Notes, each with the snapshot that its file describes. Readers do without statistics, so none is an error."""
    from spark_ice.metadata.puffin import read_blobs

    for file in subject.table.statistics:
        rule = "F-STATS"
        try:
            location = subject.locator.resolve(file.path)
            if (size := subject.storage.stat(location).size) != file.size:
                yield warning(rule, file.path, "The size of the statistics file", file.size, size), file.snapshot_id
            if footers and file.is_puffin:
                rule = "D-PUFFIN"
                with subject.storage.open(location) as opened:
                    read_blobs(opened)
        except FileFault as fault:
            note = fault_note(rule, file.path, "statistics file", fault)
            if isinstance(note, Finding):
                note = replace(note, severity="warning", action=RULES["F-STATS"].action)
            yield note, file.snapshot_id
