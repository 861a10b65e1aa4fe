"""Takes the rows out of one branch: first from what readers see, then from its files and its manifests."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from spark_ice.cdc.erased import OWNER
from spark_ice.changes import SIGN
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.derived.target import TargetPosition
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import Comparison, FileScan
from spark_ice.engine.jvm.scans import FileReader, read_snapshot
from spark_ice.engine.loaded import Draft, Edit, LoadedTable
from spark_ice.engine.maintenance.actions import checksum, checksums
from spark_ice.engine.maintenance.purging import Rewrite, with_draft, without_removed_entries
from spark_ice.engine.session import view
from spark_ice.erasing.condition import MATCH
from spark_ice.erasing.marker import Marker
from spark_ice.erasing.member import Member
from spark_ice.erasing.survey import Survey, survey
from spark_ice.errors import CommitConflict, CommitStateUnknown, DataError, PublishConflict
from spark_ice.iceberg.state import MAIN, now_ms
from spark_ice.operations import writes
from spark_ice.operations.writes import Destination
from spark_ice.publish.branch import land
from spark_ice.publish.receipts import Receipts
from spark_ice.records import keys
from spark_ice.wap import write_once
from spark_ice.wap.record import Step
from spark_ice.wap.row_delta import apply_rows

_PRIVATE = (keys.STAGE_REF_PREFIX, keys.MEMORY_REF_PREFIX)
_ATTEMPTS = 12


def user_branches(found: Survey) -> list[str]:
    """Main first."""
    names = (name for name, ref in found.state.refs.items() if ref.type == "branch" and not name.startswith(_PRIVATE))
    return sorted(names, key=lambda name: (name != MAIN, name))


def remove_rows(member: Member, branch: str) -> int:
    """One commit, after which readers of the branch no longer see the rows. Returns their number."""
    removed = []

    def write(to: Destination) -> None:
        assert member.test is not None
        start = to.table.state.head(to.branch)
        if member.role == "table":
            writes.delete(to, member.condition.text)
        else:
            rows = member.test(to.table, read_snapshot(to.engine, to.table, start)).where(MATCH).drop(MATCH)
            apply_rows(to, to.engine.sql(f"SELECT *, -1 AS {SIGN} FROM {view('rows')}", {"rows": rows}))
        after = member.handle.load()
        removed.append(_checked_removal(member, after, start, after.state.head(to.branch)))

    def publish() -> None:
        # The step has no text, since a stage's record is stored. The next round finds rows that others add meanwhile.
        step = Step("delete", "anything", looks_again=True)
        write_once(member.handle, lambda stage: stage.apply(step, write), target=branch, owner=OWNER)

    if branch.startswith(_PRIVATE):
        write(Destination(member.handle.engine, member.handle.load(), branch))
    else:
        retrying(publish, limit=_ATTEMPTS, when=any_conflict)
    return removed[-1]


def _checked_removal(member: Member, loaded: LoadedTable, start: int | None, end: int | None) -> int:
    engine, diff, test = member.handle.engine, Comparison(loaded, start, end).diff, member.test
    assert test is not None
    with closing(FileReader(engine, loaded)) as reader:
        before, after = (
            reader.read(scans) if scans else read_snapshot(engine, loaded, None)
            for scans in ([*diff.removed, *diff.before], [*diff.added, *diff.after])
        )
        others = checksum(engine, test(loaded, before).where(f"NOT {MATCH}").drop(MATCH))
        _require_same(loaded, others, checksum(engine, after))
        return int(engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": before})[0][0]) - others[0]


def _require_same(loaded: LoadedTable, *sums: tuple[int, int]) -> None:
    if len(set(sums)) > 1:
        raise DataError(
            f"The erasure would have changed other rows of {loaded.name}, as their checksum shows, so that step was not"
            " committed. Run `spark-ice verify --depth rows` on the table.",
            table=loaded.name,
        )


def scrub(member: Member, branch: str, may: Callable[[Survey], bool], on_race: Callable[[], None]) -> bool:
    """Leave the branch at a snapshot that leads to no trace of the rows. No row changes. False if there was no need.

    `may` is asked of each version that a commit would go on. `on_race` is called when another writer was quicker.
    """
    written: list[Rewrite] = []
    committed: list[Draft] = []

    def attempt() -> None:
        found = survey(member)
        head = found.state.head(branch)
        if head is None or head not in found.doomed or not may(found):
            return
        if (going := found.to_rewrite(head)) or found.has_dirty_file(head):
            if not (written and written[0].is_of(going)):
                drafts.delete_files(found.loaded, [path for old in written for path in old.paths])
                written[:] = [Rewrite(member.handle.engine, found.loaded, going)]
            committed.append(_replace_files(found, branch, written, going))
        committed.append(_seal(member, branch, committed[-1].snapshot.id if committed else head, head))

    def racing() -> None:
        try:
            attempt()
        except CommitConflict:
            on_race()
            raise

    retrying(racing, limit=2 * _ATTEMPTS, when=any_conflict)
    return bool(committed)


def _replace_files(found: Survey, branch: str, written: list[Rewrite], going: Sequence[FileScan]) -> Draft:
    member, paths, checked = found.member, {scan.path for scan in going}, list[Draft]()
    planned = found.state.head(branch)
    scans = found.scans(planned)

    def attempt() -> Draft:
        nonlocal planned, scans
        loaded = member.handle.load()
        head = loaded.state.head(branch)
        # On a busy table, to plan every file again would lose each race.
        if planned not in loaded.state.snapshots or not drafts.only_appends(Comparison(loaded, planned, head)):
            scans = Comparison(loaded, None, head).scans()
        planned = head
        still, staying = ([scan for scan in scans if (scan.path in paths) == side] for side in (True, False))
        if not written[0].is_of(still):
            raise PublishConflict(f"Another writer changed a file of {loaded.name} that was being rewritten.")
        draft = written[0].draft(loaded, branch, still, staying)
        if not checked:
            _require_same(loaded, *checksums(member.handle.engine, with_draft(loaded, draft), draft.snapshot))
            checked.append(draft)
        _commit(member, loaded, branch, draft, {})
        return draft

    try:
        draft = retrying(attempt)
    except CommitStateUnknown:
        written.clear()  # the table may have them
        raise
    written.clear()
    member.count(files_rewritten=len(going))
    return draft


def _seal(member: Member, branch: str, rewritten: int, head: int) -> Draft:
    """Its receipt carries the branch's tokens and positions past the snapshots that will expire."""

    def attempt() -> Draft:
        loaded = member.handle.load()
        state = loaded.state
        if branch not in state.refs or (member.is_opaque and state.head(branch) not in (rewritten, head)):
            raise PublishConflict(f"Another writer moved {branch} of {loaded.name}.")
        has_receipts = not branch.startswith(_PRIVATE) and any(
            key.startswith(keys.LEDGER_PREFIX) for key in state.properties
        )
        receipts = Receipts(loaded, branch)
        receipt = receipts.next({}, _position(loaded, branch)) if has_receipts else None
        draft = without_removed_entries(loaded, branch, receipt.summary() if receipt else {})
        properties: dict[str, str | None] = {**receipts.properties(receipt, draft.snapshot)} if receipt else {}
        if member.is_opaque and branch == MAIN:
            marker = Marker.own_or_new(state, member.condition.text)
            properties |= replace(marker, sealed=draft.snapshot.id, sealed_ms=now_ms()).stored
        _commit(member, loaded, branch, draft, properties)
        return draft

    return retrying(attempt)


def _position(loaded: LoadedTable, branch: str) -> dict[str, Any]:
    """A derived table builds on its position only while it can see that nobody wrote to it since."""
    if branch != MAIN or keys.DERIVED not in loaded.state.properties:
        return {}
    standing = TargetPosition.of(loaded)
    if standing.lost or standing.receipt is None:
        return {}
    return {keys.SOURCE_POSITION: standing.receipt.positions[keys.SOURCE_POSITION]}


def _commit(
    member: Member, loaded: LoadedTable, branch: str, draft: Draft, properties: Mapping[str, str | None]
) -> None:
    moved = replace(loaded.state.refs[branch], snapshot_id=draft.snapshot.id)
    land(member.handle.engine, [(loaded, Edit(draft, {branch: moved}, properties))])
    member.handle.engine.refresh_cached(loaded.name)
