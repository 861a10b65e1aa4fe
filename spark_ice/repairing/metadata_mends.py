"""Corrections of a metadata file's JSON that have only one possible result."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from spark_ice.metadata.name_mapping import PROPERTY as MAPPING
from spark_ice.metadata.parser import parse_metadata
from spark_ice.records.model import Json
from spark_ice.repairing.traces import FoundList

# These never change once they have an id.
_LASTING = {"schemas": "schema-id", "partition-specs": "spec-id", "sort-orders": "order-id", "snapshots": "snapshot-id"}
POINTERS = {
    "schemas": "current-schema-id",
    "partition-specs": "default-spec-id",
    "sort-orders": "default-sort-order-id",
}
_COUNTERS = ("last-column-id", "last-partition-id", "last-sequence-number", "next-row-id")


def corrected(damaged: Json, previous: Json | None, lists: Mapping[int, FoundList]) -> tuple[Json, list[str]]:
    """The document, and each correction in words. `previous` is the whole file that came before it."""
    document = copy.deepcopy(damaged)
    try:
        notes = [*_from_previous(document, previous or {}), *_only_choices(document), *_from_lists(document, lists)]
        return document, [*notes, *raise_counters(document, previous or {}), *_logs(document)]
    except (TypeError, KeyError, AttributeError):  # JSON of another shape than a table's
        return damaged, []


def reverted(document: Json, previous: Json, rules: Collection[str]) -> tuple[Json, list[str]]:
    """The document without a change of layout or name mapping that no engine can use. `rules` are those that fire."""
    document, notes = copy.deepcopy(document), []
    if "M-SPEC" in rules or "M-PARTID" in rules:
        keys = ("partition-specs", "default-spec-id", "sort-orders", "default-sort-order-id")
        document |= {key: previous[key] for key in keys if key in previous}
        notes.append("take the partition specs and sort orders from the file before")
    if "M-MAPPING" in rules:
        del document["properties"][MAPPING]
        document["properties"] |= {key: text for key, text in previous.get("properties", {}).items() if key == MAPPING}
        notes.append("take the name mapping from the file before")
    return document, notes


def raise_counters(document: Json, other: Mapping[str, Any]) -> list[str]:
    """A counter that is too high only skips some ids, so it is raised to all that is known."""
    table = parse_metadata(document)[0]
    used = (
        table.columns(table.schema),
        [term.field_id for spec in table.specs for term in spec.terms],
        [snapshot.sequence for snapshot in table.snapshots],
        [(snapshot.first_row_id or 0) + (snapshot.added_rows or 0) for snapshot in table.snapshots],
    )
    notes = []
    for key, numbers in zip(_COUNTERS, used, strict=True):
        least = max([*numbers, other[key] if type(other.get(key)) is int else 0])
        if type(document.get(key)) is int and document[key] < least:
            document[key] = least
            notes.append(f"raise {key} to {least}")
    return notes


def _from_previous(document: Json, previous: Json) -> Iterator[str]:
    for key, id_key in _LASTING.items():
        earlier = {item.get(id_key): item for item in previous.get(key) or ()}
        for at, item in enumerate(document.get(key) or ()):
            if earlier.get(item.get(id_key), item) != item:
                document[key][at] = earlier[item[id_key]]
                yield f"take {id_key} {item[id_key]} from the file before"
    # A version never falls, and only a file of version 3 has next-row-id.
    version, earlier_version = document.get("format-version"), previous.get("format-version")
    is_possible = version in (1, 2, 3) and version >= (earlier_version or 1)
    if not is_possible and earlier_version == (3 if "next-row-id" in document else 2):
        document["format-version"] = earlier_version
        yield "take format-version from the file before"
    if document.get("table-uuid") is None and previous.get("table-uuid"):
        document["table-uuid"] = previous["table-uuid"]
        yield "take table-uuid from the file before"


def _only_choices(document: Json) -> Iterator[str]:
    for key in _COUNTERS:
        if isinstance(document.get(key), str) and document[key].isdecimal():
            document[key] = int(document[key])
            yield f"store {key} as a number"
    for key in _LASTING:
        items = document.get(key) or []
        if len(distinct := list({json.dumps(item, sort_keys=True): item for item in items}.values())) < len(items):
            document[key] = distinct
            yield f"drop an exact repeat from {key}"
    for key, pointer in POINTERS.items():
        ids = [item.get(_LASTING[key]) for item in document.get(key) or ()]
        if len(ids) == 1 and document.get(pointer) != ids[0]:
            document[pointer] = ids[0]
            yield f"point {pointer} at the only one"
    for name, ref in (document.get("refs") or {}).items():
        for key in ("min-snapshots-to-keep", "max-snapshot-age-ms") if ref.get("type") == "tag" else ():
            if ref.pop(key, None) is not None:
                yield f"drop {key} from the tag {name}"


def _from_lists(document: Json, lists: Mapping[int, FoundList]) -> Iterator[str]:
    schema_ids = [schema.get("schema-id") for schema in document.get("schemas") or ()]
    for snapshot in document.get("snapshots") or ():
        key = snapshot.get("snapshot-id")
        if len(schema_ids) == 1 and snapshot.get("schema-id", schema_ids[0]) != schema_ids[0]:
            snapshot["schema-id"] = schema_ids[0]
            yield f"give snapshot {key} the only schema"
        if (found := lists.get(key)) is None:
            continue
        if "manifest-list" not in snapshot and "manifests" not in snapshot:
            snapshot["manifest-list"] = found.path
            yield f"give snapshot {key} the manifest list that bears its id"
        if found.sequence and snapshot.get("sequence-number") != found.sequence:
            snapshot["sequence-number"] = found.sequence
            yield f"take the sequence number of snapshot {key} from its manifest list"


def _logs(document: Json) -> Iterator[str]:
    times = {one.get("snapshot-id"): one.get("timestamp-ms") or 0 for one in document.get("snapshots") or ()}
    for key in ("snapshot-log", "metadata-log"):
        latest = 0
        for entry in document.get(key) or ():
            if entry["timestamp-ms"] < latest:
                entry["timestamp-ms"] = max(latest, times.get(entry.get("snapshot-id"), 0))
                yield f"put the times of the {key} in order"
            latest = entry["timestamp-ms"]
        if document.get("last-updated-ms", 0) < latest:
            document["last-updated-ms"] = latest
            yield "raise last-updated-ms to the end of the logs"
