"""A stage: writes that nobody sees until their audits pass, and then everybody sees at once."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Literal

from pyspark.sql import DataFrame

import spark_ice.wap.blocks as blocks
from spark_ice.audits import Audit, AuditReport, from_spec
from spark_ice.audits.model import audit_list
from spark_ice.audits.specs import to_spec
from spark_ice.changes import ChangeSet, handed_out
from spark_ice.common.durations import Age
from spark_ice.common.options import public, require_choice
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.interrupts import StillRunning
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.iceberg.state import MAIN, now_ms
from spark_ice.operations.refs import positive_ms
from spark_ice.publish.branch import Branch
from spark_ice.wap.opening import open_stage, this_owner, token_list
from spark_ice.wap.options import OnFailure, Position, Quarantine, default_token_span, failure_policy
from spark_ice.wap.publisher import Publisher
from spark_ice.wap.quarantine import SideTable
from spark_ice.wap.record import StageInfo, StageRecord, records
from spark_ice.wap.result import PublishResult
from spark_ice.wap.verbs import Verbs
from spark_ice.wap.workspace import Workspace

log = logging.getLogger(__name__)


@public
class Stage(Verbs):
    """Get one from `Table.wap`, which describes the options, or from `Table.stage`.

    Each write is a commit to the stage's own branch. The target changes only at the publish.
    """

    def __init__(
        self,
        table: TableHandle,
        *,
        audits: Audit | Sequence[Audit] = (),
        token: str | Sequence[str] | None = None,
        token_span: Age | None = None,
        name: str | None = None,
        target: str = MAIN,
        tag: str | None = None,
        on_failure: OnFailure = "keep",
        on_conflict: Literal["retry", "fail"] = "retry",
        publish: bool = True,
        allow_schema_change: bool = False,
        owner: str | None = None,
        replace: bool = False,
        position: Position | None = None,
    ) -> None:
        policy = failure_policy(on_failure)
        require_choice("on_conflict", on_conflict, ("retry", "fail"))
        if name is not None and not (isinstance(name, str) and name):
            raise UsageError(f"A stage's name is a string that is not empty, not {name!r}.")
        blocks.discard_left(table)
        loaded, audits = table.load(), audit_list(audits)
        branch, now = Branch.new(loaded.state, target), now_ms()
        record = StageRecord(
            name or branch.id,
            branch,
            owner or this_owner(),
            now,
            now,
            loaded.state.schema["schema-id"],
            tokens=token_list(token),
            token_span_ms=positive_ms(
                default_token_span(loaded.state) if token_span is None else token_span, "token_span"
            ),
            position=position,
            tag=tag,
            on_failure=policy if isinstance(policy, str) else "keep",
            quarantine=policy if isinstance(policy, Quarantine) else None,
            allow_schema_change=allow_schema_change,
        )
        stored = record.as_read("The options of this stage")
        record = dataclasses.replace(record, owner=stored.owner, position=stored.position)
        self._attach(table, record, audits, publish=publish, fresh=True, follows_target=on_conflict == "retry")
        if not allow_schema_change:  # else an audit may name a column that is yet to come
            self.publisher.checks(loaded)
        if self.publisher.side:
            self.publisher.side.check()
        self._workspace.update(audits=_specs(audits))
        with self._abandoned_if_interrupted():
            record, receipt = open_stage(table, loaded, self._workspace.record, replace)
            self._workspace.opened(record)
            if not receipt and (old := StageRecord.named(loaded.state, record.name)) and old.quarantine is not None:
                SideTable(table, old, Stage).withdraw()
        if receipt:
            self._result = self.publisher.result(
                published=False, already_published=True, snapshot_id=receipt.snapshot_id
            )

    @classmethod
    def reopen(cls, table: TableHandle, name: str, *, audits: Sequence[Audit] | None = None) -> Stage:
        """What `Table.stage` calls. It commits nothing of its own."""
        blocks.discard_left(table)
        state = table.load().state
        if (record := StageRecord.named(state, name)) is None:
            known = ", ".join(repr(record.name) for record in records(state)) or "none"
            raise UsageError(f"{table.name} has no open stage {name!r}; it may be published. Open stages: {known}.")
        stage = cls.__new__(cls)
        stored = [from_spec(spec) for spec in record.audits if "kind" in spec]
        stage._attach(table, record, stored if audits is None else audit_list(audits), publish=True, fresh=False)
        if audits is None:
            stage._lacking = [spec["name"] for spec in record.audits if "kind" not in spec]
        else:
            stage._workspace.update(audits=_specs(audits), audited=None)
        return stage

    def _attach(
        self,
        table: TableHandle,
        record: StageRecord,
        audits: list[Audit],
        *,
        publish: bool,
        fresh: bool,
        follows_target: bool = True,
    ) -> None:
        super().__init__(Workspace(table, record), fresh=fresh)
        side = SideTable(table, record, Stage) if record.quarantine is not None else None
        self.publisher: Publisher = Publisher(self._workspace, audits, self._writes, side, follows_target)
        self._publishes = publish
        self._lacking: list[str] = []
        self._entered_with = record

    @property
    def name(self) -> str:
        """The name by which `Table.stage` reopens it."""
        return self._workspace.record.name

    @property
    def branch(self) -> str:
        """The Iceberg branch that holds the staged work, for readers in any engine."""
        return self._workspace.record.branch.name

    @property
    def already_published(self) -> bool:
        """The token was used before, so this stage's writes do nothing."""
        return self._result is not None and self._result.already_published

    @property
    def closed(self) -> bool:
        """Published or discarded."""
        return self._result is not None

    @property
    def result(self) -> PublishResult:
        """What came of the stage, or how it stands so far."""
        return self._result or self.publisher.result(published=False)

    def info(self) -> StageInfo:
        """The stage as `Table.stages` lists it. It commits nothing."""
        return self._workspace.record.info(self._workspace.load().state)

    def read(self) -> DataFrame:
        """The table with the staged writes so far, audited or not. It commits nothing."""
        table, record = self._workspace.table, self._workspace.record
        loaded = table.load() if self._result else self._workspace.load()
        self._was_read = True
        return read_snapshot(
            table.engine, loaded, loaded.state.head(record.branch.target if self._result else self.branch)
        )

    def changes(self, keys: str | Sequence[str] = ()) -> DataFrame:
        """What the stage would change, in the form of `Table.changes`. It commits nothing.

        The rows are readable until the stage is published.
        """
        loaded, engine = self._workspace.load(), self._workspace.table.engine
        self._was_read = True
        with ChangeSet(engine, loaded, self._workspace.record.branch.base, loaded.state.head(self.branch)) as changes:
            return handed_out(changes, keys)

    def audit(self) -> AuditReport:
        """Run the audits on the branch as it is now, and commit the verdict to the stage's record.

        The target does not change. Raises AuditFailed.
        """
        if self.already_published:
            return AuditReport(True, None, ())
        self._require_whole(audits=True)
        report = self.publisher.audit(self._workspace.load())
        if self._in_block:  # more writes may come, and a crash before them must leave nothing publishable
            self._workspace.update(state="writing")
        self._workspace.save()
        return report

    def publish(self) -> PublishResult:
        """Audit if need be, and commit the stage to its target as one snapshot.

        Raises AuditFailed or PublishConflict.
        """
        if self._result is None:
            self._require_whole(audits=False)
            self._result = self.publisher.publish()
        return self._result

    def discard(self) -> None:
        """Drop the stage, in one commit. Its files go with the next snapshot expiry."""
        if self._result is None:
            blocks.leave(self._workspace)
            self.publisher.discard()
            self._result = self.publisher.result(published=False)

    def __enter__(self) -> Stage:
        if self._result is None and not self._fresh:
            self._require_whole(audits=False)
        self._in_block, self._entered_with = True, self._workspace.record
        blocks.enter(self._workspace)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._in_block = False
        blocks.leave(self._workspace)
        if self._result is not None or getattr(error, "stage", None) == self.name:
            return  # closed, or failed in stage.audit() or stage.publish(), which have dealt with it
        if error is not None:
            self._abandon()
            return
        with self._abandoned_if_interrupted():
            self.seal()
            self.publish() if self._publishes else self._workspace.save()

    def seal(self) -> None:
        """Note that the block's writes are complete. It commits nothing."""
        self._in_block = False
        blocks.leave(self._workspace)
        if (record := self._workspace.record).state == "writing":
            self._workspace.update(state="written" if record.audited is None else "audited")

    def close(self, result: PublishResult) -> None:
        """Note that a `StageGroup` has published this stage. It commits nothing."""
        self._result = result

    @contextmanager
    def _abandoned_if_interrupted(self) -> Iterator[None]:
        """For the commits that open and end a block. One that was already sent has landed, so the catalog is asked."""
        try:
            yield
        except StillRunning:
            raise
        except (KeyboardInterrupt, SystemExit):
            with suppress(SparkIceError):
                if self._workspace.is_open(self._workspace.table.load().state):
                    self._abandon()
            raise

    def _abandon(self) -> None:
        """Undo a block that raised: a new stage goes, and a reopened one is put back as it was."""
        try:
            if self._fresh:
                self.discard()
            elif self._entered_with.branch == self._workspace.record.branch:
                blocks.take_back(self._workspace, self._entered_with)
        except SparkIceError as failure:
            if self._fresh:
                blocks.discard_later(self._workspace)
            log.warning(
                "The stage %s of %s is left for maintenance: %s", self.name, self._workspace.table.name, failure
            )

    def _require_whole(self, *, audits: bool) -> None:
        record, table = self._workspace.record, self._workspace.table
        if self._result is not None:
            raise UsageError(f"The stage {self.name!r} of {table.name} is closed.")
        self._require_finished()
        if self._lacking:
            loaded = table.load()
            moved = loaded.state.head(record.branch.target) != record.branch.base
            if (
                audits
                or moved
                or record.audited is None
                or record.audited_schema_id != loaded.state.schema["schema-id"]
            ):
                raise UsageError(
                    f"The audit {self._lacking[0]} of the stage {self.name!r} is Python code or holds a DataFrame,"
                    f" so it was not stored. Pass all the audits again: table.stage({self.name!r}, audits=[...])."
                )
            self.publisher.follows_target = False


def _specs(audits: Sequence[Audit]) -> list[Mapping[str, object]]:
    """Of one that can't be stored, only the name."""
    return [to_spec(audit) or {"name": audit.name} for audit in audits]
