"""The manifest lists and manifests of a table. Each is read once, however many snapshots share it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spark_ice.metadata import limits
from spark_ice.metadata.faults import Damaged, FileFault, Unreadable
from spark_ice.metadata.manifests import DELETED, Entry, ListRow, inherit, read_manifest_list
from spark_ice.metadata.model import Snapshot
from spark_ice.verify.log import fault_note
from spark_ice.verify.report import Note
from spark_ice.verify.scan.entry_rules import TableDefinition
from spark_ice.verify.scan.manifests import ManifestScan, scan_manifest
from spark_ice.verify.scan.subject import Subject
from spark_ice.verify.scan.workers import Processes, concurrently

_ENTRIES_PER_PROCESS = 15_000  # fewer are decoded before another process has paid for its start


class Listing(NamedTuple):
    path: str
    rows: tuple[ListRow, ...] | None  # None if the list could not be read
    header: dict[str, str]
    notes: list[Note]


class Inventory:
    def __init__(self, subject: Subject, *, keep_metrics: bool = False) -> None:
        self.subject = subject
        self.lists: dict[int, Listing] = {}
        self.scans: dict[str, ManifestScan] = {}
        self._keep_metrics = keep_metrics
        self._shared_rows: dict[ListRow, ListRow] = {}
        self._definition: dict[int, TableDefinition] = {}

    def load(self, snapshots: Iterable[Snapshot]) -> None:
        snapshots = list(snapshots)
        self.load_lists(snapshots)
        self.load_manifests((row, snapshot) for snapshot in snapshots for row in self.rows(snapshot))

    def load_lists(self, snapshots: Iterable[Snapshot]) -> None:
        wanted = list({snapshot.id: snapshot for snapshot in snapshots if snapshot.id not in self.lists}.values())
        for done, listing in enumerate(concurrently(self._read_list, wanted, self.subject.requests)):
            self.lists[wanted[done].id] = listing
            self.subject.access.tell("manifest lists", done + 1, len(wanted))

    def load_manifests(self, listed: Iterable[tuple[ListRow, Snapshot]]) -> None:
        """A manifest is decoded with the schema of the first snapshot that comes with it."""
        wanted: dict[str, tuple[ListRow, Snapshot]] = {}
        for row, snapshot in listed:
            if row.path not in self.scans:
                wanted.setdefault(row.path, (row, snapshot))
        entries = sum(
            sum(count or 0 for count in row.counts[:3]) or (row.length or 0) // 100 for row, _ in wanted.values()
        )
        count = min(self.subject.access.processes, len(wanted), entries // _ENTRIES_PER_PROCESS)
        processes = Processes(count if count > 1 else 0)
        threads = max(processes.count, self.subject.requests)
        scans = concurrently(lambda item: self._scan(*item, processes), wanted.values(), threads)
        for done, (path, scan) in enumerate(zip(wanted, scans, strict=True), 1):
            self.scans[path] = scan
            self.subject.access.tell("manifests", done, len(wanted))

    def rows(self, snapshot: Snapshot) -> tuple[ListRow, ...]:
        return self.lists[snapshot.id].rows or ()

    def is_whole(self, snapshot: Snapshot) -> bool:
        """Whether the snapshot's list and all its manifests could be read."""
        rows = self.lists[snapshot.id].rows
        return rows is not None and all(self.scans[row.path].whole for row in rows)

    def entries(self, rows: Iterable[ListRow]) -> Iterator[Entry]:
        for row in rows:
            yield from inherit(self.scans[row.path].entries(), row)

    def live(self, rows: Iterable[ListRow]) -> Iterator[Entry]:
        return (entry for entry in self.entries(rows) if entry.status != DELETED)

    def holding(self, rows: Sequence[ListRow], kind: str) -> list[ListRow]:
        """The manifests with live files of a kind, such as `delete-files`, whatever the list says of them."""
        return [row for row in rows if self.scans[row.path].total((0, 1), kind)]

    def _read_list(self, snapshot: Snapshot) -> Listing:
        path = snapshot.manifest_list
        if path is None:
            inline = None if snapshot.manifests is None else tuple(map(ListRow, snapshot.manifests))
            return Listing(self.subject.location, inline, {}, [])
        data = b""
        try:
            data = self._read(path)
            header, rows = read_manifest_list(data)
        except FileFault as fault:
            hidden = snapshot.key_id and isinstance(fault, Damaged) and not data.startswith(b"Obj")
            cause = Unreadable("it is encrypted") if hidden else fault
            return Listing(path, None, {}, [fault_note("A-READ", path, "manifest list", cause)])
        texts = {key: value.decode(errors="replace") for key, value in header.items() if len(value) < 40}
        return Listing(path, tuple(self._shared_rows.setdefault(row, row) for row in rows), texts, [])

    def _read(self, recorded: str) -> bytes:
        return self.subject.storage.read(self.subject.locator.resolve(recorded), limits.MANIFEST_BYTES)

    def _scan(self, row: ListRow, snapshot: Snapshot, processes: Processes) -> ManifestScan:
        try:
            data = self._read(row.path)
            return processes.call(
                scan_manifest, data, row, self.definition(snapshot), self._keep_metrics, size=len(data)
            )
        except FileFault as fault:
            return ManifestScan(notes=[fault_note("A-READ", row.path, "manifest", fault)])

    def definition(self, snapshot: Snapshot) -> TableDefinition:
        table = self.subject.table
        schema = table.schema_of(snapshot)
        if schema.id not in self._definition:
            orders = frozenset({0, *(order.id for order in table.sort_orders)})
            self._definition[schema.id] = TableDefinition(
                table.version, table.columns(schema), {s.id: s for s in table.specs}, orders
            )
        return self._definition[schema.id]
