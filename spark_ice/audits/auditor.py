"""Runs audits at the cost of the batch: manifests first, then one pass over the new rows, then a probe per key."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.audits.batch import Batch, Scope
from spark_ice.audits.flags import flag, flagged
from spark_ice.audits.model import (
    Audit,
    BatchCheck,
    Check,
    MeasureCheck,
    ReferenceCheck,
    RowCheck,
    UniqueCheck,
    Verdict,
)
from spark_ice.audits.report import AuditOutcome, AuditReport, Status
from spark_ice.engine.rowsql import KeyRange, row_text
from spark_ice.engine.session import view
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.names import expression, quote_all

SAMPLE_ROWS = 5
_BROADCAST_KEYS = 1_000_000
_ONE_TASK_KEYS = 300_000


def prepare(scope: Scope, audits: Sequence[Audit], *, tried: bool = False) -> list[Check]:
    """Refuses an audit that could not run, without reading a row. `tried`: Spark accepted them on these columns."""
    checks: list[Check] = []
    try:
        for audit in audits:
            checks.append(audit.prepare(scope))
        try:
            _analyze(scope, {} if tried else dict(enumerate(checks)))
        except UsageError:
            for audit, check in zip(audits, checks, strict=True):  # noqa: B007 - the handler below names it
                _analyze(scope, {0: check})
            raise
    except UsageError as wrong:
        raise UsageError(f"The audit {audit.name} can't run: {wrong}") from wrong
    return checks


def _analyze(scope: Scope, checks: Mapping[int, Check]) -> None:
    if any(not isinstance(check, MeasureCheck | BatchCheck) for check in checks.values()):
        flagged(scope.engine, scope.rows, checks)


class Auditor:
    def __init__(self, batch: Batch, audits: Sequence[Audit], checks: Sequence[Check]) -> None:
        self._batch, self._audits, self._checks = batch, audits, dict(enumerate(checks))
        self._engine = batch.engine
        self._rows = batch.listed_rows
        self._measured: dict[str, Any] = {}

    def run(self) -> AuditReport:
        done = {index: outcome for index in self._checks if (outcome := self._proved(index))}
        shared = [
            index for index, check in self._checks.items() if index not in done and not isinstance(check, BatchCheck)
        ]
        try:
            self._measure(shared)
        except SparkIceError:
            self._measured.clear()  # each then runs alone, so that the one at fault is named and the rest still count
        for index in self._checks.keys() - done.keys():
            done[index] = self._guarded(index, self._judge)
        outcomes = tuple(done[index] for index in self._checks)
        return AuditReport(not any(outcome.blocks for outcome in outcomes), self._rows, outcomes)

    def neighbours(self, checks: Mapping[int, Check]) -> DataFrame:
        """The table's rows that these checks may need: for uniqueness alone, those within the new keys' ranges."""
        if any(isinstance(check, ReferenceCheck) and check.other is None for check in checks.values()):
            return self._batch.table
        spans = [self._span(i).condition(self._measured) for i, c in checks.items() if isinstance(c, UniqueCheck)]
        where = " OR ".join(expression(span) for span in spans) or "false"
        return self._engine.sql(f"SELECT * FROM {view('table')} WHERE {where}", {"table": self._batch.table})

    def _proved(self, index: int) -> AuditOutcome | None:
        check, audit, files = self._checks[index], self._audits[index], self._batch.changes.files
        if isinstance(check, MeasureCheck | BatchCheck):
            return None
        nothing_new = not files.added and not any(old.deletes for old in files.before)
        listed = None if nothing_new else self._batch.added_files
        if nothing_new or (isinstance(check, RowCheck) and check.proof and listed and check.proof(listed)):
            return AuditOutcome(audit.name, "passed", audit.blocking, "no offending rows", 0, from_manifests=True)
        return None

    def _measure(self, indexes: Sequence[int]) -> None:
        if not indexes:
            return
        items, marked = ["count(*) AS _ice_rows"], {}
        for index in indexes:
            check = self._checks[index]
            if isinstance(check, UniqueCheck):
                items += [*self._span(index).aggregates(), f"0 AS {flag(index)}"]
            elif isinstance(check, MeasureCheck):
                items.append(f"{check.aggregate} AS {flag(index)}")
            else:
                marked[index] = check
                items.append(f"count_if({flag(index)}) AS {flag(index)}")
        rows = flagged(self._engine, self._batch.new, marked, self._batch.table) if marked else self._batch.new
        self._measured |= self._engine.rows(f"SELECT {', '.join(items)} FROM {view('rows')}", {"rows": rows})[
            0
        ].asDict()
        self._rows = self._measured["_ice_rows"]

    def _judge(self, index: int) -> AuditOutcome:
        check, audit = self._checks[index], self._audits[index]
        if isinstance(check, BatchCheck):
            answer = check.run(self._batch)
            if isinstance(answer, Verdict):
                return _from_verdict(audit, answer)
            return self._from_rows(audit, self._batch.count(answer), lambda: answer)
        if flag(index) not in self._measured:
            self._measure([index])
        if isinstance(check, MeasureCheck):
            return _from_verdict(audit, check.judge(self._measured[flag(index)]))

        def offenders() -> DataFrame:
            marked = flagged(self._engine, self._batch.new, {index: check}, self.neighbours({index: check}))
            return marked.where(flag(index)).drop(flag(index))

        count = self._measured[flag(index)]
        if isinstance(check, UniqueCheck) and self._has_repeats(index, check):
            count = self._batch.count(offenders())
        return self._from_rows(audit, count, offenders)

    def _has_repeats(self, index: int, check: UniqueCheck) -> bool:
        if not self._rows:
            return False
        keys, inside = quote_all(check.columns), self._span(index).condition(self._measured)
        near = self._engine.sql(f"SELECT {keys} FROM {view('table')} WHERE {inside}", {"table": self._batch.table})
        views, source, most = {"near": near}, view("near"), self._engine.estimated_rows(near)
        if most is not None and most <= _ONE_TASK_KEYS:
            source = f"(SELECT /*+ COALESCE(1) */ * FROM {source})"
        elif self._rows <= _BROADCAST_KEYS and (most is None or most > 2 * self._rows):
            # Scattered keys bound few files. The join then spares the shuffle of the table's whole key column.
            views["new"] = self._batch.new
            source = f"(SELECT /*+ BROADCAST(n) */ * FROM {source} LEFT SEMI JOIN {view('new')} n USING ({keys}))"
        repeats = f"SELECT count(*) FROM (SELECT 1 FROM {source} GROUP BY {keys} HAVING count(*) > 1)"
        return bool(self._engine.rows(repeats, views)[0][0])

    def _span(self, index: int) -> KeyRange:
        check = self._checks[index]
        assert isinstance(check, UniqueCheck)
        return KeyRange.of(check.columns, self._batch.table.schema, self._batch.loaded.state.fields, f"range{index}_")

    def _from_rows(self, audit: Audit, count: int, offenders: Callable[[], DataFrame]) -> AuditOutcome:
        if not count:
            return AuditOutcome(audit.name, "passed", audit.blocking, "no offending rows", 0)
        if self._rows is None:
            self._rows = self._batch.count(self._batch.new)
        tolerated = bool(self._rows) and count / self._rows <= audit.tolerate
        message = f"{count:,} offending of {self._rows:,} new rows"
        message += f"; a share of {audit.tolerate:g} is tolerated" if audit.tolerate else ""
        rows = offenders()
        unique = rows.toDF(*(n if rows.columns.count(n) == 1 else f"{n}_{at}" for at, n in enumerate(rows.columns)))
        found = self._engine.rows(
            f"SELECT {row_text(unique.columns)} FROM {view('rows')} LIMIT {SAMPLE_ROWS}", {"rows": unique}
        )
        samples = tuple(json.loads(row[0]) for row in found)
        return AuditOutcome(audit.name, "passed" if tolerated else "failed", audit.blocking, message, count, samples)

    def _guarded(self, index: int, judge: Callable[[int], AuditOutcome]) -> AuditOutcome:
        try:
            return judge(index)
        except Exception as failure:  # a user's function can raise anything
            audit, cause = self._audits[index], str(failure).strip().split("\n")[0][:300]
            return AuditOutcome(
                audit.name, "error", audit.blocking, f"could not run: {type(failure).__name__}: {cause}"
            )


def _from_verdict(audit: Audit, verdict: Verdict) -> AuditOutcome:
    status: Status = "passed" if verdict.passed else "failed"
    return AuditOutcome(audit.name, status, audit.blocking, verdict.message, from_manifests=verdict.from_manifests)
