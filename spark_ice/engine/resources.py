"""What an engine keeps between calls. All of it is bounded, and threads may share it."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """The values that were put last."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._values: OrderedDict[Key, Value] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: Key, value: Value) -> Value | None:
        """Returns the value that had to make room, if any."""
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            return self._values.popitem(last=False)[1] if len(self._values) > self._limit else None


class Resources:
    """What DataFrames in users' hands still need, and whatever else `Lake.close()` lets go of."""

    def __init__(self, jvm: Jvm) -> None:
        self._jvm, self._lock = jvm, threading.Lock()
        self._collected = jvm.cls("java.lang.ref.ReferenceQueue")()
        self._numbers, self._counter = jvm.cls("java.util.HashMap")(), itertools.count()
        self._watched: dict[int, Callable[[], object]] = {}
        self._callbacks: list[Callable[[], object]] = []

    def callback(self, release: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks.append(release)

    def when_unreachable(self, java: Any, release: Callable[[], object]) -> None:
        """Release something once the JVM has collected this object, which `release` must not hold.

        Each call releases what was collected since the last. A finalizer could not: it may run inside any py4j call.
        """
        with self._lock, translated():
            while (collected := self._collected.poll()) is not None:
                if earlier := self._watched.pop(self._numbers.remove(collected), None):
                    earlier()
            number = next(self._counter)
            self._numbers.put(self._jvm.cls("java.lang.ref.WeakReference")(java, self._collected), number)
            self._watched[number] = release

    def close(self) -> None:
        with self._lock:
            due = [*self._callbacks, *self._watched.values()]
            self._callbacks, self._watched = [], {}
        with translated(), ExitStack() as stack:
            for release in due:
                stack.callback(release)
