"""What a lake has prepared about its tables' reflections, for all its queries and threads."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.relations import Relation
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.resources import Recent
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import TableState
from spark_ice.names import TableName
from spark_ice.reflections.binding import read_definition
from spark_ice.reflections.candidate import Candidate, Latest
from spark_ice.reflections.definition import stored

# Whole tables are forgotten, the least recently used first. A query goes through all the reflections of its table,
# so under a limit on reflections, a table with more than that would have them all prepared again for each query.
_TABLES = 256
_lock = threading.Lock()
_caches: weakref.WeakValueDictionary[int, ReflectionCache] = weakref.WeakValueDictionary()

SettingValues = tuple[str | None, ...]


class TableCache:
    """The candidates of one table, for its present schema and definitions."""

    def __init__(self, catalyst: Catalyst) -> None:
        self._catalyst = catalyst
        self._lock = threading.Lock()
        self._state: TableState | None = None
        self._schema: object = None
        self._candidates: dict[tuple[str, SettingValues], Candidate] = {}

    def as_analyzed(self, relation: Relation) -> LoadedTable:
        """The version of the table that a query was analyzed with. Unchanged metadata is not parsed again."""
        table = relation.as_analyzed(self._state)
        self._state = table.state
        return table

    def candidate(self, text: str, source: LoadedTable, settings: SettingValues) -> Candidate:
        """The stored definition, prepared for that version of the table. Threads that ask at once prepare it once."""
        schema = (source.state.uuid, source.state.schema)
        with self._lock:
            if schema != self._schema:
                self._schema, self._candidates = schema, {}
            if (text, settings) not in self._candidates:
                made = Candidate(self._catalyst, read_definition(text, source), source)
                defined = set(stored(source.state.properties).values())
                self._candidates = {key: kept for key, kept in self._candidates.items() if key[0] in defined}
                self._candidates[text, settings] = made
            return self._candidates[text, settings]


class ReflectionCache:
    """The caches of the tables that one engine has queried."""

    def __init__(self, engine: Engine) -> None:
        self.catalyst = catalyst = Catalyst(engine)
        self._slots: Recent[tuple[object, ...], Latest[Any]] = Recent(_TABLES)
        self._table = functools.lru_cache(_TABLES)(lambda _: TableCache(catalyst))

    @classmethod
    def of(cls, engine: Engine) -> ReflectionCache:
        """Only the engine's resources keep it alive, so it lasts as long as the engine, or until `Lake.close()`."""
        with _lock:
            if (cache := _caches.get(id(engine))) is None:
                cache = _caches[id(engine)] = cls(engine)
                engine.resources.callback(cache._close)
            return cache

    def table(self, name: TableName) -> TableCache:
        with _lock:
            return self._table(name)

    def slot(self, *key: object) -> Latest[Any]:
        """For what is prepared about a materialized view."""
        with _lock:
            found = self._slots.get(key) or Latest()
            self._slots.put(key, found)
            return found

    def _close(self) -> None:
        with _lock:
            _caches.pop(id(self.catalyst.engine), None)
