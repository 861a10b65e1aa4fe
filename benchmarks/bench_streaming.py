"""`append_stream` against Iceberg's own sink, and what 300 small batches do to a table and to the driver."""

from __future__ import annotations

import gc
import itertools
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Bench, Measurement, checksum
from spark_ice.streaming import Upkeep

BATCH_ROWS = 100_000
BATCHES = 10
SMALL_ROWS = 100
SMALL_BATCHES = 300


def inbox(bench: Bench, rows: int, files: int) -> Path:
    """A folder with `files` files of lineitem, `rows` rows in each. A small lineitem is used more than once."""
    folder = bench.folder / f"inbox-{rows}-{files}"
    folder.mkdir()
    sources = map(pq.ParquetFile, sorted(bench.tpch_files().iterdir()))
    batches = (piece for source in sources for piece in source.iter_batches(rows))
    pieces = itertools.cycle(piece for piece in batches if piece.num_rows == rows)
    for number in range(files):
        pq.write_table(pa.Table.from_batches([next(pieces)]), folder / f"{number:04}.parquet")
    return folder


def stream(bench: Bench, folder: Path):
    return bench.spark.readStream.schema(bench.tpch().schema).option("maxFilesPerTrigger", 1).parquet(str(folder))


class Race:
    """Each round takes the same files into two new tables. The times include starting the query."""

    def __init__(self, bench: Bench, batches: int, upkeep: bool) -> None:
        self.bench, self.batches, self.upkeep = bench, batches, upkeep
        self.rows = BATCH_ROWS if bench.scale >= 1 else int(BATCH_ROWS * bench.scale)
        self.stream = stream(bench, inbox(bench, self.rows, batches))

    def prepare(self, number: int) -> None:
        names = (f"streaming.{side}_{self.batches}_{number}" for side in ("ours", "native"))
        self.tables = [self.bench.lake.create_table(name, self.stream.schema) for name in names]

    def ours(self) -> None:
        table = self.tables[0]
        options = {"checkpoint": self.bench.folder / table.name, "trigger": "available_now", "upkeep": self.upkeep}
        table.append_stream(self.stream, **options).awaitTermination()

    def native(self) -> None:
        name = self.tables[1].name
        writer = self.stream.writeStream.format("iceberg").option("checkpointLocation", str(self.bench.folder / name))
        writer.trigger(availableNow=True).toTable(name).awaitTermination()

    def same(self, *_) -> bool:
        ours, native = (checksum(table.read()) for table in self.tables)
        return ours == native and ours[0] == self.rows * self.batches

    def run(self, **options) -> None:
        work = f"Append {self.batches} batches of {self.rows:,} rows, upkeep {'on' if self.upkeep else 'off'}"
        baseline = "Iceberg's streaming sink"
        self.bench.compare(work, self.ours, baseline, self.native, before=self.prepare, same=self.same, **options)


@dataclass(frozen=True)
class Sample:
    """After one batch. `seconds` runs from the batch before, so it includes any upkeep between the two."""

    seconds: float
    files: int
    manifests: int
    snapshots: int


class Watcher:
    """Looks at the table and the driver after each batch, off the clock."""

    def __init__(self, bench: Bench, table, weigh_after: tuple[int, int]) -> None:
        self.jvm, self.weigh_after = bench.spark._jvm, weigh_after
        self.table = self.jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(
            bench.spark._jsparkSession, table.name
        )
        self.samples: list[Sample] = []
        self.memory: list[tuple[float, float]] = []
        self.since = time.perf_counter()

    def __call__(self, _) -> None:
        seconds = time.perf_counter() - self.since
        self.table.refresh()
        head = self.table.currentSnapshot()
        counts = int(head.summary()["total-data-files"]), head.allManifests(self.table.io()).size()
        self.samples.append(Sample(seconds, *counts, self.table.snapshots().size()))
        if len(self.samples) in self.weigh_after:
            self.memory.append(self.megabytes())
        self.since = time.perf_counter()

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
    """The last third against the first, by the end of which upkeep has reached its steady state."""
    source, third = stream(bench, inbox(bench, SMALL_ROWS, count)), count // 3
    table = bench.lake.create_table("streaming.small", source.schema)
    watcher = Watcher(bench, table, (third, count))
    options = {"checkpoint": bench.folder / "small", "trigger": "available_now", "on_batch": watcher}
    table.append_stream(source, **options).awaitTermination()
    assert table.read().count() == count * SMALL_ROWS and len(watcher.samples) == count

    first, last = watcher.samples[:third], watcher.samples[-third:]
    early, late = f"batches 1 to {third}", f"batches {count - third + 1} to {count}"
    for name in ("files", "manifests", "snapshots"):
        most = (max(getattr(sample, name) for sample in part) for part in (last, first))
        note = f"{getattr(last[-1], name)} at the end"
        bench.record(Measurement(f"Most {name} in small {late}", early, *most, 1 / 1.25, name, note))
    medians, means = (
        [average(sample.seconds for sample in part) for part in (last, first)]
        for average in (statistics.median, statistics.mean)
    )
    note = f"means with upkeep: {means[0]:.3f} s and {means[1]:.3f} s"
    bench.record(Measurement(f"Median time of small {late}", early, *medians, 1, note=note))
    for what, before, after in zip(("heap after GC", "Python memory"), *watcher.memory, strict=True):
        work = f"Driver's {what} at batch {count}"
        bench.record(Measurement(work, f"at batch {third}", after, before, 1 / 1.25, "MB"))


def run(bench: Bench) -> None:
    Race(bench, BATCHES, upkeep=False).run(at_least=0.9)
    note = "ours also compacts what it wrote, once; Iceberg's sink never does"
    Race(bench, Upkeep().every_commits + 1, upkeep=True).run(at_least=None, runs=1, warm_up=0, note=note)
    small_batches(bench, SMALL_BATCHES)
