"""Statements in progress: they run on a few threads, and end when they are cancelled or out of time."""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Literal, TypeVar

from spark_ice.engine.session import Engine
from spark_ice.engine.thrift_rows import cancel, tagged
from spark_ice.errors import SparkIceError
from spark_ice.serving.results import Cursor
from spark_ice.serving.statements import Outcome

log = logging.getLogger(__name__)
State = Literal["running", "finished", "failed", "cancelled", "timed out"]
Value = TypeVar("Value")


class Stopped(SparkIceError):
    """The statement was cancelled, or ran out of time."""


class Operation:
    """It has `seconds` for its first rows, and as long for each later page."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.tag = seconds, f"spark-ice-{uuid.uuid4().hex}"
        self.state: State = "running"
        self.cursor: Cursor | None = None
        self.failure: BaseException | None = None
        self.ended, self.fetching = threading.Event(), threading.Lock()
        self.heard_at = time.monotonic()
        self._lock = threading.Lock()

    @property
    def is_stopped(self) -> bool:
        return self.state in ("cancelled", "timed out")

    def finish(self, cursor: Cursor) -> None:
        with self._lock:
            if self.state == "running":
                self.state, self.cursor = "finished", cursor
        self.ended.set()

    def fail(self, failure: BaseException, state: State = "failed") -> None:
        """The first reason stays."""
        with self._lock:
            if self.failure is None:
                self.state, self.failure, self.cursor = state, failure, None
        self.ended.set()

    def stop(self, why: str, state: State = "cancelled") -> None:
        self.fail(Stopped(f"The statement was stopped: {why}. A write may have landed, whole or not at all."), state)


class Workers:
    def __init__(self, engine: Engine, count: int) -> None:
        self._engine, self._pool = engine, ThreadPoolExecutor(count, "spark-ice-statement")
        self._busy: dict[Operation, float] = {}

    @property
    def busy(self) -> list[Operation]:
        return list(self._busy.copy())

    def start(self, operation: Operation, work: Callable[[], Outcome]) -> None:
        def run() -> None:
            try:
                outcome = self._within(operation, work)
            except Exception as failure:
                operation.fail(failure)
                return
            operation.finish(outcome.cursor)
            try:
                outcome.afterwards()
            except Exception as failure:
                log.warning("A query is not in the cache or the log: %s", failure)

        self._busy[operation] = time.monotonic()
        self._pool.submit(run)

    def submit(self, operation: Operation, work: Callable[[], Value]) -> Future[Value]:
        self._busy[operation] = time.monotonic()
        return self._pool.submit(self._within, operation, work)

    def watch(self) -> None:
        """Call this often: a statement that was stopped may not have had a Spark job to cancel yet."""
        for operation, began in self._busy.copy().items():
            if time.monotonic() - began > operation.seconds:
                operation.stop(f"it took more than its limit of {operation.seconds:g} s", "timed out")
            if operation.is_stopped:
                with suppress(SparkIceError):
                    cancel(self._engine, operation.tag)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _within(self, operation: Operation, work: Callable[[], Value]) -> Value:
        try:
            if operation.failure:
                raise operation.failure
            with tagged(self._engine, operation.tag):
                return work()
        finally:
            self._busy.pop(operation, None)
