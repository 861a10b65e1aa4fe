"""Applies a difference in rows, rather than in files, to a branch."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from spark_ice.changes import SIGN, expand, net
from spark_ice.clauses import matched_delete, matched_update, not_matched_insert
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import KeyRange, comparable, row_text
from spark_ice.engine.session import Engine, view
from spark_ice.errors import PublishConflict, SparkIceError
from spark_ice.names import literal, quote, quote_all
from spark_ice.operations import writes
from spark_ice.operations.merge import merge, run_merge
from spark_ice.operations.writes import Destination


def apply_rows(to: Destination, signed: DataFrame, error: type[SparkIceError] = PublishConflict) -> None:
    """Add the +1 rows and remove one copy of each -1 row. A -1 row that the branch lacks is an `error`."""
    engine = to.engine
    with engine.materialize(signed) as delta:
        gone = delta.where(f"{SIGN} < 0")
        new = delta.where(f"{SIGN} > 0").drop(SIGN)
        if (on := _equal_to(to, gone.drop(SIGN))) is None:
            writes.append(to, new)
            return
        # MERGE can only delete every copy of a row, so the copies that should stay are added back.
        views = {"table": read_snapshot(engine, to.table, to.table.state.head(to.branch)), "gone": gone}
        copies = f"SELECT *, 1 AS {SIGN} FROM {view('table')} `target` LEFT SEMI JOIN {view('gone')} `source` ON {on}"
        stay = remaining(to.table, engine, engine.sql(f"{copies} UNION ALL SELECT * FROM {view('gone')}", views), error)
        run_merge(to, net(engine, gone).drop(SIGN), on, "WHEN MATCHED THEN DELETE", None)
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
        if on := _equal_to(to, rows):
            run_merge(to, rows, on, f"WHEN MATCHED THEN UPDATE SET {column} = `target`.{column}", None)


def _equal_to(to: Destination, rows: DataFrame) -> str | None:
    """The condition that a row of `target` is one of these, as `source`; None if there are none."""
    span = KeyRange.of(to.table.state.columns[:8], rows.schema, to.table.state.fields)
    items = ", ".join(["count(*) AS `rows`", *span.aggregates()])
    survey = to.engine.rows(f"SELECT {items} FROM {view('rows')}", {"rows": rows})[0].asDict()
    same = " AND ".join(
        f"{comparable(quote('target', f.name), f.dataType)} <=> {comparable(quote('source', f.name), f.dataType)}"
        for f in rows.schema
    )
    return f"{same} AND {span.condition(survey, 'target')}" if survey["rows"] else None


def apply_by_key(to: Destination, signed: DataFrame, keys: Sequence[str]) -> None:
    """Give each changed key its +1 row, or delete it if it has none, whatever the branch holds for it now."""
    last = f"SELECT *, max({SIGN}) OVER (PARTITION BY {quote_all(keys)}) AS _ice_last FROM {view('rows')}"
    rows = to.engine.sql(f"SELECT * FROM ({last}) WHERE {SIGN} = _ice_last", {"rows": signed})
    came = f"`source`.{SIGN} > 0"
    merge(to, rows, keys, [matched_update(where=came), matched_delete(), not_matched_insert(where=came)])
