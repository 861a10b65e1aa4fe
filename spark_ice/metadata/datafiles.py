"""Parquet, ORC and Avro files behind one interface: a row count, columns, statistics and batches."""

from __future__ import annotations

import abc
import contextlib
import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from spark_ice.metadata import limits, orc_footer
from spark_ice.metadata.avro import AvroFile
from spark_ice.metadata.faults import Damaged, FileFault, Unreadable, brief, memory_fault
from spark_ice.metadata.file_schema import FileColumn, arrow_field, describe
from spark_ice.metadata.name_mapping import Mapped
from spark_ice.metadata.storage import is_storage_error, read_at
from spark_ice.metadata.types import NESTED

_BEYOND_ARROW = ("time zone file", "zoneinfo", "out of range for nanosecond", "lzo", "support for codec")
_BATCH_ROWS = 32_768
_BATCH_BYTES = 16 * limits.MIB
# parquet-mr 1.11 and before mark a map's inner group as of the null type, which Arrow refuses. In the footer's
# Thrift: converted type MAP_KEY_VALUE, perhaps a field id, and then that logical type.
_NULL_TYPED_GROUP = re.compile(rb"(\x15\x04)(?:\x4c|(\x35[\x80-\xff]{0,4}[\x00-\x7f])\x1c)\xbc\x00\x00")


class ColumnStatistics(NamedTuple):
    """What a footer says of one column, with values as the file stores them. None stands for unknown."""

    column: FileColumn
    values: int | None
    nulls: int | None
    ranges: list[tuple[Any, Any]]


class DataFile(abc.ABC):
    rows: int
    root: FileColumn

    @abc.abstractmethod
    def batches(self) -> Iterator[Any]:
        """Arrow record batches, in the file's order."""

    def statistics(self) -> Iterator[ColumnStatistics]:
        return iter(())


@contextlib.contextmanager
def reader_errors() -> Iterator[None]:
    """Sorts whatever a format's reader raises into damage, and failures that say nothing about the file."""
    try:
        yield
    except FileFault:
        raise
    except Exception as error:
        text = " ".join(brief(error, 300).split())
        if isinstance(error, MemoryError) or "bad_alloc" in text:
            raise memory_fault(error) from error
        if is_storage_error(error):
            raise Unreadable(text) from error
        if isinstance(error, ImportError | AttributeError) or any(words in text.lower() for words in _BEYOND_ARROW):
            raise Unreadable(f"Arrow can't read it: {text}") from error
        raise Damaged(f"this reader failed: {text or type(error).__name__}") from error


def open_data_file(file: Any, format_name: str, mapping: dict[str, Mapped]) -> DataFile:
    if format_name not in _FORMATS:
        raise Unreadable(f"its format, {brief(format_name, 40)}, is unknown")
    magic, reader = _FORMATS[format_name]
    head = read_at(file, 0, 4)
    if head in (b"PARE", b"AGS1"):
        raise Unreadable("it is encrypted")
    if not head.startswith(magic):
        raise Damaged(f"it starts with {head!r}, not with the magic bytes of {format_name}")
    with reader_errors():
        return reader(file, mapping)  # type: ignore[no-any-return]


class _Parquet(DataFile):
    def __init__(self, file: Any, mapping: dict[str, Mapped]) -> None:
        options = {
            "buffer_size": limits.MIB,
            "pre_buffer": False,
            "coerce_int96_timestamp_unit": "us",
            "page_checksum_verification": True,
        }
        try:
            self._file = pq.ParquetFile(file, **options)
        except OSError as error:
            if "Null cannot be applied to group node" not in str(error):
                raise
            self._file = pq.ParquetFile(file, metadata=_mended_footer(file), **options)
        footer = self._file.metadata
        self._groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
        self.rows = sum(group.num_rows for group in self._groups)
        if self.rows != footer.num_rows:
            raise Damaged(f"its footer counts {footer.num_rows} rows, but its row groups {self.rows}")
        self.root = describe(self._file.schema_arrow, mapping)

    def batches(self) -> Iterator[Any]:
        for at, group in enumerate(self._groups):
            size = max(64, min(_BATCH_ROWS, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
            yield from self._file.iter_batches(size, row_groups=[at], use_threads=False)

    def statistics(self) -> Iterator[ColumnStatistics]:
        leaves = [column for column in self.root.walk() if column.type.name not in NESTED]
        for at, column in enumerate(leaves if len(leaves) == self._file.metadata.num_columns else ()):
            chunks = [group.column(at) for group in self._groups]
            found = [chunk.statistics for chunk in chunks]
            counted = all(item is not None and item.has_null_count for item in found)
            ordered = not pa.types.is_unsigned_integer(column.arrow) and str(column.arrow) not in (
                "halffloat",
                "date64[ms]",
            )
            ranges = [(item.min_raw, item.max_raw) for item in found if ordered and item and item.has_min_max]
            nulls = sum(item.null_count for item in found) if counted else None
            yield ColumnStatistics(column, sum(chunk.num_values for chunk in chunks), nulls, ranges)


def _mended_footer(file: Any) -> Any:
    size = file.seek(0, os.SEEK_END)
    length = int.from_bytes(read_at(file, size - 8, 4), "little")
    footer = _NULL_TYPED_GROUP.sub(rb"\1\2", read_at(file, size - 8 - length, length))
    return pq.read_metadata(io.BytesIO(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"))


class _Orc(DataFile):
    def __init__(self, file: Any, mapping: dict[str, Mapped]) -> None:
        from pyarrow import orc

        self._raw, self._file = file, orc.ORCFile(file)
        self.rows, self.root = self._file.nrows, describe(self._file.schema, mapping)

    def batches(self) -> Iterator[Any]:
        for at in range(self._file.nstripes):
            stripe = self._file.read_stripe(at)
            yield from (stripe.slice(start, _BATCH_ROWS) for start in range(0, stripe.num_rows, _BATCH_ROWS))

    def statistics(self) -> Iterator[ColumnStatistics]:
        for column, found in zip(self.root.walk(), orc_footer.column_statistics(self._raw)[1:], strict=False):
            nulls = self.rows - found[1][0] if found[1] else None
            yield ColumnStatistics(column, None, nulls, [orc_footer.value_range(found, column.type)])


class _Avro(DataFile):
    def __init__(self, file: Any, mapping: dict[str, Mapped]) -> None:
        self._file = AvroFile(file)
        self._type = arrow_field(self._file.schema).type
        self.rows, self.root = sum(count for count, _ in self._file.blocks()), describe(self._type, mapping)
        self._batch_rows = max(16, min(_BATCH_ROWS // 4, limits.MIB * self.rows // file.seek(0, os.SEEK_END)))

    def batches(self) -> Iterator[Any]:
        records = self._file.records()
        while rows := list(itertools.islice(records, self._batch_rows)):
            yield pa.RecordBatch.from_struct_array(pa.array(rows, self._type))


_FORMATS: dict[str, tuple[bytes, Any]] = {
    "parquet": (b"PAR1", _Parquet),
    "orc": (b"ORC", _Orc),
    "avro": (b"Obj", _Avro),
}
