"""One verification of one metadata file, from the first rule to the report."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import parent
from spark_ice.metadata.model import Snapshot
from spark_ice.names import TableName
from spark_ice.verify import recovery
from spark_ice.verify.checker import SnapshotChecker
from spark_ice.verify.log import Log, capped, is_error
from spark_ice.verify.report import SEVERITIES, Finding, NotChecked, Note, Recovery, Report
from spark_ice.verify.rulebook import RULES, reaches
from spark_ice.verify.rules import chain
from spark_ice.verify.rules.files import check_statistics
from spark_ice.verify.rules.history import HISTORY_RULES
from spark_ice.verify.rules.orphans import find_orphans
from spark_ice.verify.rules.schemas import SCHEMA_RULES
from spark_ice.verify.scan.subject import Access, Subject, open_subject

_RULE_ORDER = {name: place for place, name in enumerate(("A-DELTA", *(rule for rule in RULES if rule != "A-DELTA")))}


@dataclass(frozen=True)
class Request:
    access: Access
    depth: str
    snapshot: int | str | None = None
    all_snapshots: bool = False
    name: TableName | None = None
    from_folder: bool = False


class Attempt:
    def __init__(self, location: str, request: Request) -> None:
        self.location, self.request, self.log = location, request, Log()
        self.subject, notes = open_subject(location, request.access)
        if self.subject is None and request.from_folder and chain.waited_for_writer(request.access.storage, location):
            self.subject, notes = open_subject(location, request.access)
        self.checker: SnapshotChecker | None = None
        self.focus: Snapshot | None = None
        self.scope: list[Snapshot] = []
        if self.subject:
            notes += [note for rule in (*SCHEMA_RULES, *HISTORY_RULES) for note in rule(self.subject.table, location)]
        self.log.add(capped(dict.fromkeys(notes), location))
        self.metadata_is_broken = any(map(is_error, notes))

    def check_snapshots(self) -> None:
        if self.subject is None:
            return
        table, request = self.subject.table, self.request
        if request.snapshot is not None:
            self.scope = [self.subject.snapshot(request.snapshot)]
            self.focus = self.scope[0]
        else:
            heads = set(table.heads.values())
            self.scope = [item for item in table.by_id.values() if request.all_snapshots or item.id in heads]
            self.focus = table.by_id.get(table.heads.get("main"))  # type: ignore[arg-type]
        if table.schemas:
            self.checker = SnapshotChecker(self.subject, request.depth)
            self.checker.check(self.scope, self.log)
        elif reaches(request.depth, "manifests"):
            self.log.add([NotChecked("snapshots", self.location, "the metadata file has no usable schema")])

    def check_surroundings(self) -> None:
        """The files that no reader of rows needs."""
        if self.subject is None:
            return
        self.log.add(chain.earlier_files(self.subject))
        if self.request.from_folder:
            self.log.add(chain.version_hint(self.subject))
        if self.checker and reaches(self.request.depth, "files"):
            for note, snapshot_id in check_statistics(self.subject, footers=reaches(self.request.depth, "footers")):
                self.log.add([note], [snapshot_id])
            if self.request.snapshot is None and not self.metadata_is_broken:
                self.log.add(capped(find_orphans(self.checker.inventory, self.scope), self.location))

    def _recovery(self) -> tuple[Recovery, ...]:
        request = self.request
        if any(isinstance(note, NotChecked) and note.what == "table" for note in self.log.notes):
            return ()
        if self.metadata_is_broken:
            return (
                recovery.back_to_metadata_file(self.location, self.subject, request.access, request.name, self._intact),
            )
        return tuple(recovery.back_to_snapshots(self.checker, self.log, request.name)) if self.checker else ()

    def _intact(self, location: str) -> Subject | None:
        trial = Attempt(location, Request(self.request.access, self.request.depth))
        if not trial.metadata_is_broken:
            trial.check_snapshots()
        return None if any(map(is_error, trial.log.notes)) else trial.subject

    def report(self) -> Report:
        ways_back = self._recovery()
        notes = capped((self._placed(note, hit) for note, hit in self.log.notes.items()), self.location)
        findings = [note for note in dict.fromkeys(notes) if isinstance(note, Finding)]
        findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), _RULE_ORDER[finding.rule]))
        report = Report(
            table=str(self.request.name or parent(self.location).removesuffix("/metadata")),
            metadata_location=self.location,
            depth=self.request.depth,
            findings=tuple(findings),
            not_checked=tuple(note for note in notes if isinstance(note, NotChecked)),
            snapshot_id=self.focus.id if self.focus else None,
            snapshots=tuple(snapshot.id for snapshot in self.scope),
            recovery=ways_back,
        )
        return (
            self._with_contents(report, self.checker) if self.checker and reaches(report.depth, "manifests") else report
        )

    def _placed(self, note: Note, hit: set[int]) -> Note:
        """The note with the place where its file really lies, and with the snapshots and refs that it hits."""
        if self.subject is None:
            return note
        table, rule = self.subject.table, getattr(note, "rule", "")
        if note.path != self.location and not rule.startswith(("M-", "F-ORPHAN")):
            with contextlib.suppress(FileFault):
                note = replace(note, path=self.subject.locator.resolve(note.path))
        if isinstance(note, NotChecked):
            return note
        if rule.startswith("M-") and note.severity == "error":  # engines refuse the whole file
            return replace(note, snapshots=tuple(sorted(hit or set(table.heads.values()))), refs=tuple(table.heads))
        snapshots = sorted(hit, key=lambda key: (table.by_id[key].timestamp or 0 if key in table.by_id else 0, key))
        return replace(
            note, snapshots=tuple(snapshots), refs=tuple(ref for ref, head in table.heads.items() if head in hit)
        )

    def _with_contents(self, report: Report, checker: SnapshotChecker) -> Report:
        focus, inventory = self.focus, checker.inventory
        if focus is None:
            table = checker.subject.table
            empty = (
                report.depth == "rows"
                and "main" not in table.heads
                and not (self.metadata_is_broken and table.snapshots)
            )
            return replace(report, rows=0, checksum=f"{0:016x}") if empty else report
        if not inventory.is_whole(focus):
            return report
        rows = inventory.rows(focus)
        counts = {"manifests": len(rows), "dangling_delete_files": checker.dangling[focus.id]}
        for name, key in (("data_files", "data-files"), ("delete_files", "delete-files"), ("bytes", "files-size")):
            counts[name] = sum(inventory.scans[row.path].total((0, 1), key) for row in rows)
        refs = tuple(ref for ref, head in checker.subject.table.heads.items() if head == focus.id)
        report = replace(report, counts=counts, _refs=refs)
        if checker.contents and (total := checker.contents.totals.get(focus.id)):
            if not total.whole:
                return replace(report, rows=total.rows)
            schema = checker.subject.table.schema_of(focus)
            checksum = f"{total.checksum:016x}"
            return replace(
                report, rows=total.rows, checksum=checksum, _schema=schema, _live_files=lambda: inventory.live(rows)
            )
        return report
