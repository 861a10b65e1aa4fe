"""Lets streams in one session give their temporary views the same names, and each still read its own.

A session has one view for each name, and tells nobody when it is replaced. So a batch's calls to the JVM are watched on
its thread's py4j connection, which all of PySpark's ways to make or read a view go through.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from py4j.clientserver import JavaClient
from py4j.protocol import CALL_COMMAND_NAME, unescape_new_line

from spark_ice.engine.copies import OWN_VIEWS, view_names
from spark_ice.names import without_comments

_NAMING = ("createTempView", "createOrReplaceTempView", "dropTempView")
_NAME = r"`(?:[^`]|``)+`|\w+"
_COMPUTED = "("
# CACHE TABLE makes a view only with a query.
_NAMING_SQL = re.compile(
    rf"\b(?:(?:TEMP|TEMPORARY|ALTER|DROP)\s+VIEW|CACHE\s+(?:LAZY\s+)?TABLE(?=.*\b(?:AS|SELECT|VALUES|FROM|TABLE)\b))\b"
    rf"\s*(?:IF\s+EXISTS\b\s*)?(?:IDENTIFIER\s*(?=\())?(\(|{_NAME})",
    re.IGNORECASE | re.DOTALL,
)
_NEEDS_FREE_NAME = re.compile(r"\bCREATE\s+TEMP|\bCACHE\s", re.IGNORECASE)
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
        method, named, needs_free_name = _read(command)
        if not (self._made or named) or method in _WAITS_FOR_A_STREAM:
            return send(command)
        with ExitStack() as turns:
            if _COMPUTED in named:  # it may be any name, so all other streams wait
                turns.enter_context(_lock)
                self._take_turns(names := dict(_in_use), turns)
                before = self._present()
                answer = send(command)
                after = self._present()
                same = {name for name in before.keys() & after.keys() if before[name].equals(after[name])}
                named = list((before.keys() | after.keys()) - same)
                names |= _shared(named)
            else:
                with _lock:
                    names = _shared([*self._made, *named])
                self._take_turns(names, turns)
                for name in named if needs_free_name else ():
                    if names[name.lower()].holder not in (None, self):  # which puts its own back
                        self._catalog.dropTempView(name)
                answer = send(command)
            for name in named:
                shared = names[name.lower()]
                shared.holder = self
                self._made[name.lower()] = (shared, name, self._catalog.getRawTempView(name))
            return answer

    def _take_turns(self, names: Mapping[str, _Name], turns: ExitStack) -> None:
        for key in sorted(names):  # in one order, so that no two streams wait for each other
            turns.enter_context(names[key].turn)
        for shared, name, view in list(self._made.values()):
            if shared.holder is not self:
                self._put(name, view)
                shared.holder = self

    def _present(self) -> dict[str, Any]:
        return {name: self._catalog.getRawTempView(name) for name in view_names(self._catalog)}

    def _put(self, name: str, view: Any) -> None:
        self._catalog.createTempView(name, view.get(), True) if view.isDefined() else self._catalog.dropTempView(name)


def _shared(names: Iterable[str]) -> dict[str, _Name]:
    """The caller holds `_lock`."""
    return {key: _in_use.setdefault(key, _Name()) for key in map(str.lower, names)}


def _read(command: str) -> tuple[str, list[str], bool]:
    """Of a py4j command: the method that it calls, the views that it may make or drop, and whether they must be new."""
    if not command.startswith(CALL_COMMAND_NAME):
        return "", [], False
    _, _, method, first, *_ = command.split("\n", 4)
    if method not in (*_NAMING, "sql"):
        return method, [], False
    text = unescape_new_line(first[1:]) or ""
    if method == "sql":
        text = without_comments(text)
        found, is_new = _NAMING_SQL.findall(text), bool(_NEEDS_FREE_NAME.search(text))
    else:
        found, is_new = [text.strip()], method == "createTempView"
    names = [name[1:-1].replace("``", "`") if name.startswith("`") else name for name in found]
    return method, [name for name in names if not name.startswith(OWN_VIEWS)], is_new
