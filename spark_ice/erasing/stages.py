"""Takes the rows out of an open stage, and moves it onto a snapshot without them. It can still be published."""

from __future__ import annotations

import datetime as dt
import json
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from spark_ice.cdc.erased import OWNER
from spark_ice.changes import SIGN, ChangeSet
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import view
from spark_ice.erasing import branches
from spark_ice.erasing.condition import MATCH
from spark_ice.erasing.member import Member
from spark_ice.erasing.survey import Survey, survey
from spark_ice.errors import PublishConflict
from spark_ice.operations.writes import Destination
from spark_ice.publish.branch import Branch
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import STAGE_REF_PREFIX
from spark_ice.verify.search import Texts
from spark_ice.wap.opening import has_moved
from spark_ice.wap.record import StageRecord, Step, records
from spark_ice.wap.replay import obstacle
from spark_ice.wap.row_delta import apply_rows
from spark_ice.wap.workspace import Workspace

WAIT = dt.timedelta(seconds=20)
"""For so long after its last write, a stage is waited for."""
_SETTLING = dt.timedelta(seconds=2)


def holding(found: Survey) -> list[StageRecord]:
    doomed = found.doomed
    refs = [name for name, ref in found.state.refs.items() if ref.snapshot_id in doomed]
    return [
        record
        for record in records(found.state)
        if record.key in found.named or any(name.startswith(STAGE_REF_PREFIX + record.branch.id) for name in refs)
    ]


def is_in_use(found: Survey, record: StageRecord, idle_for: dt.timedelta) -> bool:
    """A stage that is being written belongs to its writer, whose next commit would not fit a changed one."""
    return record.state == "writing" and record.info(found.state).idle < idle_for and not _is_dead(found, record)


def clear_stages(member: Member, idle_for: dt.timedelta) -> bool:
    """Says whether any stage was changed, or ended by itself."""
    found = survey(member)
    before = {record.branch for record in holding(found)}
    deadline = time.monotonic() + WAIT.total_seconds()
    while time.monotonic() < deadline and any(_is_busy(found, record, idle_for) for record in holding(found)):
        time.sleep(0.5)
        found = survey(member)
    changed = before != {record.branch for record in holding(found)}
    for record in holding(found):
        space = Workspace(member.handle, record)
        if is_in_use(found, record, idle_for):
            continue
        if _is_dead(found, record) or member.is_opaque or member.is_derived:  # its job makes the rows again
            changed |= space.discard()
        elif _clear(survey(member), space):
            changed = True
            member.count(
                stages=() if record.name in member.done.stages else (member.condition.texts.hidden_in(record.name),)
            )
    return changed


def _is_busy(found: Survey, record: StageRecord, idle_for: dt.timedelta) -> bool:
    patience = WAIT if is_in_use(found, record, idle_for) else min(_SETTLING, idle_for)
    return record.info(found.state).idle < patience and not _is_dead(found, record)


def _is_dead(found: Survey, record: StageRecord) -> bool:
    """A killed erasure's, or one that was to follow a position which has moved on."""
    if (position := record.position) is None or position.force or record.state != "writing":
        return record.owner == OWNER
    return has_moved(position, Receipts(found.loaded, record.branch.target))


def staged_rows(found: Survey, record: StageRecord) -> int:
    """The rows to go that the stage itself adds."""
    member, engine = found.member, found.member.handle.engine
    if member.test is None or not found.matched:
        return 0
    with ChangeSet(engine, found.loaded, record.branch.base, found.state.head(record.branch.name)) as changes:
        text = f"SELECT count(*) FROM {view('rows')} WHERE {MATCH} AND {SIGN} > 0"
        return int(engine.rows(text, {"rows": member.test(found.loaded, changes.net())})[0][0])


def _clear(found: Survey, space: Workspace) -> bool:
    member, record, loaded, engine = found.member, space.record, found.loaded, found.member.handle.engine
    assert member.test is not None
    if not space.is_open(found.state):
        raise PublishConflict(f"The stage {record.name!r} of {loaded.name} ended meanwhile.")
    base, head, texts = record.branch.base, found.state.head(record.branch.name), member.condition.texts
    report = None if texts.are_in(json.dumps(record.report).encode()) else record.report
    quiet = replace(record, steps=[_without_texts(step, texts) for step in record.steps], report=report)
    if found.doomed.isdisjoint((base, head)):
        spare = record.branch.dropping(found.state, keep=record.branch)
        if quiet.text() == record.text() and not spare:
            return False
        space.commit(lambda _: (quiet, Edit(refs=spare)))
        return True
    quiet = replace(quiet, audited=None, state="written" if record.state == "audited" else record.state)
    files, target = Comparison(loaded, base, head), Branch.new(found.state, record.branch.target).base
    follows = target is not None and target not in found.doomed and _may_follow(found, files, record, target)
    is_plain = all(step.verb == "append" for step in record.steps) and drafts.only_appends(files)
    if follows and is_plain and found.dirty.isdisjoint(files.diff.paths):
        moved, edit = record.branch.rebasing(loaded, files)
        assert edit.draft is not None
        space.commit_once(loaded, replace(quiet, branch=moved, head=edit.draft.snapshot.id), edit)
        return True
    own = staged_rows(found, record)
    new_base = target if follows else _cleared_copy(member, space) if base in found.doomed else base
    start = new_base or list(found.state.ancestors(head))[-1].id  # on an empty table, the stage's own empty snapshot
    with ChangeSet(engine, loaded, base, head) as changes:
        others = member.test(loaded, changes.net()).where(f"NOT {MATCH}").drop(MATCH)
        space.redo(
            new_base,
            start,
            lambda fork: apply_rows(Destination(engine, member.handle.load(), fork.name), others),
            steps=_steps(quiet.steps, had_rows=bool(own)),
            report=quiet.report,
            state=quiet.state,
            schema_id=found.state.schema["schema-id"],
        )
    member.count(rows_elsewhere=own)
    return True


def _may_follow(found: Survey, files: Comparison, record: StageRecord, target: int) -> bool:
    """Whether the stage's rows mean the same on the target's head: as for a replay, or since only the erased went."""
    engine, test, base = found.member.handle.engine, found.member.test, record.branch.base
    assert test is not None
    if obstacle(engine, found.loaded, files, record.steps, base, target) is None:
        return True
    with ChangeSet(engine, found.loaded, base, target) as theirs:
        text = f"SELECT 1 FROM {view('rows')} WHERE NOT {MATCH} LIMIT 1"
        return not engine.rows(text, {"rows": test(found.loaded, theirs.net())})


def _cleared_copy(member: Member, space: Workspace) -> int | None:
    """The stage's base without the rows. The publish then still sees what others have changed since."""
    copy = space.record.branch.fork(space.record.branch.base)
    space.commit(lambda loaded: (space.record, copy.opening(loaded)))
    if survey(member).live_rows(copy.base):
        branches.remove_rows(member, copy.name)
    branches.scrub(member, copy.name, lambda _: True, lambda: None)
    return member.handle.load().state.head(copy.name)


def _without_texts(step: Step, texts: Texts) -> Step:
    if not texts.are_in(json.dumps(asdict(step)).encode()):
        return step
    return replace(step, reads="anything", where=None, call=None, meaning=None)


def _steps(steps: Sequence[Step], *, had_rows: bool) -> list[Step]:
    """The new files lack the rows that a merge left as they were. And writes that made erased rows never run again."""
    kept = [replace(step, reads="anything") if step.reads == "keys" else step for step in steps]
    return [*kept, Step("erase", "nothing")] if had_rows else kept
