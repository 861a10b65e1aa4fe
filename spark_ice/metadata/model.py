"""A table's metadata as far as it could be understood. Nothing here is taken to be valid."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from spark_ice.metadata.transforms import Transform
from spark_ice.metadata.types import Placed, Schema, Type


@dataclass(frozen=True)
class Term:
    """A field of a partition spec or a sort order. `source_id` is None for a transform of several columns."""

    source_id: int | None
    transform: Transform
    field_id: int = 0
    name: str = ""
    descending: bool = False
    nulls_first: bool = True


@dataclass(frozen=True)
class Layout:
    """A partition spec or a sort order."""

    id: int
    terms: tuple[Term, ...]

    @property
    def is_empty(self) -> bool:
        return all(term.transform.name == "void" for term in self.terms)


@dataclass(frozen=True, eq=False)
class Snapshot:
    id: int
    parent_id: int | None
    sequence: int
    timestamp: int | None
    manifest_list: str | None
    manifests: tuple[str, ...] | None
    schema_id: int | None
    summary: dict[str, Any] | None
    first_row_id: int | None
    added_rows: int | None
    key_id: str | None

    @property
    def operation(self) -> str | None:
        operation = (self.summary or {}).get("operation")
        return None if operation is None else str(operation)

    def count(self, key: str) -> int | None:
        """A number from the summary."""
        text = str((self.summary or {}).get(key))
        return int(text) if len(text) < 21 and text.removeprefix("-").isdecimal() else None


class Ref(NamedTuple):
    name: str
    snapshot_id: int
    kind: str
    retention: dict[str, int]


class StatisticsFile(NamedTuple):
    path: str
    snapshot_id: int
    size: int
    is_puffin: bool


@dataclass(frozen=True, eq=False)
class TableMetadata:
    """Lists keep duplicates, so that rules can see them. `numbers` has the top-level integers by their JSON keys."""

    keys: frozenset[str]
    version: int
    uuid: str | None
    location: str | None
    numbers: dict[str, int]
    properties: dict[str, Any]
    schemas: tuple[Schema, ...]
    specs: tuple[Layout, ...]
    sort_orders: tuple[Layout, ...]
    snapshots: tuple[Snapshot, ...]
    refs: tuple[Ref, ...]
    snapshot_log: tuple[tuple[int, int], ...]  # time and snapshot id
    metadata_log: tuple[tuple[int, str], ...]  # time and file
    statistics: tuple[StatisticsFile, ...]

    @functools.cached_property
    def by_id(self) -> dict[int, Snapshot]:
        return {snapshot.id: snapshot for snapshot in self.snapshots}

    @functools.cached_property
    def newest_first(self) -> list[Snapshot]:
        return sorted(self.by_id.values(), key=lambda snapshot: (snapshot.sequence, snapshot.timestamp or 0))[::-1]

    @property
    def current_id(self) -> int | None:
        current = self.numbers.get("current-snapshot-id")
        return None if current == -1 else current

    @functools.cached_property
    def heads(self) -> dict[str, int]:
        """Each ref's snapshot id, with main even where `refs` leaves it out."""
        heads = {} if self.current_id is None else {"main": self.current_id}
        return heads | {ref.name: ref.snapshot_id for ref in self.refs if ref.name not in heads}

    @functools.cached_property
    def schema(self) -> Schema:
        """The current schema, or the last one if its pointer is broken."""
        return self.schema_by_id(self.numbers.get("current-schema-id")) or (Schema(-1, ()), *self.schemas)[-1]

    def schema_by_id(self, schema_id: int | None) -> Schema | None:
        return next((schema for schema in self.schemas if schema.id == schema_id), None)

    def schema_of(self, snapshot: Snapshot) -> Schema:
        return self.schema_by_id(snapshot.schema_id) or self.schema

    def spec(self, spec_id: int | None) -> Layout | None:
        return next((spec for spec in self.specs if spec.id == spec_id), None)

    def sort_order(self, order_id: int | None) -> Layout | None:
        return next((order for order in self.sort_orders if order.id == order_id), None)

    @functools.cached_property
    def _all_columns(self) -> dict[int, Placed]:
        return {key: placed for schema in self.schemas for key, placed in schema.by_id.items()}

    def columns(self, schema: Schema) -> dict[int, Placed]:
        """The fields of `schema`, and those that only other schemas know."""
        return self._all_columns | schema.by_id

    def ancestors(self, snapshot_id: int | None) -> Iterator[Snapshot]:
        """A snapshot and its retained ancestors, newest first. It ends even if the links loop."""
        seen = set()
        while snapshot_id is not None and snapshot_id in self.by_id and snapshot_id not in seen:
            seen.add(snapshot_id)
            yield self.by_id[snapshot_id]
            snapshot_id = self.by_id[snapshot_id].parent_id


def source_type(term: Term, columns: dict[int, Placed]) -> Type | None:
    return columns[term.source_id].field.type if term.source_id in columns else None


def show_partition(spec: Layout | None, columns: dict[int, Placed], values: tuple[Any, ...]) -> str:
    if spec is None or len(spec.terms) != len(values):
        return ", ".join(str(value) for value in values)
    pairs = zip(spec.terms, values, strict=True)
    return ", ".join(f"{term.name}={term.transform.show(source_type(term, columns), value)}" for term, value in pairs)
