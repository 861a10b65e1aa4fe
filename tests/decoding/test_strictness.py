"""What the levels of strictness agree and differ on."""

from decimal import Decimal

from pyspark.sql import types as T

from spark_ice.decoding import json_records, json_text, scalars
from spark_ice.names import literal

LEVELS = ("exact", "lenient", "wire")


def each(spark, texts, *expressions):
    """For each text, the value of each expression of `v`."""
    columns = spark.range(1).selectExpr(*(f"transform({literal(list(texts))}, v -> {sql})" for sql in expressions))
    return dict(zip(texts, zip(*columns.collect()[0], strict=True), strict=True))


def test_no_level_rounds_or_overflows_a_decimal(spark):
    expected = {
        "1.500": (Decimal("1.5"),) * 3,
        "15E-1": (Decimal("1.5"),) * 3,
        "1.005": (None,) * 3,
        "10000": (None,) * 3,
        "1e-40": (None,) * 3,
        "1." + "0" * 40 + "1": (None,) * 3,
    }
    assert each(spark, expected, *(scalars.fixed_point("v", T.DecimalType(6, 2), one) for one in LEVELS)) == expected


def test_each_level_trusts_spark_with_its_own_spellings_of_a_time(spark):
    expected = {
        "2024-01-02T03:04:05Z": (True, True, True),
        "2024-01-02 03:04:05Z": (True, True, False),
        "2024-01-02T03:04+02:00": (False, True, True),
        "2024-1-2": (False, True, False),
        "1700000000": (False, True, False),
        "12:30": (False, False, False),
    }
    assert each(spark, expected, *(scalars.spelled_as_time("v", T.TimestampType(), one) for one in LEVELS)) == expected


def test_a_record_is_one_object(spark):
    expected = {
        '{"a": 1.10}': (["sa"], ["a"]),
        "{'a': 1}": (None, ["a"]),
        **dict.fromkeys(
            ('{"a": 1} {}', '{"a": 1},{}', '{"a": 1},{"end":0}]', "[{}]", "null", "1", '{"a": 1', ""), (None, None)
        ),
    }
    assert each(spark, expected, *(f"map_keys({json_text.record('v', one)})" for one in LEVELS[:2])) == expected


def test_a_stream_takes_a_decimal_with_all_its_digits_or_not_at_all(spark):
    wide = T.DecimalType(38, 20)
    schema = (
        T.StructType().add("x", T.DoubleType()).add("m", wide).add("all", T.ArrayType(T.StructType().add("m", wide)))
    )
    long = "12345678901234567.12345678901234567891"
    rounded = "The value of m has too many decimal places."
    expected = {
        f'{{"m": {long}}}': Decimal(long),
        f"{{'x': -1.5e3, 'm': '{long}0'}}": Decimal(long),
        '{"m": 15E-1, "all": [{"m": 1}]}': Decimal("1.5"),
        f'{{"m": {long}1}}': rounded,
        '{"x": -INF, "m": 1.000000000000000000001}': rounded,
        '{"m": 1e-40}': rounded,
        '{"m": 1e-400}': rounded,
        '{"all": [{"m": 1e-40}]}': rounded.replace(" m ", " all.m "),
        **dict.fromkeys(('{"m": 1} {"m": 2}', '{"m": 1}{"m": 2}', '{"m": 1},{"m": 2}]'), "It is not one JSON object."),
    }
    records = f"SELECT explode({literal(list(expected))}) AS value"
    text = f"""
        SELECT value, {json_records.reason(schema, "error")}, typed.m
        FROM (SELECT value, {json_records.parsed_columns(schema)} FROM ({records}))"""
    assert {value: reason or number for value, reason, number in spark.sql(text).collect()} == expected


def test_a_number_that_a_stream_takes_as_a_string_keeps_its_spelling(spark):
    text = T.StringType()
    inner = T.StructType().add("x", T.DoubleType()).add("s", text)
    schema = T.StructType().add("s", text).add("all", T.ArrayType(inner)).add("by", T.MapType(text, text))
    expected = {}
    for value in ("12345678901234567890.123", "1.10", "1e2", "-0", "1E400", "7", '{"k":[1e-400,"1.10"]}', '"1.10"'):
        kept = value.strip('"')
        expected[f'{{"s": {value}}}'] = (kept, None, None)
        expected[f'{{"all": [null, {{"x": 1.50, "s": {value}}}]}}'] = (None, [None, (1.5, kept)], None)
        expected[f'{{"s": "a", "by": {{"k": {value}, "n": null}}}}'] = ("a", None, {"k": kept, "n": None})
    records = f"SELECT explode({literal(list(expected))}) AS value"
    query = f"""
        SELECT value, typed.s, typed.all, typed.by
        FROM (SELECT value, {json_records.parsed_columns(schema)} FROM ({records}))
        WHERE {json_records.reason(schema, "error")} IS NULL"""
    assert {row.value: row[1:] for row in spark.sql(query).collect()} == expected


def test_a_stream_takes_the_rounded_double_that_the_loader_refuses(spark):
    schema = T.StructType([T.StructField("x", T.DoubleType())])
    records = spark.range(1).selectExpr("""'{"x": 9007199254740993}' AS value""")
    text = f"""
        SELECT typed.x, {json_records.reason(schema, "error")}
        FROM (SELECT value, {json_records.parsed_columns(schema)} FROM records)"""
    records.createOrReplaceTempView("records")
    assert tuple(spark.sql(text).collect()[0]) == (2.0**53, None)
    spark.catalog.dropTempView("records")
