"""A compaction in two parts: the slow one writes its files and manifests, and a short one commits them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.health import Candidates, file_filter
from spark_ice.engine.maintenance.joining import Join, files_of
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict
from spark_ice.iceberg.state import Snapshot


class Swap:
    """Call `join` or `rewrite`, and then `commit`. Until then the table does not change."""

    def __init__(self, engine: Engine, table: LoadedTable) -> None:
        self._engine, self._jvm, self._table = engine, engine.jvm, table
        self._added: list[str] = []
        self._transaction: Any = None

    def join(self, found: Candidates, least_row_group: int) -> bool:
        """Copy each group's files into one. False, with nothing left behind, if any group can't be joined."""
        if (added := Join(self._table, found, least_row_group).write()) is None:
            return False
        with translated():
            removed = [file for group in self._jvm.objects(found.groups_java) for file in files_of(self._jvm, group)]
        self._prepare(next(self._table.state.ancestors(self._table.state.head())), removed, added)
        return True

    def rewrite(self, *, sort: bool, where: str | None, options: Mapping[str, str]) -> tuple[int, int]:
        """What `rewrite_data_files` does; with `sort`, in the table's order. Returns the old files' count and size."""
        jvm, engine, only = self._jvm, self._engine.fork(), file_filter(self._engine, self._table, where)
        with engine.activated():
            for key in [key for key in engine.settings.all() if key.startswith("spark.wap.")]:
                engine.java.conf().unset(key)
            # Iceberg's action always commits, so it gets a copy of the table whose commits go nowhere.
            operations = self._table.java.newTransaction().table().operations()
            copy = jvm.iceberg("BaseTable")(operations, self._table.java.name())
            action = jvm.iceberg("spark.actions.SparkActions").get(engine.java).rewriteDataFiles(copy)
            result = (action.sort() if sort else action.binPack()).options(dict(options)).filter(only).execute()
            if not result.rewrittenDataFilesCount():
                return 0, 0
            rewritten = LoadedTable(jvm, self._table.name, copy)
            snapshot, start, *_ = rewritten.state.ancestors(rewritten.state.head())
            files = Comparison(rewritten, start.id, snapshot.id)
            removed, added = map(jvm.objects, files.data_files)
            removed += jvm.objects(files.delete_files[0])
            drafts.delete_manifests(rewritten, [snapshot.id])
            self._prepare(start, removed, added)
            return result.rewrittenDataFilesCount(), result.rewrittenBytesCount()

    def commit(self) -> None:
        """On top of later appends, but not if a later commit touched one of the old files."""
        if self._transaction is not None:
            with self._deleting_on_conflict():
                self._transaction.commitTransaction()

    def _prepare(self, start: Snapshot, removed: list[Any], added: list[Any]) -> None:
        """The new files take the sequence number of `start`, so that later equality deletes apply to them too."""
        with self._deleting_on_conflict():
            self._added = [file.location() for file in added]
            self._transaction = self._table.java.newTransaction()
            update = self._transaction.newRewrite().validateFromSnapshot(start.id)
            update.dataSequenceNumber(start.sequence)
            for file in removed:
                update.deleteFile(file)
            for file in added:
                update.addFile(file)
            update.commit()  # within the transaction

    @contextmanager
    def _deleting_on_conflict(self) -> Iterator[None]:
        try:
            with translated():
                yield
        except CommitConflict:
            # A commit that was sent twice conflicts with itself, and then the table has the new files.
            now = self._engine.load(self._table.name).state
            later = now.between(self._table.state.head(), now.head())
            if later is not None and all(commit.operation != "replace" for commit in later):
                drafts.delete_files(self._table, self._added)
            raise
