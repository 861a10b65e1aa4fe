"""What the benchmarks share: a session, TPC-H data, timing side by side, and the record of results.

A benchmark is a module `bench_<topic>.py` with `run(bench: Bench)`. `python -m benchmarks` runs them.
"""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import spark_ice as ice

OUT = Path(__file__).parent / "out"
FILES_PER_SCALE = {"lineitem": 48, "orders": 12}


@dataclass(frozen=True)
class Measurement:
    """`ours` and `baseline` are in `unit`, where less is better. The target is for baseline / ours."""

    work: str
    baseline_name: str
    ours: float
    baseline: float
    at_least: float | None
    unit: str = "s"
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.baseline / self.ours

    @property
    def met(self) -> bool | None:
        return None if self.at_least is None else self.ratio >= self.at_least


@dataclass
class Bench:
    scale: float = 1
    runs: int = 3
    results: list[Measurement] = field(default_factory=list)
    profile_changes: dict = field(default_factory=dict)

    @cached_property
    def folder(self) -> Path:
        """An empty folder for this run's tables and checkpoints."""
        folder = OUT / f"work-{time.time_ns()}"
        folder.mkdir(parents=True)
        return folder

    @cached_property
    def lake(self) -> ice.Lake:
        profile = ice.Profile.embedded(self.folder / "lake").model_copy(update=self.profile_changes)
        return ice.connect(profile, spark_conf={"spark.sql.session.timeZone": "UTC"})

    @property
    def spark(self):
        return self.lake.spark

    def tpch(self, table: str = "lineitem", scale: float | None = None):
        return self.spark.read.parquet(str(self.tpch_files(table, scale)))

    def tpch_files(self, table: str = "lineitem", scale: float | None = None) -> Path:
        """A folder from tpchgen-cli, made once. All tables share it, so no benchmark may delete data files."""
        scale = scale or self.scale
        folder = OUT / "tpch" / f"scale-{scale:g}"
        if not (folder / table).exists():
            tool, partial = Path(sys.executable).with_name("tpchgen-cli"), folder / "partial"
            parts = max(4, round(FILES_PER_SCALE[table] * scale)) if table in FILES_PER_SCALE else 1
            options = [f"--scale-factor={scale}", f"--tables={table}", f"--parts={parts}", f"--output-dir={partial}"]
            shutil.rmtree(partial, ignore_errors=True)
            subprocess.run([tool, "parquet", "--quiet", "--compression=ZSTD(3)", *options], check=True)
            (partial / table).rename(folder / table)
        return folder / table

    def lineitem(self, name: str, scale: float | None = None, **options) -> ice.Table:
        """A new Iceberg table of lineitem, in 48 files per unit of scale, ranged by order key."""
        table = self.lake.create_table(name, self.tpch("lineitem", scale).limit(0), **options)
        table.procedures.add_files(source_table=f"`parquet`.`{self.tpch_files(scale=scale)}`")
        return table

    def compare(
        self,
        work: str,
        ours: Callable[[], object],
        baseline_name: str,
        baseline: Callable[[], object],
        *,
        at_least: float | None,
        before: Callable[[int], object] = lambda _: None,
        same: Callable[[object, object], bool] = lambda left, right: left == right,
        runs: int | None = None,
        warm_up: int = 1,
        baseline_once: bool = False,
        floor: tuple[str, Callable[[], float]] | None = None,
        note: str | Callable[[object], str] = "",
    ) -> Measurement:
        """Time both in turn, after `before(round)`, and record the medians. `same` gets both answers, untimed.

        `baseline_once` runs a slow baseline only in the last round. `floor` names a third way, which runs after the
        two and returns its own seconds.
        """
        times: tuple[list[float], list[float]] = ([], [])
        floors: list[float] = []
        rounds = warm_up + (runs or self.runs)
        for round_number in range(rounds):
            before(round_number)
            answers = {}
            for side in (0, 1) if round_number % 2 else (1, 0):
                if side == 0 or not baseline_once or round_number == rounds - 1:
                    seconds, answers[side] = timed((ours, baseline)[side])
                    if round_number >= warm_up:
                        times[side].append(seconds)
            if floor:
                floors.append(floor[1]())
            if len(answers) == 2 and not same(answers[0], answers[1]):
                raise AssertionError(f"{work}: the answers differ: {str(answers)[:2000]}")
        words = note(answers[0]) if callable(note) else note
        words = "; ".join(filter(None, (words, "one run of the baseline" if baseline_once else "")))
        found = self.record(Measurement(work, baseline_name, *map(statistics.median, times), at_least, note=words))
        if floor:
            least = statistics.median(floors[warm_up:])
            self.record(Measurement(f"Floor: {floor[0]}", baseline_name, least, found.baseline, None))
        return found

    def record(self, found: Measurement) -> Measurement:
        self.results.append(found)
        print(json.dumps({**asdict(found), "ratio": round(found.ratio, 3), "met": found.met}), flush=True)
        return found

    def close(self) -> None:
        if "lake" in vars(self):
            self.spark.stop()
        if "folder" in vars(self):
            shutil.rmtree(self.folder)


def timed(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    answer = work()
    return time.perf_counter() - began, answer


def checksum(rows) -> tuple:
    """The count and an order-independent hash of a DataFrame's rows."""
    return tuple(rows.selectExpr("count(*)", "sum(CAST(xxhash64(*) AS DECIMAL(38, 0)))").first())
