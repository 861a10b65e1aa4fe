"""What came of a stage."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from spark_ice.audits import AuditReport
from spark_ice.common.results import Result


@dataclass(frozen=True)
class PublishResult(Result):
    """`published` says whether this stage's work went onto the target, and `snapshot_id` as which snapshot.

    With `already_published`, that snapshot is the one of the token's first use. A stage that changed no file and had
    no token, position or tag makes no snapshot, and `snapshot_id` is the target's head. `delay` runs from the stage's
    first write to the publish. `replays` and `reruns` count how the work was carried over to a target that moved.
    `quarantine_table` is where the `quarantined` rows went.
    """

    table: str
    target: str
    published: bool
    snapshot_id: int | None = None
    report: AuditReport | None = None
    already_published: bool = False
    quarantined: int = 0
    replays: int = 0
    reruns: int = 0
    delay: dt.timedelta | None = None
    schema_changes: tuple[str, ...] = ()
    quarantine_table: str | None = None
