"""Depth `footers`: a data or delete file's footer against its entry and the schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spark_ice.metadata.columns import rescaling
from spark_ice.metadata.datafiles import ColumnStatistics, DataFile, reader_errors
from spark_ice.metadata.file_schema import FileColumn
from spark_ice.metadata.manifests import DATA, POSITION_DELETES, Entry, Metrics
from spark_ice.metadata.puffin import Blob
from spark_ice.metadata.types import NESTED, TIMESTAMPS, UNORDERED, Field, Placed, Type
from spark_ice.metadata.values import decode_bound, show
from spark_ice.verify.data.tasks import ScanContext
from spark_ice.verify.report import Finding, error
from spark_ice.verify.rules.schemas import repeated
from spark_ice.verify.scan.entry_rules import PATH_COLUMN, POSITION_COLUMN, is_plain

_CONVERT = "Read the file as plain ORC, and write its rows to the table in its place."


def columns_of(entry: Entry, context: ScanContext) -> dict[int, Placed]:
    if entry.content == POSITION_DELETES:
        return {column.field.id: column for column in (PATH_COLUMN, POSITION_COLUMN)}
    return context.columns


def identity_values(entry: Entry, context: ScanContext) -> dict[int, Any]:
    spec = context.specs.get(entry.spec_id)  # type: ignore[arg-type]
    pairs = zip(spec.terms, entry.partition, strict=True) if spec else ()
    return {
        term.source_id: value
        for term, value in pairs
        if term.transform.name == "identity" and term.source_id is not None
    }


def check_columns(entry: Entry, file: DataFile, context: ScanContext) -> Iterator[Finding]:
    """While any of these fires, the file's rows can't be read as the table's."""
    stored = {column.id: column for column in file.root.walk() if column.id is not None}
    for twice in repeated(column.id for column in file.root.walk() if column.id is not None):
        yield error("D-IDS", entry.path, "Columns of the file share a field id", "distinct ids", f"{twice} twice")
    if entry.content != DATA:
        columns = columns_of(entry, context)
        for key in columns if entry.content == POSITION_DELETES else entry.equality_ids:
            name = columns[key].path if key in columns else "an equality column"
            if key not in stored:
                yield error("D-DELCOLS", entry.path, f"The delete file lacks {name}", f"field id {key}", list(stored))
            elif key in columns:
                yield from _check_type(entry, columns[key].field, name, stored[key], context)
    elif not stored and file.root.children:
        names = ", ".join(column.name for column in file.root.children)
        yield error("D-IDS", entry.path, "No column resolves", "field ids or a name mapping", f"only the names {names}")
    else:
        for schema in context.schemas:
            yield from _check_struct(entry, schema.fields, file.root, "", context)
        yield from _check_described(entry, stored, context)


def _check_described(entry: Entry, stored: dict[int, FileColumn], context: ScanContext) -> Iterator[Finding]:
    """An optional column that does not resolve reads as null. Only its bounds tell that it once had values."""
    bounded = entry.metrics.lower.keys() | entry.metrics.upper.keys() if entry.metrics and entry.rows else set()
    for key in sorted(bounded - stored.keys() - identity_values(entry, context).keys()):
        if key in context.current_ids and key in context.schemas[0].by_id:
            subject = f"The manifest has bounds for {context.columns[key].path}, but the file lacks that column"
            yield error("D-IDS", entry.path, subject, f"field id {key}", f"the ids {list(stored)}")


def _check_struct(
    entry: Entry, fields: tuple[Field, ...], holder: FileColumn, prefix: str, context: ScanContext
) -> Iterator[Finding]:
    by_id = {child.id: child for child in holder.children}
    for field in fields:
        if field.id in by_id:
            yield from _check_type(entry, field, prefix + field.name, by_id[field.id], context)
        elif (
            field.required
            and field.initial_default is None
            and entry.rows
            and field.id not in identity_values(entry, context)
        ):
            subject = f"The required column {prefix}{field.name} is not in the file"
            yield error("D-IDS", entry.path, subject, f"field id {field.id}", f"the ids {list(by_id)}")
    yield from _check_names(entry, fields, by_id, prefix, context)


def _check_names(
    entry: Entry, fields: tuple[Field, ...], by_id: dict[int | None, FileColumn], prefix: str, context: ScanContext
) -> Iterator[Finding]:
    """Finds columns that bear a name which their id never had, and which belongs to another field."""
    absent = {field.name: field.id for field in fields if field.id not in by_id}
    highest = max(context.names, default=None)
    for key, column in by_id.items():
        if key is not None and highest is not None and key > highest and column.name in absent:
            subject = f"The column {prefix}{column.name} has an id that the table never gave out"
            yield error("D-IDS", entry.path, subject, absent[column.name], key)
    strangers = {
        key: column.name
        for key, column in by_id.items()
        if column.name not in context.names.get(key or -1, {column.name})
    }
    for key, name in strangers.items():
        if owner := next((other for other in strangers if name in context.names[other or -1]), absent.get(name)):
            yield error("D-IDS", entry.path, f"The column {prefix}{name} has another column's id", owner, key)


def _check_type(entry: Entry, field: Field, name: str, stored: FileColumn, context: ScanContext) -> Iterator[Finding]:
    kind = field.type
    if not stored.reads_as(kind, context.version):
        yield error("D-TYPE", entry.path, f"The stored type of {name}", kind, stored.type)
    elif entry.format == "orc" and stored.type.name == "timestamp" and ("tz" in kind.name) != bool(stored.arrow.tz):
        # ORC has two types for these, and Java reads neither as the other. Imported files often have the wrong one.
        found = "timestamptz" if stored.arrow.tz else "timestamp"
        yield error("D-TYPE", entry.path, f"The stored type of {name}", kind, found, _CONVERT)
    elif kind.name == stored.type.name == "struct":
        yield from _check_struct(entry, kind.fields, stored, f"{name}.", context)
    elif kind.name in NESTED:
        for part, inner in zip(kind.fields, stored.children, strict=False):
            yield from _check_type(entry, part, f"{name}.{part.name}", inner, context)


def check_statistics(entry: Entry, metrics: Metrics, file: DataFile, context: ScanContext) -> Iterator[Finding]:
    columns = columns_of(entry, context)
    with reader_errors():
        statistics = list(file.statistics()) if any(metrics[:5]) else []
    for found in statistics:
        column = columns.get(found.column.id)  # type: ignore[arg-type]
        if column is None or column.field.type.name in UNORDERED or not found.column.reads_as(column.field.type, 3):
            continue
        key = column.field.id
        for what, said, real in (("value", metrics.values, found.values), ("null", metrics.nulls, found.nulls)):
            if is_plain(column) and real is not None and said.get(key, real) != real:
                subject = f"The footer's {what} count of {column.path} is not the manifest's"
                yield error("D-STATS", entry.path, subject, said[key], real)
        yield from _check_range(entry, metrics, column, found)


def _check_range(entry: Entry, metrics: Metrics, column: Placed, found: ColumnStatistics) -> Iterator[Finding]:
    kind = column.field.type
    lower, upper = (decode_bound(kind, side.get(column.field.id)) for side in (metrics.lower, metrics.upper))
    for pair in found.ranges:
        least, most = (_comparable(kind, found.column, value) for value in pair)
        below = lower is not None and least is not None and least < lower
        above = upper is not None and most is not None and most > upper
        if isinstance(least, bytes):  # a footer may cut its values shorter than the manifest's bounds
            below = below and not lower.startswith(least)
            above = above and not (16 <= len(most) < len(upper) and upper.startswith(most[:-4]))
        if below or above:
            expected, real = (
                " to ".join(show(kind, value) for value in ends) for ends in ((lower, upper), (least, most))
            )
            yield error(
                "D-STATS", entry.path, f"The footer's range of {column.path} is outside the bounds", expected, real
            )
            return


def _comparable(kind: Type, stored: FileColumn, value: Any) -> Any:
    if kind.name == "decimal" and isinstance(value, bytes):
        return int.from_bytes(value, "big", signed=True)
    if kind.name in TIMESTAMPS or kind.name == "time":
        times, over = rescaling(kind, stored.arrow)
        return value * times // over if isinstance(value, int) else None
    return None if kind.name == "uuid" and stored.type.name == "string" else value


def check_blob(entry: Entry, blobs: dict[int, Blob]) -> Iterator[Finding]:
    blob, subject = blobs.get(entry.offset or 0), f"The vector for {entry.target}"
    if blob is None:
        yield error("D-PUFFIN", entry.path, subject, f"a blob at offset {entry.offset}", f"blobs at {sorted(blobs)}")
        return
    pairs = {
        "type": ("deletion-vector-v1", blob.type),
        "length": (entry.length, blob.length),
        "compression": (None, blob.codec),
        "data file": (entry.target, blob.properties.get("referenced-data-file")),
        "cardinality": (entry.rows, blob.properties.get("cardinality")),
    }
    for what, (expected, found) in pairs.items():
        if str(expected) != str(found):
            yield error("D-PUFFIN", entry.path, f"{subject} has another {what} in the footer", expected, found)
