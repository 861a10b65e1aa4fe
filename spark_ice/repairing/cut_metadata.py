"""Completes a metadata file that was cut off after its definition, properties and refs."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from spark_ice.iceberg.state import TableState
from spark_ice.publish.ledger import Ledger
from spark_ice.records import keys
from spark_ice.records.model import Json
from spark_ice.repairing.metadata_mends import POINTERS
from spark_ice.repairing.traces import FoundList

_NEXT_KEY = re.compile(r'\s*[{,]\s*"([\w-]+)"\s*:\s*')
_NEEDED = ("format-version", "table-uuid", "last-updated-ms", "properties", "refs", *POINTERS, *POINTERS.values())
# Other engines' streams keep their position only in a summary, and would write the batch again.
_STREAM_KEYS = ("spark.sql.streaming.epochId", "flink.max-committed-checkpoint-id", "kafka.connect.commit-id")


def whole_keys(data: bytes) -> Json:
    """The top-level keys that a file holds in full before the place where it was cut off."""
    text, at, found = data.decode(errors="replace").partition("\ufffd")[0], 0, {}
    with contextlib.suppress(ValueError, RecursionError):
        while key := _NEXT_KEY.match(text, at):
            value, at = json.JSONDecoder().raw_decode(text, key.end())
            if text[at:].lstrip()[:1] not in (",", "}"):  # a number may have been cut too
                break
            found[key[1]] = value
    return found


def completed(start: Json, previous: Json, lists: Mapping[int, FoundList]) -> Json | None:
    """Only the history has to be found again. None if that can't be done."""
    if any(key not in start for key in _NEEDED) or start["table-uuid"] != previous.get("table-uuid"):
        return None
    known = {one["snapshot-id"]: one for one in {**previous, **start}.get("snapshots") or ()}
    kept: dict[int, Json] = {}
    heads = [ref["snapshot-id"] for ref in start["refs"].values()]
    for at in (*heads, *_unstaged(previous)):
        if at in heads and at not in known:
            if (found := lists.get(at)) is None or found.parent_id not in (None, *known):
                return None
            if any(key in known.get(found.parent_id, {}).get("summary", {}) for key in _STREAM_KEYS):
                return None
            known[at] = _snapshot_of(found, start, previous)
        while at in known and (at in lists or at in heads) and at not in kept:  # one without a list has expired
            kept[at], at = known[at], known[at].get("parent-snapshot-id")
    order = sorted(kept.values(), key=lambda one: (one.get("sequence-number", 0), one["timestamp-ms"]))
    log = [entry for entry in previous.get("snapshot-log") or () if entry["snapshot-id"] in kept]
    if (head := start.get("current-snapshot-id")) in kept and (not log or log[-1]["snapshot-id"] != head):
        log.append({"snapshot-id": head, "timestamp-ms": start["last-updated-ms"]})
    return {"snapshot-log": log, "metadata-log": previous.get("metadata-log") or [], "snapshots": order, **start}


def _unstaged(previous: Json) -> Iterator[int]:
    """Those without a ref stay too, as one that awaits a cherry-pick must. A stage's go with its publish."""
    state = TableState(previous, "")
    staged, shared = set[int](), set[int]()
    for name, ref in state.refs.items():
        is_stage = name.startswith(keys.STAGE_REF_PREFIX) and ref.type == "branch"
        (staged if is_stage else shared).update(one.id for one in state.ancestors(ref.snapshot_id))
    private = staged - shared
    for snapshot in state.snapshots.values():  # a parent is listed before its child
        if snapshot.id in private or snapshot.parent in private:
            private.add(snapshot.id)
        else:
            yield snapshot.id


def _snapshot_of(found: FoundList, start: Json, previous: Json) -> Json:
    starts_anew = found.parent_id is None and previous.get("snapshots")
    operation = "overwrite" if found.may_delete or starts_anew or not found.added_rows else "append"
    snapshot = {
        "snapshot-id": found.snapshot_id,
        "parent-snapshot-id": found.parent_id,
        "sequence-number": found.sequence or None,
        "timestamp-ms": start["last-updated-ms"],
        "manifest-list": found.path,
        "schema-id": start["current-schema-id"],
        "summary": {"operation": operation, **found.counts, **_receipt(found.snapshot_id, start)},
    }
    if found.first_row_id is not None:
        snapshot |= {"first-row-id": found.first_row_id, "added-rows": start["next-row-id"] - found.first_row_id}
    return {key: value for key, value in snapshot.items() if value is not None}


def _receipt(snapshot_id: int, start: Json) -> dict[str, str]:
    """From the ledger. Were it missing from the summary, the parent's positions would count, and work be done twice."""
    state = TableState({**start, "snapshots": []}, "")
    for ref in start["refs"]:
        ledger = Ledger.read(state, ref)
        for receipt in (one for one in ledger.receipts if one.snapshot_id == snapshot_id):
            moved = ledger.bundles[-1].rows if ledger.bundles and not receipt.tokens else 0
            return replace(receipt, unlisted=moved).summary()
    return {}
