"""An undo takes back all that came with a publish, wherever that lies in the history."""

import time

import pytest

import spark_ice as ice
from spark_ice import audits
from tests.support import bag, compact, expire, ids

REJECTING = {"audits": [audits.holds("v <> 'bad'")], "on_failure": ice.Quarantine(max_share=0.9)}


@pytest.mark.parametrize("is_head", [True, False])
def test_tokens_and_quarantined_rows_go_and_come_back_with_their_rows(lake, table, rows, is_head):
    table.append(rows("(8L, 'h'), (9L, 'bad')"), token="other", **REJECTING)
    table.append(rows("(3L, 'c'), (4L, 'bad')"), token="jan", **REJECTING)
    side = lake.table(f"{table.name}_quarantine")
    if not is_head:
        table.append(rows("(5L, 'e')"))
    undone = table.undo("jan")
    assert not table.published("jan") and 3 not in ids(table) and ids(side) == [9]
    if not is_head:
        table.append(rows("(6L, 'f')"))
        table.undo(undone.snapshot_id)
        assert table.published("jan") and ids(table) == [1, 2, 3, 5, 6, 8] and ids(side) == [4, 9]
        table.append(rows("(7L, 'g')"))
        table.undo("jan")
        assert not table.published("jan") and 3 not in ids(table) and ids(side) == [9]


def test_an_undo_is_not_undone_once_its_work_was_published_again(table, rows):
    table.append(rows("(3L, 'c')"), token="jan")
    table.append(rows("(4L, 'd')"))
    undone = table.undo("jan")
    table.append(rows("(3L, 'c')"), token="jan")
    with pytest.raises(ice.PublishConflict, match="twice"):
        table.undo(undone.snapshot_id)
    assert ids(table) == [1, 2, 3, 4]


def test_what_cdc_remembers_goes_back_past_a_compaction_but_not_past_later_changes(lake, spark, ns, rows):
    table = lake.table(f"{ns}.dump")
    table.apply_snapshot(rows("(1, 'a')"), keys="id", version=1)
    bad = table.apply_snapshot(rows("(1, 'a'), (2, 'bad')"), keys="id", version=2)
    later = table.apply_snapshot(rows("(1, 'later'), (2, 'bad')"), keys="id", version=3)
    compact(spark, table)
    with pytest.raises(ice.PublishConflict, match="Undo the later ones first"):
        table.undo(bad.snapshot_id)
    table.undo(later.snapshot_id)
    table.undo(bad.snapshot_id)
    table.apply_snapshot(rows("(1, 'a'), (2, 'good')"), keys="id", version=2)
    assert bag(table.read().select("id", "v")) == bag([(1, "a"), (2, "good")])


def test_a_consumer_gets_the_changes_of_an_undone_run_again(lake, spark, ns, table):
    copy = lake.create_table(f"{ns}.copy", "id long")

    def run():
        return table.consume("c", lambda changes, stage: stage.append(changes.select("id")), into=copy)

    first = run()
    spark.sql(f"INSERT INTO {copy.name} VALUES (9)")
    copy.undo(first.snapshot_id)
    assert run().mode == "full" and ids(copy) == [1, 2, 9]


def test_a_consumer_that_starts_over_has_each_reject_once(lake, spark, ns, table):
    spark.sql(f"INSERT INTO {table.name} VALUES (3, 'bad')")
    copy = lake.create_table(f"{ns}.copy", "id long, v string")
    side, options = lake.table(f"{ns}.copy_quarantine"), {"into": copy, **REJECTING}
    for restart in (False, True):
        run = table.consume("c", lambda new, stage: stage.overwrite(new.select("id", "v")), restart=restart, **options)
    assert ids(copy) == [1, 2] and ids(side) == [3]
    compact(spark, copy), spark.sql(f"INSERT INTO {copy.name} VALUES (9, 'i')")
    second = bag(side.read())
    undone = copy.undo(run.snapshot_id)
    assert ids(side) == [3] and bag(side.read()) != second
    copy.undo(undone.snapshot_id)
    assert bag(side.read()) == second
    run = table.consume("c", lambda new, stage: stage.overwrite(new.select("id", "v")), restart=True, **options)
    expire(spark, side)
    copy.undo(run.snapshot_id)
    assert ids(side) == [3]


def test_the_result_of_an_undo_never_names_another_publish(table, rows):
    assert table.undo(table.append(rows("(3L, 'c')")).snapshot_id).snapshot_id is None
    assert ids(table) == [1, 2]


def test_an_undo_is_not_undone_once_its_position_has_moved_on(table, rows):
    table.append(rows("(3L, 'c')"), target="dev")
    adopted = table.adopt("dev")
    table.append(rows("(4L, 'd')"))
    undone = table.undo(adopted.snapshot_id)
    table.adopt("dev")
    with pytest.raises(ice.PublishConflict, match="twice"):
        table.undo(undone.snapshot_id)
    assert ids(table) == [1, 2, 3, 4]


def test_an_undo_brings_back_no_key_that_was_written_anew(lake, ns, rows):
    keyed = lake.create_table(f"{ns}.keyed", "id long NOT NULL, v string", identifier_fields="id")
    keyed.append(rows("(1L, 'a'), (2L, 'b')"))
    first, second = keyed.delete("id = 1"), keyed.delete("id = 2")
    keyed.append(rows("(1L, 'new')"))
    with pytest.raises(ice.PublishConflict, match="written anew"):
        keyed.undo(first.snapshot_id)
    keyed.undo(second.snapshot_id)
    assert bag(keyed.read()) == bag([(1, "new"), (2, "b")])

    fed = lake.table(f"{ns}.fed")
    runs = [fed.apply_changes(rows(f"({key}, 'a')"), keys="id", sequence_by="v") for key in (1, 2, 3)]
    undone = fed.undo(runs[1].snapshot_id)
    fed.apply_changes(rows("(2, 'b')"), keys="id", sequence_by="v")
    with pytest.raises(ice.PublishConflict, match="written anew"):
        fed.undo(undone.snapshot_id)
    assert ids(fed) == [1, 2, 3]


def test_an_undo_happens_once_though_its_token_is_forgotten(spark, table, rows):
    deleted = table.delete("id = 1")
    table.append(rows("(3L, 'c')"))
    spark.sql(f"ALTER TABLE {table.name} SET TBLPROPERTIES ('spark-ice.token-span' = '1s')")
    table.undo(deleted.snapshot_id)
    time.sleep(1)
    assert table.undo(deleted.snapshot_id).already_published and ids(table) == [1, 2, 3]


def test_quarantined_rows_go_after_a_rename(lake, ns, table, rows):
    side = lake.table(f"{table.name}_quarantine")
    table.append(rows("(3L, 'c'), (4L, 'bad')"), token="jan", **REJECTING)
    table.rename(f"{ns}.renamed")
    lake.table(f"{ns}.renamed").undo("jan")
    assert ids(side) == []


def test_a_branch_keeps_mains_tokens_through_expiry_until_it_undoes_them(spark, table, rows):
    table.append(rows("(3L, 'c')"), token="jan")
    table.append(rows("(4L, 'd')"), token="feb")
    table.append(rows("(5L, 'e')"), target="dev")
    table.undo("feb", target="dev")
    table.append(rows("(6L, 'f')"), token="mar")
    expire(spark, table)
    assert [table.published(token, target="dev") for token in ("jan", "feb", "mar")] == [True, False, False]
