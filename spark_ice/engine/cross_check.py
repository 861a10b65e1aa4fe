"""X-SPARK: what the verifier read from a snapshot, against what Spark reads from it."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from spark_ice.errors import ServiceError
from spark_ice.metadata.faults import brief
from spark_ice.metadata.types import BYTES, FLOATS, GEO, Schema, Type
from spark_ice.names import TableName, quote
from spark_ice.verify import Depth, Finding, NotChecked, Report, VerifyOptions, verify
from spark_ice.verify.report import Note, error

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from spark_ice.engine.handle import TableHandle

    Sql = Callable[[str], DataFrame]

_NOT_IN_SPARK = GEO | {"time", "timestamp_ns", "timestamptz_ns"}
_BUCKETS = 4096  # files are compared in groups first, so that a large table's list never comes to the driver
_MOST_BUCKETS_SHOWN = 20


def verify_table(handle: TableHandle, *, depth: Depth = "files", **options: Unpack[VerifyOptions]) -> Report:
    """Verifies a catalog's table as it is now. At depth `rows`, what was read is compared with a Spark scan."""
    engine, name = handle.engine, handle.name

    def current() -> str:
        return handle.load().state.metadata_location

    options = {"io_properties": engine.io_properties(name.catalog), "refresh": current, **options}
    return verify_with_spark(engine.spark, name, current(), depth=depth, sql=engine.sql, **options)


def verify_with_spark(
    spark: SparkSession,
    name: TableName,
    metadata_location: str,
    /,
    *,
    depth: Depth = "files",
    sql: Sql | None = None,
    **options: Unpack[VerifyOptions],
) -> Report:
    """Verifies one metadata file, and at depth `rows` compares files, row count and checksum with a scan of `name`.

    Both readers are pinned to one snapshot id.
    """
    options = {"in_place": True, "name": name, **options}
    report = verify(metadata_location, depth=depth, **options)
    if depth != "rows" or (report.snapshot_id is None and report.ok):
        return report
    notes = _compare(report, name, sql or spark.sql, spark.version)
    findings = tuple(note for note in notes if isinstance(note, Finding))
    gaps = tuple(note for note in notes if isinstance(note, NotChecked))
    return replace(
        report,
        findings=(*report.errors, *findings, *report.findings[len(report.errors) :]),
        not_checked=(*report.not_checked, *gaps),
        compared_with_spark=not gaps,
    )


def _compare(report: Report, name: TableName, sql: Sql, version: str) -> list[Note]:
    def gap(reason: str) -> list[Note]:
        return [NotChecked("comparison with Spark", report.metadata_location, reason)]

    if report.schema is None:
        return gap("the verifier could not read all rows")
    lacking = _NOT_IN_SPARK | ({"variant", "unknown"} if version.startswith("3.") else set())
    if kinds := sorted({column.field.type.name for column in report.schema.walk()} & lacking):
        return gap(f"Spark {version} and the checksum have no common form for {', '.join(kinds)}")
    try:
        findings = _differences(report, report.schema, name, sql)
    except ServiceError as failure:
        return gap(brief(failure, 400))
    except Exception as failure:
        lines = [line for line in str(failure).splitlines() if "Exception: " in line]
        cause = lines[-1].rpartition("Exception: ")[2] if lines else str(failure)  # the root of the JVM's chain
        findings = [error("X-SPARK", report.metadata_location, "Spark can't read the snapshot", "a scan", cause)]
    if findings is None:
        return gap(f"the catalog no longer has snapshot {report.snapshot_id}")
    return [replace(finding, snapshots=(report.snapshot_id or 0,), refs=report.refs) for finding in findings]


def _differences(report: Report, schema: Schema, name: TableName, sql: Sql) -> list[Finding] | None:
    """None if the snapshot has expired meanwhile."""
    with contextlib.suppress(Exception):  # the session may hold the table as it was before this snapshot
        return [*_compare_files(report, name, sql), *_compare_rows(report, schema, name, sql)]
    sql(f"REFRESH TABLE {name.sql}")
    if not sql(f"SELECT 1 FROM {name.child('snapshots')} WHERE snapshot_id = {report.snapshot_id}").collect():
        return None
    return [*_compare_files(report, name, sql), *_compare_rows(report, schema, name, sql)]


def _compare_rows(report: Report, schema: Schema, name: TableName, sql: Sql) -> Iterator[Finding]:
    aliases = [f"c{at}" for at in range(len(schema.fields))]
    hashes = ", ".join(_hash_sql(alias, field.type) for alias, field in zip(aliases, schema.fields, strict=True))
    rows, total = sql(
        f"SELECT count(*), sum(CAST(xxhash64({hashes}) AS DECIMAL(20, 0))) "
        f"FROM {name.sql} VERSION AS OF {report.snapshot_id} AS t({', '.join(aliases)})"
    ).collect()[0]
    checksum = f"{int(total or 0) % (1 << 64):016x}"
    if rows != report.rows:
        yield error("X-SPARK", report.metadata_location, "Spark reads another number of rows", report.rows, rows)
    elif checksum != report.checksum:
        subject = "Spark reads other values, by their checksum"
        yield error("X-SPARK", report.metadata_location, subject, report.checksum, checksum)


def _hash_sql(value: str, kind: Type, depth: int = 0) -> str:
    """The hash that `spark_ice.verify.data.checksum` defines. Nothing in it can overflow, or depends on a time zone."""
    from spark_ice.verify.data.checksum import NULL_HASH

    if kind.name == "unknown":
        return f"{NULL_HASH}L"
    return f"IF({value} IS NULL, {NULL_HASH}L, {_hash_of_present(value, kind, depth)})"


def _hash_of_present(value: str, kind: Type, depth: int) -> str:
    item, index, name = f"item{depth}", f"index{depth}", kind.name
    if name == "struct":
        parts = [_hash_sql(f"{value}.{quote(field.name)}", field.type, depth) for field in kind.fields]
        return f"xxhash64({', '.join(parts)})" if parts else "42L"
    if name == "list":
        element = _hash_sql(item, kind.fields[0].type, depth + 1)
        return _xor(f"transform({value}, ({item}, {index}) -> xxhash64(CAST({index} AS BIGINT), {element}))")
    if name == "map":
        pair = ", ".join(_hash_sql(f"{item}.{field.name}", field.type, depth + 1) for field in kind.fields)
        return _xor(f"transform(map_entries({value}), {item} -> xxhash64({pair}))")
    if name in BYTES:
        return f"xxhash64(crc32({_bytes_sql(value, name)}))"
    if name == "decimal":
        return f"xxhash64(CAST({value} AS DECIMAL(38, {kind.scale})))"
    if name in FLOATS:
        return f"xxhash64(CAST({value} AS DOUBLE) + 0.0D)"
    if name in ("timestamp", "timestamptz"):
        return f"xxhash64({value})"
    number = {"date": f"unix_date({value})", "variant": "1", "boolean": f"IF({value}, 1, 0)"}.get(name, value)
    return f"xxhash64(CAST({number} AS BIGINT))"


def _bytes_sql(value: str, name: str) -> str:
    return f"unhex(replace({value}, '-', ''))" if name == "uuid" else f"CAST({value} AS BINARY)"


def _xor(hashes: str) -> str:
    return f"xxhash64(aggregate({hashes}, 0L, (so_far, next_one) -> so_far ^ next_one))"


def _compare_files(report: Report, name: TableName, sql: Sql) -> Iterator[Finding]:
    def described() -> Iterator[tuple[int, str]]:
        for entry in report.live_files():
            text = f"{entry.content} {entry.rows} {entry.size} {entry.path}"
            yield zlib.crc32(text.encode()), text

    ours: dict[int, tuple[int, int]] = {}
    for crc, _ in described():
        count, total = ours.get(crc % _BUCKETS, (0, 0))
        ours[crc % _BUCKETS] = (count + 1, total + crc)
    files = (
        "(SELECT text, crc32(CAST(text AS BINARY)) AS crc FROM "
        "(SELECT concat_ws(' ', content, record_count, file_size_in_bytes, file_path) AS text "
        f"FROM {name.child('files')} VERSION AS OF {report.snapshot_id}))"
    )
    grouped = sql(f"SELECT crc % {_BUCKETS}, count(*), sum(crc) FROM {files} GROUP BY crc % {_BUCKETS}").collect()
    theirs = {bucket: (count, total) for bucket, count, total in grouped}
    if not (odd := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))[:_MOST_BUCKETS_SHOWN]):
        return
    listed = {
        row[0]
        for row in sql(f"SELECT text FROM {files} WHERE crc % {_BUCKETS} IN ({', '.join(map(str, odd))})").collect()
    }
    own = {text for crc, text in described() if crc % _BUCKETS in odd}
    for text in sorted(own ^ listed) or sorted(own):
        _, rows, size, path = text.split(" ", 3)
        file = f"a live file of {rows} rows and {size} bytes"
        expected, found = (file, "no such entry") if text in own else ("no such entry", file)
        yield error("X-SPARK", path, "Spark's list of files differs", expected, found)
