"""Cuts a query into parts that each keep a table: the view, and the state tables below it.

Filters, projections, explodes, unions and joins give the same rows whenever they are run, so their old rows can be
worked out again. An aggregate, a window or a LIMIT may not: sums of floats round, and ties fall, by the order of the
rows. So what each of those gave is stored, and all above it reads that table's changes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Literal

from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.catalyst.operators import Formula, Operator, Unsupported
from spark_ice.engine.ordering import is_orderable
from spark_ice.iceberg.state import TableState
from spark_ice.views.passes import join_keys, signature
from spark_ice.views.storable import comes_back, storable

_Blocking = op.Aggregate | op.Window | op.Top
_UNIT = {"_c0": Formula(lambda: F.lit(0), T.IntegerType(), frozenset(), "0")}


@dataclass(frozen=True, eq=False)
class Part:
    """The `way` of `rows` applies the tree's signed rows, `totals` is a summary, and `groups` runs the tree again for
    the keys that changed in `below`.

    `keys` maps its columns to those of `below`. With none, all rows are one group.
    """

    way: Literal["rows", "totals", "groups"]
    tree: Operator
    id: str
    below: Operator
    keys: Mapping[str, str]

    @property
    def is_one_group(self) -> bool:
        return self.way == "groups" and not self.keys

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(node.source for node in self.tree.walk() if isinstance(node, op.Scan)))

    @property
    def order(self) -> list[str]:
        """The columns by which its table is sorted, so that a change to a few keys finds their rows in few files."""
        joining = join_keys(self.tree)
        return sorted(self.keys, key=lambda name: name not in joining) or joining[:1]


def stored_names(tree: Operator) -> dict[str, str]:
    """What a state table calls the tree's columns."""
    return {name: f"c{index}" for index, name in enumerate(tree.columns)}


def cut(tree: Operator, tables: Mapping[str, TableState], *, plain_root: bool = False) -> list[Part]:
    """The parts, each after those that it reads; the last is the view's. A scan names a state table by its part's id.

    With `plain_root` that is kept by `rows`. Raises Unsupported.
    """
    cutter = _Cutter(tables)
    core, keys = _core(tree, op.Filter | op.Project)
    is_whole = isinstance(core, _Blocking) and len(set(keys.values())) == len(_keys_of(core))
    root = cutter.grouped(tree) if is_whole and not plain_root and not _is_summable(core) else cutter.plain(tree)
    return [*cutter.states.values(), root]


class _Cutter:
    def __init__(self, tables: Mapping[str, TableState]) -> None:
        self._tables = tables
        self.states: dict[str, Part] = {}

    def plain(self, tree: Operator) -> Part:
        tree = self._linear(tree)
        return Part("rows", tree, signature(tree, self._tables), tree, {})

    def grouped(self, tree: Operator) -> Part:
        core, keys = _core(tree, op.Filter | op.Project)
        below = self._linear(core.inputs[0])
        is_summable = core is tree and _is_summable(core)
        if not (keys or is_summable) and any(isinstance(node, op.Join) for node in below.walk()):
            below = self._stored(self.plain(_with_a_column(below)))  # all of it is read at every change
        tree = _replaced(tree, core, core.over(below))
        return Part("totals" if is_summable else "groups", tree, signature(tree, self._tables), below, keys)

    def _linear(self, tree: Operator) -> Operator:
        core, _ = _core(tree, op.Filter)
        if isinstance(core, op.Window) or isinstance(tree, _Blocking):  # a filter on a rank leaves much less to store
            return self._stored(self.grouped(tree if _is_summable(tree) else _with_a_column(tree)))
        return tree.over(*map(self._linear, tree.inputs))

    def _stored(self, part: Part) -> op.Scan:
        if odd := [kind for kind in part.tree.columns.values() if not comes_back(kind)]:
            raise Unsupported(f"a step's values of type {odd[0].simpleString()}, which no table can hold")
        self.states.setdefault(part.id, part)
        picks = {name: column for name, column in stored_names(part.tree).items() if name not in _UNIT}
        return op.Scan(part.id, picks, part.tree.columns)


def _core(tree: Operator, above: type | UnionType) -> tuple[Operator, dict[str, str]]:
    """The first operator that is not one of the kinds `above`, and which of the tree's columns are its keys."""
    if not isinstance(tree, above):
        return tree, {key: key for key in _keys_of(tree)}
    core, keys = _core(tree.inputs[0], above)
    if isinstance(tree, op.Project):
        keys = {name: keys[item.name] for name, item in tree.items.items() if item.name and item.name in keys}
    return core, keys


def _keys_of(tree: Operator) -> list[str]:
    return list(tree.keys) if isinstance(tree, op.Aggregate | op.Window) else []


def _replaced(tree: Operator, old: Operator, new: Operator) -> Operator:
    return new if tree is old else tree.over(_replaced(tree.inputs[0], old, new))


def _with_a_column(tree: Operator) -> Operator:
    return tree if tree.columns else op.Project(tree, _UNIT)


def _is_summable(tree: Operator) -> bool:
    """Whether a summary can keep it."""
    if not isinstance(tree, op.Aggregate):
        return False
    kinds = [*tree.columns.values(), *(call.argument.type for call in tree.calls.values() if call.argument)]
    sums = [call.argument for call in tree.calls.values() if call.argument and call.measure in ("sum", "avg")]
    return (
        all(call.measure for call in tree.calls.values())
        and all(is_orderable(kind) and storable(kind) is not None and '"void"' not in kind.json() for kind in kinds)
        and all(isinstance(argument.type, T.NumericType) for argument in sums)
    )
