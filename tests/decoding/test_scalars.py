"""Text becomes exactly the value that it spells, or is refused, under any session settings."""

import datetime as dt
import random
from decimal import Decimal

import pytest
from pyspark.sql import types as T

from spark_ice.decoding import scalars
from spark_ice.decoding.causes import cause
from spark_ice.decoding.scalars import ColumnOptions
from spark_ice.loading import LoadOptions

BERLIN = {"time_zone": "Europe/Berlin"}
MONEY = T.DecimalType(6, 2)


class Refused(str):
    """A part of the reason."""


def utc(*parts):
    return (dt.datetime(*parts, tzinfo=dt.timezone.utc) - dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)) // (
        dt.timedelta(microseconds=1)
    )


CASES = [
    (T.IntegerType(), {}, {
        "-12": -12, "12.0": 12, "1.2e3": 1200, "+5": 5, "12.5": Refused("--round c"), "007": Refused("leading zeros"),
        "2147483648": Refused("too large"), "1.000": Refused("--thousands ."), "1,000": Refused("--thousands ,"),
        "NA": Refused("--null NA"), "1d": Refused("not a plain"), "１２": Refused("not a plain"),
        "1\n": Refused("not a plain"),
    }),
    (T.LongType(), {}, {"9223372036854775807": 2**63 - 1, "12345678901234567890": Refused("too large")}),
    (MONEY, {}, {
        "1.10": Decimal("1.1"), "1.5000": Decimal("1.5"), "0.005": Refused("rounded"), "10000": Refused("too large"),
        "1e-40": Refused("rounded"), "NaN": Refused("--null NaN"),
    }),
    (MONEY, {"round": "c"}, {"0.125": Decimal("0.13"), "9999.999": Refused("")}),
    (MONEY, {"thousands": "."}, {"1.234,5": Decimal("1234.5"), "1.234": 1234, "1.5": Refused("decimal mark")}),
    (MONEY, {"thousands": ","}, {"1,234.5": Decimal("1234.5"), "12,34": Refused("decimal mark")}),
    (T.DoubleType(), {}, {
        "0.30000000000000004": 0.1 + 0.2, "0.10000000000000001": 0.1, "-inf": float("-inf"), "1e+23": 1e23,
        "9007199254740992": 2.0**53, "9007199254740993": Refused("rounded"), "1e999": Refused("too large"),
        "1e-999": Refused("rounded"), "1234567890123456.7": Refused("rounded"),
    }),
    (T.FloatType(), {}, {"0.5": 0.5, "16777217": Refused("rounded"), "1e39": Refused("too large")}),
    (T.BooleanType(), {}, {"TRUE": True, "no": False, "2": Refused("no boolean")}),
    (T.DateType(), {}, {
        "2024-02-29": dt.date(2024, 2, 29), "2024-01-02 00:00:00": dt.date(2024, 1, 2),
        "2024": Refused("--date-format"), "2024/01/02": Refused("--date-format 'yyyy/MM/dd'"),
        "2023-02-29": Refused("not a real"), "2024-01-02 10:00": Refused("time of day"),
        "01/02/2024": Refused("--date-format dd/MM/yyyy or --date-format MM/dd/yyyy"),
    }),
    (T.DateType(), {"date_format": "d MMM yyyy"}, {"1 FEB 2024": dt.date(2024, 2, 1), "31 Feb 2024": Refused("real")}),
    (T.DateType(), {"date_format": "yyyyMMdd"}, {"20240201": dt.date(2024, 2, 1), "2024111": Refused("not written")}),
    (T.TimestampType(), {}, {
        "2024-01-02T03:04:05.123456000Z": utc(2024, 1, 2, 3, 4, 5, 123456), "2024-01-02 05:30+0530": utc(2024, 1, 2),
        "2024-01-02 01:00:00+01": utc(2024, 1, 2), "2024-01-02 03:04:05": Refused("--time-zone"),
        "2024-01-02T03:04:05.1234567Z": Refused("--round c"), "2016-12-31T23:59:60Z": Refused("not a real"),
    }),
    (T.TimestampType(), BERLIN, {
        "2024-07-01 12:00": utc(2024, 7, 1, 10), "2024-01-02": utc(2024, 1, 1, 23),
        "2024-03-31 02:30": Refused("clock change"), "2024-10-27 02:30": Refused("clock change"),
        "2024-10-27 03:00": utc(2024, 10, 27, 2),
    }),
    (T.TimestampType(), {**BERLIN, "timestamp_format": "M/d/yyyy h:mm a"}, {
        "1/2/2024 12:05 AM": utc(2024, 1, 1, 23, 5), "1/2/2024 12:05 pm": utc(2024, 1, 2, 11, 5),
    }),
    (T.TimestampNTZType(), {}, {
        "2024-03-10 02:30:00": dt.datetime.fromisoformat("2024-03-10 02:30"), "2024-01-02T03:04:05Z": Refused("a zone"),
    }),
]  # fmt: skip


def parsed(session, cases):
    """Each case's texts as parsed, in one query."""
    columns = []
    for kind, options, texts in cases:
        sql = scalars.parse("v", kind, ColumnOptions(LoadOptions(**options), rounds="round" in options))
        sql = f"unix_micros({sql})" if isinstance(kind, T.TimestampType) else sql
        columns.append(f"transform({scalars.literal(list(texts))}, v -> {sql})")
    return session.range(1).selectExpr(*columns).collect()[0]


@pytest.mark.core
@pytest.mark.parametrize("ansi", ["true", "false"])
def test_values_are_exact_or_refused_with_a_reason(spark, ansi):
    session = spark.newSession()
    session.conf.set("spark.sql.ansi.enabled", ansi)
    session.conf.set("spark.sql.session.timeZone", "America/New_York")
    for (kind, options, expected), values in zip(CASES, parsed(session, CASES), strict=True):
        for (text, wanted), value in zip(expected.items(), values, strict=True):
            if isinstance(wanted, Refused):
                assert value is None, text
                assert wanted in cause(text, "c", kind, LoadOptions(**options)), text
            else:
                assert value == wanted, text


def test_the_short_cut_takes_only_what_the_full_check_takes(spark):
    tests = []
    for kind, options, texts in CASES:
        rules = ColumnOptions(LoadOptions(**options))
        if plain := scalars.canonical("v", kind, rules):
            same = f"try_cast(v AS {kind.simpleString()}) = {scalars.parse('v', kind, rules)}"
            tests.append(f"transform(filter({scalars.literal(list(texts))}, v -> {plain}), v -> {same})")
    found = spark.range(1).selectExpr(f"concat({', '.join(tests)})").collect()[0][0]
    assert len(found) > 4 and all(found)


def test_decimals_agree_with_python(spark):
    rng = random.Random(5)
    texts = [
        f"{rng.choice(['', '-'])}{rng.randrange(10 ** rng.randrange(6))}.{rng.randrange(1000):03}"
        f"{rng.choice(['', '0', 'e1', 'E-1', 'e+2'])}"
        for _ in range(1000)
    ]
    fits = [
        Decimal(text) if Decimal(text) % Decimal("0.01") == 0 and abs(Decimal(text)) < 10**4 else None for text in texts
    ]
    assert 100 < fits.count(None) < 900
    assert parsed(spark, [(MONEY, {}, texts)])[0] == fits


def test_doubles_that_python_printed_come_back(spark):
    rng = random.Random(6)
    values = [rng.random() * 10 ** rng.choice([-30, -5, 0, 3, 10, 40]) for _ in range(1000)]
    assert parsed(spark, [(T.DoubleType(), {}, [repr(value) for value in values])])[0] == values
