"""Turns the logged shapes into statements, with what each would save and weigh."""

from __future__ import annotations

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from spark_ice.common.durations import Age, parse_duration
from spark_ice.common.options import public
from spark_ice.common.results import Result
from spark_ice.derived.definition import Definition
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import TableState, instant, millis, now_ms
from spark_ice.lake import Lake
from spark_ice.monitoring.recording import record_table
from spark_ice.monitoring.survey import with_spark
from spark_ice.names import TableName, split
from spark_ice.records import keys
from spark_ice.records.model import digest
from spark_ice.reflections import definition
from spark_ice.reflections.on_views.layout import ARGUMENT
from spark_ice.suggesting.log import LOG_TABLE, QueryRecord, Seen
from spark_ice.suggesting.shapes import Shape

_BYTES_A_VALUE, _ANSWER_SECONDS = 6, 0.15
_SMALL_ROWS, _LARGEST_SHARE = 200_000, 0.1


@dataclass(frozen=True)
class Proposal(Result):
    """`saved` is how much sooner the logged `queries` would have ended, in all. `rows` and `bytes` are estimates."""

    statements: tuple[str, ...]
    queries: int
    saved: dt.timedelta
    rows: int
    bytes: int


@dataclass(frozen=True)
class Suggestions(Result):
    """The best proposal is first. `unused` has a statement that drops each reflection which the server has not used."""

    since: dt.datetime | None
    proposals: tuple[Proposal, ...]
    unused: tuple[str, ...]


@public
def suggest(lake: Lake, *, most: int = 10, unused_for: Age = "30d") -> Suggestions:
    """Reflections for the queries in the server's log. It scans their tables to size them, and commits nothing."""
    engine, age = lake.engine.plain(), millis(parse_duration(unused_for))
    table = record_table(engine, LOG_TABLE).find()
    if (record := QueryRecord.find(table.state.properties, keys.QUERIES) if table else None) is None:
        return Suggestions(None, (), ())
    by_source = defaultdict(list)
    for seen in sorted(record.shapes, key=lambda one: -one.seconds)[: 5 * most]:
        with suppress(SparkIceError):  # a table or a column may be gone
            if not lake.explain(_query(seen.shape)).reflection:
                by_source[seen.shape.source].append(seen)
    proposals = [proposal for shapes in by_source.values() for proposal in _proposals(engine, shapes)]
    used = {name for name, use in record.uses.items() if now_ms() - use.last_ms <= age}
    unused = (
        f"ALTER {kind} {source} DROP REFLECTION {name}"
        for kind, source, name in _reflections(engine)
        if f"{source} {name}" not in used
    )
    return Suggestions(
        instant(record.since_ms), tuple(sorted(proposals, key=lambda one: -one.saved)[:most]), tuple(unused)
    )


def _proposals(engine: Engine, shapes: Sequence[Seen]) -> Iterator[Proposal]:
    """Shapes share a reflection for as long as that stays small."""
    groups: list[tuple[Seen, int, int]] = []
    for seen in shapes:
        for at, (group, rows, _) in enumerate(groups):
            both = Seen(_merged(group.shape, seen.shape), group.queries + seen.queries, group.seconds + seen.seconds, 0)
            merged, whole = _sizes(engine, both.shape)
            if merged <= max(2 * rows, min(_SMALL_ROWS, whole * _LARGEST_SHARE)):
                groups[at] = (both, merged, whole)
                break
        else:
            groups.append((seen, *_sizes(engine, seen.shape)))
    for seen, rows, whole in groups:
        if whole and rows <= whole * _LARGEST_SHARE:
            saved = max(0.0, seen.seconds * (1 - rows / whole) - seen.queries * _ANSWER_SECONDS)
            values = rows * (len(seen.shape.dimensions) + 2 * len(seen.shape.measures) + 1)
            yield Proposal(
                _statements(seen.shape),
                seen.queries,
                dt.timedelta(seconds=round(saved, 1)),
                rows,
                values * _BYTES_A_VALUE,
            )


def _merged(first: Shape, second: Shape) -> Shape:
    lists = ("columns", "dimensions", "measures")
    return replace(first, **{name: tuple(sorted({*getattr(first, name), *getattr(second, name)})) for name in lists})  # type: ignore[arg-type]


def _sizes(engine: Engine, shape: Shape) -> tuple[int, int]:
    """The groups, and the rows that they are made from."""
    groups = f"approx_count_distinct(struct({', '.join(_groups(shape))}))" if shape.dimensions else "1L"
    rows, whole = engine.rows(f"SELECT {groups}, count(*) FROM {_rows(shape)}")[0]
    return rows, whole


def _statements(shape: Shape) -> tuple[str, ...]:
    name, exact = f"by_{digest(str(shape))[:6]}", set(shape.dimensions)
    dimensions = [one for one in shape.dimensions if one.removesuffix(" BY DAY") not in exact - {one}]
    measures = (f"{measure} AS {name}_{at}" for at, measure in enumerate(shape.measures))
    clauses = f"DIMENSIONS ({', '.join(dimensions)})" + (f" MEASURES ({', '.join(measures)})" if shape.measures else "")
    if not shape.columns:
        return (f"ALTER TABLE {shape.source} CREATE AGGREGATE REFLECTION {name} USING {clauses}",)
    catalog, *namespace, first = split(re.split(r" t0 (?:LEFT )?JOIN ", shape.source)[0])
    view = TableName(catalog, tuple(namespace), f"{first}_joined_{name[3:]}")
    return (
        f"CREATE VIEW {view} AS {_rows(shape)[1:-1]}",
        f"ALTER VIEW {view} CREATE AGGREGATE REFLECTION {name} USING {clauses}",
    )


def _query(shape: Shape) -> str:
    grouped = f" GROUP BY {', '.join(_groups(shape))}" if shape.dimensions else ""
    return f"SELECT {', '.join(('count(*)', *shape.measures))} FROM {_rows(shape)}{grouped}"


def _rows(shape: Shape) -> str:
    return f"(SELECT {', '.join(shape.columns)} FROM {shape.source})" if shape.columns else shape.source


def _groups(shape: Shape) -> list[str]:
    return [f"to_date({one.removesuffix(' BY DAY')})" if one.endswith(" BY DAY") else one for one in shape.dimensions]


def _reflections(engine: Engine) -> Iterator[tuple[str, TableName, str]]:
    for table, state in with_spark(engine).items():
        if isinstance(state, TableState):
            with suppress(SparkIceError):
                yield from (
                    ("TABLE", table, definition.name_of(*one)) for one in definition.stored(state.properties).items()
                )
                stored = Definition.of(state)
                if own := definition.readable(stored.arguments.get(ARGUMENT) if stored else None):
                    yield "VIEW", own.view_in(table.catalog), own.name
