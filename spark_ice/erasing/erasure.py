"""One run of an erasure. Each step looks at the tables as they are, so a rerun finishes what a killed run began."""

from __future__ import annotations

import datetime as dt
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

from typing_extensions import Unpack

from spark_ice.cdc import erased
from spark_ice.common.durations import Age, parse_duration
from spark_ice.common.graphs import downstream
from spark_ice.common.options import public
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.erasing import branches, history, memory, reach, scope, side_tables, stages
from spark_ice.erasing.condition import Condition
from spark_ice.erasing.following import Followers, correct_records, obstacle, refresh
from spark_ice.erasing.history import AGAIN, Expiry, Permits
from spark_ice.erasing.leftovers import Leftovers
from spark_ice.erasing.marker import Marker
from spark_ice.erasing.member import Member
from spark_ice.erasing.results import EraseResult, HolderKind
from spark_ice.erasing.survey import Survey, survey
from spark_ice.errors import CommitStateUnknown, ServiceError, SparkIceError, SparkStopped, UsageError
from spark_ice.iceberg.state import MAIN, TableState, now_ms
from spark_ice.metadata.locations import canonical, scheme
from spark_ice.monitoring.outcomes import Failure
from spark_ice.records.keys import CDC

log = logging.getLogger(__name__)
_ROUNDS, _MOST_HELD = 8, 1000


class EraseOptions(TypedDict, total=False):
    """The options of `Table.erase`."""

    remove_tags: bool
    values: str | Sequence[str]
    idle_for: Age
    block_keys: bool


@public
def erase(table: TableHandle, where: str, *, dry_run: bool = False, **options: Unpack[EraseOptions]) -> EraseResult:
    """See `Table.erase`."""
    run = _Erasure(TableHandle(table.engine.plain(), table.name), where, **options)
    return run.foresee() if dry_run else run.carry_out()


class _Erasure:
    def __init__(
        self,
        table: TableHandle,
        where: str,
        *,
        remove_tags: bool = False,
        values: str | Sequence[str] = (),
        idle_for: Age = dt.timedelta(hours=24),
        block_keys: bool = True,
    ) -> None:
        texts = [values] if isinstance(values, str) else list(values)
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise UsageError("Each of values is a text that is not empty, such as a name or a phone number.")
        if not all(isinstance(flag, bool) for flag in (remove_tags, block_keys)):
            raise UsageError("remove_tags and block_keys are True or False.")
        self._began_ms, self._idle_for, self._blocks = now_ms(), parse_duration(idle_for), block_keys
        if self._idle_for < dt.timedelta():
            raise UsageError("idle_for can't be negative.")
        loaded = table.load()
        if scheme(canonical(loaded.state.location)) not in ("", "s3"):
            raise UsageError(
                f"An erasure can prove its result only on a local disk or S3, and {table.name} is on neither."
            )
        self._condition = Condition(table.engine, loaded, where, texts)
        self._remove_tags = remove_tags
        self._take(scope.members(table, loaded.state, self._condition))
        self._failed: dict[tuple[Member, HolderKind], Failure] = {}
        self._blocked_for: set[str] | None = None
        self._has_paused = False
        if (found := survey(self._table)).matched:
            with found.matching() as rows:
                self._condition.learn(rows)

    def _take(self, members: list[Member]) -> None:
        self._members, self._table, self._reads = members, members[0], {one.uuid: one.reads for one in members}
        self._memories = {one.handle.name: one for one in members if one.role == "CDC memory"}
        self._rejects = [one for one in members if one.role == "quarantine" and one.test]
        self._permits = Permits(self._remove_tags, self._idle_for, {one.uuid for one in members if one.is_derived})

    def foresee(self) -> EraseResult:
        self._activate()
        pointer, side = memory.standing(self._table, self._memories)
        if self._blocks and self._table.is_active:
            memory.block_keys(self._table, side, self._rejects, dry_run=True)
        for member in (one for one in self._members if one.is_active and one.role != "consumer"):
            found = survey(member)
            heads = {name: found.state.head(name) for name in branches.user_branches(found)}
            heads |= {MAIN: pointer.snapshot} if pointer and member is side else {}
            rows = {name: found.live_rows(head) for name, head in heads.items()}
            holding = stages.holding(found)
            member.count(
                rows=rows.pop(MAIN, 0),
                rows_elsewhere=sum([*rows.values(), *(stages.staged_rows(found, record) for record in holding)]),
                stages=tuple(self._condition.texts.hidden_in(record.name) for record in holding),
                files_rewritten=len({scan.path for head in heads.values() if head for scan in found.to_rewrite(head)}),
            )
            member.done = replace(member.done, refreshed="needed" if member.is_derived else None)
            if member.is_derived and not member.owners and (why := obstacle(member, found.loaded)):
                member.hold("derived table", why, f"Do that after the erasure, and {AGAIN}")
            Expiry(found, replace(self._permits, foreseen=True)).report()
        return self._proved(dry_run=True)

    def carry_out(self) -> EraseResult:
        try:
            for _ in range(_ROUNDS + len(self._members)):
                if not self._round():
                    break
        finally:
            if self._has_paused:
                with suppress(SparkIceError):  # the pause also ends by itself
                    erased.pause(self._table.handle, is_over=True)
        seen = Followers(self._members)
        for member in (one for one in self._members if one.is_derived and not one.holders):
            if not seen.has_clean_rows(member, seen[member].state.head()):
                failure = self._failed.get((member, "derived table"))
                message = "Its rows are still made from those that were erased." + (
                    f" {failure.message}" if failure else ""
                )
                member.hold("derived table", message, f"Refresh or drop it, and {AGAIN}")
        pointer, side = memory.standing(self._table, self._memories)
        for member in (one for one in self._members[::-1] if one.role != "consumer"):
            if member.is_active:
                correct_records(member, self._members)
                history.expire(
                    member, replace(self._permits, standing=pointer.branch if pointer and member is side else None)
                )
            else:
                history.delete_freed(member)
        result = self._proved(dry_run=False)
        for member in (one for one in self._members[::-1] if result.ok and one.is_active):
            member.handle.edit(self._unmarking)
        if held := sorted({name for member in self._members for name in member.held}):
            self._mark(self._table, held=tuple(held[:_MOST_HELD]))
        return result

    def _round(self) -> bool:
        """Says whether anything was changed. A catch-up leaves deleted rows behind, and a rewrite moves a source on."""
        self._activate()
        active = [one for one in self._members if one.is_active and one.role != "consumer"]
        for member in active:
            self._mark(member)
        changed = self._table.is_active and self._clear_memory()
        for member in (one for one in active if one.test and one.role != "CDC memory"):
            changed |= self._attempt(member, "branch", self._clear_branches)
        for member in (one for one in active if one.is_derived):
            owner = member.owners[0] if member.owners else member
            changed |= self._attempt(owner, "derived table", partial(self._catch_up, member))
            if any(one.role == "state" and not one.handle.find() for one in self._members):
                self._look_again()
                return True
        for member in active:
            changed |= (
                self._attempt(member, "branch", self._clear_main) if member.is_derived or member.is_opaque else False
            )
            changed |= self._attempt(member, "stage", partial(stages.clear_stages, idle_for=self._idle_for))
        return changed

    def _look_again(self) -> None:
        """A view's refresh has replaced its state tables. The other members keep all that is known of them."""
        table = self._table.handle
        fresh = scope.members(table, table.load().state, self._condition)
        kept = {one.uuid: one for one in (*fresh, *self._members)}
        for one in fresh:
            kept[one.uuid].reads, kept[one.uuid].owners = one.reads, [kept[owner.uuid] for owner in one.owners]
        self._take([kept[one.uuid] for one in fresh])

    def _activate(self) -> None:
        state = self._table.handle.load().state
        has_gaps = any(one.parent is not None and one.parent not in state.snapshots for one in state.snapshots.values())
        seeds = [one.uuid for one in self._members if one.is_active or _is_suspect(one, has_gaps)]
        reached = downstream(self._reads, seeds)
        for member in self._members:
            member.is_active = member.uuid in reached or (member.role == "CDC memory" and self._table.uuid in reached)
        if CDC in state.properties:  # a key may be known only to a side table
            self._table.is_active |= any(one.is_active for one in (*self._memories.values(), *self._rejects))

    def _mark(self, member: Member, **changes: Any) -> None:
        def plan(state: TableState) -> Edit | None:
            marker = replace(Marker.own_or_new(state, self._condition.text), **changes)
            return None if marker in Marker.all_of(state) else Edit(properties=marker.stored)

        member.handle.edit(plan)

    def _unmarking(self, state: TableState) -> Edit | None:
        marker = Marker.own(state, self._condition.text)
        return Edit(properties={marker.key: None}) if marker and not marker.freed else None

    def _clear_memory(self) -> bool:
        found, (pointer, side) = survey(self._table), memory.standing(self._table, self._memories)
        is_new = self._blocks and (self._blocked_for is None or not found.matched <= self._blocked_for)
        self._blocked_for = found.matched | (self._blocked_for or set())
        if has_keys := is_new and memory.block_keys(self._table, side, self._rejects, dry_run=False):
            for one in self._memories.values():
                one.forget_matches()
        if not (has_keys or (side and pointer and pointer.snapshot in survey(side).doomed)):
            return False
        return self._attempt(side or self._table, "branch", self._renew_memory)

    def _renew_memory(self, _: Member) -> bool:
        memory.renew(self._table, self._memories, self._pause)
        return True

    def _pause(self) -> None:
        self._has_paused = True
        erased.pause(self._table.handle)

    def _clear_branches(self, member: Member) -> bool:
        changed = False
        for name in (name for name in branches.user_branches(survey(member)) if name != MAIN or not member.is_derived):
            if (found := survey(member)).live_rows(found.state.head(name)):
                with self._unsealing(member):
                    member.count(**{"rows" if name == MAIN else "rows_elsewhere": branches.remove_rows(member, name)})
                changed = True
            if not member.is_opaque:
                on_race = self._pause if member is self._table else lambda: None
                changed |= branches.scrub(member, name, partial(_shows_none, name), on_race)
        return changed

    @contextmanager
    def _unsealing(self, member: Member) -> Iterator[None]:
        """What was made from rows that go only now is in doubt again."""
        below = downstream(self._reads, [member.uuid])
        opaque = [one for one in self._members if one.uuid in below and one.is_opaque]
        for one in opaque:
            self._mark(one, sealed=None)
        yield
        for one in (one for one in opaque if one.role == "quarantine"):
            self._mark(one, at_ms=now_ms())

    def _catch_up(self, member: Member, owner: Member) -> bool:
        """A state table is refreshed through the view that is its `owner`."""
        seen = Followers(self._members)
        full = owner.done.refreshed != "full" and seen.has_old_rejects(owner)
        is_first = owner.done.refreshed is None and not seen.has_clean_rows(member, seen[member].state.head())
        return (full or is_first or seen.lags(member)) and refresh(owner, self._members, full=full)

    def _clear_main(self, member: Member) -> bool:
        def may(found: Survey) -> bool:
            is_clean = Followers(self._members, found).has_clean_rows(member, found.state.head())
            return is_clean and _shows_none(MAIN, found)

        return branches.scrub(member, MAIN, may, lambda: None)

    def _attempt(self, member: Member, kind: HolderKind, step: Callable[[Member], bool]) -> bool:
        """One table's failure is reported, and the others go on. Its message may quote a row, so it is left out."""
        if (member, kind) in self._failed:
            return False
        try:
            return step(member)
        except (CommitStateUnknown, ServiceError, SparkStopped):
            raise
        except SparkIceError as failure:
            if member is self._table and kind == "branch":
                raise
            log.warning(
                "The erasure could not finish in %s: %s",
                member.handle.name,
                self._condition.texts.hidden_in(str(failure)),
            )
            self._failed[member, kind] = Failure.of(failure)
            return False

    def _proved(self, *, dry_run: bool) -> EraseResult:
        notes: list[str] = []
        for member in self._members[::-1]:
            left = Leftovers(member, self._idle_for, self._began_ms)
            notes += reach.out_of_reach(left.found)
            if member.role == "consumer":
                left.look_only()
                continue
            left.sweep(dry_run=dry_run)
            left.prove(dry_run=dry_run)
            notes += filter(None, [left.versions()])
            side_tables.report_doubts(member)
        holders = tuple(holder for member in self._members for holder in member.holders)
        beyond = tuple(map(self._condition.texts.hidden_in, [*dict.fromkeys(notes[::-1]), reach.ALWAYS]))
        done = tuple(member.done for member in self._members)
        return EraseResult(str(self._table.handle.name), dry_run, not holders, done, holders, beyond)


def _is_suspect(member: Member, has_gaps: bool) -> bool:
    """Where the history of the erasure's table `has_gaps`, it no longer shows what was once made from it."""
    if member.role == "consumer":
        return False
    found = survey(member)
    return found.is_suspect or (member.is_opaque and has_gaps and found.has_past_rows)


def _shows_none(branch: str, found: Survey) -> bool:
    return not found.live_rows(found.state.head(branch))
