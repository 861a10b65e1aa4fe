"""What a stage does when its target has moved."""

import threading

import pytest

import spark_ice as ice
from spark_ice import audits
from tests.support import MODES, assert_sound, bag, compact, data_files, equality_delete, expire, ids


def waiting(table, write, **options):
    """Writes a stage and reopens it, as another process would: without the DataFrames."""
    with table.wap(name="waiting", publish=False, **options) as stage:
        write(stage)
    return table.stage("waiting")


@pytest.mark.core
def test_an_append_is_replayed_past_a_commit_a_compaction_and_expiry(spark, table, rows):
    stage = waiting(
        table, lambda s: (s.append(rows("(3, 'c')")), s.append(rows("(4, 'd')"))), audits=[audits.unique("id")]
    )
    staged = {row[0] for row in stage.read().selectExpr("_file").collect()} - data_files(spark, table)
    stage.audit()
    spark.sql(f"INSERT INTO {table.name} VALUES (5, 'theirs')")
    compact(spark, table)
    expire(spark, table)
    head = table.snapshot_id
    result = stage.publish()
    assert (result.replays, result.reruns, table.history()[0].parent_id) == (1, 0, head)
    assert ids(table) == [1, 2, 3, 4, 5] and len(staged) == 2 and staged < data_files(spark, table)
    assert_sound(table)
    expire(spark, table)
    assert ids(table) == [1, 2, 3, 4, 5]


def test_audits_that_depend_on_the_table_run_again(spark, table, rows):
    stage = waiting(table, lambda s: s.append(rows("(3, 'ours')")), audits=[audits.unique("id")])
    assert stage.audit().ok
    spark.sql(f"INSERT INTO {table.name} VALUES (3, 'theirs')")
    with pytest.raises(ice.AuditFailed, match="ours"):
        stage.publish()
    assert ids(table) == [1, 2, 3]
    with table.stage("waiting") as again:
        again.update({"id": "4"}, where="v = 'ours'")
    assert ids(table) == [1, 2, 3, 4]


@pytest.mark.parametrize("mode", MODES)
def test_changes_that_do_not_meet_are_replayed(lake, spark, ns, rows, mode):
    table = lake.create_table(f"{ns}.t", rows("(1L, 'a'), (2L, 'b'), (3L, 'c')"), **MODES[mode])
    table.delete("id = 3")
    stage = waiting(table, lambda s: (s.delete("id = 1"), s.merge(rows("(2, 'B'), (4, 'd')"), "id")))
    spark.sql(f"INSERT INTO {table.name} VALUES (9, 'theirs')")
    result = stage.publish()
    assert (result.replays, result.reruns) == (1, 0)
    assert bag(table.read()) == bag([(2, "B"), (4, "d"), (9, "theirs")])
    assert_sound(table)


def test_a_stored_statement_is_run_again_in_any_process(spark, table):
    stage = waiting(table, lambda s: s.update({"v": "concat(v, '!')"}, where="id > 1"))
    spark.sql(f"INSERT INTO {table.name} VALUES (9, 'z')")
    assert stage.publish().reruns == 1
    assert bag(table.read()) == bag([(1, "a"), (2, "b!"), (9, "z!")])
    assert [ref.name for ref in table.refs()] == ["main"]


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:table.merge goes straight")
def test_a_merge_is_run_again_after_a_compaction_or_a_rival_insert(spark, table, rows):
    with table.wap() as stage:
        stage.merge(rows("(2, 'B'), (3, 'ours')"), keys=["id"])
        compact(spark, table)
    assert stage.result.reruns == 1
    with table.wap() as stage:
        stage.merge(rows("(4, 'ours')"), keys=["id"])
        table.merge(rows("(4, 'theirs')"), keys=["id"])
    assert stage.result.reruns == 1
    assert bag(table.read()) == bag([(1, "a"), (2, "B"), (3, "ours"), (4, "ours")])


def test_what_cannot_be_replayed_or_run_again_is_kept(spark, table, rows):
    stage = waiting(table, lambda s: s.merge(rows("(3, 'ours')"), keys=["id"]))
    spark.sql(f"INSERT INTO {table.name} VALUES (3, 'theirs')")
    with pytest.raises(ice.PublishConflict, match="kept"):
        stage.publish()
    assert (3, "theirs") in bag(table.read()) and (3, "ours") in bag(table.stage("waiting").read())


def test_a_write_made_from_the_stages_own_rows_is_not_run_again_stale(spark, table):
    with pytest.raises(ice.PublishConflict), table.wap() as stage:
        stage.merge(stage.read().selectExpr("id", "concat(v, '+ours') AS v"), keys=["id"])
        spark.sql(f"UPDATE {table.name} SET v = concat(v, '+theirs')")
    assert bag(table.read()) == bag([(1, "a+theirs"), (2, "b+theirs")])


def test_a_write_to_the_branch_after_the_audit_is_never_published_unaudited(spark, table, rows):
    stage = waiting(table, lambda s: s.append(rows("(3, 'c')")), audits=[audits.not_null("v")])
    stage.audit()
    spark.sql(f"INSERT INTO {table.name}.branch_{stage.branch} VALUES (4, NULL)")
    with pytest.raises(ice.PublishConflict, match="after its audit"):
        table.stage("waiting").publish()
    with pytest.raises(ice.AuditFailed):
        table.stage("waiting").audit()
    assert ids(table) == [1, 2]


def test_equality_deletes_whose_order_matters_are_not_squashed(spark, table, rows):
    stage = waiting(table, lambda s: s.append(rows("(3, 'c')")))
    equality_delete(spark, table, [1, 3], stage.branch)
    with pytest.raises(ice.PublishConflict, match="equality deletes"):
        stage.publish()
    assert ids(table) == [1, 2]


def test_a_tag_on_a_staged_snapshot_stops_the_publish(table, rows):
    stage = waiting(table, lambda s: s.append(rows("(3, 'c')")))
    table.create_tag("keep", stage.branch)
    with pytest.raises(ice.PublishConflict, match="'keep'"):
        stage.publish()
    assert ids(table.read(ref="keep")) == [1, 2, 3]


def test_a_replaced_table_does_not_get_files_that_no_longer_fit(spark, table, rows):
    stage = waiting(table, lambda s: s.append(rows("(3, 'c')")))
    table.create(spark.sql("SELECT 1L AS id, 5 AS v"), replace=True)
    with pytest.raises(ice.PublishConflict, match="'v' changed"):
        stage.publish()
    assert bag(table.read()) == bag([(1, 5)])


def race(*works):
    barrier, failures = threading.Barrier(len(works)), []

    def run(work):
        barrier.wait()
        try:
            work()
        except Exception as failure:
            failures.append(failure)

    threads = [threading.Thread(target=run, args=[work]) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures


def test_racing_writers_all_get_through_and_a_token_lands_once(lake, spark, ns, rows):
    table = lake.create_table(f"{ns}.t", "id bigint, v string")

    def writer(number):
        def work():
            table.append(rows(f"({number}, 'own')"), audits=[audits.unique("id")])
            table.append(rows("(100, 'shared')"), token="once", audits=[audits.unique("id")])

        return work

    race(*map(writer, range(4)))
    assert ids(table) == [0, 1, 2, 3, 100] and table.stages() == []
    assert_sound(table)


def test_racing_copies_of_a_summary_and_a_replica_count_each_row_once(lake, spark, ns, table):
    def job():
        table.summarize_to(f"{ns}.summary", by=[], measures={"n": "count(*)"})
        table.replicate_to(f"{ns}.copy", keys=["id"])

    race(job, job)
    spark.sql(f"INSERT INTO {table.name} VALUES (3, 'c'), (4, 'd')")
    race(job, job)
    assert spark.table(f"{ns}.summary").first().n == 4 and ids(lake.table(f"{ns}.copy")) == [1, 2, 3, 4]
    assert len(lake.table(f"{ns}.summary").history()) == 2
