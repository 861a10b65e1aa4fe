"""Turns Spark's resolved expressions into Columns that find their inputs by name, and builds what PySpark can't."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.engine.catalyst.expressions import Catalyst
from spark_ice.engine.catalyst.operators import Formula, Join
from spark_ice.engine.catalyst.trees import expression_json, nodes_of_kind, swaps, without_chance
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine
from spark_ice.records.model import digest

_RANKS = ("Rank", "DenseRank", "PercentRank")
_JOINS = {"inner": "inner", "left": "left", "single": "left", "semi": "semi", "exists": "semi", "anti": "anti"}


def name_of(attribute: Any) -> str:
    return f"_c{attribute.exprId().id()}"


def type_of(tree: Any) -> T.DataType:
    field = {"name": "", "type": json.loads(tree.dataType().json()), "nullable": True, "metadata": {}}
    return T.StructField.fromJson(field).dataType


def formula(catalyst: Catalyst, tree: Any) -> Formula:
    kind, jvm = tree.nodeName(), catalyst.jvm
    if kind == "Alias":
        return formula(catalyst, tree.child())
    if kind == "AttributeReference":
        return Formula.of(name_of(tree), type_of(tree))
    leaves = [(leaf, name_of(leaf)) for leaf in nodes_of_kind(jvm, tree, "AttributeReference")]
    text = _text(catalyst, tree, leaves)
    if kind == "WindowExpression" and (rank := tree.windowFunction()).nodeName() in _RANKS:
        # These ask for their inputs' types as they are made. The analyzer gives them the window's order again.
        tree = tree.copy(rank.withOrder(catalyst.nil), tree.windowSpec())
    free = tree.transformUp(swaps(jvm, ((leaf, _by_name(catalyst, name)) for leaf, name in leaves)))
    reads = frozenset(name for _, name in leaves)
    return Formula(lambda: as_column(catalyst.engine, free), type_of(tree), reads, text)


def as_column(engine: Engine, tree: Any) -> Column:
    with translated():
        if engine.version < (4, 0):
            return Column(engine.jvm.cls("org.apache.spark.sql.Column")(tree))
        return Column(engine.jvm.scala("org.apache.spark.sql.classic.ExpressionUtils").column(tree))


def opaque(engine: Engine, name: str) -> Column:
    """A column's value, in a form that costs nothing and on which Spark hands no filter to a source."""
    with translated():
        attribute = engine.jvm.scala("org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute").quoted(name)
        return as_column(engine, engine.jvm.cls("org.apache.spark.sql.catalyst.expressions.KnownNullable")(attribute))


def joined(engine: Engine, join: Join, left: DataFrame, right: DataFrame) -> DataFrame:
    with translated():
        rows = left.join(right, F.lit(True) if join.condition is None else join.condition.column, _JOINS[join.kind])
        if join.kind not in ("exists", "single"):
            return rows
        catalyst, plan = Catalyst(engine), rows._jdf.queryExecution().analyzed()
        if join.kind == "single":
            kind = catalyst.single("plans.LeftSingle")
        else:
            truth = catalyst.jvm.scala("org.apache.spark.sql.types.BooleanType")
            kind = catalyst.new("plans.ExistenceJoin", new_attribute(catalyst, truth, join.flag))
        return engine.frame(plan.copy(plan.left(), plan.right(), kind, plan.condition(), plan.hint()))


def new_attribute(catalyst: Catalyst, kind: Any, name: str = "value") -> Any:
    nothing = catalyst.jvm.cls("org.apache.spark.sql.types.Metadata").empty()
    identity = catalyst.single("expressions.NamedExpression").newExprId()
    return catalyst.new("expressions.AttributeReference", name, kind, True, nothing, identity, catalyst.nil)


def _by_name(catalyst: Catalyst, name: str) -> Any:
    return catalyst.single("analysis.UnresolvedAttribute").quoted(name)


def _text(catalyst: Catalyst, tree: Any, leaves: Sequence[tuple[Any, str]]) -> str:
    """A digest of all but the columns, which follow it, so that a query's own numbering can be taken out.

    Each of Spark's three ways to show an expression leaves something out: a long IN list, options, or an ANSI mode.
    """
    names = list(dict.fromkeys(name for _, name in leaves))
    pairs = (
        (leaf, catalyst.new("expressions.BoundReference", names.index(name), leaf.dataType(), True))
        for leaf, name in leaves
    )
    bound = tree.transformUp(swaps(catalyst.jvm, pairs))
    shown = without_chance(f"{expression_json(catalyst.jvm, bound)} {bound.toString()}")
    return f"{digest(f'{shown} {bound.sql()}')}({', '.join(names)})"
