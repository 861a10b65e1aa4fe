"""The calls behind `Table.apply_changes` and `Table.apply_snapshot`."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.streaming.query import StreamingQuery

from spark_ice.cdc.batch import Work, apply_batch
from spark_ice.cdc.layout import listed
from spark_ice.cdc.result import ChangesResult
from spark_ice.cdc.rules import Expression, Names, Rules
from spark_ice.cdc.snapshots import Difference
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.rowsql import type_sql
from spark_ice.errors import UsageError
from spark_ice.names import literal, quote
from spark_ice.streaming import Batch, run_batches

_FOR_STREAMS = ("checkpoint", "trigger", "name", "take_over", "upkeep", "on_batch")
_ONLY_FOR_EVENTS = (
    "sequence_by",
    "apply_as_deletes",
    "apply_as_truncates",
    "ignore_null_updates",
    "unchanged_columns",
    "key_change",
)


def apply_changes(
    table: TableHandle,
    source: DataFrame,
    *,
    keys: Names,
    sequence_by: Expression | Sequence[Expression],
    **options: Any,
) -> ChangesResult | StreamingQuery:
    """Apply inserts, updates and deletes, in one commit. Their order, repetition and batching do not matter.

        orders.apply_changes(events, keys=["id"], sequence_by="lsn", apply_as_deletes="op = 'd'")

    The table is made if it is missing. `Rules` describes the options. A streaming source needs `checkpoint`, takes
    `trigger`, `name`, `take_over`, `upkeep` and `on_batch` as `append_stream` does, and gives a StreamingQuery.
    """
    streaming = {name: options.pop(name) for name in _FOR_STREAMS if name in options}
    rules = Rules.of({"keys": keys, "sequence_by": sequence_by, **options})
    if isinstance(source, DataFrame) and source.isStreaming:
        if "checkpoint" not in streaming:
            raise UsageError("A streaming source needs checkpoint=, the folder in which Spark keeps its place.")
        return _start(table, source, rules, streaming)
    if streaming:
        raise UsageError(f"{next(iter(streaming))} is for a streaming source, and this one is a batch.")
    return _apply(table, Work(source, rules))


def _apply(table: TableHandle, work: Work) -> ChangesResult:
    return apply_batch(table, lambda _: work, reset=work.rules.reset_memory)


def _start(table: TableHandle, source: DataFrame, rules: Rules, streaming: Mapping[str, Any]) -> StreamingQuery:
    # With no rows this makes the table, and shows a wrong option now and not at the first batch.
    nothing = listed(f"CAST(NULL AS {type_sql(field.dataType)}) AS {quote(field.name)}" for field in source.schema)
    _apply(table, Work(table.engine.sql(f"SELECT {nothing} WHERE false"), rules))

    def write(rows: DataFrame, _: Batch) -> tuple[int, int]:
        nonlocal rules
        result = _apply(table, Work(rows, rules))
        if result.published:
            rules = replace(rules, reset_memory=False)
        return result.events, 0

    return run_batches(table, source, write, **streaming)


def apply_snapshot(
    table: TableHandle,
    source: DataFrame,
    *,
    keys: Names,
    version: int | str | dt.date | None = None,
    allow_empty: bool = False,
    **options: Any,
) -> ChangesResult:
    """Make the table follow a full snapshot of its source, in one commit that touches only the rows that differ.

    `version` orders the snapshots, and is the present time by default. Each version is applied once. One that comes
    late changes nothing in a table of type 1, and takes its place in the history of type 2. The other options are
    those of `apply_changes`.

        orders.apply_snapshot(dump, keys=["id"], version=dt.date(2026, 1, 31), stored_as_scd_type=2)
    """
    if wrong := [name for name in _ONLY_FOR_EVENTS if name in options]:
        raise UsageError(
            f"A snapshot holds rows, not events, so {wrong[0]} does not apply. `version` orders snapshots."
        )
    version = dt.datetime.now(dt.timezone.utc) if version is None else version
    if isinstance(version, bool) or not isinstance(version, int | str | dt.date):
        raise UsageError(f"A snapshot's version is a whole number, a date, a time or a string, not {version!r}.")
    if table.engine.adopt(source).isStreaming:
        raise UsageError("A snapshot is a batch DataFrame. For a stream of events, use apply_changes.")
    text = f"CAST({version} AS BIGINT)" if isinstance(version, int) else literal(version)
    rules = Rules.of({**options, "keys": keys, "sequence_by": text})
    return _apply(table, Work(source, rules, refine=Difference(table.engine, text, allow_empty)))
