"""Publishes what happened on another branch, and takes back what a publish did. Both go row by row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spark_ice.changes import SIGN, ChangeSet
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.session import view
from spark_ice.errors import CommitConflict, SnapshotNotFound, UsageError
from spark_ice.metadata.state import MAIN, TableState
from spark_ice.names import pick_columns, quote_all
from spark_ice.publish.ledger import Receipt, digest
from spark_ice.publish.receipts import Receipts
from spark_ice.tables import writes
from spark_ice.tables.reads import Point, snapshot_at
from spark_ice.tables.writes import Destination
from spark_ice.wap.options import Position
from spark_ice.wap.record import Step
from spark_ice.wap.result import PublishResult
from spark_ice.wap.row_delta import apply_by_key, apply_rows
from spark_ice.wap.stage import Stage


def adopt(
    table: TableHandle,
    branch: str,
    *,
    target: str = MAIN,
    keys: str | Sequence[str] | None = None,
    since: Point | None = None,
    **options: Any,
) -> PublishResult:
    """See `Table.adopt`.

    The rows are copied. Sharing the branch's files with the target would let the expiry of Iceberg 1.9 and earlier
    delete them once the branch is gone.
    """
    loaded = table.load()
    state, end = loaded.state, snapshot_at(loaded, branch)
    if branch == target or end is None:
        raise UsageError(f"There is nothing to adopt from {branch!r} into {target!r} of {table.name}.")
    columns = state.identifier_columns if keys is None else pick_columns(keys, state.columns, table.name)
    name = f"adopt {branch}"
    receipt = Receipts(loaded, target).position(name)
    start = _start(loaded, branch, target, receipt.positions[name] if receipt else None, since)
    if start == end:
        return PublishResult(str(table.name), target, False, state.head(target), already_published=True)
    position = Position(name, end, receipt.snapshot_id if receipt else None)
    with (
        ChangeSet(table.engine, loaded, start, end) as changes,
        Stage(table, target=target, position=position, **options) as stage,
    ):
        stage.publisher.workspace.update(pin=(f"ice_pin_adopt_{digest(f'{target} {branch}')[:12]}", end))
        if changes.files.only_adds and not columns:
            stage.apply(Step("append", "nothing"), lambda to: writes.append(to, changes.signed.drop(SIGN)))
        elif columns:
            stage.apply(Step("merge", "anything", keys=columns), lambda to: apply_by_key(to, changes.net(), columns))
        else:
            stage.apply(Step("adopt", "anything"), lambda to: apply_rows(to, changes.net()))
    return stage.result


def _start(loaded: LoadedTable, branch: str, target: str, adopted: int | None, since: Point | None) -> int | None:
    """The last snapshot of the branch whose rows the target has: the last adopted one, or where the two parted."""
    if since is not None:
        return snapshot_at(loaded, since)
    state = loaded.state
    line = list(state.ancestors(state.head(target) or state.head(MAIN)))
    shared = {snapshot.id for snapshot in line} | {snapshot.parent for snapshot in line[-1:]}
    for snapshot in state.ancestors(state.head(branch)):
        if snapshot.id == adopted or snapshot.id in shared:
            if (
                adopted
                and snapshot.id != adopted
                and adopted in state.snapshots
                and _was_rewound(state, snapshot.id, adopted)
            ):
                raise UsageError(
                    f"{branch!r} of {loaded.name} no longer descends from the snapshot {adopted} that was last adopted."
                    " Pass since= to say where its new work begins."
                )
            return snapshot.id
        if snapshot.parent is None:
            return adopted
    if adopted in state.snapshots:
        return adopted
    raise SnapshotNotFound(
        f"The snapshot at which {branch!r} of {loaded.name} left {target!r} has expired. Pass since=."
    )


def _was_rewound(state: TableState, fork: int, adopted: int) -> bool:
    # A branch made again from the target after the adoption is newer, and begins there.
    return state.snapshots[fork].timestamp_ms < state.snapshots[adopted].timestamp_ms


def undo(table: TableHandle, publish: int | str, target: str = MAIN) -> PublishResult:
    """See `Table.undo`."""
    loaded = table.load()
    state, receipts = loaded.state, Receipts(loaded, target)
    if isinstance(publish, str):
        if (by_token := receipts.token(publish)) is None:
            raise UsageError(f"No publish with the token {publish!r} stands on {target} of {table.name}.")
        publish = by_token.snapshot_id
    snapshot = next((s for s in state.ancestors(state.head(target)) if s.id == publish), None)
    if snapshot is None or (snapshot.parent is not None and snapshot.parent not in state.snapshots):
        raise SnapshotNotFound(
            f"Snapshot {publish} or its parent is not in the retained history of {target} of {table.name}."
        )
    if snapshot.id == state.head(target) and snapshot.parent is not None:
        try:
            loaded.commit(Edit(refs={target: replace(state.refs[target], snapshot_id=snapshot.parent)}))
        except CommitConflict:
            return undo(table, publish, target)
        table.engine.refresh_cached(table.name)
        return PublishResult(str(table.name), target, True, snapshot.parent)
    receipt = Receipt.of(snapshot)

    with ChangeSet(table.engine, loaded, snapshot.parent, snapshot.id) as changes:

        def revert(to: Destination) -> None:
            inverse = f"SELECT {quote_all(state.columns)}, -{SIGN} AS {SIGN} FROM {view('rows')}"
            apply_rows(to, table.engine.sql(inverse, {"rows": changes.net()}))

        with Stage(table, target=target, token=f"undo {publish}", on_failure="discard") as stage:
            stage.publisher.workspace.update(
                revokes=[key for key, until in (receipt.tokens if receipt else {}).items() if until]
            )
            stage.apply(Step("undo", "anything"), revert)
    return stage.result
