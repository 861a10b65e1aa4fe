from collections import Counter

import pytest

import spark_ice as ice
from tests.support import (
    MODES,
    bag,
    compact,
    counting_jobs,
    data_files,
    equality_delete,
    expire,
    hidden,
    rollback,
    values,
)

EVERY_TYPE = (
    "id bigint, b binary, m map<string, array<double>>, s struct<x: float, m: map<int, string>>, d double,"
    " n decimal(38, 10), t timestamp, l timestamp_ntz, day date, flag boolean, `a.b c` string"
)
FILLED = (
    "X'00ff', map('k', array(double('NaN'), 1.0), 'j', NULL),"
    " named_struct('x', float('NaN'), 'm', map(1, 'a', 2, NULL)),"
    " double('NaN'), 1234567890123456789012345678.0123456789, TIMESTAMP '1500-01-01 00:00:00',"
    " TIMESTAMP_NTZ '2024-02-29 01:02:03.456789', DATE '1969-12-31', true, 'é'"
)


def signed(changes):
    """The kit's answer as a bag of rows for each direction."""
    rows = changes.collect()
    came = bag(row[:-1] for row in rows if row[-1] in ("INSERT", "UPDATE_AFTER"))
    return came, bag(row[:-1] for row in rows if row[-1] in ("DELETE", "UPDATE_BEFORE"))


def difference(before, after):
    return after - before, before - after


@pytest.mark.core
@pytest.mark.parametrize("mode", MODES)
def test_changes_equal_the_difference_of_two_reads_for_every_type(lake, spark, ns, mode):
    table = lake.create_table(f"{ns}.t", EVERY_TYPE, **MODES[mode])
    nulls = ", ".join(["NULL"] * 10)
    rows = ", ".join([*(f"({n}, {FILLED})" for n in (1, 2, 3, 3, 3)), f"(4, {nulls})", f"(5, {nulls})"])
    spark.sql(f"INSERT INTO {table.name} SELECT /*+ COALESCE(1) */ * FROM VALUES {rows}")
    states = [(table.snapshot_id, bag(spark.table(table.name)))]
    for statement in (
        "DELETE FROM {} WHERE id IN (3, 5)",
        "UPDATE {} SET d = IF(id = 4, 0.0, d), m = IF(id = 2, map('k', array(2.0)), m) WHERE id < 5",
        "UPDATE {} SET d = double('-0.0') WHERE id = 4",
    ):
        spark.sql(statement.format(table.name))
        states.append((table.snapshot_id, bag(spark.table(table.name))))
    for first, second in ((0, 1), (1, 2), (2, 3), (0, 3), (3, 0)):
        expected = difference(states[first][1], states[second][1])
        assert any(expected)
        assert signed(table.changes(start=states[first][0], end=states[second][0])) == expected


@pytest.mark.parametrize("file_format", ["orc", "avro"])
def test_merge_on_read_changes_of_other_file_formats(lake, spark, ns, file_format):
    rows = spark.range(10).coalesce(1)
    table = lake.create_table(f"{ns}.t", rows, file_format=file_format, mode="merge-on-read")
    spark.sql(f"DELETE FROM {table.name} WHERE id = 2")
    start = table.snapshot_id
    spark.sql(f"DELETE FROM {table.name} WHERE id IN (0, 5)")
    assert bag(table.changes(start)) == bag([(0, "DELETE"), (5, "DELETE")])


@pytest.mark.core
def test_equality_deletes_hit_only_older_rows(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(1L, 'a'), (2L, 'b'), (3L, 'c')"))
    start = table.snapshot_id
    equality_delete(spark, table, [1, 2])
    middle = table.snapshot_id
    spark.sql(f"INSERT INTO {table.name} VALUES (2, 'B')")
    equality_delete(spark, table, [3, 9])
    assert bag(table.changes(start, keys=["id"])) == bag(
        [(1, "a", "DELETE"), (2, "b", "UPDATE_BEFORE"), (2, "B", "UPDATE_AFTER"), (3, "c", "DELETE")]
    )
    assert bag(table.changes(middle)) == bag([(2, "B", "INSERT"), (3, "c", "DELETE")])


@pytest.mark.parametrize("mode", MODES)
def test_only_changed_files_are_read(lake, spark, ns, mode):
    rows = spark.sql("SELECT id, id DIV 10 AS part, 'a' AS v FROM range(100)")
    table = lake.create_table(f"{ns}.t", rows, partition_by=["part"], **MODES[mode])
    spark.sql(f"DELETE FROM {table.name} WHERE id = 75")
    start, before = table.snapshot_id, data_files(spark, table)
    spark.sql(f"UPDATE {table.name} SET v = 'b' WHERE id = 42")
    untouched = [path for path in before if "part=4" not in path]
    assert len(untouched) == 9
    with hidden(untouched):
        assert bag(table.changes(start, keys="id")) == bag(
            [(42, 4, "a", "UPDATE_BEFORE"), (42, 4, "b", "UPDATE_AFTER")]
        )


def test_a_compaction_in_the_range_is_not_read(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(20).repartition(3))
    start, old = table.snapshot_id, data_files(spark, table)
    spark.sql(f"INSERT INTO {table.name} VALUES (20)")
    compact(spark, table)
    compacted = data_files(spark, table)
    spark.sql(f"INSERT INTO {table.name} VALUES (21)")
    with hidden(old | compacted):
        assert bag(table.changes(start)) == bag([(20, "INSERT"), (21, "INSERT")])


@pytest.mark.core
def test_changes_span_evolution_rollback_and_expiry(lake, spark, ns):
    rows = values(spark, "(1, 'a', 'x'), (2, 'b', 'x'), (3, 'c', 'y')", "id, v, old")
    table = lake.create_table(
        f"{ns}.t", rows, mode="merge-on-read", properties={"write.delete.granularity": "partition"}
    )
    first = table.snapshot_id
    spark.sql(f"INSERT INTO {table.name} VALUES (4, 'undone', 'x')")
    table.create_tag("seen")
    rollback(spark, table, first)
    for change in (
        "RENAME COLUMN v TO w",
        "ALTER COLUMN id TYPE bigint",
        "DROP COLUMN old",
        "ADD COLUMN old int",
        "ADD PARTITION FIELD bucket(2, id)",
    ):
        spark.sql(f"ALTER TABLE {table.name} {change}")
    spark.sql(f"UPDATE {table.name} SET old = 7 WHERE id = 1")
    spark.sql(f"DELETE FROM {table.name} WHERE id = 2")
    expire(spark, table)
    changes = table.changes("seen")
    assert changes.columns == ["id", "w", "old", "_change_type"]
    assert signed(changes) == (bag([(1, "a", 7)]), bag([(1, "a", None), (2, "b", None), (4, "undone", None)]))
    with pytest.raises(ice.SnapshotNotFound, match=str(first)):
        table.changes(first)


def test_no_start_means_the_whole_table_and_equal_ends_mean_nothing(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id bigint", mode="merge-on-read")
    assert table.changes().collect() == []
    table.append(spark.range(3).coalesce(1))
    table.delete("id = 1")
    expire(spark, table)
    assert bag(table.changes()) == bag([(0, "INSERT"), (2, "INSERT")])
    assert table.changes(table.snapshot_id, keys=["id"]).collect() == []


def test_a_repeated_key_is_named(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(7, 'a'), (7, 'b'), (8, 'c')"))
    start = table.snapshot_id
    spark.sql(f"UPDATE {table.name} SET v = upper(v)")
    with pytest.raises(ice.DuplicateKey, match='"id":7'):
        table.changes(start, keys=["id"])
    assert Counter(row[-1] for row in table.changes(start).collect()) == {"INSERT": 3, "DELETE": 3}


def test_many_copies_of_one_row_are_all_reported(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.sql("SELECT IF(id = 0, 0, 1) AS v FROM range(25002)").coalesce(1))
    start = table.snapshot_id
    spark.sql(f"DELETE FROM {table.name} WHERE v = 1")
    assert bag(table.changes(start).groupBy("v", "_change_type").count()) == bag([(1, "DELETE", 25001)])


def test_variants_are_compared(lake, spark, ns):
    if spark.version < "4":
        pytest.skip("Spark 3.5 has no variant type")
    rows = spark.sql("""SELECT id, parse_json(concat('{"a":', id, '}')) AS v FROM range(3)""").coalesce(1)
    table = lake.create_table(f"{ns}.t", rows, format_version=3)
    start = table.snapshot_id
    spark.sql(f"""UPDATE {table.name} SET v = parse_json('{{"a":"1"}}') WHERE id = 1""")
    found = table.changes(start).selectExpr("to_json(v)", "_change_type")
    assert bag(found) == bag([('{"a":1}', "DELETE"), ('{"a":"1"}', "INSERT")])


def test_no_value_is_read_as_the_type_that_replaced_its_own(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, 12.34)"))
    start = table.snapshot_id
    table.consume("c", lambda changes: None)
    table.create(values(spark, "(1L, 112.34)"), replace=True)
    assert sorted(str(row.v) for row in table.changes(start).collect()) == ["112.34", "12.34"]
    table.create(values(spark, "(1L, 12.340)"), replace=True)
    for ends in ((start, None), (table.snapshot_id, start), (None, start)):
        with pytest.raises(ice.UsageError, match="column 'v'"):
            table.changes(*ends)
    with pytest.raises(ice.SnapshotNotFound, match="restart=True"):
        table.consume("c", lambda changes: None)
    assert table.consume("c", lambda changes: None, restart=True).mode == "full"


def test_a_small_change_is_netted_in_one_job_and_combines_with_others_as_any_rows_do(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(4, numPartitions=2))
    start = table.snapshot_id
    spark.sql(f"UPDATE {table.name} SET id = id + 10 WHERE id IN (0, 3)")
    changes = table.changes(start)
    with counting_jobs(spark) as jobs:
        assert signed(changes) == (bag([(10,), (13,)]), bag([(0,), (3,)]))
    assert len(jobs) == 1
    twice = changes.union(table.changes(start)).groupBy("id").count()
    assert bag(twice) == bag([(0, 2), (3, 2), (10, 2), (13, 2)])
