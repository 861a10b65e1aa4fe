"""A batch of a data file, projected by field id onto a table's schema.

Every format and every promotion ends in the same few physical types, so rules and checksums see one form.
"""

from __future__ import annotations

import decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_ice.metadata.file_schema import FileColumn
from spark_ice.metadata.types import BYTES, FLOATS, GEO, NESTED, TIMESTAMPS, Field, Type
from spark_ice.metadata.values import NAN, from_json, per_second

Array = np.ndarray[Any, Any]
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNSCALED = pa.decimal128(38, 0)


class Column(NamedTuple):
    """`values` is an Arrow array of int64, float64, binary or unscaled decimals; None for nested types and variants.

    A list's or map's `offsets` lead into its children, in which a null has no items.
    """

    type: Type
    valid: Array
    values: Any = None
    children: tuple[Column, ...] = ()
    offsets: Any = None

    def numbers(self) -> Array:
        """The values, with 0 for null."""
        return self.values.fill_null(0).to_numpy()  # type: ignore[no-any-return]


def physical(kind: Type) -> Any:
    if kind.name in BYTES | GEO:
        return pa.large_binary()
    return pa.float64() if kind.name in FLOATS else _UNSCALED if kind.name == "decimal" else pa.int64()


def plain(value: Any) -> Any:
    """A value from a column's array in the form of `values`."""
    return int(value) if isinstance(value, decimal.Decimal) else value


def project(field: Field, holder: FileColumn, arrays: list[Any], present: Array, constants: dict[int, Any]) -> Column:
    """A field of the struct `holder`. `constants` are the file's identity partition values, by source id."""
    if found := holder.child(field.id):
        return _convert(field.type, found[1], arrays[found[0]], constants)
    value = constants[field.id] if field.id in constants else from_json(field.type, field.initial_default)
    if value is None:
        return _from_python(field.type, len(present))
    if field.type.name in NESTED:
        return _from_python(field.type, [value if exists else None for exists in present.tolist()])
    one = _from_python(field.type, [float("nan") if value == NAN else value])
    return Column(field.type, present, one.values.take(pa.array(np.zeros(len(present), np.int32), mask=~present)))


def _from_python(kind: Type, items: list[Any] | int) -> Column:
    """A column of these values, or of this many nulls."""
    if isinstance(items, int):
        if kind.name not in NESTED:
            return Column(kind, np.zeros(items, bool), pa.nulls(items, physical(kind)))
        items = [None] * items
    valid = np.array([item is not None for item in items], bool)
    if kind.name == "struct":
        parts = (_from_python(f.type, [item and item[f.id] for item in items]) for f in kind.fields)
        return Column(kind, valid, children=tuple(parts))
    if kind.name in NESTED:
        inner = [part if kind.name == "map" else (part,) for item in items for part in item or ()]
        parts = (_from_python(f.type, [part[at] for part in inner]) for at, f in enumerate(kind.fields))
        return Column(kind, valid, None, tuple(parts), np.cumsum([0, *(len(item or ()) for item in items)]))
    items = [int(item) if isinstance(item, bool) else item for item in items]
    return Column(kind, valid, pa.array(items, physical(kind)))


def _convert(kind: Type, stored: FileColumn, array: Any, constants: dict[int, Any]) -> Column:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if stored.type.name == "unknown" or kind.name == "unknown":
        return _from_python(kind, len(array))
    valid = array.is_valid().to_numpy(zero_copy_only=False)
    if kind.name == "variant":
        return Column(kind, valid)
    if kind.name == "struct":
        arrays = array.flatten()
        return Column(kind, valid, children=tuple(project(f, stored, arrays, valid, constants) for f in kind.fields))
    if kind.name not in NESTED:
        return Column(kind, valid, _primitive(kind, stored, array))
    if pa.types.is_fixed_size_list(array.type):
        array = array.cast(pa.list_(array.type.value_field))
    starts = array.offsets.to_numpy().astype(np.int64)
    lengths = np.diff(starts) * valid
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    items = array.values.take(np.arange(offsets[-1]) + np.repeat(starts[:-1] - offsets[:-1], lengths))
    parts = zip(kind.fields, stored.children, items.flatten() if kind.name == "map" else [items], strict=True)
    return Column(kind, valid, None, tuple(_convert(f.type, inner, part, {}) for f, inner, part in parts), offsets)


def _primitive(kind: Type, stored: FileColumn, array: Any) -> Any:
    if kind.name == "decimal":
        if not pa.types.is_decimal(array.type):  # Avro's bytes
            raw = array.to_pylist()
            return pa.array([b if b is None else int.from_bytes(b, "big", signed=True) for b in raw], _UNSCALED)
        wide = array if array.type.byte_width == 16 else array.cast(pa.decimal128(38, array.type.scale))
        return pa.Array.from_buffers(_UNSCALED, len(wide), wide.buffers(), offset=wide.offset)
    if kind.name == "uuid" and stored.type.name == "string":
        return pa.array([t and bytes.fromhex(t.replace("-", "")) for t in array.to_pylist()], pa.large_binary())
    if not pa.types.is_temporal(array.type):
        return array.cast(physical(kind), safe=False)
    counts = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    times, over = rescaling(kind, array.type)
    if (times, over) == (1, 1):
        return counts
    mask = pc.is_null(counts).to_numpy(zero_copy_only=False)
    return pa.array(counts.fill_null(0).to_numpy() * times // over, mask=mask)


def rescaling(kind: Type, arrow: Any) -> tuple[int, int]:
    """What to multiply a stored date, time or timestamp by, and then divide it by, to get the unit of `kind`."""
    if pa.types.is_date(arrow):
        return 86400 * per_second(kind) if kind.name in TIMESTAMPS else 1, 86_400_000 if arrow.bit_width == 64 else 1
    has, wants = _PER_SECOND[arrow.unit] if pa.types.is_temporal(arrow) else per_second(kind), per_second(kind)
    return max(wants // has, 1), max(has // wants, 1)
