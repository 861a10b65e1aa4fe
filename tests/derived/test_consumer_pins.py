"""A function can't be rebuilt, so the snapshot at its position stays pinned whatever becomes of a run."""

import datetime as dt
from contextlib import suppress

import pytest

import spark_ice as ice
from spark_ice.consumers.pins import FUNCTION, Pin, forget, function_records
from tests.support import expire, ids, pins, rollback, values

heavy = pytest.mark.heavy


@pytest.fixture
def source(lake, spark, ns):
    return lake.create_table(f"{ns}.source", values(spark, "(1, 'a'), (2, 'b')"))


@pytest.fixture
def log(lake, ns):
    return lake.create_table(f"{ns}.log", "id int")


def copy(rows, stage):
    stage.append(rows.select("id"))


def move_on(spark, source, key):
    source.append(values(spark, f"({key}, 'z')"))
    expire(spark, source)


@pytest.mark.parametrize(
    "how", ["unpublished", pytest.param("token", marks=heavy), pytest.param("discarded", marks=heavy)]
)
def test_a_run_that_publishes_nothing_leaves_the_position_pinned(spark, source, log, how):
    source.consume("c", copy, into=log, token="first")
    source.append(values(spark, "(3, 'c')"))
    function = (lambda _, stage: stage.discard()) if how == "discarded" else copy
    options = {"token": {"token": "first"}, "unpublished": {"publish": False}}.get(how, {})
    assert "has not moved" in source.consume("c", function, into=log, **options).reason
    assert (ids(log), [one.commits_behind for one in source.consumers()]) == ([1, 2], [1])
    for stage in log.stages():
        log.stage(stage.name).discard()
    move_on(spark, source, 4)
    source.consume("c", copy, into=log)
    assert (ids(log), pins(source)) == ([1, 2, 3, 4], [source.snapshot_id])


def by_hand(source, log, **options):
    source.consume("c", copy, into=log, publish=False, **options)
    log.stage(log.stages()[0].name).publish()


@heavy
@pytest.mark.parametrize("is_first", [True, False])
def test_maintenance_keeps_the_position_of_a_stage_that_was_published_by_hand(spark, source, log, is_first):
    if not is_first:
        source.consume("c", copy, into=log)
    source.append(values(spark, "(3, 'c')"))
    by_hand(source, log, pin_for=dt.timedelta(milliseconds=1))
    source.append(values(spark, "(4, 'd')"))
    source.maintain(keep_snapshots=1, keep_for="0s")
    source.consume("c", copy, into=log)
    assert (ids(log), pins(source)) == ([1, 2, 3, 4], [source.snapshot_id])


@heavy
def test_stages_that_are_published_by_hand_move_the_pin_one_run_later(spark, source, log):
    heads = []
    for key in (3, 4, 5):
        source.append(values(spark, f"({key}, 'c')"))
        heads.append(source.snapshot_id)
        by_hand(source, log)
    assert (ids(log), set(pins(source))) == ([1, 2, 3, 4, 5], set(heads[1:]))
    assert [one.snapshot_id for one in source.consumers()] == [heads[1]]


@heavy
def test_a_run_with_nothing_new_drops_the_pin_of_one_that_failed(spark, source):
    position = source.consume("c", lambda _: None).source_snapshot_id
    source.append(values(spark, "(3, 'c')"))
    with suppress(ZeroDivisionError):
        source.consume("c", lambda _: 1 / 0)
    rollback(spark, source, position)
    assert (source.consume("c", lambda _: None).mode, pins(source)) == ("noop", [position])


@heavy
def test_a_run_with_nothing_new_pins_again_and_learns_its_targets_new_name(lake, spark, ns, source, log):
    source.consume("c", copy, into=log)
    source.release("c")
    assert source.consume("c", copy, into=log).pinned and pins(source) == [source.snapshot_id]
    spark.sql(f"ALTER TABLE {log.name} RENAME TO {ns}.renamed")
    source.consume("c", copy, into=lake.table(f"{ns}.renamed"))
    source.release(f"{ns}.renamed")
    assert pins(source) == []


@heavy
def test_a_function_that_publishes_and_then_meets_bad_rows_keeps_its_pin(spark, source, log):
    def function(rows, stage):
        copy(rows, stage)
        stage.publish()
        raise ice.DataError("in another table")

    with pytest.raises(ice.DataError):
        source.consume("c", function, into=log, on_failure="discard")
    move_on(spark, source, 3)
    source.consume("c", copy, into=log)
    assert ids(log) == [1, 2, 3]


@heavy
def test_a_refused_copy_leaves_the_pin_that_another_may_be_using(spark, source):
    def refuse(_):
        raise ice.DataError("refused")

    with pytest.raises(ice.DataError):
        source.consume("c", refuse)
    assert pins(source) == [source.snapshot_id]


@heavy
def test_a_position_that_has_expired_is_not_reported_as_pinned(spark, source, log):
    def function(rows, stage):
        copy(rows, stage)
        forget(source.handle, [one.identity for one in function_records(source.handle.load().state)])
        move_on(spark, source, 3)

    assert (source.consume("c", function, into=log).pinned, pins(source)) == (False, [])


@pytest.mark.parametrize("apart", ["table", pytest.param("branch", marks=heavy)])
def test_one_name_has_a_pin_for_each_target(lake, spark, ns, source, log, apart):
    source.consume("c", copy, into=log)
    if apart == "table":
        place, other = f"{ns}.other", {"into": lake.create_table(f"{ns}.other", "id int")}
    else:
        spark.sql(f"ALTER TABLE {log.name} CREATE BRANCH `my-dev`")
        place, other = f"{ns}.log.`branch_my-dev`", {"into": log, "target": "my-dev"}
    source.append(values(spark, "(3, 'c')"))
    source.consume("c", copy, **other)
    move_on(spark, source, 4)
    source.consume("c", copy, into=log)
    assert (ids(log), len(source.consumers())) == ([1, 2, 3, 4], 2)
    source.release(place)
    assert ([one.commits_behind for one in source.consumers()], pins(source)) == ([0], [source.snapshot_id])


@heavy
def test_a_target_that_is_made_again_takes_over_the_pin(lake, spark, source, log):
    source.consume("c", copy, into=log)
    log.drop()
    source.append(values(spark, "(3, 'c')"))
    assert source.consume("c", copy, into=lake.create_table(str(log.name), "id int")).mode == "full"
    assert (len(source.consumers()), pins(source)) == (1, [source.snapshot_id])


@pytest.mark.parametrize("has_news", [False, pytest.param(True, marks=heavy)])
@pytest.mark.parametrize("older", ["into: c", pytest.param(None, marks=heavy)])
def test_a_record_that_does_not_name_its_target_is_replaced(spark, source, log, older, has_news):
    source.consume("c", copy, into=log)
    source.release("c")
    assert Pin(source.handle, "c", FUNCTION, dt.timedelta(days=1), target=older).settle(source.snapshot_id, ())
    if has_news:
        move_on(spark, source, 3)
    assert source.consume("c", copy, into=log).pinned
    assert [one.into for one in function_records(source.handle.load().state)] == [str(log.name)]
    assert (ids(log), pins(source)) == ([1, 2, 3][: 2 + has_news], [source.snapshot_id])


@pytest.mark.parametrize("ending", ["release", pytest.param("success", marks=heavy)])
def test_a_failed_first_run_has_no_position_and_leaves_nothing_for_good(source, ending):
    with suppress(ZeroDivisionError):
        source.consume("c", lambda _: 1 / 0)
    assert [(one.name, one.snapshot_id) for one in source.consumers()] == [("c", None)]
    assert pins(source) == [source.snapshot_id]
    if ending == "success":
        assert source.consume("c", lambda _: None).mode == "full"
    else:
        source.release("c")
    assert len(function_records(source.handle.load().state)) == len(pins(source)) == (ending == "success")
