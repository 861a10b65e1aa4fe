"""The rows of an operator at one version of its tables: all of them, or at least those that have certain keys."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_ice.changes import SIGN
from spark_ice.derived.version import Version
from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.catalyst.formulas import joined, opaque
from spark_ice.engine.catalyst.operators import Operator
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.key_sets import Keys
from spark_ice.engine.session import Engine
from spark_ice.names import quote
from spark_ice.records.keys import DERIVED
from spark_ice.views.probes import Match, Probe, small
from spark_ice.views.storable import converted

NARROW_FROM = 200_000
"""Below so many rows, reading all of them is quicker than the jobs that would find out which are needed."""
_MANY_FILES, _MOST_LEFT = 8, 0.9


def guarded(
    engine: Engine, version: Version, skip_by: str, columns: Mapping[str, str], bare: Collection[str] = ()
) -> DataFrame:
    """A table's columns under new names. Iceberg sees `skip_by`, and of Spark's filters only those on `bare` ones."""
    rows = read_snapshot(engine, version.table, version.head)
    rows = rows if skip_by == "true" else rows.where(skip_by)
    return rows.select(*(quote(name) if name in bare else opaque(engine, name) for name in columns.values())).toDF(
        *columns
    )


def _all_of(terms: Iterable[str]) -> str:
    return " AND ".join(f"({term})" for term in terms if term != "true") or "true"


def typed(rows: DataFrame, scan: op.Scan) -> DataFrame:
    """A state table holds some types in wider ones."""
    present = {field.name: field.dataType for field in rows.schema}
    if all(present[name].simpleString() == kind.simpleString() for name, kind in scan.columns.items()):
        return rows
    wanted = {**present, **scan.columns}
    return rows.select(*(converted(F.col(name), present[name], kind).alias(name) for name, kind in wanted.items()))


def applied(node: Operator, rows: DataFrame, *, signed: bool = False) -> DataFrame:
    """What an operator with one input makes of these rows."""
    match node:
        case op.Filter():
            return rows.where(node.condition.column)
        case op.Project():
            items, more = [item.name or item.column for item in node.items.values()], [SIGN] if signed else []
            return rows.select(*items, *more).toDF(*node.items, *more)
        case op.Explode():
            return rows.select("*", node.generator.column.alias(*node.made))
        case op.Window():
            return rows.select("*", *(item.column.alias(name) for name, item in node.items.items()))
        case op.Aggregate():
            calls = [call.whole.column.alias(name) for name, call in node.calls.items()]
            return rows.groupBy(*node.keys).agg(F.count(F.lit(1)).alias("_ice_rows"), *calls).drop("_ice_rows")
    assert isinstance(node, op.Top)
    rows = rows.orderBy(*(order.column for order in node.order)) if node.order else rows
    rows = rows.offset(node.offset) if node.offset else rows
    return rows if node.limit is None else rows.limit(node.limit)


class Evaluation:
    """`versions` has each scan's source. What is held for its DataFrames is let go by `cleanup`."""

    def __init__(self, engine: Engine, versions: Mapping[str, Version], cleanup: ExitStack) -> None:
        self.engine, self._versions, self._cleanup = engine, versions, cleanup

    def rows(self, node: Operator, probe: Probe | None = None) -> DataFrame:
        """With a probe: all rows that match it, and perhaps some others of the operator's rows."""
        match node:
            case op.Scan():
                return self._scan(node, probe)
            case op.Constant():
                return node.rows
            case op.Union():
                return reduce(DataFrame.unionByName, (self.rows(part, probe) for part in node.parts))
            case op.Join():
                return self._join(node, probe)
            case op.Project():
                inner = probe and probe.through({name: item.name for name, item in node.items.items()})
            case op.Aggregate() | op.Window():
                return applied(node, self.exactly(node.child, probe and probe.among(node.keys)))
            case op.Top():
                inner = None
            case _:
                inner = probe and probe.among(node.inputs[0].columns)
        rows = applied(node, self.rows(node.inputs[0], inner))
        return probe.applied(rows) if probe and not inner else rows

    def exactly(self, node: Operator, probe: Probe | None) -> DataFrame:
        rows = self.rows(node, probe)
        return probe.applied(rows) if probe and not isinstance(node, op.Scan) else rows

    def narrowing(
        self, left: DataFrame, join: op.Join, *, is_held: bool = False
    ) -> tuple[DataFrame, Probe | None, int | None]:
        """Few rows of a join's left side; a probe for those of its right side that they match; and their number.

        They are held and counted only if the right side is large.
        """
        if not self.is_large(join.right):
            return left, None, None
        usable = [(one, name) for one in join.equalities if (name := one.right.name)]
        held = left if is_held else self.hold(left)
        keys = Keys(self.engine, held, [one.left.name or one.left.column for one, _ in usable])
        matches = [Match(name, key, one.takes_nulls) for (one, name), key in zip(usable, keys.names, strict=True)]
        held = small(held, keys.count) if join.kind == "inner" else held
        return held if keys.count else held.where("false"), Probe(keys, matches) if matches else None, keys.count

    def probe_of(self, rows: DataFrame, columns: Mapping[str, str]) -> Probe:
        """For the keys in some rows, nulls included. `columns` maps the probe's columns to those of the rows."""
        distinct = self.hold(rows.select(*dict.fromkeys(columns.values())).distinct())
        keys = Keys(self.engine, distinct, list(columns.values()))
        return Probe(keys, [Match(name, key, True) for name, key in zip(columns, keys.names, strict=True)])

    def hold(self, rows: DataFrame) -> DataFrame:
        return self._cleanup.enter_context(self.engine.materialize(rows))

    def is_large(self, node: Operator) -> bool:
        scans: Sequence[op.Scan] = [one for one in node.walk() if isinstance(one, op.Scan)]
        return sum(self._versions[scan.source].rows for scan in scans) >= NARROW_FROM

    def _scan(self, scan: op.Scan, probe: Probe | None) -> DataFrame:
        version = self._versions[scan.source]
        terms = [scan.skip_by, self._ranges(scan, probe) if probe and probe.keys.count else "true"]
        rows = typed(guarded(self.engine, version, _all_of(terms), scan.picks), scan)
        return probe.applied(rows) if probe else rows

    def _ranges(self, scan: op.Scan, probe: Probe) -> str:
        """A filter that skips nothing can double a scan's time, since Iceberg tests it on each Parquet dictionary."""
        if not self.is_large(scan):
            return "true"
        version, state = self._versions[scan.source], self._versions[scan.source].table.state
        fields = {field["name"]: field for field in state.fields}
        ranges = _all_of(
            probe.keys.condition(one.key, fields[scan.picks[one.column]], takes_nulls=one.takes_nulls)
            for one in probe.matches
        )
        may_skip_row_groups = DERIVED in state.properties or state.raw.get("default-sort-order-id")
        if ranges == "true" or may_skip_row_groups or version.files < _MANY_FILES:
            return ranges
        left = self.engine.estimated_rows(read_snapshot(self.engine, version.table, version.head).where(ranges))
        return ranges if left is None or left < _MOST_LEFT * version.rows else "true"

    def _join(self, join: op.Join, probe: Probe | None) -> DataFrame:
        """The side that the probe narrows is read first, and its keys narrow the other."""
        own, other = (probe and probe.among(side.columns) for side in join.inputs)
        # A row that lacks its right side has nulls there, so it matches no key but a null.
        needs_right = other and (
            join.kind == "inner" or (join.kind == "left" and not all(m.takes_nulls for m in other.matches))
        )
        if needs_right and not own:
            return self._join(join.mirrored("inner"), probe)
        if not own:
            rows = joined(self.engine, join, self.rows(join.left), self.rows(join.right))
            return probe.applied(rows) if probe else rows
        left, onward, _ = self.narrowing(self.rows(join.left, own), join)
        return joined(self.engine, join, left, self.rows(join.right, onward))
