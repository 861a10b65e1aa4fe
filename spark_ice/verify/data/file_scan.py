"""Checks one data or delete file at depth `footers` or `rows`. This runs in worker processes."""

from __future__ import annotations

import array
import functools
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pyroaring import BitMap64

from spark_ice.metadata import puffin
from spark_ice.metadata.columns import Array
from spark_ice.metadata.datafiles import DataFile, open_data_file
from spark_ice.metadata.faults import Damaged, FileFault, Missing, Unreadable, memory_fault
from spark_ice.metadata.manifests import DATA, PATH_ID, POSITION_DELETES, POSITION_ID, Entry
from spark_ice.metadata.types import Field, Type
from spark_ice.verify.data import footer_rules
from spark_ice.verify.data.batches import RowBatch, nested, read_batches
from spark_ice.verify.data.checksum import MODULUS, hash_rows
from spark_ice.verify.data.row_rules import PartitionWatch, SortWatch, ValueWatch
from spark_ice.verify.data.tasks import FileOutcome, FileTask, ScanContext
from spark_ice.verify.log import fault_note
from spark_ice.verify.report import Finding, Note, error, warning
from spark_ice.verify.rulebook import RULES
from spark_ice.verify.rules.files import kind_of

_ROW_ID = Field(2147483540, "_row_id", Type("long"))
_LAST_UPDATED = Field(2147483539, "_last_updated_sequence_number", Type("long"))
_MOST_CACHED = 1_000_000  # equality keys and Puffin blobs
_MEND_MAPPING = "The file has no field ids. Check that schema.name-mapping.default gives each column the schema's id."
_cache: dict[tuple[Any, ...], Any] = {}
_cache_lock = threading.Lock()


def forget() -> None:
    with _cache_lock:
        _cache.clear()


def _cached(key: tuple[Any, ...], load: Any) -> Any:
    """Many data files share an equality delete file, and many vectors a Puffin file."""
    if (value := _cache.get(key)) is None:
        value = load()
        with _cache_lock:
            if len(_cache) > 2000 or sum(map(len, _cache.values())) > _MOST_CACHED:
                _cache.clear()
            _cache[key] = value
    return value


def scan_file(task: FileTask, context: ScanContext) -> FileOutcome:
    entry, notes, rule = task.entry, list[Note](), "D-OPEN"
    try:
        with context.storage.open(task.location) as opened:
            if entry.is_vector:
                return _scan_vector(entry, opened, context)
            file = open_data_file(opened, entry.format, context.mapping)
            if file.rows != entry.rows:
                notes.append(
                    error("D-ROWS", entry.path, "The file's row count is not the manifest's", entry.rows, file.rows)
                )
            unfit = list(dict.fromkeys(footer_rules.check_columns(entry, file, context)))
            if file.root.by_name and context.mapping:
                unfit = [_blame_mapping(finding) for finding in unfit]
            notes += [
                *unfit,
                *(footer_rules.check_statistics(entry, entry.metrics, file, context) if entry.metrics else ()),
            ]
            if not context.read_rows:
                return FileOutcome(tuple(notes))
            if unfit:
                return FileOutcome(tuple(notes), rows=None if task.equality_deletes else _undeleted(task, file.rows))
            rule = "R-DECODE"
            outcome = (_scan_data if entry.content == DATA else _scan_deletes)(task, file, context)
            return outcome._replace(notes=(*notes, *outcome.notes))
    except FileFault as fault:
        return FileOutcome((*notes, failure(entry, rule, fault)))
    except MemoryError as shortage:
        return FileOutcome((*notes, failure(entry, rule, memory_fault(shortage))))


def _blame_mapping(finding: Finding) -> Finding:
    usual = finding.action == RULES[finding.rule].action
    return replace(finding, action=_MEND_MAPPING) if usual else finding


def _deleted_positions(task: FileTask) -> BitMap64:
    return functools.reduce(BitMap64.union, map(BitMap64.deserialize, task.positions), BitMap64())


def _undeleted(task: FileTask, rows: int) -> int:
    return rows - _deleted_positions(task).rank(rows - 1) if rows > 0 else 0


def failure(entry: Entry, rule: str, fault: FileFault) -> Note:
    if entry.encrypted and isinstance(fault, Damaged):
        fault = Unreadable("it has key metadata and does not read as plain data, so it is taken to be encrypted")
    return fault_note("F-EXISTS" if isinstance(fault, Missing) else rule, entry.path, kind_of(entry), fault)


def _scan_vector(entry: Entry, opened: Any, context: ScanContext) -> FileOutcome:
    notes: list[Note] = []
    try:
        blobs = _cached((context.run, entry.path), lambda: {blob.offset: blob for blob in puffin.read_blobs(opened)})
        notes += footer_rules.check_blob(entry, blobs)
    except Damaged as fault:  # readers go straight to the offset, so the vector may still be of use
        notes.append(failure(entry, "D-PUFFIN", fault))
    if not context.read_rows or entry.target is None or entry.offset is None or entry.length is None:
        return FileOutcome(tuple(notes))
    try:
        positions = puffin.read_vector(opened, entry.offset, entry.length)
    except Damaged as fault:
        return FileOutcome((*notes, failure(entry, "R-DV", fault)))
    if len(positions) != entry.rows:
        notes.append(
            error("R-DV", entry.path, f"The positions in the vector for {entry.target}", entry.rows, len(positions))
        )
    return FileOutcome(tuple(notes), True, positions={entry.target: positions.serialize()})


def _bitmap(numbers: Array) -> BitMap64:
    return BitMap64(array.array("Q", numbers.astype(np.uint64).tobytes()))


def _scan_deletes(task: FileTask, file: DataFile, context: ScanContext) -> FileOutcome:
    entry, stored = task.entry, {column.id for column in file.root.walk()}
    columns = footer_rules.columns_of(entry, context)
    keys = list(columns) if entry.content == POSITION_DELETES else entry.equality_ids
    if not keys or any(
        key not in columns or columns[key].repeated or columns[key].field.type.name in ("list", "map", "variant")
        for key in keys
    ):
        return FileOutcome()  # A-EQIDS has fired
    values, positions = ValueWatch(entry, columns, stored, set()), _Positions(entry)
    for batch in read_batches(file, entry, context):
        values.see((columns[key].field, batch.column(key), None) for key in keys)
        if entry.content == POSITION_DELETES:
            positions.see(batch)
    by_file = {path: bitmap.serialize() for path, bitmap in positions.by_file.items()}
    return FileOutcome((*values.findings(), *positions.findings()), True, positions=by_file)


class _Positions:
    def __init__(self, entry: Entry) -> None:
        self.by_file: dict[str, BitMap64] = defaultdict(BitMap64)
        self._entry, self._nulls, self._negative, self._unsorted, self._last = entry, 0, 0, False, (b"", -1)

    def see(self, batch: RowBatch) -> None:
        paths, positions = batch.column(PATH_ID), batch.column(POSITION_ID)
        valid = paths.valid & positions.valid
        self._nulls += int((~valid).sum())
        self._negative += int((positions.numbers() < 0).sum())
        valid &= positions.numbers() >= 0
        coded, numbers = paths.values.filter(valid).dictionary_encode(), positions.numbers()[valid]
        codes = coded.indices.to_numpy()
        self._unsorted |= bool((np.diff(codes) < 0).any())
        groups = np.split(numbers[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
        for path, group in zip(coded.dictionary.to_pylist(), groups, strict=False):
            self._unsorted |= (path, group[0]) < self._last or bool((np.diff(group) < 0).any())
            self._last = (path, group[-1])
            self.by_file[path.decode(errors="replace")] |= _bitmap(group)

    def findings(self) -> Iterator[Note]:
        path, target = self._entry.path, self._entry.target
        if self._nulls:
            yield error("R-POS", path, "Position deletes lack a path or a position", "no null", f"{self._nulls:,} rows")
        if self._negative:
            yield warning("R-POS", path, "Positions lie outside any file", "none below 0", f"{self._negative:,}")
        if self._unsorted:
            action = "Readers that merge sorted deletes may miss some. Run rewrite_position_delete_files."
            yield warning("R-POS", path, "The position deletes", "an order by path and position", "none", action)
        if target is not None and (others := sorted(self.by_file.keys() - {target})):
            yield error("R-POS", path, "The deletes are not all for referenced_data_file", target, others[0])


def _equality_keys(task: FileTask, context: ScanContext) -> set[Any]:
    with context.storage.open(task.location) as opened:
        file = open_data_file(opened, task.entry.format, context.mapping)
        return {key for batch in read_batches(file, task.entry, context) for key in batch.keys(task.entry.equality_ids)}


class _Deletes:
    def __init__(self, task: FileTask, context: ScanContext) -> None:
        self._positions = _deleted_positions(task)
        self._keys: dict[tuple[int, ...], list[set[Any]]] = defaultdict(list)
        for delete in task.equality_deletes:
            ids = delete.entry.equality_ids
            key = (context.run, delete.location, ids, context.schemas[0].id)
            self._keys[ids].append(_cached(key, functools.partial(_equality_keys, delete, context)))

    def survivors(self, batch: RowBatch) -> Array:
        live = np.ones(batch.count, bool)
        if self._positions:
            hit = self._positions & BitMap64(range(batch.start, batch.start + batch.count))
            live[np.fromiter(hit, np.int64, len(hit)) - batch.start] = False
        for ids, sets in self._keys.items():
            keys = batch.keys(ids)
            distinct = set(keys)
            if deleted := set().union(*(distinct & others for others in sets)):
                live &= ~np.fromiter(map(deleted.__contains__, keys), bool, batch.count)
        return live


def _scan_data(task: FileTask, file: DataFile, context: ScanContext) -> FileOutcome:
    entry, stored = task.entry, {column.id for column in file.root.walk()}
    required = {key for schema in context.schemas for key, column in schema.by_id.items() if column.field.required}
    values, partition = ValueWatch(entry, context.columns, stored, required), PartitionWatch(entry, context, stored)
    order = SortWatch(entry, context.sort_orders.get(entry.sort_order_id or 0), context.columns)
    deletes, row_ids = _Deletes(task, context), BitMap64()
    rows = checksum = last_updated = 0
    notes: list[Note] = []
    for batch in read_batches(file, entry, context):
        values.see(nested(context.schemas[0].fields, batch.row))
        partition.see(batch)
        order.see(batch)
        live = deletes.survivors(batch)
        rows, checksum = (
            rows + int(live.sum()),
            (checksum + int(hash_rows(batch.row, batch.count)[live].sum())) % MODULUS,
        )
        if entry.first_row_id is not None:
            own = batch.project(_ROW_ID)
            inherited = np.arange(batch.start, batch.start + batch.count) + np.int64(min(entry.first_row_id, 2**62))
            row_ids |= _bitmap(np.where(own.valid, own.numbers(), inherited)[live])
            last_updated = max(last_updated, int(batch.project(_LAST_UPDATED).numbers()[live].max(initial=0)))
    if entry.first_row_id is not None and len(row_ids) != rows:
        notes.append(
            error("R-LINEAGE", entry.path, "Live rows of the file share a row id", f"{rows:,} ids", f"{len(row_ids):,}")
        )
    row_ids.run_optimize()
    notes += [*values.findings(), *partition.findings(), *order.findings()]
    return FileOutcome(tuple(notes), True, rows, checksum, row_ids.serialize() if row_ids else None, last_updated)
