"""An undo takes back all that came with a publish, wherever that lies in the history."""

import pytest

import spark_ice as ice
from spark_ice import audits
from tests.support import bag, compact, ids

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
    for restart in (False, True):
        table.consume(
            "c", lambda new, stage: stage.overwrite(new.select("id", "v")), into=copy, restart=restart, **REJECTING
        )
    assert ids(copy) == [1, 2] and ids(lake.table(f"{ns}.copy_quarantine")) == [3]
