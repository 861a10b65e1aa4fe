"""Puts a whole metadata file at the place that the catalog names.

That is one atomic write, on every kind of catalog, and the table never leaves its catalog.
"""

from __future__ import annotations

import contextlib
import gzip
import json
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property

from spark_ice.common.results import counted
from spark_ice.iceberg.state import TableState
from spark_ice.metadata import discovery, limits
from spark_ice.metadata.document import decode_document, read_document
from spark_ice.metadata.faults import Damaged, Missing
from spark_ice.metadata.locations import absolute, base_name, parent
from spark_ice.records.model import Json
from spark_ice.records.parts import split
from spark_ice.repairing.bench import Bench
from spark_ice.repairing.cut_metadata import completed, whole_keys
from spark_ice.repairing.metadata_mends import corrected, raise_counters, reverted
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.results import Action, Loss, Refusal
from spark_ice.repairing.traces import FoundList, found_lists, unlisted_commits
from spark_ice.verify.log import is_error
from spark_ice.verify.report import Finding
from spark_ice.wap.record import records

_MOST_EARLIER_FILES = 100
_STATE = ("refs", "current-snapshot-id", "properties")


def mend_metadata(bench: Bench) -> bool:
    """Whether the bench now has a metadata file to go on from."""
    attempt, location = bench.verified("metadata"), bench.plan.location
    findings = [note for note in attempt.log.notes if isinstance(note, Finding)]
    if not attempt.metadata_is_broken:
        if any(finding.rule in ("M-COUNTERS", "M-ROWID") for finding in findings):
            file = _DamagedFile(bench)
            if notes := raise_counters(file.known, file.previous or {}):
                file.put(file.known, Action("correct_metadata", location, "; ".join(notes)))
        return True
    first = next(filter(is_error, findings))
    try:
        return _DamagedFile(bench).replace()
    except Unproved as doubt:
        bench.plan.refusals.append(Refusal(first.rule, location, f"{first.message}. {doubt}"))
        return False


class _DamagedFile:
    """`known` has the keys that can still be read from it."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._location = bench, bench.plan.location
        self.known, self._parses, data = Json(), False, b""
        with contextlib.suppress(Missing, Damaged):
            data = bench.storage.read(absolute(self._location), limits.METADATA_BYTES)
            self.known, self._parses = decode_document(data), True
        self.known = self.known or whole_keys(data)

    def replace(self) -> bool:
        if "view-uuid" in self.known or self.known.get("format-version") == 4:
            raise Unproved("The file may be right, and only of a kind that the kit does not read.")
        for document, kind, detail in self._proved():
            if self._is_whole(document):
                self.put(document, Action(kind, self._location, detail))
                return True
        return self._go_back()

    def put(self, document: Json, action: Action) -> None:
        data = json.dumps(document).encode()
        is_packed = self._location.endswith((".gz.metadata.json", ".metadata.json.gz"))
        self._bench.put(self._location, self._bench.scratch(gzip.compress(data) if is_packed else data), action)

    @cached_property
    def previous(self) -> Json | None:
        """The file just before this one, if it is whole."""
        version = discovery.version_of(self._location) or 0
        file, document = next(self._earlier(), (None, None))
        return document if file and discovery.version_of(file) == version - 1 else None

    def _proved(self) -> Iterator[tuple[Json, str, str]]:
        if copy := self._bench.in_copy(self._location, parent(self._bench.folder)):
            with contextlib.suppress(Damaged):
                document = read_document(self._bench.storage, copy)
                # In a Hadoop catalog, a file of the same name may be another table's, or another history's.
                same = (self.previous or self.known).get("table-uuid") == document.get("table-uuid")
                if same and not any(self._unknown_to(document)):
                    yield document, "restore_file", f"restore the metadata file from {copy}"
        if self._parses:
            document, notes = corrected(self.known, self.previous, self._lists)
            yield document, "correct_metadata", "; ".join(notes)
            if self.previous:
                document, more = reverted(document, self.previous, self._broken_rules("metadata", document))
                if "A-SPEC" not in self._broken_rules("manifests", document):  # or files were written under that spec
                    yield document, "correct_metadata", "; ".join([*notes, *more])
        elif self.previous:
            with contextlib.suppress(TypeError, KeyError, AttributeError):
                if whole := completed(self.known, self.previous, self._lists):
                    yield whole, "correct_metadata", "complete the cut file from the one before and the manifest lists"

    def _go_back(self) -> bool:
        file, document = next(self._earlier(), (None, None))
        if file is None or document is None:
            raise Unproved("No earlier metadata file is whole and known to have been committed. Restore a copy.")
        later = [*self._unknown_to(document), *self._unlisted_since(document)]
        known, ids = _snapshot_ids(document), {one.snapshot_id for one in later}
        main, document = document.get("current-snapshot-id"), self._without_published(document)
        # REPLACE TABLE removes no file. It starts a history without them.
        replacing = (one for one in later if one.parent_id is None and main in known and not one.is_manifest)
        if deleting := [one.snapshot_id for one in (*replacing, *(one for one in later if one.may_delete))]:
            raise Unproved(
                f"Going back to {base_name(file)} would give up snapshot {deleting[0]}, which removes files or rows,"
                " and so could bring deleted rows back. Restore a copy, or correct the file by hand."
            )
        named = {one.get("snapshot-id") for one in self._listed("snapshots")} | {one.parent_id for one in later}
        named.add(self.known.get("current-snapshot-id"))
        if unseen := named - known - self._lists.keys() - ids - {None, -1}:
            raise Unproved(f"There was a snapshot {unseen.pop()}, and nothing tells whether that deleted rows.")
        raise_counters(document, self.known)
        raise_counters(document, {"last-sequence-number": max((one.sequence for one in later), default=0)})
        # A rollback, a new branch or a REPLACE TABLE without rows leaves no trace but in the metadata file itself.
        is_free = not later and all(key in self.known and self.known[key] == document.get(key) for key in _STATE)
        detail = f"go back to {base_name(file)}, without any later change of columns"
        if not is_free:
            detail += f", properties or refs, such as a rollback, and without {counted(len(ids), 'snapshot')}"
        self._bench.plan.losses += [Loss(None, one.snapshot_id, one.added_rows, freed=True) for one in later]
        action = Action("earlier_metadata", self._location, detail)
        if is_free or self._bench.wishes.accept_loss:
            self.put(document, action)
            return True
        self._bench.plan.withheld.append(action)
        return False

    def _without_published(self, document: Json) -> Json:
        """A publish deletes the lists of its stage, which the file before it still names. That stage is discarded."""
        state = TableState(document, self._location)
        lists = {one["snapshot-id"]: one.get("manifest-list") for one in document.get("snapshots") or ()}
        for stage in records(state):
            staged = state.between(stage.branch.base, state.head(stage.branch.name)) or []
            if gone := {one.id for one in staged if (path := lists[one.id]) and not self._bench.exists(path)}:
                dropped: dict[str, Collection[str]] = {
                    "refs": stage.branch.dropping(state),
                    "properties": split({stage.key: None}, state.stored_properties),
                }
                for key, names in dropped.items():
                    document[key] = {name: value for name, value in document[key].items() if name not in names}
                document["snapshots"] = [one for one in document["snapshots"] if one["snapshot-id"] not in gone]
        return document

    def _unlisted_since(self, document: Json) -> list[FoundList]:
        known = _snapshot_ids(document) | self._lists.keys()
        return unlisted_commits(self._bench, self._lists.values(), known, document["last-updated-ms"])

    def _earlier(self) -> Iterator[tuple[str, Json]]:
        """The whole files that were committed before this one, newest first. A failed commit repeats a number."""
        version = discovery.version_of(self._location) or 0
        files = [file.location for file in discovery.metadata_files(self._bench.storage, absolute(self._bench.folder))]
        rivals = Counter(map(discovery.version_of, files))
        logged = {base_name(str(entry.get("metadata-file"))) for entry in self._listed("metadata-log")}
        for file in [file for file in files if (discovery.version_of(file) or 0) < version][:_MOST_EARLIER_FILES]:
            with contextlib.suppress(Missing, Damaged):
                document = read_document(self._bench.storage, file)
                is_ours = self.known.get("table-uuid") in (None, document.get("table-uuid"))
                is_committed = base_name(file) in logged or rivals[discovery.version_of(file)] == 1
                if is_ours and is_committed and self._is_whole(document):
                    logged |= {base_name(entry["metadata-file"]) for entry in document.get("metadata-log") or ()}
                    yield file, document

    def _listed(self, key: str) -> list[Json]:
        items = self.known.get(key)
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []

    def _is_whole(self, document: Json) -> bool:
        return not self._bench.verified("metadata", document).metadata_is_broken

    def _broken_rules(self, depth: str, document: Json) -> set[str]:
        notes = self._bench.verified(depth, document).log.notes
        return {note.rule for note in notes if isinstance(note, Finding) and is_error(note)}

    def _unknown_to(self, document: Json) -> Iterator[FoundList]:
        """The snapshots that were written after that version of the table, whether or not they were committed."""
        known, last = _snapshot_ids(document), document.get("last-sequence-number") or 0
        for one in self._lists.values():
            is_later = one.sequence > last if one.sequence else one.modified_ms + 1000 >= document["last-updated-ms"]
            if is_later and one.snapshot_id not in known:
                yield one

    @cached_property
    def _lists(self) -> dict[int, FoundList]:
        return found_lists(self._bench)


def _snapshot_ids(document: Json) -> set[int]:
    return {snapshot["snapshot-id"] for snapshot in document.get("snapshots") or ()}
