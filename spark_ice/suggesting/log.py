"""The stored log of query shapes. It is bounded: the shapes that were seen longest ago go first."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from spark_ice.records.model import Record
from spark_ice.suggesting.shapes import Shape

LOG_TABLE = "served_queries"
_SHAPES, _USES, _LONGEST = 200, 1000, 2000


@dataclass(frozen=True)
class Seen:
    """`seconds` is the time of all these queries together."""

    shape: Shape
    queries: int
    seconds: float
    last_ms: int


@dataclass(frozen=True)
class Use:
    queries: int
    last_ms: int


@dataclass(frozen=True)
class QueryRecord(Record):
    """`uses` go by a reflection's source and its name, with a space between."""

    since_ms: int
    shapes: tuple[Seen, ...] = ()
    uses: Mapping[str, Use] = field(default_factory=dict)

    def after(self, earlier: QueryRecord) -> QueryRecord:
        shapes, uses = {one.shape: one for one in earlier.shapes}, dict(earlier.uses)
        for new in (one for one in self.shapes if len(str(one.shape)) <= _LONGEST):
            old = shapes.get(new.shape, Seen(new.shape, 0, 0, 0))
            totals = (old.queries + new.queries, round(old.seconds + new.seconds, 3), max(old.last_ms, new.last_ms))
            shapes[new.shape] = Seen(new.shape, *totals)
        for name, use in self.uses.items():
            before = uses.get(name, Use(0, 0))
            uses[name] = Use(before.queries + use.queries, max(before.last_ms, use.last_ms))
        return QueryRecord(
            min(self.since_ms, earlier.since_ms),
            tuple(sorted(shapes.values(), key=lambda one: -one.last_ms)[:_SHAPES]),
            dict(sorted(uses.items(), key=lambda pair: -pair[1].last_ms)[:_USES]),
        )
