"""Depth `rows`: which deletes apply to a data file, by the contents of the delete files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyroaring import BitMap64

from spark_ice.metadata.locations import bare
from spark_ice.metadata.manifests import EQUALITY_DELETES, Entry
from spark_ice.metadata.model import TableMetadata
from spark_ice.verify.data.tasks import FileOutcome, FileTask
from spark_ice.verify.report import Finding, error, warning
from spark_ice.verify.rules.deletes import Scope, applies, scope_of, sole_target


class Positions(NamedTuple):
    entry: Entry
    bitmap: bytes


class DeleteIndex:
    def __init__(self, table: TableMetadata, scanned: Iterable[tuple[FileTask, FileOutcome]]) -> None:
        self.whole = True
        self._positions: dict[str, list[Positions]] = defaultdict(list)
        self._equality: dict[Scope, list[FileTask]] = defaultdict(list)
        self._spellings: dict[str, set[str]] = defaultdict(set)
        self._replaced: dict[str, list[Positions]] = defaultdict(list)
        self._matched: set[str] = set()
        self._near_misses: list[tuple[str, Entry]] = []
        for task, outcome in scanned:
            self.whole &= outcome.whole
            entry = task.entry._replace(metrics=None)
            if entry.content == EQUALITY_DELETES and outcome.whole:
                self._equality[scope_of(entry, table)].append(task._replace(entry=entry))
            for path, bitmap in (outcome.positions or {}).items():
                self._positions[path].append(Positions(entry, bitmap))
                self._spellings[bare(path)].add(path)

    def could_replace(self, earlier: Entry) -> bool:
        """Whether a vector of this snapshot may have taken the place of one of its parent's position deletes."""
        target = sole_target(earlier)
        groups = self._positions.values() if target is None else [self._positions.get(target, [])]
        return earlier.content != EQUALITY_DELETES and any(item.entry.is_vector for group in groups for item in group)

    def add_replaced(self, scanned: Iterable[tuple[FileTask, FileOutcome]]) -> None:
        for task, outcome in scanned:
            for path, bitmap in (outcome.positions or {}).items():
                self._replaced[path].append(Positions(task.entry, bitmap))

    def task_for(self, data: Entry, location: str, findings: list[Finding]) -> FileTask:
        """Also adds to `findings` what is wrong between this data file and its position deletes."""
        if data.path in self._positions:
            self._matched.add(data.path)
        if self._spellings:
            self._near_misses += [
                (path, data) for path in self._spellings.get(bare(data.path), ()) if path != data.path
            ]
        named = [item for item in self._positions.get(data.path, ()) if applies(item.entry, data.sequence)]
        findings += self._check_positions(data, named)
        named = [item for item in named if item.entry.is_vector or _same_partition(item.entry, data)]
        bitmaps = tuple(item.bitmap for item in [item for item in named if item.entry.is_vector] or named)
        equality = (task for scope in (None, (data.spec_id, data.partition)) for task in self._equality.get(scope, ()))
        return FileTask(data, location, bitmaps, tuple(task for task in equality if applies(task.entry, data.sequence)))

    def _check_positions(self, data: Entry, named: list[Positions]) -> Iterator[Finding]:
        for entry, bitmap in named:
            positions = BitMap64.deserialize(bitmap)
            if not entry.is_vector and not _same_partition(entry, data):
                expected, found = (f"spec {item.spec_id}, partition {item.partition}" for item in (data, entry))
                yield error("R-POS", entry.path, f"Deletes for {data.path} are in another partition", expected, found)
            if positions and positions.max() >= data.rows:
                rule, action = "R-DV" if entry.is_vector else "R-POS", "Readers ignore it. Check the writer."
                subject = f"A deleted position lies past the end of {data.path}"
                yield warning(rule, entry.path, subject, f"less than {data.rows}", positions.max(), action)
            for other, earlier in [*named, *self._replaced.get(data.path, ())] if entry.is_vector else ():
                counts = applies(other, data.sequence) and other.key != entry.key
                if counts and (lost := BitMap64.deserialize(earlier) - positions) and lost.min() < data.rows:
                    subject = f"The vector for {data.path} drops deletes of {other.path}"
                    yield error("R-DV", entry.path, subject, "all earlier deletes", f"{len(lost):,} rows back")

    def misspelled(self) -> Iterator[Finding]:
        """Known once every data file has had its task."""
        for path, data in self._near_misses:
            for entry, _ in self._positions[path] if path not in self._matched else ():
                if applies(entry, data.sequence):
                    yield error("R-POSPATH", entry.path, "The deletes miss their data file", data.path, path)


def _same_partition(one: Entry, other: Entry) -> bool:
    return None in (one.spec_id, other.spec_id) or (one.spec_id, one.partition) == (other.spec_id, other.partition)
