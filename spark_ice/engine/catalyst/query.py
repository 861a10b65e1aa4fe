"""A query apart from the versions of its tables: what it reads, its operators, and its rows at any snapshots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.filters import skipping
from spark_ice.engine.catalyst.formulas import name_of, type_of
from spark_ice.engine.catalyst.inputs import CONSTANT, plan_digest
from spark_ice.engine.catalyst.logical_views import aliases_in, views_in
from spark_ice.engine.catalyst.lowering import Lowering
from spark_ice.engine.catalyst.operators import Operator, Scan
from spark_ice.engine.catalyst.relations import Relation, leaves
from spark_ice.engine.catalyst.repeatable import unrepeatable
from spark_ice.engine.catalyst.trees import nodes_of_kind, plan_nodes, swaps
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.scans import spark_schema
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import TableName


@dataclass(frozen=True)
class Filtering:
    """All rows that matter satisfy `skip_by`. The query filters only by the `compared` columns, and by nulls."""

    skip_by: str
    compared: frozenset[str]


Read = Callable[[str, Filtering | None], DataFrame]
"""A table's rows, by its UUID and by how the query filters them; None if that is unknown."""


@dataclass(frozen=True)
class _Leaf:
    java: Any
    relation: Relation


class Query:
    """`outside` names what its rows depend on, besides main of the Iceberg tables in `sources`."""

    def __init__(self, engine: Engine, rows: DataFrame) -> None:
        self.engine, self.rows, self._catalyst = engine, engine.adopt(rows), Catalyst(engine)
        self._leaves: list[_Leaf] = []
        self._filters: dict[int, list[Filtering]] = {}
        if self.rows.isStreaming:
            raise UsageError("A materialized view is made from a batch query. For a stream, use Table.write_stream.")
        with translated():
            self._plan = self.rows._jdf.queryExecution().analyzed()
            odd = [self._add(leaf) for leaf in leaves(engine, self._plan)]
            self.outside = next(filter(None, odd), None) or unrepeatable(self._catalyst, self._plan)
            self.sources: dict[str, TableName] = {leaf.relation.uuid: leaf.relation.name for leaf in self._leaves}

    def misfit(self, tables: Mapping[str, LoadedTable]) -> TableName | None:
        """A table that is not, by its UUID, as it was when the query was analyzed."""
        with translated():
            for leaf in self._leaves:
                table = tables.get(leaf.relation.uuid)
                if table is None or not leaf.relation.has_schema(table.state):
                    return leaf.relation.name
        return None

    @cached_property
    def digest(self) -> str:
        """Differs wherever the query does, and also for changes to columns that it does not use."""
        with translated():
            return plan_digest(self.engine, self._plan)

    @cached_property
    def view_texts(self) -> list[str]:
        """Of the logical views that it reads."""
        with translated():
            sparks = [view.desc().viewText().toString() for view in plan_nodes(self.engine.jvm, self._plan, "View")]
        return [*sparks, *self.views.values()]

    @cached_property
    def views(self) -> dict[TableName, str]:
        """Those of them that are in an Iceberg catalog, with their definitions."""
        return views_in(self.engine, self._plan)

    @property
    def may_read_views(self) -> bool:
        """True also for one that was dropped since the analysis."""
        return bool(aliases_in(self.engine, self._plan))

    @property
    def rests_on_tables_alone(self) -> bool:
        """False if it reads a logical view or a table function, whose text someone may replace."""
        with translated():
            return not (self.view_texts or plan_nodes(self.engine.jvm, self._plan, "SQLTableFunction"))

    def operators(self, tables: Mapping[str, LoadedTable]) -> Operator:
        """Raises Unsupported. The root's columns are the query's, in order."""
        java, marks = self.engine.java, {}

        def placeholder(index: int) -> DataFrame:
            """It has no statistics and takes no filter, so the plan is one that is right for any rows."""
            nothing = java.sparkContext().emptyRDD(self.engine.jvm.scala("scala.reflect.ClassTag").AnyRef())
            schema = java.parseDataType(spark_schema(tables[self._leaves[index].relation.uuid]).json())
            rows = DataFrame(java.createDataFrame(nothing, schema), self.engine.spark)
            marks[rows._jdf.queryExecution().analyzed().rdd().id()] = index
            return rows

        def scan_of(leaf: Any, condition: Any) -> Scan:
            index, columns = marks[leaf.rdd().id()], self.engine.jvm.items(leaf.output())
            table = tables[uuid := self._leaves[index].relation.uuid]
            picks = dict(zip(map(name_of, columns), table.state.columns, strict=True))
            skip_by = "true" if condition is None else skipping(table.state, spark_schema(table), condition)
            compared = frozenset(picks[name] for name in self._compared(condition) if name in picks)
            filters.setdefault(index, []).append(Filtering(skip_by, compared))
            return Scan(uuid, picks, dict(zip(picks, map(type_of, columns), strict=True)), skip_by)

        filters: dict[int, list[Filtering]] = {}
        with translated():
            lowering = Lowering(self._catalyst, scan_of)
            plan = self._reading(lowering.disguised(self._plan), placeholder)._jdf.queryExecution().optimizedPlan()
            tree = lowering.renamed(plan, [lowering.fresh_name() for _ in self.rows.columns])
        self._filters = filters
        return tree

    def reading(self, read: Read) -> DataFrame:
        """The query as it was written, on other rows for its tables. `operators` works out the conditions."""

        def rows(index: int) -> DataFrame:
            uuid, each = self._leaves[index].relation.uuid, self._filters.get(index, [])
            skip_by = " OR ".join(dict.fromkeys(one.skip_by for one in each))
            return read(uuid, Filtering(skip_by, frozenset().union(*(one.compared for one in each))) if each else None)

        with translated():
            return self._reading(self._plan, rows)

    def _compared(self, condition: Any) -> Iterable[str]:
        if condition is None:
            return ()
        uses = Counter(map(name_of, nodes_of_kind(self.engine.jvm, condition, "AttributeReference")))
        tested = (test.child() for test in nodes_of_kind(self.engine.jvm, condition, "IsNotNull"))
        return uses - Counter(name_of(value) for value in tested if value.nodeName() == "AttributeReference")

    def _reading(self, query: Any, rows: Callable[[int], DataFrame]) -> DataFrame:
        catalyst, items, pairs = self._catalyst, self.engine.jvm.items, []
        for index, leaf in enumerate(self._leaves):
            plan = rows(index)._jdf.queryExecution().analyzed()
            named = (
                catalyst.alias(*pair) for pair in zip(items(plan.output()), items(leaf.java.output()), strict=True)
            )
            pairs.append((leaf.java, catalyst.new("plans.logical.Project", catalyst.seq(named), plan)))
        plan = query.transformUpWithSubqueries(swaps(self.engine.jvm, pairs))
        # This also marks the plan as analyzed. A second analysis would take a folded constant for GROUP BY's ordinal.
        self.engine.session_state.analyzer().checkAnalysis(plan)
        return self.engine.frame(plan)

    def _add(self, leaf: Any) -> str | None:
        if (kind := leaf.nodeName()) in CONSTANT or kind == "LocalRelation":
            return None
        if (relation := Relation.of(self.engine, leaf)) is None or not relation.in_catalog:
            return "a source that is not an Iceberg table"
        if not relation.follows_main or not leaf.options().isEmpty():
            return f"a branch or a snapshot of {relation.name}, or options for reading it"
        if relation.reads_metadata_columns:
            return f"a metadata column of {relation.name}"
        if not any(known.java.equals(leaf) for known in self._leaves):
            self._leaves.append(_Leaf(leaf, relation))
        return None
