"""Lets streams in one session give their temporary views the same names, and each still read its own.

A session has one view for each name, and tells nobody when it is replaced. So a batch's calls to the JVM are watched on
its thread's py4j connection, which all of PySpark's ways to make or read a view go through.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from py4j.clientserver import JavaClient
from py4j.protocol import CALL_COMMAND_NAME, unescape_new_line

from spark_ice.engine.copies import OWN_VIEWS
from spark_ice.names import without_comments

_NAMING = ("createTempView", "createOrReplaceTempView", "dropTempView")
_NAMING_SQL = re.compile(
    r"\b(?:(?:TEMP|TEMPORARY|ALTER|DROP)\s+VIEW|CACHE\s+(?:LAZY\s+)?TABLE)\b\s*(?:IF\s+EXISTS\b\s*)?"
    r"(?:IDENTIFIER\s*\(\s*['\"])?(`(?:[^`]|``)+`|\w+)",
    re.IGNORECASE,
)
_WAITS_FOR_A_STREAM = ("awaitTermination", "awaitAnyTermination", "processAllAvailable", "stop")


class _Name:
    """`holder` is the stream whose view the session last got under this name."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.holder: BatchViews | None = None


_in_use: weakref.WeakValueDictionary[str, _Name] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class BatchViews:
    """The views that a stream's present batch has made. Before each call, those that another replaced are put back.

    A name is locked for one call to the JVM, and never while a user's function runs in Python.
    """

    def __init__(self, catalog: Any) -> None:
        self._catalog = catalog
        self._made: dict[str, tuple[_Name, str, Any]] = {}

    @contextmanager
    def batch(self) -> Iterator[None]:
        try:
            with self.watching():
                yield
        finally:
            self._made = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take this thread's calls for the batch's."""
        self._catalog.hashCode()  # a thread has no connection before its first call
        client = self._catalog._gateway_client  # with PYSPARK_PIN_THREAD off it is another, and the batch is refused
        connection = client.get_thread_connection() if isinstance(client, JavaClient) else None
        if connection is None or "send_command" in vars(connection):
            yield
            return
        send = connection.send_command

        def watched(command: str) -> Any:
            del connection.send_command  # putting a view back takes calls too
            try:
                return self._call(send, command)
            finally:
                connection.send_command = watched

        connection.send_command = watched
        try:
            yield
        finally:
            del connection.send_command

    def _call(self, send: Callable[[str], Any], command: str) -> Any:
        method, named = _read(command)
        if not (self._made or named) or method in _WAITS_FOR_A_STREAM:
            return send(command)
        with _lock:
            names = {key: _in_use.setdefault(key, _Name()) for key in {*self._made, *map(str.lower, named)}}
        with ExitStack() as turns:
            for key in sorted(names):  # in one order, so that no two streams wait for each other
                turns.enter_context(names[key].turn)
            for shared, name, view in list(self._made.values()):
                if shared.holder is not self:
                    self._put(name, view)
                    shared.holder = self
            answer = send(command)
            for name in named:
                shared = names[name.lower()]
                shared.holder = self
                self._made[name.lower()] = (shared, name, self._catalog.getRawTempView(name))
            return answer

    def _put(self, name: str, view: Any) -> None:
        self._catalog.createTempView(name, view.get(), True) if view.isDefined() else self._catalog.dropTempView(name)


def _read(command: str) -> tuple[str, list[str]]:
    """Of a py4j command: the method that it calls, and the views that this may make or drop."""
    if not command.startswith(CALL_COMMAND_NAME):
        return "", []
    _, _, method, first, *_ = command.split("\n", 4)
    if method not in (*_NAMING, "sql"):
        return method, []
    text = unescape_new_line(first[1:]) or ""
    found = _NAMING_SQL.findall(without_comments(text)) if method == "sql" else [text.strip()]
    names = [name[1:-1].replace("``", "`") if name.startswith("`") else name for name in found]
    return method, [name for name in names if not name.startswith(OWN_VIEWS)]
