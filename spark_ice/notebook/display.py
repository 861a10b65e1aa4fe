"""Tables for a notebook. Spark writes each value as text, and all text is escaped."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.common.results import Result, counted
from spark_ice.engine.failures import translated
from spark_ice.verify.render.fragments import notebook, text

SHOWN_ROWS = 20
_FOLDED_FROM = 100
# A table is as wide as its values, and scrolls. Spaces are part of a value, so they are kept.
_STYLE = """<style>.ice .rows { overflow-x: auto; } .ice .rows table { width: auto; margin: 0; }
.ice .rows th, .ice .rows td { padding: 4px 10px; } .ice .rows .number { text-align: right; }
.ice .rows.values td { white-space: pre; } .ice .rows details { white-space: pre-wrap; overflow-wrap: anywhere; }
.ice .rows summary { white-space: pre; } .ice .rows th small { display: block; font-weight: 400; }</style>"""


@dataclass(frozen=True)
class Heading:
    name: str
    type: str = ""
    is_number: bool = False


@dataclass(frozen=True, repr=False)
class Preview:
    """The first rows of an answer, as text. `more` says that there are others."""

    columns: Sequence[Heading]
    rows: Sequence[Sequence[str | None]]
    more: bool = False

    @classmethod
    def of(cls, frame: DataFrame, limit: int = SHOWN_ROWS) -> Preview:
        with translated():
            types = [field.dataType for field in frame.schema]
            numbered = frame.toDF(*(f"c{index}" for index in range(len(types))))  # names may repeat
            rows = numbered.selectExpr(*map(_as_text, numbered.columns, types)).take(limit + 1)
        pairs = zip(frame.columns, types, strict=True)
        columns = [Heading(name, _type_name(kind), isinstance(kind, T.NumericType)) for name, kind in pairs]
        return cls(columns, rows[:limit], len(rows) > limit)

    @property
    def caption(self) -> str:
        return "the first " * self.more + counted(len(self.rows), "row")

    def __repr__(self) -> str:
        lines = [[column.name for column in self.columns], *self.rows]
        cells = [["NULL" if value is None else _one_line(value) for value in line] for line in lines]
        widths = [max(map(len, values)) for values in zip(*cells, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells), f"({self.caption})"])

    def _repr_html_(self) -> str:
        sides = [' class="number"' * column.is_number for column in self.columns]
        head = "".join(
            f'<th{side}>{text(column.name)}<small class="dim">{text(column.type)}</small></th>'
            for side, column in zip(sides, self.columns, strict=True)
        )
        body = "".join(f"<tr>{''.join(map(_cell, sides, row))}</tr>" for row in self.rows)
        table = f'<div class="rows values"><table><tr>{head}</tr>{body}</table></div>'
        return notebook(f'{_STYLE}{table}<small class="dim">{self.caption}</small>')


def frame_html(frame: DataFrame) -> str | None:
    """Runs the DataFrame for its first rows. A stream has none yet, and keeps its plain display."""
    return None if frame.isStreaming or not frame.columns else Preview.of(frame)._repr_html_()


def result_html(result: Result) -> str:
    own = result._repr_html_()
    is_styled = type(result)._repr_html_ is not Result._repr_html_
    return own if is_styled else notebook(f'{_STYLE}<div class="rows">{own}</div>')


def list_html(items: list[object]) -> str | None:
    """Results of one kind, such as a history, a row each. Any other list keeps its plain display."""
    if not items or not isinstance(items[0], Result) or any(type(item) is not type(items[0]) for item in items):
        return None
    records = [item.to_dict() for item in items[:SHOWN_ROWS] if isinstance(item, Result)]
    names = [name for name in records[0] if any(record[name] not in (None, []) for record in records)]
    rows = [[_field(record[name]) for name in names] for record in records]
    return Preview([Heading(name) for name in names], rows, len(items) > SHOWN_ROWS)._repr_html_()


def _as_text(column: str, kind: T.DataType) -> str:
    if isinstance(kind, T.StructType | T.ArrayType | T.MapType):
        return f"to_json({column}, map('ignoreNullFields', 'false'))"
    return f"hex({column})" if isinstance(kind, T.BinaryType) else f"CAST({column} AS STRING)"


def _type_name(kind: T.DataType) -> str:
    return kind.simpleString().partition("<")[0]


def _field(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _one_line(value: str) -> str:
    return value if value.isprintable() else repr(value)


def _cell(side: str, value: str | None) -> str:
    if value is None:
        return f'<td{side}><i class="dim">NULL</i></td>'
    if len(value) < _FOLDED_FROM:
        return f"<td{side}>{text(value)}</td>"
    return f"<td><details><summary>{text(value[: _FOLDED_FROM // 3])}…</summary>{text(value)}</details></td>"
