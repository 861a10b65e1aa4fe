"""What audits found."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from spark_ice.common.results import Result
from spark_ice.records.model import validated

Status = Literal["passed", "failed", "error"]


@dataclass(frozen=True)
class AuditOutcome(Result):
    """`offending` counts rows, for audits that judge rows. An audit with the status `error` could not run."""

    name: str
    status: Status
    blocking: bool
    message: str
    offending: int | None = None
    samples: tuple[Mapping[str, object], ...] = ()
    from_manifests: bool = False

    @property
    def passed(self) -> bool:
        """Whether it ran, and found no more than it tolerates."""
        return self.status == "passed"

    @property
    def blocks(self) -> bool:
        """Whether it stops the publish."""
        return self.blocking and not self.passed


@dataclass(frozen=True)
class AuditReport(Result):
    """`ok` is true when no blocking audit failed. `rows` counts the rows that the stage adds, if they were counted."""

    ok: bool
    rows: int | None
    outcomes: tuple[AuditOutcome, ...]

    @property
    def failures(self) -> tuple[AuditOutcome, ...]:
        """The outcomes that stop the publish."""
        return tuple(outcome for outcome in self.outcomes if outcome.blocks)

    @property
    def warnings(self) -> tuple[AuditOutcome, ...]:
        """The outcomes that did not pass, and only warn."""
        return tuple(outcome for outcome in self.outcomes if not outcome.passed and not outcome.blocking)

    def stored(self) -> dict[str, object]:
        """The report without its sample rows, which must not outlive an erasure inside table metadata."""
        return {**self.to_dict(), "outcomes": [{**outcome.to_dict(), "samples": []} for outcome in self.outcomes]}

    @classmethod
    def restore(cls, stored: Mapping[str, object]) -> AuditReport:
        """The report that `stored` gave."""
        return validated(cls, stored)

    def __str__(self) -> str:
        lines = []
        for outcome in self.outcomes:
            verdict = "ok" if outcome.passed else "FAIL" if outcome.blocking else "warn"
            lines.append(f"  {verdict:4}  {outcome.name}: {outcome.message}")
            lines += [f"          {json.dumps(row, ensure_ascii=False)[:300]}" for row in outcome.samples]
        return "\n".join(lines) or "  no audits"
