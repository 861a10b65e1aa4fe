"""Publishes what happened on another branch, and takes back what a publish did. Both go row by row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spark_ice.changes import SIGN, ChangeSet
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import view
from spark_ice.errors import CommitConflict, SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN
from spark_ice.names import pick_columns, quote_all
from spark_ice.operations import writes
from spark_ice.operations.reads import Point, snapshot_at
from spark_ice.operations.refs import adoption_pin
from spark_ice.operations.writes import Destination
from spark_ice.publish.ledger import Receipt
from spark_ice.publish.receipts import Receipts
from spark_ice.wap.merge_base import new_work_begins, require_one_route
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
    if branch == MAIN:
        raise UsageError(f"Main is not adopted. To bring {target!r} up to it, use create_branch(replace=True).")
    if branch == target or end is None:
        raise UsageError(f"There is nothing to adopt from {branch!r} into {target!r} of {table.name}.")
    columns = state.identifier_columns if keys is None else pick_columns(keys, state.columns, table.name)
    name = f"adopt {branch}"
    receipt = Receipts(loaded, target).position(name)
    if since is None:
        require_one_route(state, branch, target)
    adopted = receipt.positions[name] if receipt else None
    start = new_work_begins(loaded, branch, target, adopted, None if since is None else snapshot_at(loaded, since))
    if start == end:
        return PublishResult(str(table.name), target, False, state.head(target), already_published=True)
    position = Position(name, end, receipt.snapshot_id if receipt else None)
    with (
        ChangeSet(table.engine, loaded, start, end) as changes,
        Stage(table, target=target, position=position, **options) as stage,
    ):
        stage.publisher.workspace.update(pin=(adoption_pin(target, branch), end))
        if changes.files.only_adds and not columns:
            stage.apply(Step("append", "nothing"), lambda to: writes.append(to, changes.signed.drop(SIGN)))
        elif columns:
            stage.apply(Step("merge", "anything", keys=columns), lambda to: apply_by_key(to, changes.net(), columns))
        else:
            stage.apply(Step("adopt", "anything"), lambda to: apply_rows(to, changes.net()))
    return stage.result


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
