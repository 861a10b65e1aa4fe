"""Partition and sort transforms, on values in the form of `values`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from spark_ice.metadata.types import BYTES, TIMESTAMPS, UNORDERED, Type
from spark_ice.metadata.values import per_second, show, unscaled_bytes

TIME_TRANSFORMS = frozenset({"year", "month", "day", "hour"})
_SOURCES = {
    "bucket": TIMESTAMPS | BYTES | {"int", "long", "decimal", "date", "time"},
    "truncate": {"int", "long", "decimal", "string", "binary"},
    "hour": TIMESTAMPS,
    **dict.fromkeys(("year", "month", "day"), TIMESTAMPS | {"date"}),
}


@dataclass(frozen=True)
class Transform:
    name: str
    width: int | None = None

    @classmethod
    def parse(cls, text: str) -> Transform:
        found = re.fullmatch(r"(bucket|truncate)\[(-?\d{1,12})\]", text.lower())
        return cls(found[1], int(found[2])) if found else cls(text.lower())

    def __str__(self) -> str:
        return self.name if self.width is None else f"{self.name}[{self.width}]"

    @property
    def known(self) -> bool:
        return self.width is not None or self.name in TIME_TRANSFORMS or self.name in ("identity", "void")

    def suits(self, source: Type) -> bool:
        if self.name == "void" or not self.known:
            return True
        if self.name == "identity":
            return source.name not in UNORDERED or source.name == "unknown"
        return source.name in _SOURCES[self.name] and (self.width is None or self.width > 0)

    def result(self, source: Type | None) -> Type | None:
        """The type of the partition value, where it can be known."""
        if not self.known or self.name == "void":
            return None
        if self.name in ("identity", "truncate"):
            return source if source and source.name not in UNORDERED else None
        return Type("date" if self.name == "day" else "int")

    def apply(self, source: Type, value: Any) -> Any:
        if value is None or self.name == "void":
            return None
        if self.name == "identity":
            return value
        if self.width is None:
            return _time_part(self.name, source, value)
        if self.name == "bucket":
            return _bucket_hash(source, value) % self.width
        if source.name == "string":
            return value.decode(errors="surrogateescape")[: self.width].encode(errors="surrogateescape")
        if source.name == "binary":
            return value[: self.width]
        return value - value % self.width

    def show(self, source: Type | None, value: Any) -> str:
        if type(value) is int and self.name == "year":
            return str(1970 + value)
        if type(value) is int and self.name == "month":
            return f"{1970 + value // 12}-{value % 12 + 1:02d}"
        if type(value) is int and self.name == "hour":
            return f"{show(Type('date'), value // 24)}-{value % 24:02d}"
        return show(self.result(source), value)


def _bucket_hash(source: Type, value: Any) -> int:
    import mmh3

    if source.name == "decimal":
        value = unscaled_bytes(value)
    elif isinstance(value, int):
        value = (value // 1000 if source.name.endswith("_ns") else value).to_bytes(8, "little", signed=True)
    return mmh3.hash(value) & 0x7FFFFFFF


def _time_part(name: str, source: Type, value: int) -> int:
    if name == "hour":
        return value // (3600 * per_second(source))
    days = value if source.name == "date" else value // (86400 * per_second(source))
    if name == "day":
        return days
    import numpy as np  # its calendar, unlike Python's, does not end at the years 1 and 9999

    return int(np.datetime64(days, "D").astype("datetime64[Y]" if name == "year" else "datetime64[M]").astype(np.int64))
