"""A stage's branch and record in the catalog: open them, keep them in step, and drop them."""

from __future__ import annotations

import datetime as dt
import json
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import PublishConflict, SparkIceError
from spark_ice.iceberg.state import TableState, now_ms
from spark_ice.operations.refs import idle_adoption_pins
from spark_ice.operations.writes import Destination
from spark_ice.publish.branch import Branch, kept, land
from spark_ice.wap.record import OUTSIDE_WRITE, StageInfo, StageRecord, Step, records

log = logging.getLogger(__name__)


class Workspace:
    def __init__(self, table: TableHandle, record: StageRecord) -> None:
        self.table = table
        self.record = record
        self._stored = record
        self._sent: StageRecord | None = None
        self._owed: StageRecord | None = None
        self.broken = False

    def opened(self, record: StageRecord) -> None:
        self.record = self._stored = record

    def update(self, **changes: Any) -> None:
        """Change the record in memory; `save` stores it."""
        self.record = replace(self.record, **changes)

    def load(self) -> LoadedTable:
        self.settle()
        loaded = self.table.load()
        self.require_open(loaded.state)
        return loaded

    def is_open(self, state: TableState) -> bool:
        stored = StageRecord.named(state, self.record.name)
        return stored is not None and stored.branch.id == self.record.branch.id and stored.branch.name in state.refs

    def require_open(self, state: TableState) -> None:
        """Also takes up what another process did to the stage, if this one has nothing in hand."""
        name, stored = (
            f"The stage {self.record.name!r} of {self.table.name}",
            StageRecord.named(state, self.record.name),
        )
        if stored is None or not self.is_open(state):
            raise PublishConflict(
                f"{name} is gone: another process published, discarded or replaced it.", table=self.table.name
            )
        if self.broken:
            raise PublishConflict(
                f"{name} is half written, since a write failed. Nothing was published.", table=self.table.name
            )
        if not _is_copy_of(stored, self._stored):
            other_audits = json.dumps(stored.audits) != json.dumps(self._stored.audits)
            if self.record != self._stored or stored.state == "writing" or other_audits:
                raise PublishConflict(
                    f"{name} was changed by another process. Reopen it.", self.record.name, table=self.table.name
                )
            self.opened(stored)

    def notice_outside_writes(self, state: TableState) -> None:
        """A write that did not come through the stage can't be run again, and may have read anything."""
        if (head := state.head(self.record.branch.name)) != self.record.head:
            self.update(head=head, steps=(*self.record.steps, Step(OUTSIDE_WRITE, "anything")))

    def destination(self) -> Destination:
        return Destination(self.table.engine, self.load(), self.record.branch.name)

    def save(self) -> None:
        if self.record != self._stored:
            self.commit(lambda _: (self.record, Edit()))

    def commit(self, plan: Callable[[LoadedTable], tuple[StageRecord, Edit]]) -> None:
        """Land an edit together with the record that goes with it."""
        retrying(lambda: self.commit_once(loaded := self.load(), *plan(loaded)))

    def commit_once(self, loaded: LoadedTable, record: StageRecord, edit: Edit) -> None:
        record = replace(record, updated_ms=now_ms())
        edit = replace(edit, properties={**edit.properties, record.key: record.text()})
        self._sent = record
        land(self.table.engine, [(loaded, edit)])
        self.record = self._stored = record

    def redo(self, base: int | None, start: int | None, work: Callable[[Branch], object], **changes: Any) -> None:
        """Do `work` on a second branch that begins at `start`, and make that the stage only once it is whole."""
        fork = self.record.branch.fork(base)
        self.commit(lambda loaded: (self.record, fork.opening(loaded, start)))
        work(fork)

        def switch(loaded: LoadedTable) -> tuple[StageRecord, Edit]:
            head = loaded.state.head(fork.name)
            record = replace(self.record, branch=fork, head=head, audited=None, **changes)
            return record, Edit(refs=fork.dropping(loaded.state, keep=fork))

        self.commit(switch)

    def reset(self, branch: Branch, head: int | None) -> None:
        assert head is not None
        self.commit(lambda _: (self.record, Edit(refs={branch.name: kept(head)})))

    def take_back(self, before: StageRecord) -> None:
        """Undo writes that failed halfway. If even that fails, the stage is unpublishable until `settle` succeeds."""
        if self._owed or not self.broken:
            self._owed = before
            self.settle()

    def settle(self) -> bool:
        """Do the taking back that a full disk or an outage has prevented so far. Returns whether none is left."""
        if (before := self._owed) is None:
            return True
        self._owed, self.broken = None, False
        try:
            state = self.table.load().state
            stored, sent = StageRecord.named(state, before.name), self._sent
            if stored and sent and stored.branch == before.branch and _is_copy_of(stored, sent):
                self._stored = sent  # the commit landed, though its caller never heard so
            self.require_open(state)
            self.record = before
            self.save() if state.head(before.branch.name) == before.head else self.reset(before.branch, before.head)
        except BaseException as failure:
            self._owed, self.broken = None if isinstance(failure, PublishConflict) else before, True
            if not isinstance(failure, SparkIceError):
                raise
            log.warning("The stage %s of %s is left half written: %s", before.name, self.table.name, failure)
        return self._owed is None

    def discard(self) -> bool:
        """Returns whether the stage was still open."""
        was_open: list[bool] = []

        def plan(state: TableState) -> Edit:
            was_open.append(self.is_open(state))
            return discarding(state, self.record)

        self.table.edit(plan)
        return was_open[-1]


def _is_copy_of(stored: StageRecord, ours: StageRecord) -> bool:
    return stored.text() == (text := ours.text()) or stored.text() == StageRecord.parse(text, ours.name).text()


def discarding(state: TableState, record: StageRecord) -> Edit:
    stored = StageRecord.named(state, record.name)
    ours = stored is not None and stored.branch.id == record.branch.id
    return Edit(refs=record.branch.dropping(state), properties={record.key: None} if ours else {})


def discard_abandoned(table: TableHandle, idle: dt.timedelta, *, dry_run: bool = False) -> list[StageInfo]:
    """Drop the stages that nothing has touched for this long. The age is the stage's own, not its snapshot's."""
    found: list[StageInfo] = []

    def plan(state: TableState) -> Edit | None:
        old = [record for record in records(state) if record.info(state).idle >= idle]
        found[:] = [record.info(state) for record in old]
        edits = [] if dry_run else [discarding(state, record) for record in old]
        refs = {name: ref for edit in edits for name, ref in edit.refs.items()}
        refs |= {} if dry_run else dict.fromkeys(idle_adoption_pins(state))
        return Edit(refs=refs, properties={key: None for edit in edits for key in edit.properties})

    table.edit(plan)
    return found
