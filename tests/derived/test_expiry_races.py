"""A source's upkeep expires the snapshot that a run has chosen, before that run has pinned it."""

import itertools

import pytest

import spark_ice as ice
from spark_ice.consumers.pins import Pin
from spark_ice.derived.catch_up import CatchUp
from spark_ice.derived.replica import Replica
from spark_ice.pipelines.functions import Functions
from spark_ice.views.view import View
from tests.pipelines.projects import Project
from tests.support import bag, compact, data_files, expire, hidden, java_table, pins, values

COUNTS = {"by": "v", "measures": {"n": "count(*)"}}


@pytest.fixture
def source(lake, spark, ns):
    return lake.create_table(f"{ns}.source", values(spark, "(1, 'a'), (2, 'b')"))


@pytest.fixture
def busy(spark, source, monkeypatch):
    """Has a stream and its upkeep move on before calls of a method. Returns the ids that they have added."""
    numbers, added = itertools.count(10), []

    def move_on():
        added.append(next(numbers))
        spark.sql(f"INSERT INTO {source.name} VALUES ({added[-1]}, 'a')")
        compact(spark, source)
        expire(spark, source)

    def arrange(owner, method, times):
        before(monkeypatch, owner, method, move_on, times)
        return added

    return arrange


def before(monkeypatch, owner, method, action, times):
    real, turns = getattr(owner, method), itertools.count()

    def late(*arguments):
        if next(turns) < times:
            action()
        return real(*arguments)

    monkeypatch.setattr(owner, method, late)


def test_a_summary_starts_again(spark, ns, source, busy):
    source.summarize_to(f"{ns}.summary", **COUNTS)
    source.append(values(spark, "(3, 'b')"))
    busy(Pin, "hold", times=1)
    result = source.summarize_to(f"{ns}.summary", **COUNTS)
    assert (result.mode, result.pinned, result.source_snapshot_id) == ("incremental", True, source.snapshot_id)
    assert bag(spark.table(f"{ns}.summary").select("v", "n")) == bag([("a", 2), ("b", 2)])


@pytest.mark.heavy
def test_a_replica_begins_although_the_check_of_its_keys_outlasts_the_snapshots(spark, ns, source, busy):
    added, first = busy(Replica, "check", times=3), source.snapshot_id
    result = source.replicate_to(f"{ns}.replica", keys="id")
    assert (result.mode, added, pins(source)) == ("full", [10], [first])
    assert bag(spark.table(f"{ns}.replica")) == bag([(1, "a"), (2, "b")])
    assert source.replicate_to(f"{ns}.replica", keys="id").mode == "incremental"
    assert bag(spark.table(f"{ns}.replica")) == bag(source.read())


@pytest.mark.heavy
def test_a_refused_replica_leaves_no_table_and_no_pin(spark, ns, source, busy):
    source.append(values(spark, "(1, 'x')"))
    added = busy(Pin, "hold", times=1)
    with pytest.raises(ice.DuplicateKey):
        source.replicate_to(f"{ns}.replica", keys="id")
    assert (added, spark.catalog.tableExists(f"{ns}.replica"), pins(source)) == ([10], False, [])


@pytest.mark.heavy
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("row", ["(1, 'x'), (1, 'y')", "(3, NULL)"])
def test_refused_runs_add_no_pins(spark, ns, source, full, row):
    spark.sql(f"ALTER TABLE {source.name} ALTER COLUMN v DROP NOT NULL")
    call, position = {"keys": "id", "audits": ice.audits.not_null("v")}, source.snapshot_id
    source.replicate_to(f"{ns}.replica", **call)
    spark.sql(f"INSERT INTO {source.name} VALUES {row}")
    with pytest.raises((ice.DuplicateKey, ice.AuditFailed)):
        source.replicate_to(f"{ns}.replica", **call, full=full)
    assert pins(source) == [position]


@pytest.mark.heavy
def test_a_refused_change_of_a_views_columns_adds_no_pin(lake, spark, ns, source):
    position, audit = source.snapshot_id, ice.audits.not_null("w")
    lake.materialize(f"{ns}.view", f"SELECT id FROM {source.name}")
    source.append(values(spark, "(3, 'c')"))
    with pytest.raises(ice.AuditFailed):
        lake.materialize(f"{ns}.view", f"SELECT id, nullif(v, 'c') AS w FROM {source.name}", audits=audit)
    assert pins(source) == [position]
    assert lake.materialize(f"{ns}.view", f"SELECT id, v AS w FROM {source.name}", audits=audit).pinned
    assert pins(source) == [source.snapshot_id]


@pytest.mark.heavy
@pytest.mark.parametrize("row", ["(1, 'x'), (1, 'y')", "(3, 'bad')"])
def test_a_refused_replica_keeps_a_second_pin_only_with_its_stage(lake, spark, ns, source, row):
    call = {"keys": "id", "audits": ice.audits.holds("v <> 'bad'"), "on_failure": "keep"}
    source.replicate_to(f"{ns}.replica", **call)
    source.append(values(spark, row))
    with pytest.raises((ice.DuplicateKey, ice.AuditFailed)):
        source.replicate_to(f"{ns}.replica", **call)
    assert len(pins(source)) - 1 == len(lake.table(f"{ns}.replica").stages()) == ("bad" in row)


@pytest.mark.heavy
def test_a_snapshot_that_has_expired_but_still_has_its_files_is_not_taken(spark, ns, source, monkeypatch):
    source.summarize_to(f"{ns}.summary", **COUNTS)
    source.append(values(spark, "(3, 'b')"))

    def half_an_expiry():
        source.append(values(spark, "(10, 'a')"))
        expiry = java_table(spark, source).expireSnapshots().expireOlderThan(2**62).retainLast(1)
        expiry.cleanExpiredFiles(False).commit()

    before(monkeypatch, Pin, "hold", half_an_expiry, times=1)
    assert source.summarize_to(f"{ns}.summary", **COUNTS).mode == "incremental"
    assert pins(source) == [source.snapshot_id]
    assert bag(spark.table(f"{ns}.summary").select("v", "n")) == bag([("a", 2), ("b", 2)])


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["summary", "unpinned summary", "view"])
def test_a_snapshot_before_the_head_expires(lake, spark, ns, source, monkeypatch, kind):
    def follow():
        if kind == "view":
            return lake.materialize(f"{ns}.counts", f"SELECT v, count(*) AS n FROM {source.name} GROUP BY v")
        return source.summarize_to(f"{ns}.counts", **COUNTS, pin=kind == "summary")

    follow()
    source.append(values(spark, "(3, 'b')"))
    compact(spark, source)
    place = (View, "refresh") if kind == "view" else (CatchUp, "_advance")
    before(monkeypatch, *place, lambda: expire(spark, source), times=1)
    assert follow().source_snapshot_id == source.snapshot_id
    assert bag(spark.table(f"{ns}.counts").select("v", "n")) == bag([("a", 1), ("b", 2)])


@pytest.mark.heavy
@pytest.mark.parametrize("runner", ["refresh", "pipeline"])
def test_a_view_that_loses_every_race_stops_no_other(lake, ns, source, busy, tmp_path, monkeypatch, runner):
    project = Project(lake, ns, tmp_path)
    project.table("calm", "(1, 'a')")
    project.views(a="SELECT * FROM source", b="SELECT * FROM calm")
    project.run()
    for name in ("source", "calm"):
        project.insert(name, "(3, 'b')")
    monkeypatch.setattr("spark_ice.views.run.RUN_ATTEMPTS", 2)
    busy(Pin, "hold", times=2)
    lost, other = (lake.refresh(ns) if runner == "refresh" else project.run(parallel=1)).tables
    assert (lost.mode, other.mode, project.rows("b")) == ("failed", "incremental", [(1, "a"), (3, "b")])
    assert project.rows("a") == [(1, "a"), (2, "b")]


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
    options, seen = {"into": lake.create_table(f"{ns}.log", "id int")} if into else {}, []

    def consume():
        return source.consume("log", lambda rows, *_: seen.append(sorted(row.id for row in rows.collect())), **options)

    busy(Pin, "hold", times=1)
    result = consume()
    assert (result.pinned, result.source_snapshot_id, seen) == (True, source.snapshot_id, [[1, 2, 10]])
    assert consume().mode == "noop"


def test_a_consumer_does_not_start_again_for_a_race_that_its_function_lost(lake, spark, ns, source, busy, monkeypatch):
    outer, calls = lake.create_table(f"{ns}.outer", spark.range(1)), []
    monkeypatch.setattr("spark_ice.derived.consuming.RUN_ATTEMPTS", 2)

    def function(rows):
        calls.append(rows.count())
        busy(Pin, "hold", times=2)
        source.consume("inner", lambda _: None)

    with pytest.raises(ice.CommitConflict, match="expired while"):
        outer.consume("outer", function)
    assert calls == [1]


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
