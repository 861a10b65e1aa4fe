"""What reaches Iceberg of a key range or a user's filter hides no row, and still skips files."""

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.catalyst.analysis import facts
from spark_ice.engine.catalyst.conditions import and_parts
from spark_ice.engine.catalyst.filters import exact_filter, exact_statements
from spark_ice.engine.catalyst.row_only import Node
from spark_ice.operations.writes import Destination
from tests.support import bag, counting_jobs, data_files, hidden, ids, java_table, settings, values


@pytest.mark.core
@pytest.mark.parametrize(
    ("layout", "key", "other"),
    [
        ({"file_format": "orc"}, "'\U0001f600'", "'\uff21'"),
        ({"file_format": "orc"}, "DATE '1582-10-10'", "DATE '1582-10-11'"),
        ({}, "'\xe9'", "CAST(X'80' AS string)"),
        ({"partition_by": "truncate(10, k)"}, "-2147483648", "5"),
    ],
)
def test_a_merge_finds_keys_that_bounds_would_hide(lake, spark, ns, layout, key, other):
    table = lake.create_table(f"{ns}.t", values(spark, f"({key}, 1), ({other}, 2)", "k, id"), **layout)
    rows = f"({key}, 3), ({other}, 2)" if "partition_by" in layout else f"({key}, 3)"
    table.merge(values(spark, rows, "k, id"), keys="k")
    assert ids(table) == [2, 3]


def test_unique_finds_a_key_that_orc_would_hide(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "('\U0001f600'), ('\uff21')", "k"), file_format="orc")
    result = table.append(values(spark, "('\U0001f600')", "k"), audits=[audits.unique("k", severity="warn")])
    assert result.report.outcomes[0].offending == 1


def test_text_beyond_ascii_prunes_by_its_start_or_its_partition(lake, spark, ns):
    rows = values(spark, "(1, 'Z\xfcrich', '\xe9'), (2, 'Bern', '\xe9'), (3, 'Zug', '\xe8')", "id, city, p")
    table = lake.create_table(f"{ns}.t", rows.where("id = 2").union(rows.where("id = 3")), partition_by="p")
    others = data_files(spark, table)
    table.append(rows.where("id = 1"))
    with hidden(others):
        table.merge(rows.where("id = 1").withColumn("id", rows.id + 3), keys=["city", "p"])
        table.update({"id": "id + 1"}, "city = 'Z\xfcrich' AND p = '\xe9'")
    assert ids(table) == [2, 3, 5]


@pytest.mark.core
def test_a_delete_spares_nulls_and_still_drops_whole_partitions_unread(lake, spark, ns):
    rows = values(spark, ", ".join(f"({p or 0}, {p or 'NULL'})" for p in range(8)), "id, p")
    table = lake.create_table(f"{ns}.t", rows, partition_by="p")
    many = ", ".join(map(str, range(20, 40)))
    with hidden(data_files(spark, table)), counting_jobs(spark) as jobs:
        for where in ("p < 2", "NOT (p <= 6) OR 2 >= p", f"p IN (3, {many})", "p <> 4 AND p <> 5"):
            table.delete(where)
    assert ids(table) == [0, 4, 5] and jobs == []


@pytest.mark.core
def test_nan_is_above_all_numbers_in_every_file_and_the_rest_of_a_filter_prunes(lake, spark, ns):
    rows = values(spark, "(1, 'a', 1D), (2, 'a', double('NaN')), (3, 'b', 200D)", "id, p, x")
    table = lake.create_table(f"{ns}.t", rows, partition_by="p")
    with hidden(path for path in data_files(spark, table) if "p=b" in path):
        table.update({"id": "-id"}, "x > 100 AND p = 'a'")
    assert ids(table) == [-2, 1, 3]
    table.delete("x > 100")
    assert bag(table.read()) == bag([(1, "a", 1.0)])


def test_the_least_int_is_not_taken_for_its_partition(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(-2147483648), (15)", "id"), partition_by="truncate(10, id)")
    table.delete("id >= 10")
    assert ids(table) == [-(2**31)]
    table.delete("id < 0")
    assert ids(table) == []


@pytest.mark.parametrize("kind", ["timestamp", "timestamp_ntz"])
def test_a_time_that_orc_would_move_is_refused(lake, spark, ns, kind):
    table = lake.create_table(f"{ns}.t", f"at {kind}", file_format="orc")
    texts = ("1969-12-31 23:59:59.000999", "1970-01-01 00:00:00", "1969-12-31 23:59:59.001")
    rows = [values(spark, f"(CAST('{text}' AS {kind}))", "at") for text in texts]
    table.append(rows[0].union(rows[1]))
    with pytest.raises(ice.DataError, match="a second later"):
        table.append(rows[2])
    assert bag(table.read().selectExpr("CAST(at AS string)")) == bag((text,) for text in texts[:2])


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_a_subquery_leaves_the_other_parts_guarded_and_pruning(lake, spark, ns, mode):
    rows = values(spark, "(1, 1, 1D), (2, NULL, 1D), (3, 7, 1D), (4, 7, double('NaN')), (5, 9, 9D)", "id, p, x")
    table = lake.create_table(f"{ns}.t", rows, partition_by="p", mode=mode)
    with hidden(path for path in data_files(spark, table) if "p=9" in path):
        table.delete("(x > 5 AND id IN (SELECT id FROM range(9))) AND p BETWEEN 6 AND 8")
    table.delete("p < (SELECT 5)")
    assert ids(table) == [2, 3, 5]


@pytest.mark.core
def test_a_stages_own_statements_are_guarded_and_prune(lake, spark, ns):
    rows = values(spark, "(1, 1, 1D), (2, NULL, 1D), (3, 7, 1D), (4, 7, double('NaN')), (5, 9, 9D)", "id, p, x")
    table = lake.create_table(f"{ns}.t", rows, partition_by="p")
    with hidden(path for path in data_files(spark, table) if "p=9" in path), table.wap() as stage:
        with counting_jobs(spark) as jobs:
            stage.sql("DELETE FROM {table} /* where */ WHERE p < 5; -- but not null")
        stage.sql(
            "WITH k AS (SELECT 4 WHERE true) UPDATE {table} t SET id = 40 WHERE t.x > 5 AND p = 7 AND id IN (TABLE k)"
        )
        stage.sql(
            "MERGE INTO {table} t USING (SELECT 40 AS id, 7 AS p) s ON t.id = s.id AND x > 5 AND t.p = 7"
            " WHEN MATCHED THEN UPDATE SET id = 400"
        )
        with pytest.raises(ice.UsageError, match="where this statement's condition is"):
            stage.sql("DELETE FROM {table} /* /* */ WHERE id = 1 OR */ WHERE p < 5")
    assert ids(table) == [2, 3, 5, 400] and jobs == []


@pytest.mark.core
def test_replace_where_spares_the_rows_that_spark_would(lake, spark, ns):
    rows = values(spark, "(1, 'eu', 1D), (2, NULL, 1D), (3, 'us', 1D), (4, 'us', double('NaN'))", "id, p, x")
    table = lake.create_table(f"{ns}.t", rows, partition_by="p")
    with table.wap() as stage:
        stage.sql("INSERT INTO {table} REPLACE WHERE p NOT IN ('us') (SELECT 10, 'eu', 1D)")
        stage.sql("WITH new AS (SELECT 40, 'us', 9D) INSERT INTO {table} REPLACE WHERE x > 5 TABLE new")
        with pytest.raises(ice.UsageError, match="stage.overwrite"):
            stage.sql("INSERT INTO {table} REPLACE WHERE x > 5 SELECT * FROM {table} WHERE id = 40")
    assert ids(table) == [2, 3, 10, 40]


@pytest.mark.parametrize(
    ("stored", "given", "file_format"),
    [
        ("(1, 1D), (2, double('NaN'))", "FROM {nan} SELECT * WHERE x > 5", "parquet"),
        ("(1, -1D), (2, double('-0.0'))", "SELECT 20 id, 0D x", "parquet"),
        ("(1, DATE'1499-12-31'), (2, DATE'1500-01-01')", "SELECT 20 id, DATE'1500-01-01' x", "orc"),
        ("(1, '\uff21'), (2, '\U0001f600')", "SELECT 20 id, '\U0001f600' x", "orc"),
    ],
    ids=["nan", "zero", "date", "text"],
)
def test_nothing_of_a_merges_source_skips_a_matching_row(lake, spark, ns, stored, given, file_format):
    table = lake.create_table(f"{ns}.t", values(spark, stored, "id, x").coalesce(1), file_format=file_format)
    given = given.format(nan="(SELECT 20 id, explode(array(double('NaN'), 2D)) x)")
    with table.wap() as stage:
        stage.sql(
            f"MERGE INTO {{table}} t USING ({given}) s ON /* \U0001f600 */ t.x = (s.`x`)"
            " WHEN MATCHED THEN UPDATE SET id = s.id WHEN NOT MATCHED THEN INSERT *"
        )
    assert ids(table) == [1, 20]


@pytest.mark.core
@pytest.mark.parametrize("on", ["t.id = s.id", "equal_null(t.id, s.id)", "t.v = s.v", "t.v <=> upper(s.v)", "id = ID"])
def test_a_merge_still_joins_by_its_keys(lake, spark, ns, on):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, 'A'), (2, 'B')"))
    to = Destination(lake.engine, table.handle.load(), "main")
    source = f"SELECT {'id AS ID' if 'ID' in on else 'id, char(64 + id) AS v'}, id < 9 AS matched FROM range(2)"
    on += " AND CASE WHEN matched THEN true END"
    text = f"MERGE INTO {to.sql} t USING ({source}) s ON {on} WHEN MATCHED THEN DELETE"
    with settings(spark, {"spark.sql.caseSensitive": "true"}):
        (guarded,) = exact_statements(lake.engine, to.table.state, to.schema, to.sql, text)
        assert "NestedLoop" not in (plan := spark.sql(f"EXPLAIN {guarded}").first()[0]) and "Join" in plan
        spark.sql(guarded)
    assert ids(table) == [2]


def test_a_condition_is_taken_apart_only_at_its_own_ands(lake):
    parts = ["a BETWEEN 1 AND 2", "CASE WHEN a AND b THEN c END", r"v = r'\'", "v = ' AND '", "(a OR b AND c)", "t.end"]
    assert [text.strip() for text, _ in and_parts(lake.engine, f"({' AND '.join(parts)})")] == parts
    for whole in ("a AND b OR c", "CASE WHEN end AND b THEN c END AND d"):
        assert [text for text, _ in and_parts(lake.engine, whole)] == [whole]


def test_a_long_list_is_read_in_groups_and_to_its_end(lake, spark):
    listed = f"id IN ({', '.join(map(str, range(1000)))}, length(version()))"
    tree = Node.of(lake.engine, lake.engine.parsed("parseExpression", listed))
    assert max(len(node.children) for node in tree.walk()) <= 200
    assert "version" in facts(lake.engine, spark.range(1), [listed]).outside


@pytest.mark.parametrize("where", ["NOT k", "k <=> false", "k IN (false, false)"])
def test_a_null_is_not_false(lake, spark, ns, where):
    rows = values(spark, "(1, true), (2, NULL), (3, false)", "id, k")
    table = lake.create_table(f"{ns}.t", rows, partition_by="k")
    either = exact_filter(lake.engine, table.handle.load().state, rows, f"{where} OR k")
    read = ids(table.read().where(either))
    table.delete(where)
    assert (read, ids(table)) == ([1, 3], [1, 2])


def test_a_uuid_is_found_by_the_kits_filters_and_by_the_documented_one(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id int")
    kind = spark._jvm.org.apache.iceberg.types.Types.UUIDType.get()
    java_table(spark, table).updateSchema().addColumn("u", kind).commit()
    keys = [f"{first}-0000-4000-8000-000000000000" for first in ("00000000", "7fffffff", "80000000", "ffffffff")]
    table.append(spark.createDataFrame(list(enumerate(keys)), "id int, u string").coalesce(1))
    assert [ids(table.read().where(f"lower(u) = '{key}'")) for key in keys] == [[0], [1], [2], [3]]
    table.delete(f"u = '{keys[1]}' OR u = '{keys[2]}'")
    assert ids(table) == [0, 3]
