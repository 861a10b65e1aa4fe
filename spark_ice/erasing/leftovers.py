"""Searches every file that a table still has, deletes the unused ones that hold a value, and reports the rest."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property

from spark_ice.common.results import counted
from spark_ice.engine.jvm.scans import FileReader
from spark_ice.engine.maintenance.listing import Store, StoredFile
from spark_ice.engine.maintenance.purging import earlier_versions, loose_scans
from spark_ice.engine.session import view
from spark_ice.erasing.condition import MATCH
from spark_ice.erasing.history import AGAIN
from spark_ice.erasing.member import Member
from spark_ice.erasing.survey import Survey, survey
from spark_ice.iceberg.fields import walk
from spark_ice.iceberg.properties import may_delete
from spark_ice.iceberg.state import TableState, millis, now_ms
from spark_ice.maintenance.orphans import statistics_files, unused
from spark_ice.maintenance.reachable_files import place
from spark_ice.metadata.faults import Missing
from spark_ice.metadata.locations import absolute, base_name, below, canonical, is_remote, parent
from spark_ice.names import kept_file_name
from spark_ice.procedures.neighbours import find_neighbour, owner_of
from spark_ice.records.keys import STAGE_PREFIX
from spark_ice.verify.search import Finding

_OTHER_FOLDERS = ("write.data.path", "write.metadata.path")
_ORDER = ("rows", "other", "manifest", "manifest list", "metadata")


class Leftovers:
    """The folders are listed before the table is loaded, so it names every listed file that was committed."""

    def __init__(self, member: Member, idle_for: dt.timedelta, began_ms: int) -> None:
        self._member, self._began_ms, self._cutoff_ms = member, began_ms, now_ms() - millis(idle_for)
        first = member.handle.load()
        self._store = Store(first)
        folders = [folder for folder in _folders(first.state) if self._store.can_list(folder)]
        self._is_listed = first.state.location in folders
        self._listed = {place(file.location): file for folder in folders for file in self._store.files(folder)}
        self.found = found = survey(member)
        self._used = [found.state.metadata_location, *found.lists, *found.manifests, *found.files]
        self._used += statistics_files(found.state)
        used = set(map(place, self._used))
        used |= {f"{parent(at)}/.{base_name(at)}.crc" for at in self._listed}  # Hadoop deletes each with its file
        earlier = (path for path in found.state.earlier_metadata if place(path) not in self._listed)
        paths = [*(file.location for at, file in self._listed.items() if at not in used), *earlier]
        self._unused = {p: f for p, f in found.search.each(paths).items() if not isinstance(f.fault, Missing)}

    @cached_property
    def _matching(self) -> set[str]:
        """The unused files in which Spark finds rows that meet the condition."""
        member, engine, wanted = self._member, self._member.handle.engine, set(self._member.ids.values())
        files = {
            path: (one.format, self._listed[place(path)].size)
            for path, one in self._unused.items()
            if one.format and one.columns and wanted <= one.columns and place(path) in self._listed
        }
        if member.test is None or not files:
            return set()
        loose, scans = loose_scans(self.found.loaded, files)
        with closing(FileReader(engine, loose)) as reader:
            rows = member.test(loose, reader.read(scans).select("*", "_file"))
            text = f"SELECT DISTINCT _file FROM {view('rows')} WHERE {MATCH}"
            return {row[0] for row in engine.rows(text, {"rows": rows})}

    @property
    def suspects(self) -> dict[str, Finding]:
        """The unused files that have a value, or that may. One that is still being written can't be read yet."""
        return {path: finding for path, finding in self._unused.items() if self._is_suspect(path, finding)}

    def _is_suspect(self, path: str, finding: Finding) -> bool:
        member, file = self._member, self._listed.get(place(path))
        if finding.kind == "manifest":
            return bool(self._of_lost_files(finding))
        if finding.kind == "manifest list" and member.is_active:
            return (
                any(self._is_gone(path) or path in self._dead_manifests for path in finding.names) or finding.has_text
            )
        if member.is_hit(path, finding) or (finding.has_row and member.is_active) or path in self._matching:
            return True
        if not member.is_active or file is None or finding.kind == "metadata":
            return False
        if finding.fault:
            return file.modified_ms < self._began_ms
        return member.is_opaque and finding.kind == "rows" and file.modified_ms <= self._cutoff_ms

    def _of_lost_files(self, manifest: Finding) -> set[str]:
        """Its entries that have a value; and any for a file that is gone, whose bounds may be an erased row's."""
        gone = {path for path in manifest.names if self._member.is_active and self._is_gone(path)}
        return self.found.mentioned_by(manifest) | gone

    @cached_property
    def _dead_manifests(self) -> set[str]:
        manifests = {
            place(path) for path, one in self._unused.items() if one.kind == "manifest" and self._of_lost_files(one)
        }
        return {path for one in self._unused.values() for path in one.names if place(path) in manifests}

    def _is_gone(self, path: str) -> bool:
        is_known = path in self.found.files or path in self.found.manifests or place(path) in self._listed
        return not (is_known or self._store.exists(path))

    def sweep(self, *, dry_run: bool) -> None:
        """A young file may be part of a commit that is yet to come, and deleting it would break the table."""
        member, state, suspects = self._member, self.found.state, self.suspects
        files = [file for at, file in self._listed.items() if below(at, place(absolute(state.location)))]
        is_own = may_delete(state) and bool(suspects) and not find_neighbour(self._store, state, state.location, files)
        orphans = {place(file.location): file for file in unused(state.location, files, self._used, 2**63)}
        # What a repair keeps of a damaged file is hidden from orphan removal, and no commit will ever name it.
        kept = (file for file in files if fnmatch(base_name(file.location), kept_file_name("*")))
        orphans |= {place(file.location): replace(file, modified_ms=0) for file in kept}
        gone: set[str] = set()
        for kind in _ORDER:
            going = [
                path
                for path, finding in suspects.items()
                if finding.kind == kind
                and (self._is_old_metadata(path) if kind == "metadata" else is_own)
                and (kind == "metadata" or self._is_dead(orphans.get(place(path)), finding, gone))
            ]
            left = [] if dry_run else self._store.delete(going)
            gone |= {place(path) for path in going if path not in left}
        member.count(files_deleted=len(gone))
        if not dry_run and not is_remote(state.location):
            self._remove_empty_folders(absolute(state.location))
        self._report_unused([path for path in suspects if place(path) not in gone], is_own)
        member.done = replace(
            member.done, files_searched=len({*map(place, self._used), *map(place, self._unused)} - gone)
        )

    def _is_old_metadata(self, path: str) -> bool:
        """One that was there when the table was loaded, and is not that version, is older or was never committed."""
        state, file = self.found.state, self._listed.get(place(path))
        is_past = place(path) in map(place, state.earlier_metadata)
        is_past = is_past or (file is not None and file.modified_ms < state.raw["last-updated-ms"] - 1000)
        return (is_past or (file is not None and file.modified_ms <= self._cutoff_ms)) and owner_of(
            self._store, path
        ) == state.uuid

    def _is_dead(self, file: StoredFile | None, finding: Finding, gone: Collection[str]) -> bool:
        """Old enough, or removed by a commit; or a manifest or a list that leads to a file which is gone."""
        if file is None or file.modified_ms <= self._cutoff_ms or place(file.location) in self._member.retired:
            return file is not None
        return any(place(path) in gone or self._is_gone(path) for path in finding.names)

    def _remove_empty_folders(self, root: str) -> None:
        for folder, _, _ in os.walk(root, topdown=False):
            if self.found.search.is_named_by(folder) or self._names_folder(os.path.relpath(folder, root)):
                with suppress(OSError):  # it has files, which are reported by themselves
                    os.rmdir(folder)

    def _names_folder(self, path: str) -> bool:
        return any(map(self._member.condition.names_folder, path.split(os.sep)))

    def _report_unused(self, paths: Collection[str], is_own: bool) -> None:
        if not paths:
            return
        self._member.note_held(paths)
        young = [path for path in paths if (f := self._listed.get(place(path))) and f.modified_ms > self._cutoff_ms]
        advice = f"Delete {'it' if len(paths) == 1 else 'them'} yourself, and {AGAIN}"
        if is_own and young:
            advice = f"A running write may be about to commit one. If there is none, pass idle_for and {AGAIN}"
        message = f"{counted(len(paths), 'unused file')} in its folder may have the value: {_some(paths)}."
        self._member.hold("file", message, advice)

    def look_only(self) -> None:
        """For a table that a user's function fills, in which the kit changes nothing."""
        found = self.found
        self._member.count(files_searched=len(self._used) + len(self._unused))
        files = {**found.files, **self._unused}.items()
        if paths := [path for path, finding in files if self._member.is_hit(path, finding)]:
            self._member.note_held(paths)
            message = f"A consumer wrote the value into it: {counted(len(paths), 'file')}."
            self._member.hold("consumer", message, f"Erase from this table too, and {AGAIN}")

    def prove(self, *, dry_run: bool) -> None:
        """Report all that the table itself still uses and that has a value, or that could not be searched."""
        member, found = self._member, self.found
        is_stale = any(holder.kind == "derived table" for holder in member.holders) or (dry_run and member.is_opaque)
        if found.stubborn and not is_stale:
            member.note_held(found.stubborn)
            message = f"Rows that the erasure does not mean have the value, in {_columns(found, found.stubborn)}."
            advice = (
                "Erase those rows too, or update them and run the erasure again; for a derived table, in its source."
            )
            member.hold("rows", message, advice)
        for key in sorted(key for key in found.named if isinstance(key, str) and not key.startswith(STAGE_PREFIX)):
            member.hold("property", f"The table property {key} has the value.", f"Change it, and {AGAIN}")
        used = found.search.each(self._used)
        if found.doomed and not (member.holders or dry_run):
            member.hold(
                "file", "The rows or their value were written again meanwhile.", f"Find what writes them, and {AGAIN}"
            )
        if named := [
            path for path in statistics_files(found.state) if used[path].has_text and not (member.holders or dry_run)
        ]:
            member.hold("file", f"Statistics files have the value: {_some(named)}.", f"Remove them, and {AGAIN}")
        self._report_unread(
            {path: one for path, one in used.items() if one.fault and not isinstance(one.fault, Missing)}
        )

    def _report_unread(self, files: Mapping[str, Finding]) -> None:
        if files:
            why = next(iter(files.values())).fault
            message = f"{counted(len(files), 'file')} could not be searched: {_some(files)} ({why})."
            self._member.hold("unsearched", message, "`spark-ice verify --depth rows` says more.")
        if not self._is_listed:
            self._member.hold(
                "unsearched", "Its FileIO can't list files, so no orphan was searched.", "Use one that can."
            )

    def versions(self) -> str | None:
        """A bucket with versioning keeps what was deleted. Returns a note if the store does not say."""
        found, folder = self.found, canonical(self.found.state.location)
        if not (is_remote(folder) and self._member.is_active):
            return None
        count = earlier_versions(found.loaded, folder, (found.marker and found.marker.freed_ms) or now_ms())
        if count:
            message = f"Its bucket keeps {counted(count, 'earlier version')} of deleted files."
            self._member.hold("versions", message, f"Delete the noncurrent versions under {folder}/, and {AGAIN}")
        return f"The store did not say whether it keeps earlier versions under {folder}/." if count is None else None


def _folders(state: TableState) -> list[str]:
    others = (state.properties[key] for key in _OTHER_FOLDERS if key in state.properties)
    return [
        state.location,
        *(folder for folder in others if below(canonical(folder), canonical(state.location)) is None),
    ]


def _some(paths: Collection[str]) -> str:
    """By their names alone, since a partition's folder may be named by a value."""
    return ", ".join([*sorted(map(base_name, paths))[:3], *(["..."] if len(paths) > 3 else [])])


def _columns(found: Survey, paths: Collection[str]) -> str:
    ids = {key for path in paths for key in found.files[path].fields}
    names = [".".join(path) for path, field in walk(found.state.fields) if field["id"] in ids]
    return f"{counted(len(paths), 'file')}" + (f" (columns: {', '.join(names)})" if names else "")
