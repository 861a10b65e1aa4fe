"""Puffin files and the deletion vectors in them."""

from __future__ import annotations

import os
import zlib
from typing import Any, NamedTuple

from pyroaring import BitMap64

from spark_ice.metadata import limits
from spark_ice.metadata.compression import decompress
from spark_ice.metadata.document import parse_json
from spark_ice.metadata.faults import Damaged, Unreadable, brief
from spark_ice.metadata.storage import read_at

MAGIC = b"PFA1"
VECTOR_MAGIC = bytes.fromhex("d1d33964")


class Blob(NamedTuple):
    type: str
    offset: int
    length: int
    codec: Any
    properties: dict[str, Any]


def read_blobs(file: Any) -> list[Blob]:
    """The blobs that the footer lists, once the file's frame is found sound."""
    size = file.seek(0, os.SEEK_END)
    head = read_at(file, 0, min(4, size))
    if head == b"AGS1":
        raise Unreadable("it is encrypted")
    if head != MAGIC or size < 20:
        raise Damaged("it does not start with PFA1")
    tail = read_at(file, size - 12, 12)
    length = int.from_bytes(tail[:4], "little")
    start = size - 16 - length
    if tail[8:] != MAGIC:
        raise Damaged("it does not end with PFA1")
    if start < 4 or length > limits.PUFFIN_FOOTER_BYTES:
        raise Damaged(f"a footer of {length:,} bytes is beyond the file's size or the limit")
    footer = read_at(file, start, length + 4)
    if footer[:4] != MAGIC:
        raise Damaged("its footer does not start with PFA1")
    if tail[4] > 1 or any(tail[5:8]):
        raise Damaged("its footer sets reserved flags")
    payload = parse_json(decompress("lz4" if tail[4] else "null", footer[4:], limits.PUFFIN_FOOTER_BYTES))
    listed = payload.get("blobs") if isinstance(payload, dict) else None
    if not isinstance(listed, list):
        raise Damaged("its footer has no list of blobs")
    return [_blob(item, start) for item in listed]


def _blob(item: Any, end: int) -> Blob:
    node = item if isinstance(item, dict) else {}
    kind, offset, length, properties = node.get("type"), node.get("offset"), node.get("length"), node.get("properties")
    if not (isinstance(kind, str) and isinstance(offset, int) and isinstance(length, int)):
        raise Damaged("a blob in its footer lacks a type, an offset or a length")
    if offset < 4 or length < 0 or offset + length > end:
        raise Damaged(f"a blob at {brief(offset, 20)} of {brief(length, 20)} bytes lies outside the file's blobs")
    return Blob(kind, offset, length, node.get("compression-codec"), properties if isinstance(properties, dict) else {})


def read_vector(file: Any, offset: int, length: int) -> BitMap64:
    if length > limits.VECTOR_BYTES:
        raise Damaged(f"the vector is beyond the limit of {limits.VECTOR_BYTES // limits.MIB} MiB")
    if offset < 0 or length < 20 or offset + length > file.seek(0, os.SEEK_END):
        raise Damaged("the vector's offset and size do not fit the file")
    blob = read_at(file, offset, length)
    if int.from_bytes(blob[:4], "big") != length - 8:
        raise Damaged("the vector's own length is not the one in the manifest")
    if blob[4:8] != VECTOR_MAGIC:
        raise Damaged("the vector lacks its magic bytes")
    if zlib.crc32(blob[4:-4]) != int.from_bytes(blob[-4:], "big"):
        raise Damaged("the vector fails its CRC-32")
    try:
        return BitMap64.deserialize(blob[8:-4])
    except (ValueError, MemoryError) as error:
        raise Damaged(f"the vector is not a Roaring bitmap ({brief(error)})") from None
