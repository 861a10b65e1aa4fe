"""Creating, refreshing and dropping reflections while their source changes in every way."""

import datetime as dt

import pytest

import spark_ice as ice
from spark_ice.errors import UnknownOption
from spark_ice.maintenance import Upkeep
from spark_ice.names import literal
from spark_ice.reflections import MalformedStatement, Reflections, run_sql
from tests.reflections.sales import answers, assert_rewritten, compare, create
from tests.support import compact, expire, settings


@pytest.fixture
def orders(lake, ns):
    """Four regions of 25 rows, a partition each."""
    table = f"{ns}.orders"
    rows = "SELECT id, concat('r', id % 4) AS region, CAST(id AS INT) AS total FROM range(0, 100, 1, 1)"
    lake.spark.sql(f"CREATE TABLE {table} USING iceberg PARTITIONED BY (region) AS {rows}")
    return table


def by_region(table, measures="count(*), sum(total)"):
    return f"SELECT region, {measures} FROM {table} GROUP BY region"


def refreshed(lake, table):
    [result] = lake.table(table).reflections.refresh()
    return result


def test_a_reflection_is_made_found_by_another_lake_and_dropped(lake, spark, ns):
    table = f"{ns}.shipments"
    columns = (
        "id AS shipment_id, id % 3 AS shipper_id, 'Oslo' AS city, id / 2 AS cost, timestamp_seconds(id * 9000) AS at"
    )
    spark.sql(f"CREATE TABLE {table} USING iceberg AS SELECT {columns} FROM range(0, 30, 1, 1)")
    made = create(
        lake,
        table,
        "Shipments_Agg",
        """DIMENSIONS (shipper_id, city, at BY DAY) MEASURES (shipment_id (COUNT), cost (SUM, AVG))
           PARTITION BY (MONTH(at)) LOCALSORT BY (shipper_id, city)""",
    )
    [listed] = ice.Lake(spark).table(table).reflections.list()
    assert (listed.name, listed.status, listed.rows, listed.table) == ("Shipments_Agg", "fresh", 10, made.table)
    assert [row.dimensions for row in lake.sql(f"SHOW REFLECTIONS ON {table}").collect()] == [
        ["shipper_id", "city", "at BY DAY"]
    ]
    layout = spark.sql(f"SHOW CREATE TABLE {made.table}").first()[0]
    assert "months(at)" in layout and "shipper_id ASC NULLS FIRST, city ASC" in layout
    view = spark.table(made.view)
    assert view.columns == ["shipper_id", "city", "at", "row_count", "shipment_id_count", "cost_sum", "cost_avg"]
    measures = "count(*), count(shipment_id), sum(cost), avg(cost)"
    expected = f"SELECT shipper_id, city, date(at), {measures} FROM {table} GROUP BY ALL"
    shown, wanted = answers([view, spark.sql(expected)])
    assert shown == wanted

    assert lake.sql(f"ALTER TABLE {table} DROP REFLECTION shipments_agg").first().dropped
    assert not lake.sql(f"ALTER TABLE {table} DROP REFLECTION IF EXISTS shipments_agg").first().dropped
    assert lake.sql(f"SHOW REFLECTIONS ON {table}").count() == 0 and lake.explain(expected).reflection is None
    assert [row.tableName for row in spark.sql(f"SHOW TABLES IN {ns}").collect()] == ["shipments"] and not lake.views(
        ns
    )
    assert spark.table(f"{table}.refs").count() == 1 and not lake.table(table).consumers()


@pytest.mark.heavy
def test_only_the_touched_groups_are_reread(lake, spark, orders):
    measures = {"total": ["min", "max", "approx_count_distinct"], "twice": "sum(2 * total)"}
    lake.table(orders).reflections.create("r", dimensions="region", measures=measures)
    query = by_region(orders, "min(total), max(total), approx_count_distinct(total), sum(total * 2)")
    assert refreshed(lake, orders).mode == "noop"
    for statement, files, groups in (
        (f"INSERT INTO {orders} VALUES (100, 'r0', -1)", 1, 0),
        (f"DELETE FROM {orders} WHERE region = 'r1' AND id = 97", 2, 1),
        (f"DELETE FROM {orders} WHERE region = 'r2'", 1, 0),
    ):
        spark.sql(statement)
        result = refreshed(lake, orders)
        assert (result.mode, result.files_read, result.recomputed_groups) == ("incremental", files, groups)
        assert_rewritten(lake, [query])


def test_it_survives_compaction_expiry_rollback_and_renames(lake, spark, orders):
    made = create(lake, orders, "r", "DIMENSIONS (region) MEASURES (total (SUM, MAX))")
    query = by_region(orders, "sum(total), max(total)")
    spark.sql(f"INSERT INTO {orders} VALUES (100, 'r0', 1000)")
    for table in (lake.table(orders), lake.table(made.table)):
        compact(spark, table)
        expire(spark, table)
    assert refreshed(lake, orders).mode == "incremental"
    before = lake.table(orders).snapshot_id
    spark.sql(f"INSERT INTO {orders} VALUES (101, 'r9', 5), (102, 'r1', 5000)")
    refreshed(lake, orders)
    spark.sql(f"CALL local.system.rollback_to_snapshot('{orders}', {before})")
    assert lake.explain(query, max_staleness=dt.timedelta(days=1)).considered[0].mode == "combined"
    assert_rewritten(lake, [query])
    spark.sql(f"ALTER TABLE {orders} RENAME COLUMN total TO amount")
    spark.sql(f"ALTER TABLE {orders} RENAME COLUMN id TO total")
    assert refreshed(lake, orders).mode == "incremental"
    assert compare(lake, [query.replace("total", "amount"), query]) == [True, False]


def test_a_reflection_that_may_be_wrong_is_marked_and_never_used(lake, spark, orders):
    made = create(lake, orders, "r", "DIMENSIONS (region) MEASURES (total (SUM))")
    reflections, query = lake.table(orders).reflections, by_region(orders)

    def assert_unused(status, why):
        [listed] = reflections.list()
        assert listed.status == status and why in listed.reason
        assert (
            compare(lake, [query]) == [False]
            and lake.explain(query, max_staleness=dt.timedelta(days=1)).reflection is None
        )

    for statement, why in (
        (f"UPDATE {made.table} SET _ice_rows = 1", "written to from outside"),
        (f"ALTER TABLE {orders} ALTER COLUMN total TYPE bigint", "a column that it uses"),
        (f"DROP TABLE {made.table}", "its table was dropped"),
    ):
        spark.sql(statement)
        assert_unused("needs_refresh", why)
        assert refreshed(lake, orders).mode == "full"
    assert_rewritten(lake, [query])
    lake.table(orders).release(made.table)
    spark.sql(f"INSERT INTO {orders} VALUES (100, 'r0', 1)")
    expire(spark, lake.table(orders))
    assert_unused("needs_refresh", "has expired")
    spark.sql(f"ALTER TABLE {orders} DROP COLUMN total")
    spark.sql(f"ALTER TABLE {orders} ADD COLUMN total bigint")
    assert_unused("broken", "total that it uses was dropped")
    assert refreshed(lake, orders).mode == "broken"
    assert reflections.drop("r") and not reflections.list()


def test_stale_rows_are_served_only_on_request_and_within_the_bound(lake, spark, orders):
    create(lake, orders, "r", "MEASURES (total (MAX))")
    query = f"SELECT count(*) FROM {orders}"
    earlier = spark.sql(query)
    spark.sql(f"INSERT INTO {orders} VALUES (100, 'r0', 1)")
    bounds = [None, dt.timedelta(milliseconds=1), dt.timedelta(hours=1)]
    assert [lake.sql(query, max_staleness=bound).first()[0] for bound in bounds] == [101, 101, 100]
    assert lake.accelerate(earlier).first()[0] == 101
    [listed] = lake.table(orders).reflections.list()
    assert listed.status == "behind" and dt.timedelta() < listed.lag < bounds[2]
    spark.sql(f"DELETE FROM {orders}")
    assert_rewritten(lake, [query, f"SELECT 1, count(*) FROM {orders} GROUP BY 1"])


def test_a_new_row_that_the_definition_fails_on_does_not_fail_queries(lake, spark, orders):
    with settings(spark, {"spark.sql.ansi.enabled": "true"}):
        create(lake, orders, "r", "DIMENSIONS (region, 100 DIV (total + 1) AS share)")
        spark.sql(f"INSERT INTO {orders} VALUES (100, 'r0', -1)")
        assert lake.sql(f"SELECT count(*) FROM {orders}").first()[0] == 101
    with settings(spark, {"spark.sql.ansi.enabled": "false"}), pytest.raises(ice.QueryError, match="DIVIDE_BY_ZERO"):
        refreshed(lake, orders)  # it keeps the settings of its creation


def test_a_refresh_keeps_the_time_zone_of_the_creation(lake, spark, ns):
    table = f"{ns}.events"
    spark.sql(f"CREATE TABLE {table} (ts timestamp) USING iceberg")
    made = create(lake, table, "r", "DIMENSIONS (ts BY DAY)")
    spark.sql(f"INSERT INTO {table} VALUES (TIMESTAMP '2024-01-01 23:00:00Z')")
    with settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        assert refreshed(lake, table).mode == "incremental"
    assert spark.table(made.view).first().ts == dt.date(2024, 1, 1)


@pytest.mark.parametrize(
    ("clauses", "place", "problem"),
    [
        ("DIMENSIONS (region, regoin)", "regoin", "cannot be resolved"),
        ("DIMENSIONS (total + AS x)", "total +", "yntax"),
        ("DIMENSIONS (id) MEASURES (region (SUM))", "region", "needs a number"),
        ("DIMENSIONS (total BY DAY)", "total", "needs a timestamp"),
        ("DIMENSIONS (id + rand() AS x)", "id +", "more than the row"),
        ("DIMENSIONS (array(id) AS x)", "array", "single values"),
        ("DIMENSIONS ('region')", "'region'", "reads no column"),
        ("DIMENSIONS (mine(id) AS x)", "mine", "defined anew"),
    ],
)
def test_a_definition_that_does_not_fit_the_table_is_pointed_at(lake, spark, clauses, place, problem):
    lake.create_table("unfit.t", "id bigint, region string, total int", if_not_exists=True)
    spark.udf.register("mine", str)
    with pytest.raises(MalformedStatement, match=problem) as caught:
        create(lake, "unfit.t", "r", "\n" + clauses)
    assert (caught.value.line, caught.value.column) == (2, clauses.index(place) + 1)
    assert not lake.table("unfit.t").reflections.list()


def test_a_failed_replacement_leaves_the_old_one_and_others_tables_are_left_alone(lake, spark, orders, ns):
    spark.sql(f"CREATE TABLE {orders}__r (x int) USING iceberg")
    reflections = lake.table(orders).reflections
    first = reflections.create("r", dimensions=["region"], measures="total")
    assert first.view != f"local.{orders}__r" and spark.table(f"{orders}__r").columns == ["x"]
    with pytest.raises(ice.UsageError, match="already"):
        reflections.create("R", dimensions=["id"])
    with pytest.raises(ice.SparkIceError, match="too big"):
        reflections.create("r", dimensions={"x": "IF(id > 50, raise_error('too big'), id)"}, replace=True)
    assert reflections.list() == [first] == [reflections.create("r", dimensions=["id"], if_not_exists=True)]
    second = reflections.create("r", dimensions={"odd": "id % 2"}, replace=True)
    assert second.view == first.view and spark.table(second.view).columns == ["odd", "row_count"]
    assert len(lake.tables(ns)) == 3

    copied = lake.create_table(f"{ns}.copy", spark.table(orders).limit(1))
    definition = spark.sql(f"SHOW TBLPROPERTIES {orders} ('spark-ice.reflection.r')").first().value
    spark.sql(f"ALTER TABLE {ns}.copy SET TBLPROPERTIES ('spark-ice.reflection.r' = {literal(definition)})")
    assert (
        lake.sql(f"SELECT count(*) FROM {ns}.copy").first()[0] == 1 and copied.reflections.refresh()[0].mode == "broken"
    )
    assert copied.reflections.drop("r") and reflections.list() == [second]


def test_a_reflection_is_dropped_beside_a_consumer_with_a_space_in_its_name(lake, orders):
    table = lake.table(orders)
    table.consume("search index", lambda changes: None)
    table.reflections.create("r", dimensions="region")
    assert table.reflections.drop("r") and not table.reflections.list()
    assert [consumer.name for consumer in table.consumers()] == ["search index"]


def test_a_misspelled_option_is_refused_with_the_nearest():
    for call, nearest in (
        (lambda: Reflections(None).create("r", dimension="region"), "dimensions"),
        (lambda: run_sql(None, "SELECT 1", max_stalenes="5m"), "max_staleness"),
    ):
        with pytest.raises(UnknownOption) as caught:
            call()
        assert caught.value.nearest == nearest


def test_awkward_names(lake, spark, ns):
    table = f"{ns}.`größe-1`"
    spark.sql(f"CREATE TABLE {table} USING iceberg AS SELECT 'a' AS `the key`, 1 AS `a``b'c`, 2 AS `select`")
    lake.table(table).reflections.create(
        "größe", dimensions=["the key", "select"], measures={"a`b'c": "max"}, sort_by="the key"
    )
    assert_rewritten(lake, [f"SELECT `THE KEY`, `select`, max(`a``b'c`) FROM {table} GROUP BY 1, 2"])


@pytest.mark.heavy
def test_a_refresh_clears_away_its_own_history_and_small_files(lake, spark, orders):
    made = create(lake, orders, "r", "DIMENSIONS (id) MEASURES (total (SUM, MAX))")  # MAX makes it merge
    upkeep, files = Upkeep(every_commits=9, keep_snapshots=2), []
    for number in range(100, 108):
        spark.sql(f"INSERT INTO {orders} VALUES ({number}, 'r0', 1)")
        files.append(len(spark.table(f"{made.table}.files").select("file_path").collect()))
        assert lake.table(orders).reflections.refresh(upkeep=upkeep)[0].mode == "incremental"
    assert files[-1] >= 8 and spark.table(f"{made.table}.files").count() == 1
    assert spark.table(f"{made.table}.snapshots").count() == 2 and spark.table(f"{orders}.refs").count() == 2
    assert_rewritten(lake, [f"SELECT id, sum(total) FROM {orders} GROUP BY id"])
