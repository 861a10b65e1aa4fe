"""Iceberg's types and schemas."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from spark_ice.metadata import limits
from spark_ice.metadata.faults import Damaged, brief

FLOATS = frozenset({"float", "double"})
TIMESTAMPS = frozenset({"timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns"})
BYTES = frozenset({"string", "binary", "fixed", "uuid"})
GEO = frozenset({"geometry", "geography"})
NESTED = frozenset({"struct", "list", "map"})
UNORDERED = GEO | NESTED | {"variant", "unknown"}
SINCE_V3 = GEO | {"variant", "unknown", "timestamp_ns", "timestamptz_ns"}
_PLAIN = FLOATS | TIMESTAMPS | SINCE_V3 | {"boolean", "int", "long", "date", "time", "string", "binary", "uuid"}


@dataclass(frozen=True)
class Type:
    """`size` is a decimal's precision or a fixed's length. A list has one field, and a map two."""

    name: str
    size: int = 0
    scale: int = 0
    fields: tuple[Field, ...] = ()

    def __str__(self) -> str:
        if self.name == "decimal":
            return f"decimal({self.size},{self.scale})"
        return f"fixed[{self.size}]" if self.name == "fixed" else self.name

    def widens_to(self, other: Type, version: int = 3) -> bool:
        """Whether values of this type can be read as `other`."""
        if self.name == other.name == "decimal":
            return self.scale == other.scale and self.size <= other.size
        if self.name == other.name:
            return self.size == other.size
        if version >= 3 and (self.name == "unknown" or (self.name, other.name.removesuffix("_ns")) == _DATE_PROMOTION):
            return True
        return (self.name, other.name) in (("int", "long"), ("float", "double"))


_DATE_PROMOTION = ("date", "timestamp")


@dataclass(frozen=True)
class Field:
    id: int
    name: str
    type: Type
    required: bool = False
    initial_default: Any = None
    write_default: Any = None


class Placed(NamedTuple):
    """A field and where it sits in its schema."""

    field: Field
    path: str
    parent: int | None
    repeated: bool  # under a list or a map
    under_optional: bool  # under a field that may be null


@dataclass(frozen=True)
class Schema:
    id: int
    fields: tuple[Field, ...]
    identifier_ids: tuple[int, ...] = ()

    def walk(self) -> Iterator[Placed]:
        return _walk(self.fields, None)

    @functools.cached_property
    def by_id(self) -> dict[int, Placed]:
        return {placed.field.id: placed for placed in self.walk()}


def _walk(fields: tuple[Field, ...], above: Placed | None) -> Iterator[Placed]:
    for field in fields:
        if above is None:
            placed = Placed(field, field.name, None, False, False)
        else:
            repeated = above.repeated or above.field.type.name != "struct"
            optional = above.under_optional or not above.field.required
            placed = Placed(field, f"{above.path}.{field.name}", above.field.id, repeated, optional)
        yield placed
        yield from _walk(field.type.fields, placed)


def parse_type(node: Any, depth: int = 0) -> Type:
    if isinstance(node, str):
        return _primitive(node)
    if depth > limits.NESTING:
        raise Damaged(f"types nested beyond the limit of {limits.NESTING} levels")
    kind = node.get("type") if isinstance(node, dict) else None
    if kind == "struct":
        return Type("struct", fields=tuple(_field(item, depth) for item in _get(node, "fields", list)))
    if kind == "list":
        return Type("list", fields=(_part(node, "element", depth),))
    if kind == "map":
        return Type("map", fields=(_part(node, "key", depth), _part(node, "value", depth)))
    raise Damaged(f"a type that is no struct, list, map or type name ({brief(kind, 40)})")


def _primitive(text: str) -> Type:
    name = text.lower()
    if name in _PLAIN:
        return Type(name)
    if found := re.fullmatch(r"decimal\(\s*(\d{1,3})\s*,\s*(\d{1,3})\s*\)", name):
        return Type("decimal", int(found[1]), int(found[2]))
    if found := re.fullmatch(r"fixed\[\s*(\d{1,9})\s*\]", name):
        return Type("fixed", int(found[1]))
    if found := re.fullmatch(r"(geometry|geography)\s*\(.*\)", name):
        return Type(found[1])
    raise Damaged(f"the unknown type {brief(text, 40)!r}")


def _field(node: Any, depth: int) -> Field:
    return Field(
        _get(node, "id", int),
        _get(node, "name", str),
        parse_type(node.get("type"), depth + 1),
        _get(node, "required", bool),
        node.get("initial-default"),
        node.get("write-default"),
    )


def _part(node: dict[str, Any], name: str, depth: int) -> Field:
    required = name == "key" or _get(node, f"{name}-required", bool)
    return Field(_get(node, f"{name}-id", int), name, parse_type(node.get(name), depth + 1), required)


def _get(node: Any, key: str, kind: type) -> Any:
    value = node.get(key) if isinstance(node, dict) else None
    if type(value) is not kind:
        raise Damaged(f"a field or type whose {key!r} is missing or not of type {kind.__name__}")
    return value
