"""Reads one snapshot of a table after another, and each manifest and file only once."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent


class SnapshotReader:
    """For tables of format version 2 without equality deletes. It keeps what the last snapshot used."""

    def __init__(self, columns):
        self._columns, self._kept = list(columns), {}

    def rows(self, table, snapshot):
        """None if the snapshot has no data file."""
        used = {}

        def once(key, read):
            used[key] = self._kept[key] if key in self._kept else read()
            return used[key]

        def entries(manifest):
            return once(manifest.manifest_path, lambda: manifest.fetch_manifest_entry(table.io))

        def content(file, columns):
            return once(file.file_path, lambda: _parquet(table.io, file.file_path, columns))

        files = [entry.data_file for manifest in snapshot.manifests(table.io) for entry in entries(manifest)]
        deleted = {}
        for file in (file for file in files if file.content != DataFileContent.DATA):
            for row in content(file, ["file_path", "pos"]).to_pylist():
                deleted.setdefault(row["file_path"], set()).add(row["pos"])
        parts = [
            _without(content(file, self._columns), deleted.get(file.file_path))
            for file in files
            if file.content == DataFileContent.DATA
        ]
        self._kept = used
        return pa.concat_tables(parts, promote_options="default") if parts else None


def _parquet(io, path, columns):
    with io.new_input(path).open() as file:
        return pq.ParquetFile(pa.BufferReader(file.read())).read(columns, use_threads=False).select(columns)


def _without(rows, positions):
    if not positions:
        return rows
    return rows.filter(pc.invert(pc.is_in(pa.arange(0, len(rows)), pa.array(positions, pa.int64()))))
