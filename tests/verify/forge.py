"""Real tables to verify, and the means to extend and damage them. None of this uses the code under test.

PyIceberg writes the table. What it can't write (deletes, vectors, version 3, ORC and Avro) is committed here with
fastavro and pyarrow. Edits patch the lengths that parents record, so that only the rule under test fires.
"""

import contextlib
import datetime as dt
import json
import shutil
import struct
import uuid
import zlib
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc
from pyiceberg import types
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyroaring import BitMap64

from spark_ice.verify import verify

PATH_ID, POS_ID, ROW_ID, LAST_UPDATED_ID = 2147483546, 2147483545, 2147483540, 2147483539
SCHEMA = Schema(
    types.NestedField(1, "id", types.LongType(), required=True),
    types.NestedField(2, "region", types.StringType()),
    types.NestedField(3, "day", types.DateType()),
    types.NestedField(4, "price", types.DoubleType()),
    types.NestedField(5, "stock", types.LongType()),
    types.NestedField(6, "tags", types.ListType(7, types.StringType(), element_required=False)),
)
BY_REGION = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region"))
V3_FIELDS = [("first_row_id", "long", 142), ("referenced_data_file", "string", 143)]
V3_FIELDS += [("content_offset", "long", 144), ("content_size_in_bytes", "long", 145)]


def open_catalog(folder, **properties):
    catalog = SqlCatalog(
        "local", **{"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}", **properties}
    )
    catalog.create_namespace_if_not_exists("shop")
    return catalog


def orders(ids):
    """Even ids are in the region eu, odd ones in us."""
    rows = [
        {
            "id": n,
            "region": ("eu", "us")[n % 2],
            "day": dt.date(2026, 1, 1) + dt.timedelta(n),
            "price": None if n % 5 == 0 else n * 1.5,
            "stock": 100 + n,
            "tags": [f"t{n}"] * (n % 3),
        }
        for n in ids
    ]
    return pa.Table.from_pylist(rows, SCHEMA.as_arrow())


def write_orders(catalog, name="shop.orders", **properties):
    """Two appends of ten rows, each in two partitions. The tag `first` is on the first."""
    table = catalog.create_table(name, SCHEMA, partition_spec=BY_REGION, properties=properties)
    table.append(orders(range(10)))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    table.append(orders(range(10, 20)))
    return table


def with_ids(columns, key=b"PARQUET:field_id"):
    """An Arrow table from {(name, field id): values}."""
    arrays = [
        values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values) for values in columns.values()
    ]
    fields = [
        pa.field(name, array.type, metadata={key: str(n)}) for (name, n), array in zip(columns, arrays, strict=True)
    ]
    return pa.table(arrays, schema=pa.schema(fields))


def read_avro(path):
    with open(path, "rb") as file:
        reader = fastavro.reader(file)
        header = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
        return json.loads(reader.metadata["avro.schema"]), header, list(reader)


def write_avro(path, schema, header, records, codec="deflate"):
    with open(path, "wb") as file:
        fastavro.writer(file, schema, records, codec=codec, metadata=dict(header), sync_marker=b"0123456789abcdef")


def add_optional(record, name, kind, field_id):
    if all(field["name"] != name for field in record["fields"]):
        record["fields"].append({"name": name, "type": ["null", kind], "default": None, "field-id": field_id})


def metric(entry, name, field_id):
    return next(pair for pair in entry["data_file"][name] if pair["key"] == field_id)


def long_bytes(number):
    return struct.pack("<q", number)


class Forged:
    """A copy of a table. Its metadata still names the original's location."""

    def __init__(self, original, folder):
        self.root = Path(shutil.copytree(original, folder)) if original != folder else Path(folder)
        self.file = max((self.root / "metadata").glob("0*.metadata.json"))
        self.location = self.document["location"]
        self.last_added = None

    @classmethod
    def in_place(cls, table):
        folder = Path(table.location().removeprefix("file://"))
        return cls(folder, folder)

    @property
    def document(self):
        return json.loads(self.file.read_text())

    def local(self, recorded):
        return self.root / recorded.removeprefix(self.location + "/")

    def verify(self, depth="rows", **options):
        return verify(self.file, depth=depth, **options)

    def snapshot(self, index=-1):
        return self.document["snapshots"][index]

    def list_file(self, index=-1):
        return self.local(self.snapshot(index)["manifest-list"])

    def manifest_file(self, index=0):
        """Of the newest snapshot, whose own manifest comes first."""
        return self.local(read_avro(self.list_file())[2][index]["manifest_path"])

    def data(self, region="eu", manifest=-1):
        """A data file's record; by default from the first append, so that in eu it has the ids 0, 2, 4, 6 and 8."""
        entries = read_avro(self.manifest_file(manifest))[2]
        return next(entry["data_file"] for entry in entries if entry["data_file"]["partition"]["region"] == region)

    def data_file(self, region="eu", manifest=0):
        return self.local(self.data(region, manifest)["file_path"])

    @contextlib.contextmanager
    def metadata(self):
        document = self.document
        yield document
        self.file.write_text(json.dumps(document))

    @contextlib.contextmanager
    def list_rows(self, index=-1):
        schema, header, rows = read_avro(self.list_file(index))
        yield rows
        write_avro(self.list_file(index), schema, header, rows)

    @contextlib.contextmanager
    def manifest(self, index=0, codec="deflate"):
        path = self.manifest_file(index)
        parts = read_avro(path)
        yield parts
        write_avro(path, *parts, codec=codec)
        for at in range(len(self.document["snapshots"])):
            with self.list_rows(at) as rows:
                for row in rows:
                    if self.local(row["manifest_path"]) == path:
                        row["manifest_length"] = path.stat().st_size

    @contextlib.contextmanager
    def entry(self, manifest=0, region="eu"):
        with self.manifest(manifest) as (_, _, entries):
            yield next(entry for entry in entries if entry["data_file"]["partition"].get("region", region) == region)

    def rewrite_data(self, change, manifest=0, **options):
        path = self.data_file(manifest=manifest)
        pq.write_table(change(pq.ParquetFile(path).read()), path, **options)
        with self.entry(manifest) as entry:
            entry["data_file"]["file_size_in_bytes"] = path.stat().st_size
        with self.metadata() as document:
            for snapshot in document["snapshots"]:
                snapshot["summary"] = {key: text for key, text in snapshot["summary"].items() if "size" not in key}

    def new_file(self, table, file_format="parquet", region="eu", **fields):
        """Writes rows whose fields carry Parquet ids, and gives the file's record for `commit`."""
        recorded = f"{self.location}/data/{uuid.uuid4().hex}.{file_format}"
        {"parquet": write_parquet, "orc": write_orc, "avro": write_avro_rows}[file_format](table, self.local(recorded))
        return self.describe(recorded, file_format, table.num_rows, region, **fields)

    def describe(self, recorded, file_format, rows, region, **fields):
        record = {"content": 0, "file_path": recorded, "file_format": file_format.upper(), "record_count": rows}
        return {
            **record,
            "partition": {"region": region},
            "file_size_in_bytes": self.local(recorded).stat().st_size,
            **fields,
        }

    def position_deletes(self, pairs, file_format="parquet", **fields):
        paths, positions = (
            pa.array([path for path, _ in pairs], pa.string()),
            pa.array([at for _, at in pairs], pa.int64()),
        )
        return self.new_file(
            with_ids({("file_path", PATH_ID): paths, ("pos", POS_ID): positions}), file_format, content=1, **fields
        )

    def equality_deletes(self, columns, file_format="parquet", **fields):
        fields = {"equality_ids": [field_id for _, field_id in columns], **fields}
        return self.new_file(with_ids(columns), file_format, content=2, **fields)

    def vectors(self, *pairs):
        """One Puffin file with a vector for each (data file record, positions)."""
        recorded, body, blobs = f"{self.location}/data/{uuid.uuid4().hex}.puffin", b"PFA1", []
        for data, positions in pairs:
            vector = bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
            blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
            properties = {"referenced-data-file": data["file_path"], "cardinality": str(len(positions))}
            blobs.append(
                {"type": "deletion-vector-v1", "offset": len(body), "length": len(blob), "properties": properties}
            )
            body += blob
        footer = json.dumps({"blobs": blobs}).encode()
        self.local(recorded).write_bytes(body + b"PFA1" + footer + struct.pack("<i", len(footer)) + bytes(4) + b"PFA1")
        return [
            self.describe(recorded, "puffin", len(positions), data["partition"]["region"], content=1)
            | {
                "referenced_data_file": data["file_path"],
                "content_offset": blob["offset"],
                "content_size_in_bytes": blob["length"],
            }
            for (data, positions), blob in zip(pairs, blobs, strict=True)
        ]

    def upgrade(self):
        """To version 3, with one empty commit that gives every row an id."""
        with self.metadata() as document:
            document.update({"format-version": 3, "next-row-id": 0})
        self.commit("append")
        return self

    def commit(self, operation, add=(), remove=(), spec_id=0):
        """Adds a snapshot to main, in the same metadata file. `remove` has recorded paths."""
        document, parent = self.document, self.snapshot()
        snapshot_id, sequence = parent["snapshot-id"] // 2 + 1, parent["sequence-number"] + 1
        schema, _, carried = read_avro(self.list_file())
        writer = _ManifestWriter(self, snapshot_id, sequence)
        rows = [writer.added(list(add), spec_id)] if add else []
        rows += [writer.without(row, remove) for row in carried]
        snapshot = {
            "snapshot-id": snapshot_id,
            "parent-snapshot-id": parent["snapshot-id"],
            "sequence-number": sequence,
        }
        if document["format-version"] == 3:
            add_optional(schema, "first_row_id", "long", 520)
            first = document["next-row-id"]
            for row in (row for row in rows if row["content"] == 0 and row.get("first_row_id") is None):
                row["first_row_id"] = document["next-row-id"]
                document["next-row-id"] += row["added_rows_count"] + row["existing_rows_count"]
            snapshot |= {"first-row-id": first, "added-rows": document["next-row-id"] - first}
        recorded = f"{self.location}/metadata/snap-{snapshot_id}.avro"
        write_avro(self.local(recorded), schema, {key: str(value) for key, value in snapshot.items()}, rows)
        snapshot |= {"timestamp-ms": parent["timestamp-ms"] + 1, "manifest-list": recorded}
        document["snapshots"].append(
            snapshot | {"summary": {"operation": operation}, "schema-id": document["current-schema-id"]}
        )
        document["snapshot-log"].append({"snapshot-id": snapshot_id, "timestamp-ms": snapshot["timestamp-ms"]})
        document["refs"]["main"]["snapshot-id"] = document["current-snapshot-id"] = snapshot_id
        self.file.write_text(json.dumps(document | {"last-sequence-number": sequence}))
        self.last_added = self.local(add[0]["file_path"]) if add else None


class _ManifestWriter:
    def __init__(self, table, snapshot_id, sequence):
        self.table, self.snapshot_id, self.sequence = table, snapshot_id, sequence

    def added(self, files, spec_id):
        entries = [{"status": 1, "snapshot_id": self.snapshot_id, "data_file": file} for file in files]
        return self.write(entries, min(files[0]["content"], 1), spec_id)

    def without(self, row, paths):
        entries = [entry for entry in read_avro(self.table.local(row["manifest_path"]))[2] if entry["status"] != 2]
        if not any(entry["data_file"]["file_path"] in paths for entry in entries):
            return row
        next_row = row.get("first_row_id")
        for entry in entries:
            for key in ("sequence_number", "file_sequence_number"):
                entry[key] = row["sequence_number"] if entry[key] is None else entry[key]
            if next_row is not None and entry["data_file"].get("first_row_id") is None:
                entry["data_file"]["first_row_id"] = next_row
                next_row += entry["data_file"]["record_count"]
            gone = entry["data_file"]["file_path"] in paths
            entry.update({"status": 2, "snapshot_id": self.snapshot_id} if gone else {"status": 0})
        return self.write(entries, row["content"], row["partition_spec_id"])

    def write(self, entries, content, spec_id):
        schema, header, _ = read_avro(self.table.local(read_avro(self.table.list_file(0))[2][0]["manifest_path"]))
        file_schema = next(field["type"] for field in schema["fields"] if field["name"] == "data_file")
        for field in V3_FIELDS:
            add_optional(file_schema, *field)
        if spec_id:
            next(field for field in file_schema["fields"] if field["name"] == "partition")["type"]["fields"] = []
        recorded = f"{self.table.location}/metadata/{uuid.uuid4().hex}-m0.avro"
        header |= {"content": ("data", "deletes")[content], "partition-spec-id": str(spec_id)}
        write_avro(self.table.local(recorded), schema, header, entries)
        live = [entry.get("sequence_number") or self.sequence for entry in entries if entry["status"] != 2]
        row = {
            "manifest_path": recorded,
            "manifest_length": self.table.local(recorded).stat().st_size,
            "partition_spec_id": spec_id,
            "content": content,
            "sequence_number": self.sequence,
            "min_sequence_number": min(live, default=self.sequence),
            "added_snapshot_id": self.snapshot_id,
        }
        for status, name in enumerate(("existing", "added", "deleted")):
            counts = [entry["data_file"]["record_count"] for entry in entries if entry["status"] == status]
            row |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
        return row


def _field_id(field):
    return int(field.metadata[b"PARQUET:field_id"])


def write_parquet(table, path):
    pq.write_table(table, path, write_page_checksum=True, store_schema=False)


def write_orc(table, path):
    def relabelled(field):
        is_list = pa.types.is_large_list(field.type) or pa.types.is_list(field.type)
        kind = pa.list_(relabelled(field.type.value_field)) if is_list else field.type
        return pa.field(field.name, kind, metadata={b"iceberg.id": str(_field_id(field))})

    orc.write_table(table.cast(pa.schema(map(relabelled, table.schema))), path, compression="zlib")


def write_avro_rows(table, path):
    def kind(arrow):
        if pa.types.is_large_list(arrow) or pa.types.is_list(arrow):
            return {
                "type": "array",
                "items": ["null", kind(arrow.value_type)],
                "element-id": _field_id(arrow.value_field),
            }
        if pa.types.is_date(arrow):
            return {"type": "int", "logicalType": "date"}
        return {"int64": "long", "double": "double"}.get(str(arrow), "string")

    fields = [
        {"name": field.name, "type": ["null", kind(field.type)], "field-id": _field_id(field)} for field in table.schema
    ]
    write_avro(path, {"type": "record", "name": "row", "fields": fields}, {}, table.to_pylist(), codec="snappy")


def problems(report):
    """The rules that fired as errors or warnings."""
    return {finding.rule for finding in report.findings if finding.severity != "info"}
