"""A compaction in two parts: the slow one writes its files and manifests, and a short one commits them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from spark_ice.common.retry import retrying
from spark_ice.engine.failures import translated
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import SEQUENCE, Comparison
from spark_ice.engine.loaded import Draft, Edit, LoadedTable
from spark_ice.engine.maintenance.health import Candidates, file_filter
from spark_ice.engine.maintenance.joining import Join, files_of
from spark_ice.engine.maintenance.listing import drained
from spark_ice.engine.session import Engine
from spark_ice.errors import CommitConflict, PublishConflict
from spark_ice.iceberg.state import MAIN, Snapshot

Land = Callable[[Engine, Sequence[tuple[LoadedTable, Edit]]], None]
"""Commits an edit, and raises `CommitConflict` only if it is known not to have landed."""
_MANIFEST_SEQUENCE = ("org.apache.iceberg.ManifestFile", "sequenceNumber")
_KIND = ("org.apache.iceberg.ContentFile", "content")
_MUST_STAY = ("table-uuid", "format-version", "partition-specs")


class Swap:
    """Call `join` or `rewrite`, and then `commit`. Until then the table does not change."""

    def __init__(self, engine: Engine, table: LoadedTable, land: Land) -> None:
        self._engine, self._jvm, self._table, self._land = engine, engine.jvm, table, land
        self._start: Snapshot | None = None
        self._removed: list[Any] = []
        self._added: list[Any] = []
        self._update: Any = None
        self._drafted: Draft | None = None

    def join(self, found: Candidates, least_row_group: int) -> bool:
        """Copy each group's files into one. False, with nothing left behind, if any group can't be joined."""
        if (added := Join(self._table, found, least_row_group).write()) is None:
            return False
        with translated():
            removed = [file for group in self._jvm.objects(found.groups_java) for file in files_of(self._jvm, group)]
        self._prepare(next(self._table.state.ancestors(self._table.state.head())), removed, added)
        return True

    def rewrite(self, *, sort: bool, where: str | None, options: Mapping[str, str]) -> tuple[int, int]:
        """What `rewrite_data_files` does; with `sort`, in the table's order. Returns the old files' count and size."""
        jvm, engine, only = self._jvm, self._engine.fork(), file_filter(self._engine, self._table, where)
        with engine.activated():
            for key in [key for key in engine.settings.all() if key.startswith("spark.wap.")]:
                engine.java.conf().unset(key)
            # Iceberg's action always commits, so it gets a copy of the table whose commits go nowhere.
            operations = self._table.java.newTransaction().table().operations()
            copy = jvm.iceberg("BaseTable")(operations, self._table.java.name())
            action = jvm.iceberg("spark.actions.SparkActions").get(engine.java).rewriteDataFiles(copy)
            result = (action.sort() if sort else action.binPack()).options(dict(options)).filter(only).execute()
            if not result.rewrittenDataFilesCount():
                return 0, 0
            rewritten = LoadedTable(jvm, self._table.name, copy)
            snapshot, start, *_ = rewritten.state.ancestors(rewritten.state.head())
            files = Comparison(rewritten, start.id, snapshot.id)
            removed, added = map(jvm.objects, files.data_files)
            removed += jvm.objects(files.delete_files[0])
            drafts.delete_manifests(rewritten, [snapshot.id])
            self._prepare(start, removed, added)
            return result.rewrittenDataFilesCount(), result.rewrittenBytesCount()

    def commit(self) -> None:
        """On top of later appends, but not if a later commit touched one of the old files.

        Iceberg's own commit is not used. When it meets itself after a lost reply, it deletes its live manifests.
        """
        if self._start is not None:
            with self._deleting_on_conflict():
                retrying(self._attempt)
            self._start = None

    def _prepare(self, start: Snapshot, removed: list[Any], added: list[Any]) -> None:
        """The update remembers the manifests that it writes now, so that little is left for `commit`."""
        self._start, self._removed, self._added = start, removed, added
        with self._deleting_on_conflict():
            self._present()
            self._draft()

    def _attempt(self) -> None:
        now, draft = self._present(), self._draft()
        if draft.snapshot.parent != now.state.head():
            # The update remembers the first draft's manifests, even deleted ones, and could name them in a third.
            self._update = self._drafted = None
            drafts.delete_manifests(self._table, [draft])
            raise CommitConflict(f"{now.name} changed while a commit was being prepared.", table=now.name)
        # Iceberg drops a delete file that is older than all data files that stay, and forgets the new ones' age.
        if self._later_deletes(draft.java) < self._later_deletes(now.metadata.currentSnapshot()):
            raise self._outdated("equality deletes came for its rows")
        self._update = self._drafted = None  # from here on, the manifests are for `land` to keep or delete
        moved = replace(now.state.refs[MAIN], snapshot_id=draft.snapshot.id)
        self._land(self._engine, [(now, Edit(draft, {MAIN: moved}))])

    def _present(self) -> LoadedTable:
        """The newest version, if the new files still suit it. An update fails on a partitioning newer than itself."""
        now = self._engine.load(self._table.name)
        for key in _MUST_STAY:
            if now.state.raw.get(key) != self._table.state.raw.get(key):
                raise self._outdated(f"its {key} changed")
        return now

    def _draft(self) -> Draft:
        """On the newest version. The new files take the start's sequence number, so later equality deletes apply."""
        assert self._start is not None
        if self._update is None:
            with translated():
                self._update = self._table.java.newRewrite().validateFromSnapshot(self._start.id)
                self._update.dataSequenceNumber(self._start.sequence)
                for file in self._removed:
                    self._update.deleteFile(file)
                for file in self._added:
                    self._update.addFile(file)
        try:
            draft = drafts.applied(self._table, self._update)
        except CommitConflict as conflict:
            raise self._outdated(str(conflict)) from conflict
        if self._drafted:
            drafts.delete_manifests(self._table, [self._drafted], spare=draft)
        self._drafted = draft
        return draft

    def _later_deletes(self, snapshot: Any) -> int:
        """How many of a snapshot's equality delete files came after the start."""
        assert self._start is not None
        jvm, java, start, count = self._jvm, self._table.java, self._start.sequence, 0
        with translated():
            manifests = snapshot.deleteManifests(java.io())
            for at, sequence in enumerate(jvm.texts(manifests, _MANIFEST_SEQUENCE)):
                if int(sequence) > start:
                    reader = jvm.iceberg("ManifestFiles").readDeleteManifest(manifests.get(at), java.io(), java.specs())
                    files = drained(self._table, reader)
                    found = zip(jvm.texts(files, _KIND), jvm.texts(files, SEQUENCE), strict=True)
                    count += sum(kind == "EQUALITY_DELETES" and int(number) > start for kind, number in found)
        return count

    def _outdated(self, why: str) -> PublishConflict:
        return PublishConflict(f"A compaction of {self._table.name} is out of date: {why}", table=self._table.name)

    @contextmanager
    def _deleting_on_conflict(self) -> Iterator[None]:
        """A conflict means that nothing landed. After any other failure it may have, so the files stay."""
        try:
            yield
        except CommitConflict:
            drafts.delete_manifests(self._table, filter(None, [self._drafted]))
            with translated():
                drafts.delete_files(self._table, [file.location() for file in self._added])
            raise
