"""A table's quarantine and dead letters, and which of their rows an erasure means. Other tables may share them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from pyspark.sql import DataFrame

from spark_ice.cdc.batch import CdcPosition
from spark_ice.cdc.debezium.topic import TopicNotes
from spark_ice.common.results import counted
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import FileReader, read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.purging import unmasked_scans
from spark_ice.engine.session import view
from spark_ice.erasing.condition import MATCH, Condition
from spark_ice.erasing.member import Member
from spark_ice.iceberg.state import MAIN, TableState
from spark_ice.maintenance.reachable_files import read_latest
from spark_ice.names import TableName, display, find_column, literal, quote, quote_all
from spark_ice.publish.ledger import Ledger
from spark_ice.records import keys
from spark_ice.records.keys import DEAD_LETTERS_SUFFIX
from spark_ice.streaming.dead_letters import TARGET
from spark_ice.wap.quarantine import BATCH, Filers, quarantine_table
from spark_ice.wap.record import PublishNote, Quarantined, records

Lake = Mapping[TableName, TableState]
_NAME = "(?:`[^`]*`|[^ `.])*"
_FILER = f"^{_NAME}[.]((?:{_NAME}[.])*{_NAME}) "  # in a batch's name, its table without the catalog
_BYTES = "concat_ws('\\n', {})".format(
    ", ".join(f"decode(CAST(r.{name} AS BINARY), 'ISO-8859-1')" for name in ("payload", "key"))
)


def of(table: Member, state: TableState, lake: Lake) -> Iterator[Member]:
    linked = quarantines(table.handle, state, lake)
    for name, side in ((name, side) for name, side in lake.items() if side.uuid != state.uuid):
        handle = TableHandle(table.handle.engine, name)
        if keys.QUARANTINE in side.properties:
            rejects = _Rejects(table, side, lake)
            if name in linked or (name.catalog == table.handle.name.catalog and _has_row(handle, rejects.own)):
                yield Member(handle, side.uuid, "quarantine", table.condition, rejects.ids, rejects.test, rejects.doubt)
        elif keys.DEAD_LETTERS in side.properties and (own := _letters_of(table.handle.name, name, lake)):
            test, doubt = (partial(one, table.condition, own) for one in (_letters, _unsure_letters))
            if _has_row(handle, own):
                yield Member(handle, side.uuid, "dead letters", table.condition, {}, test, doubt)


def quarantines(table: TableHandle, state: TableState, lake: Lake, named: Iterable[str | None] = ()) -> set[TableName]:
    """Those that the table has filed rows in, or that its name, its publishes or its stages lead to."""
    sides = {name: side for name, side in lake.items() if keys.QUARANTINE in side.properties}
    found = {name for name, side in sides.items() if any(uuid == state.uuid for _, uuid in Filers.of(side).tables)}
    found |= {TableName(table.name.catalog, note.place[:-1], note.place[-1]) for note in _notes(state) if note.place}
    given = [None, *named, *(stage.quarantine.table for stage in records(state) if stage.quarantine)]
    return (found | {quarantine_table(table, name).name for name in given}) & sides.keys()


def _notes(state: TableState) -> Iterator[Quarantined]:
    return (note.quarantine for note in map(PublishNote.of, state.snapshots.values()) if note and note.quarantine)


def filed_names(name: TableName, state: TableState, side: TableState) -> set[str]:
    """The names under which the table may have filed rows: its present one, and those before a rename."""
    noted = (re.match(_FILER, note.batch) for note in _notes(state))
    known = (filer for filer, uuid in Filers.of(side).tables if uuid == state.uuid)
    return {display(*name.parts[1:]), *known, *(found[1] for found in noted if found)}


def filed_by(names: Iterable[str]) -> str:
    """The condition that one of these tables rejected the row `r` of a quarantine table."""
    listed = ", ".join(map(literal, sorted(names)))
    return f"regexp_extract(r.{BATCH}, {literal(_FILER)}, 1) IN ({listed})" if listed else "false"


class _Rejects:
    """A quarantine keeps each row under the names that its table and its columns had at that time.

    A row is only in `doubt` if one of those names has also been another table's or another column's.
    """

    def __init__(self, table: Member, side: TableState, lake: Lake) -> None:
        name, self._condition = table.handle.name, table.condition
        state, present = lake[name], display(*name.parts[1:])
        names = filed_names(name, state, side)
        others = {display(*other.parts[1:]) for other in lake if other != name}
        others |= {filer for filer, uuid in Filers.of(side).tables if uuid != state.uuid}
        alive = {one.uuid for one in lake.values()} - {state.uuid}
        taken = {filer for filer, uuid in Filers.of(side).tables if uuid in alive}
        self.own = filed_by((names - others) | ({present} - taken))
        self._maybe = f"NOT {filed_by(others - names)}"
        had = [(field["name"].lower(), field["id"]) for schema in state.raw["schemas"] for field in schema["fields"]]
        self._ever, self._sure = dict[str, list[str]](), dict[str, list[str]]()
        for field in self._condition.fields:
            former = dict.fromkeys([field["name"].lower(), *(one for one, key in had if key == field["id"])])
            self._ever[field["name"]] = kept = list(filter(None, (find_column(one, side.columns) for one in former)))
            reused = {one for one, key in had if key != field["id"]}
            self._sure[field["name"]] = [one for one in kept if one.lower() not in reused]
        self.ids = {key: f["id"] for key, kept in self._sure.items() for f in side.fields if [f["name"]] == kept[:1]}

    def test(self, _: LoadedTable, rows: DataFrame) -> DataFrame:
        unsure = [one for key, kept in self._ever.items() for one in kept if one not in self._sure[key]]
        is_plain = " AND ".join([self.own, *(f"{quote('r', one)} IS NULL" for one in unsure)])
        return self._condition.marked(rows, _coalesced(self._sure), is_plain)

    def doubt(self, _: LoadedTable, rows: DataFrame) -> DataFrame:
        return self._condition.marked(rows, _coalesced(self._ever), self._maybe)


def _coalesced(columns: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {key: f"coalesce({quote_all(kept, 'r')})" for key, kept in columns.items() if kept}


def _letters_of(table: TableName, side: TableName, lake: Lake) -> str | None:
    """The condition that a letter was meant for the table. A stream's own letters say so, by its UUID."""
    own, state = _own_letters(table, lake[table], side), lake[table]
    if TARGET not in lake[side].columns:
        return own
    others = ", ".join(literal(one.uuid) for one in lake.values() if one.uuid != state.uuid)
    return f"(r.{TARGET} <=> {literal(state.uuid)} OR ({own or 'false'} AND NOT (r.{TARGET} IN ({others})) <=> true))"


def _own_letters(table: TableName, state: TableState, side: TableName) -> str | None:
    """The same for any letter: by the side table's name, its stream or its topic."""
    if side == table.sibling(table.name + DEAD_LETTERS_SUFFIX):
        return "true"
    tests = set()
    for name, value in (pair for receipt in Ledger.read(state, MAIN).receipts for pair in receipt.positions.items()):
        if name.startswith(keys.STREAM_POSITION_PREFIX):
            tests.add(f"r.stream = {literal(name.removeprefix(keys.STREAM_POSITION_PREFIX))}")
        elif name == keys.CDC_POSITION and value:
            notes = CdcPosition.from_value(value, f"A position of {table}").notes
            if topic := TopicNotes.from_value(notes, f"A position of {table}").topic:
                tests.add(f"startswith(r.origin, {literal(topic + '/')})")
    return f"({' OR '.join(sorted(tests))})" if tests else None


def _letters(condition: Condition, own: str, _: LoadedTable, rows: DataFrame) -> DataFrame:
    return condition.marked(rows, {}, "false", f"{own} AND {condition.in_record(_BYTES) or 'false'}")


def _has_row(table: TableHandle, where: str) -> bool:
    """In any of its snapshots, deleted or not."""

    def read(loaded: LoadedTable) -> bool:
        with closing(FileReader(table.engine, loaded)) as reader:
            scans = list(unmasked_scans(loaded, loaded.state.snapshots).values())
            text = f"SELECT 1 FROM {view('rows')} r WHERE {where} LIMIT 1"
            return bool(scans and table.engine.rows(text, {"rows": reader.read(scans)}))

    return read_latest(table, read)


def _unsure_letters(condition: Condition, own: str, _: LoadedTable, rows: DataFrame) -> DataFrame:
    unsure = condition.may_be_in_record(_BYTES) if condition.in_record(_BYTES) else "true"
    return condition.marked(rows, {}, "false", f"{own} AND {unsure}")


def report_doubts(member: Member) -> None:
    """Count the rows that were left, since it can't be told whether the condition means them."""
    if member.test is None or member.doubt is None:
        return
    engine, loaded = member.handle.engine, member.handle.load()
    left = member.test(loaded, read_snapshot(engine, loaded, loaded.state.head())).where(f"NOT {MATCH}").drop(MATCH)
    text = f"SELECT count_if({MATCH}) FROM {view('rows')}"
    if count := engine.rows(text, {"rows": member.doubt(loaded, left)})[0][0]:
        message = f"It can't be told whether the condition means {counted(count, 'row')} of it."
        member.hold("unsearched", message, "Look at them, and erase from this table those that it does.")
