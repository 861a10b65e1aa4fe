"""Plans the files that differ between two snapshots, and reads them as signed rows."""

from __future__ import annotations

from functools import cached_property

from pyspark.sql import DataFrame

from spark_ice.changes.netting import SIGN, expand, net
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import Comparison, FileDiff
from spark_ice.engine.jvm.scans import FileReader, read_snapshot
from spark_ice.engine.key_sets import ONE_TASK_ROWS
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.errors import SnapshotNotFound, UsageError
from spark_ice.iceberg.fields import breaks_files
from spark_ice.iceberg.state import TableState

SMALL_TABLE_ROWS = 1_000_000
"""Below this size any way to a result is quick, so the changes are not weighed against a full read."""
_MOST_STRETCHES = 16
_ONE_TASK_FILES = 32


def stretches(state: TableState, start: int | None, end: int | None) -> list[tuple[int | None, int | None]]:
    """The parts of a range that lie between its compactions, which change files but no row."""
    commits = None if start is None else state.between(start, end)
    if commits is None:
        return [(start, end)]
    parts: list[tuple[int | None, int | None]] = []
    for commit in commits:
        if commit.operation == "replace":
            continue
        if parts and parts[-1][1] == commit.parent:
            parts[-1] = (parts[-1][0], commit.id)
        else:
            parts.append((commit.parent, commit.id))
    return parts if len(parts) <= _MOST_STRETCHES else [(start, end)]


def replaced_column(state: TableState, snapshot: int | None) -> str | None:
    """A column that the snapshot's files don't fit. REPLACE TABLE keeps a column's id, whatever its new type."""
    snapshots = state.raw.get("snapshots") or ()
    written = next((raw.get("schema-id") for raw in snapshots if raw["snapshot-id"] == snapshot), None)
    schema = next((schema for schema in state.raw.get("schemas") or () if schema["schema-id"] == written), None)
    if schema is None or (column := breaks_files(schema["fields"], state.fields)) is None:
        return None
    return column if state.between(snapshot, state.head()) is None else None  # main's own past has only evolved


class ChangeSet:
    """The change from `start` to `end` (None is the empty table). Its DataFrames are readable until `close()`.

    `files` spares the comparison of manifests, if another change set has made it.
    """

    def __init__(
        self, engine: Engine, table: LoadedTable, start: int | None, end: int | None, files: FileDiff | None = None
    ) -> None:
        for snapshot in (start, end):
            if snapshot is not None and snapshot not in table.state.snapshots:
                raise SnapshotNotFound(
                    f"{table.name} has no snapshot {snapshot}. It may have expired.", table=table.name, point=snapshot
                )
        self.engine, self.table, self.start, self.end = engine, table, start, end
        self._reader, self._files = FileReader(engine, table), files

    @cached_property
    def files(self) -> FileDiff:
        if self._files is not None:
            return self._files
        parts = stretches(self.table.state, self.start, self.end)
        files = sum((Comparison(self.table, *part).diff for part in parts), FileDiff())
        if len(parts) > 1 and not files.only_adds:  # the same files may have changed in each part
            return min(files, Comparison(self.table, self.start, self.end).diff, key=lambda diff: diff.bytes)
        return files

    @cached_property
    def signed(self) -> DataFrame:
        """Rows with +1 or -1 in `SIGN`, whose sum is the change. A row that did not change may come with both."""
        self._require_readable()
        files, read = self.files, self._reader.read
        parts: dict[str, tuple[DataFrame, int]] = {}
        with translated():
            if files.added:
                parts["added"] = (read(files.added), 1)
            if files.removed:
                parts["removed"] = (read(files.removed), -1)
            # Of a file that stays, only the deleted rows are needed: those deleted at the end but not at the start.
            for label, scans, sign in (("before", files.before, 1), ("after", files.after, -1)):
                if with_deletes := [scan for scan in scans if scan.deletes]:
                    parts[label] = (read(with_deletes).where("_deleted"), sign)
        parts = parts or {"added": (read_snapshot(self.engine, self.table, None), 1)}
        selects = (f"SELECT *, {sign} AS {SIGN} FROM {view(label)}" for label, (_, sign) in parts.items())
        return self.engine.sql(" UNION ALL ".join(selects), {label: rows for label, (rows, _) in parts.items()})

    @cached_property
    def gathered(self) -> DataFrame:
        """`signed`, for grouping. A small change goes to one task, as a shuffle would cost more than reading it."""
        is_small = self.files.records <= ONE_TASK_ROWS and len(self.files.paths) <= _ONE_TASK_FILES
        return self.signed.coalesce(1) if is_small else self.signed

    def net(self, signed: DataFrame | None = None) -> DataFrame:
        """The rows that really came (+1) or went (-1). `signed` may be a selection from `self.signed`."""
        if self.files.only_adds:
            return self.signed if signed is None else signed
        return expand(self.engine, net(self.engine, self.gathered if signed is None else signed))

    def _require_readable(self) -> None:
        for snapshot in () if self.start == self.end else (self.start, self.end):
            if column := replaced_column(self.table.state, snapshot):
                raise UsageError(
                    f"{self.table.name} was replaced after snapshot {snapshot}, whose rows don't fit today's column"
                    f" {column!r}. Read that snapshot by itself, or take the changes from a later one.",
                    table=self.table.name,
                )

    def close_when_unused(self) -> None:
        self._reader.close_when_unused()

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> ChangeSet:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
