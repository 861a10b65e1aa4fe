"""The parts of maintenance for which Iceberg has no procedure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.engine.jvm.drafts import draft_of
from spark_ice.engine.jvm.manifests import Comparison, FileScan
from spark_ice.engine.jvm.scans import FileReader
from spark_ice.engine.loaded import Draft, LoadedTable
from spark_ice.engine.rowsql import comparable
from spark_ice.engine.session import Engine, view
from spark_ice.iceberg.state import Snapshot
from spark_ice.names import quote


def without_deletes(table: LoadedTable, delete_files: Any) -> Draft:
    """A `replace` snapshot on main's head that drops these delete files.

    Iceberg's own commit would replay the removal after a rollback, onto a snapshot that still needs them.
    """

    def prepare(transaction: Any) -> Any:
        rewrite = transaction.newRewrite()
        for file in table.jvm.objects(delete_files):
            rewrite.deleteFile(file)
        return rewrite

    return draft_of(table, prepare)


def checksums(engine: Engine, table: LoadedTable, snapshot: Snapshot) -> list[tuple[int, int]]:
    """The row count and checksum of what a commit touched, before and after it. Other files are not read."""
    diff, reader = Comparison(table, snapshot.parent, snapshot.id).diff, FileReader(engine, table)

    def measure(scans: Sequence[FileScan]) -> tuple[int, int]:
        return _checksum(engine, reader.read(scans)) if scans else (0, 0)

    try:
        return [measure([*diff.removed, *diff.before]), measure([*diff.added, *diff.after])]
    finally:
        reader.close()


def _checksum(engine: Engine, rows: DataFrame) -> tuple[int, int]:
    """The sum of the rows' hashes, which minds repeats and ignores order."""
    terms = []
    for field in rows.schema:
        # Spark's hash skips nulls, so it would not notice a value that moved to the next column or array slot.
        value = comparable(quote(field.name), field.dataType)
        nested = isinstance(field.dataType, T.StructType | T.ArrayType | T.MapType)
        terms += [f"{quote(field.name)} IS NULL", value, *([f"CAST({value} AS STRING)"] if nested else [])]
    total = f"sum(CAST(xxhash64({', '.join(terms)}) AS DECIMAL(38, 0)))"
    count, digest = engine.rows(f"SELECT count(*), {total} FROM {view('rows')}", {"rows": rows})[0]
    return count, int(digest or 0)
