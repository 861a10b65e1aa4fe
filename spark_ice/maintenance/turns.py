"""Lets a job's batches and its upkeep, on two threads, take turns at the table."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.05


class CalledOff(Exception):
    """The job is ending, so its upkeep gets no further turn."""


class Turn:
    """The upkeep's side of a lock that each batch holds from its start to its end."""

    def __init__(self, lock: threading.RLock) -> None:
        self._lock, self.is_called_off = lock, False

    @contextmanager
    def taken(self) -> Iterator[None]:
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            if self.is_called_off:  # perhaps by the very batch that holds the lock
                raise CalledOff
        try:
            if self.is_called_off:
                raise CalledOff
            yield
        finally:
            self._lock.release()
