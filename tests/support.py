"""Oracles and set-up that use plain Spark and Iceberg, and none of the kit."""

import json
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_ice
from spark_ice.cli.main import main

MODES = {
    "copy-on-write": {},
    "position-deletes": {"mode": "merge-on-read"},
    "deletion-vectors": {"mode": "merge-on-read", "format_version": 3},
}


def frozen(value):
    """A collected value that hashes, and that tells NaN, -0.0 and 0.0 apart as text does."""
    if isinstance(value, dict):
        return tuple(sorted(((frozen(key), frozen(item)) for key, item in value.items()), key=repr))
    if isinstance(value, list | tuple):
        return tuple(frozen(item) for item in value)
    if isinstance(value, float):
        return repr(value) if value != value or str(value) == "-0.0" else value
    return bytes(value) if isinstance(value, bytearray) else value


def bag(rows):
    return Counter(frozen(row) for row in (rows.collect() if hasattr(rows, "collect") else rows))


def values(spark, text, columns="id, v"):
    """`values(spark, "(1, 'a'), (2, 'b')")`: a DataFrame that needs no Python worker."""
    return spark.sql(f"SELECT * FROM VALUES {text} t({columns})").coalesce(1)


def ids(rows):
    return sorted(row.id for row in (rows.read() if hasattr(rows, "handle") else rows).select("id").collect())


def java_table(spark, table):
    loaded = spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table.name)
    loaded.refresh()
    return loaded


def metadata_file(spark, table):
    return java_table(spark, table).operations().current().metadataFileLocation()


def metadata(spark, table):
    return json.loads(Path(metadata_file(spark, table).removeprefix("file:")).read_text())


def compact(spark, table):
    spark.sql(f"CALL system.rewrite_data_files(table => '{table.name}', options => map('rewrite-all', 'true'))")


def expire(spark, table):
    """What an outside tool would do: expire every snapshot that it can, and delete their files."""
    java_table(spark, table).expireSnapshots().expireOlderThan(2**62).retainLast(1).commit()


def rollback(spark, table, snapshot):
    java_table(spark, table).manageSnapshots().setCurrentSnapshot(snapshot).commit()


def forget_old_metadata(spark, table):
    for entry in metadata(spark, table)["metadata-log"]:
        Path(entry["metadata-file"].removeprefix("file:")).unlink(missing_ok=True)


def equality_delete(spark, table, keys, branch="main"):
    """Delete rows of an unpartitioned table by its first column (a long), as Flink and Kafka Connect do."""
    java, iceberg = java_table(spark, table), spark._jvm.org.apache.iceberg
    column = java.schema().columns()[0]
    field = pa.field(column.name(), pa.int64(), metadata={"PARQUET:field_id": str(column.fieldId())})
    path = Path(java.location().removeprefix("file:"), f"{uuid.uuid4().hex}-equality.parquet")
    pq.write_table(pa.table([keys], schema=pa.schema([field])), path)
    field_ids = spark.sparkContext._gateway.new_array(spark._jvm.int, 1)
    field_ids[0] = column.fieldId()
    builder = iceberg.FileMetadata.deleteFileBuilder(java.spec()).ofEqualityDeletes(field_ids).withPath(str(path))
    file = builder.withFormat("parquet").withFileSizeInBytes(path.stat().st_size).withRecordCount(len(keys)).build()
    java.newRowDelta().addDeletes(file).toBranch(branch).commit()


@contextmanager
def hidden(paths):
    """Move files out of reach, so that reading one fails."""
    moved = [Path(path.removeprefix("file:")) for path in paths]
    for path in moved:
        path.rename(f"{path}.hidden")
    try:
        yield
    finally:
        for path in moved:
            Path(f"{path}.hidden").rename(path)


def pins(source):
    return [ref.snapshot_id for ref in source.refs() if ref.name.startswith("ice_pin_")]


def data_files(spark, table):
    return {row[0] for row in spark.sql(f"SELECT file_path FROM {table.name}.data_files").collect()}


@contextmanager
def counting_jobs(spark):
    """Yields a list that, after the block, holds one item for each Spark job that started in it."""
    scheduler, started = spark.sparkContext._jsc.sc().dagScheduler(), []
    before = scheduler.numTotalJobs()
    yield started
    started.extend(range(before, scheduler.numTotalJobs()))


@contextmanager
def settings(spark, pairs):
    before = {key: spark.conf.get(key, None) for key in pairs}
    for key, value in pairs.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, value in before.items():
            spark.conf.unset(key) if value is None else spark.conf.set(key, value)


def assert_sound(table):
    report = table.verify(depth="files", all_snapshots=True)
    assert report.ok, report.findings


def run_command(lake, capsys, monkeypatch, *words):
    """Runs `spark-ice` in this process, on the shared session. Returns its status, output and errors."""
    monkeypatch.setattr(spark_ice, "connect", lambda *_, **__: spark_ice.Lake(lake.spark), raising=False)
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return ended.value.code, *capsys.readouterr()
