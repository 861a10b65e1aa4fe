from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.maintenance import Policy
from spark_ice.maintenance.upkeep import run_upkeep, try_upkeep
from spark_ice.streaming import Upkeep
from tests import support
from tests.support import bag, ids, values


def on_disk(table, pattern):
    return len(list(Path(table.location.removeprefix("file:")).rglob(pattern)))


def test_many_batches_leave_few_files_and_keep_what_others_hold(spark, feed):
    table, changes = feed.table, []
    table.create("id bigint, v string", properties={"write.metadata.previous-versions-max": 12})
    spark.sql(f"INSERT INTO {table.name} VALUES (0, 'by hand')")
    by_hand = table.snapshot_id
    feed.add(1)
    feed.run()
    table.consume("paused", lambda rows: None)
    with table.wap(name="waiting", publish=False) as stage:
        stage.append(values(spark, "(99L, 'staged')"))
    for key in range(2, 22):
        feed.add(key)
    feed.run(feed.frame(maxFilesPerTrigger=1), upkeep=Upkeep(every_commits=9, keep_snapshots=3))

    assert len(support.metadata(spark, table)["snapshots"]) <= 3 + 9 + 3
    # A compaction that lands after the last batch still lists the manifests that it emptied.
    in_use = table.metadata("manifests").where("added_data_files_count + existing_data_files_count > 0")
    assert len(support.data_files(spark, table)) <= 9 and in_use.count() <= 12
    assert on_disk(table, "*.metadata.json") <= 13 + 5 and on_disk(table, "snap-*.avro") <= 15
    assert ids(table.read(snapshot=by_hand)) == [0]
    assert table.consume("paused", lambda rows: changes.extend(ids(rows))).mode == "incremental"
    assert changes == list(range(2, 22))
    table.stage("waiting").publish()
    assert ids(table) == [*range(22), 99]
    support.assert_sound(table)


def test_a_pile_of_commits_is_cleared_and_untracked_metadata_is_reported(spark, feed):
    table = feed.table
    table.create("id bigint")
    java = support.java_table(spark, table)
    for _ in range(150):
        java.newFastAppend().commit()
    before = on_disk(table, "snap-*.avro")
    result = run_upkeep(table.handle, Upkeep(keep_snapshots=5))
    assert len(support.metadata(spark, table)["snapshots"]) == on_disk(table, "snap-*.avro") == 25 < before
    assert result.untracked_metadata_files == on_disk(table, "*.metadata.json") - 101 > 0
    assert run_upkeep(table.handle, Upkeep()) is None


def test_upkeep_keeps_what_the_stored_policy_keeps(feed):
    feed.table.create("id bigint, v string", properties=Policy(keep_for="14d").properties())
    for key in range(4):
        feed.add(key)
    feed.run(feed.frame(maxFilesPerTrigger=1), upkeep=Upkeep(every_commits=3, keep_snapshots=1))
    assert "spark-ice.upkeep" in feed.table.properties
    assert feed.table.metadata("snapshots").where("operation = 'append'").count() == 4


def test_upkeep_does_not_compact_under_a_waiting_stage(spark, feed):
    table, upkeep = feed.table, Upkeep(every_commits=1, keep_snapshots=1)
    table.create("id bigint, v string", properties=Policy(min_input_files=2).properties())
    feed.add(1)
    feed.run(upkeep=upkeep)
    with table.wap(name="waiting", publish=False) as stage:
        stage.merge(values(spark, "(1L, 'merged')"), keys=["id"])
    for key in (2, 3):
        feed.add(key)
    feed.run(feed.frame(maxFilesPerTrigger=1), upkeep=upkeep)
    assert len(support.data_files(spark, table)) == 3

    table.stage("waiting").publish()
    feed.add(4)
    feed.run(upkeep=upkeep)
    assert len(support.data_files(spark, table)) == 1
    assert bag(table.read()) == bag([(1, "merged"), (2, "v0"), (3, "v1"), (4, "v0")])
    support.assert_sound(table)


@pytest.mark.parametrize(
    ("properties", "warning"), [({"gc.enabled": "no"}, ""), ({"spark-ice.maintenance": "{"}, "damaged")]
)
def test_upkeep_deletes_nothing_where_it_is_in_doubt(spark, feed, caplog, properties, warning):
    table = feed.table
    table.create("id bigint", properties=properties)
    java = support.java_table(spark, table)
    for _ in range(25):
        java.newFastAppend().commit()
    try_upkeep(table.handle, Upkeep(keep_snapshots=1))
    assert on_disk(table, "snap-*.avro") == 25 and on_disk(table, "*.metadata.json") >= 26
    assert warning in caplog.text and ("failed" in caplog.text) == bool(warning)


def test_a_reflection_s_upkeep_minds_its_stored_policy_and_its_consumers(spark, lake, ns):
    source, seen = lake.create_table(f"{ns}.source", values(spark, "(1L, 'a')")), []
    stored = lake.table(source.reflections.create("r", dimensions="v", measures={"id": "sum"}).table)
    stored.consume("reader", lambda rows: None)
    for tag in [ref.name for ref in stored.refs() if ref.name != "main"]:
        spark.sql(f"ALTER TABLE {stored.name} DROP TAG {tag}")

    def refresh(key):
        spark.sql(f"INSERT INTO {source.name} VALUES ({key}, 'v{key}')")
        source.reflections.refresh(upkeep=Upkeep(every_commits=1, keep_snapshots=1))
        return stored.snapshot_id

    def retained():
        return {snapshot["snapshot-id"] for snapshot in support.metadata(spark, stored)["snapshots"]}

    stored.set_properties(Policy(keep_for="14d").properties())
    position, second, third = stored.snapshot_id, refresh(2), refresh(3)
    assert retained() >= {position, second, third}
    stored.set_properties({"spark-ice.maintenance": None})
    fourth = refresh(4)
    assert retained() == {position, fourth}
    stored.consume("reader", lambda rows: seen.extend(row.v for row in rows.collect()))
    assert sorted(seen) == ["v2", "v3", "v4"]


def test_a_consumer_outlives_expiry_and_gets_merges(spark, lake, ns):
    source, copy, seen = lake.create_table(f"{ns}.source", "id int, v string"), f"{ns}.copy", []

    def consume(name="reader", **options):
        source.consume(name, lambda rows: seen.append(bag(rows.select("id", "v", "_change_type"))), **options)

    spark.sql(f"INSERT INTO {source.name} VALUES (1, 'a')")
    first = source.snapshot_id
    consume()
    spark.sql(f"INSERT INTO {source.name} VALUES (2, 'b')")
    consume()
    support.java_table(spark, source).expireSnapshots().expireOlderThan(0).expireSnapshotId(first).commit()
    source.replicate_to(copy, keys=["id"], pin=False)
    spark.sql(
        f"MERGE INTO {source.name} t USING (SELECT * FROM VALUES (2, 'B'), (3, 'c') s(id, v)) s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
    consume()
    assert seen[1:] == [bag([(2, "b", "INSERT")]), bag([(2, "b", "DELETE"), (2, "B", "INSERT"), (3, "c", "INSERT")])]

    source.release("reader")
    consume("unlucky")
    for name in [ref.name for ref in source.refs() if ref.name != "main"]:
        spark.sql(f"ALTER TABLE {source.name} DROP TAG {name}")
    spark.sql(f"INSERT INTO {source.name} VALUES (4, 'd')")
    support.expire(spark, source)
    with pytest.raises(ice.SnapshotNotFound, match="restart=True"):
        consume("unlucky")
    assert source.replicate_to(copy, keys=["id"], pin=False).mode == "full"
    assert bag(lake.table(copy).read().select("id", "v")) == bag(source.read())
