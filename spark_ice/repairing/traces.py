"""What the manifest lists and manifests in a table's folder tell of its commits, without any metadata file."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from spark_ice.metadata.faults import Damaged, Missing
from spark_ice.metadata.locations import absolute, base_name
from spark_ice.metadata.manifests import ADDED, DATA, DELETED, ListRow, Manifest, read_manifest_list
from spark_ice.repairing.bench import Bench

WRITE_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""The names of the files of one write, or of one commit, share this."""
_LIST_NAME = re.compile(r"snap-(-?\d+)[-.].*avro")


class FoundList(NamedTuple):
    """A manifest list, and what its header and rows say of its snapshot. `is_manifest`: only manifests are left."""

    path: str
    snapshot_id: int
    parent_id: int | None
    sequence: int
    first_row_id: int | None
    modified_ms: int
    added_rows: int
    may_delete: bool
    rows: Sequence[ListRow] = ()
    is_manifest: bool = False

    @property
    def counts(self) -> Mapping[str, str]:
        """As far as a list has them, those of the snapshot's summary."""
        if any(None in row.counts for row in self.rows):
            return {}

        def live(content: int, at: int) -> int:
            return sum((row.counts[at] or 0) + (row.counts[at + 1] or 0) for row in self.rows if row.content == content)

        totals = {"total-data-files": live(0, 0), "total-records": live(0, 3), "total-delete-files": live(1, 0)}
        added = {"added-records": self.added_rows} if self.added_rows else {}
        return {key: str(count) for key, count in (totals | added).items()}


def may_be_manifest(name: str) -> bool:
    return name.endswith(".avro") and not name.startswith(("snap-", ".", "_"))


def found_lists(bench: Bench) -> dict[int, FoundList]:
    """By snapshot id. Of a commit that was tried twice, the last attempt counts."""
    found = {}
    for file in sorted(bench.storage.list(absolute(bench.folder)), key=lambda file: file.modified):
        if named := _LIST_NAME.fullmatch(name := base_name(file.location)):
            key, path, modified = int(named[1]), f"{bench.folder}/{name}", int(file.modified * 1000)
            with contextlib.suppress(Missing):
                found[key] = _described(bench.read(path), path, key, modified)
    return found


def unlisted_commits(
    bench: Bench, lists: Iterable[FoundList], known: Collection[int], since_ms: int
) -> list[FoundList]:
    """The commits since then of which only manifests are left, whether or not they landed."""
    listed, found = {base_name(row.path) for one in lists for row in one.rows}, dict[int, FoundList]()
    for file in bench.storage.list(absolute(bench.folder)):
        name, modified = base_name(file.location), int(file.modified * 1000)
        is_stray = may_be_manifest(name) and name not in listed
        if not is_stray or modified + 1000 < since_ms:  # some stores keep only seconds
            continue
        with contextlib.suppress(Missing, Damaged):
            for entry in Manifest(bench.read(file.location)).entries(None, {}):
                if entry.status in (ADDED, DELETED) and (key := entry.snapshot_id) and key not in known:
                    adds = entry.status == ADDED and entry.content == DATA
                    old = found.get(key) or FoundList(file.location, key, None, 0, None, modified, 0, False, (), True)
                    rows = old.added_rows + entry.rows * adds
                    found[key] = old._replace(added_rows=rows, may_delete=old.may_delete or not adds)
    return list(found.values())


def _described(data: bytes, path: str, key: int, modified_ms: int) -> FoundList:
    try:
        header, rows = read_manifest_list(data)
    except Damaged:
        return FoundList(path, key, key, 0, None, modified_ms, 0, True)
    texts = (header.get(name, b"") for name in ("parent-snapshot-id", "sequence-number", "first-row-id"))
    parent_id, sequence, first_row = (int(text) if text.lstrip(b"-").isdigit() else None for text in texts)
    own = [row for row in rows if row.snapshot_id == key]
    may_delete = any(row.counts[2] != 0 or (row.content and row.counts[0] != 0) for row in own)
    added = sum(row.counts[3] or 0 for row in own if not row.content)
    return FoundList(path, key, parent_id, sequence or 0, first_row, modified_ms, added, may_delete, rows)
