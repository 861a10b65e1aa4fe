"""The steps that rewrite main's files and change no row: each is planned, done, retried and proved the same way."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from spark_ice.common.results import counted
from spark_ice.common.retry import retrying
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance import health
from spark_ice.engine.maintenance.actions import without_dangling
from spark_ice.engine.maintenance.listing import live_manifests
from spark_ice.engine.maintenance.swapping import Swap
from spark_ice.errors import CommitConflict, SparkIceError, UsageError
from spark_ice.iceberg.state import MAIN
from spark_ice.maintenance import planner
from spark_ice.maintenance.planner import Decision
from spark_ice.maintenance.policy import StepName
from spark_ice.maintenance.proof import proved
from spark_ice.maintenance.results import StepResult
from spark_ice.maintenance.steps import Run, unexecuted
from spark_ice.maintenance.turns import CalledOff
from spark_ice.procedures import Procedures
from spark_ice.publish.branch import land


class _Unfinished(CommitConflict):
    """A part of a step's work is left, and Iceberg has only logged why."""


class Rewrite:
    step: ClassVar[StepName]

    def __init__(self, run: Run) -> None:
        self.run, self.policy, self.procedures = run, run.policy, Procedures(run.table)
        self.files = self.bytes = self.tries = 0

    def plan(self, loaded: LoadedTable) -> Decision:
        raise NotImplementedError

    def apply(self, loaded: LoadedTable, decision: Decision) -> bool:
        """Commit, and count what was rewritten. False if a part is left for a reason that is not known."""
        raise NotImplementedError

    def result(self) -> StepResult:
        with self.run.between_batches():
            return self._result()

    def _result(self) -> StepResult:
        loaded = self._load()
        decision = self._decide(loaded)
        if self.run.dry_run or not decision.act:
            return unexecuted(self.step, decision)
        error = self._persist(loaded, decision)
        result = StepResult(self.step, "done", decision.reason, self.files, self.bytes, self.tries, error)
        if error:
            result = replace(result, status="partial" if self.files else "failed")
        elif not self.files:
            result = replace(result, status="skipped", reason=f"{decision.reason}, but in the end none was rewritten")
        return proved(self.run.table, loaded.state.head(), result) if self.policy.checksum else result

    def _load(self) -> LoadedTable:
        with self.run.between_batches():  # or the stage of the job's own batch would pass for one that waits
            return self.run.table.load()

    def _decide(self, loaded: LoadedTable) -> Decision:
        obstacle = planner.rewrite_obstacle(loaded.state)
        return Decision(False, obstacle) if obstacle else self.plan(loaded)

    def _persist(self, loaded: LoadedTable, decision: Decision) -> str | None:
        """Try until nothing is left to do, or say why that failed. Each try has a plan of its own."""

        def attempt() -> None:
            nonlocal loaded, decision
            if self.tries:
                loaded = self._load()
                if not (decision := self._decide(loaded)).act:
                    return
            self.tries += 1
            if not self.apply(loaded, decision):
                raise _Unfinished("A part of the work failed or lost a race. Spark's log has the cause.")

        try:
            retrying(attempt, limit=self.policy.retries + 1, when=lambda failure: self._lost_race(failure, loaded))
        except SparkIceError as cause:
            return f"Stopped after {counted(self.tries, 'attempt')}, with {counted(self.files, 'file')} done. {cause}"
        return None

    def _lost_race(self, failure: SparkIceError, loaded: LoadedTable) -> bool:
        # Iceberg reports a manifest that another writer replaced as it does a bad argument.
        if isinstance(failure, UsageError):
            return self.run.table.load().state.head() != loaded.state.head()
        return isinstance(failure, CommitConflict)

    def _count(self, files: int, size: int) -> None:
        self.files, self.bytes = self.files + files, self.bytes + size


class Compaction(Rewrite):
    """With `below`, of the files under that size alone."""

    step = "compaction"

    def __init__(self, run: Run, below: int | None = None) -> None:
        super().__init__(run)
        self.below = below
        self._found = health.Candidates({}, (), 0)

    def result(self) -> StepResult:
        """A job's batches go on while the files are written."""
        return self._result()

    def plan(self, loaded: LoadedTable) -> Decision:
        options = planner.compaction_options(loaded.state, self.policy, self.below)
        self._found = found = health.compaction_candidates(self.run.table.engine, loaded, options, self.policy.where)
        if self.run.turn and self.below and not planner.fills_its_class(loaded.state, self.policy, found, self.below):
            return Decision(False, "too few of the small files are of like size")
        return planner.plan_compaction(loaded.state, self.policy, found)

    def apply(self, loaded: LoadedTable, decision: Decision) -> bool:
        strategy, order = planner.compaction_order(loaded.state, self.policy)
        options = planner.compaction_options(loaded.state, self.policy, self.below)
        if self.run.upkeep and planner.may_join(loaded.state, self.policy, self._found):
            swap = Swap(self.run.table.engine, loaded, land)
            if swap.join(self._found, planner.LEAST_JOINED_ROW_GROUP):
                return self._commit(swap, len(decision.files), sum(decision.files.values()))
        # The procedure can lose an equality delete that lands meanwhile, unless it is told to conflict with each. So a
        # table that gets them is swapped too, though only the procedure reads an order of the policy's own.
        head = loaded.state.snapshots[loaded.state.refs[MAIN].snapshot_id]
        if (self.run.turn or head.count("total-equality-deletes")) and order is None:
            swap = Swap(self.run.table.engine, loaded, land)
            return self._commit(swap, *swap.rewrite(sort=strategy == "sort", where=self.policy.where, options=options))
        # With partial progress one bad partition does not stop the others, but Iceberg only logs what failed and may
        # count no failure. So what is left is looked up, and tried again without it, which raises the cause.
        # Upkeep does without it: its many commits would crowd out the snapshots that upkeep is to keep.
        partial = self.tries == 1 and self.run.upkeep is None
        with self.run.between_batches():
            done = self.procedures.rewrite_data_files(
                strategy="binpack" if strategy == "binpack" else "sort",
                sort_order=order,
                where=self.policy.where,
                options={**options, "partial-progress.enabled": partial, "use-starting-sequence-number": False},
            )
        self._count(done.rewritten_data_files_count, done.rewritten_bytes_count)
        return not partial or not decision.files.keys() & self.plan(self.run.table.load()).files.keys()

    def _commit(self, swap: Swap, files: int, size: int) -> bool:
        try:
            with self.run.between_batches():
                swap.commit()
        except CalledOff:  # the work is done, and a batch that only appends can land on top of it
            swap.commit()
        self._count(files, size)
        return True


class PositionDeletes(Rewrite):
    step = "position_deletes"

    def plan(self, loaded: LoadedTable) -> Decision:
        return planner.plan_position_deletes(loaded.state, self.policy, self.run.deletes(loaded))

    def apply(self, loaded: LoadedTable, decision: Decision) -> bool:
        done = self.procedures.rewrite_position_delete_files(options={"min-input-files": 2})
        self._count(done.rewritten_delete_files_count, done.rewritten_bytes_count)
        return True


class DanglingDeletes(Rewrite):
    """Iceberg's own removal goes by a partition's oldest file, so one cold file keeps them all."""

    step = "dangling_deletes"

    def plan(self, loaded: LoadedTable) -> Decision:
        return planner.plan_dangling_deletes(self.run.deletes(loaded))

    def apply(self, loaded: LoadedTable, decision: Decision) -> bool:
        draft = without_dangling(loaded, self.run.deletes(loaded))
        moved = replace(loaded.state.refs[MAIN], snapshot_id=draft.snapshot.id)
        land(self.run.table.engine, [(loaded, Edit(draft, {MAIN: moved}))])
        self._count(len(decision.files), sum(decision.files.values()))
        return True


class Manifests(Rewrite):
    step = "manifests"

    def plan(self, loaded: LoadedTable) -> Decision:
        return planner.plan_manifests(loaded.state, self.policy, live_manifests(loaded))

    def apply(self, loaded: LoadedTable, decision: Decision) -> bool:
        chosen = [manifest for manifest in live_manifests(loaded) if manifest.path in decision.files]
        for spec in sorted({manifest.spec_id for manifest in chosen}):
            if count := self.procedures.rewrite_manifests(spec_id=spec).rewritten_manifests_count:
                self._count(count, sum(manifest.size for manifest in chosen if manifest.spec_id == spec))
        return True
