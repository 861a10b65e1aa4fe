"""Turns a user's wishes, or the columns of a batch, into one evolution of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypedDict

from pyspark.sql import types as T
from typing_extensions import Unpack

from spark_ice.engine.catalyst.analysis import parse_schema
from spark_ice.engine.jvm.evolve import Evolution, Path
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.iceberg.terms import column_path
from spark_ice.names import display, find_column
from spark_ice.operations.definition import optional

Names = str | Sequence[str]


class Changes(TypedDict, total=False):
    """What `Table.evolve` can change."""

    add: Mapping[str, str | T.DataType] | None
    drop: Names
    rename: Mapping[str, str] | None
    widen: Mapping[str, str | T.DataType] | None
    make_optional: Names
    comment: Mapping[str, str | None] | None
    move: Mapping[str, str | None] | None
    add_partition: Names
    drop_partition: Names
    sort_by: Names | None
    identifier_fields: Names | None


def requested(engine: Engine, columns: Sequence[str], **changes: Unpack[Changes]) -> Evolution:
    """See `Table.evolve`."""
    sort_by, identifier_fields = changes.get("sort_by"), changes.get("identifier_fields")

    def path(text: str) -> Path:
        return (
            (text,)
            if "." not in text and "`" not in text and not find_column(text, columns)
            else column_path(text, columns)
        )

    return Evolution(
        add={path(name): _column(engine, name, kind) for name, kind in (changes.get("add") or {}).items()},
        drop=[path(name) for name in _many(changes.get("drop", ()))],
        rename={path(old): new for old, new in (changes.get("rename") or {}).items()},
        widen={path(name): _column(engine, name, kind).dataType for name, kind in (changes.get("widen") or {}).items()},
        make_optional=[path(name) for name in _many(changes.get("make_optional", ()))],
        comment={path(name): text for name, text in (changes.get("comment") or {}).items()},
        move={
            path(name): None if after is None else path(after) for name, after in (changes.get("move") or {}).items()
        },
        add_partition=_many(changes.get("add_partition", ())),
        drop_partition=_many(changes.get("drop_partition", ())),
        sort_by=None if sort_by is None else _many(sort_by),
        identifier_fields=None if identifier_fields is None else _many(identifier_fields),
    )


def to_hold(table: T.StructType, batch: T.StructType) -> Evolution:
    """The columns to add and widen, at any depth, so that the table can hold the batch."""
    add: dict[Path, T.StructField] = {}
    widen: dict[Path, T.DataType] = {}

    def visit(ours: T.DataType, theirs: T.DataType, path: Path) -> None:
        if isinstance(ours, T.StructType) and isinstance(theirs, T.StructType):
            for field in theirs:
                if (name := find_column(field.name, ours.fieldNames())) is not None:
                    visit(ours[name].dataType, field.dataType, (*path, name))
                else:
                    add[(*path, field.name)] = T.StructField(field.name, optional(field.dataType), True, field.metadata)
        elif isinstance(ours, T.ArrayType) and isinstance(theirs, T.ArrayType):
            visit(ours.elementType, theirs.elementType, (*path, "element"))
        elif isinstance(ours, T.MapType) and isinstance(theirs, T.MapType):
            visit(ours.valueType, theirs.valueType, (*path, "value"))
        elif _is_wider(theirs, ours):
            widen[path] = theirs

    visit(table, batch, ())
    return Evolution(add=add, widen=widen)


def describe(change: Evolution) -> list[str]:
    """The change in words, one item for each part; empty if it changes nothing."""
    words = [f"add {display(*path)} {column.dataType.simpleString()}" for path, column in change.add.items()]
    words += [f"widen {display(*path)} to {kind.simpleString()}" for path, kind in change.widen.items()]
    words += [f"rename {display(*path)} to {name}" for path, name in change.rename.items()]
    for verb in ("drop", "make_optional", "comment", "move"):
        words += [f"{verb.replace('_', ' ')} {display(*path)}" for path in getattr(change, verb)]
    words += [f"add partition field {text}" for text in change.add_partition]
    words += [f"drop partition field {text}" for text in change.drop_partition]
    for label, names in (("sort by", change.sort_by), ("identify by", change.identifier_fields)):
        words += [] if names is None else [f"{label} {', '.join(names) or 'nothing'}"]
    return words


def _is_wider(new: T.DataType, old: T.DataType) -> bool:
    if isinstance(new, T.DecimalType) and isinstance(old, T.DecimalType):
        return new.scale == old.scale and new.precision > old.precision
    return (old.typeName(), new.typeName()) in (("integer", "long"), ("float", "double"))


def _column(engine: Engine, name: str, kind: str | T.DataType) -> T.StructField:
    if isinstance(kind, T.DataType):
        return T.StructField("column", kind)
    parsed = parse_schema(engine, f"`column` {kind}")
    if len(parsed) != 1 or not parsed[0].nullable:
        raise UsageError(f"{kind!r} is not a type for {name!r}. A new column is optional, since old rows lack it.")
    return parsed[0]


def _many(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
