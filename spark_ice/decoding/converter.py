"""Builds, for each column, the SQL of its converted value and the SQL that finds a value which would change."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pyspark.sql import types as T

from spark_ice.decoding import conversions, json_text
from spark_ice.decoding.causes import cause, type_flag
from spark_ice.decoding.columns import FileRows, Sighting, SourceColumn
from spark_ice.decoding.matching import Path, dotted, find, pair
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.scalars import ColumnOptions, canonical, spelled_as_time
from spark_ice.decoding.sql import among, first, let, lost, named_struct, variable
from spark_ice.engine.rowsql import type_sql
from spark_ice.errors import DataError
from spark_ice.names import literal

_UNFIT = "the column's type can't hold this value as it is written."


class Converted(NamedTuple):
    """Each of the `faults` is NULL for a good value, else an array of the number of its reason and the value.

    `usual` is cheap SQL that gives the value, without a fault, for the usual spellings. For others it is NULL.
    """

    value: str
    faults: list[str]
    usual: str | None = None

    def or_else(self, failure: str) -> str:
        """The value, or `failure` in place of one that has a fault."""
        checked = f"IF({first(self.faults)} IS NULL, {self.value}, {failure})" if self.faults else self.value
        return f"coalesce({self.usual}, {checked})" if self.usual else checked


class Converter:
    """Converts one batch. `required` are the columns that each file must have."""

    def __init__(self, batch: FileRows, options: ReadOptions, required: Collection[str], notes: list[str]) -> None:
        self._batch, self._options, self._required, self._notes = batch, options, required, notes
        self._reasons: list[tuple[Path, str | Callable[[str], str]]] = []

    def columns(self, schema: T.StructType) -> list[Converted]:
        return self._fields(self._batch.columns, self._batch.access.__getitem__, schema, ())

    def explain(self, reason: str, at: Sighting) -> DataError:
        path, why = self._reasons[int(reason)]
        return at.error((why if isinstance(why, str) else why(at.value)).replace("{value}", at.shown, 1), dotted(path))

    def reason(self, number: str) -> str:
        """SQL for the words of a fault's reason. They hold no value, since they are stored beside many."""
        texts = [
            f"Column {dotted(path)!r}: " + (why.replace("{value}", "this value", 1) if isinstance(why, str) else _UNFIT)
            for path, why in self._reasons
        ]
        return f"get({literal(texts)}, int({number}))"

    def _fault(self, test: str, shown: str, path: Path, why: str | Callable[[str], str]) -> str:
        self._reasons.append((path, why))
        return f"IF({test}, array('{len(self._reasons) - 1}', left({shown}, 200)), NULL)"

    def _fields(
        self, sources: Mapping[str, SourceColumn], access: Callable[[str], str], target: T.StructType, path: Path
    ) -> list[Converted]:
        pairs, extra = pair(self._batch.name, sources, target.names, path, self._options.rename)
        self._check_names([(dotted((*path, name)), sources[name]) for name in extra], target, pairs, path)
        found = []
        for column in target:
            where = (*path, column.name)
            one = Converted(f"CAST(NULL AS {type_sql(column.dataType)})", [])
            if (name := pairs.get(column.name)) is not None:
                one = self._convert(access(name), sources[name], column.dataType, where)
            found.append(one if column.nullable else self._not_null(one, where))
        return found

    def _not_null(self, one: Converted, path: Path) -> Converted:
        why = "the value is missing, and the column is NOT NULL."
        return Converted(one.value, [*one.faults, self._fault(f"{one.value} IS NULL", "''", path, why)], one.usual)

    def _check_names(
        self, extra: list[tuple[str, SourceColumn]], target: T.StructType, pairs: Mapping[str, str], path: Path
    ) -> None:
        file, names = self._batch.name, ", ".join(repr(name) for name, _ in extra)
        if extra and (self._options.extra_columns != "ignore" or not (pairs or path)):
            tallies = extra[0][1].tallies
            seen = min((tally.first for tally in tallies), default=None)
            raise DataError(
                f"{seen.place if seen else file}: the table has no column {names}; it has "
                f"{', '.join(dotted((*path, name)) for name in target.names)}. Pass --rename OLD=NEW, "
                "--extra-columns add or --extra-columns ignore; or --header-line, if these are not the file's names.",
                path=seen.file if seen else None,
                line=seen.line if seen else None,
                column=extra[0][0],
            )
        if extra:
            self._notes.append(f"{file}: left out {names}, which the table does not have.")
        missing = [name for name in target.names if name not in pairs and not path]
        needed = [name for name in missing if name in self._required]
        if needed and not self._batch.sparse and self._options.missing_columns == "error":
            raise DataError(
                f"{file} lacks the table's column {', '.join(map(repr, needed))}. "
                "Pass --missing-columns null to load nulls there.",
                column=needed[0],
            )
        if missing:
            self._notes.append(f"{file}: has no {', '.join(map(repr, missing))}; its rows are null there.")

    def _convert(self, source: str, held: SourceColumn, target: T.DataType, path: Path) -> Converted:
        if isinstance(held.type, T.NullType):
            return Converted(f"CAST(NULL AS {type_sql(target)})", [])
        if not isinstance(target, T.StructType | T.ArrayType | T.MapType):
            return self._scalar(source, held, target, path)
        if held.form == "text" or (held.form != "json" and type(held.type) is not type(target)):
            return self._impossible(source, held, target, path)
        faults = []
        if held.form == "json":
            opener, sort = ("[", "array") if isinstance(target, T.ArrayType) else ("{", "object")
            why = f"{{value}} is not a JSON {sort}, and the column is {target.simpleString()}."
            faults.append(self._fault(f"left({source}, 1) != '{opener}'", json_text.content(source), path, why))
            source = json_text.as_array(source) if sort == "array" else json_text.as_object(source)
        whole = variable()
        inner = self._nested(whole, held, target, path)
        if held.form == "json" and not isinstance(target, T.ArrayType):
            why = "the key {value} appears twice in one object, so one value would be lost. Fix the export."
            inner.faults.insert(0, self._fault(json_text.has_twice(whole), json_text.key_twice(whole), path, why))

        def bound(body: str) -> str:
            return f"transform(array({source}), {whole} -> IF({whole} IS NULL, NULL, {body}))[0]"

        return Converted(bound(inner.value), [*faults, bound(first(inner.faults))] if inner.faults else faults)

    def _nested(self, whole: str, held: SourceColumn, target: T.DataType, path: Path) -> Converted:
        if isinstance(target, T.StructType):

            def access(name: str) -> str:
                return json_text.member(whole, name) if held.form == "json" else f"{whole}[{literal(name)}]"

            fields = self._fields(held.fields, access, target, path)
            members = zip(target.names, (one.value for one in fields), strict=True)
            return Converted(named_struct(members), [fault for one in fields for fault in one.faults])
        element = held.element or SourceColumn("json")
        if isinstance(target, T.ArrayType):
            return self._each(whole, element, target.elementType, target.containsNull, path)
        assert isinstance(target, T.MapType)
        names = f"map_keys({whole})" if held.key else f"transform(map_keys({whole}), _k -> substring(_k, 2))"
        keys = self._each(names, held.key or SourceColumn("text"), target.keyType, False, path)
        values = self._each(f"map_values({whole})", element, target.valueType, target.valueContainsNull, path)
        merged = self._fault(f"size(array_distinct({keys.value})) < size({whole})", "''", path, "two keys are equal.")
        return Converted(f"map_from_arrays({keys.value}, {values.value})", [*keys.faults, merged, *values.faults])

    def _each(self, array: str, held: SourceColumn, target: T.DataType, nullable: bool, path: Path) -> Converted:
        item = variable()
        one = self._convert(item, held, target, path)
        one = one if nullable else self._not_null(one, path)
        faults = f"get(filter(transform({array}, {item} -> {first(one.faults)}), _f -> _f IS NOT NULL), 0)"
        return Converted(f"transform({array}, {item} -> {one.value})", [faults] if one.faults else [])

    def _scalar(self, source: str, held: SourceColumn, target: T.DataType, path: Path) -> Converted:
        options, column = self._options, dotted(path)
        above = [dotted(path[: at + 1]) for at in range(len(path))]
        named, rounds = (any(find(name, given) for name in above) for given in (options.types, options.round))
        rules = ColumnOptions(options, named, rounds, self._batch.doubtful_point)
        faults = []
        if held.form == "json":
            if options.null_markers:
                source = f"IF({among(source, json_text.tagged(options.null_markers))}, NULL, {source})"
            if not named:
                sort, tags = conversions.json_sort(target)
                why = f"{{value}} is not a JSON {sort}. Pass {type_flag(column, target.simpleString())} to convert it."
                faults.append(
                    self._fault(f"NOT {among(f'left({source}, 1)', tags)}", json_text.content(source), path, why)
                )
        conversion = conversions.choose(source, held, target, rules)
        if conversion is None:
            convertible = conversions.choose(source, held, target, dataclasses.replace(rules, named=True)) is not None
            return self._impossible(source, held, target, path, convertible)
        if conversion.convert is None:
            return Converted(conversion.source, faults)
        convert = conversion.convert
        used = options if held.form == "text" else conversions.unlocalized(options)

        def check(value: str) -> str:
            return self._fault(
                lost(value, convert(value)),
                conversion.show(value),
                path,
                lambda text: "{value} " + cause(text, column, target, used),
            )

        value, fault = let(conversion.source, convert), let(conversion.source, check)
        if held.form == "text" and (plain := canonical(source, target, rules)):
            cast, is_marker = f"try_cast({source} AS {target.simpleString()})", among(source, options.null_markers)
            usual = f"IF({spelled_as_time(source, target, 'exact') or plain} AND NOT {is_marker}, {cast}, NULL)"
            plain = f"{source} IS NULL OR ({plain} AND NOT {is_marker})"
            return Converted(f"IF({plain}, {cast}, {value})", [f"IF({plain}, NULL, {fault})"], usual)
        return Converted(value, [*faults, fault])

    def _impossible(
        self, source: str, held: SourceColumn, target: T.DataType, path: Path, convertible: bool = False
    ) -> Converted:
        kind = held.type.simpleString() if held.type else "text"
        if held.form == "unit":
            kind = f"a time of day or a duration, counted in {kind}"
        cure = "Load it into a column of another type."
        if convertible:
            base64 = " from base64" if isinstance(target, T.BinaryType) else ""
            cure = f"Pass {type_flag(dotted(path), target.simpleString())} to convert it{base64}."
        why = f"the file has {kind}, such as {{value}}, and the column is {target.simpleString()}. {cure}"
        shown = f"hex({source})" if isinstance(held.type, T.BinaryType) else f"CAST({source} AS string)"
        return Converted(f"CAST(NULL AS {type_sql(target)})", [self._fault(f"{source} IS NOT NULL", shown, path, why)])
