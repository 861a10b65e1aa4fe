"""Which files a table's snapshots reach. All on the driver, one manifest at a time."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from spark_ice.engine.handle import TableHandle, attempts
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.listing import Store, live_files, manifests_of
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import TableState
from spark_ice.metadata.locations import bare

Found = TypeVar("Found")


def place(location: str) -> str:
    """What files are compared by. Without scheme and host, another spelling of those never makes a file look unused."""
    return posixpath.normpath(bare(location))


def read_latest(table: TableHandle, read: Callable[[LoadedTable], Found]) -> Found:
    """Read the table's manifests, again if a commit got in the way: a publish deletes those of its stage."""
    for last in attempts(4):
        loaded = table.load()
        try:
            return read(loaded)
        except SparkIceError:
            if last or table.load().state.metadata_location == loaded.state.metadata_location:
                raise
    raise AssertionError("unreachable")


def used_files(table: LoadedTable, snapshots: Collection[int]) -> Iterator[str]:
    """All that these snapshots need. Data and delete files come last, so that stopping early opens no manifest."""
    yield from _beside_manifests(table.state, snapshots)
    manifests = manifests_of(table, snapshots)
    yield from (manifest.path for manifest in manifests)
    yield from (path for path, _ in live_files(table, manifests))


def freed_files(before: LoadedTable, going: Collection[int], after: LoadedTable) -> dict[str, int]:
    """The files, with their sizes, that these snapshots of `before` reach and no other snapshot of `after` does."""
    store, staying = Store(before), after.state.snapshots.keys() - set(going)
    shared = {place(manifest.path) for manifest in manifests_of(after, staying)}
    dead = [
        m for m in manifests_of(before, going, lenient=True) if place(m.path) not in shared and store.exists(m.path)
    ]
    files = [*live_files(before, dead), *((manifest.path, manifest.size) for manifest in dead)]
    files += store.sizes(_beside_manifests(before.state, going)).items()
    freed = {place(path): (path, size) for path, size in files}
    for path in used_files(after, staying):
        freed.pop(place(path), None)
    return dict(freed.values())


def _beside_manifests(state: TableState, snapshots: Collection[int]) -> Iterator[str]:
    """Manifest lists and statistics files."""
    for kind, key in (
        ("snapshots", "manifest-list"),
        ("statistics", "statistics-path"),
        ("partition-statistics", "statistics-path"),
    ):
        yield from (item[key] for item in state.raw.get(kind) or () if key in item and item["snapshot-id"] in snapshots)
