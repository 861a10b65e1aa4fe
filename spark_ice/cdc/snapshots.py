"""Turns a full snapshot of the source into the events by which it differs from what came before."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from spark_ice.cdc import history
from spark_ice.cdc.layout import DELETE, END_AT, NONE_UNSET, SNAPSHOT, TRUNCATE, UPSERT, Layout, listed, same_values
from spark_ice.cdc.memory import Memory
from spark_ice.cdc.target import ReadyTarget
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.rowsql import type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import DataError, DuplicateKey
from spark_ice.names import literal, quote


@dataclass(frozen=True)
class Difference:
    """`version` is a SQL literal."""

    engine: Engine
    version: str
    allow_empty: bool

    def __call__(self, rows: DataFrame, target: ReadyTarget, memory: Memory) -> DataFrame | str:
        engine, layout = self.engine, target.layout
        version = f"CAST({self.version} AS {type_sql(layout.sequence_type)})"
        views = {"rows": rows, "target": read_snapshot(engine, target.loaded, target.loaded.state.head())}
        seen, later = 0, 0
        if (remembered := memory.events()) is not None:
            views["memory"] = remembered
            counts = f"count_if(seq = {version}), count_if(seq > {version})"
            seen, later = engine.rows(f"SELECT {counts} FROM {view('memory')} WHERE kind = {SNAPSHOT}", views)[0]
        if seen or (later and not layout.history):
            return "This version was applied before." if seen else "A later version was applied before."
        if not self.allow_empty and not engine.rows(f"SELECT 1 FROM {view('rows')} LIMIT 1", views):
            raise DataError(
                f"The snapshot is empty, and would delete every row of {layout.table}. Nothing was applied."
                " Pass allow_empty=True if the source really has no rows."
            )
        given = replace(layout, values=[c for c in layout.values if c.name in target.given])
        return engine.sql(_events(layout, given, version, is_late=bool(later)), views)


def _events(layout: Layout, given: Layout, version: str, *, is_late: bool) -> str:
    following = f"(SELECT min(seq) FROM {view('memory')} WHERE kind = {SNAPSHOT} AND seq > {version})"
    before = _as_of(layout, version, following) if is_late else _current(layout)
    keys = [f"IF(n.kind IS NULL, o.{key}, n.{key}) AS {key}" for key in layout.keys]
    sides = [f"{side}.{c} AS {side}{c}" for c in layout.values for side in "no"]
    differing = f"""
        SELECT {listed([*keys, *sides])}, n.kind IS NOT NULL AS is_there, n.unset,
            o.alive <=> true AS was_there, o.covered
        FROM ({_unique(layout)}) n FULL JOIN ({before}) o ON {layout.same_key("n", "o")}
        WHERE IF(n.kind IS NULL, o.alive, NOT (o.alive <=> true AND {same_values(given.values, "n", "o")}))"""

    def event(side: str, there: str, sequence: str, unset: str) -> str:
        values = listed([layout.key, *(f"{side}{c} AS {c}" for c in layout.values)])
        rest = f"{sequence} AS seq, {unset} AS unset, CAST(NULL AS STRING) AS move"
        return f"SELECT {values}, IF({there}, {UPSERT}, {DELETE}) AS kind, {rest} FROM differing"

    nowhere = listed(f"{key.null} AS {key}" for key in layout.keys)
    parts = [
        event("n", "is_there", version, f"coalesce(unset, {NONE_UNSET})"),
        f"SELECT {layout.keyed('k', SNAPSHOT, version)} FROM (SELECT {nowhere}) k",
    ]
    if is_late:  # the following snapshot had no event for a row that it found unchanged, and now needs one
        parts.append(f"{event('o', 'was_there', following, NONE_UNSET)} WHERE NOT covered <=> true")
    return f"WITH differing AS ({differing}) {' UNION ALL '.join(parts)}"


def _unique(layout: Layout) -> str:
    key = listed(f"{literal(key.name)}, {key}" for key in layout.keys)
    reason = literal(f". Nothing was applied to {layout.table}.")
    repeated = raise_sql(
        DuplicateKey, "'Several rows of the snapshot have the key '", f"to_json(named_struct({key}))", reason
    )
    counted = f"SELECT *, count(*) OVER (PARTITION BY {layout.key}) AS copies FROM {view('rows')}"
    return f"SELECT * FROM ({counted}) WHERE IF(copies > 1, {repeated}, true)"


def _current(layout: Layout) -> str:
    alive = f"{quote('target', END_AT)} IS NULL" if layout.history else "true"
    if layout.deleted_flag:
        alive = f"NOT {quote('target', layout.deleted_flag)} <=> true"
    return f"{layout.stored(view('target'), 'true AS alive', 'false AS covered')} WHERE {alive}"


def _as_of(layout: Layout, version: str, following: str) -> str:
    """Each key's state at the version, and whether an event has it `covered` by the following snapshot."""
    keys = f"(SELECT DISTINCT {layout.key} FROM ({layout.stored(view('target'))}))"
    stored = history.stored_versions(layout, view("target"), keys)
    truncates = f"(SELECT * FROM {view('memory')} WHERE kind = {TRUNCATE})"
    events = history.timeline(replace(layout, check_ties=False), None, view("memory"), truncates, stored, keys)
    place = f"IF(seq <= {version}, struct(seq, kind), NULL)"
    values = [layout.key, *(f"max_by({c}, {place}) AS {c}" for c in layout.values)]
    return f"""
        SELECT {listed(values)}, max_by(kind, {place}) <=> {UPSERT} AS alive, bool_or(is_between) AS covered
        FROM (SELECT *, seq > {version} AND seq <= {following} AS is_between FROM ({events})) GROUP BY {layout.key}"""
