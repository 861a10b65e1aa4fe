"""Two processes, each with its own JVM, write to one table at once."""

from __future__ import annotations

import pytest

from tests.stack import rival as work

pytestmark = [pytest.mark.stack, pytest.mark.parametrize("catalog", ["postgres", "hive", "rest"])]


@pytest.fixture
def name(spark, ns):
    spark.sql(f"CREATE TABLE {ns}.orders (id bigint, region string, total bigint) USING iceberg")
    spark.sql(f"INSERT INTO {ns}.orders VALUES (1, 'EU', 10)")
    return f"{ns}.orders"


def column(spark, table, name):
    return sorted(row[name] for row in spark.table(table).collect())


def assert_sound(lake, name, *, commits):
    assert column(lake.spark, f"{name}.history", "is_current_ancestor") == [True] * commits
    assert column(lake.spark, f"{name}.refs", "name") == ["main"]
    report = lake.table(name).verify(depth="rows")
    assert report.ok, report.findings


def test_of_two_publishes_with_one_token_one_lands(lake, spark, rival, name):
    ours, theirs = rival.race(lake, work.publish, (name, "monday", 2), (name, "monday", 3))

    assert sorted([ours, theirs]) == [False, True]
    assert column(spark, name, "id") == [1, 2 if ours else 3]
    assert_sound(lake, name, commits=2)


def test_two_publishes_with_different_tokens_both_land(lake, spark, rival, name):
    assert rival.race(lake, work.publish, (name, "monday", 2), (name, "tuesday", 3)) == (True, True)

    assert column(spark, name, "id") == [1, 2, 3]
    assert_sound(lake, name, commits=3)
    # Neither commit dropped the other's receipt.
    assert rival.race(lake, work.publish, (name, "tuesday", 4), (name, "monday", 5)) == (False, False)


def test_two_copies_of_a_summary_count_each_row_once(lake, spark, rival, ns, name):
    tables = (name, f"{ns}.sales")

    def sales():
        return sorted(tuple(row) for row in spark.table(f"{ns}.sales").select("region", "n", "revenue").collect())

    assert sorted(rival.race(lake, work.summarize, tables, tables)) == ["full", "noop"]
    assert sales() == [("EU", 1, 10)]

    spark.sql(f"INSERT INTO {name} VALUES (2, 'EU', 20), (3, 'US', 30)")
    assert sorted(rival.race(lake, work.summarize, tables, tables)) == ["incremental", "noop"]
    assert sales() == [("EU", 2, 30), ("US", 1, 30)]
