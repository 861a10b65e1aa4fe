"""An aggregate of a table, kept current from the table's changes."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType
from typing_extensions import Unpack

from spark_ice.changes import ChangeSet
from spark_ice.derived.catch_up import FollowSettings, SyncResult
from spark_ice.derived.following import Call, FollowOptions, follow
from spark_ice.derived.measures import Argument, Measure, not_a_measure
from spark_ice.derived.source import Source
from spark_ice.derived.summary_plan import SummaryPlan
from spark_ice.derived.totals import Totals
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.manifests import FileDiff
from spark_ice.engine.jvm.scans import iceberg_fields
from spark_ice.engine.ordering import is_collated, is_orderable
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.iceberg.fields import Field
from spark_ice.names import find_column, quote
from spark_ice.operations.definition import optional

DAY_START = "_ice_start_"
"""Begins the name of a reflection's hidden dimension, which no state column can clash with."""

Dimensions = str | Sequence[str] | Mapping[str, str]


def summarize(
    source: TableHandle,
    target: TableHandle,
    *,
    by: Dimensions,
    measures: Mapping[str, str],
    where: str | None = None,
    **options: Unpack[FollowOptions],
) -> SyncResult:
    """See `Table.summarize_to`."""
    arguments = {"by": by, "measures": measures, "where": where}
    return follow(source, target, Call("summary", Summary, arguments), FollowSettings(**options))


class Summary(Totals):
    def __init__(self, source: Source, by: Dimensions, measures: Mapping[str, str], where: str | None) -> None:
        self._source, self._engine = source, source.engine
        if not isinstance(measures, Mapping) or not measures:
            raise UsageError("measures maps one or more names to aggregates, such as {'n': 'count(*)'}.")
        dimensions = dict(by) if isinstance(by, Mapping) else _columns(source, by)
        parsed = [Measure.parse(name, text) for name, text in measures.items()]
        _check_names([*dimensions, *measures])
        arguments = list(dict.fromkeys(measure.argument for measure in parsed if measure.argument is not None))
        for measure in parsed:
            _check_argument(self._engine, measure, measures[measure.name])
        found, meaning = source.examine([*arguments, *dimensions.values(), where or "true"])
        typed = {text: Argument(index, text, found.schema[index].dataType) for index, text in enumerate(arguments)}
        stored = {name: found.schema[len(arguments) + index].dataType for index, name in enumerate(dimensions)}
        stored |= {m.name: typed[m.argument].type for m in parsed if m.argument and not m.function.startswith("count")}
        _check_types(stored)
        super().__init__(source.engine, SummaryPlan(dimensions, parsed, typed, source.condition(where or None)))
        self.properties: Mapping[str, str] = {}
        named = [[measure.name, measure.function, measure.argument] for measure in parsed]
        self.meaning: Mapping[str, Any] = {"kind": "summary", "by": list(dimensions), "measures": named, **meaning}

    @cached_property
    def fields(self) -> Sequence[Field]:
        return iceberg_fields(self._engine, optional(self.compute([None]).schema))

    def compute(self, snapshots: Sequence[int | None]) -> DataFrame:
        return self.fresh(self._source.at(*snapshots))

    def check(self, snapshots: Sequence[int | None]) -> None:
        """Any rows can be summarized."""

    def cost(self, files: FileDiff) -> int:
        return files.records

    def is_reached_by(self, changes: Sequence[ChangeSet]) -> bool:
        return True

    def always_known(self) -> Summary:
        """The summary of just those measures whose `current` never rereads the source's groups."""
        narrower = copy.copy(self)
        narrower.plan = self.plan.always_known()
        return narrower

    def _signed(self, changes: Sequence[ChangeSet]) -> DataFrame:
        return self._source.named(changes[0].gathered)

    def _reread(self, changes: Sequence[ChangeSet], groups: DataFrame) -> tuple[DataFrame, int]:
        projected = self._engine.sql(self.plan.projected(view("rows")), {"rows": self._source.at(changes[0].end)})
        return self._within(projected, groups, self._plain_dimensions())[:2]

    def _plain_dimensions(self) -> list[Field]:
        """The dimensions that are source columns, as fields under the summary's names."""
        columns = {name: find_column(text, list(self._source.fields)) for name, text in self.plan.dimensions.items()}
        return [{**self._source.fields[column], "name": name} for name, column in columns.items() if column]


def _columns(source: Source, by: str | Sequence[str]) -> dict[str, str]:
    names = [by] if isinstance(by, str) else list(by)
    try:
        source.pick(names)
    except UsageError as wrong:
        raise UsageError(f"{wrong} To group by an expression, name it: by={{'day': 'to_date(ts)'}}.") from None
    return {column: quote(column) for name in names if (column := find_column(name, list(source.fields)))}


def _check_names(names: Sequence[str]) -> None:
    folded = [name.lower() for name in names]
    for name in names:
        is_reserved = name.startswith("_ice_") and not name.startswith(DAY_START)
        if folded.count(name.lower()) > 1 or is_reserved or not name:
            raise UsageError(f"{name!r} can't name a column of the summary: it is used twice, or starts with _ice_.")


def _check_argument(engine: Engine, measure: Measure, text: str) -> None:
    """What lies between the outer brackets of `sum(a) / sum(b)` is no expression."""
    try:
        if measure.argument is not None:
            checked(engine, measure.argument)
    except UsageError as wrong:
        raise not_a_measure(measure.name, text) from wrong


def _check_types(stored: Mapping[str, DataType]) -> None:
    for name, kind in stored.items():
        if not is_orderable(kind):
            raise UsageError(
                f"The summary's column {name!r} is made of {kind.simpleString()}, which Spark can't compare. Nothing"
                " was changed. Use a part of it, or to_json()."
            )
        if is_collated(kind):
            raise UsageError(
                f"The summary's column {name!r} is made of {kind.simpleString()}. Iceberg stores no collation, so a"
                " catch-up would compare its values differently. Nothing was changed. Use lower() or upper() instead."
            )
