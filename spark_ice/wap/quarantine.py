"""Moves a stage's offending rows to a side table, so that the rest can be published."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.audits import Audit, AuditReport, Batch
from spark_ice.audits.auditor import Auditor
from spark_ice.audits.model import BatchCheck, Check, MeasureCheck
from spark_ice.audits.splitting import REASONS, partition, with_reasons
from spark_ice.changes import SIGN
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.iceberg.state import Snapshot, TableState, now_ms
from spark_ice.names import display, expression, literal, same_keys
from spark_ice.operations import definition, writes
from spark_ice.operations.writes import Destination
from spark_ice.publish.branch import Branch
from spark_ice.records.keys import QUARANTINE
from spark_ice.records.model import Record, digest
from spark_ice.wap.options import Quarantine
from spark_ice.wap.record import PublishNote, Quarantined, StageRecord
from spark_ice.wap.row_delta import apply_rows
from spark_ice.wap.workspace import Workspace

BATCH, ROUND = "_ice_batch", "_ice_round"
_LONGEST_WORK = 2000

OpenStage = Callable[..., Any]
"""The Stage class: the side table is written through a stage of its own."""


@dataclass(frozen=True)
class Filers(Record):
    """A quarantine table's record: each table that has filed rows, by its name then (with no catalog) and its UUID."""

    tables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, side: TableState) -> Filers:
        return cls.find(side.properties, QUARANTINE) or cls()

    def adding(self, filer: tuple[str, str]) -> Edit | None:
        return None if filer in self.tables else Edit(properties={QUARANTINE: Filers((*self.tables, filer)).text()})


def quarantine_table(table: TableHandle, name: str | None) -> TableHandle:
    default = table.name.sibling(f"{table.name.name}_quarantine")
    return TableHandle(table.engine, table.engine.resolve(name) if name else default)


def like_quarantined(engine: Engine, rows: DataFrame) -> DataFrame:
    """For its columns alone: those that the quarantine table of these rows has."""
    return _filed(engine, engine.sql(f"SELECT *, array('') AS {REASONS} FROM {view('rows')}", {"rows": rows}), "", 0)


def create_side(side: TableHandle, like: DataFrame, format_version: int, *filers: tuple[str, str]) -> None:
    """An empty quarantine table, unless it exists."""
    properties = {QUARANTINE: Filers(filers).text(), "format-version": str(max(2, format_version))}
    definition.create(side, like, properties=properties, if_not_exists=True)


def _filed(engine: Engine, rows: DataFrame, batch: str, round_number: int) -> DataFrame:
    extra = f"{literal(batch)} AS {BATCH}, {round_number} AS {ROUND}, current_timestamp() AS _ice_at"
    return engine.sql(f"SELECT *, {extra} FROM {view('rows')}", {"rows": rows})


def batch_name(table: TableHandle, target: str, work: str) -> str:
    """Each filed row and the publish's snapshot repeat it, so the text of many tokens is cut short."""
    return f"{table.name} {target}: {work if len(work) <= _LONGEST_WORK else f'{work[:100]}... {digest(work)}'}"


def clear_replaced(side: TableHandle, filed: Quarantined, open_stage: OpenStage) -> None:
    """A consumer that starts over judges every row anew, so once it has published, its earlier rejects go."""
    if filed.replaces is not None:
        earlier = f"startswith({BATCH}, {literal(filed.replaces)}) AND {BATCH} <> {literal(filed.batch)}"
        where = f"{earlier} AND _ice_at < timestamp_millis({filed.until_ms})"
        _delete(side, where, partial(open_stage, token=filed.replacing_token))


def _delete(side: TableHandle, where: str, open_stage: OpenStage) -> None:
    if side.find() and side.engine.rows(f"SELECT 1 FROM {side.name.sql} WHERE {where} LIMIT 1"):
        with open_stage(side) as stage:
            stage.delete(where)


class SideTable:
    """Rows are filed under their batch's name, so a rerun replaces what a crashed run put there."""

    def __init__(self, table: TableHandle, record: StageRecord, open_stage: OpenStage) -> None:
        self.policy = record.quarantine or Quarantine()
        self.table = quarantine_table(table, self.policy.table)
        self._open, self._source, self._record = open_stage, table, record
        position = record.position and f"{record.position.name} after {record.position.after}"
        work = ", ".join(record.tokens) or position or record.branch.id
        self._batch = batch_name(table, record.branch.target, work)
        self._is_batch = f"{BATCH} = {literal(self._batch)}"
        if len(work) > _LONGEST_WORK:  # the first release filed rows under the whole text
            whole = hashlib.sha256((batch_name(table, record.branch.target, "") + work).encode()).hexdigest()
            self._is_batch = f"({self._is_batch} OR sha2({BATCH}, 256) = {literal(whole)})"

    def check(self) -> None:
        if found := self.table.find():
            self._filers(found.state)

    def _filers(self, side: TableState) -> Filers:
        if QUARANTINE not in side.properties:
            raise UsageError(f"{self.table.name} exists and is not a quarantine table. Name another one.")
        return Filers.of(side)

    def store(self, rows: DataFrame, round_number: int, format_version: int) -> None:
        filed = _filed(self.table.engine, rows, self._batch, round_number)
        filer = (display(*self._source.name.parts[1:]), self._source.load().state.uuid)
        if (found := self.table.find()) is None:
            create_side(self.table, filed, format_version, filer)
        if found is None or self._filers(found.state).adding(filer):  # another job may have made it first
            self.table.edit(lambda state: self._filers(state).adding(filer))
        with self._open(self.table, allow_schema_change=True) as stage:
            stage.delete(self._from(round_number))
            stage.append(filed, evolve=True)

    def filed(self, rows: int) -> Quarantined | None:
        """None if the publish changes nothing in the side table."""
        position, replaces = self._record.position, None
        if position and position.starts_over:
            replaces = batch_name(self._source, self._record.branch.target, f"{position.name} after ")
        span, place = (self._since_ms(), now_ms() + 1), self.table.name.parts[1:]
        filed = Quarantined(self.policy.table, self._batch, *span, place=place, replaces=replaces)
        return filed if rows or replaces else None

    def withdraw(self) -> None:
        """Remove the rows of a stage that is gone unpublished. Those filed under a token wait for its rerun."""
        record = self._record
        if not (record.tokens or record.position or record.published_as(self._source.load().state)):
            self.clear_from(0)

    def clear_from(self, round_number: int) -> None:
        """Remove what an earlier run of this batch quarantined and this run did not."""
        _delete(self.table, self._from(round_number), self._open)

    def settle(self, published: Snapshot) -> None:
        if (note := PublishNote.of(published)) and note.quarantine:
            clear_replaced(self.table, note.quarantine, self._open)

    def _from(self, round_number: int) -> str:
        since = f"timestamp_millis({self._since_ms()})"
        return f"{self._is_batch} AND {ROUND} >= {round_number} AND _ice_at > {since}"

    def _since_ms(self) -> int:
        # A token may be used again after its span, and rows that old belong to its earlier publish.
        return max(0, now_ms() - self._record.token_span_ms) if self._record.tokens else 0


def quarantine(
    workspace: Workspace,
    side: SideTable,
    batch: Batch,
    auditor: Auditor,
    audits: Sequence[Audit],
    checks: Sequence[Check],
    report: AuditReport,
) -> str | None:
    """Take the offending rows out of the stage. Returns why not, if that can't or may not be done."""
    failed = {i: checks[i] for i, found in enumerate(report.outcomes) if found.blocks and side.policy.takes(audits[i])}
    if any(step.is_sifted for step in workspace.record.steps):
        return "more rows offend than max_share allows, or they can't be traced to single rows of the input"
    if not failed:
        return f"{report.failures[0].name} is not among the audits that quarantine rows"
    for index, check in failed.items():
        if isinstance(check, BatchCheck | MeasureCheck) or report.outcomes[index].status == "error":
            return f"{audits[index].name} names no rows to take out"
    record, engine = workspace.record, batch.engine
    keys = _keys(record, batch)
    if keys is None:
        return "a bad row may be an update, and without merge keys or identifier fields its old version is unknown"
    session = (engine.time_zone, engine.settings.of_values())
    deletes = [s.where if s.means_the_same(*session) else None for s in record.steps if s.verb == "delete"]
    if keys and (None in deletes or (len(record.steps) > 1 and any(step.deletes for step in record.steps))):
        return "a bad row may be an update, and it is unknown whether the stage's delete was meant for its old version"
    with engine.materialize(with_reasons(engine, batch.new, audits, failed, auditor.neighbours(failed))) as judged:
        good, bad = partition(judged)
        count, before = batch.count(bad), sum(record.quarantined)
        # A write may be given rows that the table has already, and those are not among the new ones.
        share = (count + before) / max((report.rows or 0) + before, sum(step.rows or 0 for step in record.steps))
        if share > side.policy.max_share or not count:
            return f"a share of {share:.3g} offends, and at most {side.policy.max_share:g} may be quarantined"
        side.store(bad, len(record.quarantined), batch.loaded.state.format_version)

        def work(fork: Branch) -> None:
            to = Destination(engine, workspace.table.load(), fork.name)
            if batch.whole:
                writes.overwrite(to, good, None)
            elif only_adds:
                writes.append(to, good)
            else:
                apply_rows(to, _undoing(batch, bad.drop(REASONS), good, keys, list(filter(None, deletes))))

        only_adds, base = batch.changes.files.only_adds, record.branch.base
        workspace.redo(base, base if only_adds else batch.head, work, quarantined=(*record.quarantined, count))
    return None


def _keys(record: StageRecord, batch: Batch) -> Sequence[str] | None:
    """The columns that tie a new row to the one it replaces: none if no row is replaced, None if unknown."""
    if batch.changes.files.only_adds or all(step.verb in ("append", "delete") for step in record.steps):
        return ()
    merges = {tuple(step.keys) for step in record.steps if step.verb not in ("append", "delete")}
    if len(merges) == 1 and (keys := merges.pop()):
        return keys
    replaces = all(step.verb in ("append", "delete", "overwrite") for step in record.steps)
    return batch.loaded.state.identifier_columns or (() if replaces else None)


def _undoing(batch: Batch, bad: DataFrame, good: DataFrame, keys: Sequence[str], deletes: Sequence[str]) -> DataFrame:
    """Signed rows that take the bad rows out, and put back the versions that they replaced and no delete named."""
    text = f"SELECT *, -1 AS {SIGN} FROM {view('bad')}"
    if keys:
        deleted = " OR ".join(map(expression, deletes)) or "false"
        old = f"(SELECT * FROM {view('old')} WHERE NOT coalesce({deleted}, false))"
        text += (
            f" UNION ALL SELECT *, 1 FROM {old} o LEFT SEMI JOIN {view('bad')} b ON {same_keys(keys, 'o', 'b')}"
            f" LEFT ANTI JOIN {view('good')} g ON {same_keys(keys, 'o', 'g')}"
        )
    return batch.engine.sql(text, {"bad": bad, "good": good, "old": batch.removed})
