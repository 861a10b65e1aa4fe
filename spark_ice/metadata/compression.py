"""Decompression that stops at a limit."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zlib
from typing import Any

from spark_ice.metadata.faults import Damaged, Unreadable, brief, memory_fault
from spark_ice.metadata.limits import MIB


def decompress(codec: str, data: bytes, limit: int) -> bytes:
    """The content of `data`, or `Damaged` if it is cut short, garbled or longer than `limit`."""
    try:
        content = _decompress(codec, data, limit)
    except Damaged:
        raise
    except MemoryError as error:
        raise memory_fault(error) from error
    except ImportError as error:
        raise Unreadable(f"the library for {codec} is not installed ({brief(error)})") from error
    except Exception as error:  # each library has error classes of its own
        raise Damaged(f"the {codec} data does not decompress ({brief(error)})") from error
    if len(content) > limit:
        raise _too_long(limit)
    return content


def _too_long(limit: int) -> Damaged:
    return Damaged(f"it decompresses to more than the limit of {limit // MIB} MiB")


def _decompress(codec: str, data: bytes, limit: int) -> bytes:
    if codec == "null":
        return data
    if codec == "deflate":
        return _bounded(zlib.decompressobj(-zlib.MAX_WBITS), data, limit)
    if codec == "bzip2":
        return _bounded(bz2.BZ2Decompressor(), data, limit)
    if codec == "xz":
        return _bounded(lzma.LZMADecompressor(memlimit=256 * MIB), data, limit)
    if codec == "gzip":
        return _drain(gzip.GzipFile(fileobj=io.BytesIO(data)), limit)
    if codec == "zstandard":
        import zstandard

        return _drain(zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True), limit)
    if codec == "snappy":
        return _avro_snappy(data, limit)
    if codec == "lz4":
        import pyarrow as pa

        return _drain(pa.CompressedInputStream(pa.BufferReader(data), "lz4"), limit)
    raise Damaged(f"{brief(codec, 40)!r} is not a codec of this format")


def _bounded(decompressor: Any, data: bytes, limit: int) -> bytes:
    content: bytes = decompressor.decompress(data, limit + 1)
    if len(content) <= limit and not decompressor.eof:
        raise Damaged("the compressed data ends early")
    return content


def _drain(stream: Any, limit: int) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(MIB):
        size += len(chunk)
        if size > limit:
            raise _too_long(limit)
        chunks.append(chunk)
    return b"".join(chunks)


def _avro_snappy(data: bytes, limit: int) -> bytes:
    import cramjam

    if cramjam.snappy.decompress_raw_len(data[:-4]) > limit:
        raise _too_long(limit)
    content = bytes(cramjam.snappy.decompress_raw(data[:-4]))
    if zlib.crc32(content) != int.from_bytes(data[-4:], "big"):
        raise Damaged("a snappy block fails its CRC")
    return content
