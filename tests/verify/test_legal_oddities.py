"""What looks odd but is allowed never gives an error."""

import datetime as dt
import decimal
import gzip
import json
import struct
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import DoubleType, LongType, StringType

from spark_ice.verify import verify
from tests.verify import damage_metadata
from tests.verify.damage_files import replace_column
from tests.verify.damage_metadata import head, root
from tests.verify.forge import long_bytes, metric, orders, problems, with_ids, write_orders


def expire_the_root(document):
    del document["snapshots"][0], document["snapshot-log"][0], document["refs"]["first"]


def roll_back(document):
    document["current-snapshot-id"] = document["refs"]["main"]["snapshot-id"] = root(document)["snapshot-id"]
    document["snapshot-log"].append({**document["snapshot-log"][-1], "snapshot-id": root(document)["snapshot-id"]})


def no_current(value):
    return lambda document: document.update({"current-snapshot-id": value, "refs": {}})


METADATA = {
    "no refs": (20, lambda document: document.pop("refs")),
    "unknown keys": (20, lambda document: document.update(novelty={"a": [1]})),
    "a current id of -1": (0, no_current(-1)),
    "a current id of null": (0, no_current(None)),
    "an expired parent": (20, expire_the_root),
    "a rollback": (10, roll_back),
    "a gap in sequence numbers": (20, lambda document: document.update({"last-sequence-number": 50})),
    "half a minute of skew": (
        20,
        lambda document: document.update({"last-updated-ms": head(document)["timestamp-ms"] - 30_000}),
    ),
    "a bare summary": (20, lambda document: head(document).update(summary={"operation": "append"})),
    "an unknown transform": (20, lambda document: damage_metadata.add_spec(document, 1, "zorder")),
    "void of a dropped column": (20, lambda document: damage_metadata.add_spec(document, 99, "void")),
    "an identifier that is not unique": (
        20,
        lambda document: document["schemas"][0].update({"identifier-field-ids": [1]}),
    ),
    "snapshots from before version 3": (20, lambda document: document.update({"format-version": 3, "next-row-id": 0})),
}


@pytest.mark.parametrize("case", METADATA)
def test_odd_metadata_is_fine(forged, case):
    rows, change = METADATA[case]
    with forged.metadata() as document:
        change(document)
    report = forged.verify(all_snapshots=True)
    assert (problems(report), report.rows) == (set(), rows)


@pytest.mark.parametrize("name", ["v9.gz.metadata.json", "v9.metadata.json.gz"])
def test_gzipped_metadata_is_found_and_read(forged, name):
    forged.file.with_name(name).write_bytes(gzip.compress(forged.file.read_bytes()))
    report = verify(forged.root, depth="rows")
    assert (report.metadata_location.endswith(name), problems(report), report.rows) == (True, set(), 20)


@pytest.mark.parametrize("codec", ["null", "snappy", "bzip2", "xz"])
def test_manifests_are_read_by_id_in_any_codec_and_field_order(forged, codec):
    with forged.manifest(codec=codec) as (schema, _, entries):
        schema["fields"][-1]["type"]["fields"].reverse()
        schema["fields"].reverse()
        next(field for field in schema["fields"] if field["name"] == "status")["name"] = "state"
        for entry in entries:
            entry.update(state=entry["status"], snapshot_id=None)
            entry["data_file"]["file_format"] = "parquet"
    assert (problems(forged.verify()), forged.verify().rows) == (set(), 20)


def test_loose_short_and_missing_metrics_are_fine(forged):
    with forged.entry() as entry:
        entry["data_file"]["null_value_counts"] = None
        metric(entry, "lower_bounds", 2)["value"], metric(entry, "upper_bounds", 2)["value"] = b"e", b"f"
        metric(entry, "lower_bounds", 1)["value"] = struct.pack("<i", -5)
        metric(entry, "lower_bounds", 4)["value"] = struct.pack("<f", -0.0)
        entry["data_file"]["upper_bounds"].append({"key": 77, "value": b"of a dropped column"})
        entry["data_file"]["upper_bounds"].remove(metric(entry, "upper_bounds", 5))
    assert problems(forged.verify()) == set()


def test_imported_files_resolve_by_name_and_take_their_partition_from_the_manifest(forged):
    before = forged.verify().checksum
    with forged.metadata() as document:
        names = [{"field-id": field["id"], "names": [field["name"]]} for field in document["schemas"][0]["fields"]]
        names[5]["fields"] = [{"field-id": 7, "names": ["element"]}]
        damage_metadata.mapping(document, names)
    extra = [dt.datetime(1500, 1, 1, tzinfo=dt.timezone.utc)] * 5
    forged.rewrite_data(
        lambda rows: pa.table(rows.drop_columns("region").to_pydict() | {"extra": extra}),
        use_deprecated_int96_timestamps=True,
    )
    assert (problems(forged.verify()), forged.verify().checksum) == (set(), before)


def test_empty_files_null_partitions_and_odd_paths_are_fine(forged):
    record = forged.new_file(orders([40]))
    odd = forged.local(record["file_path"]).rename(forged.root / "data/region=us%2F #?")
    nulls = replace_column(orders([42]), "region", pa.nulls(1, pa.string()))
    files = [record | {"file_path": f"file:{odd}"}, forged.new_file(orders([])), forged.new_file(nulls, region=None)]
    forged.commit("append", files)
    assert (problems(forged.verify()), forged.verify().rows) == (set(), 22)


def test_dangling_and_repeated_deletes_are_counted_but_fine(forged):
    kept, dropped = forged.data()["file_path"], forged.data("us")["file_path"]
    named = [{"key": 2147483546, "value": dropped.encode()}]
    dangling = forged.position_deletes([(dropped, 1)], region="us", lower_bounds=named, upper_bounds=named)
    forged.commit(
        "delete", [forged.position_deletes([(kept, 0), (kept, 0)]), forged.position_deletes([(kept, 0)]), dangling]
    )
    forged.commit("delete", remove=[dropped])
    forged.local(dropped).unlink()
    report = forged.verify(snapshot="main")
    assert (problems(report), report.rows, report.counts["dangling_delete_files"]) == (set(), 14, 1)


def test_vectors_share_a_file_with_dead_blobs(forged):
    targets = [forged.data(), forged.data("us"), forged.data("us", 0)]
    forged.upgrade().commit("delete", forged.vectors(*((target, [0, 4]) for target in targets))[1:])
    assert (problems(forged.verify()), forged.verify().rows) == (set(), 16)


def test_a_day_before_1970_that_old_writers_misplaced_is_only_a_warning(forged):
    with forged.metadata() as document:
        document["partition-specs"][0]["fields"][0].update({"source-id": 3, "transform": "month"})
        document["snapshots"][-1]["summary"] = {"operation": "append"}
    rows = with_ids({("id", 1): [1], ("day", 3): [dt.date(1969, 11, 1)]})
    record = forged.new_file(rows, region=-1, lower_bounds=[{"key": 1, "value": long_bytes(1)}])
    with forged.manifest() as (schema, _, entries):
        partition = next(field for field in schema["fields"][-1]["type"]["fields"] if field["name"] == "partition")
        partition["type"]["fields"][0]["type"] = ["null", "int"]
        entries[:] = [entries[0] | {"data_file": record}]
    with forged.list_rows() as listed:
        listed[:] = [listed[0] | {"partitions": None}]
    report = forged.verify(snapshot="main")
    assert report.ok
    assert [(f.expected, f.found) for f in report.findings if f.rule == "R-PARTITION"] == [("1969-12", "1969-11")]


@pytest.mark.parametrize("version", ["1", "2"])
def test_all_that_pyiceberg_writes_is_sound(python_catalog, tmp_path, version):
    properties = {
        "format-version": version,
        "commit.manifest-merge.enabled": "true",
        "commit.manifest.min-count-to-merge": "2",
    }
    table = write_orders(python_catalog, **properties)
    table.delete("id in (3, 4)")
    table.overwrite(orders([31, 33]), "region = 'us'")
    table.update_schema().rename_column("stock", "left").add_column("weight", DoubleType()).commit()
    table.update_spec().remove_field("region").add_identity("day").commit()
    rows = orders([50, 51]).rename_columns({"stock": "left"})
    table.append(rows)
    pq.write_table(
        pa.table(
            {"id": [60], "day": [dt.date(2020, 1, 1)]},
            pa.schema([pa.field("id", pa.int64(), False), ("day", pa.date32())]),
        ),
        tmp_path / "outside.parquet",
    )
    table.add_files([str(tmp_path / "outside.parquet")])
    table.update_schema().delete_column("price").add_column("note", StringType()).add_column("n", LongType()).commit()
    report = verify(table.metadata_location, depth="rows", all_snapshots=True)
    assert (report.errors, report.not_checked, report.rows) == ((), (), len(table.scan().to_arrow()))


def test_every_type_that_pyiceberg_writes_is_sound(python_catalog):
    rows = pa.table(
        {
            "uuid": pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2**127).bytes], pa.uuid()),
            "time": [dt.time(23, 59, 59, 1), None],
            "fixed": pa.array([b"\xff\0", b"\0\xff"], pa.binary(2)),
            "small": pa.array([decimal.Decimal("-1.5"), decimal.Decimal("2.5")], pa.decimal128(4, 1)),
            "short": pa.array([-3, 4], pa.int16()),
            "float": pa.array([float("nan"), -0.0], pa.float32()),
            "text": ["\U0010ffff" * 20, "a" * 5000],
            "seconds": pa.array([-1, 1], pa.timestamp("s", "UTC")),
            "struct": [{"inner": {"x": 1.5}}, None],
            "map": pa.array([[("k", [1])], None], pa.map_(pa.string(), pa.list_(pa.int32()))),
        }
    )
    table = python_catalog.create_table("shop.types", rows.schema)
    table.append(rows)
    report = verify(table.metadata_location, depth="rows")
    assert (report.findings, report.rows) == ((), 2), json.dumps(report.to_dict(), indent=1)
