"""The delta rules: the signed rows by which an operator's new rows differ from its old ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame

from spark_ice.changes import SIGN, ChangeSet, expand, net
from spark_ice.derived.version import Version
from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.catalyst.formulas import joined
from spark_ice.engine.catalyst.operators import Operator
from spark_ice.engine.session import Engine
from spark_ice.names import quote
from spark_ice.views.evaluation import Evaluation, applied, typed
from spark_ice.views.probes import Probe


def with_sign(rows: DataFrame, sign: int) -> DataFrame:
    return rows.selectExpr("*", f"{sign} AS {SIGN}")


def added(terms: Iterable[DataFrame | None]) -> DataFrame | None:
    present = [term for term in terms if term is not None]
    return reduce(DataFrame.unionByName, present) if present else None


class Deltas:
    """For filters, projections, explodes, unions and joins. `changes` has each scan's source."""

    def __init__(self, engine: Engine, changes: Mapping[str, ChangeSet], cleanup: ExitStack) -> None:
        self._engine, self._changes = engine, changes
        self.old = Evaluation(engine, {key: Version(c.table, c.start) for key, c in changes.items()}, cleanup)
        self.new = Evaluation(engine, {key: Version(c.table, c.end) for key, c in changes.items()}, cleanup)
        self._known: dict[Operator, DataFrame | None] = {}

    def of(self, node: Operator) -> DataFrame | None:
        """None if it is known to be empty. A row may come with both signs, even one that neither version has."""
        if node not in self._known:
            self._known[node] = self._delta(node)
        return self._known[node]

    def _delta(self, node: Operator) -> DataFrame | None:
        match node:
            case op.Scan():
                return self._scan(node)
            case op.Constant():
                return None
            case op.Union():
                return added(map(self.of, node.parts))
            case op.Join():
                return added([self._from_left(node), self._from_right(node)])
        assert isinstance(node, op.Filter | op.Project | op.Explode)
        below = self.of(node.child)
        return None if below is None else applied(node, below, signed=True)

    def _scan(self, scan: op.Scan) -> DataFrame | None:
        if not (changes := self._changes[scan.source]).files:
            return None
        picked = [f"{quote(column)} AS {name}" for name, column in scan.picks.items()] or ["0 AS _ice_unit"]
        rows = changes.gathered.selectExpr(*picked, SIGN)
        return typed(changes.net(rows).drop("_ice_unit"), scan)

    def _from_left(self, join: op.Join) -> DataFrame | None:
        """Every kind of join takes each left row by itself, so the changed ones meet the new right side."""
        if (left := self.of(join.left)) is None:
            return None
        left, probe, count = self.new.narrowing(left, join)
        return None if count == 0 else joined(self._engine, join, left, self.new.rows(join.right, probe))

    def _from_right(self, join: op.Join) -> DataFrame | None:
        """What the right side's changes do to the old left rows."""
        if (delta := self.of(join.right)) is None:
            return None
        turned = join.mirrored("inner")
        if is_held := join.kind != "inner" and self.new.is_large(join.right):  # `_ends` reads it again
            delta = self._known[join.right] = self.new.hold(delta)
        right, probe, count = self.old.narrowing(delta, turned, is_held=is_held)
        if count == 0:
            return None
        left = self.old.rows(join.left, probe)
        if join.kind == "inner":
            return joined(self._engine, turned, right, left)
        touched = joined(self._engine, replace(join, kind="semi"), left, right)
        touched, probe, count = (self.old if self.old.is_large(join.right) else self.new).narrowing(touched, join)
        if count == 0:
            return None
        ends = zip(self._ends(join.right, delta, probe), (1, -1), strict=True)
        return added(with_sign(joined(self._engine, join, touched, rows), sign) for rows, sign in ends)

    def _ends(self, node: Operator, delta: DataFrame, probe: Probe | None) -> tuple[DataFrame, DataFrame]:
        """Its new and its old rows. A probe may have to read a whole table, so that is done once."""
        if probe is None:
            return self.new.rows(node), self.old.rows(node)
        new = self.new.hold(self.new.exactly(node, probe))
        undone = probe.applied(delta).selectExpr(*node.columns, f"-{SIGN} AS {SIGN}")
        return new, expand(self._engine, net(self._engine, with_sign(new, 1).unionByName(undone))).drop(SIGN)
