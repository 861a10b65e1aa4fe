"""Carries unchanged values across a change of key.

The change is a *departure* (a delete) and an *arrival* (an insert) that share a `move`. Kafka keeps each key's events
in order, but the two keys may lie in different partitions, so either half can come first, batches apart. A departure
is therefore remembered with the row's last values, and an arrival is sent again once more of them are known.
"""

from __future__ import annotations

from contextlib import ExitStack

from pyspark.sql import DataFrame

from spark_ice.cdc import history, latest
from spark_ice.cdc.layout import DELETE, UPSERT, Layout, listed
from spark_ice.engine.session import Engine, view

_MOST_ROUNDS = 32  # each doubles the length of the chain that is followed


def resolve(
    engine: Engine, layout: Layout, events: DataFrame, memory: DataFrame | None, target: DataFrame, cleanup: ExitStack
) -> DataFrame:
    """The events, with values in their departures and arrivals, and with the earlier arrivals that gained some."""
    views = {"events": events, "memory": events.limit(0) if memory is None else memory, "target": target}

    def keep(query: str) -> DataFrame:
        return cleanup.enter_context(engine.materialize(engine.sql(query, views)))

    views["arrivals"] = keep(_arrivals(layout))
    views["own"] = keep(_own_values(layout))
    views["departures"] = keep(_departures(layout))
    # A row may have moved again before anything set the column, so values pass along a chain of moves.
    departures, waits = view("departures"), "d.parent = p.move AND size(d.unset) > 0"
    for _ in range(_MOST_ROUNDS):
        if not engine.rows(f"SELECT 1 FROM {departures} d LEFT SEMI JOIN {departures} p ON {waits} LIMIT 1", views):
            break
        views["departures"] = keep(
            f"SELECT {_filled(layout)}, p.parent FROM {departures} d LEFT JOIN {departures} p ON {waits}"
        )
    return keep(f"""
        SELECT * FROM {view("events")} WHERE move IS NULL
        UNION ALL SELECT {_filled(layout)} FROM {view("own")} d LEFT JOIN {departures} p ON d.move = p.move
        UNION ALL SELECT {_filled(layout)} FROM {view("arrivals")} d LEFT JOIN {departures} p ON d.move = p.move
        WHERE d.fresh OR size(array_except(d.unset, p.unset)) > 0""")


def _arrivals(layout: Layout) -> str:
    """The batch's and the remembered ones, each in the fullest form that it has had."""
    known = " UNION ALL ".join(
        f"SELECT *, {fresh} AS is_new FROM {view(name)} WHERE move IS NOT NULL AND kind = {UPSERT}"
        for name, fresh in (("events", "true"), ("memory", "false"))
    )
    copies = f"PARTITION BY move, {layout.key}, seq"
    ranked = f"row_number() OVER ({copies} ORDER BY size(unset)) AS copy, max(is_new) OVER ({copies}) AS fresh"
    return f"SELECT * FROM (SELECT *, {ranked} FROM ({known})) WHERE copy = 1"


def _with_parent(layout: Layout, departures: str) -> str:
    """Adds `parent`, the move by which the row came to the key that it now leaves, and `since`, that move's place."""
    arrivals = f"SELECT {layout.key}, move, min(seq) AS seq FROM {view('arrivals')} GROUP BY {layout.key}, move"
    return f"""
        SELECT * FROM (
            SELECT d.*, a.move AS parent, a.seq AS since,
                row_number() OVER (PARTITION BY d.move, d.seq ORDER BY size(d.unset), a.seq DESC) AS choice
            FROM ({departures}) d LEFT JOIN ({arrivals}) a
            ON {layout.same_key("d", "a")} AND a.seq < d.seq AND a.move <> d.move
        ) WHERE choice = 1"""


def _own_values(layout: Layout) -> str:
    """The batch's departures, each with what was written under its key since the row came there."""
    leaving = f"SELECT * FROM {view('events')} WHERE move IS NOT NULL AND kind = {DELETE}"
    written = f"SELECT * FROM {view('events')} WHERE kind = {UPSERT}"
    written += f" UNION ALL SELECT * FROM {view('memory')} WHERE kind = {UPSERT}"
    if layout.history:  # a version does not say when each column was set, but the remembered events do
        versions = history.stored_versions(layout, view("target"), f"({leaving})")
        nulls = listed(f"IF({c} IS NULL, {c.id}, NULL)" for c in layout.values)
        unset = f"array_compact(CAST(array({nulls}) AS array<int>))"
        written += f" UNION ALL SELECT {listed(layout.columns)}, {UPSERT}, seq, {unset}, NULL FROM ({versions})"
    rows = latest.stamped_events(layout, written)
    if not layout.history:
        rows += f" UNION ALL {latest.stamped_rows(layout, view('target'), f'({leaving})')}"
    stamps = listed([*map(str, layout.columns), "stored", *(f"{latest.stamp(c)} AS s{c}" for c in layout.values)])
    values, unknown = [], []
    for c in layout.values:
        within = f"w.s{c} < d.seq AND (d.since IS NULL OR w.s{c} >= d.since)"
        counts = f"IF(w.s{c} IS NULL, w.stored AND w.{c} IS NOT NULL AND d.since IS NULL, {within})"
        values.append(f"max_by(w.{c}, IF({counts}, struct(w.s{c}), NULL)) AS {c}")
        unknown.append(f"IF(bool_or({counts}), NULL, {c.id})")
    keys = [f"d.{key}" for key in layout.keys]
    return f"""
        SELECT {listed([*keys, *values])}, {DELETE} AS kind, d.seq,
            array_compact(CAST(array({listed(unknown)}) AS array<int>)) AS unset, d.move
        FROM ({_with_parent(layout, leaving)}) d
        LEFT JOIN (SELECT {stamps} FROM ({rows}) WHERE kind = {UPSERT}) w ON {layout.same_key("d", "w")}
        GROUP BY {listed(keys)}, d.seq, d.move"""


def _departures(layout: Layout) -> str:
    """One row a move. Of a departure that came twice, the first time found the row."""
    earlier = f"SELECT * FROM {view('memory')} WHERE move IS NOT NULL AND kind = {DELETE}"
    known = _with_parent(layout, f"SELECT * FROM {view('own')} UNION ALL {earlier}")
    ranked = f"SELECT *, row_number() OVER (PARTITION BY move ORDER BY seq) AS copy FROM ({known})"
    return f"SELECT {listed(layout.columns)}, kind, seq, unset, move, parent FROM ({ranked}) WHERE copy = 1"


def _filled(layout: Layout) -> str:
    """The event `d`, with what it leaves unset taken from `p`."""
    values = (f"IF(array_contains(d.unset, {c.id}), p.{c}, d.{c}) AS {c}" for c in layout.values)
    unset = "IF(p.move IS NULL, d.unset, array_intersect(d.unset, p.unset)) AS unset"
    return listed([*(f"d.{key}" for key in layout.keys), *values, "d.kind", "d.seq", unset, "d.move"])
