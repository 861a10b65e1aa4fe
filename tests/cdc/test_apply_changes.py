"""What `apply_changes` and `apply_snapshot` do with particular events, and what they refuse."""

from __future__ import annotations

import datetime as dt

import pytest
from pyspark.sql import functions as F

from spark_ice import audits
from spark_ice.errors import AuditFailed, DataError, DuplicateKey, UsageError
from tests.cdc.frames import contents, frame
from tests.support import bag, counting_jobs, data_files, values

SCHEMA = "id int, colour string, lsn bigint, op string"
OPTIONS = {"keys": ["id"], "sequence_by": "lsn", "apply_as_deletes": "op = 'd'", "except_column_list": ["op", "lsn"]}


@pytest.fixture
def table(lake, ns):
    return lake.table(f"{ns}.t")


@pytest.fixture
def apply(spark, table):
    return lambda *rows, schema=SCHEMA, **options: table.apply_changes(frame(spark, schema, rows), **OPTIONS | options)


def test_several_versions_of_a_key_leave_the_newest_in_an_empty_and_a_filled_table(table, apply):
    result = apply((1, "b", 2, "u"), (1, "c", 3, "u"), (1, "a", 1, "c"), (2, None, 1, "d"))
    assert contents(table) == [(1, "c")]
    assert (result.upserts, result.deletes, result.snapshot_id) == (3, 1, table.snapshot_id)
    apply((1, "f", 6, "u"), (1, "d", 4, "u"), (1, "e", 5, "u"))
    assert contents(table) == [(1, "f")]
    assert not apply().published


def test_a_late_update_never_revives_a_row_and_a_moved_partition_leaves_none_behind(table, apply):
    apply((1, "red", 5, "c"), (2, "red", 5, "c"), (3, "red", 5, "c"), partition_by=["colour"])
    apply((1, None, 20, "d"), (2, "blue", 20, "u"))
    apply((1, "late", 10, "u"), (3, None, 10, "d"))
    assert contents(table) == [(2, "blue")]
    apply((1, "back", 30, "c"))
    assert contents(table) == [(1, "back"), (2, "blue")]


def test_null_sequences_and_ties_are_refused_and_change_nothing(table, apply):
    apply((1, "a", 5, "c"), (2, None, 5, "d"))
    head = table.snapshot_id
    with pytest.raises(DataError, match='{"id":7} has a null in its sequence'):
        apply((3, "a", 6, "c"), (7, "a", None, "c"))
    for events in ([(3, "a", 5, "c"), (3, None, 5, "u")], [(1, "b", 5, "u")], [(2, "b", 5, "u")]):
        with pytest.raises(
            DataError, match=f'Two different events have the key {{"id":{events[0][0]}}} and the sequence 5'
        ):
            apply(*events)
    assert (table.snapshot_id, table.stages()) == (head, [])
    apply((1, "b", 5, "u"), (1, None, 5, "d"), on_tie="any")
    assert contents(table) == []


def test_ties_are_refused_in_partial_updates_and_in_history(spark, lake, ns):
    for name, options in (("partial", {"ignore_null_updates": True}), ("history", {"stored_as_scd_type": "2"})):
        table = lake.table(f"{ns}.{name}")
        table.apply_changes(frame(spark, SCHEMA, [(1, "a", 5, "c"), (1, None, 6, "u")]), **OPTIONS, **options)
        with pytest.raises(DataError, match="Two different events"):
            table.apply_changes(frame(spark, SCHEMA, [(1, "b", 5, "u")]), **OPTIONS, **options)


def test_an_existing_table_keeps_its_newer_rows_its_types_and_its_other_columns(spark, lake, ns):
    schema = "`the id` bigint NOT NULL, `a.b` map<string, int>, at timestamp, price decimal(5,2), mine string"
    table = lake.create_table(f"{ns}.t", schema)
    spark.sql(f"INSERT INTO {ns}.t VALUES (1, map(), TIMESTAMP '2026-01-02', 1, 'x'), (2, map(), NULL, 2, 'y')")

    def apply(*rows):
        source = frame(spark, "`THE ID` int, `a.b` map<string, bigint>, at timestamp, price double, gone boolean", rows)
        table.apply_changes(
            source, keys="the id", sequence_by=F.col("at"), apply_as_deletes=F.col("gone"), except_column_list="gone"
        )

    apply((1, {"k": 1}, "2026-01-01", 9.99, None), (2, {"k": 2}, "2026-01-01", 9.99, False))
    expected = [(1, {}, "1.00", "x"), (2, {"k": 2}, "9.99", "y")]
    assert [(key, pairs, str(price), mine) for key, pairs, _, price, mine in contents(table)] == expected
    with pytest.raises(DataError, match="The value 9.999 does not fit the column 'price'"):
        apply((9, {}, "2026-01-03", 9.999, None))


def test_new_and_wider_columns_need_evolve(table, apply):
    apply((1, "a", 1, "c"), (2, None, 2, "d"))
    wider = "id bigint, colour string, lsn bigint, op string, size int"
    with pytest.raises(UsageError, match="add size int.*evolve=True"):
        apply((1, "b", 2, "u", 7), schema=wider)
    result = apply((2**40, "b", 2, "u", 7), (2, "late", 1, "u", 7), schema=wider, evolve=True)
    assert result.schema_changes == ("add size int", "widen id to bigint")
    assert contents(table) == [(1, "a", None), (2**40, "b", 7)]


def test_settings_that_would_corrupt_the_table_are_refused(table, apply):
    apply((1, "a", 1, "c"), soft_deletes=True)
    for options, message in (
        ({"keys": ["colour"]}, "takes changes by the keys"),
        ({"soft_deletes": False}, "keeps its deleted rows"),
        ({"soft_deletes": False, "stored_as_scd_type": 2}, "can't change its type"),
        ({"sequence_by": ["lsn", "op"]}, "can't be compared"),
        ({"keys": ["lsn"]}, "must go to the table"),
        ({"keys": ["idd"]}, "Did you mean 'id'"),
        ({"apply_as_delete": "true"}, "Did you mean 'apply_as_deletes'"),
        ({"stored_as_scd_type": 3}, "is 1 or 2"),
        ({"track_history_column_list": ["colour"]}, "Only stored_as_scd_type=2"),
    ):
        with pytest.raises(UsageError, match=message):
            apply((1, "b", 2, "u"), **{"soft_deletes": True, **options})
    assert contents(table, "id", "colour", "_ice_deleted") == [(1, "a", False)]


def test_a_snapshot_changes_only_what_differs_and_is_applied_once(spark, table):
    def apply(day, *rows, **options):
        source = frame(spark, "id int, colour string", rows)
        return table.apply_snapshot(source, keys="id", version=dt.date(2026, 1, day), **options)

    apply(1, (1, "a"), (2, "b"), (3, None))
    result = apply(3, (1, "z"), (3, None), (4, "d"))
    assert (result.upserts, result.deletes) == (2, 1)
    assert [apply(day, (9, "x")).reason for day in (2, 3)] == [
        "A later version was applied before.",
        "This version was applied before.",
    ]
    with pytest.raises(DuplicateKey, match='{"id":1}'):
        apply(4, (1, "z"), (1, "z"))
    with pytest.raises(DataError, match="allow_empty"):
        apply(4)
    assert contents(table) == [(1, "z"), (3, None), (4, "d")]


def test_a_batch_that_fails_an_audit_leaves_no_trace_in_the_table_or_its_memory(table, apply):
    with pytest.raises(AuditFailed):
        apply((1, None, 20, "d"), (2, None, 1, "c"), audits=[audits.not_null("colour")])
    apply((1, "a", 10, "c"), (3, None, 1, "d"))
    assert contents(table) == [(1, "a")]


@pytest.mark.core
def test_history_keeps_a_backfilled_column_that_no_event_has_set(lake, spark, ns):
    table = lake.table(f"{ns}.history")

    def apply(text, columns="id, v, seq"):
        table.apply_changes(values(spark, text, columns), keys="id", sequence_by="seq", stored_as_scd_type=2)

    apply("(1, 'a', 1)")
    table.evolve(add={"region": "string"})
    table.update({"region": "'EU'"})
    apply("(1, 'b', 2)")
    apply("(1, 'c', 3, 'US')", "id, v, seq, region")
    assert bag(table.read().select("v", "region")) == bag([("a", "EU"), ("b", "EU"), ("c", "US")])


def test_a_variant_column_survives_a_delete(lake, spark, ns):
    table = lake.create_table(f"{ns}.variants", "id int, v variant", format_version=3)
    events = spark.sql("SELECT id, parse_json('[1]') AS v FROM VALUES (1), (2) t(id)")
    table.apply_changes(events, keys="id", sequence_by="1", apply_as_deletes="id = 2")
    assert bag(table.read().selectExpr("id", "to_json(v)")) == bag([(1, "[1]")])


@pytest.mark.core
@pytest.mark.heavy
def test_a_dense_batch_on_copy_on_write_skips_the_search_for_files_and_keeps_every_other_row(lake, spark, table, apply):
    lake.create_table(table.name, "id int, colour string", properties={"write.parquet.row-group-size-bytes": "100"})
    for low, high in ((0, 10), (10, 20), (20, 30), (30, 40), (1000, 3000)):
        table.append(spark.range(low, high, numPartitions=1).selectExpr("int(id) AS id", "'old' AS colour"))
    model = dict.fromkeys((*range(40), *range(1000, 3000)), "old")

    def files_replaced(*events):
        before = data_files(spark, table)
        apply(*events)
        for key, colour, _, op in events:
            model.pop(key, None) if op == "d" else model.update({key: colour})
        assert sorted(contents(table)) == sorted(model.items())
        return len(before - data_files(spark, table))

    assert files_replaced((-1, "new", 1, "c"), (50, "new", 1, "c")) == 0  # inserts alone stay an append
    assert files_replaced((5, "new", 2, "u"), (1500, None, 2, "d")) == 2  # sparse: only the files with a match
    dense = [(key, "new", 3, "u") for key in range(1200, 1300)]
    with counting_jobs(spark) as skipped:
        assert files_replaced(*dense, (1300, None, 3, "d")) == 1
    with counting_jobs(spark) as searched:
        assert files_replaced((1400, "new", 4, "u"), (1401, None, 4, "d")) == 1
    assert len(skipped) < len(searched)
