"""A statement's rows, page by page, in the form that the protocol sends them."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from TCLIService import ttypes
from thrift.TSerialization import deserialize, serialize

from spark_ice.engine.thrift_rows import Page, Pages
from spark_ice.serving.rights import Refused

_PAGE, _MOST_IN_PAGE, _FIRST_PAGES = 1000, 10_000, 10
_COLUMNS = {
    "string": (ttypes.TTypeId.STRING_TYPE, "stringVal", ttypes.TStringColumn, ""),
    "int": (ttypes.TTypeId.INT_TYPE, "i32Val", ttypes.TI32Column, 0),
    "short": (ttypes.TTypeId.SMALLINT_TYPE, "i16Val", ttypes.TI16Column, 0),
    "boolean": (ttypes.TTypeId.BOOLEAN_TYPE, "boolVal", ttypes.TBoolColumn, False),
}


@dataclass(frozen=True)
class Encoded:
    """A struct of the protocol that is in its binary form already."""

    data: bytes

    def write(self, protocol: Any) -> None:
        protocol.trans.write(self.data)


@dataclass(frozen=True)
class Whole:
    """All of a small result. Its last page is empty."""

    schema: bytes
    pages: tuple[Page, ...]

    @property
    def size(self) -> int:
        return len(self.schema) + sum(len(page.encoded) for page in self.pages)


class Cursor:
    """It has the first pages at once, so that most failures are those of the statement and not of a fetch."""

    def __init__(self, source: Whole | Pages, most: int) -> None:
        self._most, self._sent, self.schema = most, 0, source.schema
        self.whole = source if isinstance(source, Whole) else None
        self._rest = None if isinstance(source, Whole) else source
        self._ready = deque(self.whole.pages if self.whole else ())
        while self._rest and len(self._ready) < _FIRST_PAGES:
            self._pull(_PAGE)
        if self._rest is None:
            self.whole = Whole(self.schema, tuple(self._ready))
        self._require_within(sum(page.rows for page in self._ready))

    @property
    def needs_spark(self) -> bool:
        return not self._ready

    @property
    def is_read(self) -> bool:
        return bool(self._ready) and not self._ready[0].rows

    def rewind(self) -> None:
        if self._sent and self.whole is None:
            raise Refused("A large result can only be read forward. Run the query again.")
        self._ready, self._sent = deque(self.whole.pages) if self.whole else self._ready, 0

    def fetch(self, rows: int) -> Encoded:
        rows = max(1, min(rows, _MOST_IN_PAGE))
        if not self._ready:
            self._pull(rows)
        page = self._ready.popleft() if self._ready[0].rows else self._ready[0]
        if page.rows > rows:
            page, rest = _split(page, rows)
            self._ready.appendleft(rest)
        self._sent += page.rows
        self._require_within(self._sent)
        return Encoded(page.encoded)

    def _pull(self, rows: int) -> None:
        assert self._rest is not None
        self._ready.append(page := self._rest.next(rows))
        if page.rows < rows:
            self._ready += [self._rest.next(1)] if page.rows else []
            self._rest = None

    def _require_within(self, rows: int) -> None:
        if rows > self._most:
            raise Refused(
                f"The result has more than the server's limit of {self._most:,} rows. Add a LIMIT or a filter."
            )


def table(columns: Mapping[str, str], rows: Sequence[Sequence[object]]) -> Whole:
    """A result of the server's own. `columns` gives each one's type."""
    described = [
        ttypes.TColumnDesc(
            name, ttypes.TTypeDesc([ttypes.TTypeEntry(ttypes.TPrimitiveTypeEntry(_COLUMNS[kind][0]))]), at
        )
        for at, (name, kind) in enumerate(columns.items())
    ]

    def page(part: Sequence[Sequence[object]], offset: int) -> Page:
        filled = [_column(kind, [row[at] for row in part]) for at, kind in enumerate(columns.values())]
        return Page(len(part), serialize(ttypes.TRowSet(offset, [], filled)))

    starts = [*range(0, len(rows), _PAGE), len(rows)]
    return Whole(serialize(ttypes.TTableSchema(described)), tuple(page(rows[at : at + _PAGE], at) for at in starts))


def nothing() -> Whole:
    return table({"Result": "string"}, [])


def _column(kind: str, values: Sequence[object]) -> Any:
    _, field, holder, blank = _COLUMNS[kind]
    nulls = sum(1 << at for at, value in enumerate(values) if value is None)
    filled = [blank if value is None else value for value in values]
    return ttypes.TColumn(**{field: holder(filled, _bits(nulls))})


def _split(page: Page, rows: int) -> tuple[Page, Page]:
    first, rest = (deserialize(ttypes.TRowSet(), page.encoded) for _ in range(2))
    rest.startRowOffset += rows
    for columns in zip(first.columns, rest.columns, strict=True):
        head, tail = (next(filter(None, vars(column).values())) for column in columns)
        nulls = int.from_bytes(head.nulls, "little")
        head.values, head.nulls = head.values[:rows], _bits(nulls & ((1 << rows) - 1))
        tail.values, tail.nulls = tail.values[rows:], _bits(nulls >> rows)
    return Page(rows, serialize(first)), Page(page.rows - rows, serialize(rest))


def _bits(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8, "little")
