"""Finds where in a query another query is spelled out, and reads a table in its place."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.trees import swaps

_KEEP_ORDER = ("Project", "Filter", "SubqueryAlias", "GlobalLimit", "LocalLimit", "Offset", "View", "ResolvedHint")
_WRAPPERS = (*_KEEP_ORDER, "Sort", "Aggregate", "Distinct", "Window")


class Wrapped:
    """A query, as the steps that lie around one another at its top."""

    def __init__(self, catalyst: Catalyst, rows: DataFrame) -> None:
        self._catalyst, self._items = catalyst, catalyst.jvm.items
        self._plan: Any = rows._jdf.queryExecution().analyzed()

    def has_types(self, types: str) -> bool:
        """A quick first look: whether some step has columns of the types that `types_of` gave."""
        return any(types == own for own, _ in self._steps)

    def answered(self, defining: DataFrame, stored: DataFrame) -> DataFrame | None:
        """The query on the `stored` rows of the `defining` query, if it spells that out. A table keeps no order."""
        wanted = self._inlined(defining._jdf.queryExecution().analyzed())
        wanted = wanted.child() if wanted.nodeName() == "Sort" else wanted
        types, table = types_of(stored), stored._jdf.queryExecution().analyzed()
        for node in (node for own, node in self._steps if own == types and node.sameResult(wanted)):
            columns = zip(self._items(table.output()), self._items(node.output()), strict=True)
            named = (self._catalyst.alias(self._catalyst.as_nullable_as(*pair), pair[1]) for pair in columns)
            scan = self._catalyst.new("plans.logical.Project", self._catalyst.seq(named), table)
            if (sort := self._order(node)) is not None:
                if not sort.references().subsetOf(node.outputSet()):
                    return None
                scan = sort.withNewChildren(self._catalyst.seq([scan]))
            if scan.schema().equals(node.schema()):
                plan = self._root.transformDown(swaps(self._catalyst.jvm, [(node, scan)]))
                self._catalyst.engine.session_state.analyzer().checkAnalysis(plan)
                return self._catalyst.engine.frame(plan)
        return None

    @cached_property
    def _root(self) -> Any:
        return self._inlined(self._plan)

    @cached_property
    def _steps(self) -> list[tuple[str, Any]]:
        return [(_types(node), node) for node in self._within(self._root)]

    def _within(self, node: Any) -> Iterator[Any]:
        yield node
        if node.nodeName() in _WRAPPERS:
            yield from self._within(node.child())

    def _order(self, node: Any) -> Any:
        while node.nodeName() in _KEEP_ORDER:
            node = node.child()
        return node if node.nodeName() == "Sort" else None

    def _inlined(self, plan: Any) -> Any:
        """Each analysis numbers the CTEs anew, so two plans that have any never look the same."""
        if not plan.containsAnyPattern(self._catalyst.patterns("CTE")):
            return plan
        rule = self._catalyst.single("optimizer.InlineCTE")
        defaults = [getattr(rule, name)() for name in sorted(dir(rule)) if name.startswith("apply$default$")]
        return rule.apply(*defaults).apply(plan)


def types_of(rows: DataFrame) -> str:
    return _types(rows._jdf)


def _types(holder: Any) -> str:
    schema = StructType.fromJson(json.loads(holder.schema().json()))
    return ",".join(field.dataType.simpleString() for field in schema)
