"""The column statistics in an ORC file's footer, which Arrow does not show."""

from __future__ import annotations

import decimal
import os
import struct
from collections import defaultdict
from typing import Any

from spark_ice.metadata import limits
from spark_ice.metadata.compression import decompress
from spark_ice.metadata.faults import Damaged, Unreadable
from spark_ice.metadata.storage import read_at
from spark_ice.metadata.types import FLOATS, Type

Message = dict[int, list[Any]]
_RANGE_FIELDS = {"int": 2, "long": 2, "float": 3, "double": 3, "string": 4, "decimal": 6, "date": 7}


def column_statistics(file: Any) -> list[Message]:
    """One message for each column, the root first and parents before their children."""
    size = file.seek(0, os.SEEK_END)
    script_size = read_at(file, size - 1, 1)[0]
    script = _message(read_at(file, size - 1 - script_size, script_size))
    footer = read_at(file, size - 1 - script_size - script[1][0], script[1][0])
    codec = (script[2] or [0])[0]
    return [_message(item) for item in _message(_inflate(footer, codec, script) if codec else footer)[7]]


def value_range(statistics: Message, kind: Type) -> tuple[Any, Any]:
    """The least and greatest value, where the footer has them exactly."""
    found = statistics[_RANGE_FIELDS.get(kind.name, 0)]
    inner = _message(found[0]) if found and statistics[1] != [0] else {}
    if not (inner and inner[1] and inner[2]):
        return None, None
    return _value(inner[1][0], kind), _value(inner[2][0], kind)


def _value(raw: Any, kind: Type) -> Any:
    if kind.name in FLOATS:
        return struct.unpack("<d", raw)[0]
    if kind.name == "decimal":
        return int(decimal.Decimal(raw.decode()).scaleb(kind.scale, decimal.Context(prec=80, Emax=80)))
    return bytes(raw) if kind.name == "string" else (raw >> 1) ^ -(raw & 1)


def _inflate(data: bytes, codec: int, script: Message) -> bytes:
    import cramjam

    at, content, most = 0, bytearray(), min((script[3] or [1 << 18])[0], 8 * limits.MIB)
    while at < len(data):
        header = int.from_bytes(data[at : at + 3], "little")
        chunk, at = data[at + 3 : at + 3 + (header >> 1)], at + 3 + (header >> 1)
        if header & 1:
            content += chunk
        elif codec in (1, 5):
            content += decompress("deflate" if codec == 1 else "zstandard", chunk, most)
        elif codec in (2, 4):
            into = bytearray(most)
            read = cramjam.snappy.decompress_raw_into if codec == 2 else cramjam.lz4.decompress_block_into
            content += into[: read(chunk, into)]
        else:
            raise Unreadable("its footer's codec is not supported")
        if len(content) > limits.METADATA_BYTES:
            raise Damaged("its footer is beyond the limit")
    return bytes(content)


def _message(data: bytes) -> Message:
    """A Protocol Buffers message, as each field's values."""
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value: Any
        if tag & 7 == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            value, at = data[at : at + size], at + size
        fields[tag >> 3].append(value)
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise Damaged("its footer has a number without an end")
