"""Debezium's encodings come out as exact values of the right type."""

from __future__ import annotations

import base64
import datetime as dt
import json
import random
from decimal import Decimal

import pytest

from spark_ice.cdc.debezium import Format
from spark_ice.cdc.debezium.decoder import read_batch
from spark_ice.engine.session import Engine
from spark_ice.errors import ConfigError
from tests.cdc.records import PUBLIC, UNCHANGED, Topic, as_kafka, decimal, field, unscaled

TIME = "io.debezium.time."
VARIABLE = "io.debezium.data.VariableScaleDecimal"
public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="other projects' sample events are not here")


def decode(spark, records, options=None, *, text=()):
    """The types and rows of a topic. Columns named in `text` come as Spark prints them, untouched by Python."""
    with read_batch(Engine(spark), as_kafka(spark, records)) as batch:
        events = batch.decode(records[0]["topic"], options or Format()).events
        shown = [f"CAST(`{name}` AS STRING) AS `{name}`" if name in text else f"`{name}`" for name in events.columns]
        return dict(events.dtypes), sorted(events.selectExpr(*shown).collect(), key=lambda row: row._ice_offset)


# name: (schema, type, [(sent, expected)]); an expected value of ... means that the record is refused.
CASES = {
    "day": (("int32", TIME + "Date"), "date", [(19782, "2024-02-29"), (-1, "1969-12-31"), (-200000, "1422-06-03")]),
    "endless": (("int32", TIME + "Date"), "date", [(2146033979, "9999-12-31"), (-2147472691, "0001-01-01")]),
    "milli": (("int64", TIME + "Timestamp"), "timestamp_ntz", [(-1, "1969-12-31 23:59:59.999"), (2**62, ...)]),
    "micro": (
        ("int64", TIME + "MicroTimestamp"),
        "timestamp_ntz",
        [(1710037800000001, "2024-03-10 02:30:00.000001"), (9223372036825200000, "9999-12-31 23:59:59.999999")],
    ),
    "nano": (("int64", TIME + "NanoTimestamp"), "timestamp_ntz", [(-1000, "1969-12-31 23:59:59.999999"), (1, ...)]),
    "iso": (("string", TIME + "IsoTimestamp"), "timestamp_ntz", [("2024-03-10T02:30:00.5Z", "2024-03-10 02:30:00.5")]),
    "zoned": (
        ("string", TIME + "ZonedTimestamp"),
        "timestamp",
        [
            ("2024-02-29T12:34:56.789012+02:00", "2024-02-29 02:34:56.789012"),
            ("1960-01-01T12:00Z", "1960-01-01 04:00:00"),
            ("2024-02-29T12:34:56", ...),
            ("2024-02-29T12:34:56.000000001Z", ...),
        ],
    ),
    "clock": (("int32", TIME + "Time"), "string", [(45296789, "12:34:56.789000")]),
    "long clock": (("int64", TIME + "MicroTime"), "string", [(-3020399_000001, "-838:59:59.000001")]),
    "raw": (("bytes",), "binary", [("aGk=", "hi"), ("", ""), ("not base64!", ...)]),
    "count": (("int64",), "bigint", [(2**63 - 1, str(2**63 - 1)), ("seven", ...), (1.5, ...)]),
    "ratio": (("double",), "double", [(0.1, "0.1"), ("NaN", "NaN")]),
    "a.b": (("string", "io.debezium.data.Json"), "string", [('{"k": "é\\n"}', '{"k": "é\\n"}')]),
}


def test_dates_times_and_bytes_are_exact_in_any_time_zone(spark):
    days = {"type": "int32", "name": TIME + "Date"}
    fields = [field("id", "int32"), *(field(name, *schema) for name, (schema, _, _) in CASES.items())]
    topic = Topic(
        "t", [*fields, field("days", "array", items=days), field("tags", "map", keys={"type": "string"}, values=days)]
    )
    cases = [(name, sent, expected) for name, (_, _, pairs) in CASES.items() for sent, expected in pairs]
    cases += [
        ("days", [0, None], "[1970-01-01, null]"),
        ("days", [2**31 - 1], ...),
        ("tags", {"k": 1}, "{k -> 1970-01-02}"),
    ]
    for name, sent, _ in cases:
        topic.event("c", {"id": 1, name: sent})
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    types, rows = decode(session, topic.records, text=[*CASES, "days", "tags"])
    assert {name: types[name] for name in CASES} == {name: kind for name, (_, kind, _) in CASES.items()}
    assert (types["days"], types["tags"]) == ("array<date>", "map<string,date>")
    found = [
        (name, sent, ... if row._ice_problem else row[name]) for (name, sent, _), row in zip(cases, rows, strict=True)
    ]
    assert found == cases


def test_decimals_of_any_size_and_sign_are_exact(spark):
    rng = random.Random(7)
    numbers = [
        0,
        -1,
        -5,
        127,
        128,
        -128,
        -129,
        2**63 - 1,
        2**63,
        -(2**63),
        -(2**63) - 1,
        -(2**72),
        10**38 - 1,
        1 - 10**38,
    ]
    numbers += [rng.randrange(-(10**digits) + 1, 10**digits) for digits in range(1, 39)]
    topic = Topic(
        "t",
        [field("id", "int32"), decimal("fixed", 38, 10), decimal("huge", 65, 30), field("free", "struct", VARIABLE)],
    )
    for number in numbers:
        free = {"scale": 20, "value": unscaled(number * 100)}
        topic.event("c", {"id": 1, "fixed": unscaled(number), "huge": unscaled(number * 10**27), "free": free})
    topic.event("c", {"id": 1, "free": {"scale": 19, "value": unscaled(11)}})
    topic.event("c", {"id": 1, "fixed": unscaled(10**38)})
    types, rows = decode(spark, topic.records)
    assert [types[name] for name in ("fixed", "huge", "free")] == ["decimal(38,10)", "string", "decimal(38,18)"]
    expected = [(Decimal(f"{n}E-10"), f"{Decimal(f'{n * 10**27}E-30'):f}", Decimal(f"{n}E-18"), None) for n in numbers]
    assert [(row.fixed, row.huge, row.free, row._ice_problem) for row in rows[:-2]] == expected
    assert "'free' can't be decoded exactly" in rows[-2]._ice_problem
    assert "'fixed' can't be decoded exactly" in rows[-1]._ice_problem


def test_every_spelling_of_an_unchanged_value_is_recognised(spark):
    sent = {
        "text": (field("text", "string"), UNCHANGED),
        "raw": (field("raw", "bytes"), base64.b64encode(UNCHANGED.encode()).decode()),
        "words": (field("words", "array", items={"type": "string"}), [UNCHANGED]),
        "numbers": (field("numbers", "array", items={"type": "int64"}), list(UNCHANGED.encode())),
        "pairs": (field("pairs", "map", keys={"type": "string"}, values={"type": "string"}), {UNCHANGED: UNCHANGED}),
    }
    topic = Topic("t", [field("id", "int32"), *(schema for schema, _ in sent.values())])
    topic.event("u", {"id": 1, **{name: value for name, (_, value) in sent.items()}})
    topic.event("u", {"id": 1, "text": UNCHANGED + "!", "words": [UNCHANGED, "x"]})
    _, rows = decode(spark, topic.records)
    assert [row._ice_unchanged for row in rows] == [list(sent), []]


def test_events_without_schemas_ask_for_what_cannot_be_known(spark):
    topic = Topic("t")
    topic.event(
        "c", {"id": 1, "amount": "1234", "day": 19782, "paid": True, "later": None, "tags": ["a"], "ratio": 0.5}
    )
    with pytest.raises(ConfigError, match="the encoding of 'amount', 'day', 'tags', 'ratio' can't be known"):
        decode(spark, topic.records, Format(columns={"id": "int"}))
    columns = {"amount": "decimal(10,2) as base64", "day": "date"}
    types, (row,) = decode(spark, topic.records, Format(columns=columns, undeclared="literal"))
    assert (row.id, row.amount, row.day, row.paid, row.tags) == (
        1,
        Decimal("-26588.24"),
        dt.date(2024, 2, 29),
        True,
        ["a"],
    )
    assert (types["id"], types["ratio"], "later" in types) == ("bigint", "double", False)


@pytest.mark.parametrize("declared", ["decimal(10,2)", "timestamp", "time", "decimal(50,2) as base64", "money"])
def test_a_declaration_must_name_the_encoding(declared):
    with pytest.raises(ConfigError, match="does not say how its values are encoded"):
        Format(columns={"c": declared})


def public_records(*names):
    texts = [(PUBLIC / name).read_text() for name in names]
    return [{"topic": "t", "partition": 0, "offset": at, "value": text} for at, text in enumerate(texts)]


@public
def test_the_types_of_a_real_mysql_table_decode(spark):
    def snapshot(name):
        event = json.loads((PUBLIC / "flink-cdc" / name).read_text())["expected_snapshot"]
        return [{"topic": "t", "partition": 0, "offset": 0, "value": json.dumps(event)}]

    times = ["date_c", "datetime3_c", "datetime6_c", "timestamp_c"]
    options = Format(keys="id", order_by="offset")
    _, (row,) = decode(spark, snapshot("debezium-data-schema-include.json"), options, text=times)
    assert (row.decimal_c, row.numeric_c, row.time_c) == (Decimal("123.4567"), 346, "18:00:22.000000")
    assert [row[name] for name in times] == [
        "2020-07-17",
        *(f"2020-07-17 18:00:22{end}" for end in (".123", ".123456", "")),
    ]
    for name, encoding in (("exclude", "base64"), ("exclude-with-numeric-decimal", "number")):
        columns = {"id": f"decimal(20,0) as {encoding}", "decimal_c": f"decimal(8,4) as {encoding}"}
        columns |= {f"big_un{end}_c": columns["id"] for end in ("", "_z")}
        options = Format(keys="id", order_by="offset", columns=columns, undeclared="literal")
        _, (row,) = decode(spark, snapshot(f"debezium-data-schema-{name}.json"), options)
        assert (row.id, row.big_un_c, row.decimal_c, row._ice_problem) == (1, 2**64 - 1, Decimal("123.4567"), None)


@public
def test_events_of_older_releases_decode_indented_and_unwrapped(spark):
    folder = "debezium-server-iceberg/"
    names = ("serde-with-schema.json", "serde-unnested-delete-val-withschema.json", "serde-with-array2.json")
    _, rows = decode(spark, public_records(*(folder + name for name in names)), Format(keys="id"))
    assert [(row._ice_op, row.id, row.last_name, row._ice_position[:3]) for row in rows] == [
        ("c", 1004, "Kretchmar", (3, 154, 0)),
        ("d", 1004, None, (3, 632, 0)),
    ]
    _, (row,) = decode(spark, public_records(folder + "unwrap-with-schema.json"), Format(keys="id"))
    assert (row.order_date, row._ice_position.log, row._ice_problem) == (dt.date(2016, 2, 19), 33832960, None)
    records = public_records(folder + "serde-with-schema_geom.json", folder + "serde-with-array.json")
    _, rows = decode(spark, records, Format(keys="id", order_by="offset"))
    assert (rows[0].g.srid, rows[1].pay_by_quarter) == (123, [10000, 10001, 10002, 10003])
