"""Turns the TARGET of `verify` and `tree` into tables: a path, a table's name, or a namespace."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spark_ice.errors import TableNotFound, UsageError
from spark_ice.metadata.discovery import is_metadata_file
from spark_ice.metadata.locations import is_remote
from spark_ice.names import TableName

if TYPE_CHECKING:
    from spark_ice.config import Profile


@dataclass(frozen=True)
class TableAddress:
    location: str
    io_properties: dict[str, str] = field(repr=False)
    remap: dict[str, str]
    name: TableName | None = None
    refresh: Callable[[], str] | None = None

    @property
    def access(self) -> dict[str, Any]:
        return {"io_properties": self.io_properties, "remap": self.remap, "in_place": self.name is not None}


class TableFinder:
    def __init__(self, profile: str | None, warehouse: Path | None, remap: list[str] | None) -> None:
        self._choice, self._remap = (profile, warehouse), dict(map(_split_remap, remap or ()))

    def _profile(self) -> Profile:
        from spark_ice.config import load_profile

        return load_profile(self._choice[0], warehouse=self._choice[1])

    def find(self, text: str) -> TableAddress | list[TableName]:
        """One table, or the tables of a namespace. A path that exists wins, unless a profile was named."""
        is_path = ("/" in text and "`" not in text) or text.startswith(".") or is_metadata_file(text) or not text
        if is_path or (os.path.exists(text) and self._choice == (None, None)):
            return self._at_path(text)
        from spark_ice.config import list_tables

        try:
            return self.table(text)
        except UsageError as no_table:
            try:
                return list_tables(self._profile(), text)
            except TableNotFound as no_namespace:
                if os.path.exists(text):
                    return self._at_path(text)
                raise (no_table if isinstance(no_table, TableNotFound) else no_namespace) from None

    def table(self, name: str) -> TableAddress:
        from spark_ice.config import locate_table

        profile = self._profile()
        found = locate_table(profile, name)

        def refresh() -> str:
            return locate_table(profile, name).metadata_location

        return TableAddress(found.metadata_location, found.io_properties, self._remap, found.name, refresh)

    def _at_path(self, text: str) -> TableAddress:
        properties = {}
        if any(map(is_remote, (text, *self._remap.values()))):  # a local table needs no configuration at all
            from spark_ice.config import io_properties

            properties = io_properties(self._profile())
        return TableAddress(text, properties, self._remap)


def _split_remap(text: str) -> tuple[str, str]:
    """Partition folders have "=" in their names, so the sign that is followed by a full location is preferred."""
    places = [at for at, char in enumerate(text) if char == "=" and 0 < at < len(text) - 1]
    if not places:
        raise UsageError(f"--remap takes FROM=TO, such as s3://old/orders=/backup/orders, not {text!r}.")
    starts = ("/", "./", "../", "s3:", "s3a:", "s3n:", "file:")
    at = next((at for at in places if text.startswith(starts, at + 1)), places[0])
    return text[:at], text[at + 1 :]
