"""Takes each batch of a stream to one table, once: admit it, decode it, publish it with its mark, tidy up."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine import streams
from spark_ice.engine.handle import TableHandle, attempts
from spark_ice.engine.jvm.uncommitted import Written
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import view
from spark_ice.errors import PublishConflict, SparkIceError
from spark_ice.iceberg.state import now_ms
from spark_ice.names import quote
from spark_ice.operations.writes import Destination
from spark_ice.publish import direct
from spark_ice.publish.receipts import Receipts
from spark_ice.streaming.batches import POSITION_PREFIX, Batch, Mark
from spark_ice.streaming.decoding import Decoded, Decoder
from spark_ice.streaming.guard import Guard
from spark_ice.streaming.status import StreamStatus
from spark_ice.streaming.upkeep import Upkeep, try_upkeep
from spark_ice.wap import Position, Stage

log = logging.getLogger(__name__)
_FUNCTION_ATTEMPTS = 5

OnBatch = Callable[[StreamStatus], object]


@dataclass
class Sink:
    """The function that `foreachBatch` calls. A subclass says how a batch is written."""

    table: TableHandle
    guard: Guard
    upkeep: Upkeep | None
    on_batch: OnBatch | None

    def __call__(self, records: DataFrame, batch_id: int) -> None:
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
            return
        log.info("%s", status)
        if self.on_batch:
            self.on_batch(status)
        try_upkeep(self.table, self.upkeep, loaded.state)

    def write(self, loaded: LoadedTable, records: DataFrame, batch: Batch, cleanup: ExitStack) -> StreamStatus | None:
        """None if another copy published the batch meanwhile."""
        raise NotImplementedError

    def _publish(
        self, loaded: LoadedTable, written: Written | None, batch: Batch, rows: int, dead_letters: int
    ) -> StreamStatus | None:
        recorded: dict[str, Any] = {}

        def positions(receipts: Receipts) -> Mapping[str, Any] | None:
            if (standing := self.guard.admit(receipts, batch)) is None:
                return None
            recorded.update(asdict(Mark.of(batch, standing.mark, rows, dead_letters)))
            return {POSITION_PREFIX + batch.stream: recorded}

        snapshot = direct.publish(self.table, loaded, written, positions)
        if snapshot is None:
            return None
        return StreamStatus.of(batch.stream, Mark.parse(recorded), snapshot.id, snapshot.timestamp_ms)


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


@dataclass
class Staging(Sink):
    """`function` writes to a stage; with None, the rows are appended. `options` are those of `Table.wap`."""

    decoder: Decoder
    function: Callable[[DataFrame, Stage], object] | None
    options: Mapping[str, Any]

    def write(self, loaded: LoadedTable, records: DataFrame, batch: Batch, cleanup: ExitStack) -> StreamStatus | None:
        decoded, engine = self.decoder.decode(records, batch, cleanup), self.table.engine
        if self.function is None:
            decoded = self.decoder.fitted(decoded, loaded.state.columns)
        rows, count = decoded.rows, decoded.count
        if count is None:  # the source is read once, however often the stage needs the rows
            rows = cleanup.enter_context(engine.materialize(rows))
            count = int(engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": rows})[0][0])
        for last in attempts(_FUNCTION_ATTEMPTS):
            if (standing := self.guard.admit(Receipts(self.table.load()), batch)) is None:
                return None
            mark = Mark.of(_aged(batch, decoded), standing.mark, count, decoded.dead_letters)
            try:
                snapshot_id = self._stage(rows, batch, standing.position(mark))
                return StreamStatus.of(batch.stream, mark, snapshot_id, now_ms())
            except PublishConflict as conflict:
                # A kept stage met an outside commit. Any other conflict is with a second copy of this stream.
                if self.guard.admit(Receipts(self.table.load()), batch) is None:
                    return None
                if last or conflict.stage is None:
                    raise
        raise AssertionError("unreachable")

    def _stage(self, rows: DataFrame, batch: Batch, position: Position) -> int:
        # The name makes a rerun take the place of the stage that a crash or a failed audit left.
        stage = Stage(self.table, name=position.name, replace=True, position=position, **self.options)
        try:
            with stage:
                self.function(rows, stage) if self.function else stage.append(rows)
        except PublishConflict:
            stage.discard()
            raise
        result = stage.result
        if not (result.published or result.already_published) or result.snapshot_id is None:
            raise SparkIceError(f"The stage of batch {batch.id} was discarded, so the stream can't go past that batch.")
        if result.quarantined and stage.publisher.side:
            log.warning("stream %s, batch %d: %d rows were quarantined", batch.stream, batch.id, result.quarantined)
            try_upkeep(stage.publisher.side.table, self.upkeep)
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
