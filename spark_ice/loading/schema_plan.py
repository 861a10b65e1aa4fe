"""Decides the schema that the rows are loaded into: a new table's, or the table's own plus added columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import types as T

from spark_ice.decoding.columns import SourceColumn
from spark_ice.decoding.matching import Path, dotted, find, renamed
from spark_ice.decoding.options import ReadOptions
from spark_ice.errors import DataError, UsageError
from spark_ice.loading import infer


@dataclass
class SchemaPlan:
    """`types` are the parsed types of the options. `plan` fills `added` with the columns that the table lacks."""

    options: ReadOptions
    table: T.StructType | None
    types: Mapping[str, T.DataType]
    notes: list[str]
    added: dict[Path, T.DataType] = field(default_factory=dict)

    @property
    def grows(self) -> bool:
        return self.table is None or self.options.extra_columns == "add"

    def resolve(self, parent: Path, settled: T.DataType | None, name: str | None) -> tuple[Path, T.DataType | None]:
        """The path of a file's field, and its type if the table or the options settle it."""
        if name is None:
            inner = settled.valueType if isinstance(settled, T.MapType) else getattr(settled, "elementType", None)
            return parent, inner
        name = renamed(name, parent, self.options.rename)
        if isinstance(settled, T.StructType) and (column := find(name, settled.names)):
            return (*parent, column), settled[column].dataType
        return (*parent, name), self._declared((*parent, name))

    def plan(self, files: Sequence[Mapping[str, SourceColumn]]) -> T.StructType:
        schema = self._struct((), self.table or T.StructType(), files, ())
        paths = dict(_paths(schema, ()))
        for option, names in (("type", self.types), ("round", self.options.round)):
            if unknown := [name for name in names if find(name, paths) is None]:
                raise UsageError(f"--{option} names {unknown[0]!r}, but the columns are {', '.join(paths)}.")
        for old, new in self.options.rename.items():
            if not find(new, paths) and not any(path.endswith(f".{new}") for path in paths):
                raise UsageError(f"--rename {old}={new} gives no column of the table; they are {', '.join(paths)}.")
        for name, kind in self.types.items():
            if (actual := paths[find(name, paths) or name]).simpleString() != kind.simpleString():
                raise UsageError(
                    f"--type makes {name!r} {kind.simpleString()}, but the table has it as {actual.simpleString()}. "
                    "A load does not change a column's type."
                )
        return schema

    def _declared(self, path: Path) -> T.DataType | None:
        name = find(dotted(path), self.types)
        return self.types[name] if name else None

    def _struct(
        self, path: Path, known: T.StructType, files: Sequence[Mapping[str, SourceColumn]], place: Path | None
    ) -> T.StructType:
        """`place` is the struct's path as Iceberg spells it, or None if the struct itself is new."""
        sources: dict[str, list[SourceColumn]] = {name: [] for name in known.names}
        for columns in files:
            own = {renamed(name, path, self.options.rename): name for name in columns}
            for name, held in columns.items():
                wanted = renamed(name, path, self.options.rename)
                same = next((column for column in sources if column.lower() == wanted.lower()), None)
                # A looser match counts only if no other field of this file has the better claim.
                column = same or find(wanted, [column for column in sources if column not in own]) or wanted
                sources.setdefault(column, []).append(held)
        fields, faults = [], []
        for name, found in sources.items():
            try:
                if name in known.names:
                    old = known[name]
                    kind = self._grown((*path, name), old.dataType, found, (*(place or ()), name))
                    fields.append(T.StructField(name, kind, old.nullable))
                elif self.grows:
                    fields.append(T.StructField(name, self._new((*path, name), found)))
                    if place is not None:
                        self.added[(*place, name)] = fields[-1].dataType
            except DataError as error:
                faults.append(error)
        if faults:
            first = faults[0]
            raise DataError("\n".join(map(str, faults[:10])), path=first.path, line=first.line, column=first.column)
        return T.StructType(fields)

    def _grown(self, path: Path, known: T.DataType, sources: Sequence[SourceColumn], place: Path) -> T.DataType:
        inner = [held.element for held in sources if held.element]
        if isinstance(known, T.StructType):
            return self._struct(path, known, [held.fields for held in sources], place)
        if isinstance(known, T.ArrayType):
            return T.ArrayType(self._grown(path, known.elementType, inner, (*place, "element")), known.containsNull)
        if isinstance(known, T.MapType):
            values = self._grown(path, known.valueType, inner, (*place, "value"))
            return T.MapType(known.keyType, values, known.valueContainsNull)
        return known

    def _new(self, path: Path, sources: Sequence[SourceColumn], *, inner: bool = False) -> T.DataType:
        if not inner and (declared := self._declared(path)):
            return declared
        column = dotted(path)
        if not path[-1]:
            raise DataError(f"A column has an empty name. Give it one with --rename {column}=NAME.", column=column)
        found: list[T.DataType | None] = [s.type for s in sources if s.type and not isinstance(s.type, T.NullType)]
        for form, choose in (("json", infer.json_type), ("text", infer.text_type)):
            if tallies := [t for held in sources if held.form == form for t in held.tallies if t.kind != "null"]:
                found.append(choose(column, tallies, self.options))
        texts = [tally for held in sources if held.form == "text" for tally in held.tallies]
        if found == [T.StringType()] and (note := infer.text_note(column, texts)):
            self.notes.append(note)
        if not found:
            self.notes.append(f"The column {column!r} has no values to take a type from, so it is a string.")
            return T.StringType()
        if found[0] is not None and not isinstance(found[0], T.StructType | T.ArrayType | T.MapType):
            kind = infer.stored_type(found[0])
            for other in filter(None, found[1:]):
                kind = infer.wider(kind, infer.stored_type(other))
            return T.TimestampType() if self.options.time_zone and isinstance(kind, T.TimestampNTZType) else kind
        if any(held.fields for held in sources):
            return self._struct(path, T.StructType(), [held.fields for held in sources], None)
        values = self._new(path, [held.element for held in sources if held.element], inner=True)
        if isinstance(found[0], T.ArrayType) or any(t.kind == "array" for held in sources for t in held.tallies):
            return T.ArrayType(values)
        return T.MapType(self._new(path, [held.key for held in sources if held.key], inner=True), values)


def _paths(kind: T.DataType, parent: Path) -> list[tuple[str, T.DataType]]:
    if isinstance(kind, T.ArrayType | T.MapType):
        return _paths(kind.elementType if isinstance(kind, T.ArrayType) else kind.valueType, parent)
    found = []
    for one in kind if isinstance(kind, T.StructType) else ():
        found += [(dotted((*parent, one.name)), one.dataType), *_paths(one.dataType, (*parent, one.name))]
    return found
