"""What the steps of one run share."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from spark_ice.common.results import counted
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.health import Deletes, survey_deletes
from spark_ice.engine.maintenance.listing import Store
from spark_ice.maintenance.planner import Decision
from spark_ice.maintenance.policy import Policy, StepName, Upkeep
from spark_ice.maintenance.results import StepResult
from spark_ice.maintenance.turns import Turn


@dataclass
class Run:
    table: TableHandle
    policy: Policy
    dry_run: bool
    upkeep: Upkeep | None = None
    """The preset that `policy` was made from, if a job is tidying its own table."""
    turn: Turn | None = None
    """Set if the job goes on with its batches meanwhile."""
    abandoned: list[str] = field(default_factory=list)
    """The stages that a dry run would have discarded."""
    spares_orphans: bool = False
    """Expiry has left files that a lost ref may need."""
    _surveyed: tuple[int | None, Deletes] | None = None

    def between_batches(self) -> AbstractContextManager[None]:
        """In this block, no batch of the job is under way. Keep it short, since the next one waits."""
        return self.turn.taken() if self.turn else nullcontext()

    def deletes(self, loaded: LoadedTable) -> Deletes:
        """Main's delete files. Two steps ask, and the answer holds until main moves."""
        if self._surveyed is None or self._surveyed[0] != loaded.state.head():
            self._surveyed = loaded.state.head(), survey_deletes(loaded)
        return self._surveyed[1]


def unexecuted(step: StepName, decision: Decision) -> StepResult:
    """The result of a step that is skipped, or only planned."""
    if not decision.act:
        return StepResult(step, "skipped", decision.reason)
    files = decision.files
    return StepResult(step, "planned", decision.reason, len(files), sum(files.values()), paths=tuple(sorted(files)))


def deleting(step: StepName, reason: str, store: Store, files: Mapping[str, int]) -> StepResult:
    """Delete the files, and report any that stay."""
    left = set(store.delete(list(files)))
    gone = [size for path, size in files.items() if path not in left]
    result = StepResult(step, "done", reason, len(gone), sum(gone), attempts=1)
    if not left:
        return result
    error = f"{counted(len(left), 'file')} could not be deleted, such as {min(left)}. Check the permissions there."
    return replace(result, status="partial" if gone or step != "orphans" else "failed", error=error)
