"""The stored record of an open stage: a table property, so any process finds it, with or without a JVM."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from spark_ice.common.results import Result
from spark_ice.iceberg.state import Snapshot, TableState, instant, now_ms
from spark_ice.publish.branch import Branch
from spark_ice.records.keys import PUBLISH_NOTE, STAGE_PREFIX
from spark_ice.records.model import Flag, Label, Record, digest
from spark_ice.wap.options import Position, Quarantine

OUTSIDE_WRITE = "outside write"
State = Literal["writing", "written", "audited", "failed"]


REBUILD = "rebuild"
"""The verb of a write that replaces all rows, and after which audits judge them all."""


@dataclass(frozen=True)
class Step:
    """One write, as far as it can be told in text.

    `reads` is what its outcome depends on: nothing, the rows that match `where`, the rows with the `keys` that it
    wrote, or anything. `call` is the method and arguments that run it again, if they hold no DataFrame.
    `zone` is the session's time zone, where the text's meaning may depend on it. `deletes` marks a merge or a
    statement that may delete rows. `meaning` is a digest of a statement's analyzed plan, which a rerun must match.
    `rows` counts the rows that the write was given, where that is known. `settings` is a digest of the session's
    other settings that may change a value of the text.

    The writer of a step that `looks_again` deals with rows that came meanwhile by itself, so they need no rerun. That
    of one which `is_sifted` has set the bad rows of its input aside, and no row may be taken out of its outcome.
    """

    verb: str
    reads: Literal["nothing", "where", "keys", "anything"]
    where: str | None = None
    keys: Sequence[str] = ()
    call: Mapping[str, Any] | None = None
    zone: str | None = None
    deletes: bool = False
    meaning: str | None = None
    rows: int | None = None
    settings: str | None = None
    looks_again: bool = False
    is_sifted: bool = False

    def means_the_same(self, zone: str, settings: Mapping[str, str]) -> bool:
        """Whether its text would give the same values in a session with this time zone and these settings."""
        return self.zone in (None, zone) and self.settings in (None, settings_digest(settings))


def settings_digest(settings: Mapping[str, str]) -> str:
    return digest(repr(sorted(settings.items())))[:12] if settings else ""


@dataclass(frozen=True)
class Quarantined:
    """Where a publish's rejected rows lie: under `batch`, within that time, in `table` (None: the default one).

    On the undo of a publish, `withdrawn` is that publish's snapshot. `place` is the namespace and name that the side
    table had. A consumer that starts over `replaces` the rows of earlier batches whose names begin so.
    """

    table: str | None
    batch: str
    since_ms: int
    until_ms: int
    withdrawn: int | None = None
    place: tuple[str, ...] = ()
    replaces: str | None = None

    @property
    def replacing_token(self) -> str:
        return f"replace {digest(self.batch)} {self.until_ms}"


@dataclass(frozen=True)
class Restored:
    """What an undo puts back with the rows: each token's digest and end (0: it is free), and each position's value."""

    tokens: Mapping[str, int]
    positions: Mapping[str, Any]
    quarantine: Quarantined | None = None


@dataclass(frozen=True)
class PublishNote(Record):
    """What a publish says of itself in its snapshot's summary. `report` has no sample rows."""

    id: str
    stage: str
    owner: Label
    tokens: Sequence[str]
    written_ms: int | None
    report: Mapping[str, Any] | None
    quarantined: int
    quarantine: Quarantined | None = None

    @classmethod
    def of(cls, snapshot: Snapshot) -> PublishNote | None:
        text = snapshot.summary.get(PUBLISH_NOTE)
        return cls.parse(text, f"The note on snapshot {snapshot.id}") if text else None


@dataclass(frozen=True)
class StageInfo(Result):
    """An open stage. `rows_added` and the others count what its commits wrote, from their summaries."""

    name: str
    state: State
    owner: str
    age: dt.timedelta
    idle: dt.timedelta
    created_at: dt.datetime
    target: str
    branch: str
    base: int | None
    head: int | None
    behind: bool
    tokens: Sequence[str]
    writes: Sequence[str]
    rows_added: int
    audits: Sequence[str]
    report: Mapping[str, object] | None
    schema_changes: Sequence[str]


@dataclass(frozen=True)
class StageRecord(Record):
    """`head` is the branch's snapshot after the stage's own last write, and `audited` the one that passed."""

    name: str
    branch: Branch
    owner: Label
    created_ms: int
    updated_ms: int
    schema_id: int
    state: State = "writing"
    head: int | None = None
    tokens: Sequence[str] = ()
    token_span_ms: int = 0
    revokes: Sequence[str] = ()
    position: Position | None = None
    tag: str | None = None
    pin: tuple[str, int] | None = None
    on_failure: str = "keep"
    quarantine: Quarantine | None = None
    allow_schema_change: Flag = False
    audits: Sequence[Mapping[str, Any]] = ()
    steps: Sequence[Step] = ()
    written_ms: int | None = None
    audited: int | None = None
    audited_schema_id: int | None = None
    report: Mapping[str, Any] | None = None
    quarantined: Sequence[int] = ()
    schema_changes: Sequence[str] = ()
    restores: Restored | None = None

    @property
    def key(self) -> str:
        return STAGE_PREFIX + self.name

    @classmethod
    def named(cls, state: TableState, name: str) -> StageRecord | None:
        text = state.properties.get(STAGE_PREFIX + name)
        return None if text is None else cls.parse(text, f"The record of the stage {name!r}")

    def published_as(self, state: TableState) -> int | None:
        """The snapshot in which this very stage was published, if it was and that is retained."""
        history, mark = state.ancestors(state.head(self.branch.target)), f'"id":"{self.branch.id}"'
        return next((snapshot.id for snapshot in history if mark in snapshot.summary.get(PUBLISH_NOTE, "")), None)

    def info(self, state: TableState) -> StageInfo:
        head, now = state.head(self.branch.name), now_ms()
        commits = state.between(self.branch.base, head) or []
        last = max([self.updated_ms, *(commit.timestamp_ms for commit in commits)])
        return StageInfo(
            name=self.name,
            state=self.state,
            owner=self.owner,
            age=instant(now) - instant(self.created_ms),
            idle=instant(now) - instant(last),
            created_at=instant(self.created_ms),
            target=self.branch.target,
            branch=self.branch.name,
            base=self.branch.base,
            head=head,
            behind=state.head(self.branch.target) != self.branch.base,
            tokens=self.tokens,
            writes=[step.verb for step in self.steps],
            rows_added=sum(commit.count("added-records") for commit in commits),
            audits=[spec["name"] for spec in self.audits],
            report=self.report,
            schema_changes=self.schema_changes,
        )


def records(state: TableState) -> list[StageRecord]:
    names = (key.removeprefix(STAGE_PREFIX) for key in state.properties if key.startswith(STAGE_PREFIX))
    found = (StageRecord.named(state, name) for name in names)
    return sorted((record for record in found if record), key=lambda record: record.created_ms)


def list_stages(state: TableState) -> list[StageInfo]:
    return [record.info(state) for record in records(state)]
