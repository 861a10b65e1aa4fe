"""Asks Spark's parser and analyzer about users' SQL, without running it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from spark_ice.engine.catalyst.row_only import Node, outside
from spark_ice.engine.catalyst.trees import plan_json
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.names import expression

_PATTERNS = "org.apache.spark.sql.catalyst.trees.TreePattern"
_WRITES = {
    "InsertIntoStatement": "table",
    "OverwriteByExpression": "table",
    "UpdateTable": "table",
    "DeleteFromTable": "table",
    "MergeIntoTable": "targetTable",
}
_BEYOND_THE_ROW = {
    "CURRENT_LIKE": "the time or the session",
    "PLAN_EXPRESSION": "a query",
    "AGGREGATE": "other rows",
    "WINDOW": "other rows",
    "GENERATE": "a function that makes several rows",
}
_ZONED = ('"timestamp"', '"variant"', "UnixTime", "MakeTimestamp", "ToTimestamp", "GetTimestamp")
_INSERT = re.compile(r"^[ :+|-]*'?InsertInto", re.MULTILINE)
_RELATION = re.compile(r"UnresolvedRelation \[(.*?)\], |PlanWithUnresolvedIdentifier|RelationTimeTravel")


@dataclass(frozen=True)
class Facts:
    """About some expressions: their types, the columns they read, and what else they depend on.

    `outside` names something besides the row and the session's settings. `settings` are those that are not at their
    default and may change a value.
    """

    schema: StructType
    columns: frozenset[str]
    outside: str | None
    uses_time_zone: bool
    settings: Mapping[str, str]

    @property
    def row_only(self) -> bool:
        return self.outside is None


@dataclass(frozen=True)
class Statement:
    """`target` is the name that a write goes to. `appends` is true of an INSERT that overwrites nothing.

    `others` are the tables, views and CTEs that a write names besides its target; an empty name is a computed one.
    """

    is_query: bool
    target: tuple[str, ...] | None
    appends: bool = False
    others: tuple[tuple[str, ...], ...] = ()
    evolves: bool = False


def checked(engine: Engine, text: str) -> str:
    """A user's SQL expression, ready to embed. Anything but one whole expression is refused."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"Expected a SQL expression, not {text!r}.")
    engine.require_same_reading(text)
    engine.parsed("parseExpression", text)
    return expression(text)


def parse_schema(engine: Engine, ddl: str) -> StructType:
    """Columns as CREATE TABLE writes them: `id bigint NOT NULL, name string COMMENT 'shown'`."""
    with translated():
        return StructType.fromJson(json.loads(engine.parsed("parseTableSchema", ddl, as_user=True).json()))


def facts(engine: Engine, rows: DataFrame, texts: Sequence[str]) -> Facts:
    listed = ", ".join(f"{checked(engine, text)} AS _ice_{index}" for index, text in enumerate(texts))
    projected = engine.sql(f"SELECT {listed} FROM {view('rows')}", {"rows": rows})
    with translated():
        plan: Any = projected._jdf.queryExecution().analyzed()
        columns = frozenset(attribute.name() for attribute in engine.jvm.items(plan.references().toSeq()))
        parsed = [Node.of(engine, engine.parsed("parseExpression", text)) for text in texts]
        beyond = _beyond_the_row(engine, plan, texts, parsed, columns)
        tree = plan_json(engine.jvm, plan).split('"class":"org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias"')[
            0
        ]
        # Every cast carries the zone, so look for the types and the functions that really depend on it.
        called = (node.name for root in parsed for node in root.walk() if node.kind == "UnresolvedFunction")
        zoned = any(mark in tree for mark in _ZONED) or any("timestamp" in name for name in called)
        computes = any(root.kind not in ("UnresolvedAttribute", "Literal") for root in parsed)
        return Facts(projected.schema, columns, beyond, zoned, engine.settings.of_values() if computes else {})


def _beyond_the_row(
    engine: Engine, plan: Any, texts: Sequence[str], parsed: Sequence[Node], columns: frozenset[str]
) -> str | None:
    for pattern, what in _BEYOND_THE_ROW.items():
        if plan.containsPattern(getattr(engine.jvm.cls(_PATTERNS), pattern)()):
            return what
    if not plan.deterministic():
        return "chance, or where the row lies"
    resolved = (Node.of(engine, tree) for tree in engine.jvm.items(plan.expressions()))
    found = (outside(engine, *forms, columns) for forms in zip(texts, parsed, resolved, strict=True))
    return next(filter(None, found), None)


def statement(engine: Engine, text: str) -> Statement:
    with translated():
        plan = whole = engine.parsed("parsePlan", text)
        if plan.getClass().getSimpleName() == "UnresolvedWith":
            plan = plan.child()
        kind = plan.getClass().getSimpleName()
        if kind in _WRITES:
            target = _name(engine, getattr(plan, _WRITES[kind])())
            named = set(_RELATION.findall(whole.treeString()))
            return Statement(
                False,
                target,
                appends=kind == "InsertIntoStatement" and not plan.overwrite(),
                others=tuple(tuple(filter(None, name.split(", "))) for name in named - {", ".join(target or ())}),
                evolves=kind == "MergeIntoTable" and engine.version >= (4, 0) and plan.withSchemaEvolution(),
            )
        commands = ("catalyst.plans.logical.Command", "catalyst.plans.logical.ParsedStatement")
        gateway: Any = engine.jvm.cls("py4j.reflection.TypeUtil")
        is_query = not any(gateway.isInstanceOf(f"org.apache.spark.sql.{name}", plan) for name in commands)
        hidden = (
            kind in ("Call", "CallStatement", "CompoundBody") or "Execute" in kind or _INSERT.search(plan.treeString())
        )
        return Statement(is_query and not hidden, None)


def _name(engine: Engine, relation: Any) -> tuple[str, ...] | None:
    leaf = relation.collectLeaves().head()
    is_named = leaf.getClass().getSimpleName() == "UnresolvedRelation"
    return tuple(engine.jvm.items(leaf.multipartIdentifier())) if is_named else None
