"""Compaction, deletes and manifests: the rows stay, and what goes wrong is reported."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import spark_ice as ice
from spark_ice.maintenance import rewrites
from tests import support
from tests.maintenance.tables import NOW, age, insert, local, make, on_disk, ran
from tests.support import bag, counting_jobs, data_files, ids, values

PAIRS = {"min_input_files": 2}


@pytest.mark.core
def test_a_dry_run_names_what_goes_and_a_healthy_table_starts_no_job(spark, lake, ns):
    table = make(lake, f"{ns}.`it's é-1`", partition_by="v")
    assert ran(table.maintain()) == {}
    for batch in ("(1, 'O\\'Neil'), (2, 'b')", "(3, 'O\\'Neil'), (4, 'b')", "(5, 'cold')"):
        insert(table, batch)
    age(*(before := on_disk(table)))
    rows, options = bag(table.read()), {**PAIRS, "where": "v = 'O\\'Neil'", "min_manifests": 3}
    with counting_jobs(spark) as jobs:
        plan = table.maintain(dry_run=True, **options)
        with pytest.raises(ice.UsageError, match="nothing"):
            table.maintain(where="nothing = 1", **NOW)
    assert ran(plan) == {"compaction": "planned", "manifests": "planned"} and not jobs and on_disk(table) == before

    live = data_files(spark, table)
    done = table.maintain(checksum=True, **options)
    assert ran(done) == {"compaction": "done", "manifests": "done"} and done.ok
    step = done["compaction"]
    assert (step.files, step.bytes, step.checksum, step.rows_checked) == (2, plan["compaction"].bytes, "equal", 2)
    assert live - data_files(spark, table) == set(plan["compaction"].paths)
    assert table.metadata("manifests").count() == 1

    table.procedures.compute_partition_stats()
    table.maintain(strategy="zorder", sort_by=["id", "v"], **PAIRS)
    before, plan = on_disk(table), table.maintain(dry_run=True, **NOW)["expiry"]
    step = table.maintain(**NOW)["expiry"]
    gone = {path: size for path, size in before.items() if not path.exists()}
    assert set(map(local, plan.paths)) == set(gone) and plan.bytes == step.bytes == sum(gone.values())
    assert len(on_disk(table, "data/*/*.parquet")) == 3 and not on_disk(table, "partition-stats*")

    age(*on_disk(table))
    with counting_jobs(spark) as jobs:
        healthy = table.maintain(checksum=True, **PAIRS, **NOW)
    assert ran(healthy) == {} and not jobs and all(step.reason for step in healthy.steps)
    assert bag(table.read()) == rows
    support.assert_sound(table)


def test_a_damaged_partition_leaves_the_result_incomplete_and_the_others_compacted(spark, lake, ns):
    table = make(lake, f"{ns}.t", "(1, 'a'), (2, 'b')", "(3, 'a'), (4, 'b')", partition_by="v")
    damaged = min(path for path in data_files(spark, table) if "v=b" in path)
    with support.hidden([damaged]):
        result = table.maintain(**PAIRS)
    step = result["compaction"]
    assert (result.ok, step.status, step.files, step.attempts) == (False, "partial", 2, 2)
    assert local(damaged).name in step.error and "incomplete" in str(result)
    assert len(data_files(spark, table)) == 3 and ids(table) == [1, 2, 3, 4]


@pytest.mark.core
def test_delete_files_are_merged_and_do_not_outlive_compaction(spark, lake, ns):
    layout = {"mode": "merge-on-read", "partition_by": "v", "properties": {"write.delete.granularity": "partition"}}
    table = make(lake, f"{ns}.t", "(9, 'cold'), (1, 'a'), (2, 'a'), (3, 'a')", "(4, 'a'), (5, 'a'), (6, 'a')", **layout)
    spark.sql(f"DELETE FROM {table.name} WHERE id IN (1, 4)")
    spark.sql(f"DELETE FROM {table.name} WHERE id IN (2, 5)")
    step = table.maintain(only="position_deletes", min_position_files=2, checksum=True)["position_deletes"]
    assert (step.status, step.files, step.checksum) == ("done", 2, "equal")
    assert table.metadata("delete_files").count() == 1

    table.procedures.rewrite_data_files(where="v = 'a'", options={"rewrite-all": True})
    assert [f.rule for f in table.verify(depth="manifests").findings if "angling" in f.message]
    result = table.maintain(checksum=True)
    assert ran(result) == {"dangling_deletes": "done"} and result["dangling_deletes"].files == 1
    assert table.metadata("delete_files").count() == 0 and ids(table) == [3, 6, 9]
    support.assert_sound(table)


@pytest.mark.parametrize("name", ["partition", "pos"])
def test_stacked_deletes_are_compacted_away_where_a_partition_field_has_a_reserved_name(spark, lake, ns, name):
    layout = {"partition_by": [f"`{name}`"], "properties": {"write.delete.granularity": "partition"}}
    table = lake.create_table(f"{ns}.t", f"id int, `{name}` int", mode="merge-on-read", **layout)
    spark.sql(f"INSERT INTO {table.name} SELECT id, 0 FROM range(0, 40, 1, 1)")
    for key in (0, 1):
        spark.sql(f"DELETE FROM {table.name} WHERE id = {key}")
    alone = table.maintain(only="position_deletes", min_position_files=2)
    assert alone.ok and repr(name) in alone["position_deletes"].reason
    result = table.maintain(min_position_files=2)
    assert result.ok and result["compaction"].files == 1
    assert table.metadata("delete_files").count() == 0 and ids(table) == list(range(2, 40))


def test_vectors_and_equality_deletes_are_compacted_away(spark, lake, ns):
    table = make(lake, f"{ns}.t", "(1, 'a'), (2, 'b'), (3, 'c')", **support.MODES["deletion-vectors"])
    spark.sql(f"DELETE FROM {table.name} WHERE id = 1")
    support.equality_delete(spark, table, [2])
    assert table.maintain(checksum=True, sort_by="id DESC", **NOW)["compaction"].rows_checked == 1
    assert table.metadata("delete_files").count() == 0 and ids(table) == [3]
    assert not on_disk(table, "*.puffin") and len(on_disk(table, "*.parquet")) == 1


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("earlier", "later", "attempts"), [([], [2, 77], 2), ([88], [2], 1)], ids=["the first ones", "one of many"]
)
def test_equality_deletes_that_land_during_a_compaction_hold(spark, lake, ns, earlier, later, attempts):
    table, context = make(lake, f"{ns}.t", "(1, 'a'), (2, 'b')", "(3, 'c')"), spark.sparkContext
    for key in earlier:
        support.equality_delete(spark, table, [key])

    def occupy_both_cores():
        context.setJobGroup("occupying", "", interruptOnCancel=True)
        spark.range(0, 2, 1, 2).selectExpr("reflect('java.lang.Thread', 'sleep', 300000L + id)").collect()

    def wait_for_jobs(count):
        end = time.monotonic() + 120
        while len(context.statusTracker().getActiveJobsIds()) != count:
            assert time.monotonic() < end
            time.sleep(0.02)

    with ThreadPoolExecutor(2) as threads:
        try:
            wait_for_jobs(0)
            threads.submit(occupy_both_cores)
            wait_for_jobs(1)
            result = threads.submit(table.maintain, only="compaction", **PAIRS)
            wait_for_jobs(2)
            for key in later:
                support.equality_delete(spark, table, [key])
        finally:
            context.cancelJobGroup("occupying")
    step = result.result()["compaction"]
    assert ids(table) == [1, 3] and len(data_files(spark, table)) == 1
    assert (step.status, step.attempts) == ("done", attempts)


def test_the_checksum_catches_a_rewrite_that_changes_a_value(spark, lake, ns, monkeypatch):
    table, other = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')"), make(lake, f"{ns}.other", "(1, 'a'), (2, 'B')")

    def faulty(*_):
        rewrite = support.java_table(spark, table).newRewrite()
        for source, method in ((table, rewrite.deleteFile), (other, rewrite.addFile)):
            for task in tasks(source):
                method(task.file())
        rewrite.validateFromSnapshot(table.snapshot_id).commit()
        return True

    def tasks(source):
        found, listed = support.java_table(spark, source).newScan().planFiles().iterator(), []
        while found.hasNext():
            listed.append(found.next())
        return listed

    monkeypatch.setattr(rewrites.Compaction, "apply", faulty)
    result = table.maintain(checksum=True, **PAIRS, **NOW)
    assert ran(result) == {"compaction": "failed"} and result["compaction"].checksum == "different"
    table.rollback(f"before_rewrite_{table.snapshot_id}")
    assert bag(table.read()) == bag([(1, "a"), (2, "b")])


def test_a_merge_that_a_compaction_overtakes_runs_again_and_a_waiting_one_is_spared(spark, lake, ns):
    table = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')")
    with table.wap() as stage:
        stage.merge(values(spark, "(1L, 'A'), (3L, 'c')"), keys=["id"])
        assert ran(table.maintain(**PAIRS, **NOW))["compaction"] == "done"
    assert stage.result.reruns == 1

    with table.wap(name="waiting", publish=False) as stage:
        stage.merge(values(spark, "(2L, 'B')"), keys=["id"])
    assert "'waiting'" in table.maintain(rewrite_all=True, **NOW)["compaction"].reason
    table.stage("waiting").publish()
    assert bag(table.read()) == bag([(1, "A"), (2, "B"), (3, "c")])


@pytest.mark.parametrize(("retries", "status", "files"), [(0, "failed", 2), (1, "done", 1)])
def test_a_compaction_that_loses_a_race_is_retried_up_to_the_limit(spark, lake, ns, retries, status, files):
    table = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')", "(3, 'c')")
    first = spark._jvm.org.apache.iceberg.expressions.Expressions.equal("id", 1)
    context = spark.sparkContext

    def fill_both_cores():
        context.setJobGroup(ns, "keeps the compaction waiting", interruptOnCancel=True)
        spark.range(0, 2, 1, 2).selectExpr("java_method('java.lang.Thread', 'sleep', 120000 + id)").collect()

    def wait_for(count):
        deadline = time.monotonic() + 100
        while len(context.statusTracker().getActiveJobsIds()) < count:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with ThreadPoolExecutor() as threads:
        threads.submit(fill_both_cores)
        try:
            wait_for(1)
            running = threads.submit(table.maintain, retries=retries, **PAIRS)
            wait_for(2)  # the compaction has chosen its files, and has not committed
            support.java_table(spark, table).newDelete().deleteFromRowFilter(first).commit()
        finally:
            context.cancelJobGroup(ns)
    step = running.result()["compaction"]
    assert (step.status, step.attempts) == (status, retries + 1)
    assert ids(table) == [2, 3] and len(data_files(spark, table)) == files
