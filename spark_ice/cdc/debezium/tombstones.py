"""Places the events whose position says too little: tombstones, and the first transaction after a snapshot.

Both go by Kafka's offsets, and so stay in their place when a batch is applied again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import DataFrame

from spark_ice.cdc.debezium import positions
from spark_ice.cdc.debezium.events import TOMBSTONE, with_column
from spark_ice.cdc.layout import END_AT, SEQUENCE
from spark_ice.cdc.rules import Rules
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import KeyRange
from spark_ice.engine.session import Engine, view
from spark_ice.names import quote, quote_all, same_keys


@dataclass(frozen=True)
class SnapshotStart:
    """The newest snapshot of a table of PostgreSQL or Oracle: its LSN or SCN, and each partition's first read."""

    lsn: int = 0
    offsets: Mapping[str, int] = field(default_factory=dict)

    def with_reads(self, engine: Engine, events: DataFrame, lsn: int) -> SnapshotStart:
        if lsn < self.lsn:
            return self
        query = (
            f"SELECT _ice_partition, min(_ice_offset) FROM {view('events')} WHERE _ice_snapshot_lsn = {lsn} GROUP BY 1"
        )
        offsets = dict(self.offsets) if lsn == self.lsn else {}
        for partition, offset in engine.rows(query, {"events": events}):
            offsets[str(partition)] = min(offset, offsets.get(str(partition), offset))
        return SnapshotStart(lsn, offsets)

    def is_passed(self) -> str:
        """The condition that an event comes after its partition's first read."""
        starts = "".join(f" WHEN {int(partition)} THEN {offset}L" for partition, offset in self.offsets.items())
        return f"_ice_offset > CASE _ice_partition{starts} END" if starts else "false"

    def lifted_position(self) -> str:
        """Lifts the first transaction after a snapshot, this one or one in the batch, above it.

        That one names a commit from before the snapshot, or none; and then it may even have begun to write before it.
        """
        read = "last(_ice_snapshot_lsn, true) OVER (PARTITION BY _ice_partition ORDER BY _ice_offset)"
        snapshot = f"coalesce({read}, {self.lsn}L)"
        follows = f"_ice_streamed_lsn >= {snapshot} OR _ice_floats AND ({read} IS NOT NULL OR {self.is_passed()})"
        lifted = f"greatest(_ice_position.log, {snapshot})"
        log = f"IF(_ice_streamed_lsn IS NOT NULL AND ({follows}), {lifted}, _ice_position.log)"
        return positions.position(log, *(f"_ice_position.`{name}`" for name in positions.MEMBERS[1:]))

    def in_doubt(self, engine: Engine, events: DataFrame) -> int:
        """How many changes of PostgreSQL came after the snapshot's reads, and still rank below them.

        A blocking snapshot leaves such. Its reads hold those that were only behind, and lack those of a transaction
        that was still open. No event tells which it is, and lifting them all would put old versions after new ones.
        """
        is_below = f"_ice_streamed_lsn IS NOT NULL AND _ice_position.log < {self.lsn}L"
        query = f"SELECT count_if(_ice_may_be_postgres AND {is_below} AND {self.is_passed()}) FROM {view('events')}"
        return int(engine.rows(query, {"events": events})[0][0])


def pairing_total(keys: Sequence[str]) -> str:
    """An aggregate that is 0 if each delete has its tombstone at the next offset, and there is no other tombstone."""
    digest = f"xxhash64(_ice_partition, _ice_offset + IF(_ice_op = 'd', 1L, 0L), {quote_all(keys) or 0})"
    signed = f"CAST({digest} AS decimal(20, 0)) * IF(_ice_op = 'd', 1, -1)"
    return f"sum(IF(_ice_op IN ('d', '{TOMBSTONE}') AND _ice_problem IS NULL, {signed}, NULL))"


def place_tombstones(
    engine: Engine, events: DataFrame, keys: Sequence[str], rules: Rules, target: LoadedTable | None
) -> DataFrame:
    """A tombstone that follows no delete is the delete. It has no position, so it goes just after its row's last one.

    That is how the unwrapped form sends a delete by default, and all that a compacted topic keeps of one.
    """
    views, others = {"events": events}, events.where(f"_ice_op <> '{TOMBSTONE}'")
    span = KeyRange.of(keys, events.schema, target.state.fields if target else ())
    survey = engine.rows(f"SELECT {', '.join(['count(*)', *span.aggregates()])} FROM ({_orphans(keys)})", views)[0]
    if not survey[0]:
        return others
    stored = f"SELECT {quote_all(keys)}, _ice_position FROM {view('events')} WHERE false"
    if target is not None and SEQUENCE in target.state.columns:
        views["target"] = read_snapshot(engine, target, target.state.head())
        stored = f"{live_rows(keys, rules, target)} AND {span.condition(survey.asDict())}"
    # A stored row is not the tombstone's if Kafka has it later, or if the events around the tombstone are a repeat.
    precedes = "t._ice_position.`offset` <= o._ice_offset AND NOT (o._ice_next < t._ice_position) <=> true"
    last = "coalesce(o._ice_reached, t._ice_position)"
    place = positions.position(f"{last}.log", f"{last}.position", f"{last}.`row`", "o._ice_offset", f"{last}.time")
    columns = with_column(events, "_ice_position", place, "o")
    deletes = f"""
        SELECT {columns} FROM ({_orphans(keys)}) o LEFT JOIN ({stored}) t ON {same_keys(keys, "o", "t")}
        WHERE o._ice_reached IS NOT NULL OR {precedes}"""
    return others.unionByName(engine.sql(deletes, views))


def _orphans(keys: Sequence[str]) -> str:
    """The tombstones that follow no delete, with their key's positions before and after them in the batch."""
    order = f"OVER (PARTITION BY {quote_all(keys)}, _ice_partition ORDER BY _ice_offset, _ice_op DESC)"
    placed = f"IF(_ice_op = '{TOMBSTONE}', NULL, _ice_position)"
    marked = f"""
        SELECT *, lag(_ice_op) {order} AS _ice_follows, max({placed}) {order} AS _ice_reached,
            lead({placed}) {order} AS _ice_next
        FROM {view("events")}"""
    is_needless = f"coalesce(_ice_follows IN ('d', '{TOMBSTONE}'), false)"
    return f"SELECT * FROM ({marked}) WHERE _ice_op = '{TOMBSTONE}' AND NOT {is_needless}"


def live_rows(keys: Sequence[str], rules: Rules, target: LoadedTable) -> str:
    """The keys and positions of the rows in the view `target` that are not deleted."""
    alive = f"{END_AT} IS NULL" if rules.history and END_AT in target.state.columns else "true"
    if rules.deleted_flag in target.state.columns:
        alive = f"NOT {quote(rules.deleted_flag)} <=> true"
    zero = positions.position("0", "0", "0", "0", "timestamp_millis(0)")
    position = f"coalesce({SEQUENCE}, {zero})" if SEQUENCE in target.state.columns else zero
    return f"SELECT {quote_all(keys)}, {position} AS _ice_position FROM {view('target')} WHERE {alive}"
