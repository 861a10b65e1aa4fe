"""Writes the net files of a range of commits as one new snapshot, and clears away snapshots' own manifests."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from spark_ice.engine.failures import translated
from spark_ice.engine.jvm.manifests import LOCATION, SEQUENCE, Comparison
from spark_ice.engine.loaded import Draft, LoadedTable
from spark_ice.errors import CommitConflict, SparkIceError
from spark_ice.iceberg.state import Snapshot

log = logging.getLogger(__name__)
_CONTENT = "org.apache.iceberg.ContentFile"
_MANIFEST = "org.apache.iceberg.ManifestFile"


def draft(table: LoadedTable, branch: str, files: Comparison | None, summary: Mapping[str, str]) -> Draft:
    """A child of the branch's head that adds and removes what `files` does; with None, one that changes nothing."""

    def prepare(transaction: Any) -> Any:
        update = transaction.newAppend() if files is None else _update(transaction, files, table.state.head(branch))
        update.toBranch(branch)
        for key, value in summary.items():
            update.set(key, value)
        return update

    return draft_of(table, prepare)


def draft_of(table: LoadedTable, prepare: Callable[[Any], Any]) -> Draft:
    """The snapshot of the update that `prepare` makes in a transaction on exactly this version of the table."""
    with translated():
        transaction = table.java.newTransaction()  # never committed: it only lends Iceberg's snapshot writer
        if transaction.startMetadata().metadataFileLocation() != table.state.metadata_location:
            raise CommitConflict(f"{table.name} changed while a commit was being prepared.", table=table.name)
        return applied(table, prepare(transaction))


def applied(table: LoadedTable, update: Any) -> Draft:
    """Has Iceberg's update write its snapshot, which it does not commit."""
    with translated():
        java = update.apply()
        return Draft(Snapshot.parse(json.loads(table.jvm.iceberg("SnapshotParser").toJson(java))), java)


def equality_delete_sequences(files: Comparison) -> list[int]:
    """The sequence numbers of the equality deletes that the range adds."""
    with translated():
        added = files.delete_files[1]
        kinds = files.jvm.texts(added, (_CONTENT, "content"))
        sequences = files.jvm.texts(added, SEQUENCE) if kinds else []
    return [int(number) for kind, number in zip(kinds, sequences, strict=True) if kind == "EQUALITY_DELETES"]


def would_reorder_deletes(files: Comparison) -> bool:
    """Whether an added equality delete is meant for added rows, which it would miss within one commit."""
    deletes = equality_delete_sequences(files)
    with translated():
        return bool(deletes) and any(int(n) < max(deletes) for n in files.jvm.texts(files.data_files[1], SEQUENCE))


def adds_position_delete_files(files: Comparison) -> bool:
    """Format version 3 takes only deletion vectors in their place."""
    with translated():
        kinds, formats = (files.jvm.texts(files.delete_files[1], (_CONTENT, name)) for name in ("content", "format"))
    return any(kind == "POSITION_DELETES" and form != "PUFFIN" for kind, form in zip(kinds, formats, strict=True))


def passing_files(table: LoadedTable, snapshots: Collection[int], net: Comparison) -> set[str]:
    """The files that these snapshots added and that their net change does not: a later one of them replaced each."""
    commits = [table.state.snapshots[snapshot] for snapshot in snapshots]
    if len(commits) < 2 or not any(c.count("deleted-data-files") or c.count("removed-delete-files") for c in commits):
        return set()
    return {path for c in commits for path in _added(Comparison(table, c.parent, c.id))} - _added(net)


def delete_files(table: LoadedTable, paths: Iterable[str]) -> None:
    try:
        with translated():
            for path in paths:
                table.java.io().deleteFile(path)
    except SparkIceError as failure:
        log.warning("Unused files of %s are left for orphan removal: %s", table.name, failure)


def _added(files: Comparison) -> set[str]:
    with translated():
        return {
            path for added in (files.data_files[1], files.delete_files[1]) for path in files.jvm.texts(added, LOCATION)
        }


def only_appends(files: Comparison) -> bool:
    return all(part.isEmpty() for part in (files.data_files[0], *files.delete_files))


def is_empty(files: Comparison) -> bool:
    return only_appends(files) and bool(files.data_files[1].isEmpty())


def delete_manifests(table: LoadedTable, snapshots: Iterable[int | Draft], spare: Draft | None = None) -> None:
    """Delete the manifest lists and own manifests of snapshots that no metadata names. Data files stay.

    So do the manifests of `spare`, a later draft of the same update.
    """
    try:
        with translated():
            io = table.java.io()
            spared = set(table.jvm.texts(spare.java.allManifests(io), (_MANIFEST, "path")) if spare else ())
            for item in snapshots:
                snapshot = item.java if isinstance(item, Draft) else table.metadata.snapshot(item)
                manifests, own = snapshot.allManifests(io), str(snapshot.snapshotId())
                paths, authors = (table.jvm.texts(manifests, (_MANIFEST, getter)) for getter in ("path", "snapshotId"))
                for path in (path for path, author in zip(paths, authors, strict=True) if author == own):
                    if path not in spared:
                        io.deleteFile(path)
                io.deleteFile(snapshot.manifestListLocation())
    except SparkIceError as failure:
        log.warning("Unused manifests of %s are left for orphan removal: %s", table.name, failure)


def _update(transaction: Any, files: Comparison, parent: int | None) -> Any:
    (removed, added), (removed_deletes, added_deletes) = files.data_files, files.delete_files
    if only_appends(files):
        update, steps = transaction.newAppend(), [("appendFile", added)]
    elif added.isEmpty() and added_deletes.isEmpty() and removed_deletes.isEmpty():
        update, steps = transaction.newDelete().validateFilesExist(), [("deleteFile", removed)]
    else:
        update = (
            transaction.newRowDelta().validateDeletedFiles().validateFromSnapshot(parent)
            if parent
            else transaction.newRowDelta()
        )
        steps = [
            ("addRows", added),
            ("removeRows", removed),
            ("addDeletes", added_deletes),
            ("removeDeletes", removed_deletes),
        ]
    for method, items in steps:
        for file in files.jvm.objects(items):
            getattr(update, method)(file)
    return update
