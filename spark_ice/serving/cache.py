"""Results of repeatable queries, each good for exactly the snapshots and the views that it was made from."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.logical_views import view_definition
from spark_ice.engine.catalyst.query import Query
from spark_ice.engine.catalyst.relations import relations
from spark_ice.engine.catalyst.repeatable import may_read_otherwise
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError
from spark_ice.names import TableName
from spark_ice.serving.results import Whole
from spark_ice.serving.session import Session

_ENTRY_BYTES, _LARGEST_SHARE = 2000, 8


@dataclass(frozen=True)
class Entry:
    """`used` are the reflections that answered."""

    result: Whole
    tables: Mapping[TableName, object]
    views: Mapping[TableName, str]
    used: tuple[str, ...]
    size: int


class ResultCache:
    """The least recently used go first."""

    def __init__(self, engine: Engine, most_bytes: int) -> None:
        self._engine, self._most, self._bytes = engine, most_bytes, 0
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self._coming: dict[Hashable, threading.Event] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Entry | None:
        """It asks the catalog about each table and view."""
        if coming := self._coming.get(key):
            coming.wait(5)
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
        return entry if self._holds(entry) else None

    def expect(self, key: Hashable) -> threading.Event:
        """Until `admit` has ended, a repeat of the query waits for it."""
        return self._coming.setdefault(key, threading.Event())

    def admit(self, key: Hashable, read: Reading, result: Whole, used: tuple[str, ...]) -> None:
        try:
            size = result.size + len(read.text) + _ENTRY_BYTES
            if size <= self._most // _LARGEST_SHARE and (views := read.views_if_repeatable()) is not None:
                entry = Entry(result, read.tables, views, used, size)
                if read.is_untouched(self._engine):
                    self._put(key, entry)
        finally:
            if coming := self._coming.pop(key, None):
                coming.set()

    def _put(self, key: Hashable, entry: Entry) -> None:
        with self._lock:
            old = self._entries.pop(key, None)
            self._entries[key], self._bytes = entry, self._bytes + entry.size - (old.size if old else 0)
            while self._bytes > self._most:
                self._bytes -= self._entries.popitem(last=False)[1].size

    def _holds(self, entry: Entry) -> bool:
        try:
            tables = all(_rows_of(self._engine.load(name)) == rows for name, rows in entry.tables.items())
            return tables and all(view_definition(self._engine, name) == text for name, text in entry.views.items())
        except SparkIceError:
            return False


class Reading:
    """The tables of a query as it was analyzed. Take this before it runs, since Spark may then catch up with them."""

    def __init__(self, session: Session, changes: int, text: str, rows: DataFrame) -> None:
        """`changes` is the session's count of them before the query was taken."""
        self._session, self._changes, self.text, self._rows = session, changes, text, rows
        found = [one.as_analyzed(None) for one in relations(session.lake.engine, rows) if one.in_catalog]
        self._files = {(table.name, table.state.metadata_location) for table in found}
        self.tables = {table.name: _rows_of(table) for table in found}

    def is_untouched(self, engine: Engine) -> bool:
        """Then the query has read those very snapshots, and its names were all looked up in one namespace."""
        is_same = all(engine.load(name).state.metadata_location == location for name, location in self._files)
        return is_same and self._session.changes == self._changes

    def views_if_repeatable(self) -> Mapping[TableName, str] | None:
        engine, text = self._session.lake.engine, self.text
        query = Query(engine, self._rows)
        if query.outside or len(query.view_texts) > len(query.views):
            return None
        if any(map(may_read_otherwise, (text, *query.view_texts))):
            return None
        # A view's definition is read after the analysis, so a second one has to show that it was not replaced.
        is_same = not query.may_read_views or Query(engine, engine.user_sql(text)).digest == query.digest
        return query.views if is_same else None


def _rows_of(table: LoadedTable) -> object:
    return table.state.uuid, table.state.head(), table.state.fields
