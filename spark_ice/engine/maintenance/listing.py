"""A table's files: those in storage, and those that its snapshots use. All on the driver, with no Spark job."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from py4j.protocol import Py4JJavaError

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import LOCATION
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import ServiceError, SparkIceError
from spark_ice.metadata.locations import absolute, is_remote

_MANIFEST = "org.apache.iceberg.ManifestFile"
_SIZE = ("org.apache.iceberg.ContentFile", "fileSizeInBytes")
_COLUMNS = ["content", "file_path", "file_format", "file_size_in_bytes", "record_count", "partition"]
_DELETE_BATCH = 1000


@dataclass(frozen=True)
class StoredFile:
    location: str
    size: int
    modified_ms: int


class Store:
    """Storage as the table's own FileIO reaches it, so that S3 needs no Hadoop file system."""

    def __init__(self, table: LoadedTable) -> None:
        self._jvm = table.jvm
        with translated():
            self._io = table.java.io()

    @property
    def is_hadoop(self) -> bool:
        return self._is_a("org.apache.iceberg.hadoop.HadoopFileIO")

    def can_list(self, folder: str) -> bool:
        return self._is_local(folder) or self._is_a("org.apache.iceberg.io.SupportsPrefixOperations")

    def files(self, folder: str) -> list[StoredFile]:
        """Every file below the folder, hidden ones too."""
        if self._is_local(folder):  # Hadoop starts a process for each local file that it lists
            return list(_local_files(absolute(folder)))
        with translated():
            found = self._jvm.list_of(self._io.listPrefix(folder.rstrip("/") + "/"))  # t/, or S3 would list t_2 too
            getters = ("location", "size", "createdAtMillis")
            columns = [self._jvm.texts(found, ("org.apache.iceberg.io.FileInfo", getter)) for getter in getters]
        rows = zip(*columns, strict=True)
        return [StoredFile(path, int(size), int(time)) for path, size, time in rows if not path.endswith("/")]

    def sizes(self, locations: Iterable[str]) -> dict[str, int]:
        """The sizes of those of the files that exist."""
        with translated():
            files = ((location, self._io.newInputFile(location)) for location in locations)
            return {location: int(file.getLength()) for location, file in files if file.exists()}

    def exists(self, location: str) -> bool:
        if location.startswith("file:"):
            return os.path.lexists(absolute(location))
        with translated():
            return bool(self._io.newInputFile(location).exists())

    def read(self, location: str, most: int = 2**31 - 9) -> bytes | None:
        """The start of a file, or None if it is gone."""
        try:
            with translated():
                stream = self._io.newInputFile(location).newStream()
                try:
                    return bytes(stream.readNBytes(most))
                finally:
                    stream.close()
        except SparkIceError:
            if self.exists(location):
                raise
            return None

    def delete(self, locations: Sequence[str]) -> list[str]:
        """Delete as many as can be deleted, and return the others."""
        left: list[str] = []
        for start in range(0, len(locations), _DELETE_BATCH):
            batch = list(locations[start : start + _DELETE_BATCH])
            # Hadoop reports a file that it may not delete by a return value, which Iceberg drops.
            if not self._delete(batch) or self.is_hadoop or self._is_local(batch[0]):
                left += filter(self.exists, batch)
        return left

    def _delete(self, batch: list[str]) -> bool:
        try:
            if self._is_a("org.apache.iceberg.io.SupportsBulkOperations"):
                self._io.deleteFiles(batch)
            else:
                for location in batch:
                    self._io.deleteFile(location)
        except Py4JJavaError:
            return False
        return True

    def _is_a(self, class_name: str) -> bool:
        return bool(self._jvm.cls("py4j.reflection.TypeUtil").isInstanceOf(class_name, self._io))

    def _is_local(self, location: str) -> bool:
        """A path without a scheme is in Hadoop's default file system."""
        if is_remote(location) or location.startswith("file:"):
            return not is_remote(location)
        settings = self._io.getConf() if self._is_a("org.apache.hadoop.conf.Configurable") else None
        return settings is None or not is_remote(settings.get("fs.defaultFS", "file:///"))


@dataclass(frozen=True)
class Manifest:
    """`is_live` is False if it has only removed files. Its JVM object is at `index` in the Java list `listed`."""

    path: str
    size: int
    spec_id: int
    holds_deletes: bool = False
    is_live: bool = True
    listed: Any = None
    index: int = 0


def manifests_of(table: LoadedTable, snapshots: Iterable[int], *, lenient: bool = False) -> list[Manifest]:
    """The distinct manifests of these snapshots. `lenient` passes over a manifest list that is gone."""
    jvm, store = table.jvm, Store(table)
    with translated():
        io, found = table.java.io(), jvm.cls("java.util.HashSet")()
    for snapshot_id in snapshots:
        with translated():
            snapshot = table.metadata.snapshot(snapshot_id)
        try:
            with translated():
                found.addAll(snapshot.allManifests(io))
        except SparkIceError:
            if not lenient or (location := snapshot.manifestListLocation()) is None or store.exists(location):
                raise
    with translated():
        listed = jvm.list_of(found)
        getters = ("path", "length", "partitionSpecId", "content", "hasAddedFiles", "hasExistingFiles")
        rows = zip(*(jvm.texts(listed, (_MANIFEST, getter)) for getter in getters), strict=True)
    return [
        Manifest(path, int(size), int(spec), kind != "DATA", "true" in live, listed, at)
        for at, (path, size, spec, kind, *live) in enumerate(rows)
    ]


def live_manifests(table: LoadedTable) -> list[Manifest]:
    """Main's manifests, but for those with only removed files, which the next commit drops anyway."""
    head = table.state.head()
    return [] if head is None else [manifest for manifest in manifests_of(table, [head]) if manifest.is_live]


def live_files(
    table: LoadedTable, manifests: Collection[Manifest], *, lenient: bool = False
) -> Iterator[tuple[str, int]]:
    """The location and size of each data or delete file that these manifests hold. One manifest is open at a time.

    `lenient` passes over a manifest that is gone.
    """
    jvm = table.jvm
    with translated():
        io, specs, columns = table.java.io(), table.metadata.specsById(), jvm.list_of(_COLUMNS)
    for manifest in (manifest for manifest in manifests if manifest.is_live):
        try:
            with translated():
                read = getattr(jvm.iceberg("ManifestFiles"), "readDeleteManifest" if manifest.holds_deletes else "read")
                files = drained(table, read(manifest.listed.get(manifest.index), io, specs).select(columns))
                found = file_sizes(table, files)
        except SparkIceError:
            if not lenient or Store(table).exists(manifest.path):
                raise
        else:
            yield from found.items()


def file_sizes(table: LoadedTable, files: Any) -> dict[str, int]:
    """The location and size of each of a Java list of data or delete files."""
    return dict(zip(table.jvm.texts(files, LOCATION), map(int, table.jvm.texts(files, _SIZE)), strict=True))


def drained(table: LoadedTable, closeable: Any) -> Any:
    try:
        return table.jvm.list_of(closeable)
    finally:
        closeable.close()


def _local_files(folder: str) -> Iterator[StoredFile]:
    """Links are left out: what they lead to does not lie under the folder."""
    try:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from _local_files(entry.path)
            elif entry.is_file(follow_symlinks=False) and (status := _status(entry)):
                yield StoredFile(f"file:{entry.path}", status.st_size, status.st_mtime_ns // 10**6)
    except FileNotFoundError:
        return
    except OSError as error:
        raise ServiceError(f"Can't list {folder}: {error.strerror}. Check its permissions.") from error


def _status(entry: os.DirEntry[str]) -> os.stat_result | None:
    try:
        return entry.stat()
    except FileNotFoundError:  # a writer has just renamed or removed it
        return None
