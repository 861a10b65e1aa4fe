"""Works out the state of each table and job from the tables' metadata."""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from spark_ice.common.durations import duration_text, parse_duration
from spark_ice.derived.definition import absolute
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import MAIN, TableState, instant, now_ms
from spark_ice.monitoring.following import Followers
from spark_ice.monitoring.history import HEARTBEAT_SECONDS, JobRecord, RunEntry, TableHistory
from spark_ice.monitoring.outcomes import UNFINISHED
from spark_ice.monitoring.results import ALARMING, JobRun, JobStatus, LakeStatus, PastRun, State, TableStatus
from spark_ice.names import TableName, is_side_table
from spark_ice.publish.ledger import Ledger
from spark_ice.records import keys
from spark_ice.wap.record import records

Tables = Mapping[TableName, TableState | SparkIceError]
"""Each table's metadata, or why it can't be read."""
_Histories = Sequence[tuple[str, TableHistory]]
_LOST_AFTER_MS = 5 * HEARTBEAT_SECONDS * 1000


def judge(found: Tables) -> LakeStatus:
    states = {name: state for name, state in found.items() if isinstance(state, TableState)}
    followers, jobs, histories = Followers(states), [], defaultdict(list)
    described: dict[TableName, TableStatus] = {}
    for name, state in found.items():
        try:
            if isinstance(state, SparkIceError):
                raise state
            if record := JobRecord.of(state):
                jobs.append(_job(record, name, state.raw["last-updated-ms"]))
                for history in record.tables:
                    histories[absolute(history.name, name)].append((record.job, history))
            elif not (is_side_table(name.name) or keys.QUERIES in state.properties) or records(state):
                described[name] = _table(name, state, followers)
        except SparkIceError as failure:
            described[name] = TableStatus(str(name), "unreadable", "failed", {"failed": str(failure)})
    for name, past in histories.items():
        if name in described or any(history.entries[0].mode in UNFINISHED for _, history in past):
            described[name] = _with_runs(described.get(name) or TableStatus(str(name), "missing", "ok", {}), past)
    return summed(sorted(described.values(), key=lambda one: one.table), sorted(jobs, key=lambda one: one.job))


def summed(tables: Sequence[TableStatus], jobs: Sequence[JobStatus]) -> LakeStatus:
    states = [*(one.state for one in tables), *(one.state for one in jobs)]
    return LakeStatus(not any(state in ALARMING for state in states), tuple(tables), tuple(jobs))


def _table(name: TableName, state: TableState, followers: Followers) -> TableStatus:
    following, findings = followers.of(name), dict[State, str]()
    last = _last_change_ms(state)
    idle = _since(last or state.raw["last-updated-ms"])
    try:
        freshness = parse_duration(text) if (text := state.properties.get(keys.FRESHNESS)) else None
    except SparkIceError as wrong:
        freshness, findings["failed"] = None, f"The table property {keys.FRESHNESS} is wrong: {wrong}"
    if following.behind:
        findings["behind"] = following.behind
    age = idle if following.lag is None else following.lag
    if freshness is not None and age > freshness:
        what = "its last commit" if age is idle else "the oldest change that it lacks"
        findings["late"] = f"{what} is older than {duration_text(freshness)}"
    if stages := records(state):
        findings["staged"] = "open: " + ", ".join(f"{stage.name} ({stage.state})" for stage in stages)
    return TableStatus(
        str(name),
        following.kind,
        _gravest(findings),
        findings,
        following.lag,
        freshness,
        instant(last) if last else None,
        tuple(map(str, following.sources)),
        stages=tuple(stage.name for stage in stages),
    )


def _last_change_ms(state: TableState) -> int | None:
    """Where expiry has left only compactions, the ledger may still have the publish before them."""
    history = list(state.ancestors(state.head()))
    if change := next((commit for commit in history if commit.operation != "replace"), None):
        return change.timestamp_ms
    if not history:
        return None
    before = (one.timestamp_ms for one in Ledger.read(state, MAIN).receipts if one.snapshot_id == history[-1].parent)
    return next(before, history[-1].timestamp_ms)


def _with_runs(table: TableStatus, past: _Histories) -> TableStatus:
    findings = dict(table.findings)
    newest = max(history.entries[0].at_ms for _, history in past)
    for job, history in past:
        last = history.entries[0]
        if last.mode == "failed":
            findings.setdefault("failed", f"{job}: {last.failure}")
        elif last.mode == "skipped":
            findings["skipped"] = f"{job} left it out, since something that it reads failed"
        elif last.mode == "removed" and last.at_ms == newest:
            findings.pop("late", None)
            findings["removed"] = f"{job} no longer has this model"
    runs = [
        PastRun(job, instant(one.at_ms), one.mode, one.rows, one.quarantined, one.seconds, one.failure)
        for job, history in past
        for one in history.entries
    ]
    succeeded = max((history.succeeded_ms or 0 for _, history in past), default=0)
    return replace(
        table,
        state=_gravest(findings),
        findings={state: findings[state] for state in get_args(State) if state in findings},
        inputs=tuple(dict.fromkeys(place for _, history in past for place in history.inputs)),
        runs=tuple(sorted(runs, key=lambda run: run.at, reverse=True)),
        succeeded_at=instant(succeeded) if succeeded else None,
        rows_written=sum(history.rows for _, history in past),
        failures=sum(history.failures for _, history in past),
    )


def _job(record: JobRecord, keeper: TableName, written_ms: int) -> JobStatus:
    runs = tuple(map(_job_run, record.runs))
    freshness = None if record.freshness_ms is None else dt.timedelta(milliseconds=record.freshness_ms)
    status = JobStatus(
        record.job,
        record.kind,
        "running" if runs and runs[0].status == "running" else "ok",
        "",
        None if record.succeeded_ms is None else instant(record.succeeded_ms),
        freshness,
        runs,
        record.successes,
        record.failures,
        tuple(str(absolute(one.name, keeper)) for one in record.tables),
    )
    telling = (pair for pair in zip(runs, record.runs, strict=True) if not (pair[1].is_part and pair[0].status == "ok"))
    ended = next((pair for pair in telling if pair[0].status != "running"), None)
    if ended and ended[0].status != "ok" and ended[1].seen_ms >= (record.succeeded_ms or 0):
        lost = "Its run never ended: the process was killed, or lost the lake."
        return replace(status, state="failed", reason=str(ended[0].failure or lost))
    since = record.succeeded_ms or min((run.started_ms for run in record.runs), default=written_ms)
    if freshness is not None and _since(since) > freshness:
        return replace(status, state="late", reason=f"it has had no success within {duration_text(freshness)}")
    return status


def _job_run(run: RunEntry) -> JobRun:
    is_lost = run.status == "running" and now_ms() - run.seen_ms > _LOST_AFTER_MS
    seconds = (run.seen_ms - run.started_ms) / 1000
    return JobRun(instant(run.started_ms), seconds, "lost" if is_lost else run.status, run.rows, run.token, run.failure)


def _gravest(findings: Mapping[State, str]) -> State:
    state: State = next((state for state in get_args(State) if state in findings), "ok")
    return state


def _since(at_ms: int) -> dt.timedelta:
    return dt.timedelta(milliseconds=max(0, now_ms() - at_ms))
