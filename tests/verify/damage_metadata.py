"""Ways to break the metadata file. Each is (rule, severity, what is done to the JSON)."""

# ruff: noqa: E501

import copy
import json


def fields(document):
    return document["schemas"][0]["fields"]


def add_column(document, kind, **more):
    document["last-column-id"] += 1
    fields(document).append({"id": document["last-column-id"], "name": "new", "required": False, "type": kind, **more})


def v3(document):
    document.update({"format-version": 3, "next-row-id": 20})
    for snapshot, first in zip(document["snapshots"], (0, 10), strict=True):
        snapshot.update({"first-row-id": first, "added-rows": 10})
    return document


def evolve(document, index, kind):
    schema = copy.deepcopy(document["schemas"][0]) | {"schema-id": 1}
    schema["fields"][index]["type"] = kind
    document["schemas"].append(schema)
    document["current-schema-id"] = 1


def add_spec(document, source, transform, field_id=1001):
    term = {"source-id": source, "field-id": field_id, "name": "p", "transform": transform}
    document["partition-specs"].append({"spec-id": 1, "fields": [term]})
    document.update({"default-spec-id": 1, "last-partition-id": 1001})


def add_order(document, source, direction="asc", transform="identity"):
    term = {"source-id": source, "transform": transform, "direction": direction, "null-order": "nulls-first"}
    document["sort-orders"].append({"order-id": 1, "fields": [term]})
    document["default-sort-order-id"] = 1


def mapping(document, value):
    document["properties"]["schema.name-mapping.default"] = json.dumps(value)


def head(document):
    return document["snapshots"][-1]


def root(document):
    return document["snapshots"][0]


def v1_without_pointer(document):
    document["format-version"] = 1
    del document["current-schema-id"]


CASES = {
    "a number as text": ("M-PARSE", "error", lambda d: d.update({"last-column-id": "7"})),
    "an unknown type": ("M-PARSE", "error", lambda d: fields(d)[1].update(type="varchar")),
    "a schema that is no struct": ("M-PARSE", "error", lambda d: d["schemas"][0].pop("type")),
    "an id beyond 64 bits": ("M-PARSE", "error", lambda d: root(d).update({"parent-snapshot-id": 2**63})),
    "a relative location": ("M-PARSE", "warning", lambda d: d.update(location="data/orders")),
    "version 42": ("M-VERSION", "error", lambda d: d.update({"format-version": 42})),
    "no uuid": ("M-REQUIRED", "error", lambda d: d.pop("table-uuid")),
    "no next-row-id": ("M-REQUIRED", "error", lambda d: d.update({"format-version": 3})),
    "a lost schema": ("M-POINTERS", "error", lambda d: d.update({"current-schema-id": 99})),
    "a lost spec": ("M-POINTERS", "error", lambda d: d.update({"default-spec-id": 99})),
    "a lost sort order": ("M-POINTERS", "error", lambda d: d.update({"default-sort-order-id": 99})),
    "a v1 list without its pointer": ("M-POINTERS", "error", v1_without_pointer),
    "a snapshot twice": ("M-UNIQUE", "error", lambda d: d["snapshots"].append(head(d))),
    "an element with a column's id": ("M-FIELDS", "error", lambda d: fields(d)[5]["type"].update({"element-id": 4})),
    "two columns of one name": ("M-FIELDS", "error", lambda d: fields(d)[3].update(name="day")),
    "39 digits": ("M-FIELDS", "error", lambda d: add_column(d, "decimal(39, 0)")),
    "a low column counter": ("M-COUNTERS", "warning", lambda d: d.update({"last-column-id": 6})),
    "a low partition counter": ("M-COUNTERS", "warning", lambda d: d.update({"last-partition-id": 999})),
    "a variant in v2": ("M-FEATURE", "error", lambda d: add_column(d, "variant")),
    "a default in v2": ("M-FEATURE", "error", lambda d: add_column(d, "int", **{"initial-default": 1})),
    "text as an int's default": ("M-DEFAULT", "error", lambda d: add_column(v3(d), "int", **{"initial-default": "abc"})),
    "a variant's default": ("M-DEFAULT", "error", lambda d: add_column(v3(d), "variant", **{"write-default": "x"})),
    "a required unknown": ("M-DEFAULT", "error", lambda d: add_column(v3(d), "unknown", required=True)),
    "long to int": ("M-EVOLVE", "warning", lambda d: evolve(d, 4, "int")),
    "an optional identifier": ("M-IDENT", "error", lambda d: d["schemas"][0].update({"identifier-field-ids": [2]})),
    "the hour of a date": ("M-SPEC", "error", lambda d: add_spec(d, 3, "hour")),
    "no buckets": ("M-SPEC", "error", lambda d: add_spec(d, 1, "bucket[0]")),
    "an order by a list's element": ("M-SPEC", "error", lambda d: add_order(d, 7)),
    "a reused partition id": ("M-PARTID", "error", lambda d: add_spec(d, 3, "identity", 1000)),
    "main on the parent": ("M-CURRENT", "error", lambda d: d["refs"]["main"].update({"snapshot-id": root(d)["snapshot-id"]})),
    "a dangling tag": ("M-CURRENT", "error", lambda d: d["refs"]["first"].update({"snapshot-id": 5})),
    "a tag with a branch's setting": ("M-CURRENT", "error", lambda d: d["refs"]["first"].update({"min-snapshots-to-keep": 2})),
    "no manifest list": ("M-SNAP", "error", lambda d: head(d).pop("manifest-list")),
    "a snapshot's lost schema": ("M-SNAP", "error", lambda d: head(d).update({"schema-id": 9})),
    "a low sequence counter": ("M-SEQ", "error", lambda d: d.update({"last-sequence-number": 1})),
    "a sequence number twice": ("M-SEQ", "error", lambda d: head(d).update({"sequence-number": 1})),
    "a loop": ("M-CYCLE", "error", lambda d: root(d).update({"parent-snapshot-id": head(d)["snapshot-id"]})),
    "a log that steps back": ("M-LOGTIME", "error", lambda d: d["snapshot-log"][-1].update({"timestamp-ms": root(d)["timestamp-ms"] - 3_600_000})),
    "an update before the log": ("M-LOGTIME", "error", lambda d: d.update({"last-updated-ms": 1})),
    "an unknown id in the log": ("M-LOGREF", "warning", lambda d: d["snapshot-log"].append({**d["snapshot-log"][-1], "snapshot-id": 5})),
    "no operation": ("M-OP", "warning", lambda d: head(d)["summary"].pop("operation")),
    "a low next-row-id": ("M-ROWID", "warning", lambda d: v3(d).update({"next-row-id": 0})),
    "overlapping row ids": ("M-ROWID", "warning", lambda d: head(v3(d)).update({"first-row-id": 5})),
    "no added-rows": ("M-ROWID", "error", lambda d: head(v3(d)).pop("added-rows")),
    "a name for two ids": ("M-MAPPING", "error", lambda d: mapping(d, [{"field-id": n, "names": ["id"]} for n in (1, 2)])),
    "a mapping that is no list": ("M-MAPPING", "error", lambda d: mapping(d, {"fields": []})),
    "another table's earlier files": ("M-CHAIN", "warning", lambda d: d.update({"table-uuid": "0" * 32})),
    "a counter that fell": ("M-CHAIN", "warning", lambda d: d.update({"last-column-id": 6})),
}  # fmt: skip
