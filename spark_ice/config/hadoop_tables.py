"""Finds tables in a Hadoop catalog, which is nothing but folders."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from spark_ice.common.aws import role_keys
from spark_ice.config.file_access import io_properties
from spark_ice.config.lookups import Lookup
from spark_ice.config.model import scheme
from spark_ice.config.profile import Profile
from spark_ice.names import TableName

_METADATA_FILE = re.compile(r"v(\d+)(?:(?:\.gz)?\.metadata\.json|\.metadata\.json\.gz)")
_HINT = "version-hint.text"


class HadoopLookup(Lookup):
    def __init__(self, profile: Profile, catalog: str) -> None:
        super().__init__(profile, catalog)
        self._warehouse = profile.catalog_properties(catalog)["warehouse"].rstrip("/")
        self._files, self._root = _file_system(self._warehouse, io_properties(profile, catalog))

    def metadata_location(self, table: TableName) -> str | None:
        folder = "/".join((*table.namespace, table.name, "metadata"))
        entries = self._list(folder) or []
        versions = {int(found[1]): name for name in entries if (found := _METADATA_FILE.fullmatch(name))}
        version = self._hinted_version(folder) if _HINT in entries else None
        if version is None and not versions:
            return None
        version = max(versions) if version is None else version
        while version + 1 in versions:  # The hint is written after the commit, so it may lag.
            version += 1
        return f"{self._warehouse}/{folder}/{versions.get(version, f'v{version}.metadata.json')}"

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        folder = "/".join(namespace)
        entries = self._list(folder)
        if entries is None:
            return None
        return [
            name
            for name in entries
            if any(
                each == _HINT or _METADATA_FILE.fullmatch(each)
                for each in self._list(f"{folder}/{name}/metadata") or []
            )
        ]

    def every_table(self, parent: tuple[str, ...] = ()) -> Iterator[tuple[TableName, str]]:
        """A table may lie in the warehouse itself."""
        for table in (TableName(self.catalog, (), name) for name in (() if parent else self.tables(()) or ())):
            yield table, str(self.metadata_location(table))
        yield from super().every_table(parent)

    def namespaces(self, parent: tuple[str, ...]) -> list[tuple[str, ...]]:
        from pyarrow.fs import FileSelector, FileType

        entries = self._files.get_file_info(FileSelector("/".join((self._root, *parent)), allow_not_found=True))
        folders = {entry.base_name for entry in entries if entry.type == FileType.Directory}
        return [(*parent, name) for name in sorted(folders.difference(self.tables(parent) or ()))]

    def _hinted_version(self, folder: str) -> int | None:
        with self._files.open_input_stream(f"{self._root}/{folder}/{_HINT}") as stream:
            text = stream.read(64).strip()
        return int(text) if text.isdigit() else None

    def _list(self, folder: str) -> list[str] | None:
        from pyarrow.fs import FileSelector

        try:
            return [
                entry.base_name
                for entry in self._files.get_file_info(FileSelector(f"{self._root}/{folder.strip('/')}"))
            ]
        except (FileNotFoundError, NotADirectoryError):
            return None


def _file_system(location: str, io: Mapping[str, str]) -> tuple[Any, str]:
    from pyarrow import fs

    kind = scheme(location)
    if kind in ("", "file"):
        return fs.LocalFileSystem(), re.sub("^file:(//)?", "", location)
    if kind not in ("s3", "s3a", "s3n", "oss"):
        files, root = fs.FileSystem.from_uri(location)
        return files, root
    io = {**io, **role_keys(io)}
    options = {
        "endpoint_override": io.get("s3.endpoint") or io.get("oss.endpoint"),
        "region": io.get("client.region"),
        "access_key": io.get("s3.access-key-id") or io.get("client.access-key-id"),
        "secret_key": io.get("s3.secret-access-key") or io.get("client.access-key-secret"),
        "session_token": io.get("s3.session-token") or io.get("client.security-token"),
        "force_virtual_addressing": kind == "oss" or io.get("s3.path-style-access") == "false",
    }
    given = {key: value for key, value in options.items() if value}
    return fs.S3FileSystem(connect_timeout=5, **given), location.partition("://")[2]
