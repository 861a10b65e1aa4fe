"""A Column gives in a write, an audit or a change feed what it gives in Spark's own `select`."""

import datetime as dt

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from tests.support import bag, ids, values

ROW = "SELECT 10 AS a, 'x y' AS `b.c`, array(1, NULL, 3) AS list, named_struct('p', 1, 'q', 'z') AS pair, 0 AS value"


def awkward_columns():
    a, text, items = F.col("a"), F.col("`b.c`"), F.col("list")
    return [
        F.to_json(F.struct(a.alias("total"))),
        F.to_json(F.struct(a, F.lit(None).cast("int").alias("n")), {"ignoreNullFields": "false"}),
        F.to_json(F.struct("pair.*")),
        F.from_json(F.lit('{"k": 1}'), "k int").getField("k"),
        F.transform(items, lambda item, at: item + a + at),
        F.aggregate(F.array_compact(items), F.lit(0), lambda total, item: total + item),
        F.col("pair").withField("r", a).dropFields("p"),
        F.split(text, r"\s")[1],
        F.concat(text, F.lit("it's \\ ${java.version}")),
        F.lit(-0.0),
        F.lit(dt.datetime(2026, 10, 25, 1, 30, tzinfo=dt.timezone.utc)),
        F.when(a.between(1, 20) & text.contains("y"), F.lit(b"\x00'")).otherwise(F.lit(b"")),
        F.lit(dt.timedelta(days=1, seconds=1)) + F.lit(dt.date(2026, 1, 1)),
        F.expr("try_cast(`b.c` AS int)"),
        F.hash(F.struct(a.alias("n"))),
        F.date_trunc("month", F.timestamp_seconds(a)),
    ]


@pytest.mark.core
def test_an_update_stores_what_select_gives(lake, spark, ns):
    wanted = {f"c{at}": column.cast("string") for at, column in enumerate(awkward_columns())}
    table = lake.create_table(f"{ns}.t", spark.sql(ROW).withColumns({name: F.lit("") for name in wanted}))
    table.update(wanted)
    stored = table.read().select(*wanted).first().asDict()
    assert stored == spark.sql(ROW).withColumns(wanted).select(*wanted).first().asDict()
    assert stored["c0"] == '{"total":10}'
    for several in (F.max("a"), F.row_number().over(Window.orderBy("a")), F.explode("list")):
        with pytest.raises(ice.UsageError, match="no value for one row"):
            table.update({"a": several})


@pytest.mark.core
def test_conditions_keep_their_aliases_and_only_proved_text_is_stored(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, 'a'), (2, 'b'), (3, 'c')"))

    def has_key(key):
        return F.to_json(F.struct(F.col("id").alias("key"))) == f'{{"key":{key}}}'

    assert table.append(values(spark, "(4, 'd')"), audits=[audits.holds(has_key(4))]).published
    for name, condition in (("held", has_key(2)), ("text", F.col("id") + 1 == 4)):
        with table.wap(name=name, publish=False) as stage:
            stage.update({"v": F.upper("v")}, where=condition)
    with table.wap() as stage:
        stage.delete(has_key(1))
        spark.sql(f"INSERT INTO {table.name} VALUES (1, 'theirs'), (3, 'theirs')")
    assert stage.result.reruns == 1 and ids(table) == [2, 3, 3, 4]
    with pytest.raises(ice.PublishConflict, match="can't be run again"):
        table.stage("held").publish()
    table.stage("text").publish()
    assert bag(table.read()) == bag([(2, "b"), (3, "C"), (3, "THEIRS"), (4, "d")])


def test_a_change_feed_takes_the_columns_of_its_own_frame(lake, spark, ns):
    events = values(spark, "(1, 'a', 1), (2, 'b', 1), (2, 'gone', 2)", "id, v, seq")
    gone = F.to_json(F.struct(events["v"].alias("op"))) == '{"op":"gone"}'
    table = lake.table(f"{ns}.t")
    table.apply_changes(events, keys="id", sequence_by=events["seq"], apply_as_deletes=gone)
    assert ids(table) == [1]


def test_an_overwrite_judges_its_rows_as_they_will_be_stored(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id bigint, s array<struct<a: string, b: string>>, x float")
    held = F.udf(lambda a: a == ["x"], "boolean")(F.col("s.a"))
    rows = values(spark, "(1, array(named_struct('b', 'x', 'a', 'y')), 0.1D)", "id, s, x")
    for where in (held, "x = 0.1D"):
        with pytest.raises(ice.DataError, match="lies outside"):
            table.overwrite(rows, where)
    table.overwrite(rows, ~held)
    assert table.read().first().s == [("y", "x")]


def test_a_held_column_is_not_run_again_on_fields_that_have_moved(lake, spark, ns):
    rows = values(spark, "(1, named_struct('a', 'x', 'b', 'y')), (2, named_struct('a', 'y', 'b', 'x'))", "id, s")
    table = lake.create_table(f"{ns}.t", rows)
    with pytest.raises(ice.PublishConflict, match="A Column was made for 's'"), table.wap() as stage:
        stage.overwrite(rows.limit(0), F.to_json(F.struct(F.col("s.a").alias("k"))) == '{"k":"x"}')
        table.evolve(move={"s.a": "s.b"})
        spark.sql(f"INSERT INTO {table.name} VALUES (3, NULL)")
    assert ids(table) == [1, 2, 3]
