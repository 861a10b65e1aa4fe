"""Takes back a publish: its rows, and the tokens, positions and quarantined rows that came with them."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from typing import Any, Literal

from spark_ice.changes import SIGN, ChangeSet
from spark_ice.common.retry import lost_race, retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.rowsql import row_text
from spark_ice.engine.session import view
from spark_ice.errors import CommitConflict, PublishConflict, SnapshotNotFound, SparkIceError, UsageError
from spark_ice.iceberg.state import MAIN, Snapshot, TableState
from spark_ice.names import TableName, literal, quote_all, same_keys
from spark_ice.operations.writes import Destination
from spark_ice.publish.ledger import Receipt
from spark_ice.publish.receipts import Receipts
from spark_ice.records import keys
from spark_ice.records.model import CdcRecord
from spark_ice.wap.once import write_once
from spark_ice.wap.quarantine import BATCH, batch_name, clear_replaced, quarantine_table
from spark_ice.wap.record import PublishNote, Quarantined, Restored, Step
from spark_ice.wap.result import PublishResult
from spark_ice.wap.row_delta import apply_rows
from spark_ice.wap.stage import Stage

log = logging.getLogger(__name__)


def undo(table: TableHandle, publish: int | str, target: str = MAIN) -> PublishResult:
    """See `Table.undo`."""

    def attempt() -> tuple[Snapshot, PublishResult]:
        snapshot = _find(loaded := table.load(), publish, target)
        return snapshot, _undo(table, loaded, snapshot, target)

    snapshot, result = retrying(attempt, when=_may_plan_again)
    if (filed := _filed(table, snapshot, target)) and not result.already_published:
        _undo_quarantine(table, filed, snapshot)
    return result


def _may_plan_again(failure: SparkIceError) -> bool:
    return lost_race(failure) or (isinstance(failure, PublishConflict) and failure.can_redo)


def _find(loaded: LoadedTable, publish: int | str, target: str) -> Snapshot:
    state = loaded.state
    if isinstance(publish, str):
        if (by_token := Receipts(loaded, target).token(publish)) is None:
            raise UsageError(f"No publish with the token {publish!r} stands on {target} of {loaded.name}.")
        publish = by_token.snapshot_id
    snapshot = next((s for s in state.ancestors(state.head(target)) if s.id == publish), None)
    if snapshot is None or (snapshot.parent is not None and snapshot.parent not in state.snapshots):
        raise SnapshotNotFound(
            f"Snapshot {publish} or its parent is not in the retained history of {target} of {loaded.name}.",
            table=loaded.name,
            point=publish,
        )
    return snapshot


def _undo(table: TableHandle, loaded: LoadedTable, snapshot: Snapshot, target: str) -> PublishResult:
    state, token = loaded.state, f"undo {snapshot.id}"
    if snapshot.id == state.head(target) and snapshot.parent is not None:
        loaded.commit(Edit(refs={target: replace(state.refs[target], snapshot_id=snapshot.parent)}))
        table.engine.refresh_cached(table.name)
        return PublishResult(str(table.name), target, True)  # the parent's id would name another publish
    if done := _standing_undos(state, snapshot, target).get(snapshot.id):
        return PublishResult(str(table.name), target, False, done, already_published=True)
    filed = _filed(table, snapshot, target)
    filed = filed and replace(filed, withdrawn=snapshot.id if filed.withdrawn is None else None)
    restored = Restored(_tokens(loaded, snapshot, target), _positions(loaded, snapshot, target), filed)
    with ChangeSet(table.engine, loaded, snapshot.parent, snapshot.id) as changes:

        def revert(to: Destination) -> None:
            inverse = f"SELECT {quote_all(state.columns)}, -{SIGN} AS {SIGN} FROM {view('rows')}"
            if not changes.files.only_adds:
                _refuse_taken_keys(to, changes, snapshot)
            apply_rows(to, table.engine.sql(inverse, {"rows": changes.net()}))

        def write(stage: Stage) -> None:
            if stage.already_published:
                return
            if stage.publisher.record.branch.base != state.head(target):
                raise CommitConflict(f"{table.name} moved while the undo was being planned.", table=table.name)
            stage.publisher.workspace.update(restores=restored)
            stage.apply(Step("undo", "anything"), revert)

        # What is put back was decided on this head, so a position that moves meanwhile means planning again.
        follows: Literal["retry", "fail"] = "fail" if restored.positions else "retry"
        return write_once(table, write, target=target, token=token, on_failure="discard", on_conflict=follows)


def _undone_by(snapshot: Snapshot) -> int | None:
    note = PublishNote.of(snapshot)
    found = note and len(note.tokens) == 1 and re.fullmatch(r"undo (-?\d+)", note.tokens[0])
    return int(found[1]) if found else None


def _standing_undos(state: TableState, since: Snapshot, target: str) -> dict[int, int]:
    """Each undone snapshot and its undo, unless that was undone in turn. History tells this for longer than a token."""
    undos: dict[int, int] = {}
    for later in reversed(state.between(since.id, state.head(target)) or []):
        if later.id not in undos and (undone := _undone_by(later)) is not None:
            undos[undone] = later.id
    return undos


def _refuse_taken_keys(to: Destination, undone: ChangeSet, snapshot: Snapshot) -> None:
    """A row that comes back must not meet a later one with its key."""
    state = to.table.state
    captured = CdcRecord.find(state.properties, keys.CDC)
    columns = [f["name"] for f in state.fields if f["id"] in captured.keys] if captured else state.identifier_columns
    if not columns:
        return
    with ChangeSet(to.engine, to.table, snapshot.id, state.head(to.branch)) as later:
        back, new = (f"(SELECT * FROM {view(name)} WHERE {SIGN} {test})" for name, test in (("a", "< 0"), ("b", "> 0")))
        both = f"{back} back LEFT SEMI JOIN {new} later ON {same_keys(columns, 'back', 'later')}"
        taken = to.engine.rows(f"SELECT {row_text(columns)} FROM {both} LIMIT 1", {"a": undone.net(), "b": later.net()})
    if taken:
        raise PublishConflict(
            f"Undoing snapshot {snapshot.id} of {to.table.name} would bring back a row with the key {taken[0][0]},"
            " which a later commit has written anew. Nothing was changed. Undo the later one first.",
            table=to.table.name,
        )


def _tokens(loaded: LoadedTable, snapshot: Snapshot, target: str) -> dict[str, int]:
    """The publish's own tokens become free, and those that it freed, being an undo itself, are used again."""
    carried, tokens = Receipts(loaded, target).carried_by(snapshot), {}
    now = Receipts(loaded, target).uses_of(carried)
    before = Receipts(loaded, target, before=snapshot).uses_of(key for key, until in carried.items() if not until)
    for key, until in carried.items():
        standing = now.get(key)
        if until and (standing is None or standing.tokens[key] == until):
            tokens[key] = 0
        elif not until and standing is not None:
            raise PublishConflict(
                f"Snapshot {snapshot.id} of {loaded.name} freed a token that snapshot {standing.snapshot_id} has used"
                " since, so undoing it would give that work twice. Nothing was changed. Undo the later one first.",
                table=loaded.name,
            )
        elif not until and (earlier := before.get(key)):
            tokens[key] = earlier.tokens[key]
    return tokens


def _positions(loaded: LoadedTable, snapshot: Snapshot, target: str) -> dict[str, Any]:
    """A position that no later publish has moved goes back to its value before. Later work keeps its own."""
    receipt, positions = Receipt.of(snapshot), {}
    for name, value in (receipt.positions if receipt else {}).items():
        if name == keys.SOURCE_POSITION:  # to a derived table the undo is a write from outside, so it rebuilds
            continue
        now, before = (_value(Receipts(loaded, target, before=at), name) for at in (None, snapshot))
        if before != value and now == value:
            positions[name] = before
        elif before != value and name == keys.CDC_POSITION:
            raise PublishConflict(
                f"Later changes to {loaded.name} were applied on top of the deletes or versions that snapshot"
                f" {snapshot.id} brought, and would bring them back. Nothing was changed. Undo the later ones first,"
                " or roll the table back and apply the right events again.",
                table=loaded.name,
            )
        elif before != value and _undone_by(snapshot) is not None:
            raise PublishConflict(
                f"Snapshot {snapshot.id} of {loaded.name} took back the position {name!r}, which has moved on since, so"
                " undoing it would give that work twice. Nothing was changed. Undo the later ones first.",
                table=loaded.name,
            )
    return positions


def _value(receipts: Receipts, name: str) -> Any:
    receipt = receipts.position(name)
    return receipt.positions[name] if receipt else None


def _filed(table: TableHandle, snapshot: Snapshot, target: str) -> Quarantined | None:
    note = PublishNote.of(snapshot)
    if note is None or note.quarantine or not note.quarantined:
        return note.quarantine if note else None
    # The first release did not note the place, so these are its defaults.
    return Quarantined(None, batch_name(table, target, ", ".join(note.tokens) or note.id), 0, snapshot.timestamp_ms + 1)


def _undo_quarantine(table: TableHandle, filed: Quarantined, undone: Snapshot) -> None:
    """This follows the table's own commit, so a crash between the two leaves rows too many there, and loses none."""
    places = [quarantine_table(table, filed.table)]
    if filed.table is None and filed.place:  # the table may have been renamed, with its quarantine or without
        places.insert(0, TableHandle(table.engine, TableName(table.name.catalog, filed.place[:-1], filed.place[-1])))
    if (side := next((place for place in places if place.find()), None)) is None:
        return
    token = filed.replacing_token if filed.withdrawn is None else f"withdraw {filed.withdrawn}"
    try:
        earlier = Receipts(loaded := side.load()).token(token) and _find(loaded, token, MAIN)
    except SnapshotNotFound:
        log.warning("%s keeps its rows, since those that the undo would put in their place have expired.", side.name)
        return
    if filed.withdrawn is None:
        when = f"_ice_at BETWEEN timestamp_millis({filed.since_ms}) AND timestamp_millis({filed.until_ms})"
        where = f"{BATCH} = {literal(filed.batch)} AND {when}"
        write_once(side, lambda stage: stage.delete(where), token=f"withdraw {undone.id}")
    else:
        clear_replaced(side, filed, Stage)
    if earlier:
        undo(side, token)
