"""Takes back what a publish did."""

from __future__ import annotations

from dataclasses import replace

from spark_ice.changes import SIGN, ChangeSet
from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import view
from spark_ice.errors import SnapshotNotFound, UsageError
from spark_ice.iceberg.state import MAIN
from spark_ice.names import quote_all
from spark_ice.operations.writes import Destination
from spark_ice.publish.ledger import Receipt
from spark_ice.publish.receipts import Receipts
from spark_ice.wap.once import write_once
from spark_ice.wap.record import Step
from spark_ice.wap.result import PublishResult
from spark_ice.wap.row_delta import apply_rows
from spark_ice.wap.stage import Stage


def undo(table: TableHandle, publish: int | str, target: str = MAIN) -> PublishResult:
    """See `Table.undo`."""
    return retrying(lambda: _undo(table, publish, target))


def _undo(table: TableHandle, publish: int | str, target: str) -> PublishResult:
    loaded = table.load()
    state, receipts = loaded.state, Receipts(loaded, target)
    if isinstance(publish, str):
        if (by_token := receipts.token(publish)) is None:
            raise UsageError(f"No publish with the token {publish!r} stands on {target} of {table.name}.")
        publish = by_token.snapshot_id
    snapshot = next((s for s in state.ancestors(state.head(target)) if s.id == publish), None)
    if snapshot is None or (snapshot.parent is not None and snapshot.parent not in state.snapshots):
        raise SnapshotNotFound(
            f"Snapshot {publish} or its parent is not in the retained history of {target} of {table.name}.",
            table=table.name,
            point=publish,
        )
    if snapshot.id == state.head(target) and snapshot.parent is not None:
        loaded.commit(Edit(refs={target: replace(state.refs[target], snapshot_id=snapshot.parent)}))
        table.engine.refresh_cached(table.name)
        return PublishResult(str(table.name), target, True, snapshot.parent)
    receipt = Receipt.of(snapshot)

    with ChangeSet(table.engine, loaded, snapshot.parent, snapshot.id) as changes:

        def revert(to: Destination) -> None:
            inverse = f"SELECT {quote_all(state.columns)}, -{SIGN} AS {SIGN} FROM {view('rows')}"
            apply_rows(to, table.engine.sql(inverse, {"rows": changes.net()}))

        def write(stage: Stage) -> None:
            stage.publisher.workspace.update(
                revokes=[key for key, until in (receipt.tokens if receipt else {}).items() if until]
            )
            stage.apply(Step("undo", "anything"), revert)

        return write_once(table, write, target=target, token=f"undo {publish}", on_failure="discard")
