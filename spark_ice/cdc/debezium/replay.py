"""Applies Debezium's dead letters after their cause is fixed.

A letter keeps its partition and offset, so its event has the position that it would have had. Applying it again, as
after a crash before the letter is taken out, therefore changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce

from pyspark.sql import DataFrame

from spark_ice.cdc.batch import Applied
from spark_ice.cdc.debezium.decoder import KafkaRecords, TopicEvents
from spark_ice.cdc.debezium.events import with_column
from spark_ice.cdc.debezium.ingest import apply_topics
from spark_ice.cdc.debezium.tombstones import live_rows
from spark_ice.cdc.debezium.topic import Route, Situation
from spark_ice.decoding.registry import Schemas
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.session import view
from spark_ice.engine.streams import drain
from spark_ice.iceberg.state import millis, now_ms
from spark_ice.names import literal, quote_all, same_keys
from spark_ice.streaming.dead_letters import CHANGES_KEY, KAFKA_ORIGIN, DeadLetters
from spark_ice.streaming.letters import Letters, ReplayResult

_ORIGIN = literal("^(.+)/([0-9]{1,9})/([0-9]{1,18})$")
_MAY_REVIVE = (
    "It can be decoded, but its table has no row of this key, and a later delete of that row {}. If the database still"
    " has the row, replay with force; else delete this letter."
)


def replay_events(
    dead_letters: DeadLetters, stream: str, route: Callable[[str], Route], schemas: Schemas | None, *, force: bool
) -> ReplayResult:
    letters, engine = Letters(dead_letters, stream), dead_letters.table.engine
    if (waiting := letters.waiting(f"origin RLIKE {_ORIGIN}")) is None:
        return letters.result(0)
    topic, partition, offset = (f"regexp_extract(origin, {_ORIGIN}, {group})" for group in (1, 2, 3))
    text = f"""
        SELECT {topic} AS topic, CAST({partition} AS INT) AS `partition`, CAST({offset} AS BIGINT) AS `offset`, *
        FROM (
            SELECT origin, last.key, last.payload AS value, last.{CHANGES_KEY}, failed_at FROM (
                SELECT origin, max_by(struct(key, payload, {CHANGES_KEY}), failed_at) AS last,
                    min(failed_at) AS failed_at
                FROM {view("letters")} GROUP BY origin))"""  # a topic that was read twice has left two letters
    records = engine.sql(text, {"letters": waiting})
    refused = [engine.sql("SELECT '' AS origin, '' AS reason WHERE false")]
    with ExitStack() as cleanup:

        def set_aside(_: str, bad: DataFrame) -> None:
            reasons = engine.sql(f"SELECT {KAFKA_ORIGIN} AS origin, reason FROM {view('bad')}", {"bad": bad})
            refused.append(cleanup.enter_context(engine.materialize(reasons)))
            drain(refused[-1])

        situation = Situation(backlog=None, screen=None if force else partial(_screened, records))
        apply_topics(engine, records, route, set_aside, schemas, situation)
        text = f"SELECT l.letter, r.reason FROM {view('letters')} l LEFT JOIN {view('refused')} r USING (origin)"
        verdicts = engine.sql(text, {"letters": waiting, "refused": reduce(DataFrame.union, refused)})
        replayed = engine.rows(f"SELECT count_if(reason IS NULL) FROM {view('verdicts')}", {"verdicts": verdicts})
        letters.settle(verdicts)
    return letters.result(replayed[0][0])


def _screened(records: DataFrame, batch: KafkaRecords, topic: str, route: Route, decoded: TopicEvents) -> TopicEvents:
    """Holds back an event that would make a row, if a later delete of that row could have left no trace."""
    engine, now = batch.engine, Applied.of(route.table)
    if now.loaded is None or not decoded.keys:
        return decoded
    rules, doubt, why = route.rules(list(decoded.keys)), "true", "would have come only as a tombstone"
    if all(layout.tells_deletes for layout in batch.layouts if layout.topic == topic):
        if now.pointer is None or rules.memory_span is None:
            return decoded
        forgotten = min(now.pointer.oldest_ms, now_ms() - millis(rules.memory_span))
        doubt, why = f"unix_millis(r.failed_at) <= {forgotten}L", "may have been forgotten"
    views = {"events": decoded.events, "records": records}
    views["target"] = read_snapshot(engine, now.loaded, now.loaded.state.head())
    text = f"""
        SELECT {_with_problem(decoded.events, f"t._ice_is_live IS NULL AND {doubt}", _MAY_REVIVE.format(why))}
        FROM {view("events")} e
        JOIN {view("records")} r ON r.topic = {literal(topic)} AND r.`partition` = e._ice_partition
            AND r.`offset` = e._ice_offset
        LEFT JOIN (
            SELECT DISTINCT {quote_all(decoded.keys)}, true AS _ice_is_live
            FROM ({live_rows(decoded.keys, rules, now.loaded)})
        ) t ON {same_keys(decoded.keys, "e", "t")}"""
    return replace(decoded, events=engine.sql(text, views))


def _with_problem(events: DataFrame, test: str, reason: str) -> str:
    """Both halves of a key change are held back together."""
    held = f"bool_or(e._ice_op IN ('r', 'c', 'u') AND {test}) OVER (PARTITION BY e._ice_partition, e._ice_offset)"
    return with_column(events, "_ice_problem", f"coalesce(e._ice_problem, IF({held}, {literal(reason)}, NULL))", "e")
