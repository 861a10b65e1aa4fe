"""Several processes, each with its own JVM, write to one table at once."""

from __future__ import annotations

from contextlib import closing

import pytest

from tests.stack import rival as work

pytestmark = pytest.mark.stack
on_each_catalog = pytest.mark.parametrize("catalog", ["postgres", "hive", "rest"])


@pytest.fixture(scope="module")
def rivals(profile_environment):
    with closing(work.Rivals()) as others:
        yield others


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


@on_each_catalog
def test_of_two_publishes_with_one_token_one_lands(lake, spark, rivals, name):
    ours, theirs = rivals.race(lake, work.publish, (name, "monday", 2), (name, "monday", 3))

    assert sorted([ours, theirs]) == [False, True]
    assert column(spark, name, "id") == [1, 2 if ours else 3]
    assert_sound(lake, name, commits=2)


@on_each_catalog
def test_two_publishes_with_different_tokens_both_land(lake, spark, rivals, name):
    assert rivals.race(lake, work.publish, (name, "monday", 2), (name, "tuesday", 3)) == [True, True]

    assert column(spark, name, "id") == [1, 2, 3]
    assert_sound(lake, name, commits=3)
    # Neither commit dropped the other's receipt.
    assert rivals.race(lake, work.publish, (name, "tuesday", 4), (name, "monday", 5)) == [False, False]


@on_each_catalog
def test_two_copies_of_a_summary_count_each_row_once(lake, spark, rivals, ns, name):
    tables = (name, f"{ns}.sales")

    def sales():
        return sorted(tuple(row) for row in spark.table(f"{ns}.sales").select("region", "n", "revenue").collect())

    assert sorted(rivals.race(lake, work.summarize, tables, tables)) == ["full", "noop"]
    assert sales() == [("EU", 1, 10)]

    spark.sql(f"INSERT INTO {name} VALUES (2, 'EU', 20), (3, 'US', 30)")
    assert sorted(rivals.race(lake, work.summarize, tables, tables)) == ["incremental", "noop"]
    assert sales() == [("EU", 2, 30), ("US", 1, 30)]


@pytest.mark.heavy
@on_each_catalog
def test_two_copies_of_a_view_count_each_row_once(lake, spark, rivals, ns, name):
    query = f"SELECT a.region, sum(b.total) AS n FROM {name} a JOIN {name} b USING (region) GROUP BY a.region"
    view = (f"{ns}.pairs", query)
    for rows in (2, 3, 4):
        spark.sql(f"INSERT INTO {name} VALUES ({rows}, 'EU', 10)")
        modes = rivals.race(lake, work.materialize, view, view)
        assert column(spark, f"{ns}.pairs", "n") == [10 * rows * rows]
        assert rows == 2 or "full" not in modes


@pytest.mark.heavy
def test_four_processes_that_publish_appends_to_one_table_all_get_through(lake, spark, rivals, name):
    shares = [(name, range(first, 10, 4)) for first in (2, 3, 4, 5)]
    assert rivals.race(lake, work.publish_each, *shares) == [[True, True]] * 4

    assert column(spark, name, "id") == list(range(1, 10))
    assert_sound(lake, name, commits=9)
    assert all(lake.table(name).published(f"row {key}") for key in range(2, 10))
