"""Writes manifests and manifest lists, with fastavro."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import fastavro

from spark_ice.metadata.manifests import ADDED, DATA, Entry, FieldSummary, ListRow, Metrics
from spark_ice.metadata.model import Layout, source_type
from spark_ice.metadata.types import BYTES, FLOATS, TIMESTAMPS, Placed, Type
from spark_ice.metadata.values import NAN, unscaled_bytes
from spark_ice.records.model import Json
from spark_ice.repairing.plan import Unproved
from spark_ice.verify.scan.entry_rules import TableDefinition
from spark_ice.verify.scan.manifests import ManifestScan

NO_METRICS = Metrics({}, {}, {}, {}, {}, [])
_COUNTS = [f"{status}_{unit}_count" for unit in ("files", "rows") for status in ("added", "existing", "deleted")]
_PADDING = "padding"


def by_column(metrics: Metrics) -> tuple[dict[int, Any], ...]:
    return metrics.values, metrics.nulls, metrics.nans, metrics.lower, metrics.upper


def added_entry(path: str, file_format: str, rows: int, size: int) -> Entry:
    """A data file that inherits its numbers, without a partition or metrics."""
    unset: dict[str, Any] = dict.fromkeys(Entry._fields)
    known = {"status": ADDED, "content": DATA, "partition": (), "equality_ids": (), "encrypted": False}
    unset.update(known)
    return Entry(**unset)._replace(path=path, format=file_format, rows=rows, size=size)


def encode_bound(kind: Type, value: Any) -> bytes:
    if kind.name in BYTES:
        return bytes(value)
    if kind.name == "decimal":
        return unscaled_bytes(value)
    codes = {"boolean": "?", "int": "<i", "date": "<i", "float": "<f", "double": "<d"}
    return struct.pack(codes.get(kind.name, "<q"), value)


def encode_range(kind: Type, low: Any, high: Any) -> tuple[bytes, bytes]:
    if kind.name in FLOATS:  # Iceberg orders -0.0 below 0.0, and Python takes them for equal
        low, high = low or -0.0, high or 0.0
    return encode_bound(kind, low), encode_bound(kind, high)


def recounted(row: ListRow, scan: ManifestScan, definition: TableDefinition) -> ListRow:
    """The row with all that its manifest itself tells."""
    numbers = [row.sequence if number is None else number for _, number, _ in scan.sequences]
    summaries = None
    if scan.spec_id is not None:
        kinds = _partition_types(definition.specs[scan.spec_id], definition.columns)
        # Java and other readers order UUIDs differently. Without summaries, no reader skips the manifest.
        summaries = None if Type("uuid") in kinds else tuple(map(_summary, kinds, scan.partitions))
    return row._replace(
        length=scan.size, counts=scan.counts, min_sequence=min(numbers, default=row.sequence), summaries=summaries
    )


def write_list(rows: Sequence[ListRow], snapshot: Mapping[str, Any], version: int) -> bytes:
    if any(row.encrypted for row in rows):
        raise Unproved("its manifests are encrypted, and their keys can't be carried over")
    summary = [_need("contains_null", 509, "boolean"), _may("contains_nan", 518, "boolean")]
    summary += [_may("lower_bound", 510, "bytes"), _may("upper_bound", 511, "bytes")]
    later = _need if version >= 2 else _may
    fields = [_need("manifest_path", 500, "string"), _need("manifest_length", 501, "long")]
    fields += [_need("partition_spec_id", 502, "int"), later("added_snapshot_id", 503, "long")]
    if version >= 2:
        fields += [_need("content", 517, "int"), _need("sequence_number", 515, "long")]
        fields += [_need("min_sequence_number", 516, "long")]
    for name, field_id in zip(_COUNTS, (504, 505, 506, 512, 513, 514), strict=True):
        fields.append(later(name, field_id, "int" if field_id < 510 else "long"))
    fields.append(_may("partitions", 507, _array(_record("r508", summary), 508)))
    fields += [_may("first_row_id", 520, "long")] * (version >= 3)
    keys = ("snapshot-id", "sequence-number", "first-row-id")
    header = {key: str(snapshot[key]) for key in keys if key in snapshot}
    header |= {"parent-snapshot-id": json.dumps(snapshot.get("parent-snapshot-id")), "format-version": str(version)}
    return _container(_record("manifest_file", fields), header, [_list_record(row) for row in rows])


def write_manifest(
    entries: Sequence[Entry],
    row: ListRow,
    document: Mapping[str, Any],
    definition: TableDefinition,
    length: int | None = None,
) -> bytes:
    """A manifest of the row's spec and content. With `length`, its header is padded to give that many bytes."""
    if any(entry.encrypted for entry in entries):
        raise Unproved("its files are encrypted, and their keys can't be carried over")
    spec = definition.specs[row.spec_id or 0]
    kinds = _partition_types(spec, definition.columns)
    names = [
        term.name if term.name.isascii() and term.name.isidentifier() else f"_{term.field_id}" for term in spec.terms
    ]
    partition = [
        _may(name, term.field_id, _avro_type(kind, term.field_id))
        for name, term, kind in zip(names, spec.terms, kinds, strict=True)
    ]
    schema = _entry_schema(partition, definition.version)
    records = [_entry_record(one, dict(zip(names, map(_stored, kinds, one.partition), strict=True))) for one in entries]
    header = _manifest_header(document, spec, row.content)
    if length is None:
        return _container(schema, header, records)
    spare = length - len(_container(schema, header | {_PADDING: ""}, records))
    # The padding's own length takes a further byte or two, and may step over the wanted size. Its name makes up for it.
    for key, size in ((_PADDING + "_" * more, spare - less) for more in (0, 1) for less in range(5) if less <= spare):
        if len(data := _container(schema, header | {key: " " * size}, records)) == length:
            return data
    raise Unproved(f"its entries do not fit the {length:,} bytes that the manifest lists record")


def _container(schema: Json, header: dict[str, str], records: list[Json]) -> bytes:
    output = io.BytesIO()
    fastavro.writer(output, schema, records, "deflate", 1 << 20, metadata=header, codec_compression_level=9)
    return output.getvalue()


def _manifest_header(document: Mapping[str, Any], spec: Layout, content: int) -> dict[str, str]:
    specs = document.get("partition-specs") or [{"spec-id": 0, "fields": document.get("partition-spec")}]
    fields = next(one["fields"] for one in specs if one["spec-id"] == spec.id)
    schemas = document.get("schemas") or [document["schema"]]
    # The spec must bind to this schema, and its source columns may have been dropped since.
    fitting = [one for one in schemas if {term.source_id for term in spec.terms} <= _field_ids(one)] or schemas
    schema = next((one for one in fitting if one.get("schema-id") == document.get("current-schema-id")), fitting[-1])
    return {
        "schema": json.dumps(schema, separators=(",", ":"), ensure_ascii=False),
        "partition-spec": json.dumps(fields, separators=(",", ":"), ensure_ascii=False),
        "partition-spec-id": str(spec.id),
        "format-version": str(document["format-version"]),
        "content": ("data", "deletes")[content],
    }


def _field_ids(kind: Any) -> set[int]:
    fields = kind.get("fields", ()) if isinstance(kind, dict) else ()
    return {key for field in fields for key in (field["id"], *_field_ids(field["type"]))}


def _partition_types(spec: Layout, columns: dict[int, Placed]) -> list[Type]:
    kinds = []
    for term in spec.terms:
        source = source_type(term, columns)
        kind = source or Type("int") if term.transform.name == "void" else term.transform.result(source)
        if kind is None:
            raise Unproved(f"the type of the partition field {term.name} is unknown")
        kinds.append(kind)
    return kinds


def _summary(kind: Type, values: set[Any]) -> FieldSummary:
    ordered = values - {None, NAN}
    bounds = encode_range(kind, min(ordered), max(ordered)) if ordered else (None, None)
    return FieldSummary(None in values, NAN in values, *bounds)


def _decimal_size(precision: int) -> int:
    return (int(10**precision - 1).bit_length() + 8) // 8


def _avro_type(kind: Type, field_id: int) -> Any:
    fixed = {"type": "fixed", "name": f"fixed_{field_id}"}
    if kind.name in TIMESTAMPS:
        unit = "nanos" if kind.name.endswith("_ns") else "micros"
        return {"type": "long", "logicalType": f"timestamp-{unit}", "adjust-to-utc": "tz" in kind.name}
    if kind.name == "decimal":
        digits = {"precision": kind.size, "scale": kind.scale}
        return {**fixed, "size": _decimal_size(kind.size), "logicalType": "decimal", **digits}
    return {
        "date": {"type": "int", "logicalType": "date"},
        "time": {"type": "long", "logicalType": "time-micros"},
        "uuid": {**fixed, "size": 16, "logicalType": "uuid"},
        "fixed": {**fixed, "size": kind.size},
        "binary": "bytes",
    }.get(kind.name, kind.name)


def _stored(kind: Type, value: Any) -> Any:
    if value is None:
        return None
    if kind.name == "decimal":
        return value.to_bytes(_decimal_size(kind.size), "big", signed=True)
    if kind.name == "string":
        return value.decode()
    return float(value) if kind.name in FLOATS else bool(value) if kind.name == "boolean" else value


def _need(name: str, field_id: int, kind: Any) -> Json:
    return {"name": name, "type": kind, "field-id": field_id}


def _may(name: str, field_id: int, kind: Any) -> Json:
    return {"name": name, "type": ["null", kind], "default": None, "field-id": field_id}


def _record(name: str, fields: list[Json]) -> Json:
    return {"type": "record", "name": name, "fields": fields}


def _array(items: Any, element_id: int) -> Json:
    return {"type": "array", "items": items, "element-id": element_id}


def _map(name: str, field_id: int, key_id: int, kind: str) -> Json:
    pair = _record(f"k{key_id}_v{key_id + 1}", [_need("key", key_id, "int"), _need("value", key_id + 1, kind)])
    return _may(name, field_id, {"type": "array", "items": pair, "logicalType": "map"})


def _entry_schema(partition: list[Json], version: int) -> Json:
    file = [_need("content", 134, "int")] * (version >= 2)
    file += [_need("file_path", 100, "string"), _need("file_format", 101, "string")]
    file += [_need("partition", 102, _record("r102", partition)), _need("record_count", 103, "long")]
    file += [_need("file_size_in_bytes", 104, "long"), *[_need("block_size_in_bytes", 105, "long")] * (version == 1)]
    file += [_map("value_counts", 109, 119, "long"), _map("null_value_counts", 110, 121, "long")]
    file += [_map("nan_value_counts", 137, 138, "long"), _map("lower_bounds", 125, 126, "bytes")]
    file += [_map("upper_bounds", 128, 129, "bytes"), _may("split_offsets", 132, _array("long", 133))]
    file += [_may("sort_order_id", 140, "int")]
    entry = [_need("status", 0, "int"), (_may if version >= 2 else _need)("snapshot_id", 1, "long")]
    if version >= 2:
        file += [_may("equality_ids", 135, _array("int", 136)), _may("referenced_data_file", 143, "string")]
        entry += [_may("sequence_number", 3, "long"), _may("file_sequence_number", 4, "long")]
    if version >= 3:
        file += [_may("first_row_id", 142, "long"), _may("content_offset", 144, "long")]
        file += [_may("content_size_in_bytes", 145, "long")]
    return _record("manifest_entry", [*entry, _need("data_file", 2, _record("r2", file))])


def _entry_record(entry: Entry, partition: Json) -> Json:
    metrics = entry.metrics or NO_METRICS
    names = ("value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")
    file: Json = {
        name: [{"key": key, "value": value} for key, value in pairs.items()] or None
        for name, pairs in zip(names, by_column(metrics), strict=True)
    }
    file |= {
        "content": entry.content,
        "file_path": entry.path,
        "file_format": entry.format.upper(),
        "partition": partition,
        "record_count": entry.rows,
        "file_size_in_bytes": entry.size,
        "block_size_in_bytes": 64 << 20,
        "split_offsets": metrics.split_offsets or None,
        "sort_order_id": entry.sort_order_id,
        "equality_ids": list(entry.equality_ids) or None,
        "referenced_data_file": entry.target,
        "first_row_id": entry.first_row_id,
        "content_offset": entry.offset,
        "content_size_in_bytes": entry.length,
    }
    numbers = {"sequence_number": entry.sequence, "file_sequence_number": entry.file_sequence}
    return {"status": entry.status, "snapshot_id": entry.snapshot_id, **numbers, "data_file": file}


def _list_record(row: ListRow) -> Json:
    names = ("contains_null", "contains_nan", "lower_bound", "upper_bound")
    return {
        "manifest_path": row.path,
        "manifest_length": row.length,
        "partition_spec_id": row.spec_id,
        "content": row.content,
        "sequence_number": row.sequence,
        "min_sequence_number": row.min_sequence,
        "added_snapshot_id": row.snapshot_id,
        "partitions": None if row.summaries is None else [dict(zip(names, s, strict=True)) for s in row.summaries],
        "first_row_id": row.first_row_id,
        **dict(zip(_COUNTS, row.counts, strict=True)),
    }
