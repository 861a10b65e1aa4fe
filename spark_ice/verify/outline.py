"""The metadata tree of a table. It reads only what it shows, so it stays quick and short on a huge table."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping

from spark_ice.common.options import public
from spark_ice.common.results import counted
from spark_ice.errors import DataError, UsageError
from spark_ice.metadata.locations import base_name
from spark_ice.metadata.manifests import ADDED, DELETED, EXISTING, Entry, ListRow
from spark_ice.metadata.model import Layout, Snapshot, show_partition
from spark_ice.metadata.storage import Storage
from spark_ice.metadata.values import decode_bound, show
from spark_ice.verify.report import Finding, Node, Note, Tree
from spark_ice.verify.rules.snapshots import own_ids
from spark_ice.verify.scan.entry_rules import PATH_COLUMN, POSITION_COLUMN
from spark_ice.verify.scan.inventory import Inventory
from spark_ice.verify.scan.subject import Access, Subject, find_metadata_file, open_subject
from spark_ice.verify.units import size_text, time_text

_STATUS = {EXISTING: "existing", ADDED: "added", DELETED: "removed"}
_MOST_COLUMNS = 20


@public
def tree(
    target: str | os.PathLike[str],
    *,
    io_properties: Mapping[str, str] | None = None,
    remap: Mapping[str, str] | None = None,
    in_place: bool = False,
    snapshot: int | str | None = None,
    added: bool = False,
    limit: int = 5,
) -> Tree:
    """The metadata file, snapshots, manifest lists, manifests and files of the table at `target`.

    It commits and writes nothing.

    Args:
        io_properties: storage settings under Java Iceberg's names, such as `s3.endpoint`.
        remap: recorded path prefixes, and the places where those files lie now.
        in_place: `target` came from a catalog, so recorded locations are opened as they are.
        snapshot: show only this snapshot id or ref. The default is the refs' heads and the newest snapshots.
        added: show only what that snapshot, or else main's head, added and removed.
        limit: the most children shown under any node; the rest are counted.
    """
    if limit < 1:
        raise UsageError(f"The limit must be at least 1, not {limit}.")
    access = Access(Storage(io_properties), dict(remap or {}), in_place)
    location = find_metadata_file(target, access)[0]
    subject, notes = open_subject(location, access)
    if subject is None:
        cause = _problem(notes[0]).name
        raise DataError(f"Can't show {location}. {cause}. `spark-ice verify` finds the newest intact metadata file.")
    return Tree(_Builder(subject, limit, added).root(snapshot, notes))


def _problem(note: Note) -> Node:
    return Node("problem", note.message if isinstance(note, Finding) else f"Not read: {note.reason}")


class _Builder:
    def __init__(self, subject: Subject, limit: int, added: bool) -> None:
        self._subject, self._table, self._limit, self._added = subject, subject.table, limit, added
        self._inventory, self._shown = Inventory(subject, keep_metrics=True), set[str]()

    def root(self, wanted: int | str | None, notes: list[Note]) -> Node:
        table, location = self._table, self._subject.location
        if wanted is not None or (self._added and "main" in table.heads):
            snapshots, omitted = [self._subject.snapshot("main" if wanted is None else wanted)], 0
        else:
            snapshots = self._newest()
            omitted = len(table.by_id) - len(snapshots)
        self._inventory.load_lists(snapshots)
        self._inventory.load_manifests((row, item) for item in snapshots for row in self._rows(item)[: self._limit])
        children = (*map(_problem, notes[: self._limit]), *self._definitions(), *map(self._snapshot, snapshots))
        facts = (f"format version {table.version}", counted(len(table.by_id), "snapshot"), table.location or "")
        return Node("metadata", base_name(location), facts, children, omitted, location)

    def _newest(self) -> list[Snapshot]:
        table, heads = self._table, set(self._table.heads.values())
        ordered = sorted(table.newest_first, key=lambda item: item.id != table.current_id)
        keep = {*ordered[: self._limit], *[item for item in ordered if item.id in heads][: self._limit]}
        return [item for item in ordered if item in keep]

    def _definitions(self) -> Iterator[Node]:
        table, fields = self._table, self._table.schema.fields
        shown = [f"{field.name} {field.type}{' not null' * field.required}" for field in fields[:_MOST_COLUMNS]]
        more = [f"{len(fields) - len(shown):,} more columns"] if len(fields) > len(shown) else []
        yield Node("schema", str(table.schema.id), (*shown, *more))
        spec = table.spec(table.numbers.get("default-spec-id", 0))
        order = table.sort_order(table.numbers.get("default-sort-order-id"))
        for kind, layout in (("partition spec", spec), ("sort order", order)):
            if layout and layout.terms:
                yield Node(kind, str(layout.id), tuple(self._terms(layout)))

    def _terms(self, layout: Layout) -> Iterator[str]:
        for term in layout.terms:
            column = self._table.schema.by_id.get(-1 if term.source_id is None else term.source_id)
            name = column.path if column else f"field {term.source_id}"
            yield (
                name if term.transform.name == "identity" else f"{term.transform}({name})"
            ) + " desc" * term.descending

    def _rows(self, snapshot: Snapshot) -> list[ListRow]:
        """The snapshot's own manifests first."""
        own = own_ids(snapshot, self._inventory.lists[snapshot.id])
        rows = sorted(self._inventory.rows(snapshot), key=lambda row: row.snapshot_id not in own)
        if self._added:
            return [row for row in rows if row.snapshot_id in (*own, None) and (row.counts[0], row.counts[2]) != (0, 0)]
        return rows

    def _snapshot(self, snapshot: Snapshot) -> Node:
        refs = [f"[{name}]" for name, head in self._table.heads.items() if head == snapshot.id]
        facts = [*refs[: self._limit], snapshot.operation or "no operation", time_text(snapshot.timestamp)]
        facts += [f"sequence {snapshot.sequence}"] * bool(snapshot.sequence)
        facts += [f"parent {snapshot.parent_id}"] * (snapshot.parent_id is not None)
        for key, sign, noun in (
            ("added-records", "+", "row"),
            ("deleted-records", "-", "row"),
            ("added-delete-files", "+", "delete file"),
        ):
            if number := snapshot.count(key):
                facts.append(sign + counted(number, noun))
        listing, rows = self._inventory.lists[snapshot.id], self._rows(snapshot)
        children = (*map(_problem, listing.notes), *(self._manifest(row, snapshot) for row in rows[: self._limit]))
        size = () if listing.rows is None else (counted(len(listing.rows), "manifest"),)
        node = Node("manifest list", base_name(listing.path), size, children, len(rows[self._limit :]), listing.path)
        return Node("snapshot", str(snapshot.id), tuple(facts), (node,))

    def _manifest(self, row: ListRow, snapshot: Snapshot) -> Node:
        scan, kind = self._inventory.scans[row.path], "delete manifest" if row.content else "manifest"
        totals = {name: scan.total((status,), "data-files", "delete-files") for status, name in _STATUS.items()}
        facts = tuple(f"{number:,} {name}" for name, number in totals.items() if number)
        if not scan.whole:
            return Node(kind, base_name(row.path), (), tuple(map(_problem, scan.notes)), path=row.path)
        if row.path in self._shown:
            return Node(kind, base_name(row.path), (*facts, "shown above"), path=row.path)
        self._shown.add(row.path)
        entries, total = self._inventory.entries([row]), sum(totals.values())
        if self._added:
            own = own_ids(snapshot, self._inventory.lists[snapshot.id])
            changed = [entry for entry in entries if entry.status != EXISTING and entry.snapshot_id in own]
            entries, total = iter(changed), len(changed)
        files = tuple(self._file(entry, snapshot) for entry in itertools.islice(entries, self._limit))
        return Node(kind, base_name(row.path), facts, files, total - len(files), row.path)

    def _file(self, entry: Entry, snapshot: Snapshot) -> Node:
        columns = self._inventory.definition(snapshot).columns
        kind = "deletion vector" if entry.is_vector else ("data", "position deletes", "equality deletes")[entry.content]
        facts = [_STATUS[entry.status], counted(entry.rows, "row"), size_text(entry.bytes)]
        if entry.partition:
            facts.append(show_partition(self._table.spec(entry.spec_id), columns, entry.partition))
        if entry.target:
            facts.append(f"for {base_name(entry.target)}")
        if entry.equality_ids:
            facts.append(
                "by " + ", ".join(columns[key].path if key in columns else str(key) for key in entry.equality_ids)
            )
        bounds = list(self._bounds(entry, snapshot))
        if len(bounds) > _MOST_COLUMNS:
            bounds[_MOST_COLUMNS:] = [f"{len(bounds) - _MOST_COLUMNS:,} more columns"]
        children = (Node("bounds", "", tuple(bounds)),) if bounds else ()
        return Node(kind, base_name(entry.path), tuple(facts), children, path=entry.path)

    def _bounds(self, entry: Entry, snapshot: Snapshot) -> Iterator[str]:
        for column in (*self._inventory.definition(snapshot).columns.values(), PATH_COLUMN, POSITION_COLUMN):
            key, kind, metrics = column.field.id, column.field.type, entry.metrics
            ends = [decode_bound(kind, side.get(key)) for side in (metrics.lower, metrics.upper)] if metrics else []
            if metrics and ends != [None, None]:
                nulls = f" ({counted(metrics.nulls[key], 'null')})" if metrics.nulls.get(key) else ""
                texts = ["?" if end is None else show(kind, end) for end in ends]
                yield f"{column.path} {texts[0] if ends[0] == ends[1] else ' … '.join(texts)}{nulls}"
