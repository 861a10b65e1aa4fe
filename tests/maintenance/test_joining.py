"""Upkeep's compaction that copies row groups, and the files that it must leave to Spark."""

import threading

import pyarrow.parquet as pq
import pytest

from spark_ice.engine.jvm import drafts
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.health import Candidates
from spark_ice.engine.maintenance.joining import Join
from spark_ice.engine.maintenance.swapping import Swap
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import Policy, Upkeep, planner
from spark_ice.maintenance.turns import Turn
from spark_ice.maintenance.upkeep import run_upkeep
from tests import support
from tests.maintenance.tables import insert, local, make, on_disk
from tests.support import bag, ids

PAIRS = Policy(min_input_files=2).properties()
MERGE_ON_READ = {**PAIRS, "write.delete.mode": "merge-on-read"}


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(planner, "LEAST_JOINED_ROW_GROUP", 0)


def tidy(table):
    """The table's live files afterwards. No other may be on disk, but those that it had."""
    before = set(on_disk(table, "data/**/*.parquet"))
    result = run_upkeep(table.handle, Upkeep(), force=True)
    assert not [step.error for step in result.steps if step.error]
    live = set(map(local, support.data_files(table.spark, table)))
    assert set(on_disk(table, "data/**/*.parquet")) - before <= live
    support.assert_sound(table)
    return sorted(live)


def is_joined(path):
    return path.name.startswith("joined-")


@pytest.mark.core
def test_large_row_groups_are_copied_without_a_spark_job(spark, lake, ns):
    table = lake.create_table(f"{ns}.t", "id bigint, v binary", properties=MERGE_ON_READ)
    for start in (0, 20_000):
        table.append(spark.range(start, start + 20_000, 1, 1).selectExpr("id", "unhex(sha2(string(id), 512)) AS v"))
    before = bag(table.read().selectExpr("count(*)", "sum(hash(id, v))"))
    with support.counting_jobs(spark) as jobs:
        run_upkeep(table.handle, Upkeep(), force=True)
    (path,) = tidy(table)
    assert not jobs and is_joined(path) and pq.ParquetFile(path).num_row_groups == 2
    assert pq.read_table(path)["id"].sort().to_pylist() == list(range(40_000))
    assert bag(table.read().selectExpr("count(*)", "sum(hash(id, v))")) == before
    spark.sql(f"DELETE FROM {table.name} WHERE id IN (7, 20007)")  # by their positions in the joined file
    assert ids(table.read().where("id % 20000 IN (7, 8)")) == [8, 20_008]


def test_a_joined_file_has_the_partition_and_metrics_of_a_rewritten_one(spark, lake, ns, any_size):
    columns = "id bigint, v string, x double, d decimal(20, 2), s struct<f: float, t: timestamp>, m map<int, string>"
    nested = "named_struct('f', {0}F, 't', TIMESTAMP '2026-01-0{0}'), map({0}, 'm')"
    table = lake.create_table(f"{ns}.t", columns, partition_by="v", properties=PAIRS)
    insert(table, f"(1, 'a/b', -1.5D, 1.25, {nested.format(1)}), (2, NULL, NULL, NULL, NULL, NULL)")
    insert(table, f"(3, 'a/b', 7D, -9.75, {nested.format(3)}), (4, NULL, NULL, NULL, NULL, NULL)")
    before = bag(table.read())

    def entries():
        return bag(
            table.metadata("data_files").selectExpr(
                "partition", "record_count", "value_counts", "null_value_counts", "lower_bounds", "upper_bounds"
            )
        ), bag(table.metadata("data_files").selectExpr("nan_value_counts"))

    assert list(map(is_joined, tidy(table))) == [True, True] and bag(table.read()) == before
    joined = entries()
    support.compact(spark, table)
    assert joined == entries()


REASONS = {
    "nan": "may hold NaN",
    "no counts of nan": "without bounds",
    "long value": "without bounds",
    "schema": "present schema",
    "partitioning": "another partitioning",
    "nullability": "schemas differ",
    "deletes": "",
}


@pytest.mark.heavy
@pytest.mark.parametrize("cause", REASONS)
def test_files_that_a_copy_would_get_wrong_are_rewritten(spark, lake, ns, any_size, caplog, cause):
    caplog.set_level("DEBUG", Join.__module__)
    uncounted = {"write.metadata.metrics.default": "none"} if cause == "no counts of nan" else {}
    table = lake.create_table(f"{ns}.t", "id bigint, v string, x double", properties={**MERGE_ON_READ, **uncounted})
    insert(table, "(1, 'a', 1D), (2, 'a', 2D)")
    x, v = (
        "coalesce(double('nan'), 0D)" if "nan" in cause else "4D",
        "repeat('z', 5000)" if cause == "long value" else "'b'",
    )
    insert(table, f"(3, {v}, 300D), (4, {'NULL' if cause == 'nullability' else v}, {x})")
    table.set_properties({"write.metadata.metrics.default": None})
    if cause == "schema":
        spark.sql(f"ALTER TABLE {table.name} DROP COLUMN v")
        spark.sql(f"ALTER TABLE {table.name} ADD COLUMN v string AFTER id")
    if cause == "deletes":
        spark.sql(f"DELETE FROM {table.name} WHERE id = 2")
    if cause == "partitioning":
        spark.sql(f"ALTER TABLE {table.name} ADD PARTITION FIELD v")
    files, before = support.data_files(spark, table), bag(table.read().selectExpr("id", "v", "string(x)"))
    assert not any(is_joined(path) or path in map(local, files) for path in tidy(table))
    assert bag(table.read().selectExpr("id", "v", "string(x)")) == before
    assert ids(table.read().where("x = 300")) == [3] and REASONS[cause] in caplog.text


def test_a_column_that_parquet_renames_keeps_its_values_out_of_the_manifests(lake, ns, any_size):
    properties = {**PAIRS, "write.metadata.metrics.column.e-mail": "none"}
    table = lake.create_table(f"{ns}.t", "id bigint, `e-mail` string", properties=properties)
    insert(table, "(1, 'a@example.com')")
    insert(table, "(2, 'b@example.com')")
    tidy(table)
    (entry,) = table.metadata("data_files").collect()
    assert list(entry.lower_bounds) == list(entry.upper_bounds) == [1] and ids(table) == [1, 2]


def test_a_delete_that_lands_during_a_join_is_not_undone(spark, lake, ns, any_size, monkeypatch):
    table, real = make(lake, f"{ns}.t", "(1, 'a'), (2, 'b')", "(3, 'c')", properties=MERGE_ON_READ), Swap.commit

    def commit(swap):
        insert(table, "(4, 'd')")
        spark.sql(f"DELETE FROM {table.name} WHERE id = 2")
        real(swap)

    monkeypatch.setattr(Swap, "commit", commit)
    run_upkeep(table.handle, Upkeep(), force=True)
    assert ids(table) == [1, 3, 4] and len(support.data_files(spark, table)) == 1
    assert not on_disk(table, "joined-*")


def before_the_commit(monkeypatch, change):
    real, changes = Swap.commit, [change]
    monkeypatch.setattr(Swap, "commit", lambda swap: (changes and changes.pop()(), real(swap)))


@pytest.mark.heavy
@pytest.mark.parametrize("least", [0, 2**40], ids=["joined", "rewritten"])
def test_an_equality_delete_that_lands_meanwhile_is_not_dropped(spark, lake, ns, monkeypatch, least):
    monkeypatch.setattr(planner, "LEAST_JOINED_ROW_GROUP", least)
    table = make(lake, f"{ns}.t", "(1, 'a'), (2, 'b')", "(3, 'c')", properties=PAIRS)
    before_the_commit(monkeypatch, lambda: (support.equality_delete(spark, table, [2]), insert(table, "(2, 'z')")))
    run_upkeep(table.handle, Upkeep(), force=True, turn=Turn(threading.RLock()))
    assert bag(table.read()) == bag([(1, "a"), (2, "z"), (3, "c")]) and len(support.data_files(spark, table)) == 1
    assert not on_disk(table, "joined-*")
    support.assert_sound(table)


@pytest.mark.heavy
def test_a_join_that_loses_to_another_compaction_leaves_no_file(spark, lake, ns, any_size, monkeypatch):
    table = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')", properties=PAIRS)
    before_the_commit(monkeypatch, lambda: support.compact(spark, table))
    assert list(map(is_joined, tidy(table))) == [False] and ids(table) == [1, 2] and not on_disk(table, "joined-*")


@pytest.mark.heavy
@pytest.mark.parametrize("times", [1, 2], ids=["after another commit", "twice"])
def test_a_commit_that_is_refused_or_sent_twice_keeps_its_files(spark, lake, ns, any_size, monkeypatch, times):
    table, real, sent = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')", properties=PAIRS), LoadedTable.commit, []

    def commit(loaded, edit):
        if edit.draft and not sent:
            sent.append(edit)
            if times == 2:
                real(loaded, edit)
            insert(table, "(3, 'c')")
        real(loaded, edit)

    monkeypatch.setattr(LoadedTable, "commit", commit)
    run_upkeep(table.handle, Upkeep(), force=True)
    assert sent and ids(table) == [1, 2, 3] and on_disk(table, "joined-*")
    named = table.metadata("all_manifests").select("path").union(table.metadata("snapshots").select("manifest_list"))
    assert set(on_disk(table, "*.avro")) == {local(row[0]) for row in named.collect()}
    support.assert_sound(table)


@pytest.mark.heavy
@pytest.mark.parametrize("moment", ["join", "commit"])
def test_a_new_partitioning_has_the_compaction_planned_again(spark, lake, ns, any_size, monkeypatch, moment):
    table, real = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')", properties=PAIRS), getattr(Swap, moment)

    def after_the_change(*arguments):
        monkeypatch.setattr(Swap, moment, real)
        spark.sql(f"ALTER TABLE {table.name} ADD PARTITION FIELD v")
        insert(table, "(3, 'c')")
        return real(*arguments)

    monkeypatch.setattr(Swap, moment, after_the_change)
    run_upkeep(table.handle, Upkeep(), force=True)
    assert bag(table.metadata("data_files").select("partition.v")) == bag([("a",), ("b",), ("c",)])
    assert ids(table) == [1, 2, 3] and not on_disk(table, "joined-*")


@pytest.mark.heavy
def test_a_third_draft_names_no_manifest_that_the_second_merged_away(spark, lake, ns, any_size, monkeypatch):
    properties = {**PAIRS, "commit.manifest.min-count-to-merge": "5"}
    table, real = make(lake, f"{ns}.t", "(1, 'a')", "(2, 'b')", properties=properties), drafts.applied
    others = [[], ["(3, 'c')", "(4, 'd')"], ["(5, 'e')"]]  # the last brings the table's own manifests to five

    def applied(*arguments):
        for batch in others.pop(0) if others else ():
            insert(table, batch)
        return real(*arguments)

    monkeypatch.setattr(drafts, "applied", applied)
    run_upkeep(table.handle, Upkeep(), force=True)
    assert not others and ids(table) == [1, 2, 3, 4, 5] and on_disk(table, "joined-*")
    support.assert_sound(table)


def state(version=2, **more):
    return TableState({"location": "t", "format-version": version, **more}, "m")


def found(*groups):
    sizes = [size for group in groups for size in group]
    return Candidates({str(at): size for at, size in enumerate(sizes)}, groups, 0)


def test_what_is_joined():
    medium = found([2 << 20] * 8)
    assert planner.may_join(state(), Policy(), medium)
    assert not planner.may_join(state(), Policy(), found([2 << 20] * 8, [9000] * 8))
    assert not planner.may_join(state(), Policy(target_file_size="10MiB"), medium)
    assert not planner.may_join(state(3), Policy(), medium)
    assert not planner.may_join(state(**{"default-sort-order-id": 1}), Policy(), medium)
    for key, value in {"write.format.default": "ORC", "write.parquet.bloom-filter-enabled.column.id": "true"}.items():
        assert not planner.may_join(state(properties={key: value}), Policy(), medium)


def test_the_files_of_new_batches_do_not_have_a_large_one_rewritten():
    policy, below = Policy(min_input_files=8), 48 << 20
    assert not planner.fills_its_class(state(), policy, found([30 << 20, *[9000] * 20]), below)
    assert planner.fills_its_class(state(), policy, found([*[30 << 20] * 7, 9000]), below)
    assert planner.fills_its_class(state(), policy, found([9000] * 8), 256 << 10)
