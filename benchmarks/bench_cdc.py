"""`apply_changes` of 10,000 recent keys into lineitem, against a hand-written dedupe and MERGE."""

from __future__ import annotations

import itertools
import os
import time
from pathlib import Path

from benchmarks.harness import Bench, checksum

KEYS = ["l_orderkey", "l_linenumber"]
BATCH_KEYS = 10_000
WARM_UP = 3

BY_HAND = """
    MERGE INTO {table} t
    USING (
        SELECT * FROM (
            SELECT *, row_number() OVER (PARTITION BY l_orderkey, l_linenumber ORDER BY lsn DESC) AS n FROM events
        ) WHERE n = 1
    ) s
    ON t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber
    WHEN MATCHED AND s.op = 'd' THEN DELETE
    WHEN MATCHED AND (t.lsn IS NULL OR s.lsn > t.lsn) THEN UPDATE SET *
    WHEN NOT MATCHED AND s.op <> 'd' THEN INSERT *"""


class Feed:
    """Batches for the newest keys of lineitem. A fifth of the keys change twice, and a twentieth end deleted."""

    def __init__(self, bench: Bench) -> None:
        rows = bench.spark.read.parquet(str(bench.tpch_files()))
        newest = rows.selectExpr("max(l_orderkey)").first()[0]
        recent = rows.where(f"l_orderkey > {newest - 2 * BATCH_KEYS}").orderBy(*KEYS, ascending=False)
        self.recent = recent.limit(BATCH_KEYS).localCheckpoint()
        self.columns, self.floor, self.folder = rows.columns, newest - 2 * BATCH_KEYS, bench.folder

    def next(self, number: int) -> None:
        draw = f"pmod(hash(l_orderkey, l_linenumber, {number}), 20)"
        versions = self.recent.selectExpr("*", f"explode(IF({draw} < 4, array(0, 1), array(1))) AS version")
        columns = [
            name if name != "l_comment" else f"concat({name}, version, {number}) AS {name}" for name in self.columns
        ]
        op = f"IF(version = 1 AND {draw} = 0, 'd', 'u') AS op"
        # Through a file, as a feed comes. A checkpoint would tell Spark's optimizer the filter that chose the keys.
        path = str(self.folder / f"events-{time.time_ns()}")
        versions.selectExpr(*columns, f"{number}L * 2 + version AS lsn", op).write.parquet(path)
        self.events = versions.sparkSession.read.parquet(path)

    def apply_to(self, table) -> None:
        options = {"sequence_by": "lsn", "apply_as_deletes": "op = 'd'", "except_column_list": ["op"]}
        table.apply_changes(self.events, keys=KEYS, **options)

    def merge_into(self, table) -> None:
        self.events.createOrReplaceTempView("events")
        table.spark.sql(BY_HAND.format(table=table.name))

    def checksum(self, table) -> tuple:
        return checksum(table.read().where(f"l_orderkey > {self.floor}").select(*self.columns, "lsn"))


def lineitem(bench: Bench, name: str, mode: str, more: Path | None = None):
    table = bench.lineitem(f"cdc.{name}_{mode[:4]}", mode=mode)
    if more:
        table.procedures.add_files(source_table=f"`parquet`.`{more}`")
    table.evolve(add={"lsn": "bigint"})
    return table


def nine_times_more(bench: Bench, feed: Feed) -> Path:
    """Links to the files of older orders. Generating and sorting a tenfold lineitem would take many minutes."""
    ranged, folder = bench.tpch_files(), bench.folder / "older"
    files = bench.spark.read.parquet(str(ranged)).groupBy("_metadata.file_name").max("l_orderkey").collect()
    older = itertools.cycle(sorted(name for name, newest in files if newest <= feed.floor))
    folder.mkdir()
    for number in range(9 * len(files)):
        os.link(ranged / next(older), folder / f"{number}.parquet")
    return folder


def against_merge(bench: Bench, feed: Feed, mode: str) -> None:
    ours, theirs = (lineitem(bench, name, mode) for name in ("ours", "by_hand"))
    bench.compare(
        f"apply_changes of {BATCH_KEYS:,} recent keys, {mode}",
        lambda: feed.apply_to(ours),
        "hand-written dedupe and MERGE",
        lambda: feed.merge_into(theirs),
        at_least=1,
        before=feed.next,
        same=lambda *_: feed.checksum(ours) == feed.checksum(theirs),
        warm_up=WARM_UP,
    )


def against_size(bench: Bench, feed: Feed, mode: str) -> None:
    small, large = lineitem(bench, "small", mode), lineitem(bench, "large", mode, nine_times_more(bench, feed))
    rows = [table.metadata("data_files").selectExpr("sum(record_count)").first()[0] for table in (large, small)]
    bench.compare(
        f"apply_changes on a target ten times the size, {mode}",
        lambda: feed.apply_to(large),
        "the same on the smaller target",
        lambda: feed.apply_to(small),
        at_least=1 / 1.5,
        before=feed.next,
        same=lambda *_: feed.checksum(large) == feed.checksum(small),
        note=f"{rows[0]:,} and {rows[1]:,} rows; the larger repeats the files of older orders",
    )


def run(bench: Bench) -> None:
    feed = Feed(bench)
    for mode in ("merge-on-read", "copy-on-write"):
        against_merge(bench, feed, mode)
    against_size(bench, feed, "merge-on-read")
