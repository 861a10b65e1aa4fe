"""Each stream has a session of its own."""

import threading

import pytest

from spark_ice.streaming import exactly_once
from tests.support import bag, settings


@pytest.mark.core
def test_two_streams_name_their_batches_alike_and_share_the_lakes_views(lake, spark, ns, tmp_path):
    def name_suffix(text):
        spark.sql(f"SELECT '{text}' AS suffix").createOrReplaceTempView("suffixes")

    both = threading.Barrier(2, lambda: name_suffix("new"), timeout=60)

    def insert(batch, stage):
        batch.createOrReplaceTempView("batch")
        both.wait()
        stage.sql("INSERT INTO {table} SELECT v || ' ' || suffix FROM batch, suffixes")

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
    assert (bag(a.read()), bag(b.read())) == (bag([("a new",)]), bag([("b new",)]))
    assert spark.table("batch").first().v == "the lake"
    assert all(map(spark.catalog.dropTempView, ("batch", "suffixes")))


def test_the_legacy_time_parser_reads_the_users_columns_but_not_the_records(feed, spark):
    feed.write('{"at": "2026-10-31T23:59:59.999999+00:00", "day": "DAY"}\n')
    lenient = "string(to_date('2026-1-2 and more', 'yyyy-MM-dd'))"  # only the legacy parser takes it
    with settings(spark, {"spark.sql.legacy.timeParserPolicy": "LEGACY"}):
        lines = spark.readStream.text(str(feed.inbox)).selectExpr(f"replace(value, 'DAY', {lenient}) AS value")
        feed.run(lines, parse="json", schema="at timestamp, day string")
    assert bag(feed.table.read().selectExpr("string(at)", "day")) == bag([("2026-10-31 23:59:59.999999", "2026-01-02")])
