"""Carries out a plan. After a kill at any step the table is no worse than before, and a rerun plans the rest."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from spark_ice.changes.repairs import Repair, Repairs
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.catalog_entry import CatalogEntry, draft_from
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.errors import CommitConflict, CommitStateUnknown, ServiceError
from spark_ice.iceberg.state import Ref, now_ms
from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.locations import absolute, is_remote
from spark_ice.metadata.storage import Storage
from spark_ice.publish.receipts import Receipts
from spark_ice.records import keys
from spark_ice.repairing.plan import FileWrite, Plan
from spark_ice.views.calls import refreshed


def apply_plan(table: TableHandle, entry: CatalogEntry, storage: Storage, plan: Plan) -> None:
    for write in plan.writes:
        if not write.is_late:
            write_file(entry, storage, write)
    if plan.commits:
        commit(table, plan)
    for write in plan.writes:
        if write.is_late:
            write_file(entry, storage, write)
    if plan.rebuilds:
        refreshed(table.engine, [table.name], full=True, raising=True)
    table.engine.refresh_cached(table.name)


def write_file(entry: CatalogEntry, storage: Storage, write: FileWrite) -> None:
    try:
        if write.kept:
            put(entry, write.kept, storage.chunks(absolute(write.location)))
        put(entry, write.location, storage.chunks(write.source))
    except (FileFault, OSError) as fault:
        raise ServiceError(f"Can't write {write.location}: {fault}. It is as it was. Run the repair again.") from fault


def put(entry: CatalogEntry, location: str, chunks: Iterator[bytes]) -> None:
    if is_remote(location):
        entry.write(location, chunks)
        return
    # Hadoop writes a local file in place, so that a kill would leave half of it.
    file = Path(absolute(location))
    partial = file.with_name(f".{file.name}.partial")
    file.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("wb") as output:
        output.writelines(chunks)
        output.flush()
        os.fsync(output.fileno())
    with contextlib.suppress(FileNotFoundError):  # Hadoop would hold the new bytes against the old ones' checksum
        file.with_name(f".{file.name}.crc").replace(file.with_name(f".{file.name}.crc.old"))
    partial.replace(file)


def commit(table: TableHandle, plan: Plan) -> None:
    loaded = table.load()
    if absolute(loaded.state.metadata_location) != absolute(plan.location):
        raise CommitConflict(f"{table.name} changed while its repair was being planned.", table=table.name)
    edit = _edit(loaded, plan)
    try:
        loaded.commit(edit)  # not through `land`, which deletes the manifests of the snapshots that it removes
    except (CommitConflict, CommitStateUnknown):
        if edit.draft is None or edit.draft.snapshot.id not in table.load().state.snapshots:
            raise


def _edit(loaded: LoadedTable, plan: Plan) -> Edit:
    state, drafts, properties = loaded.state, [], dict[str, str | None]()
    refs: dict[str, Ref | None] = dict.fromkeys(plan.dropped_refs)
    for head in plan.heads:
        receipts = Receipts(loaded, head.ref)
        receipt = receipts.next(dict.fromkeys(head.freed, 0), {}) if head.freed else None
        summary = {**head.snapshot["summary"], **(receipt.summary() if receipt else {})}
        drafts.append(draft := draft_from(loaded, {**head.snapshot, "summary": summary}))
        refs[head.ref] = replace(state.refs[head.ref], snapshot_id=draft.snapshot.id)
        properties |= receipts.properties(receipt, draft.snapshot) if receipt else {}
    if plan.tells_consumers:
        sequence = state.raw["last-sequence-number"] + 1 if state.format_version >= 2 else 0
        at_ms = drafts[0].snapshot.timestamp_ms if drafts else now_ms()
        remains = {key: rows for head in plan.heads for key, rows in head.remains.items()}
        properties[keys.REPAIRS] = Repairs.of(state).adding(Repair(sequence, at_ms, plan.reason, remains)).text()
    first = drafts[0] if drafts else None
    return Edit(first, refs, properties, plan.dropped_snapshots, further_drafts=drafts[1:])
