"""Plans for a table that holds every version of a row (SCD type 2).

A late event can split a version or join two, so a key's versions are worked out anew from all its remembered events.
Where those have been forgotten, the stored versions stand in for them.
"""

from __future__ import annotations

from spark_ice.cdc.layout import (
    DELETE,
    END_AT,
    NONE_UNSET,
    SEQUENCE,
    START_AT,
    TRUNCATE,
    UPSERT,
    Layout,
    Merge,
    every,
    listed,
    same_values,
    write_clauses,
)
from spark_ice.engine.rowsql import comparable
from spark_ice.names import quote


def versions(layout: Layout, events: str, memory: str | None, truncates: str | None, target: str, keys: str) -> Merge:
    """Only the versions that differ from the stored ones reach the MERGE."""
    stored = stored_versions(layout, target, keys)
    wanted = _versions(layout, timeline(layout, events, memory, truncates, stored, keys))
    unchanged = f"n.until <=> o.until AND n.seq <=> o.seq AND {same_values(layout.values, 'n', 'o')}"
    columns = [*(f"IF(n.since IS NULL, o.{c}, n.{c}) AS {c}" for c in layout.keys), *(f"n.{c}" for c in layout.values)]
    source = f"""
        SELECT {listed(columns)}, coalesce(n.since, o.since) AS since, n.until, n.seq, n.since IS NULL AS gone
        FROM ({wanted}) n FULL JOIN ({stored}) o ON {layout.same_key("n", "o")} AND n.since = o.since
        WHERE NOT ({unchanged})"""
    writes = write_clauses(layout, {START_AT: "source.since", END_AT: "source.until", SEQUENCE: "source.seq"})
    on = f"{layout.matches_source()} AND {quote('target', START_AT)} = source.since"
    return Merge(source, on, f"WHEN MATCHED AND source.gone THEN DELETE {writes}")


def stored_versions(layout: Layout, target: str, keys: str) -> str:
    """The target's rows for `keys`. `seq` is that of the last event within the version."""
    since, until, last = (quote("target", name) for name in (START_AT, END_AT, SEQUENCE))
    rows = layout.stored(target, f"{since} AS since", f"{until} AS until", f"coalesce({last}, {since}) AS seq")
    return f"SELECT t.* FROM ({rows}) t LEFT SEMI JOIN {keys} k ON {layout.same_key('t', 'k')}"


def truncated_keys(layout: Layout, target: str, truncates: str) -> str:
    """The keys with a version that one of the truncates could cut short."""
    rows = layout.stored(target, f"{quote('target', END_AT)} AS until")
    return f"SELECT {layout.key} FROM ({rows}) WHERE until IS NULL OR until > (SELECT min(seq) FROM {truncates})"


def timeline(
    layout: Layout, events: str | None, memory: str | None, truncates: str | None, stored: str, keys: str
) -> str:
    """Each key's distinct events, with the columns that they leave unset filled in from earlier ones.

    A column that no event has set so far keeps the stored version's value, which a backfill or a default put there.
    """
    columns, changes = listed(layout.columns), f"kind IN ({UPSERT}, {DELETE})"
    known = [f"SELECT *, true AS fresh FROM {events} WHERE {changes}"] if events else []
    if memory:
        semi = f"LEFT SEMI JOIN {keys} k ON {layout.same_key('m', 'k')}"
        known.append(_still_shown(layout, f"SELECT m.* FROM {memory} m {semi} WHERE {changes}", stored))
    parts = [_stand_ins(layout, stored)]
    if known:
        checked = layout.untied(" UNION ALL ".join(known))
        parts.append(f"SELECT {columns}, kind, seq, unset, true, false FROM ({checked}) WHERE place > 0")
    if truncates:
        ends = f"SELECT {layout.keyed('k', TRUNCATE, 't.seq')} FROM {keys} k CROSS JOIN {truncates} t"
        parts.append(f"SELECT {columns}, kind, seq, unset, true, false FROM ({ends})")
    # Of events that tie, the digest picks the same one in every batch.
    digest = f"xxhash64({listed(['0', *(comparable(str(c), c.type) for c in layout.values)])})"
    copies = f"row_number() OVER (PARTITION BY {layout.key}, seq, kind ORDER BY real DESC, size(unset), {digest})"
    within, alike = _so_far(f"{layout.key}, life"), f"OVER (PARTITION BY {layout.key}, seq, kind)"
    marks, counts, filled = [f"{copies} AS copy"], [f"count_if(kind <> {UPSERT}) {_so_far(layout.key)} AS life"], []
    for c in layout.values:
        value, sets = f"named_struct('v', {c})", f"kind = {UPSERT} AND NOT array_contains(unset, {c.id})"
        shows = f"NOT real AND kind = {UPSERT}" if c in layout.tracked else "closes"
        marks.append(f"first(IF({shows}, {value}, NULL), true) {alike} AS was{c}")
        counts.append(f"count_if({sets}) {_so_far(layout.key)} AS set{c}")
        stored_value = f"IF(set{c} = 0, last(was{c}, true) {within}, NULL)"
        filled.append(f"coalesce(last(IF({sets}, {value}, NULL), true) {within}, {stored_value}).v AS {c}")
    distinct = f"SELECT * FROM (SELECT *, {listed(marks)} FROM ({' UNION ALL '.join(parts)})) WHERE copy = 1"
    lives = f"SELECT *, {listed(counts)} FROM ({distinct})"
    return f"SELECT {listed([layout.key, *filled])}, kind, seq FROM ({lives})"


def _still_shown(layout: Layout, remembered: str, stored: str) -> str:
    """The remembered events, less the upserts of each key whose versions something else has deleted or changed.

    That shows as an upsert which lies in no version, or which is a version's last event and has other values than it.
    The versions that are there then stand in for all of the key's upserts.
    """
    columns, key, moment = listed(layout.columns), layout.key, f"OVER (PARTITION BY {layout.key}, seq)"
    version = f"struct({listed(['seq', *map(str, layout.values)])})"
    points = f"""
        SELECT {columns}, kind, seq, unset, move, NULL AS version FROM ({remembered}) UNION ALL
        SELECT {columns}, {TRUNCATE}, since, {NONE_UNSET}, NULL, {version} FROM ({stored})"""
    placed = f"SELECT *, last(version, true) {_so_far(key)} AS shown FROM ({points})"
    same = [
        f"(array_contains(unset, {c.id}) OR {comparable(str(c), c.type)} <=> {comparable(f'shown.{c}', c.type)})"
        for c in layout.values
    ]
    fits = f"kind = {UPSERT} AND (seq < shown.seq OR seq = shown.seq AND {every(same)})"
    # Of the events at one sequence, only one need show, and none if a delete is among them.
    judged = f"SELECT *, count_if(kind = {DELETE} OR {fits}) {moment} = 0 AS is_gone FROM ({placed})"
    marked = f"SELECT *, count_if(kind = {UPSERT} AND is_gone) OVER (PARTITION BY {key}) AS gone FROM ({judged})"
    kept = f"kind = {DELETE} OR kind = {UPSERT} AND gone = 0"
    return f"SELECT {columns}, kind, seq, unset, move, false AS fresh FROM ({marked}) WHERE {kept}"


def _stand_ins(layout: Layout, stored: str) -> str:
    following = f"lead(since) OVER (PARTITION BY {layout.key} ORDER BY since)"
    marks = (UPSERT, "since"), (UPSERT, "latest"), (TRUNCATE, "IF(until <=> following, NULL, until)")
    points = listed(f"named_struct('kind', {kind}, 'seq', {seq})" for kind, seq in marks)
    columns = listed(layout.columns)
    return f"""
        SELECT {columns}, kind, seq, {NONE_UNSET} AS unset, false AS real, kind = {UPSERT} AND seq = latest AS closes
        FROM (
            SELECT {columns}, latest, inline(filter(array({points}), p -> p.seq IS NOT NULL))
            FROM (SELECT {columns}, since, until, seq AS latest, {following} AS following FROM ({stored})))"""


def _versions(layout: Layout, events: str) -> str:
    """A version runs from a change in a tracked column to the next, and shows its last event's other columns."""
    order = f"OVER (PARTITION BY {layout.key} ORDER BY seq, kind)"
    tracked = [f"{value} <=> lag({value}) {order}" for value in (comparable(str(c), c.type) for c in layout.tracked)]
    continues = every([f"kind = {UPSERT}", f"lag(kind) {order} <=> {UPSERT}", *tracked])
    marked = f"SELECT *, NOT {continues} AS begins FROM ({events})"
    spans = f"""
        SELECT *, max(IF(begins, seq, NULL)) {_so_far(layout.key)} AS since, lead(seq) {order} AS until,
            lead(begins, 1, true) {order} AS ends
        FROM ({marked})"""
    return f"SELECT * FROM ({spans}) WHERE kind = {UPSERT} AND ends AND NOT since <=> until"


def _so_far(partition: str) -> str:
    return f"OVER (PARTITION BY {partition} ORDER BY seq, kind ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"
