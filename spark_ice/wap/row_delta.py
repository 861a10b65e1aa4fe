"""Applies a difference in rows, rather than in files, to a branch."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from spark_ice.changes import SIGN, expand, net
from spark_ice.clauses import matched_delete, matched_update, not_matched_insert
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.key_sets import Keys
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import comparable, row_text
from spark_ice.engine.session import Engine, view
from spark_ice.errors import PublishConflict, SparkIceError
from spark_ice.names import literal, quote, quote_all
from spark_ice.operations import writes
from spark_ice.operations.merge import BROADCAST_ROWS, broadcast_hint, merge, run_merge
from spark_ice.operations.writes import Destination

_BOUNDED = 8
"""So many of a table's first columns tell which of its files may hold a row."""


def apply_rows(
    to: Destination, signed: DataFrame, error: type[SparkIceError] = PublishConflict, order: Sequence[str] = ()
) -> None:
    """Add the +1 rows and remove one copy of each -1 row. A -1 row that the branch lacks is an `error`.

    `order` names columns by which the branch's files are sorted.
    """
    engine = to.engine
    with engine.materialize(signed) as delta:
        gone = delta.where(f"{SIGN} < 0")
        new = delta.where(f"{SIGN} > 0").drop(SIGN)
        on, count = _equal_to(to, gone.drop(SIGN), order)
        if not count:
            writes.append(to, new)
            return
        is_few = count <= BROADCAST_ROWS
        gone = gone.coalesce(1) if is_few else gone
        # MERGE can only delete every copy of a row, so the copies that should stay are added back.
        views = {"table": read_snapshot(engine, to.table, to.table.state.head(to.branch)), "gone": gone}
        items = f"{broadcast_hint('source', gone, count)}*, 1 AS {SIGN}"
        copies = f"SELECT {items} FROM {view('table')} `target` LEFT SEMI JOIN {view('gone')} `source` ON {on}"
        stay = remaining(to.table, engine, engine.sql(f"{copies} UNION ALL SELECT * FROM {view('gone')}", views), error)
        run_merge(to, net(engine, gone).drop(SIGN), on, "WHEN MATCHED THEN DELETE", count)
        writes.append(to, stay.union(new))


def remaining(table: LoadedTable, engine: Engine, signed: DataFrame, error: type[SparkIceError]) -> DataFrame:
    """What is left of a table's +1 rows once each -1 row has taken one away."""
    columns, name = table.state.columns, str(table.name)
    lacking = raise_sql(error, literal(f"{name} no longer has the row "), row_text(columns), table=literal(name))
    text = f"SELECT {quote_all(columns)} FROM {view('surplus')} WHERE IF({SIGN} < 0, {lacking}, true)"
    return engine.sql(text, {"surplus": expand(engine, net(engine, signed))})


def touch_rows(to: Destination, distinct: DataFrame) -> None:
    """Update every row that equals one of these, and change no value."""
    column = quote(to.table.state.columns[0])
    with to.engine.materialize(distinct) as rows:
        on, count = _equal_to(to, rows)
        if count:
            run_merge(to, rows, on, f"WHEN MATCHED THEN UPDATE SET {column} = `target`.{column}", None)


def _equal_to(to: Destination, rows: DataFrame, order: Sequence[str] = ()) -> tuple[str, int]:
    """The condition that a row of `target` is one of these, as `source`; and their number."""
    fields = [field for at, field in enumerate(to.table.state.fields) if at < _BOUNDED or field["name"] in order[:1]]
    keys = Keys(to.engine, rows, [quote(field["name"]) for field in fields])
    same = (
        " <=> ".join(comparable(quote(side, f.name), f.dataType, in_order=True) for side in ("target", "source"))
        for f in rows.schema
    )
    bounds = (
        f"({keys.condition(key, field, takes_nulls=True, alias='target', finely=field['name'] in order[:1])})"
        for key, field in zip(keys.names, fields, strict=True)
    )
    return " AND ".join([*same, *bounds]), keys.count


def apply_by_key(to: Destination, signed: DataFrame, keys: Sequence[str]) -> None:
    """Give each changed key its +1 row, or delete it if it has none, whatever the branch holds for it now."""
    last = f"SELECT *, max({SIGN}) OVER (PARTITION BY {quote_all(keys)}) AS _ice_last FROM {view('rows')}"
    rows = to.engine.sql(f"SELECT * FROM ({last}) WHERE {SIGN} = _ice_last", {"rows": signed})
    came = f"`source`.{SIGN} > 0"
    merge(to, rows, keys, [matched_update(where=came), matched_delete(), not_matched_insert(where=came)])
