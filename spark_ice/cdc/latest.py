"""Plans for a table that holds each key's latest state (SCD type 1).

Each takes the names of three relations: the batch's `events`, the `memory` of earlier ones, and the `target`. The
state is a maximum by sequence, which is why the order and repetition of events can't matter.
"""

from __future__ import annotations

from spark_ice.cdc.layout import (
    COLUMN_SEQUENCES,
    DELETE,
    DELETED_AT,
    SEQUENCE,
    TRUNCATE,
    UPSERT,
    Column,
    Layout,
    Merge,
    digest,
    every,
    listed,
    write_clauses,
)
from spark_ice.engine.rowsql import comparable, type_sql
from spark_ice.names import quote


def whole_rows(layout: Layout, events: str, memory: str | None, truncates: str | None, *, null_keys: bool) -> Merge:
    """For events that carry whole rows and delete for good. The MERGE compares sequences, so it is the only scan."""
    known = f"SELECT *, true AS fresh FROM {events} WHERE kind IN ({UPSERT}, {DELETE})"
    if memory:
        known += f" UNION ALL SELECT {layout.keyed('m', DELETE, 'seq')}, false FROM {memory} m WHERE kind = {DELETE}"
    kept = f" AND seq >= (SELECT max(seq) FROM {truncates})" if truncates else ""
    source = f"SELECT {listed(layout.columns)}, kind, seq FROM ({layout.untied(known)}) WHERE place = 1 AND fresh{kept}"
    stored = layout.row_sequence
    newer = f"({stored} IS NULL OR source.seq > {stored})"
    removes = f"source.kind = {DELETE} AND ({newer} OR source.seq = {stored})"
    if layout.check_ties:
        same = [f"{comparable(c.of('target'), c.type)} <=> {comparable(f'source.{c}', c.type)}" for c in layout.values]
        differs = f"NOT {every([f'source.kind = {UPSERT}', *same])}"
        removes = f"IF(source.seq = {stored} AND {differs}, {layout.tie('source.seq', 'source')}, {removes})"
    writes = write_clauses(layout, {SEQUENCE: "source.seq"}, newer, f"source.kind = {UPSERT}")
    return Merge(source, layout.matches_source(null_keys=null_keys), f"WHEN MATCHED AND {removes} THEN DELETE {writes}")


def by_column(layout: Layout, events: str, memory: str | None, truncates: str | None, target: str, keys: str) -> Merge:
    """For partial updates, soft deletes and late truncates: each of `keys` is worked out anew, column by column."""
    ends = (
        [f"SELECT {layout.keyed('k', TRUNCATE, 't.seq')} FROM {keys} k CROSS JOIN {truncates} t"] if truncates else []
    )
    if memory:
        ends.append(
            f"SELECT {layout.keyed('m', DELETE, 'm.seq')} FROM {memory} m"
            f" LEFT SEMI JOIN {keys} k ON {layout.same_key('m', 'k')} WHERE kind = {DELETE}"
        )
    known = " UNION ALL ".join([f"SELECT * FROM {events} WHERE kind IN ({UPSERT}, {DELETE})", *ends])
    rows = f"{stamped_events(layout, known)} UNION ALL {stamped_rows(layout, target, keys)}"
    bookkeeping = {SEQUENCE: "source.seq"}
    if layout.per_column:
        bookkeeping[COLUMN_SEQUENCES] = "source.older"
    if layout.deleted_flag:
        bookkeeping |= {layout.deleted_flag: "source.gone", DELETED_AT: "IF(source.gone, source.ended, NULL)"}
        clauses = write_clauses(layout, bookkeeping, insert_if="source.written")
    else:
        clauses = "WHEN MATCHED AND source.gone THEN DELETE " + write_clauses(
            layout, bookkeeping, insert_if="NOT source.gone"
        )
    return Merge(_fold(layout, rows), layout.matches_source(), clauses)


def stamped_events(layout: Layout, events: str) -> str:
    """Events with `older`: the columns whose sequence is not the row's. One that was never set has none."""
    older = f"map_from_entries(transform(unset, id -> named_struct('id', id, 'sequence', {layout.no_sequence})))"
    return f"SELECT {listed(layout.columns)}, kind, seq, {older} AS older, false AS stored FROM ({events})"


def stamped_rows(layout: Layout, target: str, keys: str) -> str:
    """The target's rows for `keys`, as the events that would have made them."""
    older = f"CAST(NULL AS map<int, {type_sql(layout.sequence_type)}>)"
    if layout.per_column:
        older = f"map_from_entries({quote('target', COLUMN_SEQUENCES)})"
    parts = f"array(named_struct('kind', {UPSERT}, 'seq', {layout.row_sequence}))"
    if layout.deleted_flag:
        ended = f"named_struct('kind', {TRUNCATE}, 'seq', {quote('target', DELETED_AT)})"
        parts = f"concat({parts}, filter(array({ended}), e -> e.seq IS NOT NULL))"
    rows = layout.stored(target, f"{parts} AS parts", f"{older} AS older")
    return f"""
        SELECT {listed(layout.columns)}, inline(parts), older, true AS stored
        FROM ({rows}) t LEFT SEMI JOIN {keys} k ON {layout.same_key("t", "k")}"""


def stamp(column: Column) -> str:
    """The sequence at which a stamped row's column was set."""
    return f"IF(map_contains_key(older, {column.id}), try_element_at(older, {column.id}), seq)"


def truncated_keys(layout: Layout, target: str, truncates: str) -> str:
    """The keys of the rows that hold anything from before the latest truncate."""
    rows = layout.stored(target, f"{layout.row_sequence} AS seq", f"{_has_older(layout)} AS mixed")
    return f"SELECT {layout.key} FROM ({rows}) WHERE mixed OR seq IS NULL OR seq < (SELECT max(seq) FROM {truncates})"


def survivors(layout: Layout, target: str, truncates: str) -> str:
    """A row if any of the target's is as new as the latest truncate."""
    return f"SELECT 1 FROM {target} target WHERE {layout.row_sequence} >= (SELECT max(seq) FROM {truncates}) LIMIT 1"


def _has_older(layout: Layout) -> str:
    return f"{quote('target', COLUMN_SEQUENCES)} IS NOT NULL" if layout.per_column else "false"


def _fold(layout: Layout, rows: str) -> str:
    """One row a key: each column's newest value, and whether the row is `gone`."""
    totals = [layout.key, "newest", "ended"]
    ties = [f"WHEN newest.seq = ended.seq AND ended.kind = {DELETE} THEN newest.seq"]
    for c in layout.values:
        totals += [f"max_by({c}, s{c}) AS {c}", f"max(s{c}).seq AS s{c}"]
        if layout.check_ties:  # at the newest stamp, the greatest digest is also the least unless there is a tie
            most, least = (f"max(struct(s{c}.seq, {sign}{digest(str(c), c.type)} AS d)).d" for sign in ("", "~"))
            totals.append(f"{most} <> ~{least} AS t{c}")
            ties.append(f"WHEN t{c} AND s{c} IS NOT NULL THEN s{c}")
    gone, older = "newest IS NULL OR coalesce(ended > newest, false)", "NULL"
    if layout.check_ties:
        tied_at = f"CASE {' '.join(ties)} END"
        gone = f"IF({tied_at} IS NULL, {gone}, {layout.tie(tied_at)})"
    if layout.values:
        stamps = listed(f"named_struct('id', {c.id}, 'sequence', s{c})" for c in layout.values)
        older = f"filter(array({stamps}), c -> NOT c.sequence <=> newest.seq)"
        older = f"IF(size({older}) > 0, {older}, NULL)"
    return f"""
        SELECT {listed(layout.columns)}, newest.seq AS seq, ended.seq AS ended, newest IS NOT NULL AS written,
            {gone} AS gone, {older} AS older
        FROM (SELECT {listed(totals)} FROM ({_visible(layout, rows)}) GROUP BY {layout.key}, newest, ended)"""


def _visible(layout: Layout, rows: str) -> str:
    """Adds `sc7`, the stamp of c7, unless a delete or truncate before the key's newest write `cleared` it."""
    key, place = f"OVER (PARTITION BY {layout.key})", "named_struct('seq', seq, 'kind', kind)"
    newest = f"max(IF(kind = {UPSERT}, {place}, NULL)) {key} AS newest"
    ended = f"max(IF(kind <> {UPSERT}, {place}, NULL)) {key} AS ended"
    cleared = f"max(IF(kind <> {UPSERT} AND {place} < newest, {place}, NULL)) {key} AS cleared"
    stamps = ["*"]
    for c in layout.values:
        shows = f"kind = {UPSERT} AND (cleared IS NULL OR named_struct('seq', {stamp(c)}, 'kind', kind) > cleared)"
        stamps.append(f"IF({shows}, named_struct('seq', {stamp(c)}, 'stored', stored), NULL) AS s{c}")
    return f"SELECT {listed(stamps)} FROM (SELECT *, {cleared} FROM (SELECT *, {newest}, {ended} FROM ({rows})))"
