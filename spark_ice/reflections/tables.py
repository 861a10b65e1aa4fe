"""The versions of the tables that one query's rewrite goes by."""

from __future__ import annotations

from functools import cached_property

from spark_ice.engine.catalyst.relations import Relation
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.names import TableName
from spark_ice.reflections.cache import ReflectionCache, SettingValues
from spark_ice.reflections.definition import SETTINGS


class Tables:
    """`just_analyzed` says that the plan's tables were loaded a moment ago."""

    def __init__(self, engine: Engine, cache: ReflectionCache, just_analyzed: bool) -> None:
        self.engine, self._cache, self._just_analyzed = engine, cache, just_analyzed
        self._found: dict[TableName, LoadedTable | None] = {}

    @cached_property
    def settings(self) -> SettingValues:
        return (*map(self.engine.setting, SETTINGS), str(self.engine.settings.of_values()))

    def find(self, name: TableName) -> LoadedTable | None:
        """One version of each table serves all the aggregations of a query."""
        if name not in self._found:
            self._found[name] = self.engine.find(name)
        return self._found[name]

    def as_analyzed(self, relation: Relation) -> LoadedTable:
        return self._cache.table(relation.name).as_analyzed(relation)

    def read_by(self, relation: Relation, *, is_held: bool) -> LoadedTable | None:
        """The version that the query would read. A temporary view `is_held`: it catches up only when it runs."""
        is_recent = self._just_analyzed and not relation.may_be_cached and not is_held
        return self.as_analyzed(relation) if is_recent else self.find(relation.name)
