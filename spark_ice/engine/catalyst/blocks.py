"""One aggregation of a plan, with the views, projections and filters under it folded into its expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from spark_ice.engine.catalyst.expressions import Catalyst, Expr, Subplan, Swaps
from spark_ice.engine.catalyst.relations import Relation

# None of these changes which rows there are, and no aggregate that a reflection answers minds their order.
TRANSPARENT = ("SubqueryAlias", "View", "Sort", "ResolvedHint")
_OBSTACLES = {
    "OUTER_REFERENCE": "the aggregation is correlated with an outer query",
    "PYTHON_UDF": "the aggregation calls a user-defined function",
    "SCALA_UDF": "the aggregation calls a user-defined function",
}


class Block:
    """The leaf is the first node under the aggregation that can't be folded in: with luck, a table."""

    def __init__(self, catalyst: Catalyst, node: Any, kind: str, ctes: Mapping[int, Any], views: Sequence[Any]) -> None:
        self._engine = catalyst.engine
        self._enclosing_views = views
        self._catalyst = catalyst
        self._is_aggregate = kind == "Aggregate"
        self._steps: list[tuple[str, Any]] = []
        self._expand: Any = None
        self.node, self.ctes = node, ctes
        below = node.child()
        if self._is_aggregate and below.nodeName() == "Expand" and self._is_grouping_sets(below):
            self._expand, below = below, below.child().child()
        while True:
            kind = below.nodeName()
            if kind == "CTERelationRef" and (query := ctes.get(below.cteId())) is not None:
                self._steps.append((kind, (below, query)))
                below = query
            elif kind in ("Project", "Filter", *TRANSPARENT):
                self._steps.append((kind, below))
                below = below.child()
            else:
                break
        self.leaf = below
        self.leaf_kind: str = kind

    @cached_property
    def relation(self) -> Relation | None:
        found = Relation.of(self._engine, self.leaf) if self.leaf_kind == "DataSourceV2Relation" else None
        return found if found and found.in_catalog else None

    @cached_property
    def obstacle(self) -> str | None:
        return self.obstacle_in(self._folded)

    def obstacle_in(self, folded: Any) -> str | None:
        """Why evaluating the expressions once for a group might differ from evaluating them for each row."""
        if not folded.deterministic():
            return "the aggregation is not deterministic"
        if not folded.containsAnyPattern(self._catalyst.patterns(*_OBSTACLES)):
            return None
        return next(why for name, why in _OBSTACLES.items() if folded.containsAnyPattern(self._catalyst.patterns(name)))

    @property
    def in_temporary_view(self) -> bool:
        """A view made from a DataFrame holds its table as that was loaded then, and catches up only when it runs."""
        views = [*self._enclosing_views, *(step for kind, step in self._steps if kind == "View")]
        return any(view.isTempView() for view in views)

    @property
    def leaf_type(self) -> str:
        """The names and types of the leaf's columns."""
        return str(self.leaf.schema().catalogString())

    def column_swaps(self) -> Swaps:
        """What puts this leaf's columns in the place of those of any block over the same schema."""
        columns = [Expr(self._catalyst, column) for column in self._engine.jvm.items(self.leaf.output())]
        swaps = self._catalyst.no_swaps
        for column in columns:
            swaps = swaps.plus(Expr(self._catalyst, self.by_position(column.java, self.leaf.output())), column)
        return swaps

    def expressions(self, columns: Swaps) -> Expr:
        """A bundle of four bundles: grouping expressions, outputs, filters, and the keys of grouping sets."""
        return Expr(self._catalyst, self._folded).swapped(columns)

    @property
    def set_columns(self) -> list[Expr]:
        """What the expressions read besides the leaf: the keys of grouping sets, and the id of the set."""
        if self._expand is None:
            return []
        return [Expr(self._catalyst, self._catalyst.bundle(self._expand.output().drop(self._passed)))]

    def rebuilt(self, expressions: Expr, over: Subplan) -> Subplan:
        """The aggregation with these expressions over another plan. Its columns keep their identity."""
        new, items, scan = self._catalyst.new, self._engine.jvm.items, over.java
        groups, values, filters, keys = (part.children() for part in items(expressions.java.children()))
        for condition in reversed(items(filters)):
            scan = new("plans.logical.Filter", condition, scan)
        if self._expand is not None:
            scan = self._expanded(keys, scan)
        no_hint = (self._catalyst.none,) if self._engine.version >= (4, 0) else ()
        outputs = self._catalyst.seq(self._named(values, self.node.output()))
        return Subplan(new("plans.logical.Aggregate", groups, outputs, scan, *no_hint))

    @cached_property
    def above_leaf(self) -> Any:
        """The four bundles, over the leaf's own columns."""
        catalyst = self._catalyst
        if self._is_aggregate:
            groups, values = self.node.groupingExpressions(), self.node.aggregateExpressions()
        else:
            groups = values = self.node.output()
        keys = catalyst.nil if self._expand is None else self._expand.child().projectList().drop(self._passed)
        folded = catalyst.bundle(catalyst.seq(map(catalyst.bundle, (groups, values, catalyst.nil, keys))))
        for kind, step in self._steps:
            if kind == "Filter":
                parts = self._engine.jvm.items(folded.children())
                parts[2] = catalyst.bundle(
                    catalyst.seq([*self._engine.jvm.items(parts[2].children()), step.condition()])
                )
                folded = catalyst.bundle(catalyst.seq(parts))
            else:
                folded = self.inlined(folded, kind, step)
        return folded

    def inlined(self, folded: Any, kind: str, step: Any) -> Any:
        """Expressions over a step's columns, as ones over those of its input."""
        inliner = self._catalyst.single("optimizer.CollapseProject")
        if kind == "CTERelationRef":
            pairs = zip(*(self._engine.jvm.items(plan.output()) for plan in reversed(step)), strict=True)
            step = self._catalyst.seq(
                self._catalyst.alias(*pair) for pair in pairs if not pair[0].semanticEquals(pair[1])
            )
        elif kind != "Project":
            return folded
        return inliner.replaceAlias(folded, inliner.getAliasMap(step))

    def simplified(self, folded: Any) -> Any:
        """Two rules of the optimizer make equal things look equal: to_date(x) is a cast, and views add idle casts."""
        catalyst, nothing = self._catalyst, self._catalyst.new("plans.logical.OneRowRelation")
        trimmed = catalyst.single("optimizer.CollapseProject").trimAliases(folded)
        holder = catalyst.new("plans.logical.Filter", trimmed, nothing)
        for rule in ("ReplaceExpressions", "SimplifyCasts"):
            holder = catalyst.single("optimizer." + rule).apply(holder)
        return holder.condition()

    def by_position(self, expression: Any, output: Any) -> Any:
        columns = self._catalyst.new("expressions.package$AttributeSeq", output)
        return self._catalyst.single("expressions.BindReferences").bindReference(expression, columns, True)

    @cached_property
    def _folded(self) -> Any:
        return self.by_position(self.simplified(self.above_leaf), self.leaf.output())

    def _named(self, values: Any, columns: Any) -> list[Any]:
        catalyst, pairs = self._catalyst, zip(*map(self._engine.jvm.items, (values, columns)), strict=True)
        # An alias must not have the identity of the column that it reads; a key of grouping sets stays as it is.
        return [
            column if value.semanticEquals(column) else catalyst.alias(catalyst.as_nullable_as(value, column), column)
            for value, column in pairs
        ]

    def _is_grouping_sets(self, expand: Any) -> bool:
        """ROLLUP and CUBE pass the first columns through, and add the keys, each either kept or null."""
        project = expand.child()
        if project.nodeName() != "Project" or "spark_grouping_id" not in expand.output().takeRight(2).toString():
            return False
        passed = project.child().output()
        self._passed: int = passed.size()
        lists = [expand.output(), project.projectList(), *self._engine.jvm.items(expand.projections())]
        return all(found.take(self._passed).equals(passed) for found in lists)

    def _expanded(self, keys: Any, scan: Any) -> Any:
        catalyst, passed = self._catalyst, scan.output()

        def after_passed(rest: Any) -> Any:
            return getattr(rest.toList(), "$colon$colon$colon")(passed.toList())

        aliases = catalyst.seq(self._named(keys, self._expand.child().output().drop(self._passed)))
        project = catalyst.new("plans.logical.Project", after_passed(aliases), scan)
        sets = [after_passed(found.drop(self._passed)) for found in self._engine.jvm.items(self._expand.projections())]
        output = after_passed(self._expand.output().drop(self._passed))
        expanded = catalyst.new("plans.logical.Expand", catalyst.seq(sets), output, project)
        # Spark forgets that a small scan was gathered into one task when it expands the rows, and would shuffle them.
        one_task = scan.containsAnyPattern(catalyst.patterns("REPARTITION_OPERATION"))
        return catalyst.new("plans.logical.Repartition", 1, False, expanded) if one_task else expanded
