"""Reads Spark's trees in a time that grows with their size, and swaps their nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from spark_ice.engine.bridge import Jvm

_CATALYST = "org.apache.spark.sql.catalyst."
_TREE = _CATALYST + "trees.TreeNode"
_MOST_CHILDREN = 200
_IDENTITY = re.compile(r'"id":(\d+),"jvmId":"[^"]*"|\blambda \w+#(\d+)')
_CHANCE = re.compile(
    r'("(?:id|cteId|loopId|randomSeed|createTime)":|"hideSeed":true[^}]*\},\{[^}]*"value":")-?\d+'
    r'|(?<=NamedLambdaVariable","num-children":0,"name":")\w+|(?<=\[B@)[0-9a-f]+'
)


def swaps(jvm: Jvm, pairs: Iterable[tuple[Any, Any]]) -> Any:
    """A rule for a tree's `transform` methods that puts the second of each pair in the place of the first."""
    rule = jvm.scala("scala.collection.immutable.Map").empty()
    for old, new in pairs:
        rule = rule.updated(old, new)
    return rule


def kinds(jvm: Jvm, tree: Any) -> list[str]:
    """The names of the nodes, each parent before its children."""
    return jvm.texts(all_nodes(jvm, tree), (_TREE, "nodeName"))


def nodes_of_kind(jvm: Jvm, tree: Any, kind: str) -> list[Any]:
    nodes = all_nodes(jvm, tree)
    return [nodes.get(at) for at, name in enumerate(jvm.texts(nodes, (_TREE, "nodeName"))) if name == kind]


def plan_nodes(jvm: Jvm, plan: Any, kind: str) -> list[Any]:
    """The same for a plan and its subqueries."""
    return [node for part in (plan, *jvm.items(plan.subqueriesAll())) for node in nodes_of_kind(jvm, part, kind)]


def without_chance(text: str) -> str:
    """A tree's JSON or text, without what differs between two analyses of the same: ids, seeds and addresses."""
    numbers: dict[str, int] = {}
    text = _IDENTITY.sub(lambda found: f"#{numbers.setdefault(found[1] or found[2], len(numbers))}", text)
    return _CHANCE.sub(r"\1", text)


def has_subquery(jvm: Jvm, tree: Any) -> bool:
    return bool(tree.containsPattern(jvm.cls(_CATALYST + "trees.TreePattern").PLAN_EXPRESSION()))


def expression_json(jvm: Jvm, tree: Any) -> str:
    """Spark's JSON, but with each long list of arguments in groups, as `Concat` nodes.

    Spark searches a node's children for each of them, which for a long IN list takes minutes.
    """
    pairs = _grouped(jvm, tree)
    return str((tree.transformDown(swaps(jvm, pairs)) if pairs else tree).toJSON())


def plan_json(jvm: Jvm, plan: Any) -> str:
    """The same for a plan."""
    together = jvm.cls(_CATALYST + "expressions.Concat")
    steps = (step for part in (plan, *jvm.items(plan.subqueriesAll())) for step in jvm.objects(all_nodes(jvm, part)))
    pairs = [pair for step in steps for pair in _grouped(jvm, together(step.expressions()), skip=1)]
    return str((plan.transformAllExpressionsWithSubqueries(swaps(jvm, pairs)) if pairs else plan).toJSON())


def all_nodes(jvm: Jvm, tree: Any) -> Any:
    """As a Java list, each parent before its children."""
    same = getattr(jvm.scala("scala.Predef"), "$conforms")()
    return jvm.cls("scala.collection.JavaConverters").seqAsJavaList(tree.map(same))


def _grouped(jvm: Jvm, tree: Any, skip: int = 0) -> list[tuple[Any, Any]]:
    nodes = all_nodes(jvm, tree)
    sizes = jvm.texts(nodes, (_TREE, "children"), ("scala.collection.Seq", "size"))
    pairs = []
    for node in (nodes.get(at) for at, size in enumerate(sizes) if at >= skip and int(size) > _MOST_CHILDREN):
        arguments = [_in_groups(jvm, node.productElement(at)) for at in range(node.productArity())]
        pairs.append((node, node.makeCopy(jvm.arguments(*arguments))))
    return pairs


def _in_groups(jvm: Jvm, items: Any) -> Any:
    is_a = jvm.cls("py4j.reflection.TypeUtil").isInstanceOf
    is_long = items is not None and is_a("scala.collection.Seq", items) and items.size() > _MOST_CHILDREN
    if not (is_long and is_a(_TREE, items.head())):
        return items
    groups = jvm.scala("scala.collection.immutable.Nil")
    for start in reversed(range(0, items.size(), _MOST_CHILDREN)):
        group = jvm.cls(_CATALYST + "expressions.Concat")(items.slice(start, start + _MOST_CHILDREN))
        groups = getattr(groups, "$colon$colon")(group)
    return groups
