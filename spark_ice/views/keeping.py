"""The three ways in which a part of a query keeps its table, as derivations that a catch-up can run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_ice.changes import SIGN, ChangeSet, expand, net
from spark_ice.derived.measures import Argument, Measure
from spark_ice.derived.summary_plan import SummaryPlan
from spark_ice.derived.totals import Totals, is_one_small_file
from spark_ice.derived.version import Version
from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.jvm.scans import iceberg_fields, read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.errors import QueryError, UsageError
from spark_ice.iceberg.fields import Field
from spark_ice.operations.definition import optional
from spark_ice.operations.writes import Destination
from spark_ice.views.deltas import Deltas, with_sign
from spark_ice.views.evaluation import Evaluation
from spark_ice.views.parts import Part, stored_names
from spark_ice.views.storable import converted, storable
from spark_ice.wap.row_delta import apply_rows, remaining

RERUN_BELOW = 200_000
"""A part that reads only state tables, with fewer rows than this, is simply run again."""


@contextmanager
def planning() -> Iterator[None]:
    """The user's query is valid, so a plan that Spark refuses is the kit's own, and a reason to rebuild."""
    try:
        with translated():
            yield
    except UsageError as refusal:
        raise QueryError(str(refusal)) from refusal.__cause__


def as_stored(rows: DataFrame, names: Sequence[str]) -> DataFrame:
    """The rows' first columns under these names, in the types that Iceberg has for them; and their sign, if any."""
    kinds = [(field.dataType, storable(field.dataType) or field.dataType, field.metadata) for field in rows.schema]
    if all(own.simpleString() == stored.simpleString() and not notes for own, stored, notes in kinds):
        return rows.toDF(*[*names, SIGN][: len(kinds)])  # a Column costs PySpark some thirty calls to the JVM
    rows = rows.toDF(*(f"_ice_{at}" if at < len(names) else name for at, name in enumerate(rows.columns)))
    values = (converted(F.col(f.name), f.dataType, storable(f.dataType) or f.dataType) for f in rows.schema)
    return rows.select(*(v.alias(name, metadata={}) for v, name in zip(values, [*names, SIGN], strict=False)))


@dataclass
class Rebuilt:
    """A table that is only ever computed whole, by `rows` from a version of each source."""

    engine: Engine
    sources: Mapping[str, Version]
    meaning: Mapping[str, Any]
    rows: Callable[[Mapping[str, Version]], DataFrame]
    properties: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def fields(self) -> Sequence[Field]:
        return iceberg_fields(self.engine, optional(self.compute([one.head for one in self.sources.values()]).schema))

    def compute(self, snapshots: Sequence[int | None]) -> DataFrame:
        if (key := tuple(snapshots)) not in self._computed:
            pairs = zip(self.sources.items(), snapshots, strict=True)
            with planning():
                self._computed[key] = self.rows({name: Version(one.table, head) for (name, one), head in pairs})
        return self._computed[key]

    def check(self, snapshots: Sequence[int | None]) -> None:
        """A query takes any rows."""

    def cost(self, files: FileDiff) -> int:
        """The view has weighed all of its parts together."""
        return 0

    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int:
        raise QueryError("this table is only ever rebuilt")

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        return self.compute([one.end for one in changes])

    @cached_property
    def _computed(self) -> dict[tuple[int | None, ...], DataFrame]:
        return {}


class KeptRows(Rebuilt):
    """A part whose table holds just its rows, under `names`. `is_stored` keeps the rows that a quarantine lets in."""

    def __init__(
        self,
        engine: Engine,
        part: Part,
        sources: Mapping[str, Version],
        meaning: Mapping[str, Any],
        names: Sequence[str],
        cleanup: ExitStack,
        *,
        reads_only_states: bool = False,
        is_stored: Callable[[DataFrame], DataFrame] | None = None,
    ) -> None:
        def rows(versions: Mapping[str, Version]) -> DataFrame:
            return self._named(Evaluation(engine, versions, cleanup).rows(part.tree))

        super().__init__(engine, sources, meaning, rows)
        self._part, self._names, self._cleanup, self._is_stored = part, names, cleanup, is_stored
        self._is_rerun = reads_only_states and sum(one.rows for one in sources.values()) < RERUN_BELOW
        self.groups = 0

    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int:
        if (signed := self._signed(to.table, changes)) is not None:
            signed = expand(self.engine, net(self.engine, signed))
            if self._is_stored:
                signed = signed.where(f"{SIGN} > 0").union(self._is_stored(signed.where(f"{SIGN} < 0")))
            apply_rows(to, signed, QueryError)
        return self.groups

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        is_whole = self._part.way == "groups" and not self._part.keys
        if self._is_rerun or (is_whole and is_one_small_file(target)):
            return super().rewritten(target, changes)
        if not is_one_small_file(target) or (signed := self._signed(target, changes)) is None:
            return None
        stored = with_sign(read_snapshot(self.engine, target, target.state.head()), 1)
        return remaining(target, self.engine, stored.union(signed), QueryError)

    @planning()
    def _signed(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        part, deltas = self._part, Deltas(self.engine, dict(zip(self.sources, changes, strict=True)), self._cleanup)
        if part.way == "rows":
            signed = deltas.of(part.tree)
            return None if signed is None else self._named(signed, SIGN)
        probe = None
        if part.keys:
            if (below := deltas.of(part.below)) is None:
                return None
            probe = deltas.new.probe_of(below, part.keys)
            self.groups = probe.keys.count
        scan = op.Scan("", dict(zip(part.tree.columns, self._names, strict=True)), part.tree.columns)
        old = Evaluation(self.engine, {"": Version(target, target.state.head())}, self._cleanup).rows(scan, probe)
        return with_sign(self._named(deltas.new.rows(part.tree, probe)), 1).union(with_sign(self._named(old), -1))

    def _named(self, rows: DataFrame, *more: str) -> DataFrame:
        return as_stored(rows.select(*self._part.tree.columns, *more), self._names)


class KeptTotals(Totals, Rebuilt):
    """An aggregate, as a summary of the rows below it."""

    def __init__(
        self, engine: Engine, part: Part, sources: Mapping[str, Version], meaning: Mapping[str, Any], cleanup: ExitStack
    ) -> None:
        node, names = part.tree, stored_names(part.tree)
        assert isinstance(node, op.Aggregate)
        values = {call.argument.text: call.argument for call in node.calls.values() if call.argument}
        labels = {text: f"a{index}" for index, text in enumerate(values)}
        items = {names[key]: op.Formula.of(key, node.columns[key]) for key in node.keys}
        self._input = op.Project(node.child, items | {labels[text]: value for text, value in values.items()})
        measures = [
            Measure(names[name], str(call.measure), labels[call.argument.text] if call.argument else None)
            for name, call in node.calls.items()
        ]
        arguments = {labels[text]: Argument(at, labels[text], v.type) for at, (text, v) in enumerate(values.items())}
        Totals.__init__(self, engine, SummaryPlan({name: name for name in items}, measures, arguments, None))
        Rebuilt.__init__(self, engine, sources, meaning, self._fresh)
        self._cleanup = cleanup

    def _fresh(self, versions: Mapping[str, Version]) -> DataFrame:
        rows = self.fresh(Evaluation(self.engine, versions, self._cleanup).rows(self._input))
        return as_stored(rows, rows.columns)

    def _deltas_of(self, changes: Sequence[ChangeSet]) -> Deltas:
        return Deltas(self.engine, dict(zip(self.sources, changes, strict=True)), self._cleanup)

    @planning()
    def _signed(self, changes: Sequence[ChangeSet]) -> DataFrame:
        signed = self._deltas_of(changes).of(self._input)
        assert signed is not None
        return signed

    @planning()
    def _reread(self, changes: Sequence[ChangeSet], groups: DataFrame) -> tuple[DataFrame, int]:
        new = self._deltas_of(changes).new
        probe = new.probe_of(groups, self.plan.dimensions) if self.plan.dimensions else None
        count = probe.keys.count if probe else groups.count()
        if not count:
            return groups, 0
        return self.engine.sql(self.plan.projected(view("rows")), {"rows": new.exactly(self._input, probe)}), count
