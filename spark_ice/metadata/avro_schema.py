"""An Avro schema as a tree, with named types expanded and Iceberg's field ids in place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from spark_ice.metadata import limits
from spark_ice.metadata.faults import Damaged, brief

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


@dataclass(frozen=True)
class AvroType:
    """`children` are a record's fields, a union's branches, an array's item, or a map's key and value."""

    kind: str
    attributes: dict[str, Any]
    children: tuple[AvroType, ...] = ()
    name: str = ""
    id: int | None = None
    weight: int = 1
    height: int = 1

    @property
    def value(self) -> AvroType:
        """The type of an optional field when it is not null."""
        others = [child for child in self.children if child.kind != "null"]
        if self.kind != "union" or len(others) > 1:
            return self
        return (others or self.children)[0]


def parse_avro_schema(schema: Any) -> AvroType:
    try:
        return _parse(schema, {}, 0)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise Damaged(f"the Avro schema is malformed ({type(error).__name__}: {brief(error, 60)})") from None


def _parse(schema: Any, named: dict[str, AvroType], depth: int) -> AvroType:
    if depth > 3 * limits.NESTING + 3:  # a level of Iceberg takes up to a union, an array and a record
        raise Damaged(f"the Avro schema is nested beyond the limit of {limits.NESTING} levels")
    if isinstance(schema, str):
        # A type is named only once it is complete, so a recursive one is refused here.
        return AvroType(schema, {}) if schema in _PRIMITIVES else named[schema.rpartition(".")[2]]
    if isinstance(schema, list):
        return _parent("union", {}, [_parse(branch, named, depth + 1) for branch in schema or [None]])

    def child(inner: Any, name: Any, field_id: Any) -> AvroType:
        return replace(_parse(inner, named, depth + 1), name=str(name), id=field_id if type(field_id) is int else None)

    kind = schema["type"]
    if kind == "array":
        return _parent(kind, schema, [child(schema["items"], "element", schema.get("element-id"))])
    if kind == "map":
        key = child("string", "key", schema.get("key-id"))
        return _parent(kind, schema, [key, child(schema["values"], "value", schema.get("value-id"))])
    if kind == "record":
        node = _parent(kind, schema, [child(f["type"], f["name"], f.get("field-id")) for f in schema["fields"]])
    elif kind == "fixed" and (type(schema["size"]) is not int or schema["size"] < 0):
        raise TypeError("size")
    elif kind in ("fixed", "enum"):
        node = AvroType(kind, schema)
    else:
        return AvroType(kind, schema) if kind in _PRIMITIVES else _parse(kind, named, depth + 1)
    named[schema["name"].rpartition(".")[2]] = node
    return node


def _parent(kind: str, attributes: dict[str, Any], children: list[AvroType]) -> AvroType:
    weight = 1 + sum(child.weight for child in children)
    height = 1 + max((child.height for child in children), default=0)
    if weight > limits.AVRO_SCHEMA_NODES or height > 3 * limits.NESTING + 4:
        raise Damaged("the Avro schema is beyond the limits on size and nesting")
    return AvroType(kind, attributes, tuple(children), weight=weight, height=height)
