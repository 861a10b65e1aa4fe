"""A write that needs no audit: its files, main's move and its receipt land in one commit, without a branch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.uncommitted import Written
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import CommitConflict, PublishConflict
from spark_ice.iceberg.fields import breaks_files
from spark_ice.iceberg.state import MAIN, Ref, Snapshot
from spark_ice.publish.branch import land
from spark_ice.publish.receipts import Receipts

Positions = Callable[[Receipts], Mapping[str, Any] | None]
"""The positions to record, given the receipts that stand; None if the work is there already. It may raise."""


def publish(table: TableHandle, loaded: LoadedTable, written: Written | None, positions: Positions) -> Snapshot | None:
    """Commit the files (with None, only the positions). `positions` is asked again whenever the table has moved."""
    began, versions = loaded.state, table.versions(loaded)

    def attempt() -> Snapshot | None:
        now = next(versions)
        if now.state.uuid != began.uuid or (written and breaks_files(began.fields, now.state.fields)):
            raise PublishConflict(
                f"{table.name} was recreated, or its columns changed in a way that the new files may not fit."
                " Nothing was published. Run the job again.",
                table=table.name,
            )
        receipts = Receipts(now)
        values = positions(receipts)
        return None if values is None else _commit(table, now, written, receipts, values)

    return retrying(attempt)


def _commit(
    table: TableHandle, loaded: LoadedTable, written: Written | None, receipts: Receipts, positions: Mapping[str, Any]
) -> Snapshot:
    receipt = receipts.next({}, positions)
    summary = receipt.summary()
    draft = written.draft(loaded, summary) if written else drafts.draft(loaded, MAIN, None, summary)
    moved = replace(loaded.state.refs.get(MAIN) or Ref(0), snapshot_id=draft.snapshot.id)
    edit = Edit(draft, {MAIN: moved}, receipts.properties(receipt, draft.snapshot))

    def send() -> None:
        try:
            loaded.commit(edit)
        except CommitConflict:
            if written:
                written.list_files()
            raise

    land(table.engine, [(loaded, edit)], send)
    table.engine.refresh_cached(table.name)
    return draft.snapshot
