"""How far the streams into a table have come, from its metadata alone."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from spark_ice.common.options import public
from spark_ice.common.results import Result
from spark_ice.errors import ReceiptUnprovable
from spark_ice.iceberg.state import TableState, instant
from spark_ice.publish.receipts import OneFile, Receipts
from spark_ice.records.keys import STREAM_POSITION_PREFIX
from spark_ice.streaming.batches import Mark


@dataclass(frozen=True)
class StreamStatus(Result):
    """A stream's last batch. `rows` counts what it handed to the table, before any quarantine.

    `lag` is how long its oldest record had waited at the commit, and `records_behind` what it left in Kafka; each is
    None where the source does not tell. `confirmed` is False if expiry took the snapshots that show it is on main.
    """

    name: str
    batch_id: int
    rows: int
    dead_letters: int
    total_rows: int
    total_dead_letters: int
    duration: dt.timedelta
    lag: dt.timedelta | None
    records_behind: int | None
    committed_at: dt.datetime
    snapshot_id: int
    confirmed: bool = True

    @classmethod
    def of(cls, name: str, mark: Mark, snapshot_id: int, at_ms: int, confirmed: bool = True) -> StreamStatus:
        """The status that a stream's mark in a table gives. It commits nothing."""

        def since(start_ms: int) -> dt.timedelta:
            return dt.timedelta(milliseconds=max(0, at_ms - start_ms))

        counts = (mark.rows, mark.dead_letters, mark.total_rows, mark.total_dead_letters)
        timing = (since(mark.started_ms), None if mark.oldest_ms is None else since(mark.oldest_ms), mark.behind)
        return cls(name, mark.batch, *counts, *timing, instant(at_ms), snapshot_id, confirmed)

    def __str__(self) -> str:
        parts = [f"{self.rows} rows in {self.duration.total_seconds():.2f} s"]
        parts += [f"{self.dead_letters} dead letters"] if self.dead_letters else []
        parts += [] if self.lag is None else [f"lag {self.lag.total_seconds():.1f} s"]
        parts += [] if self.records_behind is None else [f"{self.records_behind} records behind"]
        commit = f"snapshot {self.snapshot_id} at {self.committed_at.isoformat(timespec='seconds')}"
        return f"stream {self.name}, batch {self.batch_id}: {', '.join(parts)}, {commit}"


@public
def stream_status(state: TableState) -> list[StreamStatus]:
    """One entry for each stream that has a batch on main. It needs no JVM, and commits nothing."""
    receipts, found = Receipts(OneFile(state)), []
    for key in receipts.position_names():
        if not key.startswith(STREAM_POSITION_PREFIX):
            continue
        try:
            receipt, confirmed = receipts.position(key), True
        except ReceiptUnprovable:
            receipt, confirmed = [item for item in receipts.ledger.receipts if key in item.positions][-1], False
        if receipt is not None and receipt.positions[key] is not None:
            name, mark = key.removeprefix(STREAM_POSITION_PREFIX), receipt.position(key, Mark)
            found.append(StreamStatus.of(name, mark, receipt.snapshot_id, receipt.timestamp_ms, confirmed))
    return found
