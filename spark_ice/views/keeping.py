"""The three ways in which a part of a query keeps its table, as derivations that a catch-up can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.changes import SIGN, ChangeSet, expand, net
from spark_ice.derived.measures import Argument, Measure
from spark_ice.derived.summary_plan import SummaryPlan
from spark_ice.derived.totals import Totals, is_quick_to_rewrite
from spark_ice.derived.version import Version
from spark_ice.engine.catalyst import operators as op
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.jvm.scans import iceberg_fields, read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import QueryError, UsageError
from spark_ice.iceberg.fields import Field
from spark_ice.names import quote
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


def like_stored(engine: Engine, rows: DataFrame) -> DataFrame:
    """No rows, in the columns that these would be stored in. Nothing of their plan is left."""
    return engine.empty(as_stored(rows, rows.columns).schema)


def stored_fields(engine: Engine, columns: Iterable[tuple[str, T.DataType]]) -> Sequence[Field]:
    """What `as_stored` would give a table."""
    schema = T.StructType([T.StructField(name, storable(kind) or kind) for name, kind in columns])
    return iceberg_fields(engine, optional(schema))


@dataclass
class Rebuilt:
    """A table that is only ever computed whole, by `rows` from a version of each source."""

    engine: Engine
    sources: Mapping[str, Version]
    meaning: Mapping[str, Any]
    rows: Callable[[Mapping[str, Version]], DataFrame]
    fields: Sequence[Field]
    properties: Mapping[str, str] = field(default_factory=dict)

    def compute(self, snapshots: Sequence[int | None]) -> DataFrame:
        pairs = zip(self.sources.items(), snapshots, strict=True)
        with planning():
            return self.rows({name: Version(one.table, head) for (name, one), head in pairs})

    def check(self, snapshots: Sequence[int | None]) -> None:
        """A query takes any rows."""

    def cost(self, files: FileDiff) -> int:
        """The view has weighed all of its parts together."""
        return 0

    def is_reached_by(self, changes: Sequence[ChangeSet]) -> bool:
        return True

    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int:
        raise QueryError("this table is only ever rebuilt")

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        return self.compute([one.end for one in changes])


@dataclass(frozen=True)
class Setting:
    """What a part is kept in. What is held for it is let go by `cleanup`."""

    engine: Engine
    part: Part
    sources: Mapping[str, Version]
    meaning: Mapping[str, Any]
    cleanup: ExitStack


class _Kept(Rebuilt):
    """It serves one catch-up, so the deltas are worked out once."""

    def __init__(self, setting: Setting, names: Sequence[str], fields: Sequence[Field]) -> None:
        Rebuilt.__init__(self, setting.engine, setting.sources, setting.meaning, self._built, fields)
        self._part, self._cleanup = setting.part, setting.cleanup
        self._stored_as = dict(zip(self._part.tree.columns, names, strict=True))
        self._order = [self._stored_as[column] for column in self._part.order]
        self._known: Deltas | None = None

    def _whole(self, evaluation: Evaluation) -> DataFrame:
        raise NotImplementedError

    def _built(self, versions: Mapping[str, Version]) -> DataFrame:
        evaluation = Evaluation(self.engine, versions, self._cleanup)
        rows, is_sorted = self._whole(evaluation), self._order and evaluation.is_large(self._part.tree)
        return rows.sortWithinPartitions(*map(quote, self._order)) if is_sorted else rows

    def _deltas_of(self, changes: Sequence[ChangeSet]) -> Deltas:
        if self._known is None:
            self._known = Deltas(self.engine, dict(zip(self.sources, changes, strict=True)), self._cleanup)
        return self._known


class KeptRows(_Kept):
    """A part whose table holds just its rows, under `names`. `is_stored` keeps the rows that a quarantine lets in."""

    def __init__(
        self,
        setting: Setting,
        names: Sequence[str],
        *,
        reads_only_states: bool,
        is_stored: Callable[[DataFrame], DataFrame] | None = None,
    ) -> None:
        columns = zip(names, setting.part.tree.columns.values(), strict=True)
        super().__init__(setting, names, stored_fields(setting.engine, columns))
        self._is_stored = is_stored
        self._is_rerun = reads_only_states and sum(one.rows for one in self.sources.values()) < RERUN_BELOW
        self.groups = 0

    @planning()
    def is_reached_by(self, changes: Sequence[ChangeSet]) -> bool:
        if self._is_rerun or self._part.is_one_group:
            return True
        return self._deltas_of(changes).of(self._part.below) is not None

    @planning()
    def apply(self, to: Destination, changes: Sequence[ChangeSet]) -> int:
        if (signed := self._signed(to.table, changes)) is not None:
            signed = expand(self.engine, net(self.engine, signed))
            if self._is_stored:
                signed = signed.where(f"{SIGN} > 0").union(self._is_stored(signed.where(f"{SIGN} < 0")))
            apply_rows(to, signed, QueryError, self._order)
        return self.groups

    def rewritten(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        if self._is_rerun or (self._part.is_one_group and is_quick_to_rewrite(target)):
            return super().rewritten(target, changes)
        if not is_quick_to_rewrite(target) or (signed := self._signed(target, changes)) is None:
            return None
        stored = with_sign(read_snapshot(self.engine, target, target.state.head()), 1)
        return remaining(target, self.engine, stored.union(signed), QueryError)

    def _whole(self, evaluation: Evaluation) -> DataFrame:
        return self._named(evaluation.rows(self._part.tree))

    @planning()
    def _signed(self, target: LoadedTable, changes: Sequence[ChangeSet]) -> DataFrame | None:
        part, deltas = self._part, self._deltas_of(changes)
        if part.way == "rows":
            signed = deltas.of(part.tree)
            return None if signed is None else self._named(signed, SIGN)
        probe = None
        if part.keys:
            if (below := deltas.of(part.below)) is None:
                return None
            probe = deltas.new.probe_of(below, part.keys)
            self.groups = probe.keys.count
        scan = op.Scan("", self._stored_as, part.tree.columns)
        old = Evaluation(self.engine, {"": Version(target, target.state.head())}, self._cleanup).rows(scan, probe)
        return with_sign(self._named(deltas.new.rows(part.tree, probe)), 1).union(with_sign(self._named(old), -1))

    def _named(self, rows: DataFrame, *more: str) -> DataFrame:
        return as_stored(rows.select(*self._stored_as, *more), list(self._stored_as.values()))


class KeptTotals(Totals, _Kept):
    """An aggregate, as a summary of the rows below it."""

    def __init__(self, setting: Setting) -> None:
        engine, node, names = setting.engine, setting.part.tree, stored_names(setting.part.tree)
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
        nulls = [f"CAST(NULL AS {type_sql(kind)}) AS {name}" for name, kind in self._input.columns.items()]
        with planning():
            shape = engine.sql(self.plan.fresh(self.plan.projected(f"(SELECT {', '.join(nulls) or 0})"))).schema
        fields = stored_fields(engine, ((column.name, column.dataType) for column in shape))
        _Kept.__init__(self, setting, list(names.values()), fields)

    @planning()
    def is_reached_by(self, changes: Sequence[ChangeSet]) -> bool:
        return self._deltas_of(changes).of(self._input) is not None

    def _whole(self, evaluation: Evaluation) -> DataFrame:
        rows = self.fresh(evaluation.rows(self._input))
        return as_stored(rows, rows.columns)

    def _signed(self, changes: Sequence[ChangeSet]) -> DataFrame:
        signed = self._deltas_of(changes).of(self._input)
        assert signed is not None
        return signed

    @planning()
    def _reread(self, changes: Sequence[ChangeSet], groups: DataFrame) -> tuple[DataFrame, int]:
        new = self._deltas_of(changes).new
        probe = new.probe_of(groups, self.plan.dimensions) if self.plan.dimensions else None
        count = probe.keys.count if probe else self.engine.count(groups)
        if not count:
            return groups, 0
        return self.engine.sql(self.plan.projected(view("rows")), {"rows": new.exactly(self._input, probe)}), count
