"""A source's upkeep expires the snapshot that a run has chosen, before that run has pinned it."""

import itertools

import pytest

import spark_ice as ice
from spark_ice.consumers.pins import Pin
from spark_ice.derived.replica import Replica
from spark_ice.pipelines.functions import Functions
from spark_ice.views.view import View
from tests.pipelines.projects import Project
from tests.support import bag, compact, data_files, expire, hidden, values


@pytest.fixture
def source(lake, spark, ns):
    return lake.create_table(f"{ns}.source", values(spark, "(1, 'a'), (2, 'b')"))


@pytest.fixture
def busy(spark, source, monkeypatch):
    """Has a stream and its upkeep move on before calls of a method. Returns the ids that they have added."""
    numbers, added = itertools.count(10), []

    def before(owner, method, times):
        real = getattr(owner, method)

        def late(*arguments):
            if len(added) < times:
                added.append(next(numbers))
                spark.sql(f"INSERT INTO {source.name} VALUES ({added[-1]}, 'a')")
                compact(spark, source)
                expire(spark, source)
            return real(*arguments)

        monkeypatch.setattr(owner, method, late)
        return added

    return before


def test_a_summary_starts_again(spark, ns, source, busy):
    call = {"by": "v", "measures": {"n": "count(*)"}}
    source.summarize_to(f"{ns}.summary", **call)
    source.append(values(spark, "(3, 'b')"))
    busy(Pin, "hold", times=1)
    result = source.summarize_to(f"{ns}.summary", **call)
    assert (result.mode, result.pinned, result.source_snapshot_id) == ("incremental", True, source.snapshot_id)
    assert bag(spark.table(f"{ns}.summary").select("v", "n")) == bag([("a", 2), ("b", 2)])


@pytest.mark.heavy
def test_a_replica_begins_although_each_check_of_its_keys_outlasts_the_snapshots(spark, ns, source, busy):
    added = busy(Replica, "check", times=3)
    result = source.replicate_to(f"{ns}.replica", keys="id")
    assert (result.mode, result.pinned, added) == ("full", True, [10, 11])
    assert bag(spark.table(f"{ns}.replica")) == bag([(1, "a"), (2, "b"), (10, "a")])
    assert source.replicate_to(f"{ns}.replica", keys="id").mode == "incremental"
    assert bag(spark.table(f"{ns}.replica")) == bag(source.read())


@pytest.mark.heavy
@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("strategy", ["incremental", "full"])
def test_a_view_starts_again(lake, spark, ns, source, busy, strategy, is_new):
    query = f"SELECT a.v, count(*) AS n FROM {source.name} a JOIN {source.name} b USING (v) GROUP BY a.v"
    if not is_new:
        lake.materialize(f"{ns}.view", query, strategy=strategy)
        source.append(values(spark, "(3, 'b')"))
    added = busy(View, "refresh", times=1)
    assert lake.materialize(f"{ns}.view", query, strategy=strategy).pinned if is_new else lake.refresh(f"{ns}.view").ok
    assert added and bag(spark.table(f"{ns}.view")) == bag(spark.sql(query))


@pytest.mark.parametrize("into", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_a_consumer_starts_again_before_its_function_is_called(lake, ns, source, busy, into):
    options, calls = {"into": lake.create_table(f"{ns}.log", "id int")} if into else {}, []

    def consume():
        return source.consume("log", lambda rows, *_: calls.append(sorted(row.id for row in rows.collect())), **options)

    busy(Pin, "hold", times=1)
    result = consume()
    assert (result.pinned, result.source_snapshot_id, calls) == (True, source.snapshot_id, [[1, 2, 10]])
    assert consume().mode == "noop"


@pytest.mark.heavy
def test_a_pipeline_starts_again_if_its_function_cannot_read_its_rows(lake, ns, source, busy, tmp_path):
    project = Project(lake, ns, tmp_path)
    project.write(
        "models/last.py",
        """
        from spark_ice import pipelines as dp

        @dp.materialized_view
        def last(spark):
            rows = spark.table("source")
            return rows.where(rows.id == max(row.id for row in rows.collect()))
        """,
    )
    added = busy(Functions, "call", times=2)
    assert project.modes() == {"last": "full"}
    assert (added, project.rows("last")) == ([10, 11], [(11, "a")])


def test_a_file_that_is_really_lost_is_no_race(spark, ns, source):
    with hidden(data_files(spark, source)), pytest.raises(ice.QueryError, match="does not exist"):
        source.replicate_to(f"{ns}.replica", keys="id")
    assert not spark.catalog.tableExists(f"{ns}.replica")
