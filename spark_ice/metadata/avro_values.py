"""Decoders for Avro's binary encoding.

A general Avro library trusts the counts and lengths that it reads, so one flipped byte can make it loop or allocate
without end, and it builds an object for every column metric. These decoders check each count against the bytes that
are left, and read metrics straight into dicts. They raise `IndexError`, `ValueError` or `struct.error`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from spark_ice.metadata.avro_schema import AvroType

Decoder = Callable[[bytes, int], tuple[Any, int]]


def read_long(data: bytes, at: int) -> tuple[int, int]:
    byte = data[at]
    if byte < 0x80:
        return (byte >> 1) ^ -(byte & 1), at + 1
    value, shift = byte & 0x7F, 7
    while byte > 0x7F:
        at += 1
        byte = data[at]
        value |= (byte & 0x7F) << shift
        shift += 7
        if shift >= 70:
            if byte > 0x7F:
                raise ValueError("a number of more than ten bytes")
            value &= (1 << 64) - 1  # as Java does
    return (value >> 1) ^ -(value & 1), at + 1


def read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = read_long(data, at)
    if size < 0:
        raise ValueError("a negative length")
    if at + size > len(data):
        raise IndexError("a length beyond the end")
    return data[at : at + size], at + size


def _string(data: bytes, at: int) -> tuple[str, int]:
    raw, at = read_bytes(data, at)
    return raw.decode(), at


def _count(data: bytes, at: int) -> tuple[int, int]:
    if not (byte := data[at]) & 0x81:
        return byte >> 1, at + 1
    count, at = read_long(data, at)
    if count < 0:  # a size in bytes follows
        count, at = -count, read_long(data, at)[1]
    if count > len(data) - at + 256:  # only nulls take no bytes
        raise IndexError("a count beyond the end")
    return count, at


def _packed(code: str) -> Decoder:
    unpack, size = struct.Struct(code).unpack_from, struct.calcsize(code)
    return lambda data, at: (unpack(data, at)[0], at + size)


_SIMPLE: dict[str, Decoder] = {
    "null": lambda data, at: (None, at),
    "boolean": lambda data, at: ((False, True)[data[at]], at + 1),
    "int": read_long,
    "long": read_long,
    "float": _packed("<f"),
    "double": _packed("<d"),
    "bytes": read_bytes,
    "string": _string,
}


def metric_kind(node: AvroType) -> str | None:
    """For an array of (field id, value) records, the values' type."""
    item = node.children[0].value if node.kind == "array" else node
    if node.kind != "array" or item.kind != "record" or len(item.children) != 2:
        return None
    key, value = (child.value.kind for child in item.children)
    return value if key == "int" and value in ("long", "bytes") else None


def decoder(node: AvroType, *, metrics_as_dicts: bool = False) -> Decoder:
    """Records become tuples, and maps lists of pairs. Logical types stay raw."""
    if node.kind in _SIMPLE:
        return _SIMPLE[node.kind]
    if node.kind == "fixed":
        return _packed(f"{node.attributes['size']}s")
    if node.kind == "enum":
        return _union([_constant(str(symbol)) for symbol in node.attributes.get("symbols", ())])
    parts = [decoder(child, metrics_as_dicts=metrics_as_dicts) for child in node.children]
    if node.kind == "union":
        return _union(parts)
    if node.kind == "record":
        return _record(parts)
    if node.kind == "map":
        return _array(_record(parts))
    if metrics_as_dicts and metric_kind(node):
        kinds = [child.kind for child in node.children[0].children]
        if kinds == ["int", "long"]:
            return _remembering(_counts)
        return _bounds if kinds == ["int", "bytes"] else _pairs(_array(parts[0]))
    return _array(parts[0])


def _constant(value: str) -> Decoder:
    return lambda data, at: (value, at)


def _union(branches: list[Decoder]) -> Decoder:
    def read(data: bytes, at: int) -> tuple[Any, int]:
        byte = data[at]
        if not byte & 0x81:
            return branches[byte >> 1](data, at + 1)
        index, at = read_long(data, at)
        if index < 0:
            raise ValueError("a negative branch of a union")
        return branches[index](data, at)

    return read


def _record(fields: list[Decoder]) -> Decoder:
    def read(data: bytes, at: int) -> tuple[tuple[Any, ...], int]:
        values = []
        for field in fields:
            value, at = field(data, at)
            values.append(value)
        return tuple(values), at

    return read


def _array(item: Decoder) -> Decoder:
    def read(data: bytes, at: int) -> tuple[list[Any], int]:
        values: list[Any] = []
        while True:
            count, at = _count(data, at)
            if not count:
                return values, at
            for _ in range(count):
                value, at = item(data, at)
                values.append(value)

    return read


def _pairs(array: Decoder) -> Decoder:
    def read(data: bytes, at: int) -> tuple[dict[int, Any], int]:
        pairs, at = array(data, at)
        return {pair[0]: pair[1] for pair in pairs if pair and None not in pair}, at

    return read


def _remembering(decode: Decoder) -> Decoder:
    """Null and NaN counts are often those of the entry before, which then share one dict."""
    last: tuple[bytes, Any] = (b"\0", {})

    def read(data: bytes, at: int) -> tuple[Any, int]:
        nonlocal last
        if not data.startswith(last[0], at):
            values, end = decode(data, at)
            last = data[at:end], values
        return last[1], at + len(last[0])

    return read


def _counts(data: bytes, at: int) -> tuple[dict[int, int], int]:
    """Most of a manifest is these and `_bounds`, so the short forms of their numbers are decoded in line."""
    values: dict[int, int] = {}
    while data[at]:
        count, at = _count(data, at)
        for _ in range(count):
            key, low = data[at], data[at + 1]
            if key & 0x81 or low & 1:
                key, at = read_long(data, at)
                values[key], at = read_long(data, at)
            elif low < 0x80:
                values[key >> 1] = low >> 1
                at += 2
            elif (high := data[at + 2]) < 0x80:
                values[key >> 1] = (low & 0x7F) >> 1 | high << 6
                at += 3
            elif (top := data[at + 3]) < 0x80:
                values[key >> 1] = (low & 0x7F) >> 1 | (high & 0x7F) << 6 | top << 13
                at += 4
            else:
                values[key >> 1], at = read_long(data, at + 1)
    return values, at + 1


def _bounds(data: bytes, at: int) -> tuple[dict[int, bytes], int]:
    values: dict[int, bytes] = {}
    while data[at]:
        count, at = _count(data, at)
        for _ in range(count):
            key, size = data[at], data[at + 1]
            if (key | size) & 0x81:
                key, at = read_long(data, at)
                values[key], at = read_bytes(data, at)
            else:
                start = at + 2
                at = start + (size >> 1)
                values[key >> 1] = data[start:at]
    return values, at + 1
