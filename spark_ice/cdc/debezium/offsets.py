"""Orders by Kafka's offsets the events that share a position, and refuses where offsets can't tell.

All events share one with `order_by="offset"`. So do those of a transaction that MySQL has compressed: `pos` stands
still while the row numbers start again with each statement, and no event says that it is of that kind. The `row` of
such a position names the event's topic and partition instead, within which its `offset` counts.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from spark_ice.cdc.batch import Applied
from spark_ice.cdc.debezium import positions
from spark_ice.cdc.layout import DELETE, SEQUENCE, UPSERT, Layout, digest, listed
from spark_ice.cdc.memory import Memory, stored_events
from spark_ice.cdc.target import ReadyTarget
from spark_ice.decoding.sql import named_struct
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.rowsql import KeyRange, type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import ConfigError, DataError
from spark_ice.names import find_column, quote

_FIRST_ORIGIN = 2**32  # above any row number


@dataclass(frozen=True)
class Horizon:
    """The last position that a table was given with a row number, as the first release gave them all.

    Events up to there keep their numbers, so that one which comes late or again finds its place among those stored.
    """

    log: int = -1
    position: int = -1
    offset: int = -1

    @classmethod
    def of(cls, table: TableHandle, now: Applied) -> Horizon:
        if now.loaded is None or SEQUENCE not in now.loaded.state.columns:
            return cls()
        rows = read_snapshot(table.engine, now.loaded, now.loaded.state.head()).selectExpr(f"{SEQUENCE} AS seq")
        if rows.schema["seq"].dataType.simpleString() != positions.TYPE.replace(" ", ""):
            return cls()  # the batch is refused for that
        if now.pointer is not None:
            rows = rows.union(stored_events(table, now.pointer).select("seq"))
        query = f"""
            SELECT max(struct(seq.log, seq.position, seq.`offset`)) FROM {view("rows")}
            WHERE seq.`row` BETWEEN 0 AND {_FIRST_ORIGIN - 1}"""
        return cls(*table.engine.rows(query, {"rows": rows})[0][0] or ())

    def placed(self, topic: str) -> str:
        """An event's position."""
        log, place, row, offset, time = (f"_ice_position.`{name}`" for name in positions.MEMBERS)
        is_beyond = f"array({log}, {place}, {offset}) > array({self.log}L, {self.position}L, {self.offset}L)"
        row = f"IF(_ice_by_offset AND {is_beyond}, {_origin(topic)}, {row})"
        return positions.position(log, place, row, offset, time)


@dataclass(frozen=True)
class OffsetOrder:
    """A `Work.refine` for events that offsets order. `decoded` are the batch's, with partitions and row numbers."""

    engine: Engine
    topic: str
    decoded: DataFrame
    keys: Sequence[str]
    has_positions: bool

    def __call__(self, events: DataFrame, ready: ReadyTarget, memory: Memory) -> DataFrame:
        self._check_partitions(ready, memory)
        if ready.layout.history and self.has_positions:
            return self._without_resent(events, ready.layout, memory)
        return events

    def _check_partitions(self, ready: ReadyTarget, memory: Memory) -> None:
        """Refuses a key's different changes at one position in two partitions. Copies of one change need no order."""
        engine, layout, state = self.engine, ready.layout, ready.loaded.state
        span = KeyRange.of(self.keys, self.decoded.schema, state.fields)
        views = {"events": self.decoded, "target": read_snapshot(engine, ready.loaded, state.head())}
        earliest = "min(IF(_ice_by_offset, array(_ice_position.log, _ice_position.position), NULL)) AS earliest"
        survey = engine.rows(f"SELECT {listed([earliest, *span.aggregates()])} FROM {view('events')}", views)[0]
        log, start = survey["earliest"] or (0, 0)  # files with only older positions are not read
        recent = f"{SEQUENCE}.log > {log} OR {SEQUENCE}.log = {log} AND {SEQUENCE}.position >= {start}"
        target = f"(SELECT * FROM {view('target')} WHERE ({span.condition(survey.asDict())}) AND ({recent}))"
        given = [c for c in layout.columns if c.name in ready.given]
        columns = listed(given)
        known = f"SELECT {columns}, {UPSERT} AS kind, seq FROM ({layout.stored(target, f'target.{SEQUENCE} AS seq')})"
        if (remembered := memory.events()) is not None:
            views["memory"] = remembered
            known += f" UNION ALL SELECT {columns}, kind, seq FROM {view('memory')}"
        own = {c.name: quote(find_column(c.name, self.decoded.columns) or c.name) for c in given}
        named = (f"try_cast({own[c.name]} AS {type_sql(c.type)}) AS {c}" for c in given)
        batch = f"""
            SELECT {listed(named)}, IF(_ice_op IN ('r', 'c', 'u'), {UPSERT}, {DELETE}) AS kind, _ice_position AS seq,
                {_origin(self.topic)} AS origin
            FROM {view("events")} WHERE _ice_by_offset AND _ice_op <> 't'"""
        both = f"""
            {batch} UNION ALL SELECT k.*, IF(k.seq.`row` >= {_FIRST_ORIGIN}, k.seq.`row`, NULL)
            FROM ({known}) k LEFT SEMI JOIN ({batch}) b ON {layout.same_key("b", "k")}"""
        change = f"IF(kind = {UPSERT}, xxhash64({listed(digest(str(c), c.type) for c in given)}), 0)"
        shown = named_struct((key.name, key) for key in layout.keys)
        place, switched = (", seq.log, seq.position", "false") if self.has_positions else ("", "max(seq.log) > 0")
        query = f"""
            SELECT to_json({shown}), {switched} FROM (SELECT *, {change} AS change FROM ({both}))
            GROUP BY {layout.key}{place} HAVING {switched} OR min(origin) < max(origin) AND min(change) < max(change)
            LIMIT 1"""
        for key, had_position in engine.rows(query, views):
            raise self._refusal(layout.table, key, had_position)

    def _without_resent(self, events: DataFrame, layout: Layout, memory: Memory) -> DataFrame:
        """Leaves out the changes of a binlog event that came again, which would add their versions a second time.

        A `run` is a key's changes at one position with rising row numbers. It came again as far as it repeats earlier
        changes and so arrives where it began. That arrival stays, so a wrong guess can't alter the current row.
        """
        remembered = memory.events()
        views = {"events": events, "decoded": self.decoded}
        views["memory"] = events.limit(0) if remembered is None else remembered
        place = f"{layout.key}, seq.log, seq.position"
        values = (f"IF(kind = {UPSERT}, {digest(str(c), c.type)}, 0)" for c in layout.values)
        change = f"xxhash64({listed(['kind', 'move', *values])}) AS change, size(unset) = 0 AS is_whole"
        both = f"""
            SELECT {layout.key}, seq, {change}, _ice_row_number AS number
            FROM {view("events")} LEFT JOIN (SELECT _ice_position, _ice_row_number FROM {view("decoded")})
                ON seq = _ice_position AND seq.`row` >= {_FIRST_ORIGIN}
            UNION ALL SELECT {layout.key}, seq, {change}, NULL
            FROM {view("memory")} m LEFT SEMI JOIN {view("events")} e
                ON {layout.same_key("m", "e")} AND m.seq.log = e.seq.log AND m.seq.position = e.seq.position"""
        order, run = f"OVER (PARTITION BY {place} ORDER BY seq)", f"OVER (PARTITION BY {place}, run ORDER BY seq)"
        steps = f"""
            SELECT *, lag(change) {order} AS previous, (number > lag(number) {order}) <=> true AS rises,
                min(seq) OVER (PARTITION BY {place}, change) AS first_seen
            FROM (
                SELECT {layout.key}, seq, min(change) AS change, min(is_whole) AS is_whole, max(number) AS number
                FROM ({both}) GROUP BY {layout.key}, seq)"""
        runs = f"SELECT *, max(IF(rises, NULL, seq)) {order} AS run FROM ({steps})"
        returns = f"is_whole AND change = first(previous) {run} AND max(first_seen) {run} < run"
        ends = f"""
            SELECT *, max(IF(returns, seq, NULL)) OVER (PARTITION BY {place}, run) AS arrival
            FROM (SELECT *, {returns} AS returns FROM ({runs}))"""
        query = f"""
            SELECT e.* FROM {view("events")} e LEFT ANTI JOIN (SELECT * FROM ({ends}) WHERE seq < arrival) r
                ON {layout.same_key("e", "r")} AND e.seq = r.seq"""
        return self.engine.sql(query, views)

    def _refusal(self, table: str, key: str, had_position: bool) -> ConfigError | DataError:
        stopped = f"Nothing of this batch of {self.topic} was applied."
        if had_position:
            return ConfigError(
                f"The rows of {table} are ordered by the database's positions, which would outrank every offset."
                f' {stopped} Keep order_by = "position", or load the topic into a new table.'
            )
        cure = 'with positions in its events and order_by = "position"; or take a new snapshot into a new topic'
        if self.has_positions:
            cure = (
                'with order_by = "row" if MySQL compresses no transactions; or take a new snapshot into a new topic'
                " whose records have the keys as their key (message.key.columns)"
            )
        return DataError(
            f"The key {key} has events in two partitions or topics, whose offsets say nothing of their order."
            f" {stopped} Load the topic into a new table, {cure}.",
            table=table,
        )


def _origin(topic: str) -> str:
    return f"({(1 + zlib.crc32(topic.encode()) % 2**20) * _FIRST_ORIGIN}L + _ice_partition)"
