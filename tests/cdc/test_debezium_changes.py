"""A table follows renames, changes of type and new snapshots, and takes its dead letters in their places."""

from __future__ import annotations

import datetime as dt
import json
import time
from decimal import Decimal

import pytest

from spark_ice.cdc.debezium import Format, Ingestion, Route
from spark_ice.cdc.debezium.ingest import apply_topics
from spark_ice.cdc.debezium.status import topic_status
from spark_ice.cdc.debezium.topic import Situation
from spark_ice.cli.progress import TextLog
from spark_ice.errors import ConfigError, DataError
from spark_ice.runner.job import Context
from spark_ice.streaming import DeadLetters, batches
from spark_ice.streaming.letters import Letters
from tests.cdc.frames import contents
from tests.cdc.records import UNCHANGED, Topic, as_kafka, captured, decimal, field, unscaled

ID, NANOS = field("id", "int32"), field("at", "int64", "io.debezium.time.NanoTimestamp")
SWEEPING = Format(missing_rows="delete")


def collecting(aside):
    return lambda _, records: aside.extend(records.orderBy("offset").collect())


def test_a_rename_a_cast_and_cut_nanoseconds_in_one_batch(lake, ns, apply, capsys):
    table, aside = lake.create_table(f"{ns}.t", "id int, name string, code int"), []
    lake.sql(f"INSERT INTO {table.name} VALUES (0, 'from before', 0)")
    topic = Topic("t", [ID, field("name", "string"), field("code", "int32")])
    topic.event("c", {"id": 1, "name": "old name", "code": 7})
    topic.fields, then = [ID, field("title", "string"), field("code", "string"), NANOS], int(time.time() - 90) * 1000
    topic.event("u", {"id": 1, "title": UNCHANGED, "code": "8", "at": -1}, source={"lsn": 5000, "ts_ms": then})
    topic.event("c", {"id": 2, "title": "b", "code": "8.5"}), topic.event("c", {"id": 3, "title": "c", "at": "noon"})
    options = Format(rename={"name": "title"}, cast={"code": "int"}, nanoseconds="cut")
    result = apply(topic.records, options, set_aside=collecting(aside))["t"]
    last = dt.datetime.fromisoformat("1969-12-31 23:59:59.999999")
    assert contents(table, "id", "title", "code", "at") == [(0, "from before", 0, None), (1, "old name", 8, last)]
    assert "'code' can't be cast from string to int" in aside[0].reason and "'at' is not of the type" in aside[1].reason
    assert len(aside) == 2 and not any("cut short" in record.reason for record in aside)

    (status,) = topic_status(table.handle.load().state)
    assert status.newest_change.timestamp() == then / 1000
    assert 90 <= status.lag.total_seconds() <= result.lag.total_seconds() <= time.time() - then / 1000
    Context("job", write=TextLog().write).log("applied", tables=[result])
    seconds = f"{result.lag.total_seconds():.1f}"
    assert f"{table.name}: 2 events, {seconds} s behind the database, rename name to title" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"a": "b", "b": "a"}}, "can't be its new name"),
        ({"rename": {"a": "c", "b": "c"}}, "two columns one name"),
        ({"cast": {"a": "decimal(40,2)"}}, "can't be cast to"),
        ({"missing_rows": "delete", "order_by": "offset"}, "needs the positions"),
    ],
)
def test_settings_that_can_not_work_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Format(**options)


@pytest.mark.heavy
def test_a_renamed_key_and_column_keep_their_history_and_the_old_name_can_be_used_again(lake, ns, apply):
    topic, table, history = Topic("t"), lake.table(f"{ns}.t"), {"stored_as_scd_type": 2}

    def send(row):
        topic.event("u", row)
        topic.records[-1]["key"] = json.dumps(dict([next(iter(row.items()))]))

    send({"id": 1, "a": "one"}), send({"id": 1, "a": "two"})
    apply(topic.take(), Format(undeclared="literal"), **history)
    send({"id": 1, "a": "three"}), send({"no": 1, "b": "three"}), send({"no": 1, "c": "four", "a": "another"})
    options = Format(undeclared="literal", rename={"id": "no", "a": "b", "b": "c"})
    apply(topic.take(), options, **history)
    apply(topic.records, options, **history)
    expected = [(1, "four", "another"), (1, "one", None), (1, "three", None), (1, "two", None)]
    assert contents(table, "no", "c", "a") == expected

    send({"no": 1, "d": "five"})
    apply(topic.take(), Format(undeclared="literal"), **history)
    with pytest.raises(ConfigError, match="has both 'c' and 'd'"):
        apply(topic.records[-1:], Format(undeclared="literal", rename={"c": "d"}), **history)


@pytest.mark.heavy
def test_a_changed_type_stops_the_topic_until_it_is_cast_and_no_value_is_changed(lake, ns, apply):
    topic, aside = Topic("t", [ID, decimal("price", 6, 2), NANOS]), []
    topic.event("c", {"id": 1, "price": unscaled(-150), "at": 1000})
    apply(topic.take())
    topic.fields = [field("id", "string"), field("price", "string"), NANOS]
    for key, price, at in (("1", UNCHANGED, 0), ("2", "2.5", 0), ("3", "2.555", 0), ("02", "1", 0), ("4", "1", 1)):
        topic.event("u", {"id": key, "price": price, "at": at})
    with pytest.raises(DataError, match="changed from int to string.*`cast`"):
        apply(topic.records[1:])
    with pytest.raises(ConfigError, match="Cast it to int"):
        apply(topic.records[1:], Format(cast={"id": "string"}))
    apply(topic.records, Format(cast={"id": "int", "price": "decimal(6, 2)"}), set_aside=collecting(aside))
    assert contents(lake.table(f"{ns}.t"), "id", "price") == [(1, Decimal("-1.5")), (2, Decimal("2.5"))]
    causes = ("'price' can't be cast", "'id' can't be cast", 'nanoseconds = "cut"')
    assert [cause for cause, record in zip(causes, aside, strict=True) if cause not in record.reason] == []


@pytest.mark.heavy
def test_a_record_whose_schema_was_seen_before_is_set_aside_with_all_of_its_bytes(apply):
    records, aside = captured("schemas.public.orders")[:1], []
    apply(records)
    whole = records[0]["value"]
    values = [whole[:-1], whole[:-40], whole.replace('"op":"', '"op":"?'), whole.replace(',"op":"', ',,"op":"')]
    apply([records[0] | {"offset": 9 + at, "value": v} for at, v in enumerate(values)], set_aside=collecting(aside))
    assert [bytes(record.value).decode() for record in aside] == values
    assert ["cut short" in record.reason for record in aside] == [True, True, False, False]


@pytest.mark.heavy
def test_a_first_batch_whose_only_good_record_is_a_tombstone_does_not_stop_the_topic(lake, ns, apply):
    topic, aside = Topic("t", [ID, field("status", "string")]), []
    topic.raw(1, "oops"), topic.raw(1, None)
    apply(topic.take(), set_aside=collecting(aside))
    topic.event("c", {"id": 2, "status": "a"})
    apply(topic.take())
    assert len(aside) == 1 and contents(lake.table(f"{ns}.t")) == [(2, "a")]


def snapshot(topic, lsn, rows):
    for at, (key, status) in enumerate(rows.items(), start=1):
        marker = "last_in_data_collection" if at == len(rows) else "true"
        topic.event("r", {"id": key, "status": status}, source={"lsn": lsn, "snapshot": marker})


@pytest.mark.heavy
@pytest.mark.parametrize("scd_type", [1, 2])
def test_a_new_snapshot_deletes_the_rows_that_it_did_not_find_once_all_of_it_has_come(lake, spark, ns, scd_type):
    topic, table = Topic("t", [ID, field("status", "string")], partitions=2), lake.table(f"{ns}.t")
    route = Route(table.handle, SWEEPING, {"stored_as_scd_type": scd_type})

    def apply(records, **situation):
        apply_topics(lake.engine, as_kafka(spark, records), lambda _: route, pytest.fail, None, Situation(**situation))
        return [row[:2] for row in contents(table) if scd_type == 1 or row[3] is None]

    snapshot(topic, 100, dict.fromkeys(range(1, 7), "first"))
    topic.event("c", {"id": 9, "status": "after the next"}, source={"lsn": 5005, "sequence": '["900","5005"]'})
    assert len(apply(topic.take())) == 7
    topic.event("c", {"id": 8, "status": "went in between"})
    late = topic.take()
    snapshot(topic, 5000, {2: "first", 4: "second", 1: "first"})
    reads = topic.take()
    assert len(apply(reads[2:], backlog={"t": (0,)})) == 7
    assert len(apply(reads[:1], has_letters=lambda _: True)) == 7
    topic.event("c", {"id": 7, "status": "new"}, source={"lsn": 5010})
    expected = [(1, "first"), (2, "first"), (4, "second"), (7, "new"), (9, "after the next")]
    assert apply([reads[1], *topic.take()], backlog={"t": (1,)}) == expected
    assert apply(late) == expected
    assert scd_type == 1 or [row[0] for row in contents(table)] == [1, 2, 3, 4, 4, 5, 6, 7, 8, 9]


@pytest.mark.heavy
def test_a_snapshot_keeps_the_rows_of_a_transaction_that_was_open_while_it_ran(lake, spark, ns):
    topic, table = Topic("t", [ID, field("status", "string")]), lake.table(f"{ns}.t")
    route = Route(table.handle, SWEEPING)

    def apply(**situation):
        records = as_kafka(spark, topic.take())
        apply_topics(lake.engine, records, lambda _: route, pytest.fail, None, Situation(**situation))

    def insert(key, committed_ms):
        source = {"lsn": 4000 + key, "sequence": f'["3000","{4000 + key}"]', "ts_ms": committed_ms}
        topic.event("c", {"id": key, "status": "open"}, source=source)

    topic.event("c", {"id": 1, "status": "gone"})
    topic.event("r", {"id": 2, "status": "read"}, source={"lsn": 5000, "snapshot": "last", "ts_ms": 100})
    insert(3, 200)
    apply(has_letters=lambda _: True)
    insert(4, 50)  # the connector's clock is ahead of the database's
    apply()
    insert(5, 50)
    apply()
    assert contents(table, "id") == [(2,), (3,), (4,), (5,)]


@pytest.mark.heavy
def test_a_change_that_may_have_lost_to_a_blocking_snapshot_is_told_and_an_incremental_read_mends_it(
    lake, ns, apply, caplog
):
    topic, table = Topic("t", [ID, field("status", "string")]), lake.table(f"{ns}.t")
    topic.event("c", {"id": 1, "status": "read"})
    snapshot(topic, 5000, {1: "read", 2: "read"})
    topic.event("u", {"id": 2, "status": "later"}, source={"lsn": 5005, "sequence": '["3000","5005"]'})
    apply(topic.take())
    assert "incremental snapshot" not in caplog.text

    topic.event("u", {"id": 1, "status": "open"}, source={"lsn": 4000, "sequence": '["3000","4000"]'})
    apply(topic.take())
    assert "1 change of t came after a snapshot's reads, and began before it. If" in caplog.text
    assert contents(table) == [(1, "read"), (2, "later")]
    topic.event("r", {"id": 1, "status": "open"}, source={"snapshot": "incremental", "sequence": '["5010","5020"]'})
    apply(topic.take())
    assert contents(table) == [(1, "open"), (2, "later")]


@pytest.mark.heavy
def test_a_rename_onto_a_column_that_the_database_dropped_waits_until_the_table_drops_it_too(lake, ns, apply):
    topic, table = Topic("t"), lake.table(f"{ns}.t")
    topic.event("c", {"id": 1, "price": "stale", "new_price": "right"})
    apply(topic.take(), Format(undeclared="literal"))
    topic.event("c", {"id": 2, "price": "later"})
    options, records = Format(undeclared="literal", rename={"new_price": "price"}), topic.take()
    with pytest.raises(ConfigError, match="drop 'price'"):
        apply(records, options)
    lake.sql(f"ALTER TABLE {table.name} DROP COLUMN price")
    apply(records, options)
    assert contents(table, "id", "price") == [(1, "right"), (2, "later")]


class Job:
    """A stream of records through a folder."""

    def __init__(self, lake, ns, folder) -> None:
        self.lake, self.ns, self.folder, self.table = lake, ns, folder, lake.table(f"{ns}.t")

    def ingestion(self, options, **target):
        progress, letters = (self.lake.table(f"{self.ns}.{name}").handle for name in ("progress", "letters"))
        return Ingestion("job", progress, lambda _: Route(self.table.handle, options, target), DeadLetters(letters))

    def run(self, records, options, **target):
        rows, inbox = as_kafka(self.lake.spark, records), str(self.folder / "inbox")
        rows.write.mode("append").parquet(inbox)
        stream, checkpoint = self.lake.spark.readStream.schema(rows.schema).parquet(inbox), self.folder / "checkpoint"
        self.ingestion(options, **target).start(
            stream, checkpoint=checkpoint, trigger="available_now"
        ).awaitTermination()


@pytest.mark.heavy
def test_replayed_events_take_their_places_in_the_history_once(lake, ns, tmp_path, monkeypatch):
    topic, job = Topic("t", [ID, field("status", "string"), NANOS]), Job(lake, ns, tmp_path)
    old = "stream string, batch_id bigint, origin string, key binary, payload binary, reason string"
    marked = {"spark-ice.dead-letters": '{"v":1}'}
    lake.create_table(f"{ns}.letters", f"{old}, failed_at timestamp, _ice_batch string", properties=marked)
    for key, status, at in ((1, "a", 0), (1, "b", 1), (1, "c", 0), (2, "gone", 1), (3, "only", 1)):
        topic.event("u", {"id": key, "status": status, "at": at})
    topic.delete(2), topic.raw(9, "oops")
    job.run(topic.records, Format(), stored_as_scd_type=2)
    mended = job.ingestion(Format(nanoseconds="cut"), stored_as_scd_type=2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Letters, "settle", lambda *_: 1 / 0)
        mended.replay()
    results = [mended.replay() for _ in range(2)]
    assert [(result.replayed, result.left) for result in results] == [(3, 1), (0, 1)]
    versions = job.table.read().orderBy("id", "__START_AT").selectExpr("id", "status", "__END_AT IS NULL").collect()
    assert versions == [(1, "a", False), (1, "b", False), (1, "c", True), (2, "gone", False), (3, "only", True)]


@pytest.mark.heavy
@pytest.mark.parametrize("form", ["forgotten", "tombstones"])
def test_a_letter_stays_while_it_might_bring_back_a_deleted_row(lake, ns, tmp_path, form):
    topic, job, target = Topic("t"), Job(lake, ns, tmp_path), {"remember_deletes_for": "0s"}
    columns = {"id": "int", "at": "timestamp as nanos"}

    def put(key, at):
        if form == "forgotten":
            return topic.event("u", {"id": key, "at": at})
        return topic.raw(key, json.dumps({"id": key, "at": at, "__lsn": len(topic.records)}))

    put(1, 0), put(1, 5001), put(2, 1)
    topic.delete(2) if form == "forgotten" else topic.raw(2, None)
    job.run(topic.take(), Format(columns=columns), **target)
    put(3, 0)
    job.run(topic.take(), Format(columns=columns), **target)
    mended = job.ingestion(Format(columns=columns, nanoseconds="cut"), **target)
    result = mended.replay()
    assert (result.replayed, result.left) == (1, 1) and "replay with force" in str(result)
    assert [(key, at.microsecond) for key, at in contents(job.table)] == [(1, 5), (3, 0)]
    assert mended.replay(force=True).left == 0 and len(contents(job.table)) == 3


@pytest.mark.heavy
@pytest.mark.parametrize(("backlog", "expected"), [((0,), [1, 2, 3]), ((), [1, 3])], ids=["unread", "read"])
def test_a_replay_deletes_missing_rows_only_if_all_of_the_snapshot_has_come(
    lake, ns, tmp_path, monkeypatch, backlog, expected
):
    topic, job = Topic("t", [ID, field("status", "string"), NANOS], partitions=2), Job(lake, ns, tmp_path)
    monkeypatch.setattr(batches, "_backlog", lambda _: {"t": backlog})
    topic.event("c", {"id": 2, "status": "its read may still come"})
    topic.event("r", {"id": 1, "at": 1}, source={"lsn": 5000, "snapshot": "true"})
    snapshot(topic, 5000, {3: "last"})
    job.run(topic.records, SWEEPING)
    assert job.ingestion(Format(missing_rows="delete", nanoseconds="cut")).replay().left == 0
    assert [key for (key,) in contents(job.table, "id")] == expected
