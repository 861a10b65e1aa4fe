"""Opens a stage: checks its options, looks up its tokens, and commits its branch and record together."""

from __future__ import annotations

import getpass
import socket
from collections.abc import Sequence
from dataclasses import replace

from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import PublishConflict, UsageError
from spark_ice.iceberg.state import MAIN, Ref, TableState
from spark_ice.operations.refs import check_name
from spark_ice.publish.branch import Branch, land
from spark_ice.publish.ledger import Receipt
from spark_ice.publish.receipts import Receipts
from spark_ice.wap.options import Position
from spark_ice.wap.record import StageRecord, records


def token_list(token: str | Sequence[str] | None) -> tuple[str, ...]:
    tokens = () if token is None else tuple(token) if isinstance(token, list | tuple) else (token,)
    if not all(isinstance(item, str) and item for item in tokens):
        raise UsageError(f"A token is a string that is not empty, such as '2026-01-31'; got {token!r}.")
    return tuple(dict.fromkeys(map(str, tokens)))


def this_owner() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def earlier_publish(loaded: LoadedTable, record: StageRecord) -> Receipt | None:
    """The receipt that makes this stage needless. Raises if its position or only some of its tokens are taken."""
    receipts = Receipts(loaded, record.branch.target)
    used = receipts.tokens(record.tokens)
    if used and len(used) == len(record.tokens):
        return max(used.values(), key=lambda receipt: receipt.sequence)
    if used:
        raise PublishConflict(
            f"Of this stage's tokens, {next(iter(used))!r} is already published on {loaded.name}.", table=loaded.name
        )
    if (position := record.position) and has_moved(position, receipts):
        raise PublishConflict(
            f"The position {position.name!r} of {loaded.name} moved: another copy of this job published first,"
            " or the table was rolled back. Nothing was published from here.",
            table=loaded.name,
        )
    return None


def has_moved(position: Position, receipts: Receipts) -> bool:
    """Whether work that follows this position can no longer be published."""
    if position.force:
        return False
    standing = receipts.position(position.name)
    return (standing.snapshot_id if standing else None) != position.after


def open_stage(
    table: TableHandle, loaded: LoadedTable, template: StageRecord, takes_over: bool
) -> tuple[StageRecord, Receipt | None]:
    """The stored record; or the receipt of an earlier publish, and then nothing is stored."""
    versions = table.versions(loaded)
    return retrying(lambda: _open(table, next(versions), template, takes_over))


def _open(
    table: TableHandle, loaded: LoadedTable, template: StageRecord, takes_over: bool
) -> tuple[StageRecord, Receipt | None]:
    state, target = loaded.state, template.branch.target
    branch = replace(template.branch, base=Branch.new(state, target).base)
    record = replace(template, branch=branch, schema_id=state.schema["schema-id"])
    if receipt := earlier_publish(loaded, record):
        return record, receipt
    _check_refs(table, state, record)
    edit = branch.opening(loaded)
    head = edit.draft.snapshot.id if edit.draft else branch.base
    assert head is not None
    gone = _replaced(table, state, record, takes_over)
    refs = {**{name: None for old in gone for name in old.branch.dropping(state)}, **edit.refs}
    if target != MAIN and target not in state.refs and branch.base is not None:
        refs[target] = Ref(head)
    record = replace(record, head=head)
    properties = {**{old.key: None for old in gone}, record.key: record.text()}
    land(table.engine, [(loaded, Edit(edit.draft, refs, properties))])
    return record, None


def _check_refs(table: TableHandle, state: TableState, record: StageRecord) -> None:
    if (target := record.branch.target) != MAIN:
        check_name(target)
        if target in state.refs and state.refs[target].type != "branch":
            raise UsageError(f"{target!r} is a tag of {table.name}. Only a branch can be published to.")
    if record.tag is not None:
        check_name(record.tag)
        if record.tag in state.refs or record.tag == target:
            raise UsageError(f"{table.name} has a ref {record.tag!r} already. Choose another tag, or drop that one.")


def _replaced(table: TableHandle, state: TableState, record: StageRecord, takes_over: bool) -> list[StageRecord]:
    """A rerun takes the place of its own crashed or failed stage, but not of other work that waits to be published."""
    if (old := StageRecord.named(state, record.name)) is None or old.branch.id == record.branch.id:
        tried = records(state) if record.tokens else []
        same = (tuple(record.tokens), record.branch.target, "failed")
        return [old for old in tried if (tuple(old.tokens), old.branch.target, old.state) == same]
    same_work = tuple(old.tokens) == tuple(record.tokens) and (bool(record.tokens) or old.state == "failed")
    if not (takes_over or same_work or old.state == "writing"):
        fate = "failed its audits" if old.state == "failed" else "waits to be published"
        raise UsageError(
            f"{table.name} has a stage {record.name!r} of {old.owner} that {fate}. Reopen it with"
            f" table.stage({record.name!r}), or pass replace=True to discard it."
        )
    return [old]
