"""Each of the 20 procedures, on real tables with awkward names."""

import datetime as dt
import json
import os
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.procedures import Procedures
from tests.support import data_files, ids, metadata, metadata_file, settings

AWKWARD = "`it's a-b.c ``é日本`` ${x}`"
NOW = dt.timedelta()


def make(lake, name, *batches, **options):
    table = lake.create_table(name, "id bigint, `the v` string", **options)
    for batch in batches:
        insert(table, batch)
    return table, Procedures(table.handle)


def insert(table, batch, branch=""):
    table.handle.engine.sql(f"INSERT INTO {table.name}{branch} SELECT /*+ COALESCE(1) */ * FROM VALUES {batch}")


def old_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("x")
    os.utime(path, (1e9, 1e9))
    return path


@pytest.mark.core
def test_moving_between_snapshots(lake, ns):
    table, call = make(lake, f"{ns}.{AWKWARD}", "(1, 'a')", "(2, 'b')", "(3, 'c')")
    third, second, first = call.ancestors_of()
    assert [a.snapshot_id for a in (third, second, first)] == [commit.snapshot_id for commit in table.history()]
    assert call.ancestors_of(first.snapshot_id) == [first]
    table.create_branch("it's-new")

    tokyo = dt.datetime.fromtimestamp((second.timestamp + 2) / 1000, dt.timezone(dt.timedelta(hours=9)))
    with settings(lake.spark, {"spark.sql.session.timeZone": "America/Los_Angeles"}):
        moved = call.rollback_to_timestamp(tokyo)
    assert moved.to_dict() == {"previous_snapshot_id": third.snapshot_id, "current_snapshot_id": second.snapshot_id}
    assert call.rollback_to_snapshot(first.snapshot_id).current_snapshot_id == table.snapshot_id == first.snapshot_id

    assert call.cherrypick_snapshot(third.snapshot_id).source_snapshot_id == third.snapshot_id
    assert ids(table) == [1, 3]
    assert call.set_current_snapshot(second.snapshot_id).current_snapshot_id == second.snapshot_id
    forwarded = call.fast_forward("main", "it's-new")
    assert tuple(forwarded.to_dict().values()) == ("main", second.snapshot_id, third.snapshot_id)
    assert call.set_current_snapshot(ref="it's-new").current_snapshot_id == third.snapshot_id
    with pytest.raises(ice.UsageError, match="unknown snapshot"):
        call.rollback_to_snapshot(-7)


def test_publishing_a_staged_snapshot_and_viewing_its_changes(lake, ns):
    table, call = make(lake, f"{ns}.`order-select`", "(1, 'a')", properties={"write.wap.enabled": "true"})
    first = table.snapshot_id
    with settings(lake.spark, {"spark.wap.id": "o'clock"}):
        lake.sql(f"UPDATE {table.name} SET `the v` = 'b'")
        assert table.snapshot_id == first
        assert call.publish_changes("o'clock").current_snapshot_id == table.snapshot_id != first
        made = call.create_changelog_view(options={"start-snapshot-id": first}, identifier_columns=["id"])
    changes = lake.sql(f"SELECT `the v`, _change_type FROM {made.changelog_view}").collect()
    assert sorted(map(tuple, changes)) == [("a", "UPDATE_BEFORE"), ("b", "UPDATE_AFTER")]


@pytest.mark.core
def test_a_filter_with_quotes_and_an_age_keep_their_meaning(lake, ns):
    batches = [f"({n}, 'O\\'Neil \\\\ x'), ({n + 10}, 'other')" for n in (1, 2)]
    table, call = make(lake, f"{ns}.{AWKWARD}", *batches, partition_by="the v")
    done = call.rewrite_data_files(
        where="`the v` = 'O\\'Neil \\\\ x'", sort_order="id DESC", options={"rewrite-all": True}
    )
    assert (done.rewritten_data_files_count, done.added_data_files_count, done.failed_data_files_count) == (2, 1, 0)

    assert call.expire_snapshots(older_than=dt.timedelta(hours=1)).deleted_manifest_lists_count == 0
    expired = call.expire_snapshots(older_than=NOW, retain_last=1)
    assert (expired.deleted_data_files_count, expired.deleted_manifest_lists_count) == (2, 2)
    assert ids(table) == [1, 2, 11, 12]


def test_rewriting_deletes_and_manifests_and_computing_statistics(lake, ns):
    table, call = make(lake, f"{ns}.`Größe-1`", mode="merge-on-read")
    assert call.compute_table_stats().statistics_file is None
    insert(table, "(1, 'a'), (2, 'b')")
    insert(table, "(3, 'c')")
    lake.sql(f"DELETE FROM {table.name} WHERE id = 1")

    deletes = call.rewrite_position_delete_files(options={"rewrite-all": True})
    assert (deletes.rewritten_delete_files_count, deletes.added_delete_files_count) == (1, 1)
    assert call.rewrite_manifests(spec_id=0).rewritten_manifests_count >= 2
    columns = call.compute_table_stats(columns=["id"])
    table.evolve(add_partition=["bucket(2, id)"])
    partitions = call.compute_partition_stats()

    stored = metadata(lake.spark, table)
    assert stored["statistics"][0]["statistics-path"] == columns.statistics_file
    assert stored["statistics"][0]["blob-metadata"][0]["properties"]["ndv"] == "2"
    assert stored["partition-statistics"][0]["statistics-path"] == partitions.partition_statistics_file
    assert ids(table) == [2, 3]


def test_orphan_removal_takes_old_strays_and_refuses_beside_another_table(lake, ns):
    table, call = make(lake, f"{ns}.t", "(1, 'a')")
    home = Path(table.location.removeprefix("file:"))
    stray, sibling = old_file(home / "data/stray.parquet"), old_file(home.with_name("t_2") / "data/live.parquet")
    with pytest.raises(ice.UsageError, match="24 hours"):
        call.remove_orphan_files(older_than=NOW)

    inner = lake.create_table(f"{ns}.inner", "id int", location=str(home / "inner"))
    with pytest.raises(ice.UsageError, match=metadata(lake.spark, inner)["table-uuid"]):
        call.remove_orphan_files()
    assert stray.exists()

    listed = ", ".join(f"('{table.location}{rest}')" for rest in ("/data/stray.parquet", "_2/data/live.parquet"))
    rows = lake.sql(f"SELECT col1 AS file_path, TIMESTAMP '2001-01-01' AS last_modified FROM VALUES {listed}")
    rows.createOrReplaceTempView(f"{ns}_listed")
    removed = call.remove_orphan_files(file_list_view=f"{ns}_listed", older_than=dt.timedelta(days=2))
    assert removed.orphan_file_location == (f"{table.location}/data/stray.parquet",)
    assert not stray.exists() and sibling.exists() and ids(table) == [1]


def test_copying_a_table_and_registering_the_copy(lake, ns, tmp_path):
    table, call = make(lake, f"{ns}.t", "(1, 'a')", location=f"file:{tmp_path}/t")
    plan = call.rewrite_table_path(table.location, tmp_path / "copy", staging_location=tmp_path / "staging")
    assert metadata_file(lake.spark, table).endswith(plan.latest_version)
    for source, target in lake.spark.read.csv(plan.file_list_location).collect():
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).write_bytes(Path(source.removeprefix("file:")).read_bytes())

    copy = lake.table(f"{ns}.`the copy`")
    registered = Procedures(copy.handle).register_table(tmp_path / "copy/metadata" / plan.latest_version)
    assert tuple(registered.to_dict().values()) == (table.snapshot_id, 1, 1)
    assert ids(copy) == [1] and all(f"{tmp_path}/copy/" in path for path in data_files(lake.spark, copy))


def test_taking_in_parquet_files(lake, ns, tmp_path):
    source, folder = f"spark_catalog.default.plain_{ns}", tmp_path / "plain"
    lake.sql(f"CREATE TABLE {source} USING parquet LOCATION '{folder}' AS SELECT 1L AS id, 'a' AS `the v`")
    twin = lake.table(f"{ns}.`twin-1`")
    assert Procedures(twin.handle).snapshot(source, properties={"team": "o'hara"}).imported_files_count == 1
    assert ids(twin) == [1] and twin.properties["team"] == "o'hara"

    table, call = make(lake, f"{ns}.t")
    assert call.add_files(f"parquet.`{folder}`").added_files_count == 1
    with pytest.raises(ice.SparkIceError, match="already exist"):
        call.add_files(source)
    assert ids(table) == [1]


def test_migrating_a_spark_table(lake, ns, tmp_path):
    session, prefix = lake.spark.newSession(), "spark.sql.catalog.spark_catalog"
    for key, value in {
        "": "org.apache.iceberg.spark.SparkSessionCatalog",
        ".type": "jdbc",
        ".uri": f"jdbc:sqlite:{tmp_path}/catalog.db",
        ".warehouse": str(tmp_path / "warehouse"),
    }.items():
        session.conf.set(prefix + key, value)
    name = f"spark_catalog.default.old_{ns}"
    try:
        session.sql(f"CREATE TABLE {name} USING parquet LOCATION '{tmp_path}/old' AS SELECT 7L AS id")
        table = ice.Lake(session).table(name)
        migrated = Procedures(table.handle).migrate(properties={"team": "a"}, drop_backup=True)
        assert json.dumps(migrated.to_dict()) == '{"migrated_files_count": 1}'
        assert ids(table) == [7] and table.properties["migrated"] == "true"
    finally:
        lake.spark._jvm.org.apache.spark.sql.SparkSession.setActiveSession(lake.spark._jsparkSession)
        type(session)._instantiatedSession = type(session)._activeSession = lake.spark


def test_a_missing_table_is_named(lake, ns):
    with pytest.raises(ice.TableNotFound, match=f"{ns}.nothing"):
        Procedures(lake.table(f"{ns}.nothing").handle).rewrite_manifests()
