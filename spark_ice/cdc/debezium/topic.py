"""Takes one topic's decoded events to its table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.cdc.batch import Applied, Work, apply_batch
from spark_ice.cdc.debezium.decoder import KafkaRecords, TopicEvents
from spark_ice.cdc.debezium.events import TOMBSTONE, VANISHED
from spark_ice.cdc.debezium.offsets import Horizon, OffsetOrder
from spark_ice.cdc.debezium.options import Format
from spark_ice.cdc.debezium.tombstones import SnapshotStart, place_tombstones
from spark_ice.cdc.result import ChangesResult
from spark_ice.cdc.rules import Rules, TargetOptions
from spark_ice.cdc.target import stored_keys
from spark_ice.common.options import public
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.engine.session import Engine, view
from spark_ice.errors import ConfigError, DataError, UsageError
from spark_ice.names import literal, quote
from spark_ice.records.model import Record

_FIXED = {
    "sequence_by": "_ice_position",
    "apply_as_deletes": f"_ice_op IN ('d', '{TOMBSTONE}')",
    "apply_as_truncates": "_ice_op = 't'",
    "unchanged_columns": "_ice_unchanged",
    "key_change": "IF(_ice_departs OR _ice_arrives, _ice_change, NULL)",
    "on_tie": "any",  # the offset is part of the position, so only copies of one record tie
}
_TOTALS = {
    "bad": "count(_ice_problem)",
    "rows": "count_if(_ice_problem IS NULL AND _ice_op <> 't')",
    "truncates": "count_if(_ice_problem IS NULL AND _ice_op = 't')",
    "tombstones": f"count_if(_ice_op = '{TOMBSTONE}')",
    "lowest_log": "min(IF(_ice_streamed_lsn IS NULL, NULL, _ice_position.log))",
    "arrivals": "count_if(_ice_arrives)",
    "snapshot_lsn": "max(_ice_snapshot_lsn)",
    "by_offset": "count_if(_ice_by_offset)",
    "vanished": f"min(IF(startswith(_ice_problem, {literal(VANISHED)}), _ice_problem, NULL))",
}


@dataclass(frozen=True)
class TopicNotes(Record):
    """What a table's receipt says of the topic that it follows."""

    topic: str | None = None
    batches: int = 0
    snapshot: SnapshotStart | None = None
    horizon: Horizon | None = None

    @classmethod
    def of(cls, applied: Applied) -> TopicNotes:
        return cls.from_value(applied.notes, "A table's note of its Debezium topic")


@public
@dataclass(frozen=True)
class Route:
    """Where a topic goes. `options` are those of `apply_changes`. `is_shared` lets other topics use the table too."""

    table: TableHandle
    format: Format = field(default_factory=Format)
    options: TargetOptions = field(default_factory=TargetOptions)
    is_shared: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.table, TableHandle):
            raise UsageError(
                f"A Route takes a table's handle, as in lake.table('shop.orders').handle, not {self.table!r}."
            )
        if fixed := sorted(self.options.keys() & {"keys", *_FIXED}):
            raise ConfigError(f"Debezium's events settle {fixed[0]}, so it can't be set for {self.table.name}.")
        self.rules(["any"])

    def rules(self, keys: list[str]) -> Rules:
        """The rules by which events with these keys are applied. It commits nothing."""
        return Rules.of({"evolve": True, **self.options, **_FIXED, "keys": keys})


def apply_topic(
    batch: KafkaRecords, topic: str, route: Route, set_aside: Callable[[DataFrame], None]
) -> ChangesResult | None:
    """Hand the records that can't be used to `set_aside`, then apply the rest. None if there is no rest."""
    engine, loaded = batch.engine, route.table.find()
    known = (spark_schema(loaded), stored_keys(loaded.state)) if loaded else (None, [])
    if (decoded := batch.decode(topic, route.format, *known)) is None:
        set_aside(_bad_records(batch, topic, None))
        return None
    with engine.materialize(decoded.events) as events:
        listed = ", ".join(f"{total} AS {name}" for name, total in _TOTALS.items())
        totals = engine.rows(f"SELECT {listed} FROM {view('events')}", {"events": events})[0].asDict()
        if totals["rows"] and not decoded.keys:
            raise ConfigError(
                f"The records of {topic} have no key, as the source table has no primary key. Nothing of this batch was"
                " applied to its table. Set `keys` to the columns that name a row."
            )
        if totals["vanished"]:  # as dead letters, such updates would go missing one after the other
            raise DataError(
                f"{totals['vanished']} Nothing of this batch of {topic} was applied. Give the source table REPLICA"
                ' IDENTITY FULL and set toast_nulls = "null"; or set it to "unchanged", if no update clears such a'
                " column.",
                table=route.table.name,
            )
        if totals["bad"] or any(layout.problem for layout in batch.layouts if layout.topic == topic):
            set_aside(_bad_records(batch, topic, events))
        if not (totals["rows"] or (totals["truncates"] and decoded.keys)):
            return None
        ready = replace(decoded, events=events.where("_ice_problem IS NULL"))
        rules = route.rules(list(decoded.keys))
        return apply_batch(
            route.table, lambda now: _work(engine, topic, route, ready, rules, totals, now), reset=rules.reset_memory
        )


def _work(
    engine: Engine,
    topic: str,
    route: Route,
    decoded: TopicEvents,
    rules: Rules,
    totals: Mapping[str, Any],
    now: Applied,
) -> Work:
    noted = TopicNotes.of(now)
    if not route.is_shared and noted.topic not in (None, topic):
        raise ConfigError(
            f"{route.table.name} follows the topic {noted.topic}, and {topic} would go there too. Nothing of it"
            " was applied. Name a table for that topic; name this one if their rows really belong together."
        )
    events, notes = decoded.events, replace(noted, topic=topic, batches=noted.batches + 1)
    earlier = latest = noted.snapshot or SnapshotStart()
    if totals["snapshot_lsn"] is not None:
        latest = earlier.with_reads(engine, events, totals["snapshot_lsn"])
        notes = replace(notes, snapshot=latest)
    if totals["lowest_log"] is not None and totals["lowest_log"] < latest.lsn:
        events = _changed(engine, events, "_ice_position", earlier.lifted_position())
    if totals["arrivals"]:  # without Kafka's headers, only the shared position shows a delete to be half of a move
        paired = "_ice_op = 'd' AND (_ice_departs OR bool_or(_ice_arrives) OVER (PARTITION BY _ice_change))"
        events = _changed(engine, events, "_ice_departs", paired)
    order = None
    if totals["by_offset"]:
        horizon = noted.horizon or Horizon.of(route.table, now)
        events = _changed(engine, events, "_ice_position", horizon.placed(topic))
        notes = replace(notes, horizon=horizon)
        order = OffsetOrder(engine, topic, events, decoded.keys, has_positions=route.format.order_by != "offset")
    if totals["tombstones"]:
        events = place_tombstones(engine, events, decoded.keys, rules, now.loaded)
    return Work(events, rules, {name: value for name, value in notes.to_value().items() if value is not None}, order)


def _changed(engine: Engine, events: DataFrame, column: str, value: str) -> DataFrame:
    columns = ", ".join(f"{value} AS {name}" if name == column else quote(name) for name in events.columns)
    return engine.sql(f"SELECT {columns} FROM {view('events')}", {"events": events})


def _bad_records(batch: KafkaRecords, topic: str, events: DataFrame | None) -> DataFrame:
    """The topic's unusable records as Kafka gave them, each with its `reason`."""
    records, views = view("records"), {"records": batch.records}
    reasons = [f"WHEN {literal(s.id)} THEN {literal(s.problem)}" for s in batch.layouts if s.problem]
    reason = f"CASE layout {' '.join(reasons)} END" if reasons else "NULL"
    problems = "SELECT 0 AS _ice_partition, 0L AS _ice_offset, '' AS problem WHERE false"
    if events is not None:
        views["events"] = events
        problems = f"""
            SELECT _ice_partition, _ice_offset, min(_ice_problem) AS problem FROM {view("events")}
            WHERE _ice_problem IS NOT NULL GROUP BY _ice_partition, _ice_offset"""
    joined = f"""
        SELECT topic, `partition`, `offset`, key, value, coalesce({reason}, problem) AS reason
        FROM {records} LEFT JOIN ({problems}) ON `partition` = _ice_partition AND `offset` = _ice_offset
        WHERE topic = {literal(topic)}"""
    return batch.engine.sql(f"SELECT * FROM ({joined}) WHERE reason IS NOT NULL", views)
