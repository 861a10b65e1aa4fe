"""Threads for storage requests, and processes for decoding.

`multiprocessing` is of no use here: a fork is unsafe beside Spark's threads, and a spawn runs the user's script
again. A process of our own also turns a crash or a hang in a native reader into a finding.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from spark_ice.errors import SparkIceError
from spark_ice.metadata.faults import Damaged, Unreadable

A = TypeVar("A")
B = TypeVar("B")
REQUESTS = 32  # concurrent requests to a remote store
_IDLE_SECONDS = 10
_LEAST_SECONDS = 120.0  # before a reader is taken to hang
_START = "import sys; sys.path[:] = sys.argv[1:]; from spark_ice.verify.scan.workers import serve; serve()"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def concurrently(function: Callable[[A], B], items: Iterable[A], threads: int) -> Iterator[B]:
    """Results in order. Only a few items are ahead at any time, so memory does not grow with their number."""
    if threads <= 1:
        yield from map(function, items)
        return
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[B]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= 4 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Process:
    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self._timed_out = False
        self._child: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**self.environment, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        assert self._child.stdout
        if self._child.stdout.read(1) != b"R":
            self.stop()
            raise SparkIceError(f"A worker process did not start with {sys.executable}. The table is untouched.")

    @property
    def usable(self) -> bool:
        return self._child.poll() is None and self.environment == dict(os.environ)

    def call(self, request: tuple[Any, ...], seconds: float) -> tuple[bool, Any]:
        watchdog = threading.Timer(seconds, self._time_out)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(request, self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)  # type: ignore[no-any-return]
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._child.wait()
            if self._timed_out:
                raise Unreadable(f"its reader did not finish within {seconds:.0f} s") from None
            if status in (-2, -9, -15):
                raise Unreadable("its reader was killed, perhaps for lack of memory") from None
            raise Damaged(f"it crashes its reader (status {status})") from None
        finally:
            watchdog.cancel()

    def _time_out(self) -> None:
        self._timed_out = True
        self._child.kill()

    def stop(self) -> None:
        self._child.kill()
        self._child.wait()
        for pipe in (self._child.stdin, self._child.stdout):
            with contextlib.suppress(OSError):
                pipe.close()


class _Spare:
    """Idle processes, kept for a moment so that verifying many tables starts them once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[_Process] = []
        self._timer: threading.Timer | None = None

    def take(self) -> _Process:
        with self._lock:
            while self._processes:
                if (process := self._processes.pop()).usable:
                    return process
                process.stop()
        return _Process()

    def give(self, process: _Process) -> None:
        with self._lock:
            self._processes.append(process)
            if self._timer is None:
                self._timer = threading.Timer(_IDLE_SECONDS, self.stop)
                self._timer.daemon = True
                self._timer.start()

    def stop(self) -> None:
        with self._lock:
            while self._processes:
                self._processes.pop().stop()
            self._timer = None


_spare = _Spare()
atexit.register(_spare.stop)


class Processes:
    """Runs functions in at most `count` processes; with a count of 0, in the calling thread."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._slots = threading.Semaphore(count)

    def call(self, function: Callable[..., B], *arguments: Any, size: int = 0) -> B:
        """`size` is the bytes to be read, from which the time allowed is derived."""
        if not self.count:
            return function(*arguments)
        with self._slots:
            process = _spare.take()
            try:
                succeeded, value = process.call((function, arguments), min(_LEAST_SECONDS + size / 50_000, 86_400))
            except BaseException:
                process.stop()
                raise
            _spare.give(process)
        if not succeeded:
            raise value
        return value  # type: ignore[no-any-return]


class _WithoutPandas:
    """Arrow loads pandas if it can, which would cost each worker 50 MB for nothing."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def serve() -> None:
    """The loop of a worker process. It ends when the parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the replies
    sys.meta_path.insert(0, _WithoutPandas())
    replies.write(b"R")
    while True:
        replies.flush()
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = True, function(*arguments)
        except Exception as error:
            reply = False, error
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
