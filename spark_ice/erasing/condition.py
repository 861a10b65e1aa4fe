"""An erasure's condition: as a test of any table's rows, and as the values to search files and records for."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.decoding.sql import any_true
from spark_ice.engine.catalyst.analysis import checked, facts
from spark_ice.engine.catalyst.equalities import Equality, equalities
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.rowsql import type_sql
from spark_ice.engine.session import Engine, Views, view
from spark_ice.erasing.marker import Marker
from spark_ice.errors import UsageError
from spark_ice.iceberg.fields import Field
from spark_ice.names import find_column, literal, quote
from spark_ice.verify.search import Sought, Texts
from spark_ice.verify.search.sought import any_of, as_word, is_distinctive, spelled

MATCH = "_ice_match"
_MOST_VALUES = 10_000
# For each of Iceberg's types: SQL that gives a value as text, and what makes the verifier's form of that.
_FORMS: dict[str, tuple[str, Any]] = {
    "string": ("hex({})", bytes.fromhex),
    "binary": ("hex({})", bytes.fromhex),
    "fixed": ("hex({})", bytes.fromhex),
    "uuid": ("{}", lambda text: uuid.UUID(text).bytes),
    "int": ("{}", int),
    "long": ("{}", int),
    "boolean": ("CAST({} AS INT)", int),
    "date": ("unix_date({})", int),
    "timestamptz": ("unix_micros({})", int),
    "decimal": ("format_number({}, '{scale}')", lambda text: int(text.replace(".", ""))),
}

Named = tuple[tuple[str, str | int], ...]
"""Columns with the text or the number that each has in a row that is to go."""


class Condition:
    """The values are only ever held in memory. `values` are further texts that name the same person.

    A rerun can't learn values from rows that are gone, so it is told in which files the last run found some (`held`).
    """

    def __init__(self, engine: Engine, table: LoadedTable, where: str, values: Sequence[str]) -> None:
        empty = read_snapshot(engine, table, None)
        found = facts(engine, empty, [where])
        if found.schema[0].dataType != T.BooleanType():
            raise UsageError(
                f"The condition of an erasure is true or false, not {found.schema[0].dataType.typeName()}."
            )
        if not found.row_only:
            raise UsageError(
                f"The condition depends on {found.outside}, so a rerun could mean other rows. Nothing was changed."
                " Write the values themselves, as in: id IN (7, 12)."
            )
        self.fields: list[Field] = [one for one in table.state.fields if find_column(one["name"], list(found.columns))]
        if not self.fields or len(self.fields) < len({name.lower() for name in found.columns}):
            raise UsageError(f"The condition of an erasure reads one or more of the columns of {table.name}.")
        self.engine, self.text, self._sql = engine, where, checked(engine, where)
        self._types = {one["name"]: empty.schema[one["name"]].dataType for one in self.fields}
        self._rows: dict[tuple[str, ...], set[tuple[Any, ...]]] = defaultdict(set)
        self._named: set[Named] = {(("", text),) for text in values}
        given = equalities(engine, where)
        self._any_case = any(part.is_folded for parts in given for part in parts)
        for parts in given:
            self._take(parts)
        self.texts = self._texts()
        marker = Marker.own(table.state, where)
        self.held = frozenset(marker.held if marker else ())

    def names_folder(self, name: str) -> bool:
        """Whether it is the folder of a partition that has one of the values, however short."""
        values = (quote_plus(str(value), safe="*") for named in self._named for _, value in named)
        return "=" in name and name.partition("=")[2] in values

    def marked(
        self,
        rows: DataFrame,
        columns: Mapping[str, str],
        only: str = "true",
        also: str = "false",
        views: Views | None = None,
    ) -> DataFrame:
        """The rows with `MATCH`. The SQL is over the alias `r`: `columns` gives those of the condition, or lacks one.

        The condition counts `only` for some rows, and others may match `also`.
        """
        given = (
            f"{columns.get(name) or f'CAST(NULL AS {type_sql(kind)})'} AS {quote(name)}"
            for name, kind in self._types.items()
        )
        inner = f"struct(r.*) AS _ice_row, {', '.join(given)}, {only} AS _ice_only, {also} AS _ice_also"
        holds = f"IF(_ice_only, array_contains(array({self._sql}), true), false)"  # a form that Iceberg is not handed
        text = f"SELECT _ice_row.*, coalesce({holds} OR _ice_also, false) AS {MATCH}"
        return self.engine.sql(f"{text} FROM (SELECT {inner} FROM {view('rows')} r)", {**(views or {}), "rows": rows})

    def learn(self, matching: DataFrame) -> None:
        """Any row that has the same values in the condition's columns as one of these meets it too."""
        if any(_kind(one) not in _FORMS for one in self.fields):
            return
        names, forms = tuple(self._types), [_FORMS[_kind(one)] for one in self.fields]
        scales = ("0." + "0" * getattr(kind, "scale", 0) for kind in self._types.values())
        items = [
            form.format(quote(n), scale=s.rstrip(".")) for n, (form, _), s in zip(names, forms, scales, strict=True)
        ]
        listed = ", ".join(f"CAST({item} AS STRING)" for item in items)
        text = f"SELECT DISTINCT {listed} FROM {view('rows')} LIMIT {_MOST_VALUES}"
        for row in (row for row in self.engine.rows(text, {"rows": matching}) if None not in row):
            self._rows[names].add(tuple(read(value) for (_, read), value in zip(forms, row, strict=True)))
            if None not in (shown := list(map(_as_written, self.fields, row))):
                self._named.add(tuple(zip(names, shown, strict=True)))  # type: ignore[arg-type]
        self.texts = self._texts()

    def sought(self, ids: Mapping[str, int]) -> Sought:
        """For a table that has the condition's columns, or some of them, under these field ids."""
        known = {names: rows for names, rows in self._rows.items() if all(name in ids for name in names)}
        return Sought(
            {tuple(ids[name] for name in names): frozenset(rows) for names, rows in known.items()}, self.texts
        )

    def in_record(self, text: str) -> str | None:
        """SQL that holds if a record names the rows; None if the condition gives nothing to look for.

        `text` has the record's bytes, one in each character. A number or a short word counts only as a JSON member.
        """
        patterns = [
            [self._pattern(column, value, named) for column, value in named] for named in sorted(self._named, key=str)
        ]
        alone = any_of([parts[0] for parts in patterns if len(parts) == 1])
        groups = [*([pattern] for pattern in alone), *(parts for parts in patterns if len(parts) > 1)]
        tests = [" AND ".join(f"{text} RLIKE {literal(pattern)}" for pattern in parts) for parts in groups]
        return any_true(tests) if tests else None

    def may_be_in_record(self, text: str) -> str:
        """SQL that holds if a record lacks the names of the columns, and so can't be judged, but has their values."""
        unsure = [named for named in self._named if not _stands_anywhere(named) and named[0][0]]
        columns = any_of([spelled(name, any_case=True) for name in {column for one in unsure for column, _ in one}])
        values = any_of([as_word(spelled(str(named[0][1]))) for named in unsure])
        has = [" OR ".join(f"{text} RLIKE {literal(one)}" for one in part) or "false" for part in (values, columns)]
        return f"({has[0]}) AND NOT ({has[1]})"

    def _pattern(self, column: str, value: str | int, named: Named) -> str:
        written = spelled(str(value), any_case=self._any_case)
        if not column or _stands_anywhere(named) or (isinstance(value, str) and is_distinctive([value])):
            return f"(?:{as_word(written)}|^\\x00[\\s\\S]*{_avro_length(str(value))}{written})"
        quoted, end = r'\\*"', r'\\*"' if isinstance(value, str) else r"(?:$|[^0-9A-Za-z_.-])"
        return f"{quoted}{spelled(column, any_case=True)}{quoted}\\s*:\\s*(?:{quoted})?{written}{end}"

    def _take(self, parts: Sequence[Equality]) -> None:
        self._named.add(tuple((part.column[-1], part.value) for part in parts))
        fields = [next((f for f in self.fields if find_column(part.column[0], [f["name"]])), None) for part in parts]
        if any(part.is_folded or len(part.column) > 1 for part in parts):
            return
        values = [field and _as_stored(field, part.value) for field, part in zip(fields, parts, strict=True)]
        if None not in values:
            self._rows[tuple(field["name"] for field in fields if field)].add(tuple(values))

    def _texts(self) -> Texts:
        groups = {tuple(str(value) for _, value in named) for named in self._named if _stands_anywhere(named)}
        return Texts(sorted(groups), self._any_case)


def _stands_anywhere(named: Named) -> bool:
    """Whether its values name someone in any column or record. The user's own further texts do."""
    texts = [value for _, value in named if isinstance(value, str) and value]
    return len(texts) == len(named) and (is_distinctive(texts) or not named[0][0])


def _kind(field: Field) -> str:
    return field["type"].partition("(")[0].partition("[")[0] if isinstance(field["type"], str) else ""


def _as_written(field: Field, text: str) -> str | int | None:
    kind = _kind(field)
    with suppress(UnicodeDecodeError):
        return bytes.fromhex(text).decode() if kind == "string" else {"uuid": text}.get(kind) or _whole(kind, text)
    return None


def _whole(kind: str, text: str) -> int | None:
    return int(text) if kind in ("int", "long") and text.removeprefix("-").isdecimal() and len(text) < 20 else None


def _as_stored(field: Field, value: str | int) -> bytes | int | None:
    if isinstance(value, str) and _kind(field) == "string":
        return value.encode()
    if isinstance(value, str) and _kind(field) == "uuid":
        with suppress(ValueError):
            return uuid.UUID(value).bytes
    number = _whole(_kind(field), str(value))
    return number if number is not None and abs(number) < 2**63 else None


def _avro_length(text: str) -> str:
    """What comes before a string in Avro, which has no other gap between values."""
    number, coded = 2 * len(text.encode()), ""
    while number > 0x7F:
        number, coded = number >> 7, f"{coded}\\x{number & 0x7F | 0x80:02x}"
    return f"{coded}\\x{number:02x}"
