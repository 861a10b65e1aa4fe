"""A table of the kit's own that the driver reads whole and appends to, with no Spark job."""

from __future__ import annotations

import json
import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.iceberg.properties import DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX
from spark_ice.iceberg.state import now_ms
from spark_ice.names import TableName

log = logging.getLogger(__name__)
_MOST_FILES = 8
_KEPT_MS = 86_400_000
_PROPERTIES = {
    "format-version": "2",
    "write.format.default": "parquet",
    DELETE_AFTER_COMMIT: "true",
    PREVIOUS_VERSIONS_MAX: "10",
}

Rows = Any
"""A `pyarrow.Table`. PyArrow is slow to import, and most jobs never get here."""


class SmallTable:
    """Holds a set of rows: they may come back twice, or not at all, and the reader has to tell which it needs.

    `columns` gives each one's type, which is `string` or `long`.
    """

    def __init__(self, jvm: Jvm, spark_catalog: Any, name: TableName, columns: Mapping[str, str]) -> None:
        self.name = name
        self._jvm = jvm
        self._columns = columns
        with translated():
            self._catalog = spark_catalog.icebergCatalog()
            self._identifier = jvm.iceberg("catalog.TableIdentifier").of(jvm.array("java.lang.String", name.parts[1:]))

    def read(self) -> Rows:
        """The rows of main's data files. There are none in a table or a file that is gone, or in a damaged file."""
        table = self._find()
        return self._together([rows for _, rows in self._contents(table, self._files(table))] if table else [])

    def append(self, values: Mapping[str, Sequence[object]], comment: str, kept: Callable[[Rows], Rows]) -> Rows:
        """Commit these columns, and return them as rows. Makes the table if need be.

        Once there are many files they are merged in the same commit, and only their `kept` rows stay.
        """
        import pyarrow as pa

        table, new = self._find() or self._create(comment), pa.table(dict(values), schema=self._schema())
        files, rows = self._files(table), new
        merged = self._contents(table, files) if len(files) >= _MOST_FILES else []
        if merged:
            # Two jobs may merge the same files at once. That repeats rows, which the next merge takes out.
            every = self._together([*(kept(old) for _, old in merged), new])
            rows = every.group_by(list(self._columns), use_threads=False).aggregate([])
        with translated():
            update = table.newOverwrite() if merged else table.newAppend()
            for file, _ in merged:
                update.deleteFile(file)
            (update.addFile if merged else update.appendFile)(self._write(table, rows))
            update.commit()
        if merged:
            self._expire(table)
        return new

    def _find(self) -> Any:
        with translated():
            self._catalog.invalidateTable(self._identifier)
            return self._catalog.loadTable(self._identifier) if self._catalog.tableExists(self._identifier) else None

    def _create(self, comment: str) -> Any:
        columns = enumerate(self._columns.items(), 1)
        fields = [{"id": number, "name": name, "type": kind, "required": False} for number, (name, kind) in columns]
        try:
            with translated():
                schema = self._jvm.iceberg("SchemaParser").fromJson(json.dumps({"type": "struct", "fields": fields}))
                builder = self._catalog.buildTable(self._identifier, schema)
                return builder.withProperties({**_PROPERTIES, "comment": comment}).create()
        except SparkIceError:
            if (table := self._find()) is None:
                raise
            return table  # another job made it in the same moment

    def _files(self, table: Any) -> list[Any]:
        with translated():
            tasks = table.newScan().planFiles()
            try:
                return [task.file() for task in self._jvm.objects(tasks)]
            finally:
                tasks.close()

    def _contents(self, table: Any, files: Sequence[Any]) -> list[tuple[Any, Rows]]:
        """Those of the files that can be read, each with its rows."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        found = []
        for file in files:
            try:
                parquet = pq.ParquetFile(pa.BufferReader(self._bytes(table, file)), page_checksum_verification=True)
                found.append((file, parquet.read().select(list(self._columns)).cast(self._schema())))
            except (pa.ArrowException, OSError, KeyError) as damage:
                log.warning("The file %s of %s is gone or can't be read: %s", file.location(), self.name, damage)
        return found

    def _bytes(self, table: Any, file: Any) -> bytes:
        with translated():
            source = table.io().newInputFile(file.location(), file.fileSizeInBytes())
            if not source.exists():
                return b""
            stream = source.newStream()
            try:
                return self._jvm.written(stream.transferTo)
            finally:
                stream.close()

    def _write(self, table: Any, rows: Rows) -> Any:
        import pyarrow as pa
        import pyarrow.parquet as pq

        stored = json.loads(self._jvm.iceberg("SchemaParser").toJson(table.schema()))["fields"]
        ids = {field["name"]: field["id"] for field in stored if self._columns.get(field["name"]) == field["type"]}
        if len(ids) < len(self._columns) or not table.spec().isUnpartitioned():
            raise UsageError(f"{self.name} is the kit's own, and its columns or partitions were changed.")
        fields = [field.with_metadata({"PARQUET:field_id": str(ids[field.name])}) for field in self._schema()]
        buffer, rows = pa.BufferOutputStream(), rows.select(list(self._columns)).cast(pa.schema(fields))
        pq.write_table(rows, buffer, compression="zstd", write_page_checksum=True, store_schema=False)
        content = buffer.getvalue().to_pybytes()
        location = table.locationProvider().newDataLocation(f"{uuid.uuid4()}.parquet")
        stream = table.io().newOutputFile(location).create()
        try:
            stream.write(content)
        finally:
            stream.close()
        file = self._jvm.iceberg("DataFiles").builder(table.spec()).withPath(location).withFormat("parquet")
        return file.withFileSizeInBytes(len(content)).withRecordCount(rows.num_rows).build()

    def _expire(self, table: Any) -> None:
        """The last few snapshots stay at any age, since another job may be reading one."""
        try:
            with translated():
                table.expireSnapshots().expireOlderThan(now_ms() - _KEPT_MS).retainLast(_MOST_FILES).commit()
        except SparkIceError as failure:
            log.warning("The old snapshots of %s are left for maintenance: %s", self.name, failure)

    def _schema(self) -> Any:
        import pyarrow as pa

        return pa.schema({name: pa.int64() if kind == "long" else pa.string() for name, kind in self._columns.items()})

    def _together(self, parts: Sequence[Rows]) -> Rows:
        import pyarrow as pa

        return pa.concat_tables([self._schema().empty_table(), *parts])
