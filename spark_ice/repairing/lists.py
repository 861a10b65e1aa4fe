"""Rebuilds a snapshot's manifest list from its neighbours and the manifests on the store."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from spark_ice.metadata.document import read_document
from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import absolute, base_name, parent
from spark_ice.metadata.manifests import ADDED, DELETED, EXISTING, ListRow
from spark_ice.metadata.model import Snapshot
from spark_ice.metadata.parser import parse_metadata
from spark_ice.repairing.avro_files import recounted
from spark_ice.repairing.bench import Bench
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.traces import WRITE_ID, may_be_manifest
from spark_ice.verify.rules.snapshots import check_summary
from spark_ice.verify.scan.inventory import Inventory, Listing

_NEEDED_TOTALS = ("total-data-files", "total-records")


class ListBuilder:
    """Takes a set of manifests only if no file is twice in it, and it gives every count of the summary."""

    def __init__(self, bench: Bench, inventory: Inventory) -> None:
        self._bench, self._inventory, self._table = bench, inventory, inventory.subject.table
        self._names: dict[str, list[str]] = {}

    def rebuild(self, snapshot: Snapshot, *, only_from_parent: bool = False) -> list[ListRow]:
        if any(snapshot.count(key) is None for key in _NEEDED_TOTALS):
            raise Unproved("the snapshot's summary has no totals against which a rebuilt list could be checked")
        listed = {row.path: row for other in self._table.snapshots for row in self._inventory.rows(other)}
        strays = self._strays(snapshot, listed)
        own = [row for row in listed.values() if row.snapshot_id == snapshot.id]
        own += [self._row(path, snapshot) for path in strays if self._wrote(snapshot, path)]
        for carried in self._carried(snapshot, list(listed.values()), strays, only_from_parent):
            if self._is_proved(snapshot, rows := self._joined(own, carried)):
                return self._with_row_ids(rows)
        totals = ", ".join(f"{key} {snapshot.count(key)}" for key in _NEEDED_TOTALS)
        raise Unproved(f"no set of the manifests that are left gives the counts of the snapshot's summary ({totals})")

    def _carried(
        self, snapshot: Snapshot, listed: list[ListRow], strays: list[str], only_from_parent: bool
    ) -> Iterator[Sequence[ListRow]]:
        """What the snapshot may have taken over: its parent's manifests, its child's older ones, or all older ones."""
        before = self._inventory.lists.get(snapshot.parent_id or 0)
        if snapshot.parent_id is None or (before and before.rows is not None):
            yield before.rows or () if before else ()
        if only_from_parent:
            return
        for child in (one for one in self._table.snapshots if one.parent_id == snapshot.id):
            yield [row for row in self._inventory.rows(child) if row.snapshot_id != child.id]
        line = {one.id: one for one in self._ancestors(snapshot)}
        found = [self._row(path, line[key]) for path in strays for key in line if self._wrote(line[key], path)]
        rows = [*(row for row in listed if row.snapshot_id in line), *found]
        kept: list[ListRow] = []
        for key in line:  # newest first, since each commit's manifests take the place of those that it rewrote
            kept = self._joined(kept, [row for row in rows if row.snapshot_id == key])
        yield kept

    def _joined(self, own: Sequence[ListRow], carried: Sequence[ListRow]) -> list[ListRow]:
        named = {entry.key for entry in self._inventory.entries(own)}
        return [*own, *(row for row in carried if row not in own and self._is_carried(row, named))]

    def _is_carried(self, row: ListRow, named: set[tuple[str, int | None]]) -> bool:
        keys = {entry.key for entry in self._inventory.live([row])}
        return not self._inventory.scans[row.path].whole or not keys <= named

    def _is_proved(self, snapshot: Snapshot, rows: list[ListRow]) -> bool:
        inventory, before = self._inventory, self._inventory.lists[snapshot.id]
        if not all(inventory.scans[row.path].whole for row in rows):
            return False
        if any(count > 1 for count in Counter(entry.key for entry in inventory.live(rows)).values()):
            return False
        inventory.lists[snapshot.id] = Listing(before.path, tuple(rows), {}, [])
        try:
            return not any(check_summary(snapshot, inventory))
        finally:
            inventory.lists[snapshot.id] = before

    def _strays(self, snapshot: Snapshot, listed: dict[str, ListRow]) -> list[str]:
        """The readable manifests beside the list that no list names."""
        folder, known = parent(snapshot.manifest_list or ""), set(map(base_name, listed))
        if folder not in self._names:
            self._names[folder] = sorted(base_name(one.location) for one in self._bench.storage.list(absolute(folder)))
        paths = [f"{folder}/{name}" for name in self._names[folder] if may_be_manifest(name) and name not in known]
        self._inventory.load_manifests((ListRow(path), snapshot) for path in paths)
        return [path for path in paths if self._inventory.scans[path].whole]

    def _wrote(self, snapshot: Snapshot, path: str) -> bool:
        writers = {writer for status, writer in self._inventory.scans[path].tallies if status != EXISTING} - {None}
        if writers:
            return writers == {snapshot.id}
        commit = WRITE_ID.search(base_name(snapshot.manifest_list or ""))
        if commit and base_name(path).startswith(commit[0]):
            return True
        # Spark's rewrite_manifests names its files without the commit. They hold only carried entries.
        return base_name(path).startswith("optimized-m-") and bool(snapshot.count("manifests-created"))

    def _row(self, path: str, author: Snapshot) -> ListRow:
        scan = self._inventory.scans[path]
        content = int(bool(scan.total((EXISTING, ADDED, DELETED), "delete-files")))
        row = ListRow(path, None, scan.spec_id, content, author.sequence, 0, author.id)
        return recounted(row, scan, self._inventory.definition(author))

    def _with_row_ids(self, rows: list[ListRow]) -> list[ListRow]:
        """A commit gives out row ids in the order of its list, so only its sole manifest that takes any is pinned."""
        authors = {**self._expired, **self._table.by_id} if self._table.version >= 3 else {}
        wanting = Counter(row.snapshot_id for row in rows if self._takes_ids(row))
        numbered = []
        for row in rows:
            author = authors.get(row.snapshot_id or 0)
            if author and not row.content and row.first_row_id is None and author.first_row_id is not None:
                if self._takes_ids(row) and wanting[author.id] > 1:
                    raise Unproved("several of its manifests take row ids, and nothing tells in which order")
                row = row._replace(first_row_id=author.first_row_id)
            numbered.append(row)
        if any(self._takes_ids(row) and row.first_row_id is None for row in numbered) and any(
            row.first_row_id is not None for row in numbered
        ):
            raise Unproved("a manifest got its row ids after it was written, and nothing tells which")
        return numbered

    def _takes_ids(self, row: ListRow) -> bool:
        return not row.content and bool(self._inventory.scans[row.path].rows_without_ids)

    def _ancestors(self, snapshot: Snapshot) -> Iterator[Snapshot]:
        known, at = {**self._expired, **self._table.by_id}, snapshot.parent_id
        while at in known:
            yield (found := known.pop(at))
            at = found.parent_id

    @cached_property
    def _expired(self) -> dict[int, Snapshot]:
        """Earlier metadata files still have the sequence numbers of expired snapshots."""
        found: dict[int, Snapshot] = {}
        for _, file in self._table.metadata_log:
            with contextlib.suppress(FileFault):
                earlier = parse_metadata(read_document(self._bench.storage, absolute(file)))[0]
                found |= earlier.by_id if earlier.uuid == self._table.uuid else {}
        return found
