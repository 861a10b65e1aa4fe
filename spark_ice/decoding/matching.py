"""Matches the names in a file with a table's columns and with the options."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping

from spark_ice.errors import DataError

Path = tuple[str, ...]


def loose(name: str) -> str:
    """A name without its case and the way that its words are joined."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


def dotted(path: Path) -> str:
    return ".".join(path)


def find(name: str, columns: Collection[str]) -> str | None:
    """The column that a name means: the same one, else the only one that differs just in case or word breaks."""
    for key in (str, str.lower, loose):
        found = [column for column in columns if key(column) == key(name)]
        if len(found) == 1:
            return found[0]
    return None


def renamed(name: str, parent: Path, rename: Mapping[str, str]) -> str:
    """The name that `rename` gives to a file's field, else its own."""
    return rename.get(dotted((*parent, name)), name.strip())


def pair(
    file: str, names: Collection[str], columns: Collection[str], parent: Path, rename: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The file's name for each column that it has, and the file's names that are no column."""
    pairs: dict[str, str] = {}
    extra = []
    for name in names:
        column = find(renamed(name, parent, rename), columns)
        if column is None:
            extra.append(name)
        elif pairs.setdefault(column, name) != name:
            raise DataError(
                f"{file}: both {pairs[column]!r} and {name!r} stand for the column {dotted((*parent, column))!r}. "
                "Give one of them another name with --rename OLD=NEW.",
                column=dotted((*parent, column)),
            )
    return pairs, extra
