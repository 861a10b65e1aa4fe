"""Queries, names and values that look alike but are not, and tables that are no longer what their properties say."""

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.formulas import formula
from tests.support import bag, expire, forget_old_metadata, ids, java_table, values

LOW, HIGH = (", ".join(map(str, numbers)) for numbers in (range(-9, 3), range(3, 15)))


def test_expressions_that_differ_have_different_texts(lake, orders):
    def text(expression):
        plan = orders.read().selectExpr(expression)._jdf.queryExecution().optimizedPlan()
        return formula(Catalyst(lake.engine), plan.expressions().head()).text.partition("(")[0]

    shapes = [
        *(
            f"id IN ({listed})"
            for listed in (LOW, HIGH, ", ".join(map(str, range(300))) + ", 301", str(list(range(301)))[1:-1])
        ),
        *(f"to_csv(struct(id, total), map('sep', '{mark}'))" for mark in ";|"),
        *(f"array_contains(array({items}), string(id))" for items in ("'a,b'", "'a', 'b'")),
        *(f"binary(string(id)) = X'{digits}'" for digits in ("01", "02")),
        *(f"aggregate(array(id), 0, (a, b) -> {body})" for body in ("a - b", "b - a")),
    ]
    texts = list(map(text, shapes))
    assert len(set(texts)) == len(shapes) and texts == list(map(text, shapes))


def test_long_lists_and_nullif_are_kept_apart(lake, spark, ns, orders, equals):
    low, high = (f"sum(IF(id IN ({listed}), total, 0))" for listed in (LOW, HIGH))
    query = f"SELECT {low} / nullif({high}, 0) AS x FROM {orders.name}"
    lake.materialize(f"{ns}.view", query, strategy="incremental")
    assert equals(f"{ns}.view", query)


@pytest.mark.heavy
def test_sessions_merge_and_a_temporary_view_may_replace_one_that_it_reads(lake, spark, ns, orders, equals):
    timed = orders.read().withColumn("at", F.timestamp_seconds("total"))
    sessions = timed.groupBy(F.session_window("at", "15 seconds")).count()
    lake.materialize(f"{ns}.a", sessions)
    assert equals(f"{ns}.a", sessions) and sessions.count() == 1
    orders.read().createOrReplaceTempView("step")
    spark.table("step").where("total > 20").createOrReplaceTempView("step")
    lake.materialize(f"{ns}.b", "SELECT id FROM step")
    spark.catalog.dropTempView("step")
    assert lake.refresh(f"{ns}.b").ok and ids(lake.table(f"{ns}.b")) == [3, 4]


def test_a_refresh_spares_a_replaced_table_and_the_last_copy_of_a_source(lake, spark, ns, orders):
    lake.materialize(f"{ns}.view", f"SELECT id FROM {orders.name}")
    orders.replicate_to(f"{ns}.archive", keys="id")
    mine = lake.create_table(f"{ns}.view", values(spark, "(99, 'mine')"), replace=True)
    orders.drop()
    lake.create_table(orders.name, "id int")
    run = lake.refresh(ns)
    assert [(one.target, one.mode) for one in run.tables] == [(f"local.{ns}.archive", "failed")]
    with pytest.raises(ice.UsageError, match="replaced from outside"):
        lake.materialize(mine.name, "SELECT 1 AS id")
    assert bag(mine.read()) == bag([(99, "mine")]) and ids(lake.table(f"{ns}.archive")) == [1, 2, 3, 4]


@pytest.mark.heavy
def test_a_new_audit_judges_the_rows_that_the_view_has(lake, ns, orders):
    name, query, large = f"{ns}.view", f"SELECT id, total FROM {orders.name}", audits.holds("total > 25")
    lake.materialize(name, query)
    with pytest.raises(ice.AuditFailed):
        lake.materialize(name, query, audits=large)
    for full in (False, True):
        lake.materialize(name, query, audits=large, on_failure=ice.Quarantine(max_share=0.5), full=full)
        assert (ids(lake.table(name)), ids(lake.table(f"{name}_quarantine"))) == ([3, 4], [1, 2])


@pytest.mark.heavy
def test_a_table_in_a_views_place_is_spared_when_its_history_is_gone(lake, spark, ns, orders):
    kept, replaced = (lake.table(f"{ns}.{name}") for name in ("kept", "replaced"))
    for view in (kept, replaced):
        lake.materialize(view.name, f"SELECT id, total FROM {orders.name}")
    spark.sql(f"CREATE OR REPLACE TABLE {replaced.name} USING iceberg AS SELECT 7 AS id")
    for view in (kept, replaced):
        spark.sql(f"INSERT OVERWRITE {view.name} SELECT * FROM {view.name}")
        spark.sql(f"INSERT OVERWRITE {view.name} SELECT * FROM {view.name}")
        expire(spark, view)
        forget_old_metadata(spark, view)
    assert [(one.target, "no longer shows" in one.reason) for one in lake.refresh(ns).tables] == [(kept.name, True)]
    with pytest.raises(ice.UsageError, match="not a materialized view"):
        lake.sql(f"DROP MATERIALIZED VIEW {replaced.name}")
    assert ids(replaced) == [7]


@pytest.mark.heavy
def test_a_view_that_is_only_rebuilt_notices_that_a_name_is_another_columns(lake, ns, orders, equals):
    query = f"SELECT * FROM {orders.name} PIVOT (sum(total) FOR customer IN (1, 2))"
    lake.materialize(f"{ns}.wide", query)
    orders.evolve(drop=["total"])
    orders.evolve(add={"total": "int"})
    assert lake.refresh(ns)["wide"].mode == "full" and equals(f"{ns}.wide", query)


def test_nulls_that_went_before_their_column_became_required_stay_nulls(lake, spark, ns, orders, equals):
    query, first = f"SELECT customer, sum(total) AS total FROM {orders.name} GROUP BY customer", orders.snapshot_id
    lake.materialize(f"{ns}.sums", query)
    spark.sql(f"DELETE FROM {orders.name} WHERE customer IS NULL")
    java_table(spark, orders).updateSchema().allowIncompatibleChanges().requireColumn("customer").commit()
    assert lake.refresh(ns)["sums"].mode == "full" and equals(f"{ns}.sums", query)
    assert bag(orders.changes(start=first)) == bag([(4, None, 40, "DELETE")])
    orders.drop()  # the verifier would rightly object to its older snapshots


def test_a_refresh_reads_no_temporary_view_and_minds_map_order_and_negative_zero(lake, spark, ns):
    odd = lake.create_table(f"{ns}.odd", values(spark, "(map('a', 1, 'b', 2), 0D)", "m, f"))
    spark.sql(f"USE {ns}")
    try:
        lake.materialize("first", "SELECT map_keys(m)[0] AS k FROM odd")
        lake.materialize("most", "SELECT string(max(f)) AS f FROM odd")
        spark.sql(f"UPDATE {odd.name} SET m = map('b', 2, 'a', 1), f = -0D")
        spark.sql("CREATE TEMPORARY VIEW odd AS SELECT map('z', 1) AS m, 9D AS f")
        assert [one.mode for one in lake.refresh(ns).tables] == ["incremental"] * 2
        assert (spark.table("first").first().k, spark.table("most").first().f) == ("b", "-0.0")
    finally:
        spark.catalog.dropTempView("odd")
        spark.sql("USE local")


@pytest.mark.heavy
def test_a_view_that_no_merge_can_change_is_rebuilt(lake, spark, ns, orders, equals, monkeypatch):
    monkeypatch.setattr("spark_ice.derived.totals.BROADCAST_ROWS", 0)
    query = f"SELECT id, total FROM {orders.name}"
    lake.materialize(f"{ns}.view", query, properties={"write.spark.accept-any-schema": True})
    spark.sql(f"DELETE FROM {orders.name} WHERE id = 1")
    assert "accept-any-schema" in lake.refresh(ns)["view"].reason and equals(f"{ns}.view", query)


@pytest.mark.heavy
def test_too_many_bad_rows_fail_a_refresh_and_leave_no_stage(lake, spark, ns, orders):
    view = lake.table(f"{ns}.view")
    lake.materialize(view.name, f"TABLE {orders.name}", audits=audits.holds("total > 0"), on_failure="quarantine")
    spark.sql(f"INSERT INTO {orders.name} VALUES (5, 1, -1)")
    assert lake.refresh(ns)["view"].reason.endswith("The stage was discarded.") and not view.stages()
