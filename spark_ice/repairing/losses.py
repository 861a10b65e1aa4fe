"""Drops lost data files from a head, and works out which publishes can then be made again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from spark_ice.changes.repairs import Repairs
from spark_ice.common.results import counted
from spark_ice.errors import ReceiptUnprovable
from spark_ice.iceberg.state import Snapshot
from spark_ice.metadata.manifests import DATA, Entry
from spark_ice.metadata.model import show_partition
from spark_ice.publish.receipts import Evidence, Receipts, earlier_states
from spark_ice.repairing.head import Head, Slot
from spark_ice.repairing.results import Loss
from spark_ice.verify.rules.deletes import sole_target
from spark_ice.wap.record import PublishNote

_AGAIN = "Nothing of that publish is left, so the repair frees its tokens. After it, load or publish it again."
_DELETED = " That also brings back those of its rows that were deleted or changed since."
_PARTLY = "Its tokens stay used, since its other rows would be doubled. --whole-loads drops those too, and frees them."
_MIXED = "Its tokens stay used, since it was no plain append, or some of its rows have moved to other files."
_COMPACTED = "These files were written by a compaction, so the loads that their rows came from are unknown."


@dataclass
class Dropped:
    """`freed` has the digests of tokens, and `remains` the rows that are left of each publish that is partly lost."""

    losses: list[Loss] = field(default_factory=list)
    freed: list[str] = field(default_factory=list)
    remains: dict[int, int] = field(default_factory=dict)


def partly_lost(evidence: Evidence) -> dict[int, int]:
    return {key: rows for repair in Repairs.of(evidence.state).repairs for key, rows in repair.remains.items()}


def drop_lost(head: Head, lost: Mapping[Slot, str], evidence: Evidence) -> Dropped:
    by_commit: dict[int | None, dict[Slot, Entry]] = defaultdict(dict)
    for slot, entry in head.live():
        if entry.content == DATA:
            by_commit[entry.snapshot_id][slot] = entry
    dropped, earlier, takes_all = Dropped(), partly_lost(evidence), head.bench.wishes.whole_loads
    for key, files in by_commit.items():
        gone = {slot: lost[slot] for slot in files if slot in lost}
        rows = sum(entry.rows for entry in files.values())
        if not gone and not (takes_all and earlier.get(key or 0) == rows):  # a rollback may have made it whole again
            continue
        commit = _commit(evidence, key)
        tokens = _standing_tokens(evidence, head.ref, commit) if commit else []
        is_plain = (
            commit and commit.operation == "append" and rows in (commit.count("added-records"), earlier.get(commit.id))
        )
        if tokens and is_plain and takes_all:
            gone = {slot: gone.get(slot, "the rest of its publish is lost") for slot in files}
        if not gone:
            continue
        is_freed, advice = bool(tokens and is_plain and len(gone) == len(files)), _MIXED if tokens else ""
        if is_freed:
            dropped.freed += tokens
            advice = _AGAIN + _DELETED * any(entry.content != DATA for _, entry in head.live())
        elif tokens and is_plain:
            dropped.remains[key or 0], advice = rows - sum(files[slot].rows for slot in gone), _PARTLY
        elif commit and commit.operation == "replace":
            advice = _COMPACTED
        dropped.losses.append(_loss(head, key, commit, [files[slot] for slot in gone], is_freed, advice))
        for slot, why in gone.items():
            head.remove(slot)
            head.note("drop_file", files[slot].path, f"drop a data file of {counted(files[slot].rows, 'row')}: {why}")
    paths = {path for loss in dropped.losses for path in loss.files}
    for slot in [slot for slot, entry in head.live() if entry.content != DATA and sole_target(entry) in paths]:
        head.remove(slot)
    return dropped


def _commit(evidence: Evidence, key: int | None) -> Snapshot | None:
    if key is None:
        return None
    if key in evidence.state.snapshots:
        return evidence.state.snapshots[key]
    return next((state.snapshots[key] for state in earlier_states(evidence) if key in state.snapshots), None)


def _standing_tokens(evidence: Evidence, ref: str, commit: Snapshot) -> list[str]:
    """A token that a later publish has used anew is that one's, and stays."""
    with suppress(ReceiptUnprovable):
        if evidence.state.refs[ref].type == "branch":
            receipts = Receipts(evidence, ref)
            uses = receipts.uses_of(key for key, until in receipts.carried_by(commit).items() if until)
            return [key for key, receipt in uses.items() if receipt.snapshot_id == commit.id]
    return []


def _loss(head: Head, key: int | None, commit: Snapshot | None, files: list[Entry], freed: bool, advice: str) -> Loss:
    definition, note = head.reader.definition, PublishNote.of(commit) if commit else None
    places = (show_partition(definition.specs.get(e.spec_id or 0), definition.columns, e.partition) for e in files)
    partitions, paths = tuple(sorted(filter(None, set(places)))), tuple(entry.path for entry in files)
    tokens = tuple(note.tokens) if note else ()
    return Loss(head.ref, key, sum(entry.rows for entry in files), partitions, paths, tokens, freed, advice)
