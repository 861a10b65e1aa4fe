"""A typed view of one valid table metadata file: its snapshots, refs, schema and properties."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spark_ice.records.parts import joined

MAIN = "main"
DEFAULT_SNAPSHOT_AGE_MS = 5 * 86_400_000  # Iceberg's own
FOREVER_MS = 2**63 - 1


def instant(milliseconds: int) -> dt.datetime:
    """Iceberg's milliseconds since the epoch, as a datetime in UTC."""
    return dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc) + dt.timedelta(milliseconds=milliseconds)


def millis(value: dt.datetime | dt.timedelta) -> int:
    """An instant (with a zone) or an age, in whole milliseconds."""
    span = value - instant(0) if isinstance(value, dt.datetime) else value
    return span // dt.timedelta(milliseconds=1)


def now_ms() -> int:
    return millis(dt.datetime.now(dt.timezone.utc))


@dataclass(frozen=True)
class Snapshot:
    id: int
    parent: int | None
    sequence: int
    timestamp_ms: int
    summary: Mapping[str, str]

    @classmethod
    def parse(cls, raw: Mapping[str, Any]) -> Snapshot:
        parent = raw.get("parent-snapshot-id")
        summary = raw.get("summary") or {}
        return cls(raw["snapshot-id"], parent, raw.get("sequence-number", 0), raw["timestamp-ms"], summary)

    @property
    def operation(self) -> str:
        return self.summary.get("operation", "overwrite")

    def count(self, key: str) -> int:
        """A number of the summary, such as `added-records`; 0 where the writer left it out."""
        return int(self.summary.get(key, 0))


@dataclass(frozen=True)
class Ref:
    snapshot_id: int
    type: str = "branch"
    max_ref_age_ms: int | None = None
    max_snapshot_age_ms: int | None = None
    min_snapshots_to_keep: int | None = None

    @classmethod
    def parse(cls, raw: Mapping[str, Any]) -> Ref:
        retention = (raw.get(key) for key in ("max-ref-age-ms", "max-snapshot-age-ms", "min-snapshots-to-keep"))
        return cls(raw["snapshot-id"], raw["type"], *retention)

    def to_json(self) -> dict[str, Any]:
        return {key.replace("_", "-"): value for key, value in vars(self).items() if value is not None}


class TableState:
    """A table as one metadata file describes it. `raw` is that file's JSON, and is never changed."""

    def __init__(self, raw: Mapping[str, Any], metadata_location: str) -> None:
        self.raw = raw
        self.metadata_location = metadata_location
        self.uuid: str = raw.get("table-uuid") or raw["location"]
        self.location: str = raw["location"]
        self.format_version: int = raw["format-version"]
        self.stored_properties: Mapping[str, str] = raw.get("properties") or {}

    @cached_property
    def properties(self) -> Mapping[str, str]:
        """With each of the kit's records in one piece, though a long one is stored in parts."""
        return joined(self.stored_properties)

    @cached_property
    def snapshots(self) -> Mapping[int, Snapshot]:
        return {raw["snapshot-id"]: Snapshot.parse(raw) for raw in self.raw.get("snapshots") or ()}

    @cached_property
    def refs(self) -> Mapping[str, Ref]:
        refs = {name: Ref.parse(raw) for name, raw in (self.raw.get("refs") or {}).items()}
        if self.raw.get("current-snapshot-id") not in (None, -1):
            refs.setdefault(MAIN, Ref(self.raw["current-snapshot-id"]))
        return refs

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        """The current schema, in the spec's JSON."""
        current = self.raw.get("current-schema-id")
        found = [schema for schema in self.raw.get("schemas") or () if schema.get("schema-id") == current]
        schema: Mapping[str, Any] = found[0] if found else self.raw["schema"]
        return schema

    @property
    def fields(self) -> list[dict[str, Any]]:
        """The top-level columns of the current schema, each with its `id`, `name`, `type` and `required`."""
        return list(self.schema["fields"])

    @property
    def columns(self) -> list[str]:
        return [field["name"] for field in self.fields]

    @property
    def identifier_columns(self) -> list[str]:
        """The identifier fields, or none if any of them is nested."""
        ids = self.schema.get("identifier-field-ids") or ()
        names = [field["name"] for field in self.fields if field["id"] in ids]
        return names if len(names) == len(ids) else []

    @property
    def partition_fields(self) -> list[dict[str, Any]]:
        """The fields of the default partition spec, in the spec's JSON."""
        specs = {spec["spec-id"]: spec["fields"] for spec in self.raw.get("partition-specs") or ()}
        return list(specs.get(self.raw.get("default-spec-id"), self.raw.get("partition-spec") or ()))

    @property
    def earlier_metadata(self) -> list[str]:
        """The metadata files that came before this one, oldest first. They may be gone."""
        return [entry["metadata-file"] for entry in self.raw.get("metadata-log") or ()]

    def head(self, ref: str = MAIN) -> int | None:
        found = self.refs.get(ref)
        return found.snapshot_id if found else None

    def ancestors(self, snapshot_id: int | None) -> Iterator[Snapshot]:
        """The snapshot and its parents, newest first, as far as they are retained."""
        while snapshot_id is not None and (snapshot := self.snapshots.get(snapshot_id)):
            yield snapshot
            snapshot_id = snapshot.parent

    def between(self, start: int | None, end: int | None) -> list[Snapshot] | None:
        """The commits after `start` up to `end`, oldest first; None unless `end` provably descends from `start`."""
        chain: list[Snapshot] = []
        if start == end:
            return chain
        for snapshot in self.ancestors(end):
            chain.append(snapshot)
            if snapshot.parent == start:
                return chain[::-1]
        return None

    def snapshot_at(self, milliseconds: int) -> int | None:
        """What main's head was at that time; None if the history does not reach back so far."""
        found = None
        for entry in self.raw.get("snapshot-log") or ():
            if entry["timestamp-ms"] <= milliseconds:
                found = entry["snapshot-id"]
        return found
