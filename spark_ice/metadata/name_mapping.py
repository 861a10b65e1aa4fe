"""The name mapping, which gives field ids to the columns of imported files."""

from __future__ import annotations

from typing import Any, NamedTuple

from spark_ice.metadata import limits
from spark_ice.metadata.document import parse_json
from spark_ice.metadata.faults import Damaged

PROPERTY = "schema.name-mapping.default"


class Mapped(NamedTuple):
    id: int | None
    children: dict[str, Any]  # of Mapped


def parse_name_mapping(text: str) -> dict[str, Mapped]:
    return _level(parse_json(text), 0)


def _level(nodes: Any, depth: int) -> dict[str, Mapped]:
    if depth > limits.NESTING + 1:
        raise Damaged(f"nesting beyond the limit of {limits.NESTING} levels")
    if not isinstance(nodes, list) or not all(isinstance(node, dict) for node in nodes):
        raise Damaged("JSON that is not a list of objects")
    level: dict[str, Mapped] = {}
    for node in nodes:
        names, field_id = node.get("names", []), node.get("field-id")
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise Damaged("names that are not a list of strings")
        if field_id is not None and type(field_id) is not int:
            raise Damaged("a field-id that is not an integer")
        mapped = Mapped(field_id, _level(node.get("fields") or [], depth + 1))
        for name in names:
            if level.setdefault(name, mapped).id != field_id:
                raise Damaged(f"the name {name!r} for both id {level[name].id} and id {field_id}")
    return level
