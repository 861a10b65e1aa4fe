import datetime as dt
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spark_ice import names
from spark_ice.common.durations import parse_duration
from spark_ice.errors import UsageError


@settings(derandomize=True, database=None)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_any_name_survives_quoting(parts):
    assert names.split(names.quote(*parts)) == names.split(names.display(*parts)) == tuple(parts)


@pytest.mark.core
def test_any_value_reaches_spark_as_itself(spark):
    given = [
        "it's",
        '"',
        "\\",
        "\\n",
        "a\nb\r\t\0",
        "${env:HOME}",
        "%_",
        "列😀",
        "-- /*",
        b"\x00'",
        -(2**63),
        1e-300,
        True,
    ]
    given += [Decimal("-0.0000000001"), dt.date(1969, 12, 31), None, ["a'"], {"k'": "v"}, float("inf")]
    assert list(spark.sql(f"SELECT {', '.join(map(names.literal, given))}").first()) == given
    instant = dt.datetime(1970, 1, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=2)))
    assert spark.sql(f"SELECT unix_micros({names.literal(instant)})").first()[0] == 0


def test_placeholders_and_semicolons_in_strings_are_left_alone():
    assert (
        names.fill("{table} '{table}\\'' `{table}` {other} -- {table}", table="T")
        == "T '{table}\\'' `{table}` {other} -- {table}"
    )
    assert names.split_statements("a ';'; /* ; */ ; b `;` -- ;\n; -- end") == ["a ';'", "b `;` -- ;"]


def test_durations_need_a_unit():
    assert [parse_duration(text).total_seconds() for text in ("500ms", "2 minutes", "1.5h", "7D")] == [
        0.5,
        120,
        5400,
        604800,
    ]
    for wrong in (5, "5", "-1h", "1 month"):
        with pytest.raises(UsageError):
            parse_duration(wrong)
