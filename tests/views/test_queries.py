"""What a query may be, and what becomes of one that can't be kept from changes."""

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice.engine.catalyst.unparsing import portable_text
from spark_ice.engine.key_sets import merged
from spark_ice.views.costs import Timings, Work
from spark_ice.views.statements import parse
from tests.support import bag, ids, values


def test_what_cannot_be_incremental_is_named(lake, spark, ns, orders):
    spark.udf.register("twice", lambda value: 2 * value, "int")
    for query, why in (
        ("SELECT id, current_date() AS day FROM {}", "the time"),
        ("SELECT id FROM {} WHERE id IN (SELECT id FROM {} WHERE rand() < 2)", "chance"),
        ("SELECT id, CAST('08:00' AS timestamp) AS opens FROM {}", "the time"),
        ("SELECT twice(id) AS id FROM {}", "twice"),
        ("SELECT id, _pos AS at FROM {}", "metadata column"),
        ("SELECT snapshot_id FROM {}.snapshots", "not an Iceberg table"),
        ("SELECT collect_list(id) AS ids FROM (SELECT * FROM {} ORDER BY total)", "ORDER BY"),
        ("SELECT id FROM {} TABLESAMPLE (50 PERCENT) REPEATABLE (1)", "TABLESAMPLE"),
    ):
        with pytest.raises(ice.UsageError, match=why):
            lake.materialize(f"{ns}.view", query.replace("{}", str(orders.name)), strategy="incremental")
    for _ in range(2):
        result = lake.materialize(f"{ns}.view", f"SELECT id FROM {orders.name} WHERE rand() < 2")
    assert result.mode == "full" and "chance" in result.reason and ids(lake.table(f"{ns}.view")) == [1, 2, 3, 4]


def test_bad_input_changes_nothing(lake, ns, orders, customers):
    for name, query, why in (
        ("view", f"SELECT id, id FROM {orders.name}", "used twice"),
        ("view", f"SELECT id, _file FROM {orders.name}", "hidden columns"),
        ("view", "SELECT INTERVAL 1 DAY AS span", "can't hold"),
        ("view", f"DELETE FROM {orders.name}", "made from a query"),
        ("customers", f"SELECT id FROM {orders.name}", "did not make it"),
    ):
        with pytest.raises(ice.UsageError, match=why):
            lake.materialize(f"{ns}.{name}", query)
    with pytest.raises(ice.UsageError, match="not a materialized view"):
        lake.sql(f"DROP MATERIALIZED VIEW {orders.name}")
    assert (len(lake.tables(ns)), ids(orders), ids(customers)) == (2, [1, 2, 3, 4], [1, 2])


@pytest.mark.core
def test_a_dataframe_is_stored_as_sql_that_gives_its_rows(lake, spark, ns, orders, customers, equals):
    rows, cities = orders.read(), customers.read().withColumnRenamed("id", "customer")
    rows.where("total > 10").createOrReplaceTempView("large")
    newest = F.row_number().over(Window.partitionBy("customer").orderBy(F.desc("id")))
    frames = [
        rows.join(cities, "customer", "full").rollup("city").agg(F.sum("total").alias("a b"), F.countDistinct("id")),
        rows.withColumn("n", newest).where("n = 1").select(F.explode(F.array("id", "total")).alias("x")).distinct(),
        rows.select("id").exceptAll(cities.select("customer")).orderBy(F.desc("id")).limit(1),
        spark.sql(f"SELECT * FROM large WHERE customer IN (SELECT id FROM {customers.name})").groupBy().count(),
    ]
    texts = [portable_text(lake.engine, frame, frame) for frame in frames]
    assert all(texts), texts
    lake.materialize(f"{ns}.view", frames[0])
    spark.catalog.dropTempView("large")
    assert [bag(spark.sql(text)) for text in texts] == [bag(frame) for frame in frames]
    spark.sql(f"INSERT INTO {customers.name} VALUES (7, 'Bonn')")
    assert lake.refresh(ns)["view"].mode == "incremental" and equals(f"{ns}.view", texts[0])
    local = rows.localCheckpoint()
    assert portable_text(lake.engine, local, local) is None


@pytest.mark.heavy
def test_odd_values_and_types_pass_through_state_tables(lake, spark, ns, equals):
    rows = "(1, 1D, map('a', 1)), (1, double('NaN'), map('b', 2)), (2, double('-0.0'), NULL), (2, 9D, map())"
    table = lake.create_table(f"{ns}.t", values(spark, rows, "id, x, m"))
    ranked = (
        f"SELECT tinyint(id) AS k, x, m, NULL AS n, rank() OVER (PARTITION BY id ORDER BY x) AS r FROM {table.name}"
    )
    query = f"SELECT k + k AS k, x, m, n FROM ({ranked}) WHERE r < 3"
    lake.materialize(f"{ns}.view", query)
    lake.materialize(f"{ns}.large", f"SELECT id FROM {table.name} WHERE x > 100")
    assert ids(lake.table(f"{ns}.large")) == [1]
    spark.sql(f"INSERT INTO {table.name} VALUES (1, 0D, map('c', 3)), (2, 0D, NULL)")
    assert lake.refresh(ns)["view"].mode == "incremental" and equals(f"{ns}.view", query)


def test_a_statement_is_read_with_its_clauses():
    found = parse(
        "-- sales\ncreate or replace materialized view a.`b c` partitioned by (days(at), k) sorted by (k desc)"
        " tblproperties ('x' = 'y') strategy full as select 'as' as k;"
    )
    assert (found.name, found.replace, found.query) == ("`a`.`b c`", True, "select 'as' as k")
    layout = {"partition_by": ["days(at)", "k"], "sort_by": ["k desc"]}
    assert found.options == {**layout, "properties": {"x": "y"}, "strategy": "full"}
    assert parse("SELECT 'CREATE MATERIALIZED VIEW' AS materialized") is None
    with pytest.raises(ice.UsageError, match="FAIL UPDATE or DROP ROW"):
        parse("CREATE MATERIALIZED VIEW v (CONSTRAINT c EXPECT (true) ON VIOLATION SHRUG) AS SELECT 1")


def test_ranges_are_joined_but_for_their_widest_gaps():
    assert merged([("90", "99"), ("-5", "1"), ("3", "4"), ("40", "41")], 3) == [("-5", "4"), ("40", "41"), ("90", "99")]


def test_past_runs_overrule_the_guess():
    work = Work(rows=60_000_000, changed_rows=10_000, changed_scans=2, parts=2)
    guess, slow = Timings(), Timings().after_rebuild(work, 5).after_catch_up(work, 9)
    assert guess.catch_up(work) < guess.rebuild(work) and slow.catch_up(work) > slow.rebuild(work)
    most = Work(60_000_000, 50_000_000, 2, 2)
    assert guess.catch_up(most) > guess.rebuild(most)
    for _ in range(25):
        slow = slow.after_rebuild(work, 5)
    assert slow.catch_up(work) < slow.rebuild(work)
