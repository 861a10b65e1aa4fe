"""A materialized view as queries meet it: analyzed once, and checked to mean what its rows were made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from spark_ice.derived.definition import Definition as ViewDefinition
from spark_ice.derived.target import SourcePosition, TargetPosition, fingerprint
from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Catalyst, Subplan
from spark_ice.engine.catalyst.joins import Joins, NotJoins
from spark_ice.engine.catalyst.logical_views import view_definition
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.iceberg.state import TableState
from spark_ice.names import TableName
from spark_ice.records import keys
from spark_ice.reflections.analyzed import AnalyzedDefinition, as_block
from spark_ice.reflections.candidate import Latest, in_few_tasks, other_meaning, version_of
from spark_ice.reflections.definition import Definition, readable
from spark_ice.reflections.matching import NoFit
from spark_ice.reflections.on_views import layout
from spark_ice.reflections.on_views.shape import Shape
from spark_ice.views.run import Run


@dataclass(frozen=True)
class Kept:
    """One version of a materialized view. It has a `reflection` if it keeps one."""

    table: LoadedTable
    stored: ViewDefinition
    reflection: Definition | None

    @classmethod
    def of(cls, table: LoadedTable | None) -> Kept | None:
        if table is None or keys.REPLACED in table.state.properties:
            return None
        if (stored := ViewDefinition.of(table.state)) is None or stored.kind != "view":
            return None
        return cls(table, stored, readable(stored.arguments.get(layout.ARGUMENT)))

    @property
    def source(self) -> TableName:
        """The logical view of its reflection."""
        assert self.reflection is not None
        return self.reflection.view_in(self.table.name.catalog)

    def position(self) -> SourcePosition:
        standing = TargetPosition.of(self.table)
        if standing.lost or standing.progress is None or not standing.progress.fits(self.table.state):
            raise NoFit(f"it needs a refresh: {standing.lost or 'its columns were changed from outside'}")
        return standing.progress


class Meaning:
    """What a view's stored query means now. Raises NoFit unless its rows were made from just that."""

    def __init__(self, engine: Engine, kept: Kept) -> None:
        if kept.stored.unstored or kept.stored.quarantine:
            raise NoFit("it holds other rows than a query's")
        try:
            design = Run(engine, {}, dry=True).stored_view(kept.table, kept.stored).design
        except UsageError as failure:
            raise NoFit(f"it is broken: {failure}") from None
        if design.outside:
            raise NoFit(f"its rows depend on {design.outside}")
        if fingerprint(design.meaning) != kept.position().definition:
            raise NoFit("it needs a refresh: its view, or a column that it uses, has changed")
        self.engine, self.views, self.rows = design.engine, design.query.views, design.query.rows
        self.sources: Mapping[str, TableState] = {uuid: one.table.state for uuid, one in design.sources.items()}
        self.names = {uuid: one.table.name for uuid, one in design.sources.items()}

    def require_same_views(self) -> None:
        """After another analysis, so that it is known to be of the same query."""
        if any(view_definition(self.engine, name) != text for name, text in self.views.items()):
            raise NoFit("it needs a refresh: its view has changed")


class Prepared:
    """A reflection. It stays true of its table's rows until they are rebuilt, whatever happens to its view."""

    def __init__(self, catalyst: Catalyst, kept: Kept) -> None:
        assert kept.reflection is not None
        self._engine, self.meaning = catalyst.engine, Meaning(catalyst.engine, kept)
        source = self.meaning.engine.stored_sql(f"TABLE {kept.source.sql}")
        self.meaning.require_same_views()
        self._plan = layout.summary_plan(self.meaning.engine, source, kept.reflection)
        try:
            self.shape = Shape(joins_of(catalyst, as_block(catalyst, kept.reflection, self._plan, source)))
        except NotJoins as part:
            raise NoFit(f"it is broken: its view has {part}") from None
        self.analyzed = AnalyzedDefinition(catalyst, kept.reflection, self._plan, self.shape.flat.expressions)
        self.obstacle = other_meaning(catalyst.engine, kept.reflection)
        self._scan: Latest[Subplan] = Latest()

    def scan(self, table: LoadedTable) -> Subplan:
        def make() -> Subplan:
            stored = in_few_tasks(read_snapshot(self._engine, table, table.state.head()), table.state)
            return self.analyzed.scan(layout.as_summary(self._engine, self._plan, table.name, stored), samples=False)

        return self._scan.get(version_of(table), make)


def joins_of(catalyst: Catalyst, block: Block) -> Joins:
    """Those of a definition. Raises NotJoins."""
    joins = Joins(catalyst, block)
    if joins.has_subquery or joins.obstacle:
        raise NotJoins("a subquery in a condition or a column" if joins.has_subquery else "a UDF or a random value")
    if not all(table.relation.follows_main for table in joins.tables):
        raise NotJoins("a branch or a snapshot")
    return joins
