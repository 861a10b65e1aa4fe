"""A DataFrame as SQL text that needs nothing of its session, so that another process can run it.

Spark's text for an expression can lose options. So it counts only if each expression comes back from it unchanged.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.formulas import formula
from spark_ice.engine.catalyst.lowering import require_plain_keys
from spark_ice.engine.catalyst.operators import Unsupported
from spark_ice.engine.catalyst.relations import Relation
from spark_ice.engine.catalyst.trees import has_subquery, nodes_of_kind, plan_nodes, swaps
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine
from spark_ice.errors import QueryError, UsageError
from spark_ice.names import quote, quote_all

_IDLE = ("SubqueryAlias", "ResolvedHint", "Repartition", "RepartitionByExpression", "LocalLimit")
_JOINS = ("Inner", "Cross", "LeftOuter", "RightOuter", "FullOuter", "LeftSemi", "LeftAnti")
_SET_OPERATIONS = ("Except", "Except All", "Intersect", "Intersect All")
_OWN_NAME = re.compile(r"\b_ice_c\d+\b")


def portable_text(engine: Engine, query: str | DataFrame, rows: DataFrame) -> str | None:
    """`rows` are the query's. None if they have no such text."""
    with suppress(Unsupported, UsageError, QueryError), translated():
        writer, plan = _Writer(Catalyst(engine)), rows._jdf.queryExecution().analyzed()
        if isinstance(query, str) and not any(view.isTempView() for view in plan_nodes(engine.jvm, plan, "View")):
            return query
        if isinstance(query, str):
            text = writer.with_views(query, plan)
        else:
            names = zip(writer.outputs(plan), rows.columns, strict=True)
            text = f"SELECT {', '.join(f'{own} AS {quote(name)}' for own, name in names)} FROM ({writer.text(plan)})"
        numbers: dict[str, int] = {}
        text = _OWN_NAME.sub(lambda name: f"_ice_c{numbers.setdefault(name[0], len(numbers))}", text)
        again = engine.sql(text)
        plan = again._jdf.queryExecution().analyzed()
        is_same = again.schema.simpleString() == rows.schema.simpleString() and writer.written <= set(writer.held(plan))
        return text if is_same and not writer.temporary_views(plan) else None
    return None


class _Writer:
    def __init__(self, catalyst: Catalyst) -> None:
        self._catalyst, self._jvm, self._items = catalyst, catalyst.jvm, catalyst.jvm.items
        self.written: set[str] = set()
        self._rules: Mapping[str, Callable[[Any], str]] = {
            **dict.fromkeys(_IDLE, lambda plan: self.text(plan.child())),
            "DataSourceV2Relation": self._table,
            "View": self._view,
            "Project": lambda plan: f"SELECT {self._named(plan.projectList())} {self._from(plan)}",
            "Window": lambda plan: f"SELECT *, {self._named(plan.windowExpressions())} {self._from(plan)}",
            "Filter": lambda plan: f"SELECT * {self._from(plan)} WHERE {self._sql(plan.condition())}",
            "Distinct": lambda plan: f"SELECT DISTINCT * {self._from(plan)}",
            "Deduplicate": self._deduplicate,
            "Aggregate": self._aggregate,
            "Expand": self._expand,
            "Generate": self._generate,
            "Join": self._join,
            "Union": lambda plan: self._combined(plan, "UNION ALL"),
            **dict.fromkeys(_SET_OPERATIONS, lambda plan: self._combined(plan, plan.nodeName().upper())),
            "Sort": self._sort,
            "GlobalLimit": lambda plan: f"SELECT * {self._from(plan)} LIMIT {plan.limitExpr().sql()}",
            "Offset": lambda plan: f"SELECT * {self._from(plan)} OFFSET {plan.offsetExpr().sql()}",
        }

    def text(self, plan: Any) -> str:
        """A query that has each of `outputs` once."""
        if (own := self._own_text(plan)) is not None:
            return self._renamed(f"({own})", plan)
        if (kind := plan.nodeName()) not in self._rules:
            raise Unsupported(kind)
        return self._rules[kind](plan)

    def outputs(self, plan: Any) -> list[str]:
        return [_name(column) for column in self._items(plan.output())]

    def temporary_views(self, plan: Any) -> list[Any]:
        """Those that the plan itself names. One within another may be an earlier view of the same name."""
        if plan.nodeName() == "View":
            return [plan] if plan.isTempView() else []
        below = (*self._items(plan.children()), *self._items(plan.subqueries()))
        return [view for part in below for view in self.temporary_views(part)]

    def with_views(self, query: str, plan: Any) -> str:
        """The query, with each temporary view that it reads as a CTE of that name."""
        views = {view.desc().identifier().table().lower(): view for view in self.temporary_views(plan)}
        ctes = [
            f"{quote(name)} ({quote_all(view.schema().fieldNames())}) AS ({self._in_order(view.child())})"
            for name, view in views.items()
        ]
        return f"WITH {', '.join(ctes)} SELECT * FROM (\n{query.rstrip().rstrip(';')}\n)" if ctes else query

    def held(self, plan: Any) -> Iterator[str]:
        """The form of each expression in a plan."""
        for kind in ("Project", "Window", "Filter", "Aggregate", "Generate", "Join", "Sort"):
            for node in plan_nodes(self._jvm, plan, kind):
                yield from map(self._form, self._items(node.expressions()))

    def _own_text(self, plan: Any) -> str | None:
        """The SQL that the plan was made from, if that still gives the same."""
        if (origin := plan.origin().sqlText()).isDefined() and plan.nodeName() not in ("View", "SubqueryAlias"):
            with suppress(UsageError, QueryError), translated():
                again = self._catalyst.engine.analyzed(origin.get())
                if again.sameResult(plan) and again.schema().equals(plan.schema()):
                    return f"\n{self.with_views(origin.get(), again).rstrip().rstrip(';')}\n"
        return None

    def _form(self, tree: Any) -> str:
        return "" if has_subquery(self._jvm, tree) else formula(self._catalyst, tree).text.partition("(")[0]

    def _sql(self, tree: Any) -> str:
        tree = tree.child() if tree.nodeName() == "Alias" else tree
        if has_subquery(self._jvm, tree):
            raise Unsupported("a subquery")
        if tree.nodeName() not in ("AttributeReference", "Literal"):
            self.written.add(self._form(tree))
        pairs = [
            (column, column.withName(_name(column)).withQualifier(self._catalyst.nil))
            for column in nodes_of_kind(self._jvm, tree, "AttributeReference")
        ]
        return str(tree.transformUp(swaps(self._jvm, pairs)).sql())

    def _named(self, trees: Any) -> str:
        return ", ".join(dict.fromkeys(f"{self._sql(tree)} AS {_name(tree)}" for tree in self._items(trees)))

    def _in_order(self, plan: Any) -> str:
        return f"SELECT {', '.join(self.outputs(plan))} FROM ({self.text(plan)})"

    def _from(self, plan: Any) -> str:
        return f"FROM ({self.text(plan.child())})"

    def _renamed(self, source: str, plan: Any) -> str:
        return f"SELECT * FROM {source} AS t({', '.join(self.outputs(plan))})"

    def _picked(self, name: str, plan: Any) -> str:
        items = (f"{quote(column.name())} AS {_name(column)}" for column in self._items(plan.output()))
        return f"SELECT {', '.join(items)} FROM {name}"

    def _table(self, plan: Any) -> str:
        relation = Relation.of(self._catalyst.engine, plan)
        if not (relation and relation.in_catalog and relation.follows_main and plan.options().isEmpty()):
            raise Unsupported("a source that has no name")
        return self._picked(relation.name.sql, plan)

    def _view(self, plan: Any) -> str:
        return (
            self.text(plan.child())
            if plan.isTempView()
            else self._picked(plan.desc().identifier().quotedString(), plan)
        )

    def _deduplicate(self, plan: Any) -> str:
        keys = [_name(key) for key in self._items(plan.keys())]
        items = (name if name in keys else f"first({name}) AS {name}" for name in self.outputs(plan))
        return f"SELECT {', '.join(items)} {self._from(plan)} GROUP BY {', '.join(keys)}"

    def _aggregate(self, plan: Any) -> str:
        keys = self._items(plan.groupingExpressions())
        require_plain_keys(keys)
        by = ", ".join("true" if key.foldable() else self._sql(key) for key in keys)
        items = self._named(plan.aggregateExpressions())
        return f"SELECT {items} {self._from(plan)} " + (f"GROUP BY {by}" if by else "HAVING true")

    def _expand(self, plan: Any) -> str:
        names, source = self.outputs(plan), self._from(plan)
        rows = (zip(self._items(row), names, strict=True) for row in self._items(plan.projections()))
        return " UNION ALL ".join(
            f"SELECT {', '.join(f'{self._sql(v)} AS {n}' for v, n in row)} {source}" for row in rows
        )

    def _generate(self, plan: Any) -> str:
        made = ", ".join(map(_name, self._items(plan.generatorOutput())))
        lateral = f"LATERAL VIEW {'OUTER ' if plan.outer() else ''}{self._sql(plan.generator())} t AS {made}"
        return f"SELECT * {self._from(plan)} {lateral}"

    def _join(self, plan: Any) -> str:
        if plan.joinType().productPrefix() not in _JOINS:
            raise Unsupported("a join")
        on = f" ON {self._sql(plan.condition().get())}" if plan.condition().isDefined() else ""
        return f"SELECT * FROM ({self.text(plan.left())}) {plan.joinType().sql()} JOIN ({self.text(plan.right())}){on}"

    def _combined(self, plan: Any, word: str) -> str:
        parts = f" {word} ".join(f"({self._in_order(part)})" for part in self._items(plan.children()))
        return self._renamed(f"({parts})", plan)

    def _sort(self, plan: Any) -> str:
        order = ", ".join(map(self._sql, self._items(plan.order())))
        return f"SELECT * {self._from(plan)} {'ORDER' if getattr(plan, 'global')() else 'SORT'} BY {order}"


def _name(column: Any) -> str:
    return f"_ice_c{column.exprId().id()}"
