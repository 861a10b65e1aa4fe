"""How a source knows its consumers, and how far behind it finds them."""

import datetime as dt
import hashlib
import json

import pytest

import spark_ice as ice
from tests.support import java_table, pins, rollback, values


@pytest.fixture
def source(lake, spark, ns):
    return lake.create_table(f"{ns}.source", values(spark, "(1, 'a')"))


def test_what_was_taken_back_counts_as_unseen_from_then_on(spark, source):
    def behind_since(began):
        (consumer,) = source.consumers()
        assert dt.timedelta() < consumer.lag <= dt.datetime.now(dt.timezone.utc) - began + dt.timedelta(milliseconds=1)
        return consumer.commits_behind

    first = source.snapshot_id
    source.append(values(spark, "(2, 'b')"), token="bad")
    source.consume("c", lambda changes: None)
    began = dt.datetime.now(dt.timezone.utc)
    source.undo("bad")
    assert behind_since(began) == 1
    spark.sql(f"INSERT INTO {source.name} VALUES (3, 'c')")
    source.consume("c", lambda changes: None)
    assert source.consumers()[0].lag == dt.timedelta()
    began, taken_back = dt.datetime.now(dt.timezone.utc), len(source.history()) - 1
    rollback(spark, source, first)
    spark.sql(f"INSERT INTO {source.name} VALUES (4, 'd')")
    assert behind_since(began) == taken_back + 1


def test_a_target_is_one_consumer_under_any_name(lake, spark, ns, source, tmp_path):
    other = spark.newSession()
    for alias in ("one", "two"):
        other.conf.set(f"spark.sql.catalog.{alias}", "org.apache.iceberg.spark.SparkCatalog")
        other.conf.set(f"spark.sql.catalog.{alias}.type", "hadoop")
        other.conf.set(f"spark.sql.catalog.{alias}.warehouse", str(tmp_path))
    aliased = ice.Lake(other)
    for alias in ("one", "two"):
        source.update({"v": f"'{alias}'"})
        aliased.table(source.name).replicate_to(f"{alias}.db.copy", keys="id")
    assert [consumer.name for consumer in source.consumers()] == ["two.db.copy"]
    assert pins(source) == [source.snapshot_id]
    aliased.table("two.db.copy").drop(purge=True)
    aliased.table(source.name).replicate_to("two.db.copy", keys="id")
    assert len(source.consumers()) == len(pins(source)) == 1
    aliased.table(source.name).release("one.db.copy")
    assert source.consumers() == pins(source) == []


def test_records_that_were_keyed_by_name_are_taken_over(spark, ns, source):
    source.replicate_to(f"{ns}.copy", keys="id", pin=False)
    java, head = java_table(spark, source), source.snapshot_id
    for name in (f"local.{ns}.copy", f"unknown.{ns}.copy", f"local.{ns}.another"):
        key = hashlib.sha256(name.encode()).hexdigest()[:12]
        record = {"v": 1, "name": name, "kind": "replica", "ref": "main", "snapshot": head, "at_ms": 0}
        java.updateProperties().set(f"spark-ice.consumer.{key}", json.dumps(record)).commit()
        java.manageSnapshots().createTag(f"ice_pin_{key}_{head}", head).commit()
    result = source.replicate_to(f"{ns}.copy", keys="id")
    assert (result.mode, result.pinned, len(pins(source))) == ("noop", True, 2)
    assert {c.name: c.pinned for c in source.consumers()} == {f"local.{ns}.copy": True, f"local.{ns}.another": True}
