import datetime as dt

import pytest

import spark_ice as ice
from tests.support import MODES, bag, compact, counting_jobs, expire, java_table, metadata, rollback, values


@pytest.fixture
def source(lake, spark, ns):
    return lake.create_table(f"{ns}.source", values(spark, "(1, 'a'), (2, 'b'), (NULL, 'null key')"))


@pytest.fixture
def sync(lake, spark, ns, source):
    """Catches up, checks that the replica equals the source, and returns the result."""

    def run(expected=None, **options):
        result = source.replicate_to(f"{ns}.copy", **{"keys": ["id"], **options})
        want, have = spark.sql((expected or "SELECT * FROM {}").format(source.name)), spark.table(f"{ns}.copy")
        assert have.schema.simpleString() == want.schema.simpleString() and bag(have) == bag(want)
        return result

    return run


@pytest.mark.core
@pytest.mark.parametrize("mode", MODES)
def test_appends_merges_and_deletes_arrive_incrementally(lake, spark, source, sync, mode):
    source.create(values(spark, "(1, 'a'), (2, 'b'), (NULL, 'null key')"), replace=True, **MODES[mode])
    assert sync().mode == "full"
    spark.sql(f"INSERT INTO {source.name} VALUES (3, 'c')")
    spark.sql(
        f"MERGE INTO {source.name} t USING (SELECT * FROM VALUES (2, 'B'), (4, 'd') v(id, v)) s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
    spark.sql(f"DELETE FROM {source.name} WHERE id = 1")
    spark.sql(f"UPDATE {source.name} SET v = 'changed' WHERE id IS NULL")
    assert sync().mode == "incremental"


def test_nothing_new_starts_no_job_and_commits_nothing(lake, spark, ns, source, sync):
    sync()
    before = [metadata(spark, table) for table in (source, lake.table(f"{ns}.copy"))]
    with counting_jobs(spark) as jobs:
        result = source.replicate_to(f"{ns}.copy", keys=["id"])
    assert (result.mode, jobs) == ("noop", [])
    assert [metadata(spark, table) for table in (source, lake.table(f"{ns}.copy"))] == before


def test_rows_move_in_and_out_of_the_filter(spark, source, sync):
    options = {"where": "v < 'c' -- early letters", "columns": ["id"], "expected": "SELECT id FROM {} WHERE v < 'c'"}
    sync(**options)
    spark.sql(f"UPDATE {source.name} SET v = IF(id = 1, 'z', 'a')")
    assert sync(**options).mode == "incremental"
    assert "definition changed" in sync().reason
    with pytest.raises(ice.UsageError, match="depends on more than the row"):
        sync(where="current_date() > DATE '2020-01-01'")


@pytest.mark.core
def test_added_widened_renamed_and_dropped_columns_are_followed(spark, source, sync):
    spark.sql(f"ALTER TABLE {source.name} ADD COLUMNS (s struct<x: int, y: int>, gone int)")
    spark.sql(f"UPDATE {source.name} SET s = named_struct('x', 1, 'y', 2), gone = 5")
    sync()
    for change in (
        "ALTER COLUMN id TYPE bigint",
        "RENAME COLUMN id TO key",
        "RENAME COLUMN s.x TO z",
        "ADD COLUMN s.w array<string>",
        "DROP COLUMN gone",
        "ADD COLUMN gone map<string, int>",
    ):
        spark.sql(f"ALTER TABLE {source.name} {change}")
    result = sync()
    assert result.mode == "incremental" and "renamed id to key" in result.schema_changes
    spark.sql(f"INSERT INTO {source.name} VALUES (5000000000, 'big', struct(3, 4, array('w')), map('k', 1))")
    assert sync().mode == "incremental"
    assert sync(keys=["key"]).mode == "noop"


def test_a_default_value_reaches_old_rows(spark, source, sync):
    source.set_properties({"format-version": 3})
    sync()
    iceberg = spark._jvm.org.apache.iceberg
    default = iceberg.expressions.Expressions.lit(7)
    java_table(spark, source).updateSchema().addColumn("n", iceberg.types.Types.IntegerType.get(), default).commit()
    assert sync().mode == "full" and spark.table(source.name).first().n == 7


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO {} VALUES (2, 'again')",
        "INSERT INTO {} VALUES (8, 'x'), (8, 'x')",
        "UPDATE {} SET id = 2 WHERE id = 1",
    ],
)
def test_a_repeated_key_is_named_and_moves_nothing(lake, spark, ns, source, sync, write):
    good, copy = sync(), lake.table(f"{ns}.copy")
    spark.sql(write.format(source.name))
    for options in ({}, {"full": True}):
        with pytest.raises(ice.DuplicateKey, match=r'"id":[28]'):
            sync(**options)
    assert copy.snapshot_id == good.snapshot_id and copy.stages() == []
    spark.sql(f"DELETE FROM {source.name} WHERE id IN (2, 8)")
    assert sync().mode == "incremental"


def test_a_foreign_table_is_never_overwritten_silently(lake, spark, ns, source, sync):
    theirs = lake.create_table(f"{ns}.copy", spark.sql("SELECT 'precious' AS id"))
    with pytest.raises(ice.UsageError, match="overwrite=True"):
        sync()
    assert bag(theirs.read()) == bag([("precious",)])
    with pytest.raises(ice.UsageError, match="itself"):
        source.replicate_to(source, keys=["id"], overwrite=True)
    assert sync(overwrite=True).mode == "full"


def test_what_breaks_the_position_rebuilds_and_says_why(lake, spark, ns, source, sync):
    sync()
    spark.sql(f"DELETE FROM {ns}.copy WHERE id = 1")
    assert "from outside" in sync().reason
    source.drop()
    source.create(values(spark, "('k', 1.5)"))
    assert "recreated" in sync(pin=False).reason
    spark.sql(f"INSERT INTO {source.name} VALUES ('l', 2)")
    expire(spark, source)
    assert "expired" in sync().reason
    source.create(values(spark, "('k', 'text now')"), replace=True)
    assert sync().mode == "full"


def test_the_position_survives_upkeep_and_follows_a_rollback_of_the_target(lake, spark, ns, source, sync):
    first, copy = sync(), lake.table(f"{ns}.copy")
    spark.sql(f"UPDATE {source.name} SET v = 'x' WHERE id = 1")
    sync()
    rollback(spark, copy, first.snapshot_id)
    assert sync().mode == "incremental"
    for table in (copy, copy, source):
        compact(spark, table)
    spark.sql(f"DELETE FROM {source.name} WHERE id = 2")
    for table in (copy, source):
        expire(spark, table)
    assert sync().mode == "incremental"


def test_the_pin_is_listed_moves_lapses_and_can_be_released(spark, ns, source, sync):
    assert sync().pinned
    spark.sql(f"INSERT INTO {source.name} VALUES (3, 'c')")
    (consumer,) = source.consumers()
    assert (consumer.name, consumer.kind, consumer.commits_behind, consumer.pinned) == (
        f"local.{ns}.copy",
        "replica",
        1,
        True,
    )
    sync(pin_for=dt.timedelta(milliseconds=1))
    assert [ref.snapshot_id for ref in source.refs()] == [source.snapshot_id] * 2
    expire(spark, source)
    assert not source.consumers()[0].pinned
    source.release(f"{ns}.copy")
    assert source.consumers() == []


def test_without_a_pin_nothing_is_written_to_the_source(spark, source, sync):
    before = metadata(spark, source)
    assert not sync(pin=False).pinned and metadata(spark, source) == before


def test_a_source_that_refuses_the_pin_is_followed_without_it(spark, ns, warehouse, source, caplog):
    other = spark.newSession()
    other.conf.set("spark.sql.catalog.local.uri", f"jdbc:sqlite:file:{warehouse}/catalog.db?mode=ro")
    other.conf.set("spark.sql.catalog.own", "org.apache.iceberg.spark.SparkCatalog")
    other.conf.set("spark.sql.catalog.own.type", "hadoop")
    other.conf.set("spark.sql.catalog.own.warehouse", str(warehouse / "own"))
    readable = ice.Lake(other).table(source.name)
    assert not readable.replicate_to(f"own.{ns}.copy", keys=["id"]).pinned and "is not pinned" in caplog.text
    source.delete("id = 1")
    assert readable.replicate_to(f"own.{ns}.copy", keys=["id"]).mode == "incremental"
    assert bag(other.table(f"own.{ns}.copy")) == bag(source.read()) and source.consumers() == []


def test_an_idle_consumer_renews_its_pin_and_no_other_source_takes_its_target(lake, spark, ns, source, sync):
    sync(pin_for=dt.timedelta(milliseconds=1))
    assert sync().mode == "noop"
    source.delete("id = 1")
    expire(spark, source)
    assert sync().mode == "incremental"
    with pytest.raises(ice.UsageError, match=f"follows {source.name}"):
        lake.create_table(f"{ns}.other", source.read()).replicate_to(f"{ns}.copy", keys=["id"])
