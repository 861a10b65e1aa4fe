"""An aggregation over joins, flattened: its tables, and all of its expressions over their own columns.

Inner joins and filters commute, and so does a left join of one table with them. So their order leaves no trace here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.blocks import TRANSPARENT, Block
from spark_ice.engine.catalyst.expressions import Catalyst, Expr, Swaps
from spark_ice.engine.catalyst.plans import Plan
from spark_ice.engine.catalyst.relations import Relation
from spark_ice.engine.catalyst.trees import has_subquery, kinds


class NotJoins(Exception):
    """The aggregation reads more than tables and their joins. The message names the rest."""


@dataclass(frozen=True, eq=False)
class Joined:
    """One read of a table. It `is_optional` as the right side of a left join."""

    relation: Relation
    is_optional: bool
    _catalyst: Catalyst
    _node: Any

    @cached_property
    def type(self) -> str:
        return str(self._node.schema().catalogString())

    @cached_property
    def output(self) -> Any:
        if not self.is_optional:
            return self._node.output().toList()
        return self._catalyst.seq(one.withNullability(True) for one in self._catalyst.jvm.items(self._node.output()))

    @cached_property
    def columns(self) -> list[Expr]:
        return [Expr(self._catalyst, column) for column in self._catalyst.jvm.items(self.output)]

    def filtered(self, rows: DataFrame, conditions: Sequence[Expr]) -> DataFrame:
        """Those of the rows, which are of this table, that meet conditions over its `columns`."""
        plan = Plan(self._catalyst, rows).posing_as(self.columns).java
        for condition in conditions:
            plan = self._catalyst.new("plans.logical.Filter", condition.java, plan)
        return self._catalyst.engine.frame(plan)


@dataclass(frozen=True)
class Flat:
    """`expressions` are as a Block's, without filters. `on` has each table's left join, and `where` all the rest."""

    expressions: Expr
    where: list[Expr]
    on: list[list[Expr]]

    def filtered_by(self, conditions: Sequence[Expr]) -> Expr:
        catalyst, parts = self.expressions.catalyst, [part.java for part in self.expressions.children]
        parts[2] = catalyst.bundle(catalyst.seq(one.java for one in reversed(conditions)))
        return Expr(catalyst, catalyst.bundle(catalyst.seq(parts)))


class Joins:
    """Raises NotJoins."""

    def __init__(self, catalyst: Catalyst, block: Block) -> None:
        self._catalyst, self._block = catalyst, block
        self.tables: list[Joined] = []
        self.in_temporary_view = block.in_temporary_view
        self._steps: list[tuple[str, Any]] = []
        self._conditions: list[tuple[Any, int | None]] = []
        self._descend(block.leaf, None)

    @property
    def obstacle(self) -> str | None:
        return self._block.obstacle_in(self._whole)

    @property
    def has_subquery(self) -> bool:
        return has_subquery(self._catalyst.jvm, self._whole)

    def column_swaps(self, columns: Sequence[Expr]) -> Swaps:
        """For `flat` in this layout: what puts these in the place of the tables' columns, in their order."""
        swaps = self._catalyst.no_swaps
        own = self._catalyst.bundle(self._output(self.tables))
        for place, column in zip(Expr(self._catalyst, self._bound(own, self.tables)).children, columns, strict=True):
            swaps = swaps.plus(place, column)
        return swaps

    def flat(self, layout: Sequence[Joined], columns: Swaps) -> Flat:
        """`layout` has each of its tables in the place of its like among the tables that `columns` came from."""
        whole = Expr(self._catalyst, self._bound(self._whole, layout)).swapped(columns)
        expressions, *conditions = whole.children
        where, on = list[Expr](), [list[Expr]() for _ in self.tables]
        for condition, (_, table) in reversed(list(zip(conditions, self._conditions, strict=True))):
            (where if table is None else on[table]).extend(condition.conjuncts)
        where += [part for above in reversed(expressions.children[2].children) for part in above.conjuncts]
        return Flat(expressions, where, on)

    @cached_property
    def _whole(self) -> Any:
        parts = (self._block.above_leaf, *(condition for condition, _ in self._conditions))
        folded = self._catalyst.bundle(self._catalyst.seq(parts))
        for kind, step in self._steps:
            folded = self._block.inlined(folded, kind, step)
        return self._block.simplified(folded)

    def _descend(self, node: Any, optional: int | None) -> None:
        """`optional` is the place of the table to come, within the right side of a left join."""
        kind = node.nodeName()
        if kind == "Join" and optional is None:
            self._join(node)
        elif kind == "CTERelationRef" and (query := self._block.ctes.get(node.cteId())) is not None:
            self._steps.append((kind, (node, query)))
            self._descend(query, optional)
        elif kind in ("Project", "Filter", *TRANSPARENT):
            if kind == "Filter":
                self._conditions.append((node.condition(), optional))
            elif kind == "Project":
                if optional is not None and not self._only_renames(node):
                    raise NotJoins("an expression on the side of an outer join that may be missing")
                self._steps.append((kind, node))
            self.in_temporary_view |= kind == "View" and node.isTempView()
            self._descend(node.child(), optional)
        elif (relation := Relation.of(self._catalyst.engine, node)) and relation.in_catalog:
            first = node.output().head().exprId()
            if any(table.output.head().exprId().equals(first) for table in self.tables):
                raise NotJoins("one CTE twice")
            self.tables.append(Joined(relation, optional is not None, self._catalyst, node))
        else:
            raise NotJoins(
                "a join within the optional side of an outer join" if kind == "Join" else f"a step of the kind {kind}"
            )

    def _join(self, node: Any) -> None:
        kind = node.joinType().productPrefix()
        if kind not in ("Inner", "Cross", "LeftOuter", "RightOuter"):
            raise NotJoins(f"a {node.joinType().sql()} join")
        first, second = (node.right(), node.left()) if kind == "RightOuter" else (node.left(), node.right())
        outer = len(self._conditions)  # they are listed from the outside in, since an inner one may guard an outer one
        self._descend(first, None)
        optional = len(self.tables) if kind.endswith("Outer") else None
        if node.condition().isDefined():
            self._conditions.insert(outer, (node.condition().get(), optional))
        self._descend(second, optional)

    def _only_renames(self, project: Any) -> bool:
        """Anything else might make a value of the nulls that stand for a missing row. A view's casts do not."""
        within = kinds(self._catalyst.jvm, self._catalyst.bundle(project.projectList()))[1:]
        return set(within) <= {"Alias", "AttributeReference", "Cast"}

    def _output(self, layout: Sequence[Joined]) -> Any:
        columns = self._catalyst.nil
        for table in reversed(layout):
            columns = getattr(columns, "$colon$colon$colon")(table.output)
        return columns

    def _bound(self, expression: Any, layout: Sequence[Joined]) -> Any:
        return self._block.by_position(expression, self._output(layout))
