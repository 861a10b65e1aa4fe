"""Reads the arguments of `Reflections.create` into the same draft as a statement gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spark_ice.common.lexer import Cursor
from spark_ice.errors import UsageError
from spark_ice.names import find_column, quote
from spark_ice.reflections.clauses import ParsedDefinition, reflection_name

Items = str | Sequence[str]


def draft_of(
    name: str,
    columns: Sequence[str],
    dimensions: Items | Mapping[str, str],
    measures: Items | Mapping[str, Items],
    layout: tuple[Items, Items],
) -> ParsedDefinition:
    """`columns` are the table's, which may be named without quotes. `layout` has the partition and sort fields."""

    def sql(text: str, names: Sequence[str] = columns) -> str:
        return quote(found) if (found := find_column(text, names)) else text

    draft = ParsedDefinition(reflection_name(Cursor.over(quote(*_texts([name], "name")))))
    if isinstance(dimensions, Mapping):
        dimensions = [f"{sql(text)} AS {quote(alias)}" for alias, text in dimensions.items()]
    if isinstance(measures, Mapping):
        measures = [_measure(key, sql(key), value) for key, value in measures.items()]
    for text in _texts(dimensions, "dimensions"):
        draft.add_dimension(Cursor.over(sql(text)))
    for text in _texts(measures, "measures"):
        draft.add_measure(Cursor.over(sql(text)))
    names = [dimension.name for dimension in draft.dimensions]
    for text in _texts(layout[0], "partition_by"):
        draft.add_partition(Cursor.over(sql(text, names)))
    for text in _texts(layout[1], "sort_by"):
        draft.add_sort(Cursor.over(sql(text, names)))
    return draft


def _measure(key: str, expression: str, value: Items) -> str:
    if isinstance(value, str) and "(" in value:
        return f"{value} AS {quote(key)}"
    return f"{expression} ({', '.join(_texts(value, f'the functions of {key}'))})"


def _texts(value: object, what: str) -> list[str]:
    items: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"Expected text for {what}, not {value!r}. Nothing was changed.")
    return items
