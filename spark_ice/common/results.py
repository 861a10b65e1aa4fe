"""How results show themselves: `to_dict()`, a notebook display, and counts in words."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import html
import json
import math
from collections.abc import Mapping
from typing import Any


class Result:
    """The base of the kit's frozen result dataclasses."""

    def to_dict(self) -> dict[str, object]:
        """The result as plain values that `json.dumps` takes."""
        return _fields(self)

    def _repr_html_(self) -> str:
        return f"<b>{html.escape(type(self).__name__)}</b>{_as_html(self.to_dict())}"


def plain(value: Any) -> Any:
    """Any value of a result or a row, as JSON's types. Ages become seconds, bytes hex, and NaN text."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return _fields(value)
    if hasattr(value, "asDict"):
        return plain(value.asDict())
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return str(value)


def counted(number: int, noun: str) -> str:
    """`1 file`, `1,200 files`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(value: Any) -> str:
    """A value as one line of text that can't steer a terminal."""
    shown = plain(value)
    text = "null" if shown is None else shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def brief(value: object) -> object:
    """A cell of a listing: ages and times to the second, and a dash for none."""
    if isinstance(value, dt.timedelta):
        return str(value).split(".")[0]
    if isinstance(value, dt.datetime):
        return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    return "-" if value is None else value


def _fields(value: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(value) if not field.name.startswith("_"))
    return {name: plain(getattr(value, name)) for name in names}


def _as_html(value: Any) -> str:
    if isinstance(value, dict):
        rows = (f"<tr><th>{html.escape(key)}</th>{_cell(item)}</tr>" for key, item in value.items())
        return f"<table>{''.join(rows)}</table>"
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        columns = list(dict.fromkeys(key for item in value for key in item))
        head = "".join(f'<th style="text-align:left">{html.escape(column)}</th>' for column in columns)
        body = "".join("<tr>" + "".join(_cell(item.get(column)) for column in columns) + "</tr>" for item in value)
        return f"<table><tr>{head}</tr>{body}</table>"
    if isinstance(value, list):
        return ", ".join(_as_html(item) for item in value)
    return "" if value is None else html.escape(str(value))


def _cell(value: Any) -> str:
    return f'<td style="text-align:left">{_as_html(value)}</td>'
