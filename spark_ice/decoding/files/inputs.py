"""Turns files, folders and globs into a list of files."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import unquote

from spark_ice.engine.jvm.hadoop_files import FileStatus, HadoopFiles
from spark_ice.errors import ConfigError, DataError, ServiceError, UsageError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|file:/")
_BOOKKEEPING = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|\..*")
_PARTITION = re.compile(r"[^=]+=[^=]*")
Partition = tuple[tuple[str, str | None], ...]
_TABLE_FOLDERS = {"_delta_log": "Delta", "_spark_metadata": "Spark's file sink", ".hoodie": "Hudi"}
_TABLE_FILES = (".parquet", ".orc", ".avro")


class LocalFiles:
    """The driver's own disk, which needs no JVM."""

    def status(self, path: str) -> FileStatus | None:
        if not os.path.exists(path):
            return None
        found = os.stat(path)
        if not stat.S_ISDIR(found.st_mode) and not stat.S_ISREG(found.st_mode):
            raise UsageError(f"{path} is a pipe or a device, which can't be read twice. Save it to a file first.")
        return FileStatus(path, stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)

    def glob(self, pattern: str) -> list[FileStatus]:
        return [self._present(path) for path in glob.glob(pattern, recursive=True)]

    def children(self, folder: str) -> list[FileStatus]:
        return [self._present(os.path.join(folder, name)) for name in os.listdir(folder)]

    def open(self, path: str) -> BinaryIO:
        try:
            return open(path, "rb")
        except OSError as error:
            raise UsageError(f"Can't read {path}: {error.strerror}.") from error

    def _present(self, path: str) -> FileStatus:
        if found := self.status(path):
            return found
        raise UsageError(f"{path} is a broken link, or was just removed.")


@dataclass(frozen=True)
class InputFile:
    status: FileStatus
    store: LocalFiles | HadoopFiles = field(compare=False)

    @property
    def name(self) -> str:
        return self.status.path

    @property
    def location(self) -> str:
        return self.name if _URI.match(self.name) else "file:" + os.path.join(self._folder, self.base)

    @property
    def _folder(self) -> str:
        return os.path.realpath(os.path.dirname(self.name))

    @property
    def base(self) -> str:
        return os.path.basename(self.name)

    @property
    def partition(self) -> Partition:
        """The values of the `name=value` folders directly above the file, which Hive's layout leaves out of it."""
        parts = list(itertools.takewhile(_PARTITION.fullmatch, self.location.split("/")[-2::-1]))
        pairs = (part.split("=") for part in reversed(parts))
        return tuple((unquote(k), None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v)) for k, v in pairs)

    def open(self) -> BinaryIO:
        return self.store.open(self.name)

    def require_unchanged(self) -> None:
        if self.store.status(self.name) != self.status:
            raise DataError(
                f"{self.name} changed while it was read. Load it again when it is complete.", path=self.name
            )


@contextlib.contextmanager
def about(path: str) -> Iterator[None]:
    """Gives this path to the DataErrors that have none, and turns the disk's failures into the kit's."""
    try:
        yield
    except DataError as error:
        error.path = error.path or path
        raise
    except OSError as error:
        if isinstance(error, ConnectionError):
            raise
        raise UsageError(f"Can't read {error.filename or path}: {error.strerror or error}.") from error


def find_files(
    paths: Iterable[str | os.PathLike[str]], spark: SparkSession | None, notes: list[str]
) -> list[InputFile]:
    """Every file that the paths name, in order. Only a URI needs `spark`."""
    files: dict[str, InputFile] = {}
    cleared: set[str] = set()
    for path in (os.fspath(path) for path in paths):
        if re.match(r"[^/]+://[^/]*:[^/]*@", path):
            raise UsageError("A path holds a password. Put credentials in the profile instead.")
        store = HadoopFiles(spark) if spark and _URI.match(path) else LocalFiles()
        with about(path):
            found = list(_expand(os.path.expanduser(path), store, notes))
            _refuse_tables_above(found, store, cleared)
        if not found:
            raise UsageError(f"No file was found at {path}.")
        for file in found:
            files.setdefault(file.location, file)
    if not files:
        raise UsageError("Name at least one file to load.")
    return list(files.values())


def require_local_files(paths: Iterable[str]) -> None:
    """Raises for a path on this machine that names no file."""
    for path in paths:
        if not _URI.match(path):
            find_files([path], None, [])


def local_files(path: str) -> list[InputFile]:
    """The files that a path names on this machine; none for a URI of another store."""
    path = re.sub(r"^file:(//(?=/))?", "", path)
    with about(path):
        return [] if _URI.match(path) else list(_expand(os.path.expanduser(path), LocalFiles(), []))


def _expand(path: str, store: LocalFiles | HadoopFiles, notes: list[str]) -> Iterator[InputFile]:
    named = store.status(path)
    if named and not named.is_folder:
        if os.path.basename(path).startswith(("_", ".")):
            raise UsageError(f"Spark can't read {path}, because its name starts with _ or a dot. Rename it.")
        yield InputFile(named, store)
        return
    for file in _walk(store.children(path) if named else _matches(path, store, notes), store, notes):
        yield InputFile(file, store)


def _matches(pattern: str, store: LocalFiles | HadoopFiles, notes: list[str]) -> list[FileStatus]:
    """What a glob names, under the rules for the folders that it leads through."""
    fixed = os.path.dirname(re.split(r"[*?\[{]", pattern)[0])
    root = store.status(fixed or ".")
    depth, kept, seen = len(root.path.rstrip("/")) if root and fixed else 0, [], set[str]()
    for entry in store.glob(pattern):
        folders = list(itertools.accumulate(entry.path[depth:].strip("/").split("/")[:-1], os.path.join))
        if any(_is_hidden(os.path.basename(folder), is_folder=True) for folder in folders):
            notes.append(f"{entry.path}: left out, because the name of a folder above it starts with _ or a dot.")
            continue
        for folder in {fixed or ".", *(os.path.join(fixed, folder) for folder in folders)} - seen:
            seen.add(folder)
            for marker in filter(None, (store.status(os.path.join(folder, name)) for name in _TABLE_FOLDERS)):
                _refuse_table(marker)
        kept.append(entry)
    return kept


def _is_hidden(name: str, *, is_folder: bool) -> bool:
    return name.startswith(("_", ".")) and not (is_folder and "=" in name)


def _refuse_table(entry: FileStatus) -> None:
    base = os.path.basename(entry.path.rstrip("/"))
    if base in _TABLE_FOLDERS or base.endswith(".metadata.json"):
        raise UsageError(
            f"{entry.path} belongs to a table of {_TABLE_FOLDERS.get(base, 'Iceberg')}, whose folder may hold deleted"
            " or uncommitted rows. Read that table with Spark and append the DataFrame."
        )


def _refuse_tables_above(files: list[InputFile], store: LocalFiles | HadoopFiles, cleared: set[str]) -> None:
    """Looks in the folders that hold all of these files. Text lies only in its table's own or `name=value` folders."""
    if not files:
        return
    names = [file.name if _URI.match(file.name) else file.location.removeprefix("file:") for file in files]
    folder = "/".join(os.path.commonprefix([name.split("/")[:-1] for name in names]))  # noqa: RUF071
    may_lie_deep = any(name.endswith(_TABLE_FILES) for name in names)
    while folder and not folder.endswith((":", "/")):
        parent, _, base = folder.rpartition("/")
        if folder not in cleared:
            cleared.add(folder)
            for marker in _markers(folder, store):
                _refuse_table(marker)
        if not (may_lie_deep or _PARTITION.fullmatch(base)):
            return
        folder = parent


def _markers(folder: str, store: LocalFiles | HadoopFiles) -> list[FileStatus]:
    """What would show a folder to be a table's. One that may not be looked into shows nothing."""
    found: list[FileStatus] = []
    with contextlib.suppress(PermissionError, ConfigError, ServiceError):
        found += filter(None, (store.status(f"{folder}/{name}") for name in _TABLE_FOLDERS))
        beside = store.status(folder.removesuffix("data") + "metadata") if folder.endswith("/data") else None
        found += store.children(beside.path) if beside and beside.is_folder else []
    return found


def _walk(entries: list[FileStatus], store: LocalFiles | HadoopFiles, notes: list[str]) -> Iterator[FileStatus]:
    for entry in sorted(entries, key=lambda entry: entry.path):
        base = os.path.basename(entry.path.rstrip("/"))
        _refuse_table(entry)
        if _is_hidden(base, is_folder=entry.is_folder):
            if not _BOOKKEEPING.fullmatch(base):
                notes.append(f"{entry.path}: left out, because its name starts with _.")
        elif entry.is_folder:
            yield from _walk(store.children(entry.path), store, notes)
        elif entry.size:
            yield entry
        else:
            notes.append(f"{entry.path}: left out, because it is empty.")
