"""Pure passes over a query's operators."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.catalyst.operators import Formula, Operator, Unsupported, reads
from spark_ice.engine.ordering import is_collated, is_orderable
from spark_ice.iceberg.fields import shape, walk
from spark_ice.iceberg.state import TableState
from spark_ice.records.model import digest


def prepared(tree: Operator) -> Operator:
    """The tree as the delta rules take it. Raises Unsupported."""
    tree = pruned(_unordered(tree), tree.columns)
    for node in tree.walk():
        if any(map(is_collated, node.columns.values())):
            raise Unsupported("text with a collation, which Iceberg does not store")
        if isinstance(node, op.Top) and node.limit is None and not node.offset:
            raise Unsupported("an ORDER BY that an aggregate or a window above it may depend on")
        if isinstance(node, op.Aggregate | op.Window) and not all(is_orderable(node.columns[k]) for k in node.keys):
            raise Unsupported("a map or a variant as a key")
    return tree


def _unordered(tree: Operator) -> Operator:
    """A table has no order, so an ORDER BY at the top goes."""
    if isinstance(tree, op.Top) and tree.limit is None and not tree.offset:
        return _unordered(tree.child)
    if isinstance(tree, op.Project | op.Filter | op.Union | op.Explode | op.Join):
        return tree.over(*map(_unordered, tree.inputs))
    return tree


def pruned(tree: Operator, needed: Collection[str]) -> Operator:
    """Without the columns that nothing reads, so that a change to one of them changes no row."""
    if isinstance(tree, op.Scan):
        return replace(tree, picks={name: column for name, column in tree.picks.items() if name in needed})
    if isinstance(tree, op.Project):
        items = {name: item for name, item in tree.items.items() if name in needed}
        child = pruned(tree.child, reads(items.values()))
        # Spark adds such a step once a table has a column that the query does not use.
        is_idle = list(items) == list(child.columns) == [item.name for item in items.values()]
        return child if is_idle else op.Project(child, items)
    below = reads(_formulas(tree)).union(() if isinstance(tree, op.Aggregate) else needed, _keys(tree))
    return tree.over(*(pruned(one, below) for one in tree.inputs))


def join_keys(tree: Operator) -> list[str]:
    """Those of its columns that are a key of some join below."""
    found = {name for below in tree.inputs for name in join_keys(below)}
    if isinstance(tree, op.Project):
        return [name for name, item in tree.items.items() if item.name in found]
    if isinstance(tree, op.Join):
        found |= {side.name for one in tree.equalities for side in (one.left, one.right) if side.name}
    return [name for name in tree.columns if name in found]


def signature(tree: Operator, tables: Mapping[str, TableState]) -> str:
    """Equal for trees that give equal rows in equal order of columns, whatever those are called."""
    numbers: dict[str, int] = {}
    return digest(re.sub(r"\b_c\d+\b", lambda c: f"#{numbers.setdefault(c[0], len(numbers))}", _text(tree, tables)))


def _text(tree: Operator, tables: Mapping[str, TableState]) -> str:
    facts: list[object] = [type(tree).__name__, [(name, kind.simpleString()) for name, kind in tree.columns.items()]]
    if isinstance(tree, op.Scan) and tree.source in tables:
        fields = {field["name"]: field for field in tables[tree.source].fields}
        picked = walk([fields[column] for column in tree.picks.values()])
        facts += [tree.source, [(field["id"], shape(field)) for _, field in picked]]
    elif isinstance(tree, op.Scan):
        facts += [tree.source, list(tree.picks.values())]
    elif isinstance(tree, op.Constant):
        facts.append(tree.text)
    elif isinstance(tree, op.Join):
        facts.append(tree.kind)
    elif isinstance(tree, op.Top):
        facts += [tree.offset, tree.limit]
    facts += [list(_keys(tree)), [formula.text for formula in _formulas(tree) if formula]]
    return f"{facts}({', '.join(_text(one, tables) for one in tree.inputs)})"


def _formulas(tree: Operator) -> list[Formula | None]:
    match tree:
        case op.Filter() | op.Join():
            return [tree.condition]
        case op.Project() | op.Window():
            return list(tree.items.values())
        case op.Explode():
            return [tree.generator]
        case op.Aggregate():
            return [call.whole for call in tree.calls.values()]
        case op.Top():
            return list(tree.order)
    return []


def _keys(tree: Operator) -> Collection[str]:
    return tree.keys if isinstance(tree, op.Aggregate | op.Window) else ()
