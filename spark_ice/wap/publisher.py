"""Takes a written stage to the target: audit, catch up with a target that moved, audit again, commit."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from pyspark.sql import DataFrame

from spark_ice.audits import Audit, AuditReport, Batch
from spark_ice.audits.auditor import Auditor, prepare
from spark_ice.audits.batch import Scope
from spark_ice.audits.dependence import Dependence
from spark_ice.audits.model import Check
from spark_ice.common.retry import ATTEMPTS, lost_race, retrying
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import AuditFailed, CommitConflict, PublishConflict
from spark_ice.iceberg.fields import breaks_files
from spark_ice.iceberg.properties import may_delete
from spark_ice.iceberg.state import FOREVER_MS, MAIN, Ref, now_ms
from spark_ice.names import TableName
from spark_ice.publish.branch import Branch, kept, land
from spark_ice.records import keys
from spark_ice.records.model import digest
from spark_ice.wap.lineage import correction
from spark_ice.wap.opening import earlier_publish
from spark_ice.wap.quarantine import SideTable, quarantine
from spark_ice.wap.record import OUTSIDE_WRITE, REBUILD, PublishNote, Restored, StageRecord
from spark_ice.wap.replay import obstacle
from spark_ice.wap.rerun import Writes
from spark_ice.wap.result import PublishResult
from spark_ice.wap.workspace import Workspace


@dataclass
class Publisher:
    """`verdict_is_new` is true while no code of the user's has run since the last audit."""

    workspace: Workspace
    audits: Sequence[Audit]
    writes: Writes
    side: SideTable | None
    follows_target: bool = True
    report: AuditReport | None = None
    others: Callable[[], Mapping[TableName, DataFrame]] = field(default=dict)
    replays: int = 0
    reruns: int = 0
    verdict_is_new: bool = False
    _audits_again: bool = False
    _settled: int | None = None
    _tried_schema: int | None = None

    @property
    def record(self) -> StageRecord:
        return self.workspace.record

    def publish(self) -> PublishResult:
        self.doubt_old_verdict()

        def attempt() -> PublishResult:
            loaded, ready = self.get_ready()
            if isinstance(ready, PublishResult):
                return ready
            land(self.workspace.table.engine, [(loaded, ready)])
            return self.finish(loaded, ready)

        try:
            return retrying(attempt)
        except CommitConflict as conflict:
            if lost_race(conflict):
                self._refuse(f"other writers committed first {ATTEMPTS} times in a row")
            raise

    def doubt_old_verdict(self) -> None:
        """An audit that reads other tables is run again, since they may have changed after it passed."""
        self._audits_again = False
        if self.record.audited is not None and not self.verdict_is_new and len(self.audits) == len(self.record.audits):
            self._audits_again = self._dependence(self.workspace.table.load()).on_others

    def get_ready(self) -> tuple[LoadedTable, Edit | PublishResult]:
        """The edit that publishes the audited work on this version of the table; or the result, if none is needed."""
        while True:
            loaded = self.workspace.table.load()
            if done := self._done_elsewhere(loaded):
                return loaded, done
            self.workspace.require_open(loaded.state)
            head = self._head(loaded)
            files = Comparison(loaded, self.record.branch.base, head)
            if self._settle_lineage(loaded, head) or self._catch_up(loaded, files):
                continue
            audited = (self.record.audited, self.record.audited_schema_id)
            if self._audits_again or audited != (head, loaded.state.schema["schema-id"]):
                self._audits_again = False
                self.audit(loaded)
                if self.audits:
                    continue
            return loaded, self._edit(loaded, files)

    def audit(self, loaded: LoadedTable) -> AuditReport:
        """Audit the branch's head. A failure is dealt with as the stage's policy says."""
        head, engine = loaded.state.head(self.record.branch.name), self.workspace.table.engine
        assert head is not None
        if len(self.audits) < len(self.record.audits):
            self._refuse("it must be audited again, and its audits that are Python code were not passed here")
        self.workspace.notice_outside_writes(loaded.state)
        report, refusal = AuditReport(True, None, ()), None
        if self.audits:
            with ExitStack() as cleanup:
                whole = any(step.verb == REBUILD for step in self.record.steps)
                batch, checks = (
                    Batch(engine, loaded, self.record.branch.base, head, cleanup, whole),
                    self.checks(loaded),
                )
                auditor = Auditor(batch, self.audits, checks)
                report = auditor.run()
                if not report.ok and self.side:
                    refusal = quarantine(self.workspace, self.side, batch, auditor, self.audits, checks, report)
                    if refusal is None:
                        return self.audit(self.workspace.load())
        self.report = report
        self.workspace.update(report=report.stored(), head=head, state="audited" if report.ok else "failed")
        self.workspace.update(audited=head if report.ok else None, audited_schema_id=loaded.state.schema["schema-id"])
        if not report.ok:
            self._fail(report, refusal)
        if self.side:
            self.side.clear_from(len(self.record.quarantined))
        return report

    def set_aside(self, rows: DataFrame, count: int) -> None:
        """Quarantine rows that were never staged. They have the table's columns, and their reasons."""
        assert self.side is not None
        self.side.store(rows, len(self.record.quarantined), self.workspace.load().state.format_version)
        self.workspace.update(quarantined=(*self.record.quarantined, count))

    def checks(self, loaded: LoadedTable) -> list[Check]:
        if not self.audits:
            return []
        engine, schema = self.workspace.table.engine, loaded.state.schema["schema-id"]
        scope = Scope(engine, read_snapshot(engine, loaded, None), loaded.name, self.others())
        checks = prepare(scope, self.audits, tried=self._tried_schema == schema)
        self._tried_schema = schema
        return checks

    def finish(self, loaded: LoadedTable, edit: Edit) -> PublishResult:
        self.workspace.table.engine.refresh_cached(loaded.name)
        snapshot = edit.draft.snapshot.id if edit.draft else loaded.state.head(self.record.branch.target)
        written = self.record.written_ms
        delay = None if written is None else dt.timedelta(milliseconds=now_ms() - written)
        if self.side and edit.draft:
            self.side.settle(edit.draft.snapshot)
        return self.result(published=True, snapshot_id=snapshot, delay=delay)

    def discard(self) -> None:
        if self.workspace.discard() and self.side:
            self.side.withdraw()

    def result(self, **outcome: Any) -> PublishResult:
        record = self.record
        return PublishResult(
            table=str(self.workspace.table.name),
            target=record.branch.target,
            report=self.report or (AuditReport.restore(record.report) if record.report else None),
            quarantined=sum(record.quarantined),
            quarantine_table=str(self.side.table.name) if self.side and record.quarantined else None,
            replays=self.replays,
            reruns=self.reruns,
            schema_changes=tuple(record.schema_changes),
            **outcome,
        )

    def _done_elsewhere(self, loaded: LoadedTable) -> PublishResult | None:
        state, record = loaded.state, self.record
        if not self.workspace.is_open(state) and (snapshot := record.published_as(state)):  # by another process
            return self.result(published=False, already_published=True, snapshot_id=snapshot)
        if (receipt := earlier_publish(loaded, record)) is None:
            return None
        self.workspace.discard()
        return self.result(published=False, already_published=True, snapshot_id=receipt.snapshot_id)

    def _head(self, loaded: LoadedTable) -> int:
        state, record = loaded.state, self.record
        head = state.head(record.branch.name)
        assert head is not None
        if record.audited not in (None, head):
            self._refuse(f"{record.branch.name} was written to after its audit; run stage.audit() to accept that")
        self.workspace.notice_outside_writes(state)
        if record.branch.base is not None and record.branch.base not in state.snapshots:
            self._refuse("the snapshot that it began from is gone")
        written = [s["fields"] for s in state.raw["schemas"] if s["schema-id"] == record.schema_id]
        if written and (column := breaks_files(written[0], state.fields)):
            self._refuse(f"the column {column!r} changed in a way that the staged files may not fit")
        return head

    def _catch_up(self, loaded: LoadedTable, files: Comparison) -> bool:
        """Bring the stage onto the target's head if that takes a commit, and say whether it did."""
        branch = self.record.branch
        head = Branch.new(loaded.state, branch.target).base if branch.base is None else loaded.state.head(branch.target)
        is_outdated = loaded.state.format_version >= 3 and drafts.adds_position_delete_files(files)
        if head == branch.base and not is_outdated:
            return False
        if not self.follows_target:
            self._refuse(f"{branch.target} moved")
        if self.replays + self.reruns >= ATTEMPTS:
            self._refuse(f"{branch.target} moved {ATTEMPTS} times while the stage was catching up")
        if head is None and branch.target not in loaded.state.refs and branch.target != MAIN:
            self._refuse(f"the branch {branch.target} was dropped")
        why = "the table was upgraded to a format that does not take the stage's delete files" if is_outdated else None
        why = why or obstacle(self.workspace.table.engine, loaded, files, self.record.steps, branch.base, head)
        if why is None:
            if not self._dependence(loaded).on_table:
                self.replays = 1
                return False
            moved, edit = branch.rebasing(loaded, files)
            edit = self._tidying(loaded, edit, files)
            assert edit.draft is not None
            self.workspace.commit_once(
                loaded, replace(self.record, branch=moved, head=edit.draft.snapshot.id, audited=None), edit
            )
            self.replays, self._settled = self.replays + 1, edit.draft.snapshot.id
        elif hindrance := self.writes.obstacle():
            self._refuse(f"{branch.target} moved ({why}), and {hindrance}")
        else:
            schema = loaded.state.schema["schema-id"]
            self.workspace.redo(head, head, self.writes.run_again, quarantined=(), schema_id=schema)
            self.reruns += 1
        return True

    def _dependence(self, loaded: LoadedTable) -> Dependence:
        return Dependence.of(self.workspace.table.engine, loaded, self.checks(loaded))

    def _settle_lineage(self, loaded: LoadedTable, head: int) -> bool:
        """Say whether rows had to be rewritten so that they take the sequence number of the publish."""
        space, base = self.workspace, self.record.branch.base
        if head == self._settled or not (update := correction(loaded.state, base, head)):
            return False
        was_audited = self.record.audited == head
        space.redo(base, head, lambda fork: self.writes.run(update, fork))
        space.update(audited=self.record.head if was_audited else None)  # no value has changed
        self._settled = self.record.head
        return True

    def _tidying(self, loaded: LoadedTable, edit: Edit, files: Comparison) -> Edit:
        """Files that one write added and the next replaced go with the staged snapshots: no expiry would see them."""
        if not may_delete(loaded.state) or any(step.verb == OUTSIDE_WRITE for step in self.record.steps):
            return edit  # a write from outside may have added files that are someone else's
        return replace(edit, unused_files=drafts.passing_files(loaded, edit.remove_snapshots, files))

    def _edit(self, loaded: LoadedTable, files: Comparison) -> Edit:
        record = self.record
        if drafts.is_empty(files) and not (record.tokens or record.position or record.tag):
            return Edit(refs=record.branch.dropping(loaded.state), properties={record.key: None})
        if record.tag is not None and record.tag in loaded.state.refs:
            self._refuse(f"a ref named {record.tag!r} was made meanwhile")
        who = (record.branch.id, record.name, record.owner, record.tokens[:20])
        restored = record.restores or Restored(dict.fromkeys(record.revokes, 0), {})
        filed = self.side.filed(sum(record.quarantined)) if self.side else restored.quarantine
        note = PublishNote(*who, record.written_ms, record.report, sum(record.quarantined), filed)
        tokens = {digest(token): min(FOREVER_MS, now_ms() + record.token_span_ms) for token in record.tokens}
        positions = {record.position.name: record.position.value} if record.position else restored.positions
        summary = {keys.PUBLISH_NOTE: note.text()}
        edit = record.branch.publishing(loaded, files, {**tokens, **restored.tokens}, positions, summary)
        edit = self._tidying(loaded, edit, files)
        assert edit.draft is not None
        refs = {record.tag: Ref(edit.draft.snapshot.id, "tag")} if record.tag else {}
        refs |= {record.pin[0]: kept(record.pin[1], "tag")} if record.pin else {}
        return replace(edit, refs={**edit.refs, **refs}, properties={**edit.properties, record.key: None})

    def _fail(self, report: AuditReport, refusal: str | None) -> NoReturn:
        record, name = self.record, self.workspace.table.name
        if record.on_failure == "discard":
            self.discard()
            fate = "The stage was discarded."
        else:
            self.workspace.save()
            fate = f"The stage is kept: look at it with table.stage({record.name!r}), then publish or discard it."
        notes = [f"Nothing {'more ' * bool(record.quarantined)}was quarantined: {refusal}."] if refusal else []
        if record.schema_changes:
            notes.append(f"The table's schema did change, and stays so: {', '.join(record.schema_changes)}.")
        head = f"An audit of {name} failed, so nothing was published to {record.branch.target}."
        raise AuditFailed("\n".join([head, str(report), *notes, fate]), report, record.name, table=name)

    def _refuse(self, why: str) -> NoReturn:
        self.workspace.save()
        name, table = self.record.name, self.workspace.table.name
        reason = f"The stage {name!r} of {table} was not published: {why}."
        advice = f"It is kept: table.stage({name!r}) reopens it. Or discard it and write again."
        raise PublishConflict(f"{reason} {advice}", name, table=table, reason=reason)
