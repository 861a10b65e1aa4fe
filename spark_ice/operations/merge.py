"""MERGE INTO with a source that is computed once, has one row per key, and bounds the files that are read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.clauses import UPSERT, Clause
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.key_sets import ONE_TASK_ROWS
from spark_ice.engine.ordering import is_one_per_file
from spark_ice.engine.rowsql import KeyRange, comparable, decoded, encoded, row_text
from spark_ice.engine.session import view
from spark_ice.errors import DuplicateKey, UsageError
from spark_ice.iceberg.properties import MERGE_MODE
from spark_ice.names import mentions, pick_columns, quote, quote_all, same_keys
from spark_ice.operations.writes import Destination, assignments

BROADCAST_ROWS = 100_000
_MOST_LISTED = 200  # Iceberg stops pruning by an IN list beyond this length
_DENSE = 30
_NO_SEARCH = {"spark.sql.optimizer.runtime.rowLevelOperationGroupFilter.enabled": "false"}
_ORDER = ("MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE")


def merge(
    to: Destination,
    source: DataFrame,
    keys: str | Sequence[str],
    clauses: Sequence[Clause] = UPSERT,
    sequence_by: str | Sequence[str] = (),
    immutable: str | Sequence[str] = (),
) -> int:
    """See `Stage.merge`. Returns the number of keys in the source."""
    source = to.aligned(source, extra=True)
    name, columns = to.table.name, to.table.state.columns
    keys, immutable = (pick_columns(wanted, columns, name) for wanted in (keys, immutable))
    order = pick_columns(sequence_by, source.columns, "The merge's source")
    if not keys or not clauses:
        raise UsageError("A merge needs at least one key column and one clause.")
    bounded = pick_columns(list(dict.fromkeys([*keys, *immutable])), source.columns, "The merge's source")
    _check_types(to, source, bounded)
    if any(clause.values is None and clause.action != "DELETE" for clause in clauses):
        spared = [name for name in source.columns if name not in columns and (name in order or _is_used(name, clauses))]
        to.aligned(source.drop(*spared))  # any other column that the table lacks would be lost
        source = to.exact(source)
    statement = when_clauses(to, source.columns, clauses)
    with to.engine.materialize(_latest(to, source, keys, order) if order else source) as rows:
        span = KeyRange.of(bounded, rows.schema, to.table.state.fields)
        survey = _survey(to, rows, keys, span)
        on = same_keys(keys, "target", "source")
        if all(clause.when != "NOT MATCHED BY SOURCE" for clause in clauses):
            if not survey["rows"]:
                return 0
            on = " AND ".join([on, span.condition(survey, "target"), *_partition_lists(to, rows, span, survey)])
        run_merge(to, rows, on, statement, survey["rows"])
    return int(survey["rows"])


def run_merge(
    to: Destination, rows: DataFrame, on: str, clauses: str, count: int | None, *, all_files: bool = False
) -> None:
    """The statement itself, for callers that have checked and bounded their source. `count` is its size, if known.

    With `all_files`, copy-on-write rewrites every file that `on` leaves, and spares the search for those with matches.
    """
    to.require_row_level()
    using = f"(SELECT {broadcast_hint('s', rows, count)}* FROM {view('source')} s)"
    text = f"MERGE INTO {to.sql} AS `target` USING {using} AS `source` ON {on} {clauses}"
    to.engine.sql(text, {"source": rows}, _NO_SEARCH if all_files else None)


def is_dense(to: Destination, bounds: str, changed: int) -> bool:
    """Whether a copy-on-write MERGE of so many rows should rewrite `all_files` within the bounds on `target`.

    Those must be small, and small beside the change, so that little is lost where one of them has no match.
    """
    state, engine = to.table.state, to.engine
    if state.properties.get(MERGE_MODE, "copy-on-write") != "copy-on-write" or not engine.copies_share_code:
        return False
    stored = read_snapshot(engine, to.table, state.head(to.branch))
    within = engine.estimated_rows(
        engine.sql(f"SELECT 1 FROM {view('rows')} `target` WHERE {bounds}", {"rows": stored})
    )
    return within is not None and 0 < within <= min(ONE_TASK_ROWS, _DENSE * changed)


def broadcast_hint(alias: str, rows: DataFrame, count: int | None) -> str:
    return f"/*+ BROADCAST({alias}) */ " if count is not None and count <= BROADCAST_ROWS and _is_narrow(rows) else ""


def when_clauses(to: Destination, available: Sequence[str], clauses: Sequence[Clause]) -> str:
    shared = {name: quote("source", name) for name in to.table.state.columns if name in available}
    texts = []
    for clause in sorted(clauses, key=lambda clause: _ORDER.index(clause.when)):
        action: str = clause.action
        if action == "UPDATE":
            every = ", ".join(f"{quote(name)} = {value}" for name, value in shared.items())
            action = f"UPDATE SET {every if clause.values is None else assignments(to, clause.values)}"
        elif action == "INSERT":
            names, values = list(shared), list(shared.values())
            if clause.values is not None:
                names = pick_columns(clause.values, to.table.state.columns, to.table.name)
                values = [checked(to.engine, value) for value in clause.values.values()]
            action = f"INSERT ({quote_all(names)}) VALUES ({', '.join(values)})"
        condition = "" if clause.where is None else f" AND {checked(to.engine, clause.where)}"
        texts.append(f"WHEN {clause.when}{condition} THEN {action}")
    return " ".join(texts)


def _is_used(column: str, clauses: Sequence[Clause]) -> bool:
    texts = (text for clause in clauses for text in (clause.where or "", *(clause.values or {}).values()))
    return column.startswith("_ice_") or any(mentions(str(text), column) for text in texts)


def _is_narrow(rows: DataFrame) -> bool:
    return all(isinstance(field.dataType, T.AtomicType) and field.dataType != T.BinaryType() for field in rows.schema)


def _check_types(to: Destination, source: DataFrame, columns: Sequence[str]) -> None:
    for name in columns:
        theirs, ours = source.schema[name].dataType, to.empty.schema[name].dataType
        whole = isinstance(theirs, T.IntegralType) and (isinstance(ours, T.IntegralType | T.DecimalType))
        decimal = isinstance(theirs, T.DecimalType) and isinstance(ours, T.DecimalType) and theirs.scale <= ours.scale
        if not (whole or decimal or isinstance(theirs, T.NullType) or theirs.simpleString() == ours.simpleString()):
            raise UsageError(
                f"The key {name!r} is {theirs.simpleString()} in the source and {ours.simpleString()} in"
                f" {to.table.name}, so different keys could match. Cast the source's column first."
            )


def _latest(to: Destination, source: DataFrame, keys: Sequence[str], order: Sequence[str]) -> DataFrame:
    """The newest row of each key. Identical copies count once; different rows that tie stay, to be refused."""
    newest = ", ".join(f"{quote(name)} DESC NULLS LAST" for name in order)
    whole = ", ".join(comparable(quote(field.name), field.dataType) for field in source.schema)
    window = f"OVER (PARTITION BY {quote_all(keys)} ORDER BY {newest})"
    numbered = f"row_number() OVER (PARTITION BY {whole} ORDER BY _ice_rank)"
    ranked = f"SELECT *, rank() {window} AS _ice_rank FROM {view('source')}"
    copies = f"SELECT *, {numbered} AS _ice_copy FROM ({ranked}) WHERE _ice_rank = 1"
    return to.engine.sql(f"SELECT {quote_all(source.columns)} FROM ({copies}) WHERE _ice_copy = 1", {"source": source})


def _survey(to: Destination, rows: DataFrame, keys: Sequence[str], span: KeyRange) -> dict[str, Any]:
    others = "".join(f", first({quote(name)}) AS {quote(name)}" for name in span.columns if name not in keys)
    grouped = (
        f"SELECT {quote_all(keys)}{others}, count(*) AS _ice_copies FROM {view('source')} GROUP BY {quote_all(keys)}"
    )
    items = ["count(*) AS `rows`", f"min(IF(_ice_copies > 1, {row_text(keys)}, NULL)) AS repeated", *span.aggregates()]
    survey = to.engine.rows(f"SELECT {', '.join(items)} FROM ({grouped})", {"source": rows})[0].asDict()
    if survey["repeated"] is not None:
        raise DuplicateKey(
            f"Several rows of the merge's source have the key {survey['repeated']}. Nothing was written to"
            f" {to.table.name}. Remove the repeats, or pass a sequence_by that tells which row is the newest.",
            table=to.table.name,
            key=survey["repeated"],
        )
    return survey


def _partition_lists(to: Destination, rows: DataFrame, span: KeyRange, survey: dict[str, Any]) -> list[str]:
    """IN lists for partition columns with few values: a range prunes no bucket, nor the days between two days."""
    state = to.table.state
    sources = {part["source-id"]: part["transform"] for part in state.partition_fields}
    terms = []
    for field in state.fields:
        few = sources.get(field["id"]) == "identity" or (field["id"] in sources and survey["rows"] <= _MOST_LISTED)
        kind, column = span.columns.get(field["name"]), quote("target", field["name"])
        alone = isinstance(kind, T.StringType) and is_one_per_file(state, field)
        if few and kind is not None and (survey["rows"] > 1 or alone):
            distinct = f"SELECT DISTINCT {encoded(quote(field['name']), kind)} FROM {view('source')}"
            found = [row[0] for row in to.engine.rows(f"{distinct} LIMIT {_MOST_LISTED + 1}", {"source": rows})]
            values = [decoded(text, kind, alone=alone) for text in found if text is not None]
            if values and len(found) <= _MOST_LISTED and all(values):
                nulls = f" OR {column} IS NULL" if None in found else ""
                terms.append(f"({column} IN ({', '.join(map(str, values))}){nulls})")
    return terms
