"""Adopting a branch takes each of its own rows once, or refuses."""

import pytest

import spark_ice as ice
from tests.support import compact, expire, forget_old_metadata, ids


def insert(table, key, branch="main"):
    table.spark.sql(f"INSERT INTO {table.name}.branch_{branch} VALUES ({key}, 'x')")


def test_mains_own_rows_do_not_come_back_through_qa(table):
    table.create_branch("qa")
    insert(table, 3)
    table.create_branch("dev")
    insert(table, 4, "dev")
    table.adopt("dev", target="qa")
    table.adopt("qa")
    assert ids(table) == [1, 2, 3, 4]
    for branch, target in (("dev", "main"), ("qa", "dev")):
        with pytest.raises(ice.UsageError, match="two routes"):
            table.adopt(branch, target=target)
    with pytest.raises(ice.UsageError, match="Main is not adopted"):
        table.adopt("main", target="dev")
    table.drop_branch("qa")
    assert [ref.name for ref in table.refs()] == ["dev", "main"]


def test_after_expiry_the_start_is_proved_or_asked_for(spark, table):
    fork = table.snapshot_id
    table.create_branch("in", min_snapshots=100)
    insert(table, 3, "in")
    insert(table, 4)
    insert(table, 5)
    expire(spark, table)
    table.adopt("in", target="copy")
    assert ids(table.read(ref="copy")) == [1, 2, 3, 4, 5]
    forget_old_metadata(spark, table)
    with pytest.raises(ice.SnapshotNotFound, match="since="):
        table.adopt("in")
    assert [table.adopt("in", since=fork).published for _ in range(2)] == [True, False]
    insert(table, 6, "in")
    table.adopt("in", since=fork)
    assert ids(table) == [1, 2, 3, 4, 5, 6]


def test_a_branch_that_another_engine_made_again_does_not_bring_mains_rows(spark, table):
    table.create_branch("in")
    insert(table, 3, "in")
    table.adopt("in")
    insert(table, 4)
    spark.sql(f"ALTER TABLE {table.name} REPLACE BRANCH `in`")
    insert(table, 5, "in")
    compact(spark, table)
    expire(spark, table)
    with pytest.raises(ice.SnapshotNotFound, match="expired"):
        table.adopt("in")
    assert ids(table) == [1, 2, 3, 4]
