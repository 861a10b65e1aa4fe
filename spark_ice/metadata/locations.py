"""Where the files that a table names really are. Paths are never percent-decoded."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping

from spark_ice.metadata.faults import Unreadable

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?=/)")


def scheme(location: str) -> str:
    found = None if location.startswith("/") else _SCHEME.match(location)
    return found[1].lower() if found else ""


def canonical(location: str) -> str:
    """One spelling for each place: a plain path if it is local, and `s3://` for all of S3's schemes."""
    name = scheme(location)
    if name in ("s3", "s3a", "s3n"):
        return "s3:" + location[len(name) + 1 :].rstrip("/")
    if name == "file":
        location = location[5:].removeprefix("//localhost").removeprefix("//")
    elif name:
        return location.rstrip("/")
    return posixpath.normpath(location)


def absolute(location: str) -> str:
    place = canonical(location)
    return place if place.startswith("/") or scheme(place) else os.path.abspath(place)


def is_remote(location: str) -> bool:
    return scheme(location) not in ("", "file")


def bare(location: str) -> str:
    """The path without its scheme and host."""
    place = canonical(location)
    return "/" + place.partition(":")[2].removeprefix("//").partition("/")[2] if scheme(place) else place


def parent(location: str) -> str:
    return location.rpartition("/")[0] or "/"


def base_name(location: str) -> str:
    return location.rpartition("/")[2]


def below(location: str, folder: str) -> str | None:
    """What follows `folder` in `location`, from the slash on; None if it lies elsewhere."""
    folder = folder.rstrip("/")
    return location[len(folder) :] if location == folder or location.startswith(folder + "/") else None


def remapped(location: str, remap: Mapping[str, str]) -> str | None:
    """Where `remap` leads, by its longest prefix that fits."""
    return _replace_prefix(canonical(location), _prefixes(remap))


def _prefixes(remap: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted(((canonical(old), absolute(new)) for old, new in remap.items()), key=lambda pair: -len(pair[0]))


def _replace_prefix(place: str, prefixes: list[tuple[str, str]]) -> str | None:
    for old, new in prefixes:
        if (rest := below(place, old)) is not None:
            return new + rest
    return None


class Locator:
    """Maps recorded locations onto the copy of the table that is being read.

    `metadata_folders` are the folders in which the table says that its metadata lies. If the file that was opened
    lies in none of them, the table was copied or moved.
    """

    def __init__(
        self,
        metadata_file: str,
        location: str | None,
        metadata_folders: Iterable[str] = (),
        *,
        remap: Mapping[str, str] | None = None,
        in_place: bool = False,
    ) -> None:
        self._remap = _prefixes(remap or {})
        self._in_place = in_place
        self._folder = parent(metadata_file)
        self._location = canonical(location) if location else None
        homes = {canonical(folder) for folder in metadata_folders} | {f"{self._location}/metadata"}
        self.moved = not in_place and self._folder not in homes
        self._root = parent(self._folder) if self.moved and base_name(self._folder) == "metadata" else None

    def resolve(self, recorded: str) -> str:
        """The place to open. `Unreadable` if that would lead from a local copy to a remote store, or back."""
        place = canonical(recorded)
        if mapped := _replace_prefix(place, self._remap):
            return mapped
        if self.moved and (copy := self._in_copy(place)):
            return copy
        if not self._in_place and is_remote(place) != is_remote(self._folder):
            raise Unreadable("it lies outside this copy of the table, on another store; map it with --remap FROM=TO")
        return absolute(place)

    def _in_copy(self, place: str) -> str | None:
        if self._root and self._location:
            rest = below(place, self._location)
            if rest is None and not (scheme(place) and scheme(self._location)):
                rest = below(bare(place), bare(self._location))
            if rest is not None:
                return self._root + rest
        if is_remote(self._folder):
            return None
        return next((guess for guess in self._guesses(place) if os.path.isfile(guess)), None)

    def _guesses(self, place: str) -> Iterator[str]:
        """Places for a file from outside the table's location: beside the table, or in it under the same ending."""
        if self._root and self._location:
            if (rest := below(place, parent(self._location))) is not None:
                yield parent(self._root) + rest
            for found in re.finditer("/(?=data/|metadata/)", place):
                yield self._root + place[found.start() :]
        yield f"{self._folder}/{base_name(place)}"
