"""Finds the aggregations in a query's analyzed plan, and puts others in their place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pyspark.errors import UnsupportedOperationException
from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.blocks import Block
from spark_ice.engine.catalyst.expressions import Catalyst, Expr, Subplan
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine
from spark_ice.errors import QueryError
from spark_ice.names import TableName


class Plan:
    """The analyzed plan of a DataFrame, in which Spark has already resolved names, views and types."""

    def __init__(self, catalyst: Catalyst, rows: DataFrame) -> None:
        self._engine = catalyst.engine
        self._catalyst = catalyst
        self._java: Any = rows._jdf.queryExecution().analyzed()

    @cached_property
    def is_query(self) -> bool:
        """False for a stream, and for a command, which has already run."""
        return not (self._java.containsAnyPattern(self._catalyst.patterns("COMMAND")) or self._java.isStreaming())

    def blocks(self) -> list[Block]:
        """Every aggregation, those of subqueries, CTEs and views too."""
        if not (self._may_aggregate(self._java) and self.is_query):
            return []
        has_subqueries = self._java.containsAnyPattern(self._catalyst.patterns("PLAN_EXPRESSION"))
        return list(self._blocks(self._java, {}, (), has_subqueries))

    def outputs(self) -> list[Expr]:
        return [Expr(self._catalyst, column) for column in self._engine.jvm.items(self._java.output())]

    def values(self) -> list[Expr]:
        """The expressions of an aggregation at the root, without their names."""
        named = self._engine.jvm.items(self._java.aggregateExpressions())
        return [Expr(self._catalyst, alias.child()) for alias in named]

    def posing_as(self, columns: Sequence[Expr]) -> Subplan:
        """This plan with the identities of `columns`, by position, so that expressions over them can read it."""
        pairs = zip(self.outputs(), columns, strict=True)
        aliases = self._catalyst.seq(self._catalyst.alias(own.java, column.java) for own, column in pairs)
        return Subplan(self._catalyst.new("plans.logical.Project", aliases, self._java))

    def replaced(self, replacements: Sequence[tuple[Block, Subplan]]) -> DataFrame:
        """The query with new aggregations. It is refused unless Spark finds it valid and its schema unchanged."""
        swaps = self._catalyst.no_swaps.java
        for block, rebuilt in replacements:
            old, new = block.node.schema(), rebuilt.java.schema()
            if not new.equals(old):
                raise QueryError(f"its columns would change from {old.sql()} to {new.sql()}")
            swaps = swaps.updated(block.node, rebuilt.java)
        plan = self._java.transformDownWithSubqueries(swaps)
        # This also marks the plan as analyzed. A second analysis would take a folded constant for GROUP BY's ordinal.
        self._engine.session_state.analyzer().checkAnalysis(plan)
        return self._engine.frame(plan)

    def _may_aggregate(self, node: Any) -> bool:
        return bool(node.containsAnyPattern(self._catalyst.patterns("AGGREGATE", "DISTINCT_LIKE")))

    def _blocks(self, node: Any, ctes: dict[int, Any], views: tuple[Any, ...], has_subqueries: bool) -> Iterator[Block]:
        items, kind = self._engine.jvm.items, node.nodeName()
        if kind == "WithCTE":
            ctes.update((cte.id(), cte.child()) for cte in items(node.cteDefs()))
        if kind == "View":
            views = (*views, node)
        if kind in ("Aggregate", "Distinct") or (kind == "Deduplicate" and node.keys().equals(node.output())):
            yield Block(self._catalyst, node, kind, ctes, views)
        for below in items(node.children()) + (items(node.subqueries()) if has_subqueries else []):
            if self._may_aggregate(below):
                yield from self._blocks(below, ctes, views, has_subqueries)


def column_of(rows: Subplan, column: Expr) -> DataFrame:
    catalyst = column.catalyst
    return catalyst.engine.frame(catalyst.new("plans.logical.Project", catalyst.seq([column.java]), rows.java))


def with_settings(engine: Engine, settings: Mapping[str, str]) -> Engine:
    """An engine whose every statement runs under these settings. The user's session keeps its own."""
    same = all(engine.spark.conf.get(key) == value for key, value in settings.items())
    return engine if same else Engine(engine.sql("VALUES 1", settings=settings).sparkSession)


def in_session(engine: Engine, rows: DataFrame) -> bool:
    """Whether the DataFrame belongs to the engine's SparkSession, and so has its settings."""
    return rows.sparkSession is engine.spark or bool(engine.java.equals(rows.sparkSession._jsparkSession))


def is_intact(checkpointed: DataFrame) -> bool:
    """Whether the executors still hold all of a local checkpoint, which can't be computed again."""
    rdd = checkpointed._jdf.queryExecution().logical().rdd()
    held = sum(info.numCachedPartitions() for info in rdd.context().getRDDStorageInfo() if info.id() == rdd.id())
    return bool(held == rdd.getNumPartitions())


def view_exists(engine: Engine, name: TableName) -> bool:
    catalog = engine.catalog(name.catalog)
    is_a = engine.jvm.cls("py4j.reflection.TypeUtil").isInstanceOf
    with translated(), suppress(UnsupportedOperationException):  # a JDBC catalog whose schema predates views
        has_views = is_a("org.apache.spark.sql.connector.catalog.ViewCatalog", catalog)
        return bool(has_views and catalog.viewExists(engine.identifier(name)))
    return False
