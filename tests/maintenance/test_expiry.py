"""Expiry takes all that it may, and nothing that anyone needs."""

import datetime as dt
import json

import pytest

import spark_ice as ice
from spark_ice.maintenance import Policy, cleanup
from tests import support
from tests.maintenance.tables import NOW, age, insert, make, on_disk, ran
from tests.streaming.feed import Feed
from tests.support import bag, ids, values

ALL = {"min_input_files": 2, **NOW}


def snapshots(table):
    return {snapshot["snapshot-id"] for snapshot in support.metadata(table.spark, table)["snapshots"]}


def test_those_who_follow_a_table_go_on_from_where_they_were(spark, lake, ns, tmp_path, warehouse, capsys, monkeypatch):
    def status(*words):
        code, output, error = support.run_command(lake, capsys, monkeypatch, "status", *words, "--warehouse", warehouse)
        assert code == 0, error
        return json.loads(output) if "--json" in words else output

    feed = Feed(lake, f"{ns}.t", tmp_path)
    table, seen = make(lake, f"{ns}.t", "(1, 'a')"), []
    first = table.snapshot_id
    feed.add(2)
    feed.run()
    table.replicate_to(f"{ns}.copy", keys="id", pin_for=dt.timedelta(milliseconds=1))
    table.consume("paused", lambda rows: None)
    with table.wap(name="waiting", publish=False) as stage:
        stage.append(values(spark, "(99L, 'staged')"))
    insert(table, "(3, 'a')")

    with monkeypatch.context() as patch:
        patch.setattr(support.spark_ice, "Lake", None)  # no Spark is needed for this
        found = status(f"{ns}.t", "--json")
    assert {(one["name"], one["commits_behind"]) for one in found["consumers"]} == {
        (f"local.{ns}.copy", 1),
        ("paused", 1),
    }
    assert [found["stages"][0]["name"], found["streams"][0]["total_rows"]] == ["waiting", 1]

    table.reflections.create("r", dimensions="v", measures={"id": "sum"})
    spark.sql(f"DELETE FROM {table.name} WHERE id = 1")
    before = snapshots(table)
    result = table.maintain(**ALL)
    assert ran(result) == {"compaction": "done", "expiry": "done"} and before - snapshots(table) == {first}
    assert all(name in result["expiry"].reason for name in ("function paused", "stage 'waiting'", "reflection"))
    assert all(word in status(ns) for word in ("paused", "waiting", "Streams", "behind"))

    table.stage("waiting").publish()
    table.consume("paused", lambda rows: seen.extend(rows.select("id", "_change_type").collect()))
    assert bag(seen) == bag([(1, "DELETE"), (3, "INSERT"), (99, "INSERT")])
    assert table.replicate_to(f"{ns}.copy", keys="id").mode == table.reflections.refresh()[0].mode == "incremental"

    copy = lake.table(f"{ns}.copy")
    published = snapshots(copy)
    assert copy.maintain(rewrite_all=True, **NOW).ok and not published & snapshots(copy)
    table.reflections.drop("r")
    insert(table, "(4, 'a')")
    insert(table, "(6, 'a')")
    assert table.replicate_to(copy, keys="id").mode == "incremental" and ids(copy) == [2, 3, 4, 6, 99]
    left = status(f"{ns}.t", "--release", "paused", "--json")["consumers"]
    assert [one["name"] for one in left] == [copy.name]
    table.maintain(**NOW)
    assert len(snapshots(table)) == 2  # the replica's position, and the commit that carries the stream's forward

    support.forget_old_metadata(spark, table)
    feed.forget("commits/0")
    feed.add(5)
    feed.run()
    assert ids(table) == [2, 3, 4, 5, 6, 99]
    support.assert_sound(table)


@pytest.mark.core
def test_surviving_refs_read_the_same_rows_and_a_token_stays_used(spark, lake, ns):
    table = make(lake, f"{ns}.t")
    table.append(values(spark, "(1L, 'a')"), token="monday")
    table.create_tag("lapsing", retain=dt.timedelta(milliseconds=1))
    insert(table, "(2, 'b')")
    table.create_branch("dev")
    insert(table, "(3, 'c')", ".branch_dev")
    spark.sql(f"DELETE FROM {table.name} WHERE id = 2")
    table.create_tag("kept")
    with table.wap(name="forgotten", publish=False) as stage:
        stage.append(values(spark, "(9L, 'z')"))
    spark.sql(f"INSERT OVERWRITE {table.name} VALUES (4, 'd')")
    insert(table, "(5, 'e')")

    plan = table.maintain(dry_run=True, stage_idle="0s", **NOW)
    assert len(table.stages()) == 1
    done = table.maintain(stage_idle="0s", **NOW)
    assert ran(done) == {"stages": "done", "expiry": "done"} and done["expiry"].bytes == plan["expiry"].bytes
    found = {ref.name: ids(table.read(ref=ref.name)) for ref in table.refs()}
    assert found == {"main": [4, 5], "dev": [1, 2, 3], "kept": [1]} and len(on_disk(table, "*.parquet")) == 5
    support.forget_old_metadata(spark, table)
    assert table.append(values(spark, "(1L, 'a')"), token="monday").already_published
    support.assert_sound(table)


def test_remembered_deletes_outlive_maintenance_of_both_tables(spark, lake, ns):
    def apply(rows):
        events = values(spark, rows, "id, lsn, op")
        table.apply_changes(
            events, keys="id", sequence_by="lsn", apply_as_deletes="op = 'd'", except_column_list=["op"]
        )

    table = lake.table(f"{ns}.t")
    apply("(1, 20, 'd'), (5, 1, 'c')")
    apply("(2, 20, 'd'), (6, 1, 'c')")
    both = lake.tables(ns)
    assert len(both) == 2
    for one in both:
        age(*on_disk(one))
        assert one.maintain(**ALL).ok
    apply("(1, 10, 'u'), (2, 10, 'u'), (3, 10, 'u')")
    assert ids(table) == [3, 5, 6]


def test_expiry_plans_again_when_a_ref_arrives_and_gives_up_in_the_end(lake, ns, monkeypatch):
    table = make(lake, f"{ns}.t", "(1, 'a')")
    first, plan, tags = table.snapshot_id, cleanup.plan_expiry, []
    second, third = insert(table, "(2, 'b')"), insert(table, "(3, 'c')")

    def overtaken(*arguments):
        if len(tags) < 3:
            tags.append(table.create_tag(f"tag{len(tags)}", first if len(tags) == 2 else third))
        return plan(*arguments)

    monkeypatch.setattr(cleanup, "plan_expiry", overtaken)
    step = table.maintain(retries=1, **NOW)["expiry"]
    assert (step.status, step.attempts) == ("failed", 2) and snapshots(table) == {first, second, third}
    step = table.maintain(retries=1, **NOW)["expiry"]
    assert (step.status, step.attempts) == ("done", 2) and snapshots(table) == {first, third}
    assert ids(table.read(ref="tag2")) == [1]


@pytest.mark.parametrize("pattern", ["snap-*.avro", "*-m0.avro"])
def test_expiry_passes_over_metadata_that_an_old_snapshot_has_lost(spark, lake, ns, pattern):
    table = make(lake, f"{ns}.t", "(1, 'a')")
    (lost,) = on_disk(table, pattern)
    spark.sql(f"INSERT OVERWRITE {table.name} VALUES (2, 'b')")
    lost.unlink()
    assert ran(table.maintain(**NOW)) == {"expiry": "done"}
    assert snapshots(table) == {table.snapshot_id} and ids(table) == [2]


def test_a_pile_of_commits_shrinks_and_untracked_metadata_is_reported(spark, lake, ns):
    table = make(lake, f"{ns}.t", "(1, 'a')", properties={"gc.enabled": "false"})
    java = support.java_table(spark, table)
    for _ in range(150):
        java.newFastAppend().commit()
    table.set_properties(Policy(keep_snapshots=5, keep_metadata_files=10, **NOW).properties())
    assert ran(table.maintain()) == {}
    table.set_properties({"gc.enabled": None})

    untracked = len(on_disk(table, "*.metadata.json")) - 101
    result = table.maintain()
    assert ran(result) == {"metadata": "done", "expiry": "done"} and result["metadata"].files == 91
    assert len(snapshots(table)) == len(on_disk(table, "snap-*.avro")) == 5
    assert f"no longer tracks {untracked} metadata files" in result["orphans"].reason
    age(*on_disk(table))
    assert table.maintain()["orphans"].files == untracked > 0
    assert len(on_disk(table, "*.metadata.json")) == 11 and ids(table) == [1]
    with pytest.raises(ice.ConfigError, match="keep_snapshots"):
        table.maintain(keep_snapshots=0)
