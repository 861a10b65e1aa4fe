"""Proves by checksum that a step's commits changed no row."""

from __future__ import annotations

from dataclasses import replace

from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.engine.maintenance.actions import checksums
from spark_ice.errors import SnapshotNotFound, SparkIceError
from spark_ice.iceberg.state import Snapshot
from spark_ice.maintenance.results import StepResult
from spark_ice.publish.branch import kept
from spark_ice.records.keys import BEFORE_REWRITE_REF_PREFIX


def proved(table: TableHandle, start: int | None, result: StepResult) -> StepResult:
    """The result, with the proof for each `replace` commit after `start`. Other commits don't matter."""
    try:
        loaded = table.load()
        if (commits := loaded.state.between(start, loaded.state.head())) is None:
            raise SnapshotNotFound("Main was rolled back or expired meanwhile.", table=table.name, point=start)
        for commit in (commit for commit in commits if commit.operation == "replace"):
            before, after = checksums(table.engine, loaded, commit)
            result = replace(result, checksum="equal", rows_checked=result.rows_checked + before[0])
            if before != after:
                result = replace(result, checksum="different")
                return replace(result, status="failed", error=_keep_the_way_back(table, commit, before[0], after[0]))
    except SparkIceError as failure:
        errors = filter(None, (result.error, f"The checksum could not be completed: {failure}"))
        result = result if result.checksum == "different" else replace(result, checksum="unproved")
        return replace(result, status="failed", error=" ".join(errors))
    return result


def _keep_the_way_back(table: TableHandle, commit: Snapshot, rows_before: int, rows_after: int) -> str:
    assert commit.parent is not None
    tag = f"{BEFORE_REWRITE_REF_PREFIX}{commit.id}"
    edit = Edit(refs={tag: kept(commit.parent, "tag")})
    table.edit(lambda _: edit)
    return (
        f"The snapshot {commit.id} changed rows: the checksums of its files differ ({rows_before:,} rows before,"
        f" {rows_after:,} after). The tag {tag} keeps the rows as they were: roll back to it, and redo any later write."
    )
