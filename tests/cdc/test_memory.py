"""Remembered deletes follow the target through rollbacks, crashes, races and expiry, and are forgotten on time."""

from __future__ import annotations

import datetime as dt

import pytest

from spark_ice import audits
from spark_ice.cdc import batch, memory
from spark_ice.errors import PublishConflict, ReceiptUnprovable
from spark_ice.maintenance import Policy
from tests import support
from tests.cdc.frames import contents, frame

OPTIONS = {"keys": ["id"], "sequence_by": "lsn", "apply_as_deletes": "op = 'd'", "except_column_list": ["op"]}


@pytest.fixture
def table(lake, ns):
    return lake.table(f"{ns}.t")


@pytest.fixture
def apply(spark, table):
    def run(*rows, **options):
        return table.apply_changes(frame(spark, "id int, lsn bigint, op string", rows), **OPTIONS, **options)

    return run


def side_table(lake, ns):
    (found,) = (table for table in lake.tables(ns) if "_ice_cdc_" in table.name)
    return found


def test_a_rollback_takes_the_memory_back_though_its_table_was_expired(spark, lake, ns, table, apply):
    before = apply((1, 20, "d"), (5, 1, "c")).snapshot_id
    apply((2, 20, "d"))
    apply((3, 20, "d"))
    support.expire(spark, side_table(lake, ns))
    support.rollback(spark, table, before)
    apply((1, 10, "u"), (2, 10, "u"), (4, 20, "d"))
    assert contents(table) == [(2, 10), (5, 1)]

    support.compact(spark, table)
    support.expire(spark, table)
    apply((1, 11, "u"), (3, 11, "u"), (4, 11, "u"), (6, 1, "d"))
    assert contents(table) == [(2, 10), (3, 11), (5, 1)]
    assert sum(ref.name.startswith("ice_memory_") for ref in side_table(lake, ns).refs()) <= 4
    support.assert_sound(side_table(lake, ns))


def test_an_undo_takes_the_memory_back_from_under_later_commits(spark, table, apply):
    apply((1, 1, "c"), (9, 20, "d"))
    wrong = apply((1, 20, "d"), (2, 20, "d")).snapshot_id
    apply((3, 1, "c"))
    table.undo(wrong)
    apply((1, 10, "u"), (2, 10, "c"), (9, 10, "c"))
    assert contents(table) == [(1, 10), (2, 10), (3, 1)]


@pytest.mark.heavy
@pytest.mark.parametrize("scd_type", [1, 2])
def test_an_undo_is_refused_under_later_memory_and_works_from_the_last_batch_back(
    spark, lake, ns, table, apply, scd_type
):
    apply((1, 1, "c"), (9, 20, "d"), stored_as_scd_type=scd_type)
    first, second = (apply((key, 20, "d"), stored_as_scd_type=scd_type).snapshot_id for key in (1, 2))
    support.compact(spark, table)
    support.expire(spark, side_table(lake, ns))
    with pytest.raises(PublishConflict, match="Undo the later ones first"):
        table.undo(first)
    table.undo(second), table.undo(first)
    apply((1, 10, "u"), (2, 10, "c"), (9, 10, "c"), stored_as_scd_type=scd_type)
    assert [row[:2] for row in contents(table) if scd_type == 1 or row[3] is None] == [(1, 10), (2, 10)]


@pytest.mark.heavy
def test_undoing_the_first_batch_forgets_all_and_undoing_that_remembers_it_again(spark, table, apply):
    first = apply((1, 20, "d"), (5, 1, "c")).snapshot_id
    table.append(frame(spark, "id int, lsn bigint", [(6, 1)]))
    undone = table.undo(first).snapshot_id
    late = apply((1, 10, "c")).snapshot_id
    assert contents(table) == [(1, 10), (6, 1)]
    table.undo(late), table.undo(undone)
    apply((1, 10, "c"))
    assert contents(table) == [(5, 1), (6, 1)]


def test_versions_that_were_deleted_or_changed_by_hand_are_not_brought_back(spark, table):
    def apply(*rows):
        events = frame(spark, "id int, name string, lsn int", rows)
        options = {"stored_as_scd_type": 2, "except_column_list": ["lsn"], "apply_as_deletes": "name IS NULL"}
        table.apply_changes(events, keys=["id"], sequence_by="lsn", **options)

    apply(*((key, name, lsn) for key in (1, 2, 3) for name, lsn in (("a", 10), ("b", 20))), (4, "a", 10), (4, "a", 20))
    table.delete("id = 1 OR id = 2 AND name = 'a'")
    spark.sql(f"UPDATE {table.name} SET name = 'masked' WHERE id = 3 AND name = 'a'")
    apply((1, None, 30), (2, "c", 30), (3, None, 30), (4, "late", 15))
    assert contents(table) == [
        *[(2, "b", 20, 30), (2, "c", 30, None)],
        *[(3, "b", 20, 30), (3, "masked", 10, 20)],
        *[(4, "a", 10, 15), (4, "a", 20, None), (4, "late", 15, 20)],
    ]


def test_a_crash_between_the_two_commits_leaves_a_delete_that_never_happened(table, apply, monkeypatch):
    apply((1, 1, "c"), (9, 1, "d"))

    def die(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch, "write_once", die)
        apply((1, 20, "d"), (2, 20, "d"))
    apply((1, 10, "u"), (2, 10, "c"), (9, 0, "c"), (8, 1, "d"))
    assert contents(table) == [(1, 10), (2, 10)]


def test_the_loser_of_a_race_starts_again_from_the_winner_s_deletes(table, apply):
    rivals = [[(1, 20, "d"), (3, 10, "c")]]

    def let_the_rival_in(_):
        while rivals:
            apply(*rivals.pop())
        return True

    apply((1, 10, "c"), (2, 20, "d"), (3, 20, "d"), (4, 1, "c"), audits=[audits.custom(let_the_rival_in)])
    assert not rivals
    assert contents(table) == [(4, 1)]
    apply((1, 11, "u"), (2, 11, "u"))
    assert (contents(table), table.stages()) == ([(4, 1)], [])


def test_deletes_are_forgotten_after_their_span_but_a_truncate_is_not(table, apply):
    options = {"remember_deletes_for": dt.timedelta(0), "apply_as_truncates": "op = 't'"}
    apply((1, 20, "d"), (None, 5, "t"), **options)
    apply((3, 30, "c"), **options)
    apply((1, 10, "u"), (2, 4, "u"), **options)
    assert contents(table) == [(1, 10), (3, 30)]


def test_a_lost_memory_stops_the_table_until_it_is_reset(lake, ns, table, apply):
    apply((1, 20, "d"))
    side_table(lake, ns).drop(purge=False)
    with pytest.raises(ReceiptUnprovable, match="reset_memory=True"):
        apply((1, 10, "u"))
    apply((2, 10, "c"), reset_memory=True)
    apply((3, 10, "c"))
    assert contents(table) == [(2, 10), (3, 10)]


def test_the_memory_s_files_are_merged_as_they_pile_up(spark, lake, ns, table, apply, monkeypatch):
    monkeypatch.setattr(memory, "_FAN_IN", 2)
    for key in range(4):
        apply((key, 20, "d"))
    side = side_table(lake, ns)
    newest = max(ref.name for ref in side.refs() if ref.name.startswith("ice_memory_"))
    assert side.read(ref=newest).selectExpr("count(*)", "count(DISTINCT _file)").first() == (4, 1)
    apply(*((key, 10, "u") for key in range(5)))
    assert contents(table) == [(4, 10)]


def test_tidying_the_side_table_minds_its_policy_and_a_waiting_stage(spark, lake, ns, table, apply, monkeypatch):
    def retained():
        return {snapshot["snapshot-id"] for snapshot in support.metadata(spark, side)["snapshots"]}

    monkeypatch.setattr(memory, "_FAN_IN", 2)  # so every second batch tidies
    apply((0, 20, "d"))
    side = side_table(lake, ns)
    side.set_properties(Policy(keep_for="14d").properties())
    apply((1, 20, "d"))
    unheld = retained() - {ref.snapshot_id for ref in side.refs()}
    assert unheld

    side.set_properties({"spark-ice.maintenance": None})
    before = retained()
    with side.wap(name="waiting", publish=False) as stage:
        for _ in range(2):
            stage.append(side.read(snapshot=max(ref.snapshot_id for ref in side.refs() if "memory" in ref.name)))
    staged = retained() - before
    apply((2, 20, "d"))
    apply((3, 20, "d"))
    assert len(staged) == 2 and staged <= retained() and not unheld & retained()
    apply(*((key, 10, "u") for key in range(5)))
    assert contents(table) == [(4, 10)]


def test_a_batch_reads_only_the_files_that_hold_its_keys(spark, lake, ns):
    table = lake.create_table(f"{ns}.t", "id int, lsn bigint", mode="merge-on-read")
    spark.range(0, 100, 1, 1).selectExpr("CAST(id AS INT) AS id", "0L AS lsn").writeTo(table.name).append()
    cold = support.data_files(spark, table)
    spark.range(100, 103, 1, 1).selectExpr("CAST(id AS INT) AS id", "0L AS lsn").writeTo(table.name).append()
    events = frame(spark, "id int, lsn bigint, op string", [(100, 1, "u"), (101, 1, "d"), (200, 1, "c")])
    with support.hidden(cold), support.counting_jobs(spark) as jobs:
        table.apply_changes(events, **OPTIONS)
    assert [row for row in contents(table) if row[0] >= 99] == [(100, 1), (102, 0), (200, 1), (99, 0)]
    assert len(jobs) <= 10
