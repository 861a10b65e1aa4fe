"""Read-only access to local files and S3. Every location here is in the form of `locations.absolute`."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from spark_ice.common.aws import is_identity, role_keys
from spark_ice.errors import ServiceError
from spark_ice.metadata.faults import Damaged, Missing, Unreadable, brief
from spark_ice.metadata.limits import MIB
from spark_ice.metadata.locations import scheme

_CHUNK = 4 * MIB
_SETTINGS = ("s3.endpoint", "s3.path-style-access", "client.region")


class Listed(NamedTuple):
    location: str
    size: int
    modified: float


class Storage:
    """Opens files. It has no call that writes."""

    def __init__(self, properties: Mapping[str, str] | None = None) -> None:
        given = (properties or {}).items()
        self._settings = {key: str(value) for key, value in given if key in _SETTINGS or is_identity(key)}

    def stat(self, location: str) -> Listed:
        with _translated():
            if scheme(location):
                info = self._client(location).get_file_info(location[5:])
                if not info.is_file:
                    raise Missing
                return Listed(location, info.size, info.mtime_ns / 1e9)
            found = os.stat(location)
            if not stat.S_ISREG(found.st_mode):  # opening a pipe or a device could block forever
                raise Missing("not a regular file")
            return Listed(location, found.st_size, found.st_mtime)

    def open(self, location: str) -> Any:
        """A seekable binary file."""
        with _translated():
            if scheme(location):
                return self._client(location).open_input_file(location[5:])
            self.stat(location)
            return open(location, "rb")

    def read(self, location: str, limit: int) -> bytes:
        with self.open(location) as file, _translated():
            size = file.seek(0, os.SEEK_END)
            if size > limit:
                raise Damaged(f"its {size:,} bytes are beyond the limit of {limit // MIB} MiB")
            return read_at(file, 0, size)

    def chunks(self, location: str, size: int | None = None) -> Iterator[bytes]:
        """A file's bytes in pieces; with `size`, only its first so many."""
        with self.open(location) as file:
            end = file.seek(0, os.SEEK_END) if size is None else size
            for at in range(0, end, _CHUNK):
                yield read_at(file, at, min(_CHUNK, end - at))

    def list(self, folder: str, *, recursive: bool = False) -> Iterator[Listed]:
        """The files in a folder; none if there is no such folder."""
        with contextlib.suppress(Missing), _translated():
            if not scheme(folder):
                yield from _list_local(folder, recursive)
                return
            from pyarrow import fs

            selector = fs.FileSelector(folder[5:], allow_not_found=True, recursive=recursive)
            for info in self._client(folder).get_file_info(selector):
                if info.is_file:
                    yield Listed(f"s3://{info.path}", info.size, info.mtime_ns / 1e9)

    def _client(self, location: str) -> Any:
        if scheme(location) != "s3":
            raise Unreadable(f"only local files and S3 can be read, not {scheme(location)}; copy the table first")
        environment = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            settings = self._settings | role_keys(self._settings)
        except ServiceError as error:
            raise Unreadable(brief(error, 600)) from error
        return _s3(tuple(settings.items()), location[5:].partition("/")[0], environment)


def read_at(file: Any, offset: int, size: int) -> bytes:
    with _translated():
        file.seek(offset)
        return bytes(file.read(size))


def is_storage_error(error: BaseException) -> bool:
    """Whether an error that came through a file format's reader is about the store, not the bytes."""
    return isinstance(error, OSError) and ("AWS Error" in str(error) or error.errno not in (None, errno.EINVAL))


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Missing from error
    except ValueError as error:
        raise Missing(f"not a valid path ({brief(error)})") from error
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise Missing("not a valid path (too long)") from error
        raise Unreadable(error.strerror or brief(error, 400)) from error


def _list_local(folder: str, recursive: bool) -> Iterator[Listed]:
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # a writer may remove a file at any moment
                if entry.is_file():
                    found = entry.stat()
                    yield Listed(entry.path, found.st_size, found.st_mtime)
                elif recursive and entry.is_dir(follow_symlinks=False):
                    yield from _list_local(entry.path, recursive)


@functools.lru_cache(maxsize=16)
def _s3(pairs: tuple[tuple[str, str], ...], bucket: str, environment: tuple[tuple[str, str], ...]) -> Any:
    from pyarrow import fs

    settings, variables = dict(pairs), dict(environment)
    endpoint = settings.get("s3.endpoint") or variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    region = settings.get("client.region") or variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    try:
        return fs.S3FileSystem(
            access_key=settings.get("s3.access-key-id"),
            secret_key=settings.get("s3.secret-access-key"),
            session_token=settings.get("s3.session-token"),
            region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
            endpoint_override=endpoint,
            force_virtual_addressing=settings.get("s3.path-style-access", "").lower() == "false",
            connect_timeout=10,
            request_timeout=60,
        )
    except (ValueError, OSError) as error:
        raise Unreadable(f"no S3 client for bucket {bucket} ({brief(error)})") from error
