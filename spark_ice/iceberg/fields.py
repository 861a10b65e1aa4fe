"""Rules about the column types of Iceberg's spec, on their JSON form."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Field = Mapping[str, Any]

_DECIMAL = re.compile(r"decimal\((\d+), *(\d+)\)")


def widens(old: Any, new: Any) -> bool:
    """Whether a primitive column of the old type may take the new one without a rewrite. Equal types count."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    if (narrow := _DECIMAL.fullmatch(old)) and (wide := _DECIMAL.fullmatch(new)):
        return narrow[2] == wide[2] and int(narrow[1]) <= int(wide[1])
    return old == new or (old, new) in (("int", "long"), ("float", "double"))


def members(kind: Any) -> list[Field]:
    """The fields of a struct, the element of a list, or the key and value of a map, all in the shape of fields."""
    if isinstance(kind, str):
        return []
    if kind["type"] == "struct":
        return list(kind["fields"])
    parts = ("element",) if kind["type"] == "list" else ("key", "value")
    return [
        {"id": kind[f"{part}-id"], "name": part, "type": kind[part], "required": kind.get(f"{part}-required", True)}
        for part in parts
    ]


def walk(fields: Sequence[Field], parent: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Field]]:
    """Every field at every depth, with its path."""
    for field in fields:
        path = (*parent, field["name"])
        yield path, field
        yield from walk(members(field["type"]), path)


def shape(field: Field) -> str:
    """A primitive's type, or `struct`, `list` or `map`."""
    kind = field["type"]
    return kind if isinstance(kind, str) else str(kind["type"])


def can_become(old: Field, new: Field) -> bool:
    return shape(old) == shape(new) or widens(shape(old), shape(new))


def breaks_files(written: Sequence[Field], current: Sequence[Field]) -> str | None:
    """The first column for which files written under one schema may not fit another."""
    before = {field["id"]: field for _, field in walk(written)}
    for path, field in walk(current):
        old = before.get(field["id"])
        if old is None:
            if len(path) == 1 and field["required"] and "initial-default" not in field:
                return path[0]
        elif not can_become(old, field) or (field["required"] and not old["required"]):
            return ".".join(path)
    return None
