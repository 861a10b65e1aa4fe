"""`append_stream` against Iceberg's own sink, and what 1,000 small batches do to a table and to the driver."""

from __future__ import annotations

import gc
import itertools
import multiprocessing
import os
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Bench, Measurement, checksum, timed
from spark_ice.streaming import Upkeep

BATCH_ROWS = 100_000
BATCHES = 10
ROUNDS = 2
# Upkeep runs twice. Its second round begins in the last few batches, and any wait for it is on the clock.
BATCHES_WITH_UPKEEP = 2 * Upkeep().every_commits + 4
SMALL_ROWS = 100
SMALL_BATCHES = 1000


def inbox(bench: Bench, rows: int, files: int) -> Path:
    """A folder with `files` files of lineitem, `rows` rows in each. A small lineitem is used more than once."""
    folder = bench.folder / f"inbox-{rows}-{files}"
    folder.mkdir()
    # In another process: Linux goes on filling the huge pages that Arrow's allocator has asked for, which would look
    # like a leak of the stream's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(cut, bench.tpch_files(), folder, rows, files).result()
    return folder


def cut(lineitem: Path, folder: Path, rows: int, files: int) -> None:
    sources = map(pq.ParquetFile, sorted(lineitem.iterdir()))
    batches = (piece for source in sources for piece in source.iter_batches(rows))
    pieces = itertools.cycle(piece for piece in batches if piece.num_rows == rows)
    for number in range(files):
        pq.write_table(pa.Table.from_batches([next(pieces)]), folder / f"{number:04}.parquet")


def stream(bench: Bench, folder: Path):
    return bench.spark.readStream.schema(bench.tpch().schema).option("maxFilesPerTrigger", 1).parquet(str(folder))


class Race:
    """Each round takes the same files into new tables. The times include starting the query."""

    def __init__(self, bench: Bench, batches: int, upkeep: bool) -> None:
        self.bench, self.batches, self.upkeep = bench, batches, upkeep
        self.rows = BATCH_ROWS if bench.scale >= 1 else int(BATCH_ROWS * bench.scale)
        self.stream = stream(bench, inbox(bench, self.rows, batches))

    def prepare(self, number: int) -> None:
        names = (f"streaming.{side}_{self.batches}_{number}" for side in ("ours", "native", "bare"))
        self.tables = [self.bench.lake.create_table(name, self.stream.schema) for name in names]

    def ours(self) -> None:
        table = self.tables[0]
        options = {"checkpoint": self.bench.folder / table.name, "trigger": "available_now", "upkeep": self.upkeep}
        table.append_stream(self.stream, **options).awaitTermination()

    def native(self) -> None:
        name = self.tables[1].name
        writer = self.stream.writeStream.format("iceberg").option("checkpointLocation", str(self.bench.folder / name))
        writer.trigger(availableNow=True).toTable(name).awaitTermination()

    def bare(self) -> None:
        """The simplest sink in Python. It would write a repeated batch twice."""
        name = self.tables[2].name
        writer = self.stream.writeStream.foreachBatch(lambda rows, _: rows.writeTo(name).append())
        writer.trigger(availableNow=True).start(checkpointLocation=str(self.bench.folder / name)).awaitTermination()

    def same(self, *_) -> bool:
        ours, native, bare = (checksum(table.read()) for table in self.tables)
        return ours == native == bare and ours[0] == self.rows * self.batches

    def tidied(self, _) -> str:
        files = [table.metadata("data_files").count() for table in self.tables]
        rounds = self.tables[0].metadata("snapshots").where("operation = 'replace'").count()
        assert rounds >= 2 and files[0] < Upkeep().every_commits, (rounds, files)
        return f"ours compacts {rounds} times and leaves {files[0]} data files; Iceberg's sink leaves {files[1]}"

    def run(self, **options) -> None:
        work = f"Append {self.batches} batches of {self.rows:,} rows, upkeep {'on' if self.upkeep else 'off'}"
        sides = (self.ours, "Iceberg's streaming sink", self.native)
        floor = (f"a bare append in foreachBatch, {self.batches} batches", lambda: timed(self.bare)[0])
        self.bench.compare(work, *sides, before=self.prepare, same=self.same, runs=ROUNDS, floor=floor, **options)


@dataclass(frozen=True)
class Sample:
    """After one batch. `seconds` runs from the batch before, so it includes any upkeep between the two."""

    seconds: float
    files: int
    manifests: int
    snapshots: int


class Watcher:
    """Looks at the table and the driver after each batch, off the clock.

    Weighing the heap makes the JVM shrink it, which slows later batches. So both timed stretches follow a weighing.
    """

    def __init__(self, bench: Bench, table, weigh_after: tuple[int, ...]) -> None:
        self.jvm, self.weigh_after = bench.spark._jvm, weigh_after
        self.table = self.jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            bench.spark._jsparkSession, table.name
        )
        self.samples: list[Sample] = []
        self.streams, self.sparks_share = bench.spark.streams, {}
        self.memory = {0: self.megabytes()}
        self.since = time.perf_counter()

    def __call__(self, _) -> None:
        seconds = time.perf_counter() - self.since
        self.table.refresh()
        head = self.table.currentSnapshot()
        counts = int(head.summary()["total-data-files"]), head.allManifests(self.table.io()).size()
        self.samples.append(Sample(seconds, *counts, self.table.snapshots().size()))
        if len(self.samples) in self.weigh_after:
            self.memory[len(self.samples)] = self.megabytes()
            self.sparks_share[len(self.samples)] = self.seconds_outside_the_sink()
        self.since = time.perf_counter()

    def seconds_outside_the_sink(self) -> float:
        """Spark's own median time for its file source and checkpoint, over the last 100 batches."""
        spent = (progress["durationMs"] for progress in self.streams.active[0].recentProgress)
        return statistics.median(one["triggerExecution"] - one.get("addBatch", 0) for one in spent) / 1000

    def megabytes(self) -> tuple[float, float]:
        """The JVM's heap after collection, and Python's resident memory."""
        for _ in range(3):  # Python lets go of Java's objects, and Spark's cleaner of broadcasts, a moment later
            gc.collect()
            self.jvm.System.gc()
            time.sleep(0.5)
        heap = self.jvm.java.lang.management.ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed()
        resident = subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])
        return heap / 2**20, int(resident) / 2**10


def small_batches(bench: Bench, count: int) -> None:
    """The last tenth against the first."""
    source, tenth = stream(bench, inbox(bench, SMALL_ROWS, count)), count // 10
    table = bench.lake.create_table("streaming.small", source.schema)
    watcher = Watcher(bench, table, (tenth, count - tenth, count))
    options = {"checkpoint": bench.folder / "small", "trigger": "available_now", "on_batch": watcher}
    table.append_stream(source, **options).awaitTermination()
    assert table.read().count() == count * SMALL_ROWS and len(watcher.samples) == count

    first, last = watcher.samples[:tenth], watcher.samples[-tenth:]
    early, late = f"batches 1 to {tenth}", f"batches {count - tenth + 1} to {count}"
    for name in ("files", "manifests", "snapshots"):
        most = (max(getattr(sample, name) for sample in part) for part in (last, first))
        note = f"{getattr(last[-1], name)} at the end"
        bench.record(Measurement(f"Most {name} in small {late}", early, *most, 1 / 1.25, name, note))
    medians, means = (
        [average(sample.seconds for sample in part) for part in (last, first)]
        for average in (statistics.median, statistics.mean)
    )
    note = f"means with upkeep: {means[0]:.3f} s and {means[1]:.3f} s"
    bench.record(Measurement(f"Median time of small {late}", early, *medians, 1 / 1.1, note=note))
    shares = watcher.sparks_share[count], watcher.sparks_share[tenth]
    bench.record(Measurement(f"Spark's own time outside the sink in small {late}", early, *shares, None))
    weights = watcher.memory[tenth], watcher.memory[count]
    for what, before, after in zip(("heap after GC", "Python memory"), *weights, strict=True):
        work = f"Driver's {what} at batch {count}"
        bench.record(Measurement(work, f"at batch {tenth}", after, before, 1 / 1.25, "MB"))


def run(bench: Bench) -> None:
    Race(bench, BATCHES, upkeep=False).run(at_least=0.9)
    race = Race(bench, BATCHES_WITH_UPKEEP, upkeep=True)
    race.run(at_least=0.9, warm_up=0, note=race.tidied)
    small_batches(bench, SMALL_BATCHES)
