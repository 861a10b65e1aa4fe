"""Takes one topic's decoded events to its table."""

from __future__ import annotations

import datetime as dt
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.cdc.batch import Applied, Work, apply_batch
from spark_ice.cdc.debezium import renames
from spark_ice.cdc.debezium.decoder import KafkaRecords, TopicEvents
from spark_ice.cdc.debezium.events import TOMBSTONE, VANISHED, with_column
from spark_ice.cdc.debezium.offsets import Horizon, OffsetOrder
from spark_ice.cdc.debezium.options import Format
from spark_ice.cdc.debezium.parsing import MISMATCH
from spark_ice.cdc.debezium.refused import bad_records
from spark_ice.cdc.debezium.sweeps import PLACE, Sweep, Sweeper
from spark_ice.cdc.debezium.tombstones import SnapshotStart, pairing_total, place_tombstones
from spark_ice.cdc.result import ChangesResult
from spark_ice.cdc.rules import Rules, TargetOptions
from spark_ice.cdc.target import stored_keys
from spark_ice.common.options import public
from spark_ice.common.results import counted
from spark_ice.decoding.sql import aliased
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.engine.session import Engine, view
from spark_ice.errors import ConfigError, DataError, UsageError
from spark_ice.iceberg.state import now_ms
from spark_ice.names import literal
from spark_ice.records.model import Record

log = logging.getLogger(__name__)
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
    "vanished": f"count_if(startswith(_ice_problem, {literal(VANISHED)}))",
    "mismatches": f"count_if(_ice_problem = {literal(MISMATCH)})",
    "newest_ms": "nullif(max(IF(_ice_problem IS NULL, unix_millis(_ice_position.time), NULL)), 0)",
}
_IN_DOUBT = (
    "%s of %s came after a snapshot's reads, and began before it. If their transaction was still open then, %s may"
    " lack them. Take an incremental snapshot, and compare the keys with the source's."
)
_SWEEP_TOTALS = {
    "earliest": f"min(IF(_ice_problem IS NULL AND _ice_op IN ('r', 'c', 'u'), {PLACE}, NULL))",
    "snapshot_end": f"max(IF(_ice_ends_snapshot, concat({PLACE}, array(unix_millis(_ice_position.time))), NULL))",
}


@dataclass(frozen=True)
class TopicNotes(Record):
    """What a table's receipt says of its topic. `newest_ms` is the database's time of the last change."""

    topic: str | None = None
    batches: int = 0
    snapshot: SnapshotStart | None = None
    horizon: Horizon | None = None
    sweep: Sweep | None = None
    newest_ms: int | None = None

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


@dataclass(frozen=True)
class Situation:
    """What the caller knows beyond the batch.

    Attributes:
        backlog: For each topic, the partitions in which the batch has left records unread; None if that is unknown.
        has_letters: Whether earlier records of a topic were set aside and are still waiting.
        screen: Gives a topic's events with a further `_ice_problem` wherever one may not be applied.
    """

    backlog: Mapping[str, Collection[int]] | None = field(default_factory=dict)
    has_letters: Callable[[str], bool] = lambda _: False
    screen: Callable[[KafkaRecords, str, Route, TopicEvents], TopicEvents] | None = None


def apply_topic(
    batch: KafkaRecords, topic: str, route: Route, set_aside: Callable[[DataFrame], None], situation: Situation
) -> ChangesResult | None:
    """Hand the records that can't be used to `set_aside`, then apply the rest. None if there is no rest."""
    renamed = renames.follow(route.table, route.format.rename, [one for one in batch.layouts if one.topic == topic])
    engine, loaded = batch.engine, route.table.find()
    known = (spark_schema(loaded), stored_keys(loaded.state)) if loaded else (None, [])
    if (decoded := batch.decode(topic, route.format, *known)) is None:
        set_aside(bad_records(batch, topic, []))
        return None
    decoded = situation.screen(batch, topic, route, decoded) if situation.screen else decoded
    with engine.materialize(decoded.events) as events:
        totals = _totals(engine, topic, route, replace(decoded, events=events))
        if has_bad := totals["bad"] or any(layout.problem for layout in batch.layouts if layout.topic == topic):
            readings = [events, *decoded.explained()] if totals["mismatches"] else [events]
            set_aside(bad_records(batch, topic, readings))
        if not (totals["rows"] or (totals["truncates"] and decoded.keys)):
            return None
        ready = replace(decoded, events=events.where("_ice_problem IS NULL"))
        rules = route.rules(list(decoded.keys))
        backlog = None if situation.backlog is None else situation.backlog.get(topic, ())
        sweeper = Sweeper(engine, topic, ready.keys, rules, backlog, lambda: has_bad or situation.has_letters(topic))
        plan = partial(_work, engine, topic, route, ready, rules, totals, sweeper)
        result = apply_batch(route.table, plan, reset=rules.reset_memory)
    lag = None if totals["newest_ms"] is None else dt.timedelta(milliseconds=max(0, now_ms() - totals["newest_ms"]))
    if result.published and lag is not None:
        log.info("%s: %d events, %.1f s behind the database", result.table, result.events, lag.total_seconds())
    return replace(result, schema_changes=(*renamed, *result.schema_changes), lag=lag)


def _totals(engine: Engine, topic: str, route: Route, decoded: TopicEvents) -> Mapping[str, Any]:
    """Counts and bounds of the events. It refuses a batch of which no part may be applied."""
    wanted, views = {**_TOTALS, "unpaired": pairing_total(decoded.keys)}, {"events": decoded.events}
    wanted |= _SWEEP_TOTALS if route.format.missing_rows == "delete" else {}
    totals = engine.rows(f"SELECT {aliased(wanted)} FROM {view('events')}", views)[0].asDict()
    if totals["rows"] and not decoded.keys:
        raise ConfigError(
            f"The records of {topic} have no key, as the source table has no primary key. Nothing of this batch was"
            " applied to its table. Set `keys` to the columns that name a row."
        )
    if totals["vanished"]:  # as dead letters, such updates would go missing one after the other
        query = f"SELECT min(_ice_problem) FROM {view('events')} WHERE startswith(_ice_problem, {literal(VANISHED)})"
        raise DataError(
            f"{engine.rows(query, views)[0][0]} Nothing of this batch of {topic} was applied. Give the source table"
            ' REPLICA IDENTITY FULL and set toast_nulls = "null"; or set it to "unchanged", if no update clears such a'
            " column.",
            table=route.table.name,
        )
    return totals


def _work(
    engine: Engine,
    topic: str,
    route: Route,
    decoded: TopicEvents,
    rules: Rules,
    totals: Mapping[str, Any],
    sweeper: Sweeper,
    now: Applied,
) -> Work:
    noted = TopicNotes.of(now)
    if not route.is_shared and noted.topic not in (None, topic):
        raise ConfigError(
            f"{route.table.name} follows the topic {noted.topic}, and {topic} would go there too. Nothing of it"
            " was applied. Name a table for that topic; name this one if their rows really belong together."
        )
    sweeps = route.format.missing_rows == "delete"
    if sweeps and noted.topic not in (None, topic):
        raise ConfigError(
            f'{route.table.name} has rows from {noted.topic}, which missing_rows = "delete" would take for missing'
            f" from a snapshot of {topic}. Nothing was applied. Leave that setting out for this table."
        )
    newest = max(filter(None, (noted.newest_ms, totals["newest_ms"])), default=None)
    events, notes = decoded.events, replace(noted, topic=topic, batches=noted.batches + 1, newest_ms=newest)
    earlier = latest = noted.snapshot or SnapshotStart()
    if totals["snapshot_lsn"] is not None:
        latest = earlier.with_reads(engine, events, totals["snapshot_lsn"])
        notes = replace(notes, snapshot=latest)
    if totals["lowest_log"] is not None and totals["lowest_log"] < latest.lsn:
        events = _changed(engine, events, "_ice_position", earlier.lifted_position())
        if doubtful := latest.in_doubt(engine, events):
            log.warning(_IN_DOUBT, counted(doubtful, "change"), topic, route.table.name)
    if totals["arrivals"]:  # without Kafka's headers, only the shared position shows a delete to be half of a move
        paired = "_ice_op = 'd' AND (_ice_departs OR bool_or(_ice_arrives) OVER (PARTITION BY _ice_change))"
        events = _changed(engine, events, "_ice_departs", paired)
    order = None
    if totals["by_offset"]:
        horizon = noted.horizon or Horizon.of(route.table, now)
        events = _changed(engine, events, "_ice_position", horizon.placed(topic))
        notes = replace(notes, horizon=horizon)
        order = OffsetOrder(engine, topic, events, decoded.keys, has_positions=decoded.options.order_by != "offset")
    if totals["tombstones"] and totals["unpaired"]:
        events = place_tombstones(engine, events, decoded.keys, rules, now.loaded)
    elif totals["tombstones"]:
        events = events.where(f"_ice_op <> '{TOMBSTONE}'")
    if sweeps and (sweep := _newest_sweep(noted.sweep, totals["snapshot_end"])):
        events, sweep = sweeper.swept(events, sweep, totals["earliest"] or sweep.place, latest, now.loaded)
        notes = replace(notes, sweep=sweep)
    return Work(events, rules, {name: value for name, value in notes.to_value().items() if value is not None}, order)


def _newest_sweep(noted: Sweep | None, end: Sequence[int] | None) -> Sweep | None:
    found = Sweep((end[0], end[1], end[2]), end[3]) if end else None
    return found if found and (noted is None or found.place > noted.place) else noted


def _changed(engine: Engine, events: DataFrame, column: str, value: str) -> DataFrame:
    return engine.sql(f"SELECT {with_column(events, column, value)} FROM {view('events')}", {"events": events})
