"""Checks a draft against its table, and completes it into the definition that is stored."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable
from dataclasses import replace

from pyspark.sql import types as T

from spark_ice.common.lexer import MalformedStatement
from spark_ice.derived import measures
from spark_ice.derived.source import Source
from spark_ice.engine.catalyst.plans import view_exists
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import TableName
from spark_ice.reflections.clauses import ParsedDefinition
from spark_ice.reflections.definition import SETTINGS, Definition, MeasureColumn

_STORABLE = (
    *(T.NumericType, T.BooleanType, T.BinaryType),
    *(T.DateType, T.TimestampType, T.TimestampNTZType),
)


def complete(engine: Engine, table: LoadedTable, draft: ParsedDefinition, former: Definition | None) -> Definition:
    """`former` is the definition that this one replaces. Its table stays until the new one is built."""
    source = Source(engine, table, {})
    types = {sql: _examine(source, draft, sql) for sql in draft.expressions}
    stem = stem_of(table.name, draft.name)
    return replace(
        typed(engine, draft, types),
        source_uuid=table.state.uuid,
        namespace=former.namespace if former else table.name.namespace,
        table=_free_name(engine, table.name.sibling(stem), "__data"),
        view=former.view if former else _free_name(engine, table.name.sibling(stem), ""),
        fields=dict(sorted(source.used.items(), key=lambda item: item[1])),
    )


def typed(engine: Engine, draft: ParsedDefinition, types: dict[str, T.DataType]) -> Definition:
    """What follows from the session, and from the `types` of the draft's expressions."""
    if not types:
        raise UsageError(f"The reflection {draft.name} needs a dimension or a measure. Nothing was changed.")
    _check_types(draft, types)
    return replace(
        draft.definition,
        dimensions=tuple(
            replace(item, by_day=item.by_day and types[item.sql] != T.DateType()) for item in draft.dimensions
        ),
        measures=(*draft.measures, *_sums_for_wide_averages(draft, types)),
        settings={key: str(engine.spark.conf.get(key)) for key in SETTINGS},
    )


def stem_of(source: TableName, reflection: str) -> str:
    return re.sub(r"\W", "_", f"{source.name}__{reflection}").lower()


def _examine(source: Source, draft: ParsedDefinition, sql: str) -> T.DataType:
    """The expression's type. The columns that it reads are noted in `source.used`."""
    try:
        facts, _ = source.examine([sql])
    except UsageError as wrong:
        raise MalformedStatement(str(wrong), *draft.places[sql]) from None
    if not facts.columns:
        raise draft.fault(f"This reads no column of {source.table.name}.", sql)
    return facts.schema[0].dataType


def _check_types(draft: ParsedDefinition, types: dict[str, T.DataType]) -> None:
    for dimension in draft.dimensions:
        kind = types[dimension.sql]
        if dimension.by_day and not isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType):
            raise draft.fault(f"BY DAY needs a timestamp, but this is a {kind.simpleString()}.", dimension.sql)
    for measure in draft.measures:
        if measure.function in ("sum", "avg") and not isinstance(types[measure.argument], T.NumericType):
            kind = types[measure.argument]
            raise draft.fault(
                f"{measure.function.upper()} needs a number, but this is a {kind.simpleString()}.", measure.argument
            )
    kept = [item.sql for item in draft.dimensions] + [
        item.argument for item in draft.measures if item.function != "count"
    ]
    for sql in kept:
        if not isinstance(types[sql], _STORABLE) and types[sql] != T.StringType():
            raise draft.fault(f"A reflection keeps single values, but this is a {types[sql].simpleString()}.", sql)


def _sums_for_wide_averages(draft: ParsedDefinition, types: dict[str, T.DataType]) -> Iterable[MeasureColumn]:
    """A summary keeps no sum for the average of a very wide decimal, but a rewrite needs one."""
    summed = {item.argument for item in draft.measures if item.function == "sum"}
    for item in draft.measures:
        argument = measures.Argument(0, item.argument, types[item.argument])
        average = measures.Measure(item.name, "avg", item.argument)
        if item.function == "avg" and item.argument not in summed and not measures.is_derivable(average, argument):
            summed.add(item.argument)
            yield MeasureColumn(f"{item.name}_total", "sum", item.argument)


def _free_name(engine: Engine, stem: TableName, suffix: str) -> str:
    """The plain name; or, if anything has it already, one with a few random letters."""
    wanted = stem.sibling(stem.name + suffix)
    if not view_exists(engine, wanted) and engine.find(wanted) is None:
        return wanted.name
    return f"{stem.name}_{uuid.uuid4().hex[:6]}{suffix}"
