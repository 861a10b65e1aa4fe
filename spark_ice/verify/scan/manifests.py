"""Reads one manifest, once, and keeps what every later rule needs from it. This runs in worker processes."""

from __future__ import annotations

import pickle
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from spark_ice.metadata.avro_schema import AvroType
from spark_ice.metadata.faults import Damaged, Unreadable
from spark_ice.metadata.manifests import (
    ADDED,
    DATA,
    DELETED,
    EXISTING,
    PATH_ID,
    POSITION_DELETES,
    Entry,
    ListRow,
    Manifest,
    Metrics,
)
from spark_ice.metadata.model import Layout, source_type
from spark_ice.metadata.types import TIMESTAMPS, Type
from spark_ice.verify.log import capped, fault_note
from spark_ice.verify.report import Finding, Note, error
from spark_ice.verify.scan.entry_rules import EntryRules, TableDefinition

_CHUNK = 2000
_UNITS = (("data-files", "delete-files"), ("records", "position-deletes", "equality-deletes"))
_AVRO_TYPES = {
    "boolean": ("boolean",),
    "int": ("int",),
    "date": ("int",),
    "float": ("float",),
    "double": ("double", "float"),
    "string": ("string",),
    "uuid": ("fixed", "string", "bytes"),
    **dict.fromkeys(("long", "time", *TIMESTAMPS), ("long", "int")),
    **dict.fromkeys(("binary", "fixed", "decimal"), ("bytes", "fixed")),
}


@dataclass
class ManifestScan:
    """Entries are kept compressed, at some tens of bytes each; the sums spare most rules from unpacking them."""

    whole: bool = False
    size: int | None = None
    notes: list[Note] = field(default_factory=list)
    header: dict[str, str] = field(default_factory=dict)
    spec_id: int | None = None  # None unless the partition struct matches that spec
    tallies: dict[tuple[int, int | None], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    partitions: list[set[Any]] = field(default_factory=list)  # each field's live values
    sequences: dict[tuple[int, int | None, int | None], str] = field(default_factory=dict)  # with an example
    rows_without_ids: int = 0
    chunks: list[bytes] = field(default_factory=list)

    def entries(self) -> Iterator[Entry]:
        for chunk in self.chunks:
            yield from map(Entry._make, pickle.loads(zlib.decompress(chunk)))

    @property
    def counts(self) -> tuple[int, ...]:
        """What its row in a list should count, in the order of `ListRow.counts`."""
        return tuple(self.total((status,), *keys) for keys in _UNITS for status in (ADDED, EXISTING, DELETED))

    def total(self, statuses: tuple[int, ...], *keys: str) -> int:
        return sum(tally[key] for (status, _), tally in self.tallies.items() if status in statuses for key in keys)


def scan_manifest(data: bytes, row: ListRow, definition: TableDefinition, keep_metrics: bool) -> ManifestScan:
    scan = ManifestScan(size=len(data))
    try:
        scan.notes = capped(_read(scan, Manifest(data), row, definition, keep_metrics), row.path, 100)
    except (Damaged, Unreadable) as fault:
        hidden = row.encrypted and not data.startswith(b"Obj")
        note = fault_note("A-READ", row.path, "manifest", Unreadable("it is encrypted") if hidden else fault)
        return ManifestScan(size=len(data), notes=[note])
    scan.whole, scan.tallies = True, dict(scan.tallies)
    return scan


def _read(
    scan: ManifestScan, manifest: Manifest, row: ListRow, definition: TableDefinition, keep_metrics: bool
) -> Iterator[Finding]:
    scan.header = {key: value[:40].decode(errors="replace") for key, value in manifest.header.items()}
    spec_id = manifest.spec_id if row.spec_id is None else row.spec_id
    spec = definition.specs.get(spec_id)  # type: ignore[arg-type]
    if misfit := _misfit(manifest.partition_fields, spec, definition):
        yield error("A-SPEC", row.path, f"The manifest does not fit partition spec {spec_id}", *misfit)
        spec = None
    scan.spec_id, scan.partitions = (spec.id, [set() for _ in spec.terms]) if spec else (None, [])
    rules, chunk = EntryRules(definition), []
    for entry in manifest.entries(spec, definition.columns):
        _tally(scan, entry)
        if entry.status != DELETED and entry.metrics:
            yield from rules.check(entry, entry.metrics)
        chunk.append((*entry[:-1], entry.metrics if keep_metrics else _path_bounds(entry)))
        if len(chunk) == _CHUNK:
            scan.chunks.append(zlib.compress(pickle.dumps(chunk), 1))
            chunk = []
    scan.chunks.append(zlib.compress(pickle.dumps(chunk), 1))


def _path_bounds(entry: Entry) -> Metrics | None:
    """A position delete file's bounds on `file_path`, which tell the data file that it is for."""
    if entry.content != POSITION_DELETES or entry.metrics is None:
        return None
    lower, upper = ({PATH_ID: side[PATH_ID]} if PATH_ID in side else {} for side in entry.metrics[3:5])
    return Metrics({}, {}, {}, lower, upper, [])


def _tally(scan: ManifestScan, entry: Entry) -> None:
    """Counts under the names that a snapshot's summary uses."""
    tally = scan.tallies[entry.status, entry.snapshot_id]
    tally["files-size"] += entry.bytes
    if entry.content == DATA:
        tally["data-files"] += 1
        tally["records"] += entry.rows
    else:
        kind = "position" if entry.content == POSITION_DELETES else "equality"
        tally.update({"delete-files": 1, f"{kind}-deletes": entry.rows})
        tally["dvs" if entry.is_vector else f"{kind}-delete-files"] += 1
    if entry.status == DELETED:
        return
    scan.sequences[entry.status, entry.sequence, entry.file_sequence] = entry.path
    for seen, value in zip(scan.partitions, entry.partition, strict=True):
        seen.add(value)
    if entry.first_row_id is None:
        scan.rows_without_ids += entry.rows


def _misfit(stored: tuple[AvroType, ...], spec: Layout | None, definition: TableDefinition) -> tuple[str, str] | None:
    if spec is None:
        return f"one of the specs {sorted(definition.specs)}", "no such spec"
    nodes = {1000 + at if node.id is None else node.id: node.value for at, node in enumerate(stored)}
    kinds = {term.field_id: term.transform.result(source_type(term, definition.columns)) for term in spec.terms}
    if nodes.keys() - kinds.keys() or any(kind and key not in nodes for key, kind in kinds.items()):
        return f"the partition fields {list(kinds)}", str(list(nodes))
    for key, kind in kinds.items():
        if kind and not _fits(nodes[key], kind):
            return f"partition field {key} of type {kind}", f"Avro's {nodes[key].kind}"
    return None


def _fits(node: AvroType, kind: Type) -> bool:
    return node.kind == "null" or node.kind in _AVRO_TYPES[kind.name]
