from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.streaming import Upkeep
from spark_ice.streaming.upkeep import upkeep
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
    assert len(support.data_files(spark, table)) <= 9 and table.metadata("manifests").count() <= 12
    assert on_disk(table, "*.metadata.json") <= 13 + 3 and on_disk(table, "snap-*.avro") <= 15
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
    result = upkeep(table.handle, Upkeep(keep_snapshots=5))
    assert len(support.metadata(spark, table)["snapshots"]) == on_disk(table, "snap-*.avro") == 25 < before
    assert result.untracked_metadata_files == on_disk(table, "*.metadata.json") - 101 > 0
    assert upkeep(table.handle) is None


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
