"""Queries that look alike to Spark's printers, and tables that are no longer what their properties say."""

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.formulas import formula
from tests.support import bag, ids, values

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
