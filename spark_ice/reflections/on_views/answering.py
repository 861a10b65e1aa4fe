"""Answers a query, or one aggregation of it, from a materialized view. The tables' consumers lead to those."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

from pyspark.sql import DataFrame

from spark_ice.consumers.pins import consumer_records
from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Subplan
from spark_ice.engine.catalyst.joins import Joins, NotJoins
from spark_ice.engine.catalyst.relations import Relation, relations
from spark_ice.engine.catalyst.sameness import Wrapped, types_of
from spark_ice.engine.dialect import ANSI
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError
from spark_ice.names import TableName, quote, split
from spark_ice.records.keys import CONSUMER_PREFIX
from spark_ice.reflections.cache import ReflectionCache
from spark_ice.reflections.candidate import size, version_of
from spark_ice.reflections.lag import has_rows_of, is_within
from spark_ice.reflections.matching import NoFit, Translation
from spark_ice.reflections.on_views.layout import SUFFIX
from spark_ice.reflections.on_views.prepared import Kept, Meaning, Prepared
from spark_ice.reflections.on_views.proof import JoinProof
from spark_ice.reflections.results import HOW, Verdict
from spark_ice.reflections.tables import Tables
from spark_ice.views.states import view_of

Made = TypeVar("Made")
_WITH_FLOATS = re.compile(r"^struct<.*:(?:float|double)\b")
_Read = Sequence[tuple[Relation, LoadedTable]]


class FromViews:
    """For one query. `note` takes a verdict on each reflection, and on each view that the query may spell out."""

    def __init__(
        self,
        cache: ReflectionCache,
        tables: Tables,
        staleness: dt.timedelta | None,
        note: Callable[[Verdict], None],
        *,
        run: bool,
    ) -> None:
        self._run = run
        self._cache, self._tables, self._staleness, self._note = cache, tables, staleness, note
        self._engine = cache.catalyst.engine

    def defined_by(self, rows: DataFrame) -> DataFrame | None:
        """The query on a materialized view whose own query it is, or lies around."""
        read, query = relations(self._tables.engine, rows), Wrapped(self._cache.catalyst, rows)
        for kept in self._following(read, reflections=False):
            name = str(kept.table.name)
            slot = self._cache.slot("rows", kept.table.state.uuid)
            stored = slot.get(version_of(kept.table), partial(_stored_rows, self._engine, kept.table))
            if (
                not query.has_types(types_of(stored))
                or kept.stored.settings != self._tables.engine.settings.of_meaning()
            ):
                continue
            try:
                if any(_WITH_FLOATS.search(kind) for _, kind in stored.dtypes):
                    raise NoFit("it has floating-point numbers within a struct")
                sources = self._sources(read, is_held=True)
                meaning = self._prepared(kept, sources, lambda: Meaning(self._engine, kept))  # noqa: B023
                if query.answered(meaning.engine.stored_sql(kept.stored.query), stored) is None:
                    continue
                # The names in its text may stand for other tables by now, so only a checked analysis counts.
                if (answer := query.answered(Meaning(self._engine, kept).rows, stored)) is not None:
                    mode = self._mode(kept, sources)
                    self._note(
                        Verdict(name, str(read[0].name), True, f"it is this query's view, and {HOW[mode]}", mode)
                    )
                    return answer
            except NoFit as why:
                self._note(Verdict(name, str(read[0].name), False, str(why)))
        return None

    def rewritten(self, block: Block) -> Subplan | None:
        """The aggregation on the smallest reflection that fits."""
        try:
            joins = Joins(self._cache.catalyst, block)
        except NotJoins:
            return None
        found, rebuilt = self._following([table.relation for table in joins.tables], reflections=True), None
        for kept in sorted(found, key=lambda one: size(one.table.state, one.table.state.head())):
            assert kept.reflection is not None
            name, source = kept.reflection.name, str(kept.source)
            if rebuilt is not None:
                self._note(Verdict(name, source, False, "a reflection that is no larger fits"))
                continue
            try:
                rebuilt, mode = self._from(kept, block, joins)
                self._note(Verdict(name, source, True, HOW[mode], mode))
            except NoFit as why:
                self._note(Verdict(name, source, False, str(why)))
        return rebuilt

    def _from(self, kept: Kept, block: Block, joins: Joins) -> tuple[Subplan, Literal["fresh", "stale"]]:
        sources = self._sources([table.relation for table in joins.tables], is_held=joins.in_temporary_view)
        prepared = self._prepared(kept, sources, lambda: Prepared(self._cache.catalyst, kept))
        if why := joins.obstacle or prepared.obstacle or self._other_setting(kept):
            raise NoFit(why)
        proved, first = JoinProof.of(kept.table.state).proved_for(kept.position()), None
        for places in prepared.shape.pairings(joins):
            try:
                for (relation, table), at in zip(sources, places, strict=True):
                    if why := relation.obstacle(table.state, prepared.shape.tables[at].type):
                        raise NoFit(why)
                translation = Translation(prepared.analyzed, block, prepared.shape.in_its_terms(joins, places, proved))
            except NoFit as refusal:
                first = first or refusal
                continue
            mode, scan = self._mode(kept, sources), prepared.scan(kept.table)
            if self._run:
                translation.require_fit(scan)
            return block.rebuilt(translation.expressions, scan), mode
        raise first or NoFit("the query joins its tables in another way")

    def _other_setting(self, kept: Kept) -> str | None:
        """An expression shows the time zone and the ANSI mode that it depends on, and no other setting."""
        then, now = kept.stored.settings, self._tables.engine.settings.of_meaning()
        other = {key for key, _ in then.items() ^ now.items()} - {ANSI, "spark.sql.session.timeZone"}
        return f"it was made with another {min(other)}" if other else None

    def _prepared(self, kept: Kept, sources: _Read, make: Callable[[], Made]) -> Made:
        """It is made again when the view was rebuilt, or one of the query's tables has other columns than then."""

        def attempt() -> tuple[Made | str, object]:
            try:
                return make(), None
            except NoFit as why:
                return str(why), seen

        slot = self._cache.slot("meaning", kept.table.state.uuid, self._tables.settings)
        version = (kept.position().definition, kept.stored)
        seen = (version_of(kept.table), [(table.state.uuid, table.state.fields) for _, table in sources])
        made, refused_for = slot.get(version, attempt)
        if refused_for != seen if isinstance(made, str) else not _has_columns(made, sources):
            slot.forget()
            made, _ = slot.get(version, attempt)
        if isinstance(made, str) or not _has_columns(made, sources):
            raise NoFit(made if isinstance(made, str) else "the query reads other tables, or other columns of them")
        result: Made = made
        return result

    def _mode(self, kept: Kept, sources: _Read) -> Literal["fresh", "stale"]:
        """A table that the query leaves out may have changed since: the rows of its own tables are still those."""
        reached, is_stale = kept.position().made_from, False
        for relation, table in sources:
            position = reached[table.state.uuid]
            if has_rows_of(table.state, position, relation.snapshot_in(table.state)):
                continue
            if self._staleness is None or not (
                relation.follows_main and is_within(table.state, position, self._staleness)
            ):
                raise NoFit(f"it is behind {table.name}")
            is_stale = True
        return "stale" if is_stale else "fresh"

    def _sources(self, read: Sequence[Relation], *, is_held: bool) -> _Read:
        found = [(relation, self._tables.read_by(relation, is_held=is_held)) for relation in read]
        if any(table is None or table.state.uuid != relation.uuid for relation, table in found):
            raise NoFit("a table was dropped since the query was analyzed")
        return [(relation, table) for relation, table in found if table]

    def _following(self, read: Sequence[Relation], *, reflections: bool) -> list[Kept]:
        """The materialized views that follow every one of these tables."""
        if not read or not all(one.in_catalog and one.has_property(CONSUMER_PREFIX) for one in read):
            return []
        names, found = set.intersection(*(self._consumers(relation) for relation in read)), []
        for name in sorted((name for name in names if name.name.endswith(SUFFIX) == reflections), key=str):
            try:
                kept = Kept.of(self._tables.find(name))
            except SparkIceError:  # one that is damaged, or that this session may not read
                continue
            found += [kept] if kept and (kept.reflection is not None) == reflections else []
        return found

    def _consumers(self, relation: Relation) -> set[TableName]:
        catalogs, table = self._engine.iceberg_catalogs(), self._tables.as_analyzed(relation)
        names = (split(one.name) for one in consumer_records(table.state) if one.kind in ("view", "state"))
        return {
            view_of(TableName(catalog if catalog in catalogs else table.name.catalog, tuple(namespace), name))
            for catalog, *namespace, name in names
        }


def _stored_rows(engine: Engine, table: LoadedTable) -> DataFrame:
    """The product keeps a filter from Iceberg's statistics, which order NaN and -0.0 otherwise than Spark does."""
    rows = read_snapshot(engine, table, table.state.head())
    values = (f"{quote(name)} * 1F" if kind in ("float", "double") else quote(name) for name, kind in rows.dtypes)
    return rows.selectExpr(*values)


def _has_columns(made: object, sources: _Read) -> bool:
    meaning = made.meaning if isinstance(made, Prepared) else made
    assert isinstance(meaning, Meaning)
    known = {uuid: state.fields for uuid, state in meaning.sources.items()}
    return all(known.get(table.state.uuid) == table.state.fields for _, table in sources)
