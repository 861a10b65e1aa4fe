"""The rows that an update of recent rows changed, beside EXCEPT ALL and beside one read of the changed files."""

from __future__ import annotations

from benchmarks import lineitem
from benchmarks.harness import Bench, checksum
from benchmarks.lineitem import UPDATED_ROWS

LONG_WARM_UP = 20


class Update:
    def __init__(self, bench: Bench, mode: str) -> None:
        self.bench, self.table = bench, bench.lineitem(f"tpch.{mode.replace('-', '_')}", mode=mode)
        self.start, self.work = (
            self.table.snapshot_id,
            f"Changed rows after {UPDATED_ROWS:,} recent rows change, {mode}",
        )
        lineitem.update(bench.spark, self.table.name, lineitem.recent(self.table))

    def changed(self) -> tuple:
        return checksum(self.table.changes(start=self.start))

    def against_except_all(self, when: str, **options) -> None:
        def new_rows() -> tuple:
            return checksum(self.table.changes(start=self.start).where("_change_type = 'INSERT'").drop("_change_type"))

        self.bench.compare(
            f"{self.work}, {when}",
            self.changed,
            "EXCEPT ALL of the two snapshots",
            lambda: checksum(self.table.read().exceptAll(self.table.read(snapshot=self.start))),
            at_least=30,
            same=lambda ours, theirs: new_rows() == theirs and ours[0] == 2 * theirs[0],
            baseline_once=True,
            note="the baseline finds only the new rows, and ours the old ones too",
            **options,
        )

    def against_one_read(self) -> None:
        """No method can do less than to read the old and the new file."""
        files = lineitem.last_changed_files(self.table)
        rows = self.bench.spark.read.parquet(*(file.file_path for file in files))
        self.bench.compare(
            f"{self.work}, against its floor",
            self.changed,
            f"one read of the {len(files)} changed files",
            lambda: checksum(rows),
            at_least=None,
            same=lambda _, theirs: theirs[0] == sum(file.record_count for file in files),
        )


def run(bench: Bench) -> None:
    copied = Update(bench, "copy-on-write")
    copied.against_except_all("first runs")
    copied.against_except_all(f"after {LONG_WARM_UP} more runs", warm_up=LONG_WARM_UP)
    copied.against_one_read()
    Update(bench, "merge-on-read").against_except_all("in the same warm JVM")
