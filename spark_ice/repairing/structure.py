"""Makes the manifest lists and manifests of every retained snapshot whole, each in its own place.

A new snapshot would mend only a head. Time travel and expiry also need those before it.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any

from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import parent
from spark_ice.metadata.manifests import ADDED, DELETED, EXISTING, ListRow, read_manifest_list
from spark_ice.metadata.model import Snapshot
from spark_ice.repairing.avro_files import recounted, write_list
from spark_ice.repairing.bench import Bench
from spark_ice.repairing.lists import ListBuilder
from spark_ice.repairing.manifests import ManifestBuilder
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.results import Action
from spark_ice.verify.report import Finding, NotChecked
from spark_ice.verify.rules.files import check_length
from spark_ice.verify.rules.manifests import check_manifest
from spark_ice.verify.rules.snapshots import check_summary
from spark_ice.verify.scan.inventory import Inventory
from spark_ice.verify.scan.manifests import ManifestScan, scan_manifest
from spark_ice.verify.scan.subject import Subject

_OF_THE_ROW = ("A-COUNTS", "A-PARTSUM", "A-MINSEQ", "F-MLEN")


class Structure:
    """`doubts` says for each list or manifest that stays damaged why. `widened` are manifests with a wrong summary."""

    def __init__(self, bench: Bench, subject: Subject) -> None:
        self._bench, self._table, self.inventory = bench, subject.table, Inventory(subject)
        self._snapshots = self._table.newest_first[::-1]
        self._raw: dict[int, dict[str, Any]] = {
            one["snapshot-id"]: one for one in bench.document.get("snapshots") or ()
        }
        self._lists = ListBuilder(bench, self.inventory)
        self._corrections: dict[ListRow, ListRow] = {}
        self.doubts: dict[str, str] = {}
        self.widened: set[str] = set()

    def mend(self) -> None:
        self.inventory.load(self._table.newest_first)
        planned = -1
        while planned < len(self._bench.plan.writes):  # each file that is whole again is evidence for others
            planned = len(self._bench.plan.writes)
            self.doubts.clear()
            self._mend_lost_lists()
            self._mend_lost_manifests()
        for snapshot in self._snapshots:
            with contextlib.suppress(Unproved):
                self._correct_rows(snapshot)
        self._mend_short_lists()

    def unreadable(self) -> list[Snapshot]:
        """The snapshots that stay damaged. Iceberg's expiry and orphan removal fail on them."""
        return [
            snapshot
            for snapshot in self._snapshots
            if any(
                path in self.doubts
                for path in (snapshot.manifest_list, *(r.path for r in self.inventory.rows(snapshot)))
            )
        ]

    def _mend_lost_lists(self) -> None:
        for snapshot in self._snapshots:
            listing = self.inventory.lists[snapshot.id]
            is_lost = not _is_unknown(listing.notes) if listing.rows is None else self._has_anothers_list(snapshot)
            if is_lost and not self._restore_list(snapshot):
                try:
                    self._put_list(snapshot, self._lists.rebuild(snapshot), "rebuild_list", "rebuild")
                except Unproved as doubt:
                    self.doubts[listing.path] = str(doubt)

    def _has_anothers_list(self, snapshot: Snapshot) -> bool:
        """Copying a neighbour over a lost list makes the table load again, with the neighbour's rows."""
        named = self.inventory.lists[snapshot.id].header.get("snapshot-id", str(snapshot.id))
        return named != str(snapshot.id) and self._misses_its_summary(snapshot)

    def _misses_its_summary(self, snapshot: Snapshot) -> bool:
        return self.inventory.is_whole(snapshot) and any(check_summary(snapshot, self.inventory))

    def _mend_short_lists(self) -> None:
        """A list that is cut between two blocks still decodes, and later commits carry the gap on."""
        cut: set[int] = set()
        for snapshot in filter(self.inventory.is_whole, self._snapshots):
            if any(finding.shows_loss for finding in check_summary(snapshot, self.inventory)):
                # Any commit but an append would have had to see the missing files, to delete from them.
                if snapshot.parent_id not in cut or snapshot.operation == "append":
                    with contextlib.suppress(Unproved):
                        rows = self._lists.rebuild(snapshot, only_from_parent=True)
                        self._put_list(snapshot, rows, "rebuild_list", "put the missing manifests back into")
                cut.add(snapshot.id)

    def _mend_lost_manifests(self) -> None:
        holders: dict[ListRow, list[Snapshot]] = defaultdict(list)
        for snapshot in self._snapshots:
            for row in self.inventory.rows(snapshot):
                holders[row].append(snapshot)
        for row, group in holders.items():
            scan = self.inventory.scans[row.path]
            if not (_is_lost(row, scan) or (_is_anothers(row, scan) and any(map(self._misses_its_summary, group)))):
                continue
            try:
                if copy := self._copy_of_manifest(row, group[-1]):
                    source, action = copy, Action("restore_file", row.path, f"restore the manifest from {copy}")
                else:
                    builder = ManifestBuilder(self._bench, self.inventory, row, group)
                    source, detail = (
                        self._bench.scratch(builder.rebuild()),
                        f"the manifest of snapshot {row.snapshot_id}",
                    )
                    cost = ", whose rows may get other row ids" * builder.renumbers
                    action = Action("rebuild_manifest", row.path, f"rebuild {detail}{cost}")
            except Unproved as doubt:
                self.doubts[row.path] = str(doubt)
                continue
            self._bench.put(row.path, source, action)
            del self.inventory.scans[row.path]
            self.inventory.load_manifests([(row, group[-1])])

    def _copy_of_manifest(self, row: ListRow, holder: Snapshot) -> str | None:
        if (copy := self._bench.in_copy(row.path, self._table.location)) is None:
            return None
        scan = scan_manifest(self._bench.read(copy), row, self.inventory.definition(holder), keep_metrics=False)
        is_whole = scan.whole and scan.size == row.length
        return copy if is_whole and not (_is_lost(row, scan) or _is_anothers(row, scan)) else None

    def _restore_list(self, snapshot: Snapshot) -> bool:
        path = snapshot.manifest_list or ""
        if (copy := self._bench.in_copy(path, self._table.location)) is None:
            return False
        try:
            header, rows = read_manifest_list(self._bench.read(copy))
        except FileFault:
            return False
        # A copy that rewrite_table_path made names the manifests at their new place.
        is_own = header.get("snapshot-id") == str(snapshot.id).encode()
        files = sum(count or 0 for row in rows if not row.content for count in row.counts[:2])
        if not is_own or snapshot.count("total-data-files") not in (None, files):
            return False
        if any(parent(row.path) != parent(path) for row in rows):
            return False
        self._bench.put(path, copy, Action("restore_file", path, f"restore the manifest list from {copy}"))
        self._reload(snapshot)
        return True

    def _correct_rows(self, snapshot: Snapshot) -> None:
        rows = self.inventory.rows(snapshot)
        if snapshot.manifest_list in (None, *self.doubts) or not self.inventory.is_whole(snapshot):
            return
        for row in rows:
            if row not in self._corrections:
                self._corrections[row] = row if row.path in self.doubts else self._corrected(row, snapshot)
        right = list(dict.fromkeys(self._corrections[row] for row in rows))
        if right != list(rows):
            self._put_list(snapshot, right, "correct_list", "correct, from its manifests,")

    def _corrected(self, row: ListRow, snapshot: Snapshot) -> ListRow:
        inventory, definition = self.inventory, self.inventory.definition(snapshot)
        scan, right = inventory.scans[row.path], row
        named = scan.header.get("partition-spec-id", "")
        if named.isdecimal() and int(named) != row.spec_id:
            trial = row._replace(spec_id=int(named))
            other = scan_manifest(self._bench.read(row.path), trial, definition, keep_metrics=False)
            misfit = scan_manifest(self._bench.read(row.path), row, definition, keep_metrics=False).spec_id is None
            if misfit and other.spec_id is not None:
                right, scan = trial, other
                inventory.scans[row.path] = other
        data, deletes = (scan.total((EXISTING, ADDED, DELETED), kind) for kind in ("data-files", "delete-files"))
        if bool(data) != bool(deletes):
            right = right._replace(content=int(bool(deletes)))
        if row.sequence > snapshot.sequence and (author := self._table.by_id.get(row.snapshot_id or 0)):
            right = right._replace(sequence=author.sequence)
        fired = {finding.rule for finding in (*check_manifest(right, scan, definition), *check_length(right, scan))}
        if scan.spec_id is None or (right == row and fired.isdisjoint(_OF_THE_ROW)):
            return row
        if "A-PARTSUM" in fired:
            self.widened.add(row.path)
        counted = recounted(right, scan, definition)
        # Where an entry is at odds with itself, the list's count of rows may be the right one.
        if counted.counts[:3] == row.counts[:3] and any(
            getattr(note, "rule", "") == "A-METRICS" for note in scan.notes
        ):
            counted = counted._replace(counts=row.counts)
        return counted if "A-PARTSUM" in fired or right != row else counted._replace(summaries=row.summaries)

    def _put_list(self, snapshot: Snapshot, rows: list[ListRow], kind: str, verb: str) -> None:
        path, data = snapshot.manifest_list or "", write_list(rows, self._raw[snapshot.id], self._table.version)
        self._bench.put(
            path, self._bench.scratch(data), Action(kind, path, f"{verb} the list of snapshot {snapshot.id}")
        )
        self._reload(snapshot)

    def _reload(self, snapshot: Snapshot) -> None:
        del self.inventory.lists[snapshot.id]
        self.inventory.load([snapshot])


def _is_unknown(notes: list[Finding | NotChecked]) -> bool:
    return any(isinstance(note, NotChecked) for note in notes)


def _is_lost(row: ListRow, scan: ManifestScan) -> bool:
    """One that is cut between two blocks, or was overwritten with another, still decodes. Then more than its length
    is off.
    """
    if not scan.whole:
        return not _is_unknown(scan.notes)
    return row.length not in (None, scan.size) and (scan.counts != row.counts or _is_anothers(row, scan))


def _is_anothers(row: ListRow, scan: ManifestScan) -> bool:
    """Whether it adds files, and none of its entries is by the snapshot that the list names as its writer."""
    adds = any(status == ADDED for status, _ in scan.tallies)
    return adds and row.snapshot_id is not None and all(key not in (None, row.snapshot_id) for _, key in scan.tallies)
