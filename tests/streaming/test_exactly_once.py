import datetime as dt
import logging
import shutil

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.jvm.uncommitted import Written
from spark_ice.publish import direct
from spark_ice.streaming import CheckpointMismatch, exactly_once, run_batches, write_stream
from tests import support
from tests.support import ids, values


@pytest.mark.core
def test_a_replayed_batch_is_not_written_again_after_compaction_and_expiry(spark, feed, caplog):
    caplog.set_level(logging.INFO, "spark_ice")
    feed.add(1, 2)
    feed.run(partition_by="v")
    commits = len(support.metadata(spark, feed.table)["metadata-log"])
    feed.add(3)
    feed.run()
    assert len(support.metadata(spark, feed.table)["metadata-log"]) == commits + 1
    status = feed.status()
    assert (status.batch_id, status.rows, status.total_rows, status.snapshot_id) == (1, 1, 3, feed.table.snapshot_id)
    assert status.lag > dt.timedelta(minutes=55) > status.duration > dt.timedelta()
    assert str(status) in caplog.messages

    support.compact(spark, feed.table)
    support.expire(spark, feed.table)
    feed.forget("commits/1")
    feed.add(4)
    feed.run()
    assert ids(feed.table) == [1, 2, 3, 4]
    assert any("batch 1: already in" in message for message in caplog.messages)
    support.assert_sound(feed.table)  # also: no path is used twice, and sizes are those of the manifests


def test_a_new_checkpoint_is_refused_until_it_takes_over(feed, tmp_path):
    first = feed.add(1)
    feed.run(name="orders")
    first.unlink()
    feed.add(2)
    with pytest.raises(CheckpointMismatch, match="another checkpoint.*take_over=True"):
        feed.start(name="orders", checkpoint=tmp_path / "new")
    feed.run(name="orders", checkpoint=tmp_path / "new", take_over=True)
    assert ids(feed.table) == [1, 2]  # the new batch 0 was not mistaken for the old one
    with pytest.raises(CheckpointMismatch, match="another checkpoint"):
        feed.start(name="orders")


def test_a_stream_without_a_name_goes_by_its_checkpoint(feed, tmp_path, monkeypatch):
    feed.add(1)
    feed.run()
    feed.forget("commits/0")
    feed.checkpoint.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    feed.run(checkpoint="moved")
    assert ids(feed.table) == [1]
    with pytest.raises(CheckpointMismatch, match="give it a name of its own"):
        feed.start()
    feed.run(checkpoint=tmp_path / "another")
    assert ids(feed.table) == [1, 1]


def test_one_batch_number_for_other_files_is_refused(feed, tmp_path):
    feed.add(1)
    feed.run(name="s")
    twin = shutil.copytree(feed.checkpoint, tmp_path / "twin")
    feed.add(2)
    feed.run(name="s")
    feed.add(3)
    with pytest.raises(CheckpointMismatch, match="batch 1 of the checkpoint has other records"):
        feed.run(name="s", checkpoint=twin)

    # On a shared checkpoint, the loser's list of files may overwrite the winner's. Spark would never read file 3.
    feed.forget("sources/0/1")
    shutil.copy(twin / "sources/0/1", feed.checkpoint / "sources/0/1")
    feed.add(4)
    with pytest.raises(CheckpointMismatch, match="batch 1 of the checkpoint has other files"):
        feed.run(name="s")
    assert ids(feed.table) == [1, 2]


def test_a_table_that_was_rolled_back_stops_the_stream(spark, feed):
    seen = []
    for key in (1, 2):
        feed.add(key)
    query = feed.start(feed.frame(maxFilesPerTrigger=1), trigger="100ms", on_batch=seen.append, take_over=True)
    query.processAllAvailable()
    support.rollback(spark, feed.table, seen[0].snapshot_id)
    assert feed.status().batch_id == 0
    feed.add(3)
    with pytest.raises(CheckpointMismatch, match="only batches up to 0: the table was rolled back"):
        query.processAllAvailable()  # its take-over was spent on the first batch
    with pytest.raises(CheckpointMismatch, match="rolled back"):
        feed.start()
    assert ids(feed.table) == [1]
    support.rollback(spark, feed.table, seen[1].snapshot_id)
    feed.run()
    assert ids(feed.table) == [1, 2, 3]

    spark.sql(f"DROP TABLE {feed.table.name}")
    with pytest.raises(CheckpointMismatch, match="none of its batches"):
        feed.start()


def test_a_take_over_does_not_override_a_copy_that_wrote_since(feed, tmp_path):
    feed.table.create("id bigint, v string")
    late = exactly_once(feed.table.handle, lambda rows, stage: stage.append(rows), name="s", take_over=True)
    feed.add(1)
    feed.run(name="s")
    writer = feed.frame().writeStream.foreachBatch(late).option("checkpointLocation", str(tmp_path / "late"))
    with pytest.raises(Exception, match="another checkpoint"):
        writer.trigger(availableNow=True).start().awaitTermination()
    assert ids(feed.table) == [1]


def test_a_stream_stops_when_its_last_batch_cannot_be_traced(spark, feed):
    feed.add(1)
    feed.run()
    for _ in range(2):
        support.compact(spark, feed.table)
    support.expire(spark, feed.table)
    support.forget_old_metadata(spark, feed.table)
    feed.add(2)
    assert not feed.status().confirmed
    with pytest.raises(ice.ReceiptUnprovable, match="take_over"):
        feed.start()
    feed.run(take_over=True)
    assert ids(feed.table) == [1, 2] and feed.status().confirmed


@pytest.mark.core
def test_a_users_own_function_runs_once_for_each_batch(feed):
    feed.table.create("id bigint, v string")
    feed.add(1)
    sink = exactly_once(feed.table.handle, lambda rows, stage: stage.append(rows.selectExpr("id * 10 AS id")))

    def run(function):
        writer = feed.frame().writeStream.foreachBatch(function).option("checkpointLocation", str(feed.checkpoint))
        writer.trigger(availableNow=True).start().awaitTermination()

    run(sink)
    feed.forget("commits/0")
    run(sink)
    assert ids(feed.table) == [10]

    second = exactly_once(feed.table.handle, lambda rows, stage: stage.append(rows))
    feed.add(2)
    with pytest.raises(Exception, match="a name of its own"):
        run(lambda rows, number: (sink(rows, number), second(rows, number)))
    with pytest.raises(ice.UsageError, match="must be called by foreachBatch"):
        sink(feed.table.read(), 7)


def test_a_stateful_query_keeps_its_state_through_a_replay(feed):
    feed.table.create("v string, n bigint")

    def run():
        counts = feed.frame().groupBy("v").count().toDF("v", "n")
        options = {"checkpoint": feed.checkpoint, "trigger": "available_now", "output_mode": "update"}
        write_stream(
            feed.table.handle, counts, lambda rows, stage: stage.merge(rows, "v"), **options
        ).awaitTermination()

    feed.add(1, 2, 3)
    run()
    feed.forget("commits/0")
    feed.add(5)
    run()
    assert support.bag(feed.table.read()) == support.bag([("v0", 1), ("v1", 3)])


def test_work_on_other_tables_is_checked_against_its_keeper(feed):
    feed.table.create("id bigint")
    seen = []

    def run():
        options = {"checkpoint": feed.checkpoint, "trigger": "available_now", "name": "many"}
        query = run_batches(feed.table.handle, feed.frame(), lambda rows, _: seen.append(ids(rows)), **options)
        query.awaitTermination()

    feed.add(1)
    run()
    feed.forget("commits/0")
    feed.add(2)
    run()
    assert seen == [[1], [2]]
    shutil.rmtree(feed.checkpoint)
    with pytest.raises(CheckpointMismatch):
        run()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_batch_lands_beside_commits_made_while_it_was_written(spark, feed, version):
    table = feed.table
    table.create("id bigint, v string", partition_by="v", format_version=version)
    outside = iter((7, 8))

    def positions(_):
        if key := next(outside, None):
            spark.sql(f"INSERT INTO {table.name} VALUES ({key}, 'x')")
        return {"p": 1}

    loaded = table.handle.load()
    direct.publish(table.handle, loaded, Written(table.handle.engine, loaded, values(spark, "(1L, 'a')")), positions)
    assert ids(table) == [1, 7, 8]
    support.assert_sound(table)


def test_mistakes_are_refused_before_the_query_starts(spark, feed):
    feed.table.create("id bigint, v string")
    for options, message in (
        ({"stream": spark.range(1)}, "For a batch, use append"),
        ({"trigger": "soon"}, "A trigger is"),
        ({"trigger": 5}, "A trigger is"),
        ({"checkpoint": ""}, "checkpoint is a folder"),
        ({"checkpoint": f"{feed.table.location}/checkpoint"}, "orphan removal"),
        ({"takeover": True}, "take_over"),
        ({"name": ""}, "name"),
        ({"parse": "json"}, "column `value`"),
        ({"dead_letters": feed.table.name}, "its own"),
        ({"audits": [audits.not_null("idd")]}, "idd"),
        ({"stream": feed.frame().selectExpr("id", "1 AS extra")}, "no column 'extra'"),
    ):
        with pytest.raises(ice.SparkIceError, match=message):
            feed.start(**options)
    assert not feed.checkpoint.exists()
