"""Avro container files, read one block at a time."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import Any

from spark_ice.metadata import limits
from spark_ice.metadata.avro_schema import parse_avro_schema
from spark_ice.metadata.avro_values import decoder, read_long
from spark_ice.metadata.compression import decompress
from spark_ice.metadata.document import parse_json
from spark_ice.metadata.faults import Damaged, Unreadable, brief
from spark_ice.metadata.storage import read_at

_HEADER = decoder(parse_avro_schema({"type": "map", "values": "bytes"}))
_GARBLED = (IndexError, ValueError, struct.error)


class AvroFile:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self._window, self._window_at = b"", 0
        magic = self._read(0, 4)
        if magic == b"AGS1":
            raise Unreadable("it is encrypted")
        if magic != b"Obj\x01":
            raise Damaged("it does not start with Avro's magic bytes")
        pairs, end = self._header()
        self.header: dict[str, bytes] = dict(pairs)
        self._sync, self._start = self._read(end, 16), end + 16
        if len(self._sync) < 16:
            raise Damaged("it ends inside its Avro header")
        self.schema = parse_avro_schema(parse_json(self.header.get("avro.schema", b"")))
        if self.schema.kind != "record":
            raise Damaged("its Avro schema is not a record")

    def _read(self, offset: int, size: int) -> bytes:
        """Blocks are small, so read ahead: on S3 each read is a request."""
        size = max(0, min(size, self._size - offset))
        if not self._window_at <= offset <= self._window_at + len(self._window) - size:
            ahead = min(max(size, 4 * limits.MIB), self._size - offset)
            self._window, self._window_at = read_at(self._file, offset, ahead), offset
        return self._window[offset - self._window_at : offset - self._window_at + size]

    def _header(self) -> tuple[Any, int]:
        for size in (limits.MIB // 16, 4 * limits.MIB, limits.AVRO_BLOCK_BYTES):
            try:
                return _HEADER(self._read(0, size), 4)
            except IndexError:
                continue
            except ValueError:
                break
        raise Damaged("its Avro header does not decode")

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Each block's row count and its bytes as stored."""
        at = self._start
        while at < self._size:
            try:
                lead = self._read(at, 20)
                count, used = read_long(lead, 0)
                size, used = read_long(lead, used)
            except _GARBLED:
                raise Damaged(f"no Avro block starts at byte {at:,}") from None
            if count < 0 or size < 0 or at + used + size + 16 > self._size:
                raise Damaged(f"the Avro block at byte {at:,} runs past the end of the file")
            if size > limits.AVRO_BLOCK_BYTES:
                raise Damaged(f"an Avro block is beyond the limit of {limits.AVRO_BLOCK_BYTES // limits.MIB} MiB")
            data = self._read(at + used, size + 16)
            if data[size:] != self._sync:
                raise Damaged(f"the Avro block at byte {at:,} does not end in the file's sync marker")
            yield count, data[:size]
            at += used + size + 16

    def records(self, *, is_manifest: bool = False) -> Iterator[tuple[Any, ...]]:
        codec = self.header.get("avro.codec", b"null").decode(errors="replace")
        rows = decoded = 0
        try:
            read = decoder(self.schema, metrics_as_dicts=is_manifest)
            for count, stored in self.blocks():
                data, at = decompress(codec, stored, limits.AVRO_BLOCK_BYTES), 0
                rows, decoded = rows + count, decoded + len(data)
                if is_manifest and (rows > limits.MANIFEST_ENTRIES or decoded > limits.MANIFEST_DECODED_BYTES):
                    raise Damaged(f"it is beyond the limit of {limits.MANIFEST_ENTRIES:,} entries or 2 GiB decoded")
                if count > len(data) + 65536:
                    raise Damaged("an Avro block claims more rows than it has bytes")
                for _ in range(count):
                    record, at = read(data, at)
                    yield record
                if at != len(data):
                    raise Damaged("an Avro block's rows do not end where the block does")
        except (*_GARBLED, TypeError, OverflowError) as error:
            raise Damaged(f"an Avro block does not decode ({brief(error)})") from None
