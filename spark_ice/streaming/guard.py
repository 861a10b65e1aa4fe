"""Decides whether a batch is new to its table, is there already, or belongs to a checkpoint that does not fit."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass

from spark_ice.config.secrets import redact
from spark_ice.engine.handle import TableHandle
from spark_ice.errors import CheckpointMismatch, ReceiptUnprovable, UsageError
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import STREAM_POSITION_PREFIX
from spark_ice.streaming.batches import Batch, Mark
from spark_ice.streaming.checkpoints import Checkpoint
from spark_ice.wap import Position

log = logging.getLogger(__name__)
_UNNAMED = "at "
_SECOND_COPY = "it was rewound, or a second copy of the stream is or was running"


@dataclass(frozen=True)
class LastBatch:
    """A stream's last batch in the table, and the snapshot that published it. `doubt` is why that is not known."""

    name: str
    mark: Mark | None = None
    snapshot_id: int | None = None
    doubt: ReceiptUnprovable | None = None

    def position(self, mark: Mark) -> Position:
        return Position(
            STREAM_POSITION_PREFIX + self.name, mark.to_value(), self.snapshot_id, force=self.doubt is not None
        )


def number_fault(mark: Mark | None, query: str | None, batch_id: int) -> str | None:
    """Why a checkpoint that is about to run this batch can't be the one that left the mark."""
    if mark is None:
        why = "the table was rolled back or recreated, or the stream had another name or sink"
        return (
            f"the checkpoint is at batch {batch_id}, but the table has none of its batches: {why}" if batch_id else None
        )
    if query != mark.query:
        return f"the table has batches up to {mark.batch} from another checkpoint, so records may come a second time"
    if batch_id < mark.batch:
        return f"the checkpoint is at batch {batch_id}, but the table has batches up to {mark.batch}: {_SECOND_COPY}"
    if batch_id > mark.batch + 1:
        return (
            f"the checkpoint is at batch {batch_id}, but the table has only batches up to {mark.batch}: the table was"
            " rolled back, and the rows of the batches between are not in it"
        )
    return None


def batch_fault(mark: Mark | None, batch: Batch) -> str | None:
    """Why the batch is neither the marked one nor the one that begins exactly where that ended."""
    if (fault := number_fault(mark, batch.query, batch.id)) or mark is None or mark.is_of(batch):
        return fault
    if batch.id == mark.batch:
        return f"batch {batch.id} of the checkpoint has other records than the table's: {_SECOND_COPY}"
    if batch.start != mark.end:
        return f"batch {batch.id} of the checkpoint does not begin where the table's last ended: {_SECOND_COPY}"
    return None


class Guard:
    """A stream without a name goes by its checkpoint's location.

    A take-over is good for one batch, and only against what stood when it was asked for. So two copies that were
    both told to take over can't each override the other.
    """

    def __init__(self, table: TableHandle, name: str | None, take_over: bool) -> None:
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise UsageError(f"A stream's name is a string that is not empty, not {name!r}.")
        self._table = table
        self._name = name
        self._seen = self._receipts() if take_over else None
        self._take_over = take_over
        self._overridden: str | None = None
        self._verified_run: str | None = None
        self._published: tuple[str, int] | None = None

    def name(self, receipts: Receipts | None, query: str | None, checkpoint: str) -> str:
        return self._name or _earlier_name(receipts, query) or _location_name(checkpoint)

    def check(self, checkpoint: Checkpoint) -> None:
        """Refuse, before the query starts, a checkpoint whose numbers do not fit. There may be no batch to tell."""
        query, batch_id = checkpoint.query(), checkpoint.next_batch()
        receipts = self._receipts()
        standing = self._standing(receipts, self.name(receipts, query, checkpoint.location))
        if not self._take_over:
            self._require(standing, number_fault(standing.mark, query, batch_id), checkpoint.location)

    def admit(self, receipts: Receipts, batch: Batch) -> LastBatch | None:
        """What the batch follows in the table; None if it is there already."""
        standing = self._standing(receipts, batch.stream)
        mark = standing.mark
        if mark and mark.is_of(batch):
            if mark.run == batch.run and self._published != (batch.run, batch.id):
                raise UsageError(
                    f"Batch {batch.id} was already written to {self._table.name} by another function of this query."
                    " Nothing more was written. Give each function that writes to the table a name of its own."
                )
            return None
        fault = batch_fault(mark, batch) or self._files_fault(mark, batch)
        if (fault or standing.doubt) and self._may_take_over(standing, batch):
            self._overridden = "its last batch can't be traced" if standing.doubt else fault
        else:
            self._require(standing, fault, batch.checkpoint)
        return standing

    def done(self, batch: Batch) -> None:
        if self._overridden:
            log.warning("The stream %s took over in %s, though %s.", batch.stream, self._table.name, self._overridden)
        self._take_over, self._seen, self._overridden = False, None, None
        self._published = (batch.run, batch.id)

    def _receipts(self) -> Receipts | None:
        loaded = self._table.find()
        return Receipts(loaded) if loaded else None

    def _standing(self, receipts: Receipts | None, name: str) -> LastBatch:
        try:
            receipt = receipts.position(STREAM_POSITION_PREFIX + name) if receipts else None
        except ReceiptUnprovable as doubt:
            assert receipts is not None
            newest = receipts.ledger.receipts[-1].snapshot_id
            return LastBatch(name, None, newest, doubt)
        if receipt is None:
            return LastBatch(name)
        return LastBatch(name, receipt.position(STREAM_POSITION_PREFIX + name, Mark), receipt.snapshot_id)

    def _files_fault(self, mark: Mark | None, batch: Batch) -> str | None:
        """A query that starts takes every file in its checkpoint as done, whichever copy listed it there."""
        if mark and mark.log and batch.run not in (mark.run, self._verified_run):
            if Checkpoint(self._table.engine, batch.checkpoint).files(*mark.log) not in (None, mark.files):
                return f"batch {mark.batch} of the checkpoint has other files than the table's: {_SECOND_COPY}"
            self._verified_run = batch.run
        return None

    def _may_take_over(self, standing: LastBatch, batch: Batch) -> bool:
        before = self._take_over and self._standing(self._seen, batch.stream)
        return bool(before and before.snapshot_id == standing.snapshot_id)

    def _require(self, standing: LastBatch, fault: str | None, checkpoint: str) -> None:
        stream = f"The stream {standing.name!r} into {self._table.name}"
        if standing.doubt:
            raise ReceiptUnprovable(
                f"{stream} can't tell whether its last batch is still there: the snapshots and metadata files that"
                " would show a rollback are gone. Nothing was written. Look whether the table has the stream's latest"
                " rows, then pass take_over=True for one run.",
                table=self._table.name,
                position=STREAM_POSITION_PREFIX + standing.name,
            ) from standing.doubt
        if fault:
            other = "" if self._name else " If this is another stream, give it a name of its own."
            raise CheckpointMismatch(
                f"{stream} was refused, since {fault}. Nothing was written. Stop any other copy, and bring back the"
                f" checkpoint or the table's snapshot that fits. Or, to go on from where {redact(checkpoint)} is, with"
                f" whatever rows that skips or repeats, pass take_over=True until one batch is written.{other}",
                table=self._table.name,
                stream=standing.name,
                checkpoint=redact(checkpoint),
            )


def _earlier_name(receipts: Receipts | None, query: str | None) -> str | None:
    """The name under which this checkpoint wrote before it was moved."""
    for receipt in reversed(receipts.ledger.receipts if receipts else ()):
        for key in receipt.positions:
            if (
                key.startswith(STREAM_POSITION_PREFIX + _UNNAMED)
                and receipt.positions[key]
                and receipt.position(key, Mark).query == query
            ):
                return key.removeprefix(STREAM_POSITION_PREFIX)
    return None


def _location_name(checkpoint: str) -> str:
    return _UNNAMED + redact(re.sub(r"^file:/+", "/", checkpoint).rstrip("/"))
