"""The same catch-up on ten times the rows, and on a hundred times the files."""

from __future__ import annotations

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from benchmarks import lineitem
from benchmarks.harness import Bench
from benchmarks.lineitem import UPDATED_ROWS, WARM_UP

FILES_PER_MANIFEST = 1000


def run(bench: Bench) -> None:
    many_files(bench)
    if bench.scale >= 10:
        many_rows(bench)


def many_rows(bench: Bench) -> None:
    for work, mode, follow, is_right in (
        ("Summary", "copy-on-write", lineitem.summarize, lambda table, _: lineitem.summary_is_right(table)),
        ("Replica", "merge-on-read", lineitem.replicate, lineitem.replica_is_right),
    ):
        scales = (bench.scale, bench.scale / 10)
        tables = [bench.lineitem(f"growth.{work}{index}", scale, mode=mode) for index, scale in enumerate(scales)]
        recent = {table: lineitem.recent(table) for table in tables}
        for table in tables:
            follow(table)
        bench.compare(
            f"{work} after {UPDATED_ROWS:,} recent rows change, at scale {scales[0]:g}",
            lambda follow=follow, table=tables[0]: follow(table),
            f"our own time at scale {scales[1]:g}",
            lambda follow=follow, table=tables[1]: follow(table),
            at_least=1 / 1.5,
            before=lambda _, recent=recent: [lineitem.update(bench.spark, t.name, w) for t, w in recent.items()],
            same=lambda *results: all(result.mode == "incremental" for result in results),
            warm_up=WARM_UP,
        )
        if not all(is_right(table, where) for table, where in recent.items()):
            raise AssertionError(f"{work}: the target differs from a recompute.")


def many_files(bench: Bench) -> None:
    large, small = (table_of(bench, files) for files in (100_000, 1000))

    def follow(table):
        # The filter spares the first run the reading of the old files. A catch-up's planning does not look at it.
        return table.summarize_to(f"{table.name}_sum", by=[], measures={"total": "sum(id)"}, where="id > 0")

    def same(*results) -> bool:
        totals = [bench.spark.table(result.target).first().total for result in results]
        return totals == [sum(added)] * 2 and all(result.files_read == 1 for result in results)

    def commit(number: int) -> None:
        added.append(number + 1)
        for table in (large, small):
            bench.spark.sql(f"INSERT INTO {table.name} VALUES ({added[-1]})")

    added: list[int] = []
    follow(large), follow(small)
    bench.compare(
        "Catch-up after one small commit to a table of 100,000 files",
        lambda: follow(large),
        "the same on 1,000 files",
        lambda: follow(small),
        at_least=1 / 2,
        before=commit,
        same=same,
        warm_up=WARM_UP,
    )


def table_of(bench: Bench, files: int):
    """A table of that many one-row files, which PyIceberg lists in manifests of a thousand."""
    table = bench.lake.create_table(f"growth.files{files}", "id bigint")
    catalog = SqlCatalog("local", uri=f"sqlite:///{bench.folder / 'lake' / 'catalog.db'}")
    listed, folder = catalog.load_table(("growth", f"files{files}")), Path(table.location.removeprefix("file:"), "data")
    folder.mkdir()
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    for start in range(0, files, FILES_PER_MANIFEST):
        first = folder / f"{start}.parquet"
        pq.write_table(pa.table([[0]], schema=schema), first)
        with listed.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for number in range(start, start + FILES_PER_MANIFEST):
                if number > start:
                    os.link(first, folder / f"{number}.parquet")
                append.append_data_file(entry(folder / f"{number}.parquet"))
    return table


def entry(path: Path) -> DataFile:
    bounds = {1: to_bytes(LongType(), 0)}
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
        value_counts={1: 1},
        null_value_counts={1: 0},
        lower_bounds=bounds,
        upper_bounds=bounds,
    )
