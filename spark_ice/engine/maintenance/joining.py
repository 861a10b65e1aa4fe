"""Merges Parquet files by copying their row groups as they are. No row is decoded, and no Spark job runs."""

from __future__ import annotations

import logging
import re
import uuid
from collections.abc import Collection
from contextlib import closing
from typing import Any

from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import FILE, LOCATION
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.health import Candidates
from spark_ice.engine.maintenance.listing import drained
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.fields import walk

log = logging.getLogger(__name__)
_PARQUET = "org.apache.iceberg.shaded.org.apache.parquet."
_CHUNK, _STATISTICS = f"{_PARQUET}hadoop.metadata.ColumnChunkMetaData", f"{_PARQUET}column.statistics.Statistics"
_UNUSED_BLOCK_SIZE = 128 << 20  # it only says where to pad, and there is no padding


class _Unfit(SparkIceError):
    """These files need a rewrite that decodes their rows."""


class Join:
    """One new file for each group that a compaction has planned on this version of the table.

    The rows must have no deletes and no row ids, since a copy applies neither.
    """

    def __init__(self, table: LoadedTable, found: Candidates, least_row_group: int) -> None:
        self._table, self._jvm, self._found, self._least_row_group = table, table.jvm, found, least_row_group
        self._paths: list[str] = []

    def write(self) -> list[Any] | None:
        """The new files, as entries for a manifest. None, and no file, if a group can't be joined."""
        try:
            with translated():
                nans = self._nan_counts(self._found.files.keys())
                groups = self._jvm.objects(self._found.groups_java)
                return [self._joined(files_of(self._jvm, group), nans) for group in groups]
        except BaseException as failure:
            drafts.delete_files(self._table, self._paths)
            if not isinstance(failure, SparkIceError):
                raise
            log.debug("The files of %s are not joined, but rewritten: %s", self._table.name, failure)
            return None

    def _joined(self, files: list[Any], nans: Any) -> Any:
        jvm, spec, partition = self._jvm, self._table.metadata.spec(), files[0].partition()
        spec_id, locations = spec.specId(), self._table.java.locationProvider()
        if any(f.specId() != spec_id or f.format().name() != "PARQUET" or f.keyMetadata() is not None for f in files):
            raise _Unfit("a file is of another partitioning or format, or is encrypted")
        place = () if spec.isUnpartitioned() else (spec, partition)
        self._paths.append(path := locations.newDataLocation(*place, f"joined-{uuid.uuid4()}.parquet"))
        io = self._table.java.io()
        self._copy([io.newInputFile(file.location(), file.fileSizeInBytes()) for file in files], io.newOutputFile(path))

        with self._reading(written := io.newInputFile(path)) as reader:
            footer = reader.getFooter()
        if written.getLength() < self._least_row_group * footer.getBlocks().size():
            raise _Unfit("the row groups are small")
        metrics = self._metrics(footer, nans)
        if metrics.recordCount() != sum(file.recordCount() for file in files):
            raise _Unfit("the files have other row counts than their manifests say")
        entry = jvm.iceberg("DataFiles").builder(spec).withInputFile(written).withFormat("PARQUET").withMetrics(metrics)
        entry.withSplitOffsets(jvm.iceberg("parquet.ParquetUtil").getSplitOffsets(footer))
        return (entry.withPartition(partition) if place else entry).build()

    def _copy(self, sources: list[Any], target: Any) -> None:
        """One source is open at a time, since an object store has few connections."""
        with self._reading(sources[0]) as reader:
            schema, notes = reader.getFileMetaData().getSchema(), reader.getFileMetaData().getKeyValueMetaData()
        convert, present = self._jvm.iceberg("parquet.ParquetSchemaUtil").convert, self._table.metadata.schema()
        if _all_optional(schema.toString()) != _all_optional(convert(present, "table").toString()):
            raise _Unfit("a file was not written in the table's present schema")
        if not convert(schema).idToName().equals(present.idToName()):  # `e-mail` is stored as `e_x2Dmail`
            raise _Unfit("a column has another name in the files, so its metrics mode would not be found")
        kind = f"{_PARQUET}hadoop.ParquetFileWriter"
        output, mode = self._for_parquet("OutputFile", target), self._jvm.cls(f"{kind}$Mode").CREATE
        with closing(self._jvm.cls(kind)(output, schema, mode, _UNUSED_BLOCK_SIZE, 0)) as writer:
            writer.start()
            for source in sources:
                with self._reading(source) as reader:
                    if not reader.getFileMetaData().getSchema().equals(schema):
                        raise _Unfit("the files' schemas differ")
                    reader.appendTo(writer)
            writer.end(notes)

    def _reading(self, file: Any) -> closing[Any]:
        return closing(self._jvm.cls(f"{_PARQUET}hadoop.ParquetFileReader").open(self._for_parquet("InputFile", file)))

    def _metrics(self, footer: Any, nans: Any) -> Any:
        """Iceberg takes a column's bounds from the row groups that have some, so one without any would be missed."""
        jvm = self._jvm
        chunks = jvm.chain(jvm.each(footer.getBlocks(), (f"{_PARQUET}hadoop.metadata.BlockMetaData", "getColumns")))
        statistics = jvm.list_of(jvm.each(chunks, (_CHUNK, "getStatistics")))
        bounded, nulls = (jvm.texts(statistics, (_STATISTICS, name)) for name in ("hasNonNullValue", "getNumNulls"))
        for has_bounds, *counts in zip(bounded, nulls, jvm.texts(chunks, (_CHUNK, "getValueCount")), strict=True):
            if has_bounds != "true" and counts[0] != counts[1]:
                raise _Unfit("a row group has values without bounds")
        config, nothing = jvm.iceberg("MetricsConfig").forTable(self._table.java), jvm.cls("java.util.ArrayList")()
        found = jvm.iceberg("parquet.ParquetUtil").footerMetrics(footer, nothing.stream(), config)
        totals = (found.recordCount(), found.columnSizes(), found.valueCounts(), found.nullValueCounts(), nans)
        return jvm.iceberg("Metrics")(*totals, found.lowerBounds(), found.upperBounds())

    def _nan_counts(self, paths: Collection[str]) -> Any:
        """A footer does not count NaN. So files are joined only if their entries agree that they have none."""
        jvm, state = self._jvm, self._table.state
        if not any(field["type"] in ("float", "double") for _, field in walk(state.fields)):
            return None
        scan = self._table.java.newScan().useSnapshot(state.head()).includeColumnStats()
        tasks = drained(self._table, scan.planFiles())
        places = (at for at, path in enumerate(jvm.texts(tasks, FILE, LOCATION)) if path in paths)
        found = [jvm.cls("java.util.TreeMap")(tasks.get(at).file().nanValueCounts() or {}) for at in places]
        first, *others = {counts.toString() for counts in found}
        if others or re.search("=[^0]", first):
            raise _Unfit("a file may hold NaN")
        return found[0]

    def _for_parquet(self, kind: str, file: Any) -> Any:
        """A file of the table's own FileIO, as Parquet's library takes it."""
        adapter = self._jvm.hidden("org.apache.iceberg.parquet.ParquetIO", "file", f"org.apache.iceberg.io.{kind}")
        if adapter is None:
            raise _Unfit("this release of Iceberg opens Parquet files in another way")
        return adapter.invoke(None, self._jvm.arguments(file))


def files_of(jvm: Jvm, group: Any) -> list[Any]:
    return jvm.objects(jvm.each(group.fileScanTasks(), FILE))


def _all_optional(schema: str) -> str:
    """Spark writes an optional column as a required one where its query can give no null."""
    return re.sub(r"(?m)^( *)required ", r"\1optional ", schema)
