"""Depth `manifests`: a snapshot against its parent. Only the manifests that differ are looked at."""

from __future__ import annotations

from collections.abc import Iterator

from spark_ice.metadata.manifests import ADDED, DATA, DELETED, POSITION_DELETES, Entry
from spark_ice.metadata.model import Snapshot
from spark_ice.verify.report import Finding, NotChecked, Note, error, loss, warning
from spark_ice.verify.rules.snapshots import differing, own_ids
from spark_ice.verify.scan.inventory import Inventory


def _numbers(entry: Entry) -> tuple[int, int | None, int | None]:
    lasting = hash((entry.sequence, entry.spec_id, entry.partition, entry.rows, entry.size))
    return lasting, entry.file_sequence, entry.first_row_id


def check_commit(snapshot: Snapshot, parent: Snapshot, inventory: Inventory) -> Iterator[Note]:
    listing = inventory.lists[snapshot.id]
    dropped = differing(inventory.rows(parent), inventory.rows(snapshot))
    if inventory.lists[parent.id].rows is None or not all(inventory.scans[row.path].whole for row in dropped):
        reason = f"the manifests of its parent {parent.id} can't be read; --all-snapshots says why"
        yield NotChecked("comparison of a snapshot with its parent", listing.path, reason)
        return
    own, fresh = own_ids(snapshot, listing), differing(inventory.rows(snapshot), inventory.rows(parent))
    removing = [row for row in fresh if inventory.scans[row.path].total((DELETED,), "data-files", "delete-files")]
    removed = {hash(e.key) for e in inventory.entries(removing) if e.status == DELETED and e.snapshot_id in own}
    before, changed = {hash(entry.key): _numbers(entry) for entry in inventory.live(dropped)}, {}
    for entry in inventory.live(fresh):
        key = hash(entry.key)
        if key in before and key not in removed:
            if any(old not in (None, new) for old, new in zip(before.pop(key), _numbers(entry), strict=True)):
                changed[key] = entry
        elif entry.status == ADDED and entry.snapshot_id in own:
            yield from _check_addition(snapshot, entry, inventory)
        else:
            subject = f"The file appears in {snapshot.id} unannounced"
            yield warning("A-DELTA", entry.path, subject, "an entry that adds it", "none")
    if changed or before.keys() - removed or (removed and snapshot.operation == "append"):
        for entry in inventory.live(dropped):
            if hash(entry.key) in changed:
                yield from _check_stable(entry, changed[hash(entry.key)])
            elif hash(entry.key) in before:
                yield from _check_removal(snapshot, entry, hash(entry.key) in removed)
    for entry in inventory.entries(removing) if (unmatched := removed - before.keys()) else ():
        if entry.status == DELETED and hash(entry.key) in unmatched:
            subject = f"Snapshot {snapshot.id} removes the file"
            yield warning("A-DELTA", entry.path, subject, "it live in the parent", "it was not")


def _check_addition(snapshot: Snapshot, entry: Entry, inventory: Inventory) -> Iterator[Finding]:
    if snapshot.operation == ("delete" if entry.content == DATA else "append"):
        found = f"a new {'data' if entry.content == DATA else 'delete'} file"
        yield warning("A-DELTA", entry.path, f"Snapshot {snapshot.id} is a {snapshot.operation}", "no such file", found)
    if entry.content == POSITION_DELETES and not entry.is_vector and snapshot.first_row_id is not None:
        action = "Readers apply it, unless its data file has a vector. Upgrade the writer."
        version = inventory.subject.table.version
        yield warning(
            "A-DV", entry.path, f"A delete added under version {version}", "a deletion vector", entry.format, action
        )


def _check_removal(snapshot: Snapshot, entry: Entry, announced: bool) -> Iterator[Finding]:
    if not announced:
        what = "rows" if entry.content == DATA else "deletes"
        subject = f"The file and its {entry.rows:,} {what} vanish in snapshot {snapshot.id}"
        yield loss("A-DELTA", entry.path, subject, "it live, or an entry that removes it", "neither")
    elif snapshot.operation == "append" and entry.content == DATA:
        yield warning(
            "A-DELTA", entry.path, f"Snapshot {snapshot.id} is an append", "nothing removed", "this file removed"
        )


def _check_stable(old: Entry, new: Entry) -> Iterator[Finding]:
    names = ["sequence", "file_sequence", "partition", "rows", "size", "first_row_id"]
    if None in (old.spec_id, new.spec_id):  # A-SPEC has fired, and the partition is unknown
        names.remove("partition")
    pairs = {name: (getattr(old, name), getattr(new, name)) for name in names}
    # Older writers drop the file sequence number when they copy an entry.
    wrong = {
        name: (a, b)
        for name, (a, b) in pairs.items()
        if a not in (None, b) and (b is not None or name != "file_sequence")
    }
    if wrong:
        expected, found = (", ".join(f"{name} {pair[side]}" for name, pair in wrong.items()) for side in (0, 1))
        yield error("A-STABLE", new.path, "The file's entry changed while it stayed live", expected, found)
