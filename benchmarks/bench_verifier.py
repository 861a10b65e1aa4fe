"""The verifier's speed and memory, beside PyIceberg. It needs Linux, and no JVM.

Each measurement runs in a process of its own. Seconds leave out the imports; memory is the sum of the peaks of the
process and its workers. A scale below 1 shrinks the tables, and sets no targets.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import math
import os
import random
import resource
import statistics
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Bench, Measurement

FILES_PER_MANIFEST = 2000
ROWS_PER_FILE = 1_000_000
COLUMNS = [("long", "string", "double")[at % 3] for at in range(10)]
ROW_WORKERS = 2
BYTES_PER_PROCESS = 400_000_000  # the kernel refuses more, at depth `rows`
_SYNC = b"0123456789abcdef"


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    count: int


def _seed_table(folder: Path, rows: int) -> Any:
    """A real table of one file, written by PyIceberg."""
    import numpy as np
    import pyarrow as pa
    from pyiceberg.catalog.sql import SqlCatalog

    numbers = np.random.default_rng(1).integers(0, 1_000_000, (10, rows))
    kinds = {"long": pa.int64(), "string": pa.string(), "double": pa.float64()}
    data = pa.table({f"c{at}": pa.array(numbers[at]).cast(kinds[kind]) for at, kind in enumerate(COLUMNS)})
    folder.mkdir()
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("bench")
    table = catalog.create_table("bench.t", data.schema)
    table.append(data)
    return table


def _read_avro(location: str) -> tuple[Any, dict[str, str], list[Any]]:
    import fastavro

    with open(location.removeprefix("file://"), "rb") as file:
        reader = fastavro.reader(file)
        header = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
        return fastavro.parse_schema(json.loads(reader.metadata["avro.schema"])), header, list(reader)


def _write_avro(file: Any, schema: Any, header: dict[str, str], records: list[Any]) -> None:
    import fastavro

    fastavro.writer(file, schema, records, codec="deflate", metadata=header, sync_marker=_SYNC)


def _encoded(schema: Any, *records: Any) -> bytes:
    import fastavro

    buffer = io.BytesIO()
    for record in records:
        fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()


def _varied(entry: Any, number: int, rng: random.Random) -> Any:
    def bounds(offset: int) -> list[dict[str, Any]]:
        values = [offset + rng.randrange(10**6) for _ in COLUMNS]
        pack = {
            "long": lambda n: struct.pack("<q", n),
            "double": lambda n: struct.pack("<d", n),
            "string": b"%016d".__mod__,
        }
        return [{"key": at + 1, "value": pack[kind](values[at])} for at, kind in enumerate(COLUMNS)]

    def counts(numbers: Any) -> list[dict[str, int]]:
        return [{"key": at + 1, "value": next(numbers)} for at in range(len(COLUMNS))]

    rows = 10_000 + number % 1000 - 500 + (number % 1000 >= 500)  # no two neighbours alike, and 10,000 on average
    file = entry["data_file"] | {
        "record_count": rows,
        "value_counts": counts(itertools.repeat(rows)),
        "column_sizes": counts(rng.randrange(1000, 100_000) for _ in COLUMNS),
        "null_value_counts": counts(itertools.chain([rng.randrange(50)], itertools.repeat(0))),
    }
    path = f"{file['file_path'].rpartition('/')[0]}/#####-{number:05d}-{rng.getrandbits(128):032x}.parquet"
    return {**entry, "data_file": {**file, "file_path": path, "lower_bounds": bounds(0), "upper_bounds": bounds(10**6)}}


def many_files(folder: Path, manifests: int) -> str:
    """A table whose manifests name many files. Only the metadata exists."""
    table = _seed_table(folder, 10_000)
    list_location = table.current_snapshot().manifest_list
    list_schema, list_header, (row,) = _read_avro(list_location)
    schema, header, (entry,) = _read_avro(row["manifest_path"])
    rng = random.Random(1)
    blocks = [
        _encoded(schema, *(_varied(entry, start + at, rng) for at in range(100)))
        for start in range(0, FILES_PER_MANIFEST, 100)
    ]
    rows = []
    for number in range(manifests):
        path = folder / f"bench/t/metadata/m{number}.avro"
        with path.open("wb") as file:
            _write_avro(file, schema, header, [])
            for block in blocks:
                packed = zlib.compress(block.replace(b"#####", b"%05d" % number), 1)[2:-4]
                file.write(_encoded("long", 100, len(packed)) + packed + _SYNC)
        counts = {"added_files_count": FILES_PER_MANIFEST, "added_rows_count": FILES_PER_MANIFEST * 10_000}
        rows.append({**row, **counts, "manifest_path": f"file://{path}", "manifest_length": path.stat().st_size})
    with open(list_location.removeprefix("file://"), "wb") as file:
        _write_avro(file, list_schema, list_header, rows)
    return str(table.metadata_location)


def many_rows(folder: Path, least_bytes: float) -> tuple[str, int, int]:
    """A table of one data file, linked under many names. Also gives its files and its bytes."""
    table = _seed_table(folder, ROWS_PER_FILE)
    (first,) = (folder / "bench/t/data").glob("*.parquet")
    files = max(2, math.ceil(least_bytes / first.stat().st_size))
    list_location = table.current_snapshot().manifest_list
    list_schema, list_header, (row,) = _read_avro(list_location)
    schema, header, (entry,) = _read_avro(row["manifest_path"])
    links = [first.with_name(f"{number}.parquet") for number in range(1, files)]
    for link in links:
        os.link(first, link)
    manifest = Path(row["manifest_path"].removeprefix("file://"))
    with manifest.open("wb") as file:
        copies = [{**entry, "data_file": {**entry["data_file"], "file_path": f"file://{link}"}} for link in links]
        _write_avro(file, schema, header, [entry, *copies])
    with open(list_location.removeprefix("file://"), "wb") as file:
        _write_avro(file, list_schema, list_header, [{**row, "manifest_length": manifest.stat().st_size}])
    return str(table.metadata_location), files, files * first.stat().st_size


def _peak_megabytes() -> float:
    """Of this process and its children, which must still be alive."""
    total = 0
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError, KeyError):
            fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
            if os.getpid() in (int(fields["Pid"]), int(fields["PPid"])):
                total += int(fields["VmHWM"].split()[0])
    return total * 1024 / 1e6


def _work(task: str, location: str) -> Cost:
    from spark_ice.verify import verify

    if task == "plan_files":
        from pyiceberg.table import StaticTable
    if task == "rows":
        resource.setrlimit(resource.RLIMIT_DATA, (BYTES_PER_PROCESS, BYTES_PER_PROCESS))  # workers inherit it
    started, peaks = time.perf_counter(), [0.0]
    if task == "plan_files":
        count = sum(1 for _ in StaticTable.from_metadata(location).scan().plan_files())
    else:
        report = verify(
            location,
            depth=task,
            workers=ROW_WORKERS if task == "rows" else None,
            progress=lambda stage, done, total: peaks.append(_peak_megabytes()) if done == total else None,
        )
        assert report.verdict == "sound", (report.errors[:3], report.not_checked[:3])
        count = report.rows or report.counts["data_files"]
    return Cost(time.perf_counter() - started, max(*peaks, _peak_megabytes()), count)


def measure(task: str, location: str, expected: int) -> Cost:
    command = [sys.executable, "-m", "benchmarks.bench_verifier", task, location]
    # Address space that an allocator or a thread pool only reserves would count against the limit.
    lean = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"} if task == "rows" else {}
    cost = Cost(*json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | lean).stdout))
    assert cost.count == expected, (task, cost.count, expected)
    return cost


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def run(bench: Bench) -> None:
    scale, target = min(bench.scale, 1), 1 if bench.scale >= 1 else None
    manifests = math.ceil(50 * scale)
    files, small = manifests * FILES_PER_MANIFEST, many_files(bench.folder / "small", manifests)
    rounds = [[measure(task, small, files) for task in ("manifests", "plan_files")] for _ in range(bench.runs)]
    ours, theirs = map(_median, zip(*rounds, strict=True))
    work = f"Verify the manifests of {files:,} files"
    bench.record(Measurement(work, "PyIceberg's plan_files", ours.seconds, theirs.seconds, target))
    note = f"plan_files takes {theirs.megabytes:,.0f} MB"
    bench.record(Measurement(f"{work}: memory", "the budget", ours.megabytes, 300, target, "MB", note))

    large = measure("manifests", many_files(bench.folder / "large", 10 * manifests), 10 * files)
    work, linear = f"Verify the manifests of {10 * files:,} files", f"ten times the time of {files:,}"
    bench.record(Measurement(work, linear, large.seconds, 10 * ours.seconds, target, note="one run"))
    bench.record(Measurement(f"{work}: memory", "the budget", large.megabytes, 1000, target, "MB"))

    allowed = (ROW_WORKERS + 1) * BYTES_PER_PROCESS
    location, files, stored = many_rows(bench.folder / "rows", 1.25 * allowed * scale)
    rows = measure("rows", location, files * ROWS_PER_FILE)
    limit = f"{ROW_WORKERS + 1} processes, each limited to {BYTES_PER_PROCESS / 1e6:.0f} MB"
    note = f"{rows.seconds:.0f} s, one run; {limit}; the data files are links to one file"
    work = f"Verify {rows.count:,} rows under a memory limit"
    bench.record(Measurement(work, "the table's compressed size", rows.megabytes, stored / 1e6, target, "MB", note))


if __name__ == "__main__":
    print(json.dumps(_work(*sys.argv[1:])))
