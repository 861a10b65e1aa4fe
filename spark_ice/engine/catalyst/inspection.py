"""What a statement would touch, as plain data for whoever has to allow it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from spark_ice.engine.catalyst.inputs import CONSTANT
from spark_ice.engine.catalyst.trees import all_nodes
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine

Parts = tuple[str, ...]
_TREE = "org.apache.spark.sql.catalyst.trees.TreeNode"
_CLASS = (("java.lang.Object", "getClass"), ("java.lang.Class", "getName"))
_OWN_FUNCTIONS = "org.apache.spark.sql.catalyst."
_NAMED = ("UnresolvedRelation", "UnresolvedTable", "UnresolvedView", "UnresolvedTableOrView")
_HIDDEN_TABLE = {"RelationTimeTravel": "relation", "InsertIntoStatement": "table", "OverwriteByExpression": "table"}
_WITH_SPEC = ("CreateTable", "CreateTableAsSelect", "ReplaceTable", "ReplaceTableAsSelect")
_WITH_PROPERTIES = (
    *("SetTableProperties", "SetViewProperties", "SetNamespaceProperties"),
    *("CreateNamespace", "CreateView", "CreateIcebergView"),
)


class Parsed:
    """A statement before any name in it is looked up."""

    def __init__(self, engine: Engine, text: str) -> None:
        self._engine, self._plan = engine, engine.parsed("parsePlan", text, as_user=True)
        with translated():
            self._root = self._plan.child() if self._plan.nodeName() == "UnresolvedWith" else self._plan
            self.kind: str = self._root.nodeName()

    @cached_property
    def kinds(self) -> set[str]:
        return {kind for kind, _, _ in self._nodes}

    @property
    def tables(self) -> list[Parts]:
        """The names of tables, views and CTEs, as they are written."""
        items, found = self._engine.jvm.items, []
        with translated():
            for kind, nodes, at in self._nodes:
                node = getattr(nodes.get(at), _HIDDEN_TABLE[kind])() if kind in _HIDDEN_TABLE else None
                if kind in _NAMED or (node is not None and node.nodeName() in _NAMED):
                    found.append(tuple(items((nodes.get(at) if node is None else node).multipartIdentifier())))
                elif kind in ("UnresolvedIdentifier", "RenameTable"):
                    found.append(tuple(items(getattr(nodes.get(at), "nameParts" if kind[0] == "U" else "newName")())))
                elif kind in ("ResolvedIdentifier", "ResolvedV2View", "ResolvedTable"):
                    named = nodes.get(at).identifier()
                    found.append((nodes.get(at).catalog().name(), *named.namespace(), named.name()))
        return found

    @property
    def namespaces(self) -> list[Parts]:
        items, found = self._engine.jvm.items, []
        with translated():
            for kind, nodes, at in self._nodes:
                if kind == "UnresolvedNamespace":
                    found.append(tuple(items(nodes.get(at).multipartIdentifier())))
                elif kind == "ResolvedNamespace":  # Iceberg's parser looks the names of views up itself
                    found.append((nodes.get(at).catalog().name(), *items(nodes.get(at).namespace())))
        return found

    @property
    def storage(self) -> list[str]:
        """The keys of the properties that it sets, and `location`, `provider` or `options` where it chooses those."""
        with translated():
            if self.kind not in _WITH_SPEC:
                return self._keys(self._root) if self.kind in _WITH_PROPERTIES else []
            spec = self._root.tableSpec()
            is_other = spec.provider().isDefined() and spec.provider().get().lower() != "iceberg"
            chosen = {
                "location": spec.location().isDefined() or spec.external(),
                "provider": is_other or spec.serde().isDefined(),
                "options": not spec.optionExpression().options().isEmpty(),
            }
            return [*self._keys(spec), *(name for name, is_chosen in chosen.items() if is_chosen)]

    @property
    def is_for_all_sessions(self) -> bool:
        """Whether it makes a global temporary view."""
        with translated():
            return self.kind == "CreateViewCommand" and "Global" in self._root.viewType().toString()

    @property
    def described(self) -> str:
        """The query of a DESCRIBE QUERY."""
        with translated():
            return str(self._root.queryText())

    def _keys(self, owner: Any) -> list[str]:
        return self._engine.jvm.items(owner.properties().keys().toIndexedSeq())

    @property
    def setting(self) -> tuple[str | None, str | None]:
        """The key and the value of a SET, as far as it has them; or the key of a RESET."""
        with translated():
            given = self._root.kv() if self.kind == "SetCommand" else self._root.config()
            if given.isEmpty() or self.kind != "SetCommand":
                return (given.get() if given.isDefined() else None), None
            key, value = map(given.get().productElement, (0, 1))
            return key, value.get() if value.isDefined() else None

    @cached_property
    def _nodes(self) -> list[tuple[str, Any, int]]:
        with translated():
            return list(_nodes(self._engine, self._plan))


@dataclass(frozen=True)
class Reads:
    """`others` are the leaves that are no table of a catalog, and `classes` those of all steps and expressions."""

    tables: set[Parts]
    others: set[str]
    classes: set[str]

    @classmethod
    def of(cls, engine: Engine, rows: DataFrame | str) -> Reads:
        """Of a query's rows; or of a statement, which is analyzed and not run."""
        jvm, found = engine.jvm, cls(set(), set(), set())
        with translated():
            plan = engine.analyzed(rows) if isinstance(rows, str) else rows._jdf.queryExecution().analyzed()
            together = jvm.cls("org.apache.spark.sql.catalyst.expressions.Concat")
            for kind, nodes, at in _nodes(engine, plan):
                node = nodes.get(at)
                found.classes.add(kind)
                if kind != "SubqueryAlias" and not (trees := node.expressions()).isEmpty():
                    found.classes.update(jvm.texts(all_nodes(jvm, together(trees)), *_CLASS))
                if node.children().isEmpty():
                    found._add(engine, kind, node)
        return found

    def _add(self, engine: Engine, kind: str, leaf: Any) -> None:
        if kind == "DataSourceV2Relation" and leaf.identifier().isDefined() and leaf.options().isEmpty():
            named = leaf.identifier().get()
            self.tables.add((leaf.catalog().get().name(), *leaf.identifier().get().namespace(), named.name()))
        elif kind == "HiveTableRelation" or (kind == "LogicalRelation" and leaf.catalogTable().isDefined()):
            table = leaf.tableMeta() if kind == "HiveTableRelation" else leaf.catalogTable().get()
            self.tables.add(("spark_catalog", table.database(), table.identifier().table()))
        elif kind not in CONSTANT and kind != "LocalRelation":
            self.others.add(kind)


def keep_only_builtin_functions(engine: Engine, but: Collection[str]) -> None:
    """For a session of its own, and its copies. Spark's other functions, and those in `but`, can't be called there."""
    with translated():
        registry = engine.session_state.functionRegistry()
        for name in engine.jvm.items(registry.listFunction().toIndexedSeq()):
            own = registry.lookupFunction(name).get().getClassName() or ""
            if name.funcName() in but or not own.startswith(_OWN_FUNCTIONS):
                registry.dropFunction(name)


def explained(rows: DataFrame, engine: Engine, mode: str) -> str:
    with engine.activated():
        chosen = engine.jvm.cls("org.apache.spark.sql.execution.ExplainMode").fromString(mode)
        return str(rows._jdf.queryExecution().explainString(chosen))


def _nodes(engine: Engine, plan: Any) -> Iterator[tuple[str, Any, int]]:
    """Each step's kind, and where it is in a Java list. Subqueries and CTEs are among a step's inner children."""
    jvm, nodes = engine.jvm, all_nodes(engine.jvm, plan)
    inner = jvm.texts(nodes, (_TREE, "innerChildren"), ("scala.collection.Seq", "size"))
    for at, (kind, count) in enumerate(zip(jvm.texts(nodes, (_TREE, "nodeName")), inner, strict=True)):
        yield kind, nodes, at
        for below in jvm.items(nodes.get(at).innerChildren()) if count != "0" else ():
            yield from _nodes(engine, below)
