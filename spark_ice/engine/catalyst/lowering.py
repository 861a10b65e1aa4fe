"""Reads an optimized plan into operators.

Spark's optimizer has by then made joins of subqueries and set operations, inlined views and CTEs, and moved each filter
as far down as it goes. Any node that is not listed here is `Unsupported`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.formulas import formula, name_of, new_attribute, type_of
from spark_ice.engine.catalyst.operators import Formula, Operator, Unsupported, passed
from spark_ice.engine.catalyst.trees import has_subquery, nodes_of_kind, plan_nodes, swaps, without_chance
from spark_ice.records.model import digest

# These move rows, or drop early what a node above them drops anyway.
_IDLE = ("Repartition", "RepartitionByExpression", "RebalancePartitions", "LocalLimit", "WindowGroupLimit")
_JOINS: Mapping[str, op.JoinKind] = {
    **{"Inner": "inner", "Cross": "inner", "LeftOuter": "left"},
    **{"LeftSemi": "semi", "LeftAnti": "anti", "LeftSingle": "single"},
}
_MEASURES = {"Count": "count", "Sum": "sum", "Average": "avg", "Min": "min", "Max": "max"}
_NAMED = ("AttributeReference", "Alias")
_DISGUISED = ("Count", "Sum", "Average")
_WORDS = {"UnionLoop": "a recursive CTE", "Sample": "TABLESAMPLE", "Tail": "tail"}

ScanOf = Callable[[Any, Any], op.Scan]
"""The scan that a placeholder stands for, given the condition right above it or None."""


class Lowering:
    def __init__(self, catalyst: Catalyst, scan_of: ScanOf) -> None:
        self._catalyst, self._jvm, self._scan_of = catalyst, catalyst.jvm, scan_of
        self._items = catalyst.jvm.items
        self._distinct: set[int] = set()
        self._rules: Mapping[str, Callable[[Any], Operator]] = {
            "LogicalRDD": lambda plan: scan_of(plan, None),
            **dict.fromkeys(("LocalRelation", "OneRowRelation", "Range"), self._constant),
            **dict.fromkeys(_IDLE, lambda plan: self.tree(plan.child())),
            "Filter": self._filter,
            "Project": self._project,
            "Generate": self._generate,
            "Expand": self._expand,
            "Union": self._union,
            "Join": self._join,
            "Aggregate": self._aggregate,
            "Window": self._window,
            "Sort": self._sort,
            "GlobalLimit": lambda plan: _cut(self.tree(plan.child()), 0, int(plan.limitExpr().eval(None))),
            "Offset": lambda plan: _cut(self.tree(plan.child()), int(plan.offsetExpr().eval(None)), None),
        }

    def disguised(self, plan: Any) -> Any:
        """The analyzed plan as the optimizer is to see it: without DISTINCT in counts, sums and averages.

        It would rewrite several of those in an order that differs from run to run. `tree` puts the word back.
        """
        pairs = []
        for node in plan_nodes(self._jvm, plan, "Aggregate"):
            for found in nodes_of_kind(self._jvm, self._catalyst.bundle(node.expressions()), "AggregateExpression"):
                if found.isDistinct() and (function := found.aggregateFunction()).nodeName() in _DISGUISED:
                    self._distinct.add(found.resultId().id())
                    # Or the optimizer would take it for the plain aggregate, and a count for count(*).
                    hidden = (
                        self._catalyst.new("expressions.KnownNullable", one) for one in self._items(function.children())
                    )
                    pairs.append((found, _with(found, function.withNewChildren(self._catalyst.seq(hidden)), False)))
        return plan.transformAllExpressionsWithSubqueries(swaps(self._jvm, pairs)) if pairs else plan

    def tree(self, plan: Any) -> Operator:
        if (kind := plan.nodeName()) not in self._rules:
            raise Unsupported(_WORDS.get(kind, f"Spark's operator {kind}"))
        return self._rules[kind](plan)

    def renamed(self, plan: Any, names: Sequence[str]) -> Operator:
        """The plan's tree, with its columns under these names."""
        if len(set(names)) < len(names):
            raise Unsupported("a UNION that lists one column twice")
        outputs = (formula(self._catalyst, column) for column in self._items(plan.output()))
        return op.Project(self.tree(plan), dict(zip(names, outputs, strict=True)))

    def fresh_name(self) -> str:
        return f"_c{self._catalyst.single('expressions.NamedExpression').newExprId().id()}"

    def _bound(self, child: Operator, trees: Sequence[Any]) -> tuple[Operator, list[Formula]]:
        """The expressions, and the child joined to the one row of each subquery that they use."""
        formulas = []
        for tree in trees:
            while has_subquery(self._jvm, tree):
                found = nodes_of_kind(self._jvm, tree, "ScalarSubquery")
                if not found or not found[0].children().isEmpty():
                    raise Unsupported("a subquery that Spark does not turn into a join")
                value, plan = new_attribute(self._catalyst, found[0].dataType()), found[0].plan()
                is_single = plan.maxRows().isDefined() and plan.maxRows().get() <= 1
                if not is_single and self._catalyst.engine.version < (4, 0):
                    raise Unsupported("a scalar subquery that may give several rows")
                child = op.Join(child, self.renamed(plan, [name_of(value)]), "left" if is_single else "single")
                tree = tree.transformDown(swaps(self._jvm, [(found[0], value)]))
            formulas.append(formula(self._catalyst, tree))
        return child, formulas

    def _constant(self, plan: Any) -> Operator:
        rows = self._catalyst.engine.frame(plan).toDF(*map(name_of, self._items(plan.output())))
        if (kind := plan.nodeName()) == "LocalRelation":
            content = f"{plan.data().hashCode()} {without_chance(plan.data().toString())}"
        else:
            content = f"{plan.start()} {plan.end()} {plan.step()}" if kind == "Range" else ""
        return op.Constant(rows, digest(f"{kind} {content}"))

    def _filter(self, plan: Any) -> Operator:
        below, condition = plan.child(), plan.condition()
        child = self._scan_of(below, condition) if below.nodeName() == "LogicalRDD" else self.tree(below)
        wider, (test,) = self._bound(child, [condition])
        return op.Filter(wider, test)

    def _project(self, plan: Any) -> Operator:
        named = self._items(plan.projectList())
        child, formulas = self._bound(self.tree(plan.child()), named)
        return op.Project(child, dict(zip(map(name_of, named), formulas, strict=True)))

    def _generate(self, plan: Any) -> Operator:
        generator = plan.generator()
        generator = self._catalyst.new("expressions.GeneratorOuter", generator) if plan.outer() else generator
        child, (made,) = self._bound(self.tree(plan.child()), [generator])
        outputs = self._items(plan.generatorOutput())  # those of EXCEPT ALL have the identities of its input's columns
        names = {self.fresh_name(): type_of(column) for column in outputs}
        own = dict(zip(map(name_of, outputs), passed(names).values(), strict=True))
        return op.Project(op.Explode(child, made, names), passed(child.columns) | own)

    def _expand(self, plan: Any) -> Operator:
        """ROLLUP and its like, as an array of rows that is exploded."""
        child, outputs, rows = self.tree(plan.child()), self._items(plan.output()), []
        made = {self.fresh_name(): type_of(column) for column in outputs}
        for projection in self._items(plan.projections()):
            child, values = self._bound(child, self._items(projection))
            rows.append(Formula.call("row", _row, T.NullType(), values))
        exploded = op.Explode(child, Formula.call("rows", lambda *r: F.inline(F.array(*r)), T.NullType(), rows), made)
        return op.Project(exploded, dict(zip(map(name_of, outputs), passed(made).values(), strict=True)))

    def _union(self, plan: Any) -> Operator:
        names = [name_of(column) for column in self._items(plan.output())]
        return op.Union([self.renamed(part, names) for part in self._items(plan.children())])

    def _join(self, plan: Any) -> Operator:
        left, right, condition = self.tree(plan.left()), self.tree(plan.right()), plan.condition()
        join = op.Join(left, right, "inner")
        if condition.isDefined():
            left, (test,) = self._bound(left, [condition.get()])
            join = op.Join(left, right, "inner", test, self._equalities(condition.get(), left, right))
        if left.columns.keys() & right.columns.keys():
            raise Unsupported("a join whose sides Spark does not tell apart")
        kind = plan.joinType().productPrefix()
        if kind == "ExistenceJoin":
            return replace(join, kind="exists", flag=name_of(plan.joinType().exists()))
        if kind == "RightOuter":
            return join.mirrored("left")
        if kind == "FullOuter":
            nulls = {name: Formula.null(type_) for name, type_ in left.columns.items()}
            both, lone = replace(join, kind="left"), join.mirrored("anti")
            return op.Union([op.Project(both, passed(both.columns)), op.Project(lone, nulls | passed(right.columns))])
        if kind not in _JOINS:
            raise Unsupported(f"a join of the kind {kind}")
        return replace(join, kind=_JOINS[kind])

    def _equalities(self, condition: Any, left: Operator, right: Operator) -> list[op.Equality]:
        if (kind := condition.nodeName()) == "And":
            return [one for part in self._items(condition.children()) for one in self._equalities(part, left, right)]
        if kind not in ("EqualTo", "EqualNullSafe") or has_subquery(self._jvm, condition):
            return []
        sides = [formula(self._catalyst, side) for side in self._items(condition.children())]
        return [
            op.Equality(one, other, kind == "EqualNullSafe")
            for one, other in (sides, sides[::-1])
            if one.reads and other.reads and one.reads <= left.columns.keys() and other.reads <= right.columns.keys()
        ]

    def _aggregate(self, plan: Any) -> Operator:
        """As three steps: work out the keys, aggregate, and work out what is around the aggregates."""
        groups, results = self._items(plan.groupingExpressions()), self._items(plan.aggregateExpressions())
        require_plain_keys(groups)
        child, values = self._bound(self.tree(plan.child()), groups)
        keys, calls, pairs = dict[str, Formula](), dict[str, op.Call](), []
        for group, value in zip(groups, values, strict=True):
            if value.name is None and value.reads:
                pairs.append((group, key := new_attribute(self._catalyst, group.dataType())))
                keys[name_of(key)] = value
            else:  # a constant stays one wherever else it stands
                keys[value.name or self.fresh_name()] = value
        known: dict[str, Any] = {}
        for found in (one for result in results for one in nodes_of_kind(self._jvm, result, "AggregateExpression")):
            child, call = self._call(child, found)
            if call.whole.text not in known:
                known[call.whole.text] = new_attribute(self._catalyst, found.dataType())
                calls[name_of(known[call.whole.text])] = call
            pairs.append((found, known[call.whole.text]))
        grouped = op.Aggregate(op.Project(child, passed(child.columns) | keys), list(keys), calls)
        rule = swaps(self._jvm, pairs)
        wider, formulas = self._bound(grouped, [result.transformDown(rule) for result in results])
        if not op.reads(formulas) <= wider.columns.keys():
            raise Unsupported("an expression that repeats a grouping key in another form")
        return op.Project(wider, dict(zip(map(name_of, results), formulas, strict=True)))

    def _call(self, child: Operator, found: Any) -> tuple[Operator, op.Call]:
        if found.aggregateFunction().nodeName() == "PivotFirst":
            raise Unsupported("a PIVOT")
        if found.resultId().id() in self._distinct:
            found = _with(found, found.aggregateFunction(), True)
        child, (whole,) = self._bound(child, [found])
        function = found.aggregateFunction()
        measure, arguments = _MEASURES.get(function.nodeName()), self._items(function.children())
        if found.isDistinct():
            measure = "count_distinct" if measure == "count" else None
        if not measure or len(arguments) != 1 or "try_" in function.prettyName() or has_subquery(self._jvm, found):
            return child, op.Call(whole)
        argument, only = formula(self._catalyst, arguments[0]), found.filter()
        if only.isDefined():
            argument = Formula.call("when", F.when, argument.type, [formula(self._catalyst, only.get()), argument])
        elif measure == "count" and arguments[0].nodeName() == "Literal" and not arguments[0].nullable():
            return child, op.Call(whole, measure)
        return child, op.Call(whole, measure, argument)

    def _window(self, plan: Any) -> Operator:
        named = self._items(plan.windowExpressions())
        child, formulas = self._bound(self.tree(plan.child()), named)
        keys = [name_of(key) for key in self._items(plan.partitionSpec()) if key.nodeName() == "AttributeReference"]
        return op.Window(child, list(dict.fromkeys(keys)), dict(zip(map(name_of, named), formulas, strict=True)))

    def _sort(self, plan: Any) -> Operator:
        if not getattr(plan, "global")():
            raise Unsupported("SORT BY, whose order depends on how the rows are split")
        orders = self._items(plan.order())
        child, values = self._bound(self.tree(plan.child()), [order.child() for order in orders])
        ways = [f"{one.direction().sql()} {one.nullOrdering().sql()}".lower().replace(" ", "_") for one in orders]
        order = [Formula.call(way, _ordered(way), v.type, [v]) for way, v in zip(ways, values, strict=True)]
        return op.Top(child, order)


def require_plain_keys(keys: Sequence[Any]) -> None:
    """Only a mark on its key tells an aggregate by sessions from any other."""
    if any(key.nodeName() in _NAMED and key.metadata().contains("spark.sessionWindow") for key in keys):
        raise Unsupported("a session window")


def _with(aggregate: Any, function: Any, is_distinct: bool) -> Any:
    return aggregate.copy(function, aggregate.mode(), is_distinct, aggregate.filter(), aggregate.resultId())


def _row(*values: Column) -> Column:
    return F.struct(*(value.alias(f"f{index}") for index, value in enumerate(values)))


def _ordered(way: str) -> Callable[[Column], Column]:
    return lambda value: getattr(value, way)()


def _cut(tree: Operator, offset: int, limit: int | None) -> Operator:
    """An OFFSET or a LIMIT, which joins the ORDER BY below it if there is one."""
    inner = tree
    while isinstance(inner, op.Project):
        inner = inner.child
    if not isinstance(inner, op.Top):
        return op.Top(tree, (), offset, limit)
    if isinstance(tree, op.Project):
        return tree.over(_cut(tree.child, offset, limit))
    limits = [one for one in (limit, None if inner.limit is None else max(0, inner.limit - offset)) if one is not None]
    return replace(inner, offset=inner.offset + offset, limit=min(limits, default=None))
