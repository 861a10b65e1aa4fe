"""Reads a file in batches whose columns are found by field id."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from spark_ice.metadata.columns import Array, Column, project
from spark_ice.metadata.datafiles import DataFile, reader_errors
from spark_ice.metadata.faults import Damaged
from spark_ice.metadata.manifests import Entry
from spark_ice.metadata.types import FLOATS, Field, Type
from spark_ice.verify.data.checksum import float_bits
from spark_ice.verify.data.footer_rules import columns_of, identity_values
from spark_ice.verify.data.tasks import ScanContext


class RowBatch:
    def __init__(self, file: DataFile, arrow: Any, start: int, entry: Entry, context: ScanContext) -> None:
        self.start, self.count = start, arrow.num_rows
        self._file, self._arrays = file, arrow.columns
        self._known, self._constants = columns_of(entry, context), identity_values(entry, context)
        self._schema, self._leaves = context.schemas[0], dict[int, Column]()

    def project(self, field: Field) -> Column:
        with reader_errors():
            return project(field, self._file.root, self._arrays, np.ones(self.count, bool), self._constants)

    @functools.cached_property
    def row(self) -> list[Column]:
        """The columns of the snapshot's schema."""
        columns = [self.project(field) for field in self._schema.fields]
        self._leaves |= {field.id: column for field, column in zip(self._schema.fields, columns, strict=True)}
        return columns

    def column(self, field_id: int) -> Column:
        """Any field outside lists and maps, even one that was dropped since."""
        if field_id not in self._leaves:
            placed, depth = self._known[field_id], 0
            field = placed.field
            while placed.parent is not None:
                placed, depth = self._known[placed.parent], depth + 1
                field = replace(placed.field, type=Type("struct", fields=(field,)))
            column = self.project(field)
            for _ in range(depth):
                column = column.children[0]
            self._leaves[field_id] = column
        return self._leaves[field_id]

    def keys(self, field_ids: tuple[int, ...]) -> list[Any]:
        """Each row's values of these fields, comparable as equality deletes compare them."""
        return list(zip(*(_exact(self.column(key)) for key in field_ids), strict=True))


def _exact(column: Column) -> list[Any]:
    if column.type.name in FLOATS:
        values = float_bits(column).tolist()
    elif column.values is not None:
        return column.values.to_pylist()  # type: ignore[no-any-return]
    else:
        values = list(zip(*map(_exact, column.children), strict=True))
    return [value if valid else None for value, valid in zip(values, column.valid.tolist(), strict=True)]


def read_batches(file: DataFile, entry: Entry, context: ScanContext) -> Iterator[RowBatch]:
    source, start = file.batches(), 0
    while True:
        with reader_errors():
            arrow = next(source, None)
            if arrow is not None:
                arrow.validate()
        if arrow is None or start + arrow.num_rows > file.rows:
            break
        if arrow.num_rows:
            yield RowBatch(file, arrow, start, entry, context)
        start += arrow.num_rows
    if arrow is not None or start != file.rows:
        raise Damaged(f"its pages do not hold the {file.rows:,} rows that its footer counts")


def nested(
    fields: tuple[Field, ...], columns: list[Column], present: Array | None = None
) -> Iterator[tuple[Field, Column, Array | None]]:
    """Every field at any level with its column, and the rows in which the struct that holds it is not null."""
    for field, column in zip(fields, columns, strict=True):
        yield field, column, present
        yield from nested(
            field.type.fields, list(column.children), column.valid if field.type.name == "struct" else None
        )
