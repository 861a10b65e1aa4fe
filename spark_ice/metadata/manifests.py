"""Manifest lists and manifests. Fields are found by id, because writers name and order them as they like."""

from __future__ import annotations

import io
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from spark_ice.metadata.avro import AvroFile
from spark_ice.metadata.avro_schema import AvroType
from spark_ice.metadata.avro_values import metric_kind
from spark_ice.metadata.faults import Damaged
from spark_ice.metadata.model import Layout, source_type
from spark_ice.metadata.types import Placed
from spark_ice.metadata.values import from_avro

EXISTING, ADDED, DELETED = 0, 1, 2
DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
PATH_ID, POSITION_ID = 2147483546, 2147483545

# Field id and Avro type; "!" marks the fields that every version requires.
_LIST = "500!string 501!long 502!long 517:long 515:long 516:long 503:long 520:long 519:bytes 507:[record] "
_LIST += "504:long 505:long 506:long 512:long 513:long 514:long"
_SUMMARY = "509!boolean 518:boolean 510:bytes 511:bytes"
_ENTRY = "0!long 1:long 3:long 4:long 2!record"
_FILE = "134:long 100!string 101!string 102:record 103!long 104!long 142:long 143:string 144:long 145:long "
_FILE += "135:[long] 140:long 131:bytes 132:[long] 109:{long} 110:{long} 137:{long} 125:{bytes} 128:{bytes}"


class FieldSummary(NamedTuple):
    contains_null: bool
    contains_nan: bool | None
    lower: bytes | None
    upper: bytes | None


class ListRow(NamedTuple):
    """A row of a manifest list. A manifest named in a v1 snapshot itself has only its path."""

    path: str
    length: int | None = None
    spec_id: int | None = None
    content: int = 0
    sequence: int = 0
    min_sequence: int = 0
    snapshot_id: int | None = None
    first_row_id: int | None = None
    encrypted: bool = False
    summaries: tuple[FieldSummary, ...] | None = None
    counts: tuple[int | None, ...] = (None,) * 6  # added, existing and deleted files; then their rows


class Metrics(NamedTuple):
    values: dict[int, int]
    nulls: dict[int, int]
    nans: dict[int, int]
    lower: dict[int, bytes]
    upper: dict[int, bytes]
    split_offsets: list[int]


class Entry(NamedTuple):
    status: int
    snapshot_id: int | None
    sequence: int | None
    file_sequence: int | None
    first_row_id: int | None
    content: int
    path: str
    format: str
    spec_id: int | None
    partition: tuple[Any, ...]
    rows: int
    size: int
    target: str | None  # referenced_data_file
    offset: int | None
    length: int | None
    equality_ids: tuple[int, ...]
    sort_order_id: int | None
    encrypted: bool
    metrics: Metrics | None

    @property
    def is_vector(self) -> bool:
        return self.content == POSITION_DELETES and self.format == "puffin"

    @property
    def key(self) -> tuple[str, int | None]:
        """What tells files apart. One Puffin file holds many deletion vectors."""
        return self.path, self.offset if self.format == "puffin" else None

    @property
    def bytes(self) -> int:
        return self.length or 0 if self.is_vector else self.size


def read_manifest_list(data: bytes) -> tuple[dict[str, bytes], list[ListRow]]:
    file = AvroFile(io.BytesIO(data))
    pick, nodes = _picker(file.schema, _LIST)
    pick_summary = _picker(nodes[507].children[0].value, _SUMMARY)[0] if 507 in nodes else tuple
    rows = []
    for record in file.records(is_manifest=True):
        path, length, spec, content, sequence, lowest, snapshot, first_row, key, summaries, *counts = pick(record)
        if content not in (None, 0, 1):
            raise Damaged(f"a manifest's content is {content}, not 0 or 1")
        if length < 0 or any(count is not None and count < 0 for count in counts):
            raise Damaged("a manifest has a negative length or count")
        if summaries is not None:
            summaries = tuple(FieldSummary(*pick_summary(summary)) for summary in summaries)
        numbers = (length, spec, content or 0, sequence or 0, lowest or 0, snapshot, first_row)
        rows.append(ListRow(path, *numbers, bool(key), summaries, tuple(counts)))
    return file.header, rows


class Manifest:
    def __init__(self, data: bytes) -> None:
        self._file = AvroFile(io.BytesIO(data))
        self.header = self._file.header
        self._pick_entry, nodes = _picker(self._file.schema, _ENTRY)
        self._pick_file, nodes = _picker(nodes[2], _FILE)
        self.partition_fields = nodes[102].children if 102 in nodes else ()
        if any(field.value.children for field in self.partition_fields):
            raise Damaged("a partition value is of a nested type")

    @property
    def spec_id(self) -> int | None:
        text = self.header.get("partition-spec-id", b"0")
        return int(text) if text.isdigit() and len(text) < 11 else None

    def entries(self, spec: Layout | None, columns: dict[int, Placed]) -> Iterator[Entry]:
        """The entries as stored, with partition values in the order of `spec`. See `inherit`."""
        partition_of, spec_id = self._partition_reader(spec, columns), spec.id if spec else None
        for record in self._file.records(is_manifest=True):
            status, snapshot, sequence, file_sequence, file = self._pick_entry(record)
            picked = self._pick_file(file)
            content, path, form, partition, rows, size, first_row, target, offset, length, ids, order, key = picked[:13]
            if status not in (0, 1, 2) or content not in (None, 0, 1, 2):
                raise Damaged(f"an entry has status {status} and content {content}; both must be 0, 1 or 2")
            if rows < 0 or size < 0:
                raise Damaged(f"an entry has {rows} rows and {size} bytes")
            splits, values, nulls, nans, lower, upper = picked[13:]
            if None in (splits or ()) or None in (ids or ()):
                raise Damaged("an entry has a null split offset or equality id")
            metrics = Metrics(values or {}, nulls or {}, nans or {}, lower or {}, upper or {}, splits or [])
            yield Entry(
                status, snapshot, sequence, file_sequence, first_row, content or 0, path, form.lower(), spec_id,
                partition_of(partition), rows, size, target, offset, length, tuple(ids or ()), order, bool(key),
                metrics,
            )  # fmt: skip

    def _partition_reader(self, spec: Layout | None, columns: dict[int, Placed]) -> Callable[[Any], tuple[Any, ...]]:
        places = {1000 + at if node.id is None else node.id: at for at, node in enumerate(self.partition_fields)}
        terms = spec.terms if spec else ()
        plan = [(places.get(term.field_id), term.transform.result(source_type(term, columns))) for term in terms]

        def read(stored: tuple[Any, ...]) -> tuple[Any, ...]:
            try:
                return tuple([None if at is None else from_avro(kind, stored[at]) for at, kind in plan])
            except (ValueError, TypeError) as error:
                raise Damaged(f"a partition value does not decode ({error})") from None

        return read


def inherit(entries: Iterable[Entry], row: ListRow) -> Iterator[Entry]:
    """Entries with the snapshot id, sequence numbers and first row id that they take from their manifest."""
    next_row = row.first_row_id
    for entry in entries:
        status, snapshot, sequence, file_sequence, first_row, content = entry[:6]
        if status == ADDED or row.sequence == 0:
            sequence = row.sequence if sequence is None else sequence
            file_sequence = row.sequence if file_sequence is None else file_sequence
        if next_row is None:
            first_row = None
        elif first_row is None and status != DELETED and content == DATA:
            first_row, next_row = next_row, next_row + entry.rows
        snapshot = row.snapshot_id if snapshot is None else snapshot
        yield Entry._make((status, snapshot, sequence, file_sequence, first_row, *entry[5:]))


def _picker(record: AvroType, wanted: str) -> tuple[Callable[[Any], tuple[Any, ...]], dict[int | None, AvroType]]:
    """What takes the wanted fields out of a decoded record, with None for those that the file lacks."""
    places = {field.id: at for at, field in enumerate(record.children)}
    nodes = {field.id: field.value for field in record.children if field.value.kind != "null"}
    order, required = [], []
    for item in wanted.split():
        text, _, kind = item.replace("!", ":").partition(":")
        field_id = int(text)
        if field_id not in nodes and "!" in item:
            raise Damaged(f"its schema lacks the required field with id {field_id}")
        if field_id in nodes and _shape(nodes[field_id]) != kind:
            raise Damaged(f"the field with id {field_id} is a {_shape(nodes[field_id])}, not a {kind}")
        order.append(places.get(field_id, -1))
        if "!" in item and record.children[places[field_id]].kind == "union":
            required.append(field_id)
    take = operator.itemgetter(*order)

    def pick(values: Any) -> tuple[Any, ...]:
        if values is None or (required and any(values[places[key]] is None for key in required)):
            raise Damaged("a required field is null")
        return take((*values, None))  # type: ignore[no-any-return]

    return pick, nodes


def _shape(node: AvroType) -> str:
    if kind := metric_kind(node):
        return f"{{{kind}}}"
    if node.kind == "array":
        return f"[{_shape(node.children[0].value)}]"
    return "long" if node.kind == "int" else node.kind
