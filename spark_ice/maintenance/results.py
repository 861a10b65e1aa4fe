"""What maintenance reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from spark_ice.common.results import Result, counted
from spark_ice.errors import SparkIceError

Status = Literal["skipped", "planned", "done", "partial", "failed", "refused"]


@dataclass(frozen=True)
class StepResult(Result):
    """`files` and `bytes` count what was rewritten or deleted; in a dry run, what would be, and `paths` names it.

    `reason` says why the step ran or did not, and `error` why it did not finish. `checksum` is set if one was asked
    for and the step committed something; `rows_checked` rows went into it.
    """

    step: str
    status: Status
    reason: str
    files: int = 0
    bytes: int = 0
    attempts: int = 0
    error: str | None = None
    checksum: Literal["equal", "different", "unproved"] | None = None
    rows_checked: int = 0
    paths: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        size = f" [{counted(self.files, 'file')}, {self.bytes:,} bytes]" if self.files else ""
        proof = f" The checksum of {counted(self.rows_checked, 'row')} is equal." if self.checksum == "equal" else ""
        return f"{self.step:<17}{self.status:<8} {self.reason}{size}.{proof} {self.error or ''}".rstrip()


@dataclass(frozen=True)
class MaintenanceResult(Result):
    """`ok` is False if a step failed, in whole or in part, or was refused. `result["expiry"]` is one step."""

    table: str
    dry_run: bool
    ok: bool
    steps: tuple[StepResult, ...]
    error: str | None = None
    """Why no step could run. Only a run over several tables reports that, instead of raising it."""

    def __getitem__(self, step: str) -> StepResult:
        """The result of the step of this name."""
        return {result.step: result for result in self.steps}[step]

    def __str__(self) -> str:
        notes = (" (dry run)" if self.dry_run else "") + ("" if self.ok else ": incomplete")
        return "\n  ".join([self.table + notes, *map(str, self.steps), *filter(None, [self.error])])


class MaintenanceIncomplete(SparkIceError):
    """How the command and the job end if a result is not `ok`. `report` has all the results."""

    def __init__(self, results: Sequence[MaintenanceResult]) -> None:
        faults = [(result.table, step) for result in results for step in result.steps if step.error]
        lines = [f"{table}, {step.step}: {step.error}" for table, step in faults]
        lines += [f"{result.table}: {result.error}" for result in results if result.error]
        super().__init__("\n".join(["Maintenance is incomplete.", *lines]))
        self.report = list(results)
        if faults and all(step.status == "refused" or step.checksum == "different" for _, step in faults):
            self.exit_status = 3 if any(result.error for result in results) else 1
