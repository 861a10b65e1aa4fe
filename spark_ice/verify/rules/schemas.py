"""Depth `metadata`: the file's keys, schemas, partition specs and sort orders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from spark_ice.metadata import name_mapping
from spark_ice.metadata.faults import Damaged
from spark_ice.metadata.locations import canonical, scheme
from spark_ice.metadata.model import TableMetadata, Term
from spark_ice.metadata.types import FLOATS, GEO, NESTED, SINCE_V3, UNORDERED, Placed
from spark_ice.metadata.values import from_json
from spark_ice.verify.report import Finding, error, warning

H = TypeVar("H", bound=Hashable)
_HIGHEST_FIELD_ID = 2147483447
_POINTERS = {
    "schemas": "current-schema-id",
    "partition-specs": "default-spec-id",
    "sort-orders": "default-sort-order-id",
}


def repeated(values: Iterable[H]) -> list[H]:
    return [value for value, count in Counter(values).items() if count > 1]


def required_keys(table: TableMetadata, path: str) -> Iterator[Finding]:
    needed = ["location", "last-updated-ms", "last-column-id"]
    if table.version == 1:
        needed += [key for key in ("schema", "partition-spec") if f"{key}s" not in table.keys]
    else:
        needed += ["table-uuid", "last-sequence-number", "last-partition-id", *_POINTERS, *_POINTERS.values()]
    if table.version >= 3:
        needed.append("next-row-id")
    for key in needed:
        if key not in table.keys:
            yield error("M-REQUIRED", path, f"Format version {table.version} requires {key}", key, "no such key")
    if table.location and not scheme(table.location) and not canonical(table.location).startswith("/"):
        action = "Engines resolve it against their working folder. Copy the table with rewrite_table_path."
        yield warning("M-PARSE", path, "The table uses relative paths", "an absolute location", table.location, action)


def _ids(table: TableMetadata) -> dict[str, list[int]]:
    return {
        "schemas": [schema.id for schema in table.schemas],
        "partition-specs": [spec.id for spec in table.specs],
        "sort-orders": [order.id for order in table.sort_orders],
        "snapshots": [snapshot.id for snapshot in table.snapshots],
    }


def pointers(table: TableMetadata, path: str) -> Iterator[Finding]:
    ids = _ids(table)
    for key, pointer in _POINTERS.items():
        value = table.numbers.get(pointer)
        if key not in table.keys or (key == "sort-orders" and value == 0):
            continue  # order 0 means unsorted, listed or not
        if value is None and table.version == 1:
            yield error("M-POINTERS", path, f"{key} has no pointer", pointer, "no such key")
        elif value is not None and value not in ids[key]:
            yield error("M-POINTERS", path, f"{pointer} leads nowhere", f"one of {ids[key]}", value)


def unique_ids(table: TableMetadata, path: str) -> Iterator[Finding]:
    for key, ids in _ids(table).items():
        for twice in repeated(ids):
            yield error("M-UNIQUE", path, f"An id is repeated in {key}", "distinct ids", f"{twice} more than once")


def fields(table: TableMetadata, path: str) -> Iterator[Finding]:
    for schema in table.schemas:
        where, columns = f"In schema {schema.id}", list(schema.walk())
        for twice in repeated(column.field.id for column in columns):
            yield error("M-FIELDS", path, f"{where}, fields share an id", "distinct ids", f"{twice} more than once")
        for _, name in repeated((column.parent, column.path) for column in columns):
            yield error("M-FIELDS", path, f"{where}, fields share a name", "distinct names", f"{name} more than once")
        for field, name, *_ in columns:
            if not 0 <= field.id <= _HIGHEST_FIELD_ID:
                yield error("M-FIELDS", path, f"The id of {name}", f"0 to {_HIGHEST_FIELD_ID}", field.id)
            if field.type.name == "decimal" and not 0 < field.type.size <= 38:
                yield error("M-FIELDS", path, f"The precision of {name}", "1 to 38", field.type.size)


def counters(table: TableMetadata, path: str) -> Iterator[Finding]:
    used = {
        "last-column-id": max(table.columns(table.schema), default=None),
        "last-partition-id": max((term.field_id for spec in table.specs for term in spec.terms), default=None),
    }
    for key, highest in used.items():
        if highest is not None and table.numbers.get(key, highest) < highest:
            subject = f"{key} is too low, so the next change would reuse an id"
            yield warning("M-COUNTERS", path, subject, f"at least {highest}", table.numbers[key])


def features_and_defaults(table: TableMetadata, path: str) -> Iterator[Finding]:
    for field, name, *_ in (column for schema in table.schemas for column in schema.walk()):
        if table.version < 3 and field.type.name in SINCE_V3:
            yield error("M-FEATURE", path, f"{name} is of type {field.type}", "format version 3", table.version)
        if table.version < 3 and field.initial_default is not None:
            yield error("M-FEATURE", path, f"{name} has an initial default", "format version 3", table.version)
        if field.type.name == "unknown" and field.required:
            yield error("M-DEFAULT", path, f"{name} is of type unknown", "an optional field", "a required one")
        for key, value in (("initial", field.initial_default), ("write", field.write_default)):
            try:
                from_json(field.type, value)
            except ValueError:
                wanted = "null" if field.type.name in GEO | {"variant", "unknown"} else f"a value of type {field.type}"
                yield error("M-DEFAULT", path, f"The {key} default of {name}", wanted, repr(value))


def evolution(table: TableMetadata, path: str) -> Iterator[Finding]:
    if _was_replaced(table):
        return
    seen: dict[int, Placed] = {}
    for schema in sorted(table.schemas, key=lambda schema: schema.id):
        for key, new in schema.by_id.items():
            old, seen[key] = seen.get(key, new), new
            subject = f"Schema {schema.id} changes field {key} ({new.path})"
            if not old.field.type.widens_to(new.field.type, table.version):
                yield warning("M-EVOLVE", path, subject, f"{old.field.type} or wider", new.field.type)
            elif old.parent != new.parent:
                yield warning("M-EVOLVE", path, subject, f"the parent {old.parent}", new.parent)
            elif old.field.type == new.field.type and old.field.initial_default != new.field.initial_default:
                was = f"the initial default {old.field.initial_default!r}"
                yield warning("M-EVOLVE", path, subject, was, repr(new.field.initial_default))


def _was_replaced(table: TableMetadata) -> bool:
    """REPLACE TABLE starts a new root, and may give an old id a new type."""
    return len({snapshot.schema_id for snapshot in table.snapshots if snapshot.parent_id is None}) > 1


def identifiers(table: TableMetadata, path: str) -> Iterator[Finding]:
    for schema in table.schemas:
        for key in schema.identifier_ids:
            column = schema.by_id.get(key)
            if column is None:
                found = "no such field"
            elif column.repeated or column.under_optional:
                found = f"{column.path}, under a list, a map or an optional struct"
            elif not column.field.required or column.field.type.name in FLOATS | NESTED:
                found = f"{column.path}, {'a required' if column.field.required else 'an optional'} {column.field.type}"
            else:
                continue
            subject = f"Identifier field {key} of schema {schema.id}"
            yield error("M-IDENT", path, subject, "a required primitive that is no float", found)


def sources(table: TableMetadata, path: str) -> Iterator[Finding]:
    spec = table.spec(table.numbers.get("default-spec-id", 0))
    order = table.sort_order(table.numbers.get("default-sort-order-id"))
    for what, layout in (("partition spec", spec), ("sort order", order)):
        for term in layout.terms if layout and table.schemas else ():
            if found := _unfit(term, table.schema.by_id.get(-1 if term.source_id is None else term.source_id)):
                subject = f"The default {what} has {term.transform} of field {term.source_id}"
                yield error("M-SPEC", path, subject, "a primitive source that suits the transform", found)


def _unfit(term: Term, source: Placed | None) -> str | None:
    if term.source_id is None or term.transform.name == "void":
        return None
    if source is None:
        return "no such field"
    if source.repeated or source.field.type.name in UNORDERED - {"unknown"} - GEO:
        return f"{source.path}, which is nested or lies in a list or map"
    if term.transform.width is not None and term.transform.width <= 0:
        return f"a width of {term.transform.width}"
    return None if term.transform.suits(source.field.type) else f"{source.path} of type {source.field.type}"


def partition_ids(table: TableMetadata, path: str) -> Iterator[Finding]:
    meanings: dict[int, Term] = {}
    for spec in table.specs:
        for twice in repeated(term.field_id for term in spec.terms):
            yield error("M-PARTID", path, f"Fields of spec {spec.id} share an id", "distinct ids", f"{twice} twice")
        for term in spec.terms if table.version >= 2 else ():
            if term.transform.name == "void":  # a field that was dropped while the table was at version 1
                continue
            first = meanings.setdefault(term.field_id, term)
            if (first.source_id, first.transform) != (term.source_id, term.transform):
                old, new = (f"{item.transform} of field {item.source_id}" for item in (first, term))
                yield error("M-PARTID", path, f"Spec {spec.id} reuses partition field id {term.field_id}", old, new)


def mapping(table: TableMetadata, path: str) -> Iterator[Finding]:
    try:
        name_mapping.parse_name_mapping(table.properties.get(name_mapping.PROPERTY, "[]"))
    except Damaged as fault:
        yield error("M-MAPPING", path, "The name mapping is invalid", "a JSON list with one id for each name", fault)


SCHEMA_RULES = (
    required_keys, pointers, unique_ids, fields, counters, features_and_defaults, evolution, identifiers, sources,
    partition_ids, mapping,
)  # fmt: skip
