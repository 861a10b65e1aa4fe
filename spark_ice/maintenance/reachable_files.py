"""Which files a table's snapshots reach. All on the driver, one manifest at a time."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from spark_ice.common.retry import retrying
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.listing import Store, live_files, manifests_of
from spark_ice.iceberg.state import TableState
from spark_ice.metadata.locations import bare

Found = TypeVar("Found")


def place(location: str) -> str:
    """What files are compared by. Without scheme and host, another spelling of those never makes a file look unused."""
    return posixpath.normpath(bare(location))


def read_latest(table: TableHandle, read: Callable[[LoadedTable], Found]) -> Found:
    """Read the table's manifests, again if a commit got in the way: a publish deletes those of its stage."""
    versions: list[str] = []

    def attempt() -> Found:
        loaded = table.load()
        versions.append(loaded.state.metadata_location)
        return read(loaded)

    return retrying(attempt, limit=4, when=lambda _: table.load().state.metadata_location not in versions)


def used_files(table: LoadedTable, snapshots: Collection[int]) -> Iterator[str]:
    """All that these snapshots need. Data and delete files come last, so that stopping early opens no manifest."""
    yield from _beside_manifests(table.state, snapshots)
    manifests = manifests_of(table, snapshots)
    yield from (manifest.path for manifest in manifests)
    yield from (path for path, _ in live_files(table, manifests))


def freed_files(before: LoadedTable, going: Collection[int], after: LoadedTable, *, exact: bool) -> dict[str, int]:
    """The files, with their sizes, that these snapshots of `before` reach and no other snapshot of `after` does.

    Without `exact`, storage is not asked about each file. Some may then be gone already, or have 0 for their size.
    """
    store, staying = Store(before), after.state.snapshots.keys() - set(going)
    kept = manifests_of(after, staying)
    shared = {place(manifest.path) for manifest in kept}
    dead = [m for m in manifests_of(before, going, lenient=True) if place(m.path) not in shared]
    freed = {place(path): (path, size) for path, size in live_files(before, dead, lenient=True)}
    for path, _ in live_files(after, kept) if freed else ():
        freed.pop(place(path), None)
    beside = set(map(place, _beside_manifests(after.state, staying)))
    lists = [path for path in _beside_manifests(before.state, going) if place(path) not in beside]
    manifests = {m.path: m.size for m in dead if not exact or store.exists(m.path)}
    return {**dict(freed.values()), **manifests, **(store.sizes(lists) if exact else dict.fromkeys(lists, 0))}


def _beside_manifests(state: TableState, snapshots: Collection[int]) -> Iterator[str]:
    """Manifest lists and statistics files."""
    for kind, key in (
        ("snapshots", "manifest-list"),
        ("statistics", "statistics-path"),
        ("partition-statistics", "statistics-path"),
    ):
        yield from (item[key] for item in state.raw.get(kind) or () if key in item and item["snapshot-id"] in snapshots)
