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
from tests.cdc.records import PUBLIC, UNCHANGED, Topic, as_kafka, captured, decimal, field, unscaled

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
    "endless milli": (
        ("int64", TIME + "Timestamp"),
        "timestamp_ntz",
        [(9223372036825200, "9999-12-31 23:59:59.999999"), (-9223372036832400, "0001-01-01 00:00:00")],
    ),
    "endless iso": (
        ("string", TIME + "IsoTimestamp"),
        "timestamp_ntz",
        [
            ("+294247-01-10T04:00:25.2Z", "9999-12-31 23:59:59.999999"),
            ("-292275055-05-16T23:00:00Z", "0001-01-01 00:00:00"),
        ],
    ),
    "iso day": (
        ("string", TIME + "IsoDate"),
        "date",
        [("2024-02-29Z", "2024-02-29"), ("-5877611-06-21Z", "9999-12-31"), ("-5877611-06-22Z", "0001-01-01")],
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


def test_infinity_is_the_same_in_every_unit(spark):
    names = ["t3", "t6", "z", "d"]
    _, rows = decode(spark, captured("postgres_infinity"), text=names)
    assert [[row[name] for name in names] for row in rows] == [
        [*["9999-12-31 23:59:59.999999"] * 3, "9999-12-31"],
        [*["0001-01-01 00:00:00"] * 3, "0001-01-01"],
    ]


def test_bits_and_unsigned_integers_are_numbers(spark):
    _, (row,) = decode(spark, captured("mysql_types"), Format(columns={"ub": "decimal(20,0) as unsigned"}))
    assert (row.ub, row.ui, row.b, row._ice_problem) == (2**64 - 1, 2**32 - 1, 0b10_0000_0001, None)
    flags = field("flags", "bytes", "io.debezium.data.Bits", parameters={"length": "64"})
    topic = Topic("t", [flags, field("big", "int64", parameters={"__debezium.source.column.type": "BIGINT UNSIGNED"})])
    numbers = [0, 258, 2**63 - 1, 2**63, 2**64 - 1]
    for number in numbers:
        bits = base64.b64encode(number.to_bytes(8, "little").rstrip(b"\0")).decode()
        topic.event("c", {"flags": bits, "big": number - 2**64 * (number >= 2**63)})
    assert [(row.flags, row.big) for row in decode(spark, topic.records)[1]] == list(zip(numbers, numbers, strict=True))


@pytest.mark.parametrize("has_schema", [True, False])
def test_a_decimal_sent_as_a_number_keeps_every_digit_or_is_refused(spark, has_schema):
    long = "12345678901234567.12345678901234567891"
    cases = {"12.5": "12.5", "1234": "1234", "-1E+3": "-1000", long: long}
    cases |= dict.fromkeys((f"{long}1", "1e-40", "1e30"))
    cases['"1234"'] = "-2658824E-20" if has_schema else "1234"
    fields = [decimal("id", 38, 20), decimal("prix €", 38, 20), field("all", "array", items=decimal("", 38, 20))]
    topic = Topic("t", fields if has_schema else None)
    for sent in cases:
        topic.event("c", {"id": 0.5, "prix €": "?", "all": ["?"]})
        topic.records[-1] |= {"key": None, "value": topic.records[-1]["value"].replace('"?"', sent)}
    declared = dict.fromkeys(["id", "prix €"], "decimal(38,20) as number") | {"all": "array<decimal(38,20) as number>"}
    _, rows = decode(spark, topic.records, Format(keys="id", columns={} if has_schema else declared))
    assert [None if row._ice_problem else (row.id, row["prix €"], row.all) for row in rows] == [
        text and (Decimal("0.5"), Decimal(text), [Decimal(text)]) for text in cases.values()
    ]


def test_a_number_keeps_its_digits_as_a_string_and_in_an_indented_record(spark):
    long = "12345678901234567.12345678901234567890"
    fields = [field("id", "string"), field("all", "array", items=field("", "string")), decimal("m", 38, 20)]
    topic = Topic("t", fields)
    for indent in (None, 1):
        topic.event("c", {"id": "?", "all": ["?", "1.5"], "m": "?"})
        for part in ("key", "value"):
            text = json.dumps(json.loads(topic.records[-1][part]), indent=indent, separators=(",", ":"))
            topic.records[-1][part] = text.replace('"?"', long)
    assert [(row.id, row.all, row.m) for row in decode(spark, topic.records)[1]] == [
        (long, [long, "1.5"], Decimal(long))
    ] * 2


def test_a_null_is_in_doubt_only_for_a_type_without_a_placeholder_and_an_update_without_the_old_row(spark):
    def array(name, physical, logical=None, **more):
        return field(name, "array", items=field("", physical, logical), **more)

    wkb = [field("wkb", "bytes")]
    doubtful = [
        *(array(physical, physical) for physical in ("double", "boolean", "int16")),
        array("times", "int64", TIME + "MicroTimestamp"),
        array("moods", "string", "io.debezium.data.Enum"),
        array("hosts", "string", parameters={"__debezium.source.column.type": "_INET"}),
        field("vector", "array", "io.debezium.data.DoubleVector", items={"type": "double"}),
        field("shape", "struct", "io.debezium.data.geometry.Geometry", fields=wkb),
    ]
    clear = [
        *(array(physical, physical) for physical in ("string", "int32", "int64", "bytes")),
        field("point", "struct", "io.debezium.data.geometry.Point", fields=wkb),
    ]
    topic = Topic("t", [field("id", "int32"), field("v", "string"), *doubtful, *clear])
    topic.event("u", {"id": 1})
    topic.event("c", {"id": 2}, headers={"__debezium.oldkey": "{}"})
    topic.event("c", {"id": 1})
    topic.event("u", {"id": 1}, before={"id": 1, "v": "all of the old row"})
    topic.event("u", {"id": 1}, source={"file": "bin.000001", "pos": 4})
    names = [schema["field"] for schema in doubtful]
    _, rows = decode(spark, topic.records, Format(toast_nulls="unchanged"))
    assert [row._ice_unchanged for row in rows] == [names, names, [], [], []]
    _, rows = decode(spark, topic.records, Format(toast_nulls="null"))
    assert not any(row._ice_unchanged or row._ice_problem for row in rows)


def test_a_placeholder_may_be_given_in_hex(spark):
    topic = Topic("t", [field("id", "int32"), field("raw", "bytes"), field("all", "array", items={"type": "int32"})])
    topic.event("u", {"id": 1, "raw": base64.b64encode(b"\xfe\x01").decode(), "all": [-2, 1]})
    assert decode(spark, topic.records, Format(placeholder="hex:fe01"))[1][0]._ice_unchanged == ["raw", "all"]
    with pytest.raises(ConfigError, match="after hex:"):
        Format(placeholder="hex:f")


def test_an_unwrapped_row_may_have_columns_named_as_an_envelope_s(spark):
    row = {"id": 1, "op": "edit", "after": '{"id": 2}'}
    topics = Topic("t", [field("id", "int32"), field("op", "string"), field("after", "string")]), Topic("t")
    topics[0].raw(1, json.dumps({"schema": {"type": "struct", "fields": topics[0].fields}, "payload": row}))
    topics[1].raw(1, json.dumps(row))
    topics[1].raw(None, json.dumps({**row, "__op": "c"}))
    options = Format(order_by="offset", columns={"id": "int"}, undeclared="literal")
    _, rows = decode(spark, topics[0].records + topics[1].records, options)
    assert [(one.id, one.op, one.after, one._ice_problem) for one in rows] == [(*row.values(), None)] * 3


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
