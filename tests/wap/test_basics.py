import datetime as dt
import json
from pathlib import Path

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from tests.support import (
    MODES,
    assert_sound,
    bag,
    compact,
    expire,
    forget_old_metadata,
    ids,
    java_table,
    metadata,
    rollback,
    settings,
)


@pytest.mark.core
@pytest.mark.parametrize("mode", MODES)
def test_all_writes_of_a_stage_land_as_one_snapshot(lake, spark, ns, rows, mode):
    table = lake.create_table(f"{ns}.t", rows("(1L, 'a'), (2L, 'b'), (3L, 'c')"), **MODES[mode])
    base = table.snapshot_id
    with table.wap(audits=[audits.not_null("v"), audits.unique("id")]) as stage:
        stage.append(rows("(4, NULL), (5, 'e'), (6, 'f')"))
        stage.merge(rows("(2, 'B'), (7, 'g')"), keys=["id"])
        stage.delete(F.col("id").isin(3, 6))
        stage.sql("UPDATE {table} SET v = '{table}' WHERE v IS NULL")
        assert ids(table) == [1, 2, 3]
    assert bag(table.read()) == bag([(1, "a"), (2, "B"), (4, "{table}"), (5, "e"), (7, "g")])
    state = metadata(spark, table)
    assert [(s["snapshot-id"], s.get("parent-snapshot-id")) for s in state["snapshots"]] == [
        (base, None),
        (stage.result.snapshot_id, base),
    ]
    assert list(state["refs"]) == ["main"] and not [key for key in state["properties"] if ".stage." in key]
    assert stage.result.published and stage.result.report.ok and stage.result.delay > dt.timedelta(0)
    json.dumps(stage.result.to_dict())
    lists = list(Path(table.location.removeprefix("file:"), "metadata").glob("snap-*.avro"))
    assert len(lists) == 2
    assert table.verify(depth="rows", all_snapshots=True).ok


@pytest.mark.core
def test_the_first_load_of_an_empty_table(lake, ns, rows):
    table = lake.create_table(f"{ns}.t", "id bigint, v string")
    with pytest.raises(ice.AuditFailed) as failed, table.wap(audits=[audits.not_null("v")]) as stage:
        stage.append(rows("(1, NULL), (2, 'b')"))
    assert failed.value.report.failures[0].samples == ({"id": 1, "v": None},)
    assert table.snapshot_id is None and ids(table) == [] and not stage.result.published
    with table.wap(audits=[audits.not_null("v")]) as stage:
        stage.append(rows("(1, 'a')"))
        stage.append(rows("(2, 'b')"))
    assert ids(table) == [1, 2] and len(table.history()) == 1


@pytest.mark.core
def test_a_token_publishes_once_through_compaction_and_expiry(spark, table, rows):
    first = table.append(rows("(3, 'c')"), token="day-1")
    spark.sql(f"INSERT INTO {table.name} VALUES (4, 'd')")
    compact(spark, table)
    spark.sql(f"INSERT INTO {table.name} VALUES (5, 'e')")
    expire(spark, table)
    before = metadata(spark, table)
    with table.wap(token="day-1") as stage:
        assert stage.already_published
        stage.append(rows("(3, 'c')"))
        stage.sql("DELETE FROM {table}")
    assert not stage.result.published and stage.result.snapshot_id == first.snapshot_id
    assert ids(table) == [1, 2, 3, 4, 5] and metadata(spark, table) == before


def test_a_token_follows_a_rollback_and_its_reversal(spark, table, rows):
    base = table.snapshot_id
    first = table.append(rows("(3, 'c')"), token="day-1").snapshot_id
    rollback(spark, table, base)
    assert not table.published("day-1")
    table.append(rows("(4, 'd')"), token="day-2")
    rollback(spark, table, first)
    assert table.published("day-1") and not table.published("day-2")
    rollback(spark, table, base)
    for key in (5, 6):
        spark.sql(f"INSERT INTO {table.name} VALUES ({key}, 'x')")
    expire(spark, table)
    assert table.append(rows("(3, 'c')"), token="day-1").published
    assert ids(table) == [1, 2, 3, 5, 6]


def test_a_token_that_cannot_be_proved_stops_the_write(spark, table, rows):
    table.append(rows("(3, 'c')"), token="day-1")
    compact(spark, table)
    compact(spark, table)
    expire(spark, table)
    forget_old_metadata(spark, table)
    with pytest.raises(ice.ReceiptUnprovable, match="day-1"):
        table.append(rows("(3, 'c')"), token="day-1")
    table.append(rows("(4, 'd')"), token="day-2")
    assert ids(table) == [1, 2, 3, 4] and table.published("day-2")


def test_tokens_are_forgotten_after_their_span(table, rows):
    table.append(rows("(3, 'c')"), token="brief", token_span=dt.timedelta(milliseconds=1))
    assert not table.published("brief")
    table.set_properties({"spark-ice.token-span": "90d"})
    table.append(rows("(4, 'c')"), token=["a", "b"])
    with pytest.raises(ice.PublishConflict, match="'b' is already published"):
        table.append(rows("(5, 'c')"), token=["b", "c"])
    assert ids(table) == [1, 2, 3, 4]


def test_an_error_in_the_block_leaves_no_trace(spark, lake, ns, table, rows):
    before = spark.sql("SET").collect()
    with pytest.raises(ZeroDivisionError), table.wap() as stage:
        stage.append(rows("(3, 'c')"))
        raise ZeroDivisionError
    assert ids(table) == [1, 2] and table.stages() == [] and [ref.name for ref in table.refs()] == ["main"]
    assert spark.sql("SET").collect() == before
    with pytest.raises(ice.UsageError, match="closed"):
        stage.append(rows("(3, 'c')"))


def test_a_write_that_fails_halfway_is_taken_back(table, rows):
    with table.wap() as stage:
        with pytest.raises(ice.DataError, match='"id":9'):
            stage.overwrite(rows("(1, 'A'), (9, 'outside')"), where="id = 1")
        stage.append(rows("(3, 'c')"))
    assert bag(table.read()) == bag([(1, "a"), (2, "b"), (3, "c")])
    assert_sound(table)


@pytest.mark.core
@pytest.mark.parametrize("setting", ["spark.wap.branch", "spark.wap.id"])
def test_the_sessions_wap_settings_neither_matter_nor_change(spark, lake, ns, table, rows, setting):
    table.set_properties({"write.wap.enabled": True})
    with settings(spark, {setting: "theirs"}):
        spark.sql(f"INSERT INTO {table.name} VALUES (9, 'their staged row')")
        before = spark.sql("SET").collect()
        with table.wap(audits=[audits.unique("id")]) as stage:
            stage.append(rows("(9, 'ours')"))
            stage.merge(rows("(1, 'A')"), keys="id")
            stage.delete("id = 2")
        table.replicate_to(f"{ns}.copy", keys=["id"])
        assert bag(table.read()) == bag([(1, "A"), (9, "ours")])
        assert len(table.changes().collect()) == 2
        assert spark.sql("SET").collect() == before
    assert bag(spark.table(table.name)) == bag(spark.table(f"{ns}.copy")) == bag([(1, "A"), (9, "ours")])


@pytest.mark.core
def test_a_caching_catalog_does_not_hide_other_writers(spark, ns, table, rows):
    other = spark.newSession()
    for key, value in spark.sql("SET").collect():
        if key.startswith("spark.sql.catalog.local") or key == "spark.sql.defaultCatalog":
            other.conf.set(key, spark.conf.get(key) if "redacted" in value else value)
    other.conf.set("spark.sql.catalog.local.cache-enabled", "true")
    cached = ice.Lake(other).table(table.name)
    assert ids(other.table(table.name)) == [1, 2]
    table.append(rows("(3, 'c')"), token="once")
    assert cached.append(rows("(3, 'c')"), token="once").already_published
    table.drop()
    table.create(rows("(7L, 'new')"))
    cached.append(rows("(8, 'new')"))
    assert ids(cached) == ids(other.table(table.name)) == [7, 8]


def test_a_cached_dataframe_sees_the_publish(spark, table, rows):
    spark.sql(f"CACHE TABLE {table.name}")
    try:
        table.append(rows("(3, 'c')"))
        assert ids(spark.table(table.name)) == [1, 2, 3]
    finally:
        spark.catalog.clearCache()


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM {name}",
        "INSERT INTO {name} SELECT * FROM {{table}}",
        "ALTER TABLE {{table}} DROP COLUMN v",
        "DROP TABLE {{table}}",
        "WITH x AS (SELECT 3, 'c') INSERT INTO {name} SELECT * FROM x",
    ],
)
def test_sql_that_would_bypass_the_stage_is_refused(table, statement):
    with table.wap() as stage, pytest.raises(ice.UsageError, match="bypass"):
        stage.sql(statement.format(name=table.name))
    assert bag(table.read()) == bag([(1, "a"), (2, "b")]) and len(table.history()) == 1


def test_a_schema_change_needs_consent_and_is_reported(spark, table):
    wider = spark.sql("SELECT 3 AS id, 'c' AS v, CAST(NULL AS int) AS extra")
    with table.wap() as stage:
        with pytest.raises(ice.UsageError, match="no column 'extra'"):
            stage.append(wider)
        with pytest.raises(ice.UsageError, match="allow_schema_change"):
            stage.append(wider, evolve=True)
    assert table.schema.names == ["id", "v"]
    stage = table.wap(audits=[audits.not_null("extra")], allow_schema_change=True)
    with pytest.raises(ice.AuditFailed, match="schema did change.*add extra int"), stage:
        stage.append(wider, evolve=True)
    assert stage.result.schema_changes == ("add extra int",) and ids(table) == [1, 2]


def test_publishing_removes_no_other_snapshot_or_ref(spark, table, rows):
    java = java_table(spark, table)
    java.manageSnapshots().createTag("lapsed", table.snapshot_id).setMaxRefAgeMs("lapsed", 1).commit()
    java.newAppend().stageOnly().commit()
    table.set_properties({"gc.enabled": False, "history.expire.max-snapshot-age-ms": 1})
    before = {snapshot["snapshot-id"] for snapshot in metadata(spark, table)["snapshots"]}
    result = table.append(rows("(3, 'c')"), tag="release")
    after = metadata(spark, table)
    assert {snapshot["snapshot-id"] for snapshot in after["snapshots"]} == before | {result.snapshot_id}
    assert (
        set(after["refs"]) == {"main", "lapsed", "release"}
        and after["refs"]["release"]["snapshot-id"] == result.snapshot_id
    )


def test_a_format_1_table(lake, ns, rows):
    table = lake.create_table(f"{ns}.t", rows("(1L, 'a'), (2L, 'b')"), format_version=1)
    assert table.merge(rows("(2, 'B'), (3, 'c')"), "id", token="x").published
    assert table.published("x") and bag(table.read()) == bag([(1, "a"), (2, "B"), (3, "c")])
