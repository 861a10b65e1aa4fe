"""What one version of a table holds of the erased rows: in which files, and so in which snapshots."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

from pyspark.sql import DataFrame

from spark_ice.changes import replaced_column
from spark_ice.engine.jvm.manifests import Comparison, FileScan
from spark_ice.engine.jvm.scans import FileReader, read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.purging import unmasked_scans
from spark_ice.engine.session import view
from spark_ice.erasing.condition import MATCH
from spark_ice.erasing.marker import Marker
from spark_ice.erasing.member import Member
from spark_ice.errors import DataError, ServiceError
from spark_ice.iceberg.fields import walk
from spark_ice.maintenance.reachable_files import place, read_latest
from spark_ice.metadata.faults import Damaged, Missing, Unreadable
from spark_ice.verify.search import Finding
from spark_ice.verify.search.files import named_in


def survey(member: Member) -> Survey:
    """Of the table as it is now. The last survey serves again while nothing that it rests on has changed."""

    def read(loaded: LoadedTable) -> Survey:
        if member.surveyed is None or not member.surveyed.holds_for(loaded):
            member.surveyed = None  # also if the new one fails, having told the member's search of another version
            member.surveyed = Survey(member, loaded)
        return member.surveyed

    return read_latest(member.handle, read)


class Survey:
    """Spark tests the rows of every file, deleted ones too, and the verifier's reader looks for the values.

    A file is `dirty` if it must go. It is `stubborn` if it has a value in rows that the condition does not mean, which
    no rewrite would take away. A snapshot is `doomed` if it leads to a dirty file, or to a trace of one.
    """

    def __init__(self, member: Member, loaded: LoadedTable) -> None:
        self.member, self.loaded, self.state = member, loaded, loaded.state
        self.search, self.marker = member.search(loaded), Marker.own(loaded.state, member.condition.text)
        self._heads = {ref.snapshot_id for ref in self.state.refs.values() if ref.type == "branch"}
        self._broken: set[int] = set()
        self._scans: dict[int, list[FileScan]] = {}
        raws = {raw["snapshot-id"]: raw for raw in self.state.raw.get("snapshots") or ()}
        self.lists = self.search.each(raw["manifest-list"] for raw in raws.values() if "manifest-list" in raw)
        self._manifests_of = {
            key: list(self.lists[raw["manifest-list"]].names) if "manifest-list" in raw else raw["manifests"]
            for key, raw in raws.items()
        }
        self.manifests = self.search.each(path for paths in self._manifests_of.values() for path in paths)
        for key, raw in raws.items():
            own = [*filter(None, [self.lists.get(raw.get("manifest-list"))]), *self._findings(key)]
            self._note_faults(key, own)
        self.files = self.search.each(self._live(raws))
        member.retired |= {
            place(path) for one in self.manifests.values() for path in one.names.keys() - self.files.keys()
        }
        self._deletes = {path for manifest in self.manifests.values() for path in manifest.deletes}
        untestable = self._test_new_files() if member.test else set()
        self.matched = {path for path in self.files if member.matches.get(path)}
        hits = {path for path, finding in self.files.items() if member.is_hit(path, finding)}
        self.stubborn = set(self._stubborn(hits - self.matched - self._deletes))
        self.dirty = (self.matched | hits | untestable) - self.stubborn
        self.named = set(named_in(self.state.raw, member.condition.texts))

    def holds_for(self, loaded: LoadedTable) -> bool:
        """A file that could not be read is tried again by the next survey."""
        now, findings = loaded.state, (*self.lists.values(), *self.manifests.values(), *self.files.values())
        is_same = (now.metadata_location, now.uuid) == (self.state.metadata_location, self.state.uuid)
        is_sought = self.search.sought.texts is self.member.condition.texts
        return is_same and is_sought and not any(finding.fault for finding in findings)

    @cached_property
    def traced(self) -> set[int]:
        """The snapshots in which something was found."""
        manifests = {
            path
            for path, finding in self.manifests.items()
            if not self.dirty.isdisjoint(finding.names) or self.mentioned_by(finding)
        }
        leading = {key for key, paths in self._manifests_of.items() if not manifests.isdisjoint(paths)}
        return leading | self._broken | {key for key in self.named if isinstance(key, int)}

    @property
    def doomed(self) -> set[int]:
        return self._traced_or_unsealed if self.member.is_opaque and self.member.is_active else self.traced

    @cached_property
    def _traced_or_unsealed(self) -> set[int]:
        return self.traced | {key for key in self.state.snapshots if not self.is_sealed(key)}

    def is_sealed(self, snapshot: int) -> bool:
        return self.marker is not None and self.marker.covers(self.state, snapshot)

    @property
    def is_suspect(self) -> bool:
        """Whether there is a reason of its own to erase from it. Columns that are only named alike count in history."""
        if self.traced or self.marker or any(isinstance(key, str) for key in self.named):
            return True
        heads = self._live(self._heads)
        alike = any(finding.has_row and path not in heads for path, finding in self.files.items())
        return self.member.is_opaque and (alike or bool(self.stubborn))

    def mentioned_by(self, manifest: Finding) -> set[str]:
        """The files that the table no longer has, and whose entries in the manifest have a value."""
        ways = {"text", *(["column"] if self.member.exact else []), *([] if self._shares_start else ["cut"])}
        return {one.path for one in manifest.mentions if one.how in ways and one.path not in self.files}

    @cached_property
    def _shares_start(self) -> bool:
        """Whether other rows begin as a value does, so that a bound which was cut short tells nothing."""
        cut = {one.path for manifest in self.manifests.values() for one in manifest.mentions if one.how == "cut"}
        return bool((cut & self.files.keys()) - self.dirty)

    @property
    def has_past_rows(self) -> bool:
        """Whether it keeps rows that readers of main don't see."""
        head = self.state.head()
        return bool(self._deletes) or self.files.keys() != self._live(() if head is None else [head])

    def scans(self, snapshot: int | None) -> list[FileScan]:
        if snapshot is not None and snapshot not in self._scans:
            self._scans[snapshot] = Comparison(self.loaded, None, snapshot).scans()
        return [] if snapshot is None else self._scans[snapshot]

    def to_rewrite(self, snapshot: int) -> list[FileScan]:
        """In an opaque table, any deleted row may be one of the erased."""
        any_masked = self.member.is_opaque and not self.is_sealed(snapshot)
        return [
            scan
            for scan in self.scans(snapshot)
            if scan.path in self.dirty or any(any_masked or path in self.dirty for path, _ in scan.deletes)
        ]

    def has_dirty_file(self, snapshot: int) -> bool:
        return not self.dirty.isdisjoint(self._live([snapshot]))

    def live_rows(self, snapshot: int | None) -> int:
        """The rows that are to go and that a reader of the snapshot still sees."""
        if snapshot is None or self.matched.isdisjoint(self._live([snapshot])):
            return 0
        with self.matching([scan for scan in self.scans(snapshot) if scan.path in self.matched]) as rows:
            return int(self.member.handle.engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": rows})[0][0])

    @contextmanager
    def matching(self, scans: Sequence[FileScan] | None = None) -> Iterator[DataFrame]:
        """The rows of these files that are to go; by default all that any file has, deleted or not."""
        assert self.member.test is not None
        if scans is None:
            scans = list(self._unmasked(self.matched).values())
        with closing(FileReader(self.member.handle.engine, self.loaded)) as reader:
            rows = reader.read(scans) if scans else read_snapshot(self.member.handle.engine, self.loaded, None)
            yield self.member.test(self.loaded, rows).where(MATCH).drop(MATCH)

    def _findings(self, snapshot: int) -> list[Finding]:
        return [self.manifests[path] for path in self._manifests_of[snapshot]]

    def _live(self, snapshots: Iterable[int]) -> set[str]:
        manifests = {path for key in snapshots for path in self._manifests_of[key]}
        return {path for one in manifests for path, is_live in self.manifests[one].names.items() if is_live}

    def _note_faults(self, snapshot: int, findings: Iterable[Finding]) -> None:
        """An old snapshot that can't be read goes with the others."""
        name = self.loaded.name
        for fault in (finding.fault for finding in findings if finding.fault):
            if isinstance(fault, Unreadable):
                raise ServiceError(f"The manifests of {name} can't be searched: {fault}.", table=name)
            if snapshot in self._heads:
                raise DataError(
                    f"A manifest of {name} can't be read: {fault}. Run `spark-ice repair` first.", table=name
                )
            self._broken.add(snapshot)

    def _test_new_files(self) -> set[str]:
        """Returns the old files that can't be tested, since they are damaged or from before a REPLACE TABLE."""
        member, engine = self.member, self.member.handle.engine
        assert member.test is not None
        present = {path for path, finding in self.files.items() if not isinstance(finding.fault, Missing)}
        heads = self._live(self._heads)
        damaged = {path for path in present - heads if isinstance(self.files[path].fault, Damaged)}
        untestable = (present - self._live(self._readable)) | damaged
        if scans := self._unmasked(present - untestable - self._deletes - member.matches.keys()):
            with closing(FileReader(engine, self.loaded)) as reader:
                rows = member.test(self.loaded, reader.read(list(scans.values())).select("*", "_file"))
                found = engine.rows(
                    f"SELECT _file, count(*) FROM {view('rows')} WHERE {MATCH} GROUP BY 1", {"rows": rows}
                )
            counts: Mapping[str, int] = {row[0]: row[1] for row in found}
            assert counts.keys() <= scans.keys()
            member.matches |= {path: counts.get(path, 0) for path in scans}
        return untestable

    @cached_property
    def _readable(self) -> set[int]:
        return {key for key in self.state.snapshots.keys() - self._broken if not replaced_column(self.state, key)}

    def _unmasked(self, paths: Collection[str]) -> dict[str, FileScan]:
        left, manifests = set(paths), set[str]()
        for one in {path for key in self._readable for path in self._manifests_of[key]} if left else ():
            if new := {path for path, is_live in self.manifests[one].names.items() if is_live and path in left}:
                manifests.add(one)
                left -= new
        scans = unmasked_scans(self.loaded, self._readable, manifests) if manifests else {}
        return {path: scans[path] for path in paths}

    def _stubborn(self, hits: Collection[str]) -> Iterator[str]:
        columns = {field["id"] for _, field in walk(self.state.fields)}
        shown = {path for path in hits if self.files[path].fields <= columns}  # and not in a column that was dropped
        for head in self._heads:
            if not shown.isdisjoint(self._live([head])):
                yield from (scan.path for scan in self.scans(head) if scan.path in shown and not scan.deletes)
