"""Decides what a refresh of a view is to do: nothing, a catch-up, or a rebuild."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from spark_ice.audits import Audit
from spark_ice.common.results import counted
from spark_ice.derived.catch_up import Mode
from spark_ice.derived.definition import Definition
from spark_ice.derived.target import TargetPosition, fingerprint, mirroring
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.loaded import LoadedTable
from spark_ice.views.costs import Timings, Work
from spark_ice.views.design import Design


@dataclass(frozen=True)
class Request:
    """`full` rebuilds the view and its state tables, and `anew` the view alone, even if nothing is new."""

    definition: Definition
    audits: list[Audit]
    overwrite: bool = False
    full: bool = False
    anew: bool = False
    with_states: bool = False


@dataclass(frozen=True)
class Choice:
    """With `by_parts`, the state tables are brought up to date and the view is made from them."""

    mode: Mode
    reason: str
    by_parts: bool


class Situation:
    """A view as it was `found`, against its sources. `upstream` is the version of every table that goes into it."""

    def __init__(
        self, found: LoadedTable | None, request: Request, design: Design, upstream: Mapping[str, int | None]
    ) -> None:
        self._found, self._request, self._design, self._upstream = found, request, design, upstream
        self._standing, self._meaning = TargetPosition.of(found), fingerprint(design.meaning)
        self._timings = Timings.of(found.state if found else None, self._meaning)
        self._has_states = len(design.parts) > 1

    @cached_property
    def changed(self) -> dict[str, FileDiff] | None:
        """For each source that has moved, the files that differ; None if some position is gone."""
        made_from, found = self._standing.progress.made_from if self._standing.progress else {}, {}
        for uuid, source in self._design.sources.items():
            if uuid not in made_from or made_from[uuid] not in (None, *source.table.state.snapshots):
                return None
            if made_from[uuid] != source.head:
                found[uuid] = source.since(self._design.engine, made_from[uuid]).files
        return found

    @property
    def files_changed(self) -> int | None:
        return None if self.changed is None else sum(len(diff.paths) for diff in self.changed.values())

    @cached_property
    def needs_reshaping(self) -> bool:
        """Whether it is to have other columns, or another layout."""
        if self._found is None:
            return False
        state, design = self._found.state, self._design
        both = (Definition.of(state), self._request.definition)
        layouts = [(one.partition_by, one.sort_by) if one else None for one in both]
        if layouts[0] != layouts[1] or state.columns != design.columns:
            return True
        return mirroring(state, None, "view", design.fields)[0].schema is not None

    @cached_property
    def choice(self) -> Choice:
        design, progress, strategy = self._design, self._standing.progress, self._request.definition.strategy
        may_keep, work = bool(design.parts) and strategy != "full", self._work
        takes_states = may_keep and self._has_states and self._request.with_states
        if (why := self._reason_to_start_over) or design.outside:
            return Choice("full", why or str(design.obstacle), may_keep)
        assert progress is not None
        if self.changed is None and may_keep and self._has_states and self.was_by_parts:
            return Choice("incremental", "its state tables go on from where they stand", True)
        if self.changed is None:
            return Choice("full", "the position was lost: a snapshot of a source has expired", may_keep)
        if not self.files_changed:
            is_new = self.changed or dict(progress.made_from) != self._upstream
            mode: Mode = "incremental" if is_new else "noop"
            return Choice(mode, "no row changed" if is_new else "nothing new", self.was_by_parts or takes_states)
        if not may_keep:
            return Choice("full", design.obstacle or 'its strategy is "full"', False)
        seconds = (self._timings.rebuild(work), self._timings.catch_up(work))
        if strategy == "auto" and not takes_states and work.is_weighed and seconds[0] < seconds[1]:
            return Choice("full", "a rebuild is cheaper: about {:.1f} s against {:.1f} s".format(*seconds), False)
        names = ", ".join(str(design.sources[uuid].table.name) for uuid, diff in self.changed.items() if diff)
        return Choice("incremental", f"{counted(self.files_changed, 'file')} changed in {names}", True)

    def lesson(self, mode: Mode, seconds: float) -> Timings | None:
        """The timings to store after the refresh. Only one that went as planned says what the next will take."""
        work = self._work
        if not (work.is_weighed and self._design.parts and mode == self.choice.mode):
            return None
        if mode == "full":
            return self._timings.after_rebuild(work, seconds, with_states=self.choice.by_parts and self._has_states)
        had_lagged = self._has_states and not self.was_by_parts
        return self._timings.after_catch_up(work, seconds) if work.changed_rows and not had_lagged else None

    @property
    def _reason_to_start_over(self) -> str | None:
        progress = self._standing.progress
        if self._standing.lost:
            return self._standing.lost
        if progress and progress.definition != self._meaning:
            return "the definition changed, or a table or a column that it uses did"
        if self.needs_reshaping:
            return "its layout changed"
        return "a rebuild was asked for" if self._request.full or self._request.anew else None

    @property
    def was_by_parts(self) -> bool:
        reached = self._standing.progress.reached if self._standing.progress else []
        return [one.source for one in reached] != list(self._design.sources)

    @cached_property
    def _work(self) -> Work:
        scans, changed = self._design.scans, self.changed or {}
        rows = sum(self._design.sources[uuid].rows for uuid in scans)
        diffs = [changed[uuid] for uuid in scans if changed.get(uuid)]
        return Work(rows, sum(diff.records for diff in diffs), len(diffs), len(self._design.parts))
