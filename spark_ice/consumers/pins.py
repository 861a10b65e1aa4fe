"""Pins: the tags in a source that keep its consumers' positions from expiry, and the list of those consumers."""

from __future__ import annotations

import datetime as dt
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from spark_ice.common.durations import Age
from spark_ice.common.results import Result
from spark_ice.consumers.lag import lag, unseen
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, SparkIceError, UsageError
from spark_ice.iceberg.state import MAIN, Ref, TableState, instant, millis, now_ms
from spark_ice.operations.refs import positive_ms, retained_for
from spark_ice.records.keys import CONSUMER_PREFIX, NEWCOMER_PREFIX, PIN_REF_PREFIX
from spark_ice.records.model import Record, digest

log = logging.getLogger(__name__)
PIN_AGE = dt.timedelta(days=7)
FUNCTION = "function"


class Expired(CommitConflict):
    """A source's upkeep expired a snapshot that had no pin. The run has lost a race, and can start again."""

    @classmethod
    def of(cls, table: object, snapshot: int | None) -> Expired:
        message = f"Snapshot {snapshot} of {table} expired while it was being read. Keep more snapshots there."
        return cls(message, table=table)


@dataclass(frozen=True)
class Consumer(Result):
    """`lag` is the age of the oldest change that it has not seen. Without `pinned`, expiry may take its position."""

    name: str
    kind: str
    snapshot_id: int | None
    caught_up_at: dt.datetime
    commits_behind: int | None
    lag: dt.timedelta | None
    pinned: bool


@dataclass(frozen=True)
class ConsumerRecord(Record):
    """What a source knows of a consumer: the `snapshot` of `ref` that it has seen, and when it did.

    `target` keys the record. For a derived table it is the UUID, since each session may have its own name for a
    catalog. For a function it is the name, with the UUID and the branch of the table that it writes `into`, if any.
    """

    name: str
    kind: str
    ref: str
    snapshot: int | None
    at_ms: int
    target: str | None = None
    into: str | None = None

    @property
    def identity(self) -> str:
        return self.target or self.name

    @property
    def tag(self) -> str:
        return _tag(self.identity, self.snapshot)

    def tags(self, state: TableState) -> list[str]:
        """That of its position, and those of its runs that have not got as far as recording theirs."""
        return _tags(state, [self.identity])


@dataclass(frozen=True)
class Pin:
    """With `age` None, nothing is written to the source. It takes over the records and tags of `former` identities."""

    source: TableHandle
    consumer: str
    kind: str
    age: dt.timedelta | None
    ref: str = MAIN
    target: str | None = None
    former: tuple[str, ...] = ()
    into: str | None = None

    @property
    def identity(self) -> str:
        return self.target or self.consumer

    @property
    def key(self) -> str:
        return _key(self.identity)

    def tags(self, state: TableState) -> list[str]:
        return _tags(state, (self.identity, *self.former))

    def hold(self, snapshot: int | None) -> bool:
        """Keep a snapshot that is about to be read, beside the position that stands. False if that can't be done.

        Raises Expired if the snapshot is gone already. A function without a record signs its tag as a newcomer, since
        an erasure has to wait for it.
        """

        def plan(state: TableState) -> Edit:
            refs = self._holding(state, snapshot)
            signed = {_newcomer_key(self.identity): self._record(snapshot).text()}
            is_new = refs and self.kind == FUNCTION and self.key not in state.properties
            return Edit(refs=refs, properties=signed if is_new else {})

        is_written, is_gone = self._edit_for(snapshot, plan)
        if is_gone:
            raise Expired.of(self.source.name, snapshot)
        return is_written

    def let_go(self, before: TableState, snapshot: int | None) -> None:
        """Take back a `hold` that led to no publish. A tag that was there `before`, or marks the position, stays."""

        def plan(state: TableState) -> Edit:
            record = ConsumerRecord.find(state.properties, self.key)
            is_spare = tag in state.refs and (record is None or record.snapshot != snapshot)
            return Edit(refs={tag: None} if is_spare else {})

        if (tag := self._tag(snapshot)) not in before.refs:
            self._edit(plan)

    def drop(self, tags: Collection[str]) -> None:
        if tags:
            self._edit(lambda _: Edit(refs=dict.fromkeys(tags)))

    def keep(self, state: TableState, snapshot: int | None) -> bool:
        """For a consumer that is up to date: renew the pin once half of its age is gone. Says whether it holds."""
        if any(_key(identity) in state.properties for identity in self.former):
            held = any(state.refs[name].snapshot_id == snapshot for name in self.tags(state))
            return self.settle(snapshot, self.tags(state)) or held
        if snapshot is None or (tag := state.refs.get(self._tag(snapshot))) is None:
            return False
        record = ConsumerRecord.find(state.properties, self.key)
        if record is None or record.snapshot != snapshot:  # the run that got here was cut off before it said so
            self.settle(snapshot, self.tags(state))
        elif self.age is not None and is_running_out(state, tag, millis(self.age)):
            self.hold(snapshot)
        return True

    def settle(self, snapshot: int | None, superseded: Collection[str]) -> bool:
        """Record the new position, and let go of the tags that were there before this run. Says whether it holds."""
        is_written, is_gone = self._edit_for(snapshot, lambda state: self.settling(state, snapshot, superseded))
        return is_written and not is_gone

    def settling(self, state: TableState, snapshot: int | None, superseded: Collection[str]) -> Edit:
        old: dict[str, Ref | None] = {name: None for name in superseded if name != self._tag(snapshot)}
        replaced = dict.fromkeys(_keys(state, (self.identity, *self.former)))
        properties = {**replaced, self.key: self._record(snapshot).text()}
        return Edit(refs={**old, **self._holding(state, snapshot)}, properties=properties)

    def _record(self, snapshot: int | None) -> ConsumerRecord:
        return ConsumerRecord(self.consumer, self.kind, self.ref, snapshot, now_ms(), self.target, self.into)

    def _holding(self, state: TableState, snapshot: int | None) -> dict[str, Ref | None]:
        if self.age is None or snapshot is None or snapshot not in state.snapshots:
            return {}
        return {self._tag(snapshot): Ref(snapshot, "tag", retained_for(state, snapshot, self.age))}

    def _tag(self, snapshot: object) -> str:
        return _tag(self.identity, snapshot)

    def _edit_for(self, snapshot: int | None, plan: Callable[[TableState], Edit]) -> tuple[bool, bool]:
        """Whether the edit was made, and whether the snapshot had expired by then."""
        is_gone = False

        def watching(state: TableState) -> Edit:
            nonlocal is_gone
            is_gone = snapshot not in (None, *state.snapshots)
            return plan(state)

        return self._edit(watching), is_gone

    def _edit(self, plan: Callable[[TableState], Edit]) -> bool:
        if self.age is None:
            return False
        try:
            self.source.edit(plan)
        except SparkIceError as failure:
            log.warning(
                "%s is not pinned in %s, so expiry there may force a rebuild: %s",
                self.consumer,
                self.source.name,
                failure,
            )
            return False
        return True


def is_running_out(state: TableState, tag: Ref, age_ms: int) -> bool:
    return state.snapshots[tag.snapshot_id].timestamp_ms + (tag.max_ref_age_ms or 0) - now_ms() < age_ms / 2


def pin_age(pin_for: Age, pin: bool) -> dt.timedelta | None:
    age = dt.timedelta(milliseconds=positive_ms(pin_for, "pin_for"))
    return age if pin else None


def consumer_records(state: TableState) -> list[ConsumerRecord]:
    return _records(state, CONSUMER_PREFIX)


def function_records(state: TableState) -> list[ConsumerRecord]:
    """With the newcomers, whose first run has begun and has not succeeded. Their `snapshot` is no position."""
    return [one for one in consumer_records(state) if one.kind == FUNCTION] + _records(state, NEWCOMER_PREFIX)


def _records(state: TableState, prefix: str) -> list[ConsumerRecord]:
    stored = (ConsumerRecord.find(state.properties, key) for key in sorted(state.properties) if key.startswith(prefix))
    return [record for record in stored if record]


def consumers(state: TableState) -> list[Consumer]:
    found = []
    for record in consumer_records(state):
        commits, late = unseen(state, record.snapshot, record.ref), lag(state, record.snapshot, record.ref)
        behind, pinned = None if commits is None else len(commits), record.tag in state.refs
        found.append(Consumer(record.name, record.kind, record.snapshot, instant(record.at_ms), behind, late, pinned))
    for new in _records(state, NEWCOMER_PREFIX):
        if new.tags(state):
            found.append(Consumer(new.name, new.kind, None, instant(new.at_ms), None, None, True))
    return found


def release(source: TableHandle, name: str) -> None:
    """Forget a consumer and drop its pin. If it comes back after expiry, it starts over."""
    state = source.load().state
    records = [*consumer_records(state), *_records(state, NEWCOMER_PREFIX)]
    known = list(dict.fromkeys(record.name for record in records))
    full = name if name in known else str(source.engine.resolve(name))
    identities = {full, *(record.identity for record in records if full in (record.name, record.into))}
    if full not in known and (target := uuid_of(source.engine, full)):
        identities.add(target)
    if not _forgetting(state, identities):
        raise UsageError(f"{source.name} has no consumer {name!r}. Its consumers: {', '.join(known) or 'none'}.")
    forget(source, identities)


def forget(source: TableHandle, identities: Collection[str]) -> None:
    """Drop whatever records and tags these names and UUIDs have."""
    source.edit(lambda state: _forgetting(state, identities))


def move_record(source: TableHandle, record: ConsumerRecord, snapshot: int | None) -> None:
    """For a record that its consumer has left behind. Nothing is done if it has been written again meanwhile."""
    key = _key(record.identity)
    edit = Edit(refs={record.tag: None}, properties={key: replace(record, snapshot=snapshot).text()})
    source.edit(lambda state: edit if ConsumerRecord.find(state.properties, key) == record else None)


def uuid_of(engine: Engine, name: str) -> str | None:
    """None if this session finds no such table."""
    try:
        return engine.load(engine.resolve(name)).state.uuid
    except SparkIceError:
        return None


def _forgetting(state: TableState, identities: Collection[str]) -> Edit:
    return Edit(refs=dict.fromkeys(_tags(state, identities)), properties=dict.fromkeys(_keys(state, identities)))


def _id(identity: str) -> str:
    return digest(identity)[:12]


def _key(identity: str) -> str:
    return CONSUMER_PREFIX + _id(identity)


def _newcomer_key(identity: str) -> str:
    return NEWCOMER_PREFIX + _id(identity)


def _keys(state: TableState, identities: Collection[str]) -> list[str]:
    return [key for one in identities for key in (_key(one), _newcomer_key(one)) if key in state.properties]


def _tag(identity: str, snapshot: object) -> str:
    return f"{PIN_REF_PREFIX}{_id(identity)}_{snapshot}"


def _tags(state: TableState, identities: Collection[str]) -> list[str]:
    prefixes = tuple(_tag(identity, "") for identity in identities)
    return [name for name in state.refs if name.startswith(prefixes)]
