"""Lets Ctrl-C, or a signal handler's exception, through only once the JVM has stopped working on the call in hand.

Raised at once, it would leave the call running with nobody waiting, and a write could land after it was taken back.
"""

from __future__ import annotations

import functools
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, cast

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM") if hasattr(signal, name)]
_ECHO_SECONDS = 1.0  # a wrapper may pass on a signal that the terminal has already sent
_PATIENCE_SECONDS = 60.0

Handler = Callable[[int, FrameType | None], object]


class StillRunning(KeyboardInterrupt):
    """The wait for a cancelled call was given up too, so that call may yet commit."""


class _Stop:
    """An exception that waits. Meanwhile a thread cancels each job of the call, for the call may not have one yet."""

    def __init__(self, error: BaseException, number: int, first: Handler | None) -> None:
        self.error, self.began, self.is_overdue = error, time.monotonic(), False
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._cancel, args=(number, first), daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._over.set()
        if not self.is_overdue:
            self._thread.join(_ECHO_SECONDS)

    def _cancel(self, number: int, first: Handler | None) -> None:
        if first:
            _run_aside(first, number)
        while not self._over.wait(0.02):
            with suppress(Exception):  # the JVM may be gone, which the main thread then notices
                _main.cancel and _main.cancel()
            if time.monotonic() - self.began > _PATIENCE_SECONDS and hasattr(signal, "pthread_kill"):
                self.is_overdue = True
                signal.pthread_kill(threading.main_thread().ident or 0, number)
                return


class _MainThread:
    """Signal handlers run on the main thread only."""

    def __init__(self) -> None:
        self.depth = 0
        self.handlers: dict[int, Handler] = {}
        self.cancel: Callable[[], object] | None = None
        self.stop: _Stop | None = None

    def take_over(self) -> None:
        for number in _SIGNALS:
            if callable(handler := signal.getsignal(number)) and handler != self.handle:
                self.handlers[number] = handler
                signal.signal(number, self.handle)

    def give_back(self) -> None:
        for number, handler in self.handlers.items():
            if signal.getsignal(number) == self.handle:
                signal.signal(number, handler)

    def handle(self, number: int, frame: FrameType | None) -> None:
        handler = self.handlers[number]
        if not (self.depth and _is_calling_the_jvm(frame)):
            handler(number, frame)
            return
        # PySpark's handler calls the JVM, which on this thread would break the connection that waits for its answer.
        is_pysparks = _is_pysparks(handler)
        try:
            if is_pysparks or (self.stop and self.stop.is_overdue):
                raise KeyboardInterrupt
            handler(number, frame)
        except BaseException as error:
            if self.stop is None:
                self.stop = _Stop(error, number, handler if is_pysparks else None)
            elif time.monotonic() - self.stop.began > _ECHO_SECONDS:
                stop, self.stop = self.stop, None
                stop.end()
                raise StillRunning("Spark may still be running the interrupted call.") from stop.error


_main = _MainThread()


@contextmanager
def held_back() -> Iterator[None]:
    """An interruption of a JVM call in this block is raised at the block's end, or at that of an inner one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _main.depth += 1
    try:
        if _main.depth == 1:
            _main.take_over()
        yield
    finally:
        _main.depth -= 1
        if not _main.depth:
            _main.give_back()
        if stop := _main.stop:
            _main.stop = None
            stop.end()
            raise stop.error from None


@contextmanager
def cancellable(context: Any) -> Iterator[None]:
    """Within `held_back`, have an interruption cancel the Spark jobs of this block. Other threads' jobs go on."""
    if threading.current_thread() is not threading.main_thread() or _main.cancel:
        yield
        return
    tag = f"spark-ice-{uuid.uuid4().hex}"
    context.addJobTag(tag)
    try:
        _main.cancel = lambda: context.cancelJobsWithTag(tag)
        yield
    finally:
        _main.cancel = None
        context.removeJobTag(tag)


def mend_pysparks_handler() -> None:
    """Outside `held_back`, Ctrl-C in a JVM call would end as a Py4JError, which `except Exception` takes for a fault.

    PySpark's handler calls the JVM on the connection that waits for its answer. So it gets a thread of its own.
    """
    handler = signal.getsignal(signal.SIGINT)
    is_raw = callable(handler) and _is_pysparks(handler) and not hasattr(handler, "__wrapped__")
    if not is_raw or threading.current_thread() is not threading.main_thread():
        return
    pysparks = cast(Handler, handler)

    @functools.wraps(pysparks)
    def mended(number: int, frame: FrameType | None) -> object:
        if not _is_calling_the_jvm(frame):
            return pysparks(number, frame)
        (aside := threading.Thread(target=_run_aside, args=(pysparks, number), daemon=True)).start()
        aside.join(_ECHO_SECONDS)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, mended)


def _run_aside(pysparks: Handler, number: int) -> None:
    """For another thread: PySpark's handler cancels the jobs, and the main thread raises KeyboardInterrupt."""
    with suppress(BaseException):
        pysparks(number, None)


def _is_pysparks(handler: object) -> bool:
    return getattr(handler, "__module__", "").startswith("pyspark.")


def _is_calling_the_jvm(frame: FrameType | None) -> bool:
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("py4j."):
        frame = frame.f_back
    return frame is not None
