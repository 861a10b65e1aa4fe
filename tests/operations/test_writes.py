import pandas
import pytest

import spark_ice as ice
from spark_ice import clauses
from tests.support import MODES, bag, data_files, hidden, ids, settings, values


@pytest.fixture
def table(lake, spark, ns):
    return lake.create_table(f"{ns}.t", values(spark, "(1, 'a'), (2, 'b'), (NULL, 'n')"))


@pytest.mark.core
def test_overwrites(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, 'a'), (2, 'b'), (3, 'c')"), partition_by="v")
    table.overwrite_partitions(values(spark, "(4, 'a'), (5, 'd')"))
    assert ids(table) == [2, 3, 4, 5]
    table.overwrite(values(spark, "('b', 1)", "V, ID"), where="id < 3")
    assert bag(table.read()) == bag([(1, "b"), (3, "c"), (4, "a"), (5, "d")])
    table.evolve(drop_partition="v", add_partition="bucket(2, id)")
    with pytest.raises(ice.UsageError, match="earlier partitioning"):
        table.overwrite_partitions(values(spark, "(6, 'a')"))
    with settings(spark, {"spark.sql.sources.partitionOverwriteMode": "dynamic"}):
        table.overwrite(values(spark, "(6, 'a')"), token="t")
    assert table.overwrite(values(spark, "(7, 'a')"), token="t").already_published and ids(table) == [6]


def test_a_condition_that_is_a_bare_column(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(true), (false)", "flag"))
    table.replicate_to(f"{ns}.copy", keys="flag", where="flag")
    table.delete("flag")
    assert (bag(table.read()), bag(spark.table(f"{ns}.copy"))) == (bag([(False,)]), bag([(True,)]))


@pytest.mark.core
def test_a_merge_with_every_clause_and_a_null_key(spark, table):
    table.append(values(spark, "(8, 'stale'), (9, 'old')"))
    table.merge(
        values(
            spark,
            "(1, 'x', 'drop'), (2, 'B', 'set'), (NULL, 'N', 'join'), (3, 'c', 'new'), (4, 'd', 'drop')",
            "id, v, op",
        ),
        keys=["id"],
        clauses=[
            clauses.not_matched_insert(where="source.op <> 'drop'"),
            clauses.matched_delete(where="source.op = 'drop'"),
            clauses.matched_update({"v": "concat(target.v, source.v)"}, where="source.op = 'join'"),
            clauses.matched_update(),
            clauses.not_matched_by_source_delete(where="target.v = 'stale'"),
            clauses.not_matched_by_source_update({"v": "'unseen'"}),
        ],
    )
    assert bag(table.read()) == bag([(2, "B"), (None, "nN"), (3, "c"), (9, "unseen")])


def test_repeated_source_keys_are_refused_or_reduced(lake, spark, ns, table):
    versions = values(
        spark, "(2, 'old', 1), (2, 'newest', 3), (2, 'newest', 3), (2, 'newer', 2), (2, 'unknown', NULL)", "id, v, at"
    )
    for target in (table, lake.create_table(f"{ns}.empty", "id int, v string")):
        with pytest.raises(ice.DuplicateKey, match='"id":2'):
            target.merge(versions.drop("at"), keys=["id"])
        target.merge(versions, keys=["id"], sequence_by="at")
        assert bag(target.read().where("id = 2")) == bag([(2, "newest")])
    with pytest.raises(ice.DuplicateKey):
        table.merge(values(spark, "(1, 'x', 1), (1, 'y', 1)", "id, v, at"), keys=["id"], sequence_by="at")


def test_a_source_that_differs_on_each_read(lake, spark, ns):
    # Spark fixes the seed of rand(). Were this source read twice, it would match other keys than it was bounded by.
    table = lake.create_table(f"{ns}.varied", spark.sql("SELECT id, 'old' AS v FROM range(1000)"))
    drawn = "CAST(CAST(java_method('java.lang.Math', 'random') AS double) * 200 AS bigint)"
    for _ in range(2):
        table.merge(spark.sql(f"SELECT id * 200 + {drawn} AS id, 'new' AS v FROM range(5)"), "id")
    assert ids(table) == list(range(1000)) and 5 <= table.read().where("v = 'new'").count() <= 10


def test_new_and_wider_source_columns_evolve_the_table_or_are_refused(spark, table):
    wider = values(spark, "(5000000000, 'big', named_struct('x', 1))", "id, v, extra")
    with pytest.raises(ice.UsageError, match="no column 'extra'"):
        table.merge(wider, "id")
    with pytest.raises(ice.DataError, match="too large for the column 'id'"):
        table.merge(wider.drop("extra"), "id")
    with pytest.raises(ice.UsageError, match="Cast the source"):
        table.merge(values(spark, "('01', 'x')"), "id")
    assert table.merge(wider, "id", evolve=True).schema_changes == ("add extra struct<x:int>", "widen id to bigint")
    assert (5000000000, "big", (1,)) in bag(table.read())


def test_accept_any_schema_is_named(spark, table):
    table.set_properties({"write.spark.accept-any-schema": True})
    with pytest.raises(ice.UsageError, match="write.spark.accept-any-schema"):
        table.merge(values(spark, "(1, 'x')"), "id")
    table.append(values(spark, "('c', 3)", "v, id"))
    assert (3, "c") in bag(table.read())


@pytest.mark.parametrize("mode", list(MODES)[:2])
def test_a_merge_reads_only_the_files_that_can_hold_its_keys(lake, spark, ns, mode):
    table = lake.create_table(f"{ns}.t", spark.sql("SELECT id, 'old' AS v FROM range(0, 400, 1, 4)"), **MODES[mode])
    far = {row[0] for row in spark.sql(f"SELECT _file FROM {table.name} WHERE id >= 100").collect()}
    with hidden(far):
        table.merge(values(spark, "(5, 'new'), (50, 'new')"), "id")
    assert len(far) == 3 and table.read().where("v = 'new'").count() == 2


def test_an_immutable_partition_prunes_and_a_mutable_one_still_moves_its_row(lake, spark, ns):
    days = spark.sql(
        "SELECT id % 2 * 1000 + id AS id, date_add(DATE '2024-01-01', CAST(id DIV 2 AS int)) AS day,"
        " 0 AS v FROM range(200)"
    )
    table = lake.create_table(f"{ns}.t", days, partition_by="day")
    others = [path for path in data_files(spark, table) if "2024-01-03" not in path]
    with hidden(others):
        table.merge(
            values(spark, "(4, DATE '2024-01-03', 1), (1005, DATE '2024-01-03', 1)", "id, day, v"),
            "id",
            immutable="day",
        )
    table.merge(values(spark, "(4, DATE '2024-02-01', 2)", "id, day, v"), "id")
    changed = table.read().where("v > 0 OR id = 4").selectExpr("id", "string(day)", "v")
    assert len(others) == 99 and bag(changed) == bag([(4, "2024-02-01", 2), (1005, "2024-01-03", 1)])


def test_key_ranges_of_awkward_values_miss_no_row(lake, spark, ns):
    keys = (
        "('😀', TIMESTAMP '2024-11-03 05:30:00Z', DATE '0001-01-01', -0.01),"
        " ('\\uFFFD', TIMESTAMP '2024-11-03 06:30:00Z',"
        " DATE '9999-12-31', 0.00), ('', NULL, DATE '1582-10-10', 9.99)"
    )
    rows = values(spark, keys, "s, ts, day, n")
    table = lake.create_table(f"{ns}.t", rows.selectExpr("*", "0 AS v").repartition(3))
    with settings(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        table.merge(rows.selectExpr("*", "1 AS v"), keys=rows.columns)
    assert bag(table.read().select("v")) == bag([(1,)] * 3)


@pytest.mark.core
def test_a_null_in_a_required_column_is_bad_data(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id int NOT NULL, pair struct<n: int NOT NULL>")
    table.append(values(spark, "(1)", "id"))
    nulls = values(spark, "(2), (NULL)", "id")
    for column, write in (
        ("id", lambda: table.append(nulls)),
        ("id", lambda: table.merge(nulls, "id")),
        ("id", lambda: table.update({"id": "NULL"})),
        ("pair.n", lambda: table.overwrite(values(spark, "(3, named_struct('n', CAST(NULL AS int)))", "id, pair"))),
    ):
        with pytest.raises(ice.DataError, match="is required") as refused:
            write()
        assert (refused.value.column, refused.value.table) == (column, table.name)
    assert ids(table) == [1] and not table.stages()


def test_a_pandas_frame_keeps_its_nulls_its_index_and_its_times(lake, spark, ns):
    times = pandas.to_datetime(["2026-03-29 02:30", None])  # a time that Berlin skips
    columns = {"id": [1, 2], "v": ["NaN", None], "n": [7, None], "kind": pandas.Categorical([None, "k"])}
    frame = pandas.DataFrame({**columns, "wall": times, "at": times.tz_localize("Asia/Tokyo")}).set_index("id")
    table = lake.create_table(f"{ns}.t", "id int, v string, n int, kind string, wall timestamp_ntz, at timestamp")
    with settings(spark, {"spark.sql.session.timeZone": "Europe/Berlin"}):
        table.append(frame)
        copy = lake.create_table(f"{ns}.copy", frame)
    expected = bag(
        [(1, "NaN", 7, None, "2026-03-29 02:30:00", "2026-03-28 17:30:00"), (2, None, None, "k", None, None)]
    )
    for written in (table, copy):
        assert bag(written.read().selectExpr("id", "v", "n", "kind", "string(wall)", "string(at)")) == expected
    for column, value in (("v", ["a", 1]), ("wall", pandas.to_datetime(["2026-01-01 00:00:00.000000001", None]))):
        with pytest.raises(ice.DataError, match=f"'{column}'"):
            table.merge(frame.assign(**{column: value}), "id")
