"""A replica beside Delta Lake's change data feed, and under random keys."""

from __future__ import annotations

import pyspark

from benchmarks import lineitem
from benchmarks.harness import Bench, checksum
from benchmarks.lineitem import KEYS, UPDATED_ROWS, WARM_UP
from spark_ice.config import Jars

DELTA = f"io.delta:delta-spark_{pyspark.__version__[:3]}_2.13:4.4.1"
MERGE = f"""
    MERGE INTO {{target}} t
    USING (
        SELECT * FROM (
            SELECT *, row_number() OVER (PARTITION BY {", ".join(KEYS)} ORDER BY _commit_version DESC) AS n
            FROM feed WHERE _change_type <> 'update_preimage'
        ) WHERE n = 1
    ) s
    ON {" AND ".join(f"t.{name} = s.{name}" for name in KEYS)}
    WHEN MATCHED AND s._change_type = 'delete' THEN DELETE
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED AND s._change_type <> 'delete' THEN INSERT *"""


def run(bench: Bench) -> None:
    settings = {
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "2",
    }
    bench.profile_changes = {"jars": Jars(packages=(DELTA,)), "spark": settings}
    spark, table = bench.spark, bench.lineitem("tpch.lineitem", mode="merge-on-read")
    where = lineitem.recent(table)
    lineitem.replicate(table)
    source, target = (delta_copy(bench, name) for name in ("source", "target"))
    spark.sql(f"ALTER TABLE {source} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")
    versions = []

    def update(condition: str) -> None:
        lineitem.update(spark, table.name, condition)
        lineitem.update(spark, source, condition)
        versions.append(spark.sql(f"DESCRIBE HISTORY {source} LIMIT 1").first().version)

    def with_delta() -> None:
        feed = spark.read.format("delta").options(readChangeFeed=True, startingVersion=versions[-1])
        feed.load(str(bench.folder / "source")).createOrReplaceTempView("feed")
        spark.sql(MERGE.format(target=target))

    def same(ours, condition: str) -> bool:
        return checksum(spark.table(ours.target).where(condition)) == checksum(spark.table(target).where(condition))

    baseline = "Delta Lake's change data feed and MERGE"
    bench.compare(
        f"Replica after {UPDATED_ROWS:,} recent rows change",
        lambda: lineitem.replicate(table),
        baseline,
        with_delta,
        at_least=1,
        before=lambda _: update(where),
        same=lambda ours, _: ours.mode == "incremental" and same(ours, where),
        warm_up=WARM_UP,
        note="merge-on-read, and Delta 4.4.1 with deletion vectors",
    )
    bench.compare(
        "Replica, random keys in every file",
        lambda: lineitem.replicate(table),
        baseline,
        with_delta,
        at_least=None,
        before=lambda _: update("pmod(hash(l_orderkey, l_linenumber), 1000) = 0"),
        same=lambda ours, _: same(ours, "true"),
        warm_up=0,
        runs=1,
        note=lambda ours: f"one run; {ours.mode}: {ours.reason}",
    )


def delta_copy(bench: Bench, name: str) -> str:
    """A Delta table over links to the same ranged files."""
    folder = bench.folder / name
    folder.mkdir()
    for file in bench.tpch_files().glob("*.parquet"):
        (folder / file.name).hardlink_to(file)
    bench.spark.sql(f"CONVERT TO DELTA spark_catalog.parquet.`{folder}`")
    table = f"spark_catalog.delta.`{folder}`"
    bench.spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (delta.enableDeletionVectors = true)")
    return table
