"""What a worker is told about one data or delete file, and what it answers."""

from __future__ import annotations

from typing import Any, NamedTuple

from spark_ice.metadata.manifests import Entry
from spark_ice.metadata.model import Layout
from spark_ice.metadata.name_mapping import Mapped
from spark_ice.metadata.storage import Storage
from spark_ice.metadata.types import Placed, Schema
from spark_ice.verify.report import Note


class ScanContext(NamedTuple):
    """The part that all files of a snapshot share."""

    run: str  # tells a worker when its caches are another run's
    storage: Storage
    version: int
    read_rows: bool
    schemas: tuple[Schema, ...]  # the snapshot's own, and the table's if readers use that one
    columns: dict[int, Placed]
    specs: dict[int, Layout]
    sort_orders: dict[int, Layout]
    mapping: dict[str, Mapped]
    names: dict[int, frozenset[str]]  # all the names that each field ever had; empty if schemas were removed
    current_ids: frozenset[int]  # the fields that the table has now


class FileTask(NamedTuple):
    entry: Entry
    location: str
    positions: tuple[bytes, ...] = ()  # serialized bitmaps of deleted rows
    equality_deletes: tuple[Any, ...] = ()  # of FileTask


class FileOutcome(NamedTuple):
    notes: tuple[Note, ...] = ()
    whole: bool = False  # every row was read
    rows: int | None = None  # live ones, if they could be counted
    checksum: int = 0
    row_ids: bytes | None = None
    last_updated: int = 0
    positions: dict[str, bytes] | None = None  # of a position delete file or vector, by data file
