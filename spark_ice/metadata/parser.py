"""Turns a metadata file's JSON into the model. A part of the wrong shape is noted and left out; the rest is kept."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from spark_ice.metadata.faults import Damaged, brief
from spark_ice.metadata.model import Layout, Ref, Snapshot, StatisticsFile, TableMetadata, Term
from spark_ice.metadata.transforms import Transform
from spark_ice.metadata.types import Schema, parse_type

T = TypeVar("T")
_NUMBERS = (
    "format-version last-sequence-number last-updated-ms last-column-id last-partition-id current-schema-id "
    "default-spec-id default-sort-order-id current-snapshot-id next-row-id"
)
_RETENTION = ("min-snapshots-to-keep", "max-snapshot-age-ms", "max-ref-age-ms")
_KINDS = {int: "a 64-bit integer", str: "a string", list: "a list", dict: "an object"}


class Problem(NamedTuple):
    where: str
    expected: str
    found: str


class _LeftOut(Exception):
    """The part being parsed lacks something that it can't do without."""


def parse_metadata(document: dict[str, Any]) -> tuple[TableMetadata, list[Problem]]:
    parser = _Parser()
    return parser.table(document), parser.problems


class _Parser:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._where = ""

    def table(self, node: dict[str, Any]) -> TableMetadata:
        numbers = {key: value for key in _NUMBERS.split() if (value := self.get(node, key, int)) is not None}
        schemas = self.each(node, "schemas", self.schema)
        if node.get("schemas") is None and node.get("schema") is not None:
            schemas = self.each({"schema": [node["schema"]]}, "schema", self.schema)
        specs = self.each(node, "partition-specs", self.spec)
        if node.get("partition-specs") is None and node.get("partition-spec") is not None:
            specs = self.each(
                {"partition-spec": [{"spec-id": 0, "fields": node["partition-spec"]}]}, "partition-spec", self.spec
            )
        refs = [
            {**ref, "name": name} if isinstance(ref, dict) else ref for name, ref in self.mapping(node, "refs").items()
        ]
        return TableMetadata(
            keys=frozenset(key for key, value in node.items() if value is not None),
            version=numbers.get("format-version", 0),
            uuid=self.get(node, "table-uuid", str),
            location=self.get(node, "location", str),
            numbers=numbers,
            properties=self.texts(node, "properties") or {},
            schemas=schemas,
            specs=specs,
            sort_orders=self.each(node, "sort-orders", self.sort_order),
            snapshots=self.each(node, "snapshots", self.snapshot),
            refs=self.each({"refs": refs}, "refs", self.ref),
            snapshot_log=self.each(node, "snapshot-log", lambda item: self.logged(item, "snapshot-id", int)),
            metadata_log=self.each(node, "metadata-log", lambda item: self.logged(item, "metadata-file", str)),
            statistics=self.each(node, "statistics", lambda item: self.statistics(item, True))
            + self.each(node, "partition-statistics", lambda item: self.statistics(item, False)),
        )

    def note(self, key: str, expected: str, found: object) -> None:
        where = f"{self._where}.{key}".strip(".")
        self.problems.append(Problem(where, expected, "nothing" if found is None else brief(found, 120)))

    def get(self, node: dict[str, Any], key: str, kind: type) -> Any:
        value: Any = node.get(key)
        fits = kind is not int or not isinstance(value, int) or -(2**63) <= value < 2**63
        if value is None or (type(value) is kind and fits):
            return value
        self.note(key, _KINDS[kind], type(value).__name__ if isinstance(value, list | dict) else repr(value))
        # Java refuses a snapshot id beyond 64 bits, but it still tells the snapshots apart.
        return value if type(value) is int and key.endswith("snapshot-id") and abs(value) < 2**128 else None

    def need(self, node: dict[str, Any], key: str, kind: type) -> Any:
        if node.get(key) is None:
            self.note(key, _KINDS[kind], None)
        if (value := self.get(node, key, kind)) is None:
            raise _LeftOut
        return value

    def mapping(self, node: dict[str, Any], key: str) -> dict[str, Any]:
        return self.get(node, key, dict) or {}

    def texts(self, node: dict[str, Any], key: str) -> dict[str, Any] | None:
        pairs = self.get(node, key, dict)
        for name in [name for name, value in (pairs or {}).items() if not isinstance(value, str)]:
            self.note(f"{key}.{name}", "a string", type(pairs[name]).__name__)
        return None if pairs is None else {name: value for name, value in pairs.items() if isinstance(value, str)}

    def each(self, node: dict[str, Any], key: str, parse: Callable[[dict[str, Any]], T]) -> tuple[T, ...]:
        parsed, outer = [], self._where
        for index, item in enumerate(self.get(node, key, list) or ()):
            self._where = f"{outer}.{key}[{index}]"
            if isinstance(item, dict):
                with contextlib.suppress(_LeftOut):
                    parsed.append(parse(item))
            else:
                self.note("", "an object", type(item).__name__)
        self._where = outer
        return tuple(parsed)

    def all_of(self, node: dict[str, Any], key: str, kind: type) -> tuple[Any, ...] | None:
        items = self.get(node, key, list)
        if items is not None and not all(type(item) is kind for item in items):
            self.note(key, f"a list in which each item is {_KINDS[kind]}", "other items")
            return None
        return None if items is None else tuple(items)

    def schema(self, node: dict[str, Any]) -> Schema:
        try:
            kind = parse_type(node)
            if kind.name != "struct":
                raise Damaged(f"a {kind.name}")
        except Damaged as error:
            self.note("", "a struct of known types", error)
            raise _LeftOut from None
        identifiers = self.all_of(node, "identifier-field-ids", int) or ()
        return Schema(self.get(node, "schema-id", int) or 0, kind.fields, identifiers)

    def source(self, node: dict[str, Any]) -> tuple[int | None, Transform]:
        sources = self.all_of(node, "source-ids", int) or (self.need(node, "source-id", int),)
        return sources[0] if len(sources) == 1 else None, Transform.parse(self.need(node, "transform", str))

    def spec(self, node: dict[str, Any]) -> Layout:
        fields = self.need(node, "fields", list)
        implied = iter(range(1000, 1000 + len(fields)))

        def term(item: dict[str, Any]) -> Term:
            default, given = next(implied), self.get(item, "field-id", int)
            return Term(*self.source(item), default if given is None else given, self.need(item, "name", str))

        terms = self.each(node, "fields", term)
        if len(terms) != len(fields):
            raise _LeftOut
        return Layout(self.need(node, "spec-id", int), terms)

    def sort_order(self, node: dict[str, Any]) -> Layout:
        def term(item: dict[str, Any]) -> Term:
            descending = self.choice(item, "direction", "asc", "desc") == "desc"
            nulls_first = self.choice(item, "null-order", "nulls-first", "nulls-last") == "nulls-first"
            return Term(*self.source(item), descending=descending, nulls_first=nulls_first)

        self.need(node, "fields", list)
        return Layout(self.need(node, "order-id", int), self.each(node, "fields", term))

    def choice(self, node: dict[str, Any], key: str, *allowed: str) -> str:
        value: str = self.need(node, key, str).lower()
        if value not in allowed:
            self.note(key, " or ".join(allowed), repr(value))
            raise _LeftOut
        return value

    def snapshot(self, node: dict[str, Any]) -> Snapshot:
        return Snapshot(
            id=self.need(node, "snapshot-id", int),
            parent_id=self.get(node, "parent-snapshot-id", int),
            sequence=self.get(node, "sequence-number", int) or 0,
            timestamp=self.get(node, "timestamp-ms", int),
            manifest_list=self.get(node, "manifest-list", str),
            manifests=self.all_of(node, "manifests", str),
            schema_id=self.get(node, "schema-id", int),
            summary=self.texts(node, "summary"),
            first_row_id=self.get(node, "first-row-id", int),
            added_rows=self.get(node, "added-rows", int),
            key_id=self.get(node, "key-id", str),
        )

    def ref(self, node: dict[str, Any]) -> Ref:
        retention = {key: value for key in _RETENTION if (value := self.get(node, key, int)) is not None}
        return Ref(
            node["name"], self.need(node, "snapshot-id", int), self.choice(node, "type", "branch", "tag"), retention
        )

    def logged(self, node: dict[str, Any], key: str, kind: type) -> tuple[int, Any]:
        return self.need(node, "timestamp-ms", int), self.need(node, key, kind)

    def statistics(self, node: dict[str, Any], is_puffin: bool) -> StatisticsFile:
        path, snapshot_id = self.need(node, "statistics-path", str), self.need(node, "snapshot-id", int)
        return StatisticsFile(path, snapshot_id, self.need(node, "file-size-in-bytes", int), is_puffin)
