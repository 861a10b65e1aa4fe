"""The columns of a data file as it stores them, whatever its format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from spark_ice.metadata import limits
from spark_ice.metadata.avro_schema import AvroType
from spark_ice.metadata.faults import Damaged, Unreadable
from spark_ice.metadata.name_mapping import Mapped
from spark_ice.metadata.types import GEO, TIMESTAMPS, Type

_ID_KEYS = (b"PARQUET:field_id", b"iceberg.id")
_DECIMAL_KEY = b"avro.decimal"
_AVRO: dict[Any, Any] = {
    "null": pa.null(), "boolean": pa.bool_(), "int": pa.int32(), "long": pa.int64(), "float": pa.float32(),
    "double": pa.float64(), "bytes": pa.large_binary(), "string": pa.large_string(), "enum": pa.large_string(),
    ("int", "date"): pa.date32(), ("int", "time-millis"): pa.time32("ms"), ("long", "time-micros"): pa.time64("us"),
    **{
        ("long", f"{prefix}timestamp-{word}"): pa.timestamp(unit)
        for prefix in ("", "local-") for word, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
    },
}  # fmt: skip
_NAMES = {
    "null": "unknown", "bool": "boolean", "halffloat": "float", "date32": "date", "date64": "date",
    "time32": "time", "time64": "time", "int64": "long", "uint64": "long", "fixed_size_list": "list",
    **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16", "uint32"), "int"),
}  # fmt: skip
# What else readers take for a type: ORC has no time, UUID or fixed, and older writers don't mark strings.
_ALSO_STORED_AS = {
    "string": ("binary",), "binary": ("string", "fixed"), "fixed": ("binary",), "uuid": ("fixed", "binary", "string"),
    "time": ("long",), "variant": ("struct",), **dict.fromkeys(GEO, ("binary",)),
    **dict.fromkeys(TIMESTAMPS, ("timestamp",)),
}  # fmt: skip


class FileColumn(NamedTuple):
    id: int | None
    name: str
    type: Type
    arrow: Any
    children: tuple[FileColumn, ...]
    by_name: bool = False  # its id, if any, is the name mapping's

    def child(self, field_id: int) -> tuple[int, FileColumn] | None:
        return next(((at, child) for at, child in enumerate(self.children) if child.id == field_id), None)

    def walk(self) -> Iterator[FileColumn]:
        """All columns below this one, parents first."""
        for child in self.children:
            yield child
            yield from child.walk()

    def reads_as(self, wanted: Type, version: int) -> bool:
        also = _ALSO_STORED_AS.get(wanted.name, ())
        return self.type.name in ("unknown", *also) or self.type.widens_to(wanted, version) or wanted.name == "unknown"


def describe(schema: Any, mapping: dict[str, Mapped]) -> FileColumn:
    """The file's root. The name mapping gives ids only to a file that has none."""
    root = _describe(pa.field("", pa.struct(list(schema))), "", 0)
    return root if any(column.id is not None for column in root.walk()) else _mapped(root, Mapped(None, mapping))


def _mapped(column: FileColumn, entry: Mapped) -> FileColumn:
    children = (_mapped(child, entry.children.get(child.name, Mapped(None, {}))) for child in column.children)
    return column._replace(id=entry.id, children=tuple(children), by_name=True)


def _describe(field: Any, name: str, depth: int) -> FileColumn:
    if depth > limits.NESTING + 2:
        raise Damaged(f"its columns are nested beyond the limit of {limits.NESTING} levels")
    arrow, notes = field.type, field.metadata or {}
    if isinstance(arrow, pa.BaseExtensionType):
        arrow = arrow.storage_type
    if pa.types.is_dictionary(arrow):
        arrow = arrow.value_type
    kind = _type_of(arrow)
    if _DECIMAL_KEY in notes:
        kind = Type("decimal", *map(int, notes[_DECIMAL_KEY].split()))  # type: ignore[arg-type]
    parts = [(part, part.name) for part in arrow] if kind.name == "struct" else []
    if kind.name == "map":
        parts = [(arrow.key_field, "key"), (arrow.item_field, "value")]
    if kind.name == "list":
        parts = [(arrow.value_field, "element")]
    text = next((notes[key] for key in _ID_KEYS if key in notes), b"")
    children = tuple(_describe(part, label, depth + 1) for part, label in parts)
    return FileColumn(int(text) if text.isdigit() else None, name, kind, arrow, children)


def _type_of(arrow: Any) -> Type:
    if pa.types.is_decimal(arrow):
        return Type("decimal", arrow.precision, arrow.scale)
    if pa.types.is_fixed_size_binary(arrow):
        return Type("fixed", arrow.byte_width)
    name = str(arrow).partition("<")[0].partition("[")[0].removeprefix("large_").removesuffix("_view")
    return Type(_NAMES.get(name, name))


def arrow_field(node: AvroType, *, nullable: bool = True) -> Any:
    """An Avro field as Arrow, in the shape that the decoders give its values."""
    value, notes = node.value, {} if node.id is None else {_ID_KEYS[0]: str(node.id)}
    logical = str(value.attributes.get("logicalType"))
    if logical == "decimal" and value.kind in ("bytes", "fixed"):
        notes[_DECIMAL_KEY] = f"{value.attributes.get('precision')} {value.attributes.get('scale', 0)}"
    if value.kind == "union":
        raise Unreadable("it has an Avro union of several types")
    if value.kind == "record":
        arrow = pa.struct([arrow_field(child) for child in value.children])
    elif value.kind == "map" or (value.kind == "array" and logical == "map"):
        key, item = value.children if value.kind == "map" else value.children[0].children
        arrow = pa.map_(arrow_field(key, nullable=False), arrow_field(item))
    elif value.kind == "array":
        arrow = pa.list_(arrow_field(value.children[0]))
    elif value.kind == "fixed":
        arrow = pa.binary(value.attributes["size"])
    else:
        arrow = _AVRO.get((value.kind, logical), _AVRO[value.kind])
    return pa.field(node.name, arrow, nullable, notes)
