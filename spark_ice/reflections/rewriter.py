"""Picks the smallest reflection that fits each aggregation of a query, and rewrites the plan to read it."""

from __future__ import annotations

import datetime as dt
import logging
from functools import cached_property

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Subplan
from spark_ice.engine.catalyst.plans import Plan
from spark_ice.engine.catalyst.relations import Relation, relations
from spark_ice.engine.failures import translated
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import WAP_SETTINGS, Engine
from spark_ice.records.keys import REFLECTION_PREFIX
from spark_ice.reflections.binding import Broken
from spark_ice.reflections.cache import ReflectionCache
from spark_ice.reflections.candidate import Candidate, Reading, size
from spark_ice.reflections.definition import name_of, stored
from spark_ice.reflections.matching import NoFit, Translation
from spark_ice.reflections.on_views.answering import FromViews
from spark_ice.reflections.results import HOW, Verdict
from spark_ice.reflections.tables import Tables

log = logging.getLogger(__name__)


class QueryRewriter:
    """One query's rewrite. Without `run` it starts no Spark job, and its result is not to be used.

    `just_analyzed` says that the plan's tables were loaded a moment ago.
    """

    def __init__(self, engine: Engine, *, staleness: dt.timedelta | None, run: bool, just_analyzed: bool) -> None:
        self._engine, self._cache = engine, ReflectionCache.of(engine)
        self._staleness, self._run = staleness, run
        self.verdicts: list[Verdict] = []
        self._tables = Tables(engine, self._cache, just_analyzed)
        self._views = FromViews(self._cache, self._tables, staleness, self.verdicts.append, run=run)
        self.unanswered: list[Block] = []
        self.failure: str | None = None

    def apply(self, rows: DataFrame) -> DataFrame:
        """The rewritten DataFrame, or `rows` itself. Whatever goes wrong here, the original query still stands."""
        try:
            with translated():
                plan = Plan(self._cache.catalyst, rows)
                if not self._wap and plan.is_query and (whole := self._views.defined_by(rows)) is not None:
                    return whole
                blocks = plan.blocks()
                found = [(block, rebuilt) for block in blocks if (rebuilt := self._rewritten(block)) is not None]
                if not self._run:
                    self._explain_the_rest(rows, blocks)
                answered = [block for block, _ in found]
                self.unanswered = [block for block in blocks if block not in answered]
                return plan.replaced(found) if found else rows
        except Exception as failure:
            log.warning("A query reads its tables, because rewriting it for reflections failed: %s", failure)
            why = f"the rewrite failed: {failure}"
            self.verdicts = [Verdict(v.reflection, v.source, False, why) if v.used else v for v in self.verdicts]
            self.failure = why
            return rows

    @cached_property
    def _wap(self) -> str | None:
        return next((f"{key} is set" for key in WAP_SETTINGS if self._engine.setting(key) is not None), None)

    def _rewritten(self, block: Block) -> Subplan | None:
        return self._from_its_table(block) or (None if self._wap else self._views.rewritten(block))

    def _from_its_table(self, block: Block) -> Subplan | None:
        relation = block.relation
        if relation is None or not relation.has_property(REFLECTION_PREFIX):
            return None
        cache = self._cache.table(relation.name)
        analyzed = cache.as_analyzed(relation)
        obstacle, settings = self._wap or block.obstacle, self._tables.settings
        fitting: list[tuple[Candidate, Translation]] = []
        for key, text in stored(analyzed.state.properties).items():
            try:
                candidate = cache.candidate(text, analyzed, settings)
                if why := obstacle or candidate.obstacle or relation.obstacle(analyzed.state, candidate.table_type):
                    raise NoFit(why)
                fitting.append((candidate, self._translated(candidate, block)))
            except NoFit as why:
                self._refuse(name_of(key, text), analyzed, str(why))
            except Broken as why:
                self._refuse(name_of(key, text), analyzed, f"it is broken: {why}")
        return self._from_smallest(block, relation, analyzed, fitting) if fitting else None

    def _translated(self, candidate: Candidate, block: Block) -> Translation:
        try:
            return Translation(candidate.analyzed, block, block.expressions(candidate.columns))
        except NoFit as why:
            wanted = candidate.definition.settings
            other = [f"{key}={value}" for key, value in wanted.items() if self._engine.spark.conf.get(key) != value]
            raise NoFit(f"{why} (it was made with {', '.join(other)})" if other else str(why)) from None

    def _from_smallest(
        self, block: Block, relation: Relation, analyzed: LoadedTable, fitting: list[tuple[Candidate, Translation]]
    ) -> Subplan | None:
        targets = {
            candidate: self._tables.find(candidate.definition.table_in(analyzed.name.catalog))
            for candidate, _ in fitting
        }
        source = self._tables.read_by(relation, is_held=block.in_temporary_view)
        sizes = {key: size(found.state, found.state.head()) if found else (0, 0) for key, found in targets.items()}
        rebuilt, chosen = None, None
        for candidate, translation in sorted(fitting, key=lambda pair: sizes[pair[0]]):
            name = candidate.definition.name
            try:
                if chosen is not None:
                    raise NoFit(f"it fits, but {chosen} is no larger")
                reading = self._reading(candidate, relation, source, targets[candidate])
                scan = candidate.scan(reading, translation.answers, run=self._run)
                if self._run:
                    translation.require_fit(scan)
                rebuilt, chosen = block.rebuilt(translation.expressions, scan), name
                self.verdicts.append(Verdict(name, str(analyzed.name), True, HOW[reading.mode], reading.mode))
            except NoFit as why:
                self._refuse(name, analyzed, str(why))
        return rebuilt

    def _reading(
        self, candidate: Candidate, relation: Relation, source: LoadedTable | None, target: LoadedTable | None
    ) -> Reading:
        if source is None or target is None:
            raise NoFit("it needs a refresh: its table is missing")
        if why := relation.obstacle(source.state, candidate.table_type):
            raise NoFit(why)
        staleness = self._staleness if relation.follows_main else None
        return candidate.reading(source, relation.snapshot_in(source.state), target, staleness)

    def _explain_the_rest(self, rows: DataFrame, blocks: list[Block]) -> None:
        """A verdict on the reflections of the tables that no aggregation reads directly."""
        between = sorted({block.leaf_kind for block in blocks if block.relation is None})
        why = (
            f"the query aggregates over a {between[0]}, not over the table"
            if between
            else "the query does not aggregate the table"
        )
        for relation in relations(self._engine, rows):
            if (
                relation.in_catalog
                and relation.has_property(REFLECTION_PREFIX)
                and all(verdict.source != str(relation.name) for verdict in self.verdicts)
            ):
                table = self._cache.table(relation.name).as_analyzed(relation)
                for key, text in stored(table.state.properties).items():
                    self._refuse(name_of(key, text), table, why)

    def _refuse(self, name: str, source: LoadedTable, why: str) -> None:
        self.verdicts.append(Verdict(name, str(source.name), False, why))
