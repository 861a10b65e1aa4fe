"""Recognises what lies under a table's location but is not the table's, and would pass for orphans."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence

from spark_ice.engine.maintenance.listing import Store, StoredFile
from spark_ice.iceberg.state import TableState
from spark_ice.metadata.discovery import is_metadata_file, version_of
from spark_ice.metadata.locations import below, canonical, parent

_SIGNS = {
    "a stream's checkpoint": re.compile(r"/(?:offsets|commits)/\d+$|/metadata$|/chk-\d+/_metadata$"),
    "the log of another table or sink": re.compile(r"/(?:_delta_log|_spark_metadata|\.hoodie)/"),
}
_UUID = re.compile(rb'"(?:table|view)-uuid"\s*:\s*"([^"]+)"')
_HEAD_BYTES = 4096


def find_neighbour(store: Store, state: TableState, folder: str, files: Sequence[StoredFile]) -> str | None:
    """Why orphans must not be removed from the folder, if so. `state` must have been loaded after the listing."""
    tracked = {canonical(file) for file in (state.metadata_location, *state.earlier_metadata)}
    homes = {*map(parent, tracked), canonical(state.location) + "/metadata"}
    for file in files:
        place = canonical(file.location)
        inside = below(place, canonical(folder)) or place
        what = next((name for name, sign in _SIGNS.items() if sign.search(inside)), None)
        if what is None and is_metadata_file(place) and place not in tracked:
            what = _foreign_metadata(store, state, file, at_home=any(below(place, home) for home in homes))
        if what is not None:
            return (
                f"Orphan removal is refused, since {what} lies under {folder}: {file.location}. Its files would pass"
                " for orphans. No orphan was deleted. Move it away, or delete it if it is dead."
            )
    return None


def owner_of(store: Store, location: str) -> str | None:
    """The UUID in a metadata file: "" if it has none, None if the file is gone or was never finished."""
    content = b""
    for most in (_HEAD_BYTES, 2**31 - 9):
        content = store.read(location, most) or b""
        if content.startswith(b"\x1f\x8b"):
            try:
                content = zlib.decompressobj(31).decompress(content)
            except zlib.error:
                return ""
        if found := _UUID.search(content):
            return found[1].decode(errors="replace")
    return None if not content or (content.startswith(b"{") and not content.rstrip().endswith(b"}")) else ""


def _foreign_metadata(store: Store, state: TableState, file: StoredFile, *, at_home: bool) -> str | None:
    owner = owner_of(store, file.location)
    if owner not in (None, state.uuid):
        return f"another table's metadata (UUID {owner or 'unknown'})"
    if not at_home:
        return "a copy of this table" if owner else "metadata of an unknown table"
    # A commit in flight, or one that failed, is one version ahead. Only a second catalog entry gets further.
    if (version_of(file.location) or 0) > (version_of(state.metadata_location) or 2**62) + 1:
        return "a later version of this table, which another catalog entry wrote,"
    return None
