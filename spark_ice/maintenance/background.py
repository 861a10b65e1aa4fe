"""Runs a table's upkeep on a thread of its own, beside a job whose batches only append.

Files are written and deleted while batches run. Each commit is made in a turn between two batches, so that no batch
loses a race to it, or finds that the snapshot it began from has expired.
"""

from __future__ import annotations

import threading
from concurrent import futures
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from spark_ice.engine.handle import TableHandle
from spark_ice.engine.maintenance.side_thread import SideThread
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance.policy import Upkeep
from spark_ice.maintenance.turns import CalledOff, Turn
from spark_ice.maintenance.upkeep import is_due, try_upkeep

THREAD_NAME = "spark-ice-upkeep"
_CANCEL_EVERY_SECONDS = 0.05


@dataclass
class _Round:
    """One run of the upkeep. `commits` counts the job's own since it began."""

    thread: futures.ThreadPoolExecutor
    work: futures.Future[None]
    turn: Turn
    side: SideThread
    commits: int = 0


class BackgroundUpkeep:
    """Its thread lives only while upkeep runs, and Python waits for that thread before it exits."""

    def __init__(self, table: TableHandle, upkeep: Upkeep) -> None:
        self._table, self._upkeep = table, upkeep
        self._lock = threading.RLock()
        self._round: _Round | None = None

    def batch(self) -> AbstractContextManager[object]:
        """Hold this for the whole of each batch."""
        return self._lock

    def after_commit(self, state: TableState) -> None:
        """Begin if it is due. A job that is a whole round ahead waits here, so that its files stay bounded."""
        if (last := self._round) is not None:
            last.commits += 1
            if not self.wait(0 if last.commits < self._upkeep.every_commits else None):
                return
        if is_due(state, self._upkeep):
            thread = futures.ThreadPoolExecutor(1, THREAD_NAME)
            turn, side = Turn(self._lock), SideThread(self._table.engine)
            self._round = _Round(thread, thread.submit(self._run, turn, side), turn, side)
            thread.shutdown(wait=False)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the round in hand has ended in that time. What it did not expect, and so did not log, is raised."""
        if (last := self._round) is None:
            return True
        if not futures.wait([last.work], seconds).done:
            return False
        last.thread.shutdown()
        last.work.result()
        return True

    def cancel(self) -> None:
        """End the round in hand. Work that it has finished is committed, and unfinished files are deleted."""
        if (last := self._round) is not None:
            last.turn.is_called_off = True
            while not futures.wait([last.work], _CANCEL_EVERY_SECONDS).done:
                with suppress(SparkIceError):  # if Spark is gone, the thread finds that out too
                    last.side.cancel_jobs()
            last.thread.shutdown()

    def _run(self, turn: Turn, side: SideThread) -> None:
        with suppress(SparkIceError):  # if Spark is gone, the upkeep reports that
            side.enter()
        with suppress(CalledOff):
            try_upkeep(self._table, self._upkeep, force=True, turn=turn)
