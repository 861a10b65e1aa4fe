"""Takes each batch of a stream to one table, once: admit it, decode it, publish it with its mark, tidy up."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from pyspark.sql import DataFrame

from spark_ice.audits import Audit
from spark_ice.common.retry import retrying
from spark_ice.engine import streams
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.uncommitted import Written
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import view
from spark_ice.errors import PublishConflict, SparkIceError
from spark_ice.iceberg.state import TableState, now_ms
from spark_ice.maintenance import Upkeep
from spark_ice.maintenance.background import BackgroundUpkeep
from spark_ice.maintenance.upkeep import try_upkeep
from spark_ice.names import quote
from spark_ice.operations.writes import Destination
from spark_ice.publish import direct
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import STREAM_POSITION_PREFIX
from spark_ice.streaming.batches import Batch, Mark
from spark_ice.streaming.decoding import Decoded, Decoder
from spark_ice.streaming.guard import Guard
from spark_ice.streaming.status import StreamStatus
from spark_ice.wap import Position, Stage, write_once
from spark_ice.wap.options import OnFailure

log = logging.getLogger(__name__)
_FUNCTION_ATTEMPTS = 5

OnBatch = Callable[[StreamStatus], object]


@dataclass
class Sink:
    """The function that `foreachBatch` calls. A subclass says how a batch is written.

    With `background`, the table's upkeep runs beside the batches. That is for batches that only append: one that
    changes rows would conflict with a compaction of their files, so for those upkeep runs between two batches.
    """

    table: TableHandle
    guard: Guard
    upkeep: Upkeep | None
    on_batch: OnBatch | None
    background: BackgroundUpkeep | None = field(default=None, kw_only=True)

    def __call__(self, records: DataFrame, batch_id: int) -> None:
        with self.background.batch() if self.background else nullcontext(), self.table.engine.batch():
            state = self._take(records, batch_id)
        if state and self.background:
            self.background.after_commit(state)
        elif state:
            try_upkeep(self.table, self.upkeep, state)

    def _take(self, records: DataFrame, batch_id: int) -> TableState | None:
        """The table as the batch found it, if the batch was written."""
        plan = streams.planned(self.table.engine)
        loaded = self.table.load()
        receipts = Receipts(loaded)
        batch = Batch.of(plan, batch_id, self.guard.name(receipts, plan.query, plan.checkpoint))
        if self.guard.admit(receipts, batch) is None:
            streams.drain(records)
            status = None
        else:
            with ExitStack() as cleanup:
                status = self.write(loaded, self.table.engine.adopt(records), batch, cleanup)
        self.guard.done(batch)
        if status is None:
            log.info("stream %s, batch %d: already in %s, and not written again", batch.stream, batch_id, loaded.name)
            return None
        log.info("%s", status)
        if self.on_batch:
            self.on_batch(status)
        return loaded.state

    def write(self, loaded: LoadedTable, records: DataFrame, batch: Batch, cleanup: ExitStack) -> StreamStatus | None:
        """None if another copy published the batch meanwhile."""
        raise NotImplementedError

    def _publish(
        self, loaded: LoadedTable, written: Written | None, batch: Batch, rows: int, dead_letters: int
    ) -> StreamStatus | None:
        marks: list[Mark] = []

        def positions(receipts: Receipts) -> Mapping[str, Any] | None:
            if (standing := self.guard.admit(receipts, batch)) is None:
                return None
            marks.append(Mark.of(batch, standing.mark, rows, dead_letters))
            return {STREAM_POSITION_PREFIX + batch.stream: marks[-1].to_value()}

        snapshot = direct.publish(self.table, loaded, written, positions)
        if snapshot is None:
            return None
        return StreamStatus.of(batch.stream, marks[-1], snapshot.id, snapshot.timestamp_ms)


@dataclass
class Appending(Sink):
    """Without audits a batch needs no branch, and takes one commit."""

    decoder: Decoder

    def write(self, loaded: LoadedTable, records: DataFrame, batch: Batch, cleanup: ExitStack) -> StreamStatus | None:
        engine = self.table.engine
        decoded = self.decoder.fitted(self.decoder.decode(records, batch, cleanup), loaded.state.columns)
        if self.decoder.extra == "add" or self.decoder.format:
            loaded = self.table.load()
        to = Destination(engine, loaded, "main")
        rows = to.aligned(decoded.rows)
        if (columns := to.select_list(rows)) != list(map(quote, rows.columns)):
            rows = engine.sql(f"SELECT {', '.join(columns)} FROM {view('rows')}", {"rows": rows})
        written = Written(engine, loaded, rows)
        return self._publish(loaded, written, _aged(batch, decoded), written.rows, decoded.dead_letters)


class StagingOptions(TypedDict):
    audits: Audit | Sequence[Audit]
    on_failure: OnFailure
    allow_schema_change: bool


@dataclass
class Staging(Sink):
    """`function` writes to a stage; with None, the rows are appended. `options` are those of `Table.wap`."""

    decoder: Decoder
    function: Callable[[DataFrame, Stage], object] | None
    options: StagingOptions

    def write(self, loaded: LoadedTable, records: DataFrame, batch: Batch, cleanup: ExitStack) -> StreamStatus | None:
        decoded, engine = self.decoder.decode(records, batch, cleanup), self.table.engine
        if self.function is None:
            decoded = self.decoder.fitted(decoded, loaded.state.columns)
        rows, count = engine.adopt(decoded.rows), decoded.count
        if count is None:  # the source is read once, however often the stage needs the rows
            rows = cleanup.enter_context(engine.materialize(rows))
            count = int(engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": rows})[0][0])

        def attempt() -> StreamStatus | None:
            if (standing := self.guard.admit(Receipts(self.table.load()), batch)) is None:
                return None
            mark = Mark.of(_aged(batch, decoded), standing.mark, count, decoded.dead_letters)
            try:
                return StreamStatus.of(batch.stream, mark, self._stage(rows, batch, standing.position(mark)), now_ms())
            except PublishConflict:
                if self.guard.admit(Receipts(self.table.load()), batch) is None:  # a second copy of this stream won
                    return None
                raise

        return retrying(attempt, limit=_FUNCTION_ATTEMPTS, when=lambda e: isinstance(e, PublishConflict) and e.can_redo)

    def _stage(self, rows: DataFrame, batch: Batch, position: Position) -> int:
        def write(stage: Stage) -> None:
            self.function(rows, stage) if self.function else stage.append(rows)

        # The name makes a rerun take the place of the stage that a crash or a failed audit left.
        result = write_once(self.table, write, name=position.name, replace=True, position=position, **self.options)
        if not (result.published or result.already_published) or result.snapshot_id is None:
            raise SparkIceError(f"The stage of batch {batch.id} was discarded, so the stream can't go past that batch.")
        if result.quarantine_table:
            log.warning("stream %s, batch %d: %d rows were quarantined", batch.stream, batch.id, result.quarantined)
            try_upkeep(TableHandle(self.table.engine, self.table.engine.resolve(result.quarantine_table)), self.upkeep)
        return result.snapshot_id


@dataclass
class Tracking(Sink):
    """`function` writes where it likes, and may see a batch twice. The table only keeps the stream's mark."""

    function: Callable[[DataFrame, Batch], tuple[int, int] | None]

    def write(self, loaded: LoadedTable, records: DataFrame, batch: Batch, cleanup: ExitStack) -> StreamStatus | None:
        rows, dead_letters = self.function(records, batch) or (0, 0)
        return self._publish(self.table.load(), None, batch, rows, dead_letters)


def _aged(batch: Batch, decoded: Decoded) -> Batch:
    return batch if decoded.oldest_ms is None else replace(batch, oldest_ms=decoded.oldest_ms)
