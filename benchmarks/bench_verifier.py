"""The verifier's speed and memory, beside PyIceberg in one run: `python -m benchmarks.bench_verifier [--quick]`.

Each measurement runs in a process of its own. Seconds leave out the imports; CPU seconds and memory are those of the
process and its workers together, the memory being the sum of their peaks (Linux only). The exit status is 1 if a
target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import itertools
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

FILES_PER_MANIFEST = 2000
COLUMNS = [("long", "string", "double")[at % 3] for at in range(10)]
_SYNC = b"0123456789abcdef"


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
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


def many_rows(folder: Path, files: int) -> str:
    """A table of one file of a million rows, linked under many names."""
    table = _seed_table(folder, 1_000_000)
    (first,) = (folder / "bench/t/data").glob("*.parquet")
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
    return str(table.metadata_location)


def _peak_megabytes() -> float:
    """Of this process and its children, which must still be alive."""
    total = 0
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError, KeyError):
            fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
            if os.getpid() in (int(fields["Pid"]), int(fields["PPid"])):
                total += int(fields["VmHWM"].split()[0])
    return total * 1024 / 1e6


def _work(task: str, location: str) -> Measurement:
    from spark_ice.verify import verify
    from spark_ice.verify.workers import stop_idle_workers

    if task == "plan_files":
        from pyiceberg.table import StaticTable
    started, cpu_before, peaks = time.perf_counter(), sum(os.times()[:4]), [0.0]
    if task == "plan_files":
        count = sum(1 for _ in StaticTable.from_metadata(location).scan().plan_files())
    else:
        report = verify(
            location,
            depth=task,
            progress=lambda stage, done, total: peaks.append(_peak_megabytes()) if done == total else None,
        )
        assert report.ok, report.errors[:3]
        count = report.rows or report.counts["data_files"]
    seconds, megabytes = time.perf_counter() - started, max(*peaks, _peak_megabytes())
    stop_idle_workers()
    return Measurement(seconds, sum(os.times()[:4]) - cpu_before, megabytes, count)


def measure(label: str, task: str, location: str, expected: int) -> Measurement:
    command = [sys.executable, "-m", "benchmarks.bench_verifier", "--one", task, location]
    result = Measurement(*json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    assert result.count == expected, (label, result.count)
    print(
        f"{label:<48} {result.seconds:>7.1f} s {result.cpu_seconds:>7.1f} CPU s {result.megabytes:>6.0f} MB", flush=True
    )
    return result


def compare(folder: Path, quick: bool) -> dict[str, bool]:
    small = many_files(folder / "small", 50)
    theirs = measure("100,000 files: PyIceberg plan_files", "plan_files", small, 100_000)
    ours = measure("100,000 files: verify, depth manifests", "manifests", small, 100_000)
    targets = {"faster than plan_files": ours.seconds < theirs.seconds, "under 300 MB": ours.megabytes < 300}
    few = measure("4,000,000 rows: verify, depth rows", "rows", many_rows(folder / "few", 4), 4_000_000)
    if not quick:
        large = measure(
            "1,000,000 files: verify, depth manifests", "manifests", many_files(folder / "large", 500), 1_000_000
        )
        many = measure("40,000,000 rows: verify, depth rows", "rows", many_rows(folder / "many", 40), 40_000_000)
        targets["ten times the files take ten times the CPU, within 15%"] = large.cpu_seconds < 11.5 * ours.cpu_seconds
        targets["a million files under 1 GB"] = large.megabytes < 1000
        targets["ten times the rows take under 1.5 times the memory"] = many.megabytes < 1.5 * few.megabytes
    return targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the two large tables")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        print(json.dumps(_work(*arguments.one)))
        return
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        targets = compare(Path(folder), arguments.quick)
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':<7} {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()
