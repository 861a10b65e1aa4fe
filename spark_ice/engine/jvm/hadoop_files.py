"""Files behind Hadoop's FileSystem (s3a://, hdfs://, ...), reached with the session's own settings."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from spark_ice.engine.failures import translated
from spark_ice.errors import ConfigError, QueryError, ServiceError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_CHUNK = 4 << 20


@dataclass(frozen=True)
class FileStatus:
    path: str
    is_folder: bool
    size: int
    modified: int


class HadoopFiles:
    """Lists and reads files through the driver's JVM."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark: Any = spark

    def status(self, path: str) -> FileStatus | None:
        with _translated(path):
            system, where = self._locate(path)
            return _status(system.getFileStatus(where)) if system.exists(where) else None

    def glob(self, pattern: str) -> list[FileStatus]:
        with _translated(pattern):
            system, where = self._locate(pattern)
            return [_status(found) for found in system.globStatus(where) or ()]

    def children(self, folder: str) -> list[FileStatus]:
        with _translated(folder):
            system, where = self._locate(folder)
            return [_status(found) for found in system.listStatus(where)]

    def open(self, path: str) -> BinaryIO:
        with _translated(path):
            system, where = self._locate(path)
            return io.BufferedReader(_Stream(path, system.open(where), system.getFileStatus(where).getLen()))

    def _locate(self, path: str) -> tuple[Any, Any]:
        where = self._spark._jvm.org.apache.hadoop.fs.Path(path)
        return where.getFileSystem(self._spark._jsparkSession.sessionState().newHadoopConf()), where


class _Stream(io.RawIOBase):
    def __init__(self, path: str, stream: Any, size: int) -> None:
        self._path, self._stream, self._size, self._at = path, stream, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        with _translated(self._path):
            self._stream.seek(self._at)
            data = self._stream.readNBytes(min(len(buffer), _CHUNK))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._stream.close()


def _status(found: Any) -> FileStatus:
    path, modified = found.getPath().toString(), found.getModificationTime()
    if path.startswith("s3"):  # A listing can have milliseconds, and a look at one object has whole seconds.
        modified -= modified % 1000
    return FileStatus(path, found.isDirectory(), found.getLen(), modified)


@contextlib.contextmanager
def _translated(path: str) -> Iterator[None]:
    try:
        with translated():
            yield
    except (QueryError, ConfigError) as error:
        if re.search("No FileSystem for scheme|FileSystem not found", f"{error} {error.__cause__}"):
            raise ConfigError(
                f"Spark has no file system for {path}. Add its connector to the session's jars; "
                "for S3 that is org.apache.hadoop:hadoop-aws, with an s3a:// path."
            ) from error
        raise (ServiceError if isinstance(error, QueryError) else ConfigError)(f"Can't read {path}: {error}") from error
