"""Depth `metadata`: snapshots, refs and logs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from spark_ice.metadata.model import TableMetadata
from spark_ice.verify.report import Finding, error, warning

_SKEW_MS = 60_000
_OPERATIONS = ("append", "replace", "overwrite", "delete")


def _at(finding: Finding, *snapshots: int) -> Finding:
    return replace(finding, snapshots=snapshots)


def refs(table: TableMetadata, path: str) -> Iterator[Finding]:
    for name, head in {**table.heads, **{ref.name: ref.snapshot_id for ref in table.refs}}.items():
        if head not in table.by_id:
            yield _at(error("M-CURRENT", path, f"The ref {name} leads nowhere", "a retained snapshot", head), head)
    if table.current_id is not None and table.current_id not in table.by_id:
        yield error("M-CURRENT", path, "current-snapshot-id leads nowhere", "a retained snapshot", table.current_id)
    for ref in table.refs:
        if ref.name == "main" and ref.kind != "branch":
            yield error("M-CURRENT", path, "The type of main", "branch", ref.kind)
        if ref.name == "main" and ref.snapshot_id != table.current_id:
            yield error("M-CURRENT", path, "main is not the current snapshot", table.current_id, ref.snapshot_id)
        for key, value in ref.retention.items():
            if value <= 0:
                yield error("M-CURRENT", path, f"{key} of {ref.name}", "a positive number", value)
            elif ref.kind == "tag" and key != "max-ref-age-ms":
                yield error("M-CURRENT", path, f"The tag {ref.name} has a branch's setting", f"no {key}", value)


def snapshots(table: TableMetadata, path: str) -> Iterator[Finding]:
    schema_ids = {schema.id for schema in table.schemas}
    for snapshot in table.snapshots:
        subject = f"Snapshot {snapshot.id}"
        if snapshot.timestamp is None:
            yield _at(error("M-SNAP", path, subject, "timestamp-ms", "no such key"), snapshot.id)
        if snapshot.manifest_list is None and (snapshot.manifests is None or snapshot.sequence):
            yield _at(error("M-SNAP", path, subject, "manifest-list", "no such key"), snapshot.id)
        if snapshot.schema_id is not None and snapshot.schema_id not in schema_ids and "schemas" in table.keys:
            found = f"schema-id {snapshot.schema_id}"
            yield _at(error("M-SNAP", path, subject, f"one of the schemas {sorted(schema_ids)}", found), snapshot.id)
        if snapshot.operation not in _OPERATIONS and (snapshot.sequence or snapshot.operation):
            wanted = ", ".join(_OPERATIONS)
            yield _at(warning("M-OP", path, f"The operation of {snapshot.id}", wanted, snapshot.operation), snapshot.id)


def sequences(table: TableMetadata, path: str) -> Iterator[Finding]:
    last, owners = table.numbers.get("last-sequence-number"), dict[int, int]()
    for snapshot in table.by_id.values():
        subject, number = f"The sequence number of snapshot {snapshot.id}", snapshot.sequence
        parent = table.by_id.get(snapshot.parent_id)  # type: ignore[arg-type]
        if number < 0 or (last is not None and number > last):
            yield _at(error("M-SEQ", path, subject, f"0 to last-sequence-number ({last})", number), snapshot.id)
        if number and owners.setdefault(number, snapshot.id) != snapshot.id:
            found = f"{number}, as snapshot {owners[number]} has"
            yield _at(error("M-SEQ", path, subject, "one of its own", found), snapshot.id)
        elif number and parent and number <= parent.sequence:
            yield _at(error("M-SEQ", path, subject, f"more than its parent's {parent.sequence}", number), snapshot.id)


def cycles(table: TableMetadata, path: str) -> Iterator[Finding]:
    reached_from: dict[int | None, int] = {}
    for start in table.by_id:
        at: int | None = start
        while at in table.by_id and at not in reached_from:
            reached_from[at], at = start, table.by_id[at].parent_id
        if at is not None and reached_from.get(at) == start:
            loop = [snapshot.id for snapshot in table.ancestors(at)]
            yield _at(error("M-CYCLE", path, f"Snapshot {at} is its own ancestor", "a root", f"the loop {loop}"), *loop)


def log_times(table: TableMetadata, path: str) -> Iterator[Finding]:
    updated = table.numbers.get("last-updated-ms")
    for name, log in (("snapshot-log", table.snapshot_log), ("metadata-log", table.metadata_log)):
        times = [entry[0] for entry in log]
        for before, after in itertools.pairwise(times):
            if after < before - _SKEW_MS:
                yield error("M-LOGTIME", path, f"The {name} steps back", f"at least {before - _SKEW_MS}", after)
        if times and updated is not None and updated < times[-1] - _SKEW_MS:
            subject = f"last-updated-ms lies before the end of the {name}"
            yield error("M-LOGTIME", path, subject, f"at least {times[-1] - _SKEW_MS}", updated)


def log_references(table: TableMetadata, path: str) -> Iterator[Finding]:
    for _, logged in table.snapshot_log:
        if logged not in table.by_id:
            yield warning("M-LOGREF", path, "The snapshot-log names an unknown snapshot", "a retained one", logged)
    for file in table.statistics:
        if file.snapshot_id not in table.by_id:
            yield warning(
                "M-LOGREF", path, f"{file.path} is for an unknown snapshot", "a retained one", file.snapshot_id
            )
    if table.snapshot_log and table.current_id not in (None, table.snapshot_log[-1][1]):
        yield warning("M-LOGREF", path, "The snapshot-log's last entry", table.current_id, table.snapshot_log[-1][1])


def row_ids(table: TableMetadata, path: str) -> Iterator[Finding]:
    next_row, ranges = table.numbers.get("next-row-id"), []
    if next_row is not None and next_row < 0:
        yield error("M-ROWID", path, "next-row-id", "0 or more", next_row)
    for snapshot in table.by_id.values() if table.version >= 3 else ():
        first, added, subject = snapshot.first_row_id, snapshot.added_rows, f"The row ids of snapshot {snapshot.id}"
        if first is not None and (added is None or min(first, added) < 0):
            found = f"first-row-id {first} and added-rows {added}"
            yield _at(error("M-ROWID", path, subject, "two numbers that are not negative", found), snapshot.id)
        elif first is not None and added:
            ranges.append((first, first + added, snapshot.id))
    reached = 0
    for first, end, owner in sorted(ranges):
        subject = f"The row ids of snapshot {owner}"
        if first < reached:
            yield _at(warning("M-ROWID", path, f"{subject} overlap another's", f"a start at {reached}", first), owner)
        if next_row is not None and end > next_row:
            yield _at(warning("M-ROWID", path, subject, f"an end by next-row-id ({next_row})", end), owner)
        reached = max(reached, end)


HISTORY_RULES = (refs, snapshots, sequences, cycles, log_times, log_references, row_ids)
