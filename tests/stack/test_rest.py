"""A REST catalog checks only the refs that a commit sets, and can commit several tables at once.

Each race here is exact: the other writer gets in after the commit was planned, and before it is sent.
"""

from __future__ import annotations

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.loaded import LoadedTable
from tests.support import bag, ids, rollback

pytestmark = [pytest.mark.stack, pytest.mark.parametrize("catalog", ["rest"])]
UNIQUE = [audits.unique("id")]


@pytest.fixture
def orders(lake, ns):
    return lake.create_table(f"{ns}.orders", lake.spark.sql("SELECT 1L AS id"))


@pytest.fixture
def items(lake, ns):
    return lake.create_table(f"{ns}.items", lake.spark.sql("SELECT 1L AS id"))


@pytest.fixture
def overtake(monkeypatch):
    """`overtake(table, action)` runs the action once, just before a publish to that table's main is sent."""
    waiting, edited = {}, LoadedTable.edited

    def intrude(loaded, edit):
        if "main" in edit.refs and (action := waiting.pop(str(loaded.name), None)):
            action()
        return edited(loaded, edit)

    monkeypatch.setattr(LoadedTable, "edited", intrude)
    yield lambda table, action: waiting.update({str(table.name): action})
    assert not waiting, "the race never happened"


def publish(table, key, **options):
    with table.wap(**options) as stage:
        stage.sql(f"INSERT INTO {{table}} VALUES ({key})")
    return stage.result


def publish_both(lake, orders, items, item):
    with lake.wap({orders.name: UNIQUE, items.name: UNIQUE}, token="monday") as stages:
        stages[orders.name].sql("INSERT INTO {table} VALUES (2)")
        stages[items.name].sql(f"INSERT INTO {{table}} VALUES ({item})")
    return stages.result


def commits(spark, table):
    return spark.table(f"{table.name}.history").count()


def test_a_stage_that_is_discarded_at_the_last_moment_stays_unpublished(orders, overtake):
    overtake(orders, lambda: orders.stage("nightly").discard())
    with pytest.raises(ice.PublishConflict, match="is gone"):
        publish(orders, 2, name="nightly")
    assert ids(orders) == [1]


def test_a_write_to_the_branch_at_the_last_moment_is_neither_published_nor_lost(spark, orders, overtake):
    with pytest.raises(ice.PublishConflict, match="written to after its audit"), orders.wap(audits=UNIQUE) as stage:
        stage.sql("INSERT INTO {table} VALUES (2)")
        overtake(orders, lambda: spark.sql(f"INSERT INTO {orders.name}.branch_{stage.branch} VALUES (1)"))
    assert ids(orders) == [1]
    assert ids(orders.read(ref=stage.branch)) == [1, 1, 2]


def test_publishes_to_two_branches_keep_each_others_receipts(orders, overtake):
    overtake(orders, lambda: publish(orders, 3, token="for qa", target="qa"))
    assert publish(orders, 2, token="for main").published

    assert (ids(orders), ids(orders.read(ref="qa"))) == ([1, 2], [1, 3])
    assert orders.published("for main") and orders.published("for qa", target="qa")
    assert orders.stages() == []


def test_a_publish_that_was_rolled_back_meanwhile_leaves_main_where_it_was_and_is_still_noticed(
    spark, orders, overtake
):
    head = orders.snapshot_id
    overtake(orders, lambda: (publish(orders, 3, token="undone"), rollback(spark, orders, head)))
    assert publish(orders, 2, token="kept").published

    assert ids(orders) == [1, 2]
    assert (orders.published("kept"), orders.published("undone")) == (True, False)
    assert orders.verify(depth="rows", all_snapshots=True).ok


def test_two_tables_publish_in_one_transaction_past_a_harmless_commit(lake, spark, orders, items, overtake):
    overtake(items, lambda: spark.sql(f"INSERT INTO {items.name} VALUES (7)"))
    result = publish_both(lake, orders, items, item=2)

    assert (result.published, result.atomic) == (True, True)
    assert (ids(orders), ids(items)) == ([1, 2], [1, 2, 7])
    assert (commits(spark, orders), commits(spark, items)) == (2, 3)
    for table in (orders, items):
        assert bag(spark.table(f"{table.name}.refs").select("name")) == bag([("main",)])
        assert table.verify(depth="rows", all_snapshots=True).ok
    assert not publish_both(lake, orders, items, item=3).published


def test_neither_table_publishes_when_one_fails_its_audit_or_moves_into_a_conflict(
    lake, spark, orders, items, overtake
):
    with pytest.raises(ice.AuditFailed, match="items"):
        publish_both(lake, orders, items, item=1)
    assert (ids(orders), ids(items)) == ([1], [1])

    # Both audits pass, so only the transaction holds back the first table.
    overtake(items, lambda: spark.sql(f"INSERT INTO {items.name} VALUES (2)"))
    with pytest.raises(ice.AuditFailed, match="items"):
        publish_both(lake, orders, items, item=2)
    assert (ids(orders), ids(items)) == ([1], [1, 2])
    assert (commits(spark, orders), orders.stages()) == (1, [])

    assert publish_both(lake, orders, items, item=3).atomic
    assert (ids(orders), ids(items)) == ([1, 2], [1, 2, 3])
