"""Streams share the lake's session, but not the views that their batches make."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spark_ice.streaming import exactly_once
from tests.support import bag, ids, settings


@pytest.mark.core
def test_two_streams_name_their_batches_alike_and_share_the_lakes_views(lake, spark, ns, tmp_path):
    def name_suffix(text):
        spark.sql(f"SELECT '{text}' AS suffix").createOrReplaceTempView("suffixes")

    both = threading.Barrier(2, lambda: name_suffix("new"), timeout=60)

    def insert(batch, stage):
        batch.createOrReplaceTempView("batch")
        spark.sql(f"CREATE OR REPLACE TEMP VIEW /* by SQL */ `Loud` AS SELECT upper('{batch.first().v}') AS v")
        spark.sql(f"CREATE OR REPLACE TEMP VIEW IDENTIFIER(:n) AS SELECT '{batch.first().v}2' AS v", {"n": "computed"})
        batch.selectExpr("v || 3").createTempView("once")
        spark.sql("CACHE LAZY TABLE suffixes")
        both.wait()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(stage.sql, "INSERT INTO {table} SELECT v || ' ' || suffix FROM batch, suffixes").result()
        stage.append(spark.table("batch").union(spark.sql("TABLE loud UNION ALL TABLE computed UNION ALL TABLE once")))
        assert spark.catalog.dropTempView("batch")

    def stream(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.txt").write_text(name)
        return spark.readStream.text(str(tmp_path / name)).toDF("v")

    name_suffix("old")
    spark.sql("SELECT 'the lake' AS v").createOrReplaceTempView("batch")
    a, b = (lake.create_table(f"{ns}.{name}", "v string") for name in "ab")
    by_hand = stream("b").writeStream.foreachBatch(exactly_once(b.handle, insert)).trigger(availableNow=True)
    for query in (
        a.write_stream(stream("a"), insert, checkpoint=tmp_path / "ka", trigger="available_now"),
        by_hand.option("checkpointLocation", str(tmp_path / "kb")).start(),
    ):
        query.awaitTermination()
    for table, v in ((a, "a"), (b, "b")):
        assert bag(table.read()) == bag((text,) for text in (f"{v} new", v, v.upper(), f"{v}2", f"{v}3"))
    assert all(map(spark.catalog.dropTempView, ("loud", "suffixes", "computed", "once")))
    spark.catalog.clearCache()


def test_a_function_sees_the_same_views_by_every_way(lake, spark, ns, feed):
    table, other = (lake.create_table(f"{ns}.{name}", "id bigint") for name in ("events", "other"))
    for name in ("batch", "lookup"):
        spark.range(99, 100).createOrReplaceTempView(name)

    def write(rows, stage):
        rows.select("id").createOrReplaceTempView("batch")
        spark.sql("SELECT -id AS id FROM batch").createOrReplaceTempView("lookup")
        stage.append(rows.sparkSession.table("lookup"))
        with other.wap() as second:
            second.sql("INSERT INTO {table} SELECT * FROM batch")

    feed.add(1, 2)
    table.write_stream(feed.frame(), write, checkpoint=feed.checkpoint, trigger="available_now").awaitTermination()
    assert (ids(table), ids(other)) == ([-2, -1], [1, 2])
    assert all(map(spark.catalog.dropTempView, ("batch", "lookup")))


def test_the_legacy_time_parser_reads_the_users_columns_but_not_the_records(feed, spark):
    feed.write('{"at": "2026-10-31T23:59:59.999999+00:00", "day": "DAY"}\n')
    lenient = "string(to_date('2026-1-2 and more', 'yyyy-MM-dd'))"  # only the legacy parser takes it
    with settings(spark, {"spark.sql.legacy.timeParserPolicy": "LEGACY"}):
        lines = spark.readStream.text(str(feed.inbox)).selectExpr(f"replace(value, 'DAY', {lenient}) AS value")
        feed.run(lines, parse="json", schema="at timestamp, day string")
    assert bag(feed.table.read().selectExpr("string(at)", "day")) == bag([("2026-10-31 23:59:59.999999", "2026-01-02")])
