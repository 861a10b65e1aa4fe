"""Which receipts stand on a branch now: after compaction, expiry and rollback, by any tool."""

from __future__ import annotations

import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from spark_ice.errors import ReceiptUnprovable
from spark_ice.iceberg.state import MAIN, Snapshot, TableState, now_ms
from spark_ice.publish.archive import Owner, archived, relieved
from spark_ice.publish.ledger import Ledger, Path, Place, Receipt
from spark_ice.records import keys
from spark_ice.records.model import digest

_MOST_FILES_OPENED = 40
_DIGEST = re.compile(r'"([0-9a-f]{24})":')


class Evidence(Owner, Protocol):
    """What a loaded table can tell about its past."""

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
        return self.tokens([token]).get(token)

    def tokens(self, tokens: Iterable[str]) -> dict[str, Receipt]:
        """As `token`, for many in one pass. Those that are free are left out."""
        names = {digest(token): token for token in tokens}
        found = self._uses(names)
        return {token: found[key] for key, token in names.items() if key in found}

    def uses_of(self, digests: Iterable[str]) -> dict[str, Receipt]:
        """As `tokens`, by the tokens' digests. A receipt may lack its other tokens."""
        return self._uses({key: key for key in digests})

    def carried_by(self, snapshot: Snapshot) -> Mapping[str, int]:
        """The tokens of that commit's receipt, as far as they are still remembered."""
        if (receipt := Receipt.of(snapshot)) is None or not receipt.unlisted:
            return receipt.tokens if receipt else {}
        ledger = self._ledger_of(receipt)
        entered = [*archived(self._table, ledger, receipt.ref, "snapshot_id", [snapshot.id]), *ledger.receipts]
        return {key: until for one in entered if one.snapshot_id == snapshot.id for key, until in one.tokens.items()}

    def position(self, name: str) -> Receipt | None:
        """The latest standing publish that recorded this position; the value is `receipt.positions[name]`."""
        found = self._newest_position(name)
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
        """What must be committed together with the snapshot that carries `receipt`. May write to the side table."""
        ledger = self.ledger.adding(receipt.at(snapshot), self._located[0])
        return {keys.LEDGER_PREFIX + self.ref: relieved(self._table, ledger).text()}

    def _uses(self, names: Mapping[str, str]) -> dict[str, Receipt]:
        """`names` has each digest that is sought, and what errors call it."""
        now, newest = now_ms(), dict[str, Receipt]()
        try:
            for receipt, is_ancestor in self._mentions(names.keys()) if names else ():
                live = (key for key, until in receipt.tokens.items() if key in names and not 0 < until <= now)
                if undecided := [key for key in live if key not in newest]:
                    if (stands := is_ancestor or self._path.has(receipt)) is None:
                        raise self._unprovable(token=names[undecided[0]])
                    newest |= dict.fromkeys(undecided if stands else (), receipt)
                if len(newest) == len(names):
                    break
        except ReceiptUnprovable as doubt:
            doubt.token = doubt.token or next(name for key, name in names.items() if key not in newest)
            raise
        return {key: receipt for key, receipt in newest.items() if receipt.tokens[key]}

    def _mentions(self, digests: Collection[str]) -> Iterator[tuple[Receipt, bool]]:
        """The receipts that may have these tokens, newest first, and whether each is among the retained ancestors."""
        entered: dict[str, dict[int, Receipt]] = {}

        def entries(ledger: Ledger, ref: str) -> dict[int, Receipt]:
            if ref not in entered:
                receipts = (*archived(self._table, ledger, ref, "token", digests), *ledger.receipts)
                entered[ref] = {receipt.snapshot_id: receipt for receipt in receipts if receipt.tokens}
            return entered[ref]

        for snapshot in self.state.ancestors(self._head):
            text = snapshot.summary.get(keys.RECEIPT, "")
            if '"unlisted"' in text or any(key in digests for key in _DIGEST.findall(text)):
                receipt = Receipt.of(snapshot)
                if receipt and receipt.unlisted:
                    receipt = entries(self._ledger_of(receipt), receipt.ref).get(snapshot.id)
                if receipt:
                    yield receipt, True
        for receipt in reversed(entries(self.ledger, self.ref).values()):
            yield receipt, False

    def _ledger_of(self, receipt: Receipt) -> Ledger:
        """The one that has the tokens which this receipt does not list. A branch may have begun on another."""
        ledger = self.ledger if receipt.ref == self.ref else Ledger.read(self.state, receipt.ref)
        if not ledger.knows(receipt):
            raise ReceiptUnprovable(
                f"Snapshot {receipt.snapshot_id} of the table at {self.state.location} published {receipt.unlisted:,}"
                f" tokens, and the property {keys.LEDGER_PREFIX}{receipt.ref} no longer says which. Nothing was"
                " written. Restore it from an earlier metadata file, or expire that snapshot to forget them."
            )
        return ledger

    def _newest_position(self, name: str) -> Receipt | None:
        for snapshot in self.state.ancestors(self._head):
            if (receipt := Receipt.of(snapshot)) and name in receipt.positions:
                return receipt
        for receipt in reversed(self.ledger.receipts):
            if name in receipt.positions:
                if (stands := self._path.has(receipt)) is None:
                    raise self._unprovable(position=name)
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
    def _path(self) -> Path:
        return self.ledger.path(self._located[0])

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
            elif (receipt := self._archived_at(at)) is not None:
                listed[at] = receipt
            else:
                assert head is not None
                return self._by_manifests(head, commits[-1].sequence)
        return Place(), None, None

    def _archived_at(self, snapshot_id: int) -> Receipt | None:
        with suppress(ReceiptUnprovable):  # positions don't need the side table, so other evidence may still do
            return next(iter(archived(self._table, self.ledger, self.ref, "snapshot_id", [snapshot_id])), None)
        return None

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
