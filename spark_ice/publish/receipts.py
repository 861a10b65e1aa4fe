"""Which receipts stand on a branch now: after compaction, expiry and rollback, by any tool."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

from spark_ice.errors import ReceiptUnprovable
from spark_ice.iceberg.state import MAIN, Snapshot, TableState, now_ms
from spark_ice.publish.ledger import Ledger, Place, Receipt
from spark_ice.records import keys
from spark_ice.records.model import digest

_MOST_FILES_OPENED = 40


class Evidence(Protocol):
    """What a loaded table can tell about its past."""

    state: TableState

    def earlier(self, location: str) -> TableState | None: ...

    def manifest_authors(self, snapshot_id: int) -> set[int]: ...


class Receipts:
    def __init__(self, table: Evidence, ref: str = MAIN, *, before: Snapshot | None = None) -> None:
        """With `before`, the receipts that stood just before that commit of the branch."""
        self._table = table
        self.state = table.state
        self.ref = ref
        self._head = before.parent if before else table.state.head(ref)
        self.ledger = Ledger.read(table.state, ref)

    def token(self, token: str) -> Receipt | None:
        """The publish that used this token, if it still stands and its span has not run out."""
        return self.use_of(digest(token), token)

    def use_of(self, key: str, token: str | None = None) -> Receipt | None:
        """As `token`, by the token's digest."""
        now = now_ms()
        found = self._newest(key, lambda r: key in r.tokens and not 0 < r.tokens[key] <= now, token=token or key)
        return found if found and found.tokens[key] else None

    def position(self, name: str) -> Receipt | None:
        """The latest standing publish that recorded this position; the value is `receipt.positions[name]`."""
        found = self._newest("positions", lambda receipt: name in receipt.positions, position=name)
        if found is None and name in self.ledger.trimmed:
            place, anchor, _ = self._located
            if anchor is not None and name in anchor.positions:
                found = anchor
            never = place == Place() or (anchor is not None and anchor.sequence < self.ledger.trimmed[name])
            if found is None and not never:
                raise self._unprovable(position=name)
        return (
            found if found and found.positions[name] is not None else None
        )  # None is what an undo leaves of a first value

    def position_names(self) -> list[str]:
        return sorted({name for receipt in self.ledger.receipts for name in receipt.positions})

    def since(self, receipt: Receipt) -> list[Snapshot] | None:
        """The commits made after a standing receipt, or None if they are no longer all known."""
        _, anchor, commits = self._located
        if anchor is not None and anchor.snapshot_id == receipt.snapshot_id:
            return commits
        return self.state.between(receipt.snapshot_id, self._head)

    def next(self, tokens: Mapping[str, int], positions: Mapping[str, Any]) -> Receipt:
        """The receipt for a commit on top of the branch's head."""
        line, number = self.ledger.next_place(self._located[0], uuid.uuid4().hex[:8])
        return Receipt(self.ref, line, number, tokens, positions)

    def properties(self, receipt: Receipt, snapshot: Snapshot) -> dict[str, str]:
        """What must be committed together with the snapshot that carries `receipt`."""
        return {keys.LEDGER_PREFIX + self.ref: self.ledger.adding(receipt.at(snapshot), self._located[0]).text()}

    def _newest(self, hint: str, wanted: Callable[[Receipt], bool], **sought: str) -> Receipt | None:
        for snapshot in self.state.ancestors(self._head):
            mentioned = hint in snapshot.summary.get(keys.RECEIPT, "")
            if mentioned and (receipt := Receipt.of(snapshot)) and wanted(receipt):
                return receipt
        for receipt in filter(wanted, reversed(self.ledger.receipts)):
            stands = self.ledger.stands(receipt, self._located[0])
            if stands is None:
                raise self._unprovable(**sought)
            if stands:
                return receipt
        return None

    def _unprovable(self, token: str | None = None, position: str | None = None) -> ReceiptUnprovable:
        what = f"the position {position!r}" if token is None else f"the token {token!r}"
        return ReceiptUnprovable(
            f"It can't be proved whether {what} still stands on {self.ref} of the table at {self.state.location}:"
            " the snapshots and metadata files that would show a rollback are gone. Nothing was written. Look whether"
            " the data is in the table; if it is not, write it under a new token or name.",
            token=token,
            position=position,
        )

    @cached_property
    def _located(self) -> tuple[Place, Receipt | None, list[Snapshot] | None]:
        """The head's place in the ledger, the nearest receipt before it, and the commits since that receipt."""
        head = at = self._head
        listed = {receipt.snapshot_id: receipt for receipt in self.ledger.receipts}
        first = min((line.first_sequence for line in self.ledger.lines.values()), default=None)
        known, earlier = dict(self.state.snapshots), earlier_states(self._table)
        commits: list[Snapshot] = []
        while at is not None:
            receipt = listed.get(at) or (Receipt.of(known[at]) if at in known else None)
            if receipt is not None and receipt.ref == self.ref:
                return Place(receipt.line, receipt.number), receipt, commits[::-1]
            if at in known:
                commits.append(known[at])
                at = known[at].parent
            elif first is None or commits[-1].sequence < first:
                break  # every receipt is younger than this part of the history
            elif (state := next(earlier, None)) is not None:
                known = {**state.snapshots, **known}
            else:
                assert head is not None
                return self._by_manifests(head, commits[-1].sequence)
        return Place(), None, None

    def _by_manifests(self, head: int, horizon: int) -> tuple[Place, Receipt | None, None]:
        older = [receipt for receipt in self.ledger.receipts if receipt.sequence <= horizon]
        # Only the newest receipt will do: after any other, forgotten ones might stand too.
        if (
            older
            and older[-1] is self.ledger.receipts[-1]
            and older[-1].snapshot_id in self._table.manifest_authors(head)
        ):
            return Place(older[-1].line, older[-1].number), older[-1], None
        return Place(unknown_to=horizon), None, None


def earlier_states(table: Evidence) -> Iterator[TableState]:
    """Earlier metadata files, which still list the expired snapshots: the newest, then ever further back."""
    log, step = table.state.earlier_metadata, 1
    for _ in range(_MOST_FILES_OPENED):
        if not log:
            return
        step = min(step, len(log))
        location, log = log[-step], log[:-step]
        if (state := table.earlier(location)) is not None:
            yield state
            log = log or state.earlier_metadata
        step = min(2 * step, 16) if state is not None and len(state.snapshots) > 16 else 1
