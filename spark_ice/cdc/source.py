"""Reads a user's rows as events in a target's layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.cdc.layout import DELETE, NONE_UNSET, TRUNCATE, UPSERT, Column, Layout, listed
from spark_ice.cdc.rules import Expression, Rules
from spark_ice.engine.catalyst.analysis import checked
from spark_ice.engine.catalyst.columns import as_sql
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.rowsql import row_text, type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.errors import DataError, UsageError
from spark_ice.names import find_column, literal, pick_columns, quote

_OWNER = "The source of changes"


@dataclass(frozen=True)
class Source:
    """`rows` has the columns that go to the table, and `_ice_kind`, `_ice_seq`, `_ice_unchanged` and `_ice_move`."""

    rows: DataFrame
    schema: T.StructType
    keys: Sequence[str]
    null_is_unchanged: Sequence[str]
    names_unchanged: bool
    sequence_columns: Sequence[str | None]

    @property
    def sequence_type(self) -> T.DataType:
        return self.rows.schema["_ice_seq"].dataType

    @classmethod
    def of(cls, engine: Engine, rows: DataFrame, rules: Rules) -> Source:
        rows = engine.adopt(rows)
        keys, kept = _columns(rows.columns, rules)

        def sql(value: Expression | None, default: str) -> str:
            return default if value is None else checked(engine, as_sql(engine, rows, value))

        texts = [as_sql(engine, rows, item) for item in rules.sequence]
        named = [find_column(text, rows.columns) for text in texts]
        parts = [quote(name) if name else sql(text, "") for name, text in zip(named, texts, strict=True)]
        members = (f"{literal(name or f'_{at + 1}')}, {parts[at]}" for at, name in enumerate(named))
        truncates, deletes = sql(rules.apply_as_truncates, "false"), sql(rules.apply_as_deletes, "false")
        added = {
            "_ice_kind": f"CASE WHEN {truncates} THEN {TRUNCATE} WHEN {deletes} THEN {DELETE} ELSE {UPSERT} END",
            "_ice_seq": parts[0] if len(parts) == 1 else f"named_struct({listed(members)})",
            "_ice_unchanged": _names(sql(rules.unchanged_columns, "NULL"), rows.columns),
            "_ice_move": f"CAST({sql(rules.key_change, 'NULL')} AS STRING)",
        }
        selected = listed([*map(quote, kept), *(f"{value} AS {name}" for name, value in added.items())])
        ignored = rules.ignore_null_updates
        return cls(
            engine.sql(f"SELECT {selected} FROM {view('rows')}", {"rows": rows}),
            T.StructType([rows.schema[name] for name in kept]),
            keys,
            kept if ignored is True else pick_columns(ignored or (), kept, _OWNER),
            rules.unchanged_columns is not None,
            named,
        )

    def events(self, engine: Engine, layout: Layout) -> DataFrame:
        """The rows in the layout's names and types. A value that would not survive the conversion fails the query."""
        columns, unset = [], []
        for column in layout.columns:
            name, skipped = find_column(column.name, self.schema.fieldNames()), None
            if column in layout.keys:
                wanted = f"_ice_kind <> {TRUNCATE}"
            elif skipped := self._skipped(name):
                wanted = f"_ice_kind = {UPSERT} AND NOT ({skipped})"
                unset.append(f"IF({skipped}, {column.id}, NULL)")
            else:
                wanted = f"_ice_kind = {UPSERT}"
            value = column.null if name is None else self._value(name, column, layout)
            columns.append(f"IF({wanted}, {value}, {column.null}) AS {column}")
        ids = f"IF(_ice_kind = {UPSERT}, array_compact(array({listed(unset)})), array())" if unset else NONE_UNSET
        rest = f"_ice_kind AS kind, {self._sequence(layout)} AS seq, {ids} AS unset, _ice_move AS move"
        return engine.sql(f"SELECT {listed(columns)}, {rest} FROM {view('rows')}", {"rows": self.rows})

    def _skipped(self, name: str | None) -> str | None:
        if name is None:
            return "true"
        tests = [f"{quote(name)} IS NULL"] if name in self.null_is_unchanged else []
        tests += [f"array_contains(_ice_unchanged, {literal(name.lower())})"] if self.names_unchanged else []
        return " OR ".join(tests) or None

    def _value(self, name: str, column: Column, layout: Layout) -> str:
        return converted(quote(name), self.schema[name].dataType, column.type, f"{name!r} of {layout.table}")

    def _sequence(self, layout: Layout) -> str:
        missing = raise_sql(
            DataError,
            "'The event for '",
            row_text(self.keys),
            literal(
                f" has a null in its sequence, so it has no place among the others. Nothing of the batch was applied"
                f" to {layout.table}. Filter such events out, or give them a sequence with coalesce()."
            ),
        )
        nulls = " OR ".join(f"{part} IS NULL" for part in _parts("_ice_seq", self.sequence_type))
        return f"IF({nulls}, {missing}, CAST(_ice_seq AS {type_sql(layout.sequence_type)}))"


def converted(value: str, old: T.DataType, new: T.DataType, what: str) -> str:
    """The value in another type, with structs matched by name. What would not convert back unchanged is an error."""
    target = type_sql(new)
    if type_sql(old) == target:
        return value
    if isinstance(old, T.NullType):
        return f"CAST(NULL AS {target})"
    if isinstance(old, T.StructType) and isinstance(new, T.StructType):
        members = []
        for field in new:
            name = find_column(field.name, old.fieldNames())
            member = (f"{value}.{quote(name)}", old[name].dataType) if name else ("NULL", T.NullType())
            members.append(f"{literal(field.name)}, {converted(*member, field.dataType, what)}")
        return f"IF({value} IS NULL, NULL, named_struct({listed(members)}))"
    if isinstance(old, T.ArrayType) and isinstance(new, T.ArrayType):
        return f"transform({value}, e -> {converted('e', old.elementType, new.elementType, what)})"
    if isinstance(old, T.MapType) and isinstance(new, T.MapType):
        keyed = f"transform_keys({value}, (k, v) -> {converted('k', old.keyType, new.keyType, what)})"
        return f"transform_values({keyed}, (k, v) -> {converted('v', old.valueType, new.valueType, what)})"
    if not _is_convertible(old, new):
        raise UsageError(
            f"The column {what} is {target}, and the source has {type_sql(old)}. Nothing was applied. Cast it first."
        )
    reason = literal(f" does not fit the column {what}, which is {target}. Nothing of the batch was applied.")
    exact = f"try_cast(try_cast({value} AS {target}) AS {type_sql(old)}) <=> {value}"
    return f"IF({exact}, try_cast({value} AS {target}), {raise_sql(DataError, literal('The value '), value, reason)})"


def _is_convertible(old: T.DataType, new: T.DataType) -> bool:
    """Not a number as a date, nor a wall-clock time as an instant: those would convert, and mean something else."""
    if isinstance(old, T.NumericType) and isinstance(new, T.NumericType):
        return True
    return isinstance(new, T.StringType) and isinstance(old, T.NumericType | T.StringType | T.BooleanType | T.DateType)


def _columns(available: Sequence[str], rules: Rules) -> tuple[list[str], list[str]]:
    lowered = [name.lower() for name in available]
    if repeated := [name for name in available if lowered.count(name.lower()) > 1]:
        raise UsageError(f"{_OWNER} has several columns named {repeated[0]!r}. Rename or drop all but one.")
    keys = pick_columns(rules.keys, available, _OWNER)
    chosen = available if rules.column_list is None else [*keys, *pick_columns(rules.column_list, available, _OWNER)]
    left_out = pick_columns(rules.except_column_list or (), available, _OWNER)
    kept = [name for name in available if name in chosen and name not in left_out and not name.startswith("_ice_")]
    if lost := [key for key in keys if key not in kept]:
        raise UsageError(f"The key {lost[0]!r} must go to the table: it can't be left out, nor begin with _ice_.")
    return keys, kept


def _names(array: str, available: Sequence[str]) -> str:
    if array == "NULL":
        return "CAST(array() AS array<string>)"
    stray = raise_sql(DataError, "'unchanged_columns names '", "name", "', which is not a column of the source.'")
    known = listed(literal(name.lower()) for name in available)
    lowered = f"IF(lower(name) IN ({known}), lower(name), {stray})"
    return f"coalesce(transform(array_compact({array}), name -> {lowered}), array())"


def _parts(value: str, kind: T.DataType) -> list[str]:
    if isinstance(kind, T.StructType):
        return [part for field in kind for part in _parts(f"{value}.{quote(field.name)}", field.dataType)]
    return [value]
