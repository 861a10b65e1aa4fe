"""Depth `manifests`: one snapshot's manifests, taken together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from spark_ice.metadata.manifests import ADDED, DELETED, ListRow
from spark_ice.metadata.model import Snapshot
from spark_ice.verify.report import Finding, error, loss, warning
from spark_ice.verify.rules.schemas import repeated
from spark_ice.verify.scan.inventory import Inventory, Listing

_TOTALS = ("data-files", "records", "delete-files", "position-deletes", "equality-deletes", "files-size")
_CHANGES = (*_TOTALS, "position-delete-files", "equality-delete-files", "dvs")
# A manifest list that is cut between two blocks still decodes. Then only these counts tell that files are gone.
_FILE_COUNTS = ("total-data-files", "added-data-files", "added-delete-files")


def own_ids(snapshot: Snapshot, listing: Listing) -> set[int]:
    """The ids under which the snapshot wrote: a tool may have rounded the one in the JSON through a double."""
    writers = {row.snapshot_id for row in listing.rows or () if row.snapshot_id is not None}
    return {snapshot.id, *(key for key in writers if key != snapshot.parent_id and float(key) == float(snapshot.id))}


def check_list(snapshot: Snapshot, listing: Listing) -> Iterator[Finding]:
    said = {"snapshot-id": snapshot.id, "parent-snapshot-id": snapshot.parent_id, "sequence-number": snapshot.sequence}
    for key, value in said.items():
        if value is not None and listing.header.get(key, str(value)) != str(value):
            yield warning("A-OWNER", listing.path, f"The {key} in the list's header", value, listing.header[key])
    for path in repeated(row.path for row in listing.rows or ()):
        yield error("A-DUP", listing.path, "A manifest is listed twice", "each manifest once", path)
    for row in listing.rows or ():
        if row.sequence > snapshot.sequence:
            subject = f"The sequence number of {row.path} is above its snapshot's"
            yield error("A-SEQ", listing.path, subject, f"at most {snapshot.sequence}", row.sequence)


def check_summary(snapshot: Snapshot, inventory: Inventory) -> Iterator[Finding]:
    listing, real = inventory.lists[snapshot.id], Counter[str]()
    own = own_ids(snapshot, listing)
    for row in listing.rows or ():
        for (status, writer), tally in inventory.scans[row.path].tallies.items():
            if status != DELETED:
                real.update({f"total-{key}": tally[key] for key in _TOTALS})
            if status in (ADDED, DELETED) and (row.snapshot_id if writer is None else writer) in own:
                real.update({_change_key(status, key): tally[key] for key in _CHANGES})
    keys = [f"total-{key}" for key in _TOTALS] + [_change_key(s, key) for s in (ADDED, DELETED) for key in _CHANGES]
    if wrong := [key for key in keys if key in (snapshot.summary or {}) and snapshot.count(key) != real[key]]:
        expected = ", ".join(f"{key} {real[key]}" for key in wrong)
        found = ", ".join(f"{key} {(snapshot.summary or {})[key]}" for key in wrong)
        short = any((snapshot.count(key) or 0) > real[key] for key in _FILE_COUNTS)
        yield (loss if short else warning)(
            "A-SUMMARY", listing.path, f"The summary of snapshot {snapshot.id}", expected, found
        )


def _change_key(status: int, key: str) -> str:
    return f"{'added' if status == ADDED else 'deleted' if key in ('data-files', 'records') else 'removed'}-{key}"


def check_row_ids(snapshot: Snapshot, inventory: Inventory) -> Iterator[Finding]:
    table, ranges = inventory.subject.table, []
    for row in inventory.rows(snapshot) if table.version >= 3 and snapshot.first_row_id is not None else ():
        if (row.first_row_id is None) != bool(row.content):
            subject = f"The first_row_id of a {'delete' if row.content else 'data'} manifest"
            yield error("A-ROWID", row.path, subject, "null" if row.content else "a number", row.first_row_id)
        elif row.first_row_id is not None and (count := inventory.scans[row.path].rows_without_ids):
            ranges.append((row.first_row_id, row.first_row_id + count, row.path))
    reached, next_row = 0, table.numbers.get("next-row-id")
    for first, end, path in sorted(set(ranges)):
        if first < reached:
            yield error(
                "A-ROWID", path, "The manifest's row ids overlap another's", f"a start at {reached} or later", first
            )
        if next_row is not None and end > next_row:
            yield error("A-ROWID", path, "The manifest's row ids", f"an end by next-row-id ({next_row})", end)
        reached = max(reached, end)


class DuplicateFinder:
    """Finds files that are live twice. Going from one snapshot to the next costs only the manifests that differ."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._manifests: set[str] = set()
        self._seen: set[int] = set()  # hashes, which take a third of the memory of paths
        self._extra: Counter[int] = Counter()

    def check(self, snapshot: Snapshot) -> Iterator[Finding]:
        rows = {row.path: row for row in self._inventory.rows(snapshot)}
        self._move_to(set(rows))
        places: dict[tuple[str, int | None], list[str]] = {}
        for row in rows.values() if self._extra else ():
            for entry in self._inventory.live([row]):
                if hash(entry.key) in self._extra:
                    places.setdefault(entry.key, []).append(row.path)
        for (path, _), manifests in places.items():
            if len(manifests) > 1:
                yield error("A-DUP", path, "The file is live twice", "one entry", f"entries in {', '.join(manifests)}")

    def _move_to(self, manifests: set[str]) -> None:
        for key in self._keys(self._manifests - manifests):
            if key in self._extra:
                self._extra[key] -= 1
                if not self._extra[key]:
                    del self._extra[key]
            else:
                self._seen.discard(key)
        for key in self._keys(manifests - self._manifests):
            if key in self._seen:
                self._extra[key] += 1
            else:
                self._seen.add(key)
        self._manifests = manifests

    def _keys(self, manifests: set[str]) -> Iterator[int]:
        for path in manifests:
            yield from (hash(entry.key) for entry in self._inventory.scans[path].entries() if entry.status != DELETED)


def differing(rows: tuple[ListRow, ...], others: tuple[ListRow, ...]) -> list[ListRow]:
    shared = set(others)
    return [row for row in dict.fromkeys(rows) if row not in shared]
