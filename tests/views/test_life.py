"""A view from its first run to its drop, while its sources and its definition change."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from spark_ice.maintenance import Upkeep
from spark_ice.records import keys
from spark_ice.views.costs import Timings
from spark_ice.views.view import View
from tests.support import (
    bag,
    counting_jobs,
    data_files,
    expire,
    hidden,
    ids,
    metadata,
    metadata_file,
    rollback,
    settings,
    values,
)


def names(lake, ns):
    return sorted(table.name.rpartition(".")[2].partition("_")[0] for table in lake.tables(ns))


@pytest.mark.core
def test_a_view_follows_both_sides_and_takes_its_state_with_it(lake, spark, ns, orders, customers, sales, equals):
    name = f"{ns}.sales"
    assert lake.materialize(name, sales).mode == "full"
    assert spark.table(name).schema.simpleString() == "struct<city:string,total:bigint>"
    spark.sql(f"DELETE FROM {orders.name} WHERE id = 1")
    spark.sql(f"UPDATE {customers.name} SET city = NULL WHERE id = 2")
    plan = lake.sql(f"EXPLAIN REFRESH MATERIALIZED VIEW {name}").first().plan
    assert (
        "incremental" in plan
        and min(data_files(spark, customers)).rpartition("/")[2] in plan
        and not equals(name, sales)
    )
    assert lake.refresh(ns)[name].mode == "incremental" and equals(name, sales)
    files = [metadata_file(spark, table) for table in lake.tables(ns)]
    with counting_jobs(spark) as jobs:
        assert lake.materialize(name, sales).mode == lake.refresh(name)[name].mode == "noop"
    assert jobs == [] and files == [metadata_file(spark, table) for table in lake.tables(ns)]
    assert lake.sql(f"DROP MATERIALIZED VIEW {name}").first().dropped
    assert names(lake, ns) == ["customers", "orders"] and not orders.consumers()


def test_a_changed_definition_lands_whole_or_not_at_all(lake, spark, ns, orders, sales, equals):
    name, other = f"{ns}.sales", f"SELECT id, CAST(total AS string) AS total FROM {orders.name}"
    lake.materialize(name, sales)
    with pytest.raises(ice.AuditFailed):
        lake.materialize(name, other, audits=audits.holds("id < 4"))
    assert equals(name, sales) and lake.refresh(name)[name].mode == "noop"
    assert lake.materialize(name, other, partition_by="bucket(2, id)").mode == "full" and equals(name, other)
    spark.sql(f"UPDATE {orders.name} SET total = 0 WHERE id < 3")
    assert lake.refresh(name)[name].mode == "incremental" and equals(name, other)
    assert names(lake, ns) == ["customers", "orders", "sales"]


def test_constraints_warn_fail_or_drop_rows(lake, spark, ns, orders):
    def create(name, action):
        check = f"(CONSTRAINT small EXPECT (total < 40) {action})"
        return lake.sql(f"CREATE MATERIALIZED VIEW {ns}.{name} {check} AS SELECT id, total FROM {orders.name};")

    with pytest.raises(ice.AuditFailed):
        create("strict", "ON VIOLATION FAIL UPDATE")
    assert names(lake, ns) == ["orders"]
    create("warned", ""), create("clean", "ON VIOLATION DROP ROW")
    spark.sql(f"UPDATE {orders.name} SET total = 50 - total WHERE id IN (1, 4)")
    assert lake.sql(f"REFRESH MATERIALIZED VIEW {ns}.clean").first().mode == "incremental"
    assert [ids(lake.table(f"{ns}.{name}")) for name in ("warned", "clean", "clean_quarantine")] == [
        [1, 2, 3, 4],
        [2, 3, 4],
        [1, 4],
    ]
    with pytest.raises(ice.TableExists):
        create("clean", "")


def test_a_run_goes_upstream_first_on_one_version_and_refuses_a_cycle(lake, spark, ns, orders, monkeypatch):
    orders.replicate_to(f"{ns}.copy", keys="id")
    orders.summarize_to(f"{ns}.mean", by=[], measures={"mean": "sum(total) / count(*)"})
    lake.create_view(f"{ns}.logical", f"SELECT id FROM {ns}.copy")
    counts = f"(SELECT count(*) FROM {ns}.logical) - (SELECT count(*) FROM {orders.name})"
    lake.materialize(f"{ns}.top", f"SELECT mean, {counts} AS apart FROM {ns}.mean")
    spark.sql(f"INSERT INTO {orders.name} VALUES (5, 1, 50)")
    refresh = View.refresh
    monkeypatch.setattr(
        View, "refresh", lambda v: (spark.sql(f"INSERT INTO {orders.name} VALUES (0, 0, 0)"), refresh(v))[1]
    )
    run = lake.refresh(f"{ns}.top")
    assert run.ok and [one.mode for one in run.tables] == ["incremental"] * 3 and run.tables[-1] is run[f"{ns}.top"]
    assert bag(spark.table(f"{ns}.top")) == bag([(30.0, 0)])
    spark.sql(f"DELETE FROM {orders.name} WHERE id = 0")
    with pytest.raises(ice.UsageError, match="derived from itself"):
        lake.materialize(f"{ns}.mean", f"SELECT mean FROM {ns}.top")


@pytest.mark.heavy
def test_a_failure_stops_only_what_reads_it(lake, spark, ns, orders):
    lake.materialize(f"{ns}.a", f"SELECT id, total FROM {orders.name}", audits=audits.in_range("total", min=0))
    lake.materialize(f"{ns}.b", f"SELECT id FROM {ns}.a")
    lake.materialize(f"{ns}.c", f"SELECT id FROM {orders.name}")
    spark.sql(f"INSERT INTO {orders.name} VALUES (5, 1, -1)")
    run = lake.refresh(ns)
    assert not run.ok and [run[name].mode for name in "abc"] == ["failed", "skipped", "incremental"]
    assert [len(ids(lake.table(f"{ns}.{name}"))) for name in "abc"] == [4, 4, 5]


@pytest.mark.heavy
def test_a_source_that_cannot_be_refreshed_is_not_mixed_with_a_later_version(lake, spark, ns, orders):
    orders.replicate_to(f"{ns}.copy", keys="id", audits=audits.holds(F.col("id") > 0))
    query = f"SELECT id FROM {orders.name} EXCEPT SELECT id FROM {ns}.copy"
    lake.materialize(f"{ns}.missing", query)
    spark.sql(f"INSERT INTO {orders.name} VALUES (5, 1, 50)")
    with pytest.raises(ice.UsageError, match="mix two versions"):
        lake.materialize(f"{ns}.missing", query)
    assert lake.refresh(f"{ns}.copy")[f"{ns}.copy"].mode == "failed" and ids(lake.table(f"{ns}.missing")) == []


@pytest.mark.heavy
def test_it_stays_right_through_evolution_rollback_expiry_and_outside_writes(lake, spark, ns, orders, sales, equals):
    view, first = lake.table(f"{ns}.sales"), orders.snapshot_id
    lake.materialize(view.name, sales)
    built = view.snapshot_id
    for change, mode in (
        (lambda: orders.evolve(add={"note": "string"}), "incremental"),
        (lambda: rollback(spark, orders, first), "incremental"),
        (lambda: rollback(spark, view, built), "incremental"),
        (lambda: [expire(spark, table) for table in lake.tables(ns)], "incremental"),
        (lambda: spark.sql(f"DELETE FROM {view.name} WHERE city = 'Lima'"), "full"),
        (lambda: next(table for table in lake.tables(ns) if "_ice_state" in table.name).drop(), "full"),
        (lambda: orders.evolve(rename={"total": "id", "id": "total"}), "full"),
    ):
        change()
        orders.append(values(spark, "(9, 2, 5)", "id, customer, total"))
        result = lake.refresh(view.name)[view.name]
        assert (result.mode, equals(view.name, sales)) == (mode, True), result.reason


@pytest.mark.heavy
def test_a_kill_after_a_state_table_and_two_racing_copies_count_each_row_once(lake, spark, ns, orders, sales, equals):
    name, both = f"{ns}.sales", threading.Barrier(2)

    def copy(number):
        for round_number in range(3):
            both.wait(120)
            orders.append(values(spark, f"({round_number}, {number}, 1)", "id, customer, total"))
            lake.materialize(name, sales)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(copy, (1, 2)))
    assert equals(name, sales)
    spark.sql(f"DELETE FROM {orders.name} WHERE id = 2")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(View, "_publish", lambda *_: 1 / 0)
        lake.refresh(name)
    assert not equals(name, sales) and lake.refresh(name)[name].mode == "incremental" and equals(name, sales)


@pytest.mark.heavy
def test_a_refresh_has_the_settings_and_the_namespace_of_the_definition(lake, spark, ns):
    events = lake.create_table(f"{ns}.events", values(spark, "(TIMESTAMP'2026-01-01 23:00:00Z')", "at"))
    with settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo", "spark.sql.ansi.enabled": "false"}):
        spark.sql(f"USE {ns}")
        try:
            lake.materialize("days", "SELECT day(at) AS day, int(string(at)) AS wrong FROM events")
        finally:
            spark.sql("USE local")
    spark.sql(f"INSERT INTO {events.name} VALUES (TIMESTAMP'2026-01-05 23:00:00Z')")
    assert lake.refresh(ns)["days"].mode == "incremental"
    assert bag(spark.table(f"{ns}.days")) == bag([(2, None), (6, None)])


def test_a_change_reads_only_the_files_that_its_keys_lie_in(lake, spark, ns, customers, equals, monkeypatch):
    monkeypatch.setattr("spark_ice.views.evaluation.NARROW_FROM", 0)
    rows = spark.range(3000).selectExpr("int(id) AS customer", "int(id / 1000) AS p")
    visits = lake.create_table(f"{ns}.visits", rows, partition_by="p")
    query = f"SELECT city, p FROM {customers.name} JOIN {visits.name} ON id = customer"
    lake.materialize(f"{ns}.view", query)
    spark.sql(f"INSERT INTO {customers.name} VALUES (5, 'Bonn'), (2995, 'Pune')")
    with hidden(path for path in data_files(spark, visits) if "p=1" in path):
        assert lake.materialize(f"{ns}.view", query).mode == "incremental"
    assert equals(f"{ns}.view", query)


@pytest.mark.heavy
def test_a_large_state_table_is_sorted_and_keeps_itself_compact(lake, spark, ns, equals, monkeypatch):
    monkeypatch.setattr("spark_ice.views.states._UPKEEP", Upkeep(every_commits=7, keep_snapshots=2))
    events = lake.create_table(f"{ns}.events", spark.range(300_000).selectExpr("id * 7 % 150000 AS k", "1 AS v"))
    name, query = f"{ns}.busy", f"SELECT k, sum(v) AS n FROM {events.name} GROUP BY k HAVING sum(v) > 2"
    lake.materialize(name, query)
    state = next(table for table in lake.tables(ns) if "_ice_state" in table.name)
    step = "c0 - lag(c0) OVER (PARTITION BY _file ORDER BY _pos)"
    assert spark.sql(f"SELECT min(step) FROM (SELECT {step} AS step FROM {state.name})").first()[0] > 0
    for key in range(6):
        spark.sql(f"INSERT INTO {events.name} VALUES ({key}, 1), (149999, -1)")
        assert lake.refresh(name)[name].mode == "incremental"
    assert "replace" in [commit.operation for commit in state.history()] and len(data_files(spark, state)) < 6
    spark.sql(f"DELETE FROM {events.name} WHERE v < 0 OR k = 3")
    assert lake.refresh(name)[name].mode == "incremental" and equals(name, query) and spark.table(name).count() == 5


def test_auto_goes_from_one_way_to_the_other_and_times_only_what_it_planned(lake, spark, ns, orders, equals):
    view, query = lake.table(f"{ns}.sums"), f"SELECT customer, sum(total) AS total FROM {orders.name} GROUP BY 1"
    lake.materialize(view.name, query)
    seen = []
    for guess in (1000, 0, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("spark_ice.views.costs.SMALL_TABLE_ROWS", 0)
            patch.setattr(Timings, "catch_up", lambda *_, seconds=guess: seconds)
            spark.sql(f"UPDATE {orders.name} SET total = total + 1 WHERE id < 3")
            mode = lake.refresh(view.name)[view.name].mode
        assert equals(view.name, query)
        timings = Timings.find(metadata(spark, view)["properties"], keys.TIMINGS)
        seen.append((mode, timings.catch_up_seconds is not None))
    assert seen == [("full", False), ("incremental", False), ("incremental", True)]
