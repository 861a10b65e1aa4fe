"""Depth `manifests`: delete files against the data files that they are for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spark_ice.metadata.manifests import DATA, EQUALITY_DELETES, PATH_ID, POSITION_DELETES, Entry
from spark_ice.metadata.model import Snapshot, TableMetadata
from spark_ice.verify.report import Finding, error, info, warning
from spark_ice.verify.scan.inventory import Inventory

Scope = tuple[int | None, tuple[Any, ...]] | None
_CLEAR = "It does no harm. rewrite_position_delete_files, or a compaction with remove-dangling-deletes, clears it."


def scope_of(entry: Entry, table: TableMetadata) -> Scope:
    """The spec and partition in which a file's deletes apply; None for equality deletes that apply everywhere."""
    spec = table.spec(entry.spec_id) if entry.content == EQUALITY_DELETES else None
    return None if spec and spec.is_empty else (entry.spec_id, entry.partition)


def applies(delete: Entry, data_sequence: int | None) -> bool:
    return (data_sequence or 0) + (delete.content == EQUALITY_DELETES) <= (delete.sequence or 0)


def sole_target(delete: Entry) -> str | None:
    if delete.target is not None or delete.content != POSITION_DELETES or delete.metrics is None:
        return delete.target
    lower = delete.metrics.lower.get(PATH_ID)
    return lower.decode(errors="replace") if lower and lower == delete.metrics.upper.get(PATH_ID) else None


def live_deletes(snapshot: Snapshot, inventory: Inventory) -> list[Entry]:
    rows = inventory.holding(inventory.rows(snapshot), "delete-files")
    return list({entry.key: entry for entry in inventory.live(rows) if entry.content != DATA}.values())


def live_data(snapshot: Snapshot, inventory: Inventory) -> Iterator[Entry]:
    rows = inventory.holding(inventory.rows(snapshot), "data-files")
    return (entry for entry in inventory.live(rows) if entry.content == DATA)


def check_deletes(snapshot: Snapshot, inventory: Inventory) -> tuple[list[Finding], int]:
    """The findings, and the number of dangling delete files: those that can apply to no live data file."""
    table, deletes = inventory.subject.table, live_deletes(snapshot, inventory)
    if not deletes:
        return [], 0
    named = {sole_target(delete) for delete in deletes}
    targets: dict[str | None, Entry] = {}
    oldest: dict[Scope, int] = {}
    for entry in live_data(snapshot, inventory):
        if entry.path in named:
            targets[entry.path] = entry._replace(metrics=None)
        for scope in (None, (entry.spec_id, entry.partition)):
            oldest[scope] = min(oldest.get(scope, entry.sequence or 0), entry.sequence or 0)

    def dangles(delete: Entry) -> bool:
        if (path := sole_target(delete)) is not None:
            return path not in targets
        return scope_of(delete, table) not in oldest or not applies(delete, oldest[scope_of(delete, table)])

    whole, path = inventory.is_whole(snapshot), inventory.lists[snapshot.id].path
    dangling = [delete for delete in deletes if whole and dangles(delete)]
    findings = list(_check_vectors([delete for delete in deletes if delete.is_vector], targets, whole))
    if count := sum(not delete.is_vector for delete in dangling):
        findings.append(info("A-DV", path, "Dangling delete files apply to no live data file", 0, count, _CLEAR))
    if count := sum(delete.content == EQUALITY_DELETES for delete in deletes):
        subject = "Some readers, such as PyIceberg, can't read a table with equality deletes"
        action = "The table is valid. For those readers, compact it (rewrite_data_files), which applies the deletes."
        findings.append(warning("A-EQIDS", path, subject, "none", f"{count} equality delete files", action))
    return findings, len(dangling)


def _check_vectors(vectors: list[Entry], targets: dict[str | None, Entry], whole: bool) -> Iterator[Finding]:
    by_target = defaultdict(list)
    for vector in vectors:
        if vector.target is not None:
            by_target[vector.target].append(vector)
    for path, group in by_target.items():
        data = targets.get(path)
        if len(group) > 1:
            found = f"{len(group)}: " + ", ".join(f"{vector.path} at {vector.offset}" for vector in group)
            yield error("A-DV", path, "The data file has several deletion vectors, so scans fail", "one", found)
        for vector in group:
            subject = f"The deletion vector for {path}"
            if data is None:
                if whole:
                    yield warning("A-DV", vector.path, subject, "a live data file", "none", _CLEAR)
            elif None not in (data.spec_id, vector.spec_id) and data[8:10] != vector[8:10]:
                expected, found = (f"spec {entry.spec_id}, partition {entry.partition}" for entry in (data, vector))
                yield error("A-DV", vector.path, subject, expected, found)
            elif not applies(vector, data.sequence):
                yield error("A-DV", vector.path, subject, f"a sequence number from {data.sequence}", vector.sequence)
