"""Plans the schema that makes a derived table's columns match the wanted ones, keeping every column that it can."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spark_ice.iceberg.fields import Field, can_become, members, shape, walk


def as_spark_writes(kind: Any) -> Any:
    """Spark sees a UUID as a string and a fixed as binary, so that is what a copy holds."""
    return "string" if kind == "uuid" else "binary" if str(kind).startswith("fixed") else kind


@dataclass
class Mirror:
    """`ids` maps wanted field ids to the target's, which lets a rename be followed. Without it, names are matched."""

    last_id: int
    known: Mapping[int, int] | None
    ids: dict[int, int] = field(default_factory=dict)

    def fields(self, wanted: Sequence[Field], present: Sequence[Field]) -> list[dict[str, Any]]:
        return [self._field(column, present) for column in wanted]

    def _field(self, wanted: Field, present: Sequence[Field]) -> dict[str, Any]:
        wanted = {**wanted, "type": as_spark_writes(wanted["type"])}
        key, value = ("name", wanted["name"]) if self.known is None else ("id", self.known.get(wanted["id"]))
        old = next((column for column in present if column[key] == value and can_become(column, wanted)), None)
        if old is None:
            self.last_id += 1
        own = self.ids[wanted["id"]] = old["id"] if old else self.last_id
        inner = self.fields(members(wanted["type"]), members(old["type"]) if old else [])
        kind: Any = wanted["type"]
        if shape(wanted) == "struct":
            kind = {"type": "struct", "fields": inner}
        elif inner:
            kind = {"type": shape(wanted)}
            for part in inner:
                kind |= {f"{part['name']}-id": part["id"], part["name"]: part["type"]}
            kind[f"{inner[-1]['name']}-required"] = False
        doc = wanted.get("doc") or (old or {}).get("doc")
        return {"id": own, "name": wanted["name"], "required": False, "type": kind, **({"doc": doc} if doc else {})}


def differences(old: Sequence[Field], new: Sequence[Field]) -> list[str]:
    before, after = ({f["id"]: (".".join(path), f) for path, f in walk(fields)} for fields in (old, new))
    words = [f"dropped {path}" for key, (path, _) in before.items() if key not in after]
    for key, (path, column) in after.items():
        if key not in before:
            words.append(f"added {path}")
            continue
        if before[key][1]["name"] != column["name"]:
            words.append(f"renamed {before[key][0]} to {path}")
        if shape(before[key][1]) != shape(column):
            words.append(f"widened {path} to {shape(column)}")
    return words
