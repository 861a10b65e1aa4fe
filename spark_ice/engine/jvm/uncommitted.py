"""Rows written as files that no commit names yet, and the snapshot that would add them to main."""

from __future__ import annotations

import json
from collections.abc import Mapping

from pyspark.sql import DataFrame

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.evolve import write_in
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.loaded import Draft, LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import MAIN, Snapshot


class Written:
    """The write leaves a snapshot on the version that it began from. For any later version, one is drafted anew."""

    def __init__(self, engine: Engine, table: LoadedTable, rows: DataFrame, *, overwrite: bool = False) -> None:
        self._table = table
        self._files: Comparison | None = None
        with translated():
            self._transaction = table.java.newTransaction()  # never committed
            self._base = self._transaction.startMetadata().metadataFileLocation()
            write_in(engine, table.name.catalog, self._transaction, rows, overwrite=overwrite)
            self._java = self._transaction.currentMetadata().currentSnapshot()
            self._raw = json.loads(table.jvm.iceberg("SnapshotParser").toJson(self._java))
        self._snapshot = Snapshot.parse(self._raw)
        self.rows = self._snapshot.count("added-records")

    def draft(self, table: LoadedTable, summary: Mapping[str, str]) -> Draft:
        if self._files is None and table.state.metadata_location == self._base:
            raw = {**self._raw, "summary": {**self._snapshot.summary, **summary}}
            with translated():
                return Draft(Snapshot.parse(raw), table.jvm.iceberg("SnapshotParser").fromJson(json.dumps(raw)))
        if self._files is None:
            self.list_files()
            drafts.delete_manifests(self._table, [Draft(self._snapshot, self._java)])
        return drafts.draft(table, MAIN, self._files, summary)

    def list_files(self) -> None:
        """Read the new files' entries, which must happen before the first snapshot's manifests are deleted."""
        if self._files is None:
            with translated():
                inside = LoadedTable(self._table.jvm, self._table.name, self._transaction.table())
                files = Comparison(inside, self._snapshot.parent, self._snapshot.id)
                drafts.is_empty(files)  # reads the manifests, once
            self._files = files
