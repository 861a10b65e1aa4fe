"""Debezium's records, batch by batch, leave a table equal to the database's."""

from __future__ import annotations

import datetime as dt
import json
import random
from dataclasses import replace
from decimal import Decimal

import pytest

from spark_ice.cdc.debezium import Format
from spark_ice.errors import ConfigError, DataError
from tests.cdc.frames import contents
from tests.cdc.records import PUBLIC, UNCHANGED, Topic, captured, field

FIELDS = [field("id", "int32"), field("status", "string"), field("body", "string")]
DECLARED = {
    "id": "int",
    "amount": "decimal(10,2) as base64",
    "day": "date",
    "at_tz": "timestamptz",
    "at_local": "timestamp as micros",
    "tod": "time as micros",
    "raw": "binary",
}
AS_TEXT = {**DECLARED, "amount": "decimal(10,2) as string", "ratio": "decimal(38,18) as string"}


def row(key, status, body=None):
    return {"id": key, "status": status, "body": body}


@pytest.mark.parametrize(
    ("form", "columns"),
    [
        ("schemas", {}),
        ("plain", DECLARED),
        ("decimal_string", AS_TEXT),
        pytest.param("unwrapped", DECLARED, marks=pytest.mark.core),
    ],
)
def test_captured_events_give_the_rows_of_the_database(lake, ns, apply, form, columns):
    records, table = captured(f"{form}.public.orders"), lake.table(f"{ns}.{form}_public_orders")
    last = next(at for at, record in enumerate(records) if "after-alter" in (record["value"] or ""))
    format = Format(columns=columns, undeclared="literal")
    apply(records[: last + 1], format, headers=form != "plain")
    nothing = dict.fromkeys(name for name in table.read().columns if not name.startswith("_ice_"))
    at = dt.datetime.fromisoformat("2024-02-29 12:34:56.789012")
    expected = [
        {
            **{"id": 20, "status": "paid", "amount": Decimal("-0.05"), "ratio": Decimal("3.14159"), "day": at.date()},
            "at_tz": dt.datetime.fromisoformat(f"{at}+02:00").astimezone().replace(tzinfo=None),
            **{"at_local": at, "tod": "12:34:56.789000", "uid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
            **{"attrs": '{"k": 1}', "tags": ["a", "b"], "raw": b"\x00\xff", "body": "short"},
        },
        {"id": 30, "status": "toast-untouched", "raw": b"y" * 2500, "body": "x" * 2500},
        {"id": 4, "status": "tx3"},
        {"id": 5, "status": "after-alter", "note": "hi"},
    ]
    assert [dict(zip(nothing, found, strict=True)) for found in contents(table)] == [nothing | row for row in expected]
    if form == "schemas":
        full = captured("schemas.public.orders_full")
        apply(records[3:] + full[:2])  # with a replay, the truncate and a second topic
        assert contents(table, "id", "status") == [(6, "after-truncate")]
        expected_full = [(1, "toast-untouched", Decimal("9.99"), "x" * 2500)]
        assert contents(lake.table(f"{ns}.schemas_public_orders_full")) == expected_full


def random_workload(rng, topic, steps):
    """Few keys and many moves, so that rows chain through keys and take over each other's."""
    rows = {}
    for step in range(steps):
        key, other = rng.sample(range(60), 2)
        body = rng.choice([UNCHANGED] * 6 + [f"body {step}", None])
        if key not in rows:
            rows[key] = row(key, f"s{step}", f"first {step}")
            topic.event("c", rows[key])
            continue
        old = rows.pop(key)
        if rng.random() < 0.2:
            topic.delete(key)
            continue
        new = other if other not in rows else key
        rows[new] = row(new, f"s{step}", old["body"] if body == UNCHANGED else body)
        if new == key:
            topic.event("u", row(key, f"s{step}", body))
        else:
            topic.move(key, row(new, f"s{step}", body))
    return sorted((tuple(values.values()) for values in rows.values()), key=repr)


@pytest.mark.parametrize("scd_type", [1, 2])
@pytest.mark.heavy
def test_unchanged_values_survive_key_changes_however_partitions_lag(lake, ns, apply, scd_type):
    rng, topic = random.Random(scd_type), Topic("t", FIELDS, partitions=3)
    expected = random_workload(rng, topic, 400)
    logs = [[record for record in topic.records if record["partition"] == number] for number in range(3)]
    for shares in (((0, 0.8), (0, 0.3), (0, 0.5)), ((0.7, 1), (0.3, 0.6), (0.5, 1)), ((1, 1), (0.55, 1), (1, 1))):
        parts = zip(logs, shares, strict=True)
        apply(
            [r for log, (low, high) in parts for r in log[int(low * len(log)) : int(high * len(log))]],
            stored_as_scd_type=scd_type,
        )
    found = contents(lake.table(f"{ns}.t"))
    assert [values[:3] for values in found if scd_type == 1 or values[4] is None] == expected
    assert sum(body is not None and body.startswith("first") for _, _, body in expected) > 10


def test_a_large_value_survives_within_and_across_batches_and_a_null_clears_it(lake, ns, apply):
    topic = Topic("t", [*FIELDS, field("raw", "bytes")])
    hidden = {"body": UNCHANGED, "raw": "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}
    for key in (1, 2, 3, 4):
        topic.event("c", {**row(key, "new", "big"), "raw": "AP8="})
    topic.event("u", row(1, "same batch") | hidden)
    apply(topic.take())
    topic.event("u", row(2, "next batch") | hidden)
    topic.event("u", row(3, "cleared") | {"raw": None})
    topic.event("u", row(40, "moved in one update") | hidden, before={"id": 4})
    apply(topic.take())
    kept = ("big", b"\x00\xff")
    expected = [
        (1, "same batch", *kept),
        (2, "next batch", *kept),
        (3, "cleared", None, None),
        (40, "moved in one update", *kept),
    ]
    assert contents(lake.table(f"{ns}.t")) == expected


def test_a_null_that_may_be_an_unchanged_array_stops_the_topic_until_it_is_settled(lake, ns, apply):
    records, table = captured("postgres_toast_arrays"), lake.table(f"{ns}.t")
    with pytest.raises(DataError, match="column 'f'.*REPLICA IDENTITY FULL"):
        apply(records, set_aside=lambda *_: None)
    apply(records, Format(toast_nulls="unchanged"))
    first = json.loads(records[0]["value"])["payload"]["after"]
    amounts = [Decimal("101090.78"), Decimal("184344.76")]
    assert contents(table) == [(1, "b", first["f"], amounts, first["i"], first["t"])]


@pytest.mark.heavy
def test_bits_and_unsigned_numbers_keep_the_type_that_the_table_has_for_them(lake, ns, apply):
    table, aside = lake.create_table(f"{ns}.t", "id int, flags binary, big bigint"), []
    flags = field("flags", "bytes", "io.debezium.data.Bits", parameters={"length": "10"})
    big = field("big", "int64", parameters={"__debezium.source.column.type": "BIGINT UNSIGNED"})
    topic = Topic("t", [field("id", "int32"), flags, big])
    topic.event("c", {"id": 1, "flags": "AQI=", "big": 7}), topic.event("c", {"id": 2, "big": -1})
    apply(topic.records, set_aside=lambda _, records: aside.extend(records.collect()))
    assert contents(table) == [(1, b"\x01\x02", 7)]
    assert ["'big' can't be decoded exactly" in record.reason for record in aside] == [True]


@pytest.mark.heavy
def test_a_column_or_key_renamed_in_case_within_a_batch_stays_one(lake, ns, apply):
    topic = Topic("t")
    topic.event("c", {"id": 1, "v": "a"}), topic.event("c", {"id": 2, "V": "b"}), topic.event("c", {"ID": 3, "V": "c"})
    apply(topic.records, Format(keys="id", columns={"id": "int"}, undeclared="literal"))
    assert contents(lake.table(f"{ns}.t")) == [(1, "a"), (2, "b"), (3, "c")]


def test_a_truncate_in_the_middle_of_a_batch_leaves_only_what_follows(lake, ns, apply):
    topic = Topic("t", FIELDS, partitions=2)
    for key in (1, 2, 3, 5):
        topic.event("c", row(key, "old"))
    topic.event("t")
    topic.event("c", row(4, "new"))
    late = topic.records.pop(3)
    apply(topic.records)
    apply([late])
    assert contents(lake.table(f"{ns}.t")) == [(4, "new", None)]


def test_commit_order_beats_the_lsn_and_snapshot_reads_come_first(lake, ns, apply):
    def at(commit, lsn):
        return {"lsn": lsn, "sequence": json.dumps([commit and str(commit), str(lsn)])}

    topic = Topic("t", FIELDS)
    for key in (1, 2):
        topic.event("r", row(key, "snapshot"), source=at(None, 500))
    topic.event("u", row(1, "began before the snapshot"), source=at(None, 490))
    apply(topic.take())
    topic.event("u", row(2, "began before the snapshot"), source=at(None, 495))
    topic.delete(3, source=at(510, 530))
    topic.event("c", row(3, "waited for the delete"), source=at(540, 520))
    topic.event("r", row(4, "incremental"), source={"snapshot": "incremental", "sequence": '["540","550"]'})
    topic.event("u", row(4, "replayed"), source=at(510, 515))
    apply(topic.take())
    began = "began before the snapshot"
    assert contents(lake.table(f"{ns}.t"), "status") == [
        (began,),
        (began,),
        ("incremental",),
        ("waited for the delete",),
    ]


def test_mysql_positions_order_events_past_a_rollover_of_the_log(lake, ns, apply):
    topic = Topic("t", FIELDS)
    for status, file, place, number in (("x", 1000000, 4, 0), ("last", 1000000, 4, 1), ("x", 999999, 900, 0)):
        topic.event("u", row(1, status), source={"file": f"bin.{file:06}", "pos": place, "row": number})
    topic.event("r", row(1, "x"), source={"file": "bin.1000000", "pos": 4, "row": 5, "snapshot": "true"})
    apply(topic.records)
    assert contents(lake.table(f"{ns}.t")) == [(1, "last", None)]


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="other projects' sample events are not here")
def test_a_real_mysql_log_in_reverse_order_gives_the_rows_of_its_replay(lake, ns, apply):
    lines, rows = (PUBLIC / "flink" / "debezium-data-schema-exclude.txt").read_text().splitlines(), {}
    for event in map(json.loads, lines):
        rows.pop((event["before"] or {}).get("id"), None)
        rows |= {event["after"]["id"]: tuple(event["after"].values())} if event["after"] else {}
    records = [{"topic": "t", "partition": 0, "offset": at, "value": line} for at, line in enumerate(reversed(lines))]
    with pytest.raises(ConfigError, match="no primary key"):
        apply(records, Format(undeclared="literal"))
    apply(records, Format(keys="id", undeclared="literal", columns={"weight": "double"}))
    assert contents(lake.table(f"{ns}.t")) == sorted(rows.values())


def test_a_tombstone_deletes_when_it_is_all_that_tells_of_the_delete(lake, ns, apply):
    topic, format = Topic("t"), Format(columns={"id": "int", "status": "string"})

    def put(key, lsn):
        topic.raw(key, json.dumps({"id": key, "status": f"at {lsn}", "__lsn": lsn}))

    put(1, 10), put(2, 20), put(3, 30), topic.raw(1, None)
    apply(topic.take(), format)
    topic.raw(2, None), topic.raw(3, None), put(3, 40), topic.raw(9, None)
    apply(topic.take(), replace(format, columns={}))  # now the table's own types settle the encodings
    assert contents(lake.table(f"{ns}.t")) == [(3, "at 40")]

    topic.raw(3, None), topic.raw(4, json.dumps({"id": 4, "status": UNCHANGED, "__op": "c", "__lsn": 50}))
    with pytest.raises(DataError, match="nothing ties this event to the old row"):
        apply(topic.take(), format)


def test_a_tombstone_that_comes_again_does_not_touch_the_row_made_after_it(lake, ns, apply):
    topic = Topic("t", FIELDS)
    for key in (1, 2):
        topic.delete(key)
        topic.event("c", row(key, "again", "big"))
        topic.event("u", row(key, "last", UNCHANGED))
    apply(topic.records)
    for record in topic.records[5:8]:  # the connector restarts, and sends these under new offsets
        topic.raw(2, record["value"])
    apply([topic.records[1], *topic.records[8:]])
    assert contents(lake.table(f"{ns}.t")) == [(1, "last", "big"), (2, "last", "big")]


def test_a_change_from_before_a_second_snapshot_stays_below_it_however_late_it_comes(lake, ns, apply):
    topic = Topic("t", FIELDS, partitions=2)
    for key in (1, 2):
        topic.event("u", row(key, "stale"), source={"lsn": 100 + key})
        topic.event("r", row(key, "snapshot"), source={"lsn": 500})
    apply(topic.records[:2])
    apply(topic.records)  # one partition's again, and the other's for the first time
    assert contents(lake.table(f"{ns}.t")) == [(1, "snapshot", None), (2, "snapshot", None)]


def test_without_schemas_a_null_clears_a_column_whose_encoding_no_value_shows(lake, ns, apply):
    topic, format = Topic("t"), Format(undeclared="literal")
    names = {"op": "login", "source": "web", "message": "also the fields of a logical message"}
    for lsn, ratio in enumerate(({"scale": 1, "value": "Dw=="}, None)):
        topic.raw(1, json.dumps({"id": 1, "ratio": ratio, **names, "__lsn": lsn}))
        apply(topic.take(), format)
        assert contents(lake.table(f"{ns}.t")) == [(1, ratio and Decimal("1.5"), *names.values())]


def test_a_malformed_record_stops_the_batch_or_is_set_aside_with_its_reason(lake, ns, apply):
    topic, aside = Topic("t", FIELDS), []
    topic.event("c", row(1, "a")), topic.event("c", row(2, "b")), topic.delete(1)
    bad = {
        '{"schema":{"type":"str': "not a JSON object",
        '{"stray": 1}': "not a Debezium event",
        '{"schema": {"type": "struct"}, "payload": {"id": 1}}': "schema is not one of Kafka Connect's",
        topic.records[0]["value"].replace('"op":"c"', '"op":"?"'): "operation is not known",
        topic.records[0]["value"].replace('"id":1', '"id":"one"'): "not of the type",
    }
    for value in (*bad, '{"ts_ms": 5}'):
        topic.raw(7, value)
    with pytest.raises(DataError, match="t/0/4.*not a JSON object"):
        apply(topic.records)
    apply(topic.records, set_aside=lambda _, records: aside.extend(records.orderBy("offset").collect()))
    assert [bytes(record.value).decode() for record in aside] == list(bad)
    assert all(reason in record.reason for reason, record in zip(bad.values(), aside, strict=True))
    assert contents(lake.table(f"{ns}.t")) == [(2, "b", None)]
