"""A branch's commits, with what the kit noted when it published them."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from spark_ice.audits import AuditReport
from spark_ice.common.results import Result
from spark_ice.iceberg.state import TableState, instant
from spark_ice.wap.record import PublishNote


@dataclass(frozen=True)
class Commit(Result):
    """The record counts are those of files, so a rewrite counts the rows it carried over. `owner` is None for
    commits that the kit did not make."""

    snapshot_id: int
    parent_id: int | None
    committed_at: dt.datetime
    operation: str
    added_records: int
    deleted_records: int
    owner: str | None
    tokens: tuple[str, ...]
    report: AuditReport | None


def history(state: TableState, head: int | None) -> list[Commit]:
    commits = []
    for snapshot in state.ancestors(head):
        note = PublishNote.of(snapshot)
        counts = (snapshot.count("added-records"), snapshot.count("deleted-records"))
        report = AuditReport.restore(note.report) if note and note.report else None
        when, owner, tokens = instant(snapshot.timestamp_ms), note.owner if note else None, note.tokens if note else ()
        commits.append(
            Commit(snapshot.id, snapshot.parent, when, snapshot.operation, *counts, owner, tuple(tokens), report)
        )
    return commits
