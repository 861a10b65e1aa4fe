"""One write through a stage of its own, for callers that can write again and so need no stage kept for them."""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import DataFrame
from typing_extensions import Unpack

from spark_ice.audits.auditor import prepare
from spark_ice.audits.batch import Scope
from spark_ice.audits.model import audit_list
from spark_ice.engine.failures import translated
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.errors import PublishConflict
from spark_ice.wap.options import StageOptions, WriteOptions
from spark_ice.wap.result import PublishResult
from spark_ice.wap.stage import Stage

Write = Callable[[Stage], object]


def write_once(table: TableHandle, write: Write, **options: Unpack[StageOptions]) -> PublishResult:
    """Open a stage, write to it and publish it. A conflict discards the stage."""
    stage = Stage(table, **options)
    try:
        with stage:
            write(stage)
    except PublishConflict as conflict:
        stage.discard()
        raise PublishConflict(conflict.reason, table=table.name, can_redo=conflict.can_redo) from conflict.__cause__
    return stage.result


def write_evolving(
    table: TableHandle, rows: DataFrame, write: Write, evolve: bool, **options: Unpack[WriteOptions]
) -> PublishResult:
    """As `write_once`. With `evolve`, an audit that can't run on the new columns is refused before they are added."""
    if evolve and (audits := audit_list(options.get("audits", ()))):
        engine = table.engine
        stored = read_snapshot(engine, table.load(), None)
        with translated():
            evolved = stored.unionByName(engine.adopt(rows).limit(0), allowMissingColumns=True)
        prepare(Scope(engine, evolved, table.name), audits)
    return write_once(table, write, allow_schema_change=evolve, **options)
