"""Which receipts stand on a branch now: after compaction, expiry and rollback, by any tool."""

from __future__ import annotations

import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Protocol

from spark_ice.errors import ReceiptUnprovable
from spark_ice.iceberg.state import MAIN, Snapshot, TableState, now_ms
from spark_ice.publish.archive import Owner, archived, relieved
from spark_ice.publish.ledger import Ledger, Origin, Path, Place, Receipt
from spark_ice.records import keys
from spark_ice.records.model import digest

_MOST_FILES_OPENED = 40
_DIGEST = re.compile(r'"([0-9a-f]{24})":')


class Evidence(Owner, Protocol):
    """What a loaded table can tell about its past."""

    def earlier(self, location: str) -> TableState | None: ...

    def manifest_authors(self, snapshot_id: int) -> set[int]: ...


@dataclass
class OneFile:
    """The evidence of a single metadata file."""

    state: TableState

    def earlier(self, location: str) -> TableState | None:
        return None

    def manifest_authors(self, snapshot_id: int) -> set[int]:
        return set()

    def side_name(self, suffix: str) -> NoReturn:
        raise ReceiptUnprovable("A metadata file names no catalog.")

    def side_table(self, parts: Sequence[str], columns: Mapping[str, str]) -> NoReturn:
        raise ReceiptUnprovable("A metadata file names no catalog.")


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
        receipts = map(Receipt.of, self.state.ancestors(self._head))
        if (found := next((one for one in receipts if one and name in one.positions), None)) is None:
            found = self._entered_position(name)
            for origin, other in self._inherited.items():
                if found is None or found.sequence < origin.sequence:
                    both = filter(None, (found, other._entered_position(name)))
                    found = max(both, key=lambda receipt: receipt.sequence, default=None)
        # None is what an undo leaves of a first value.
        return found if found and found.positions[name] is not None else None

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
        after = Place() if self._new_origins else self._located[0]
        line, number = self.ledger.next_place(after, uuid.uuid4().hex[:8])
        return Receipt(self.ref, line, number, tokens, positions)

    def properties(self, receipt: Receipt, snapshot: Snapshot) -> dict[str, str]:
        """What must be committed together with the snapshot that carries `receipt`. May write to the side table."""
        ledger = self.ledger.adding(receipt.at(snapshot), self._located[0], self._new_origins)
        return {keys.LEDGER_PREFIX + self.ref: relieved(self._table, ledger).text()}

    def _uses(self, names: Mapping[str, str]) -> dict[str, Receipt]:
        """`names` has each digest that is sought, and what errors call it."""
        now, newest = now_ms(), dict[str, Receipt]()
        try:
            for receipt, vouching in self._mentions(names.keys()) if names else ():
                live = (key for key, until in receipt.tokens.items() if key in names and not 0 < until <= now)
                if undecided := [key for key in live if key not in newest]:
                    if (stands := vouching is None or vouching._path.has(receipt)) is None:
                        raise self._unprovable(token=names[undecided[0]])
                    newest |= dict.fromkeys(undecided if stands else (), receipt)
                if len(newest) == len(names):
                    break
        except ReceiptUnprovable as doubt:
            doubt.token = doubt.token or next(name for key, name in names.items() if key not in newest)
            raise
        return {key: receipt for key, receipt in newest.items() if receipt.tokens[key]}

    def _mentions(self, digests: Collection[str]) -> Iterator[tuple[Receipt, Receipts | None]]:
        """The receipts that may have these tokens, newest first, each with whose path says if it stands.

        A retained ancestor needs none.
        """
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
                    yield receipt, None
        owners = (self, *self._inherited.values())
        listed = [(receipt, one) for one in owners for receipt in reversed(entries(one.ledger, one.ref).values())]
        yield from sorted(listed, key=lambda entry: -entry[0].sequence)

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

    def _entered_position(self, name: str) -> Receipt | None:
        for receipt in reversed(self.ledger.receipts):
            if name in receipt.positions:
                if (stands := self._path.has(receipt)) is None:
                    raise self._unprovable(position=name)
                if stands:
                    return receipt
        if name in self.ledger.trimmed:
            place, anchor, _ = self._located
            if anchor is not None and name in anchor.positions:
                return anchor
            if place != Place() and (anchor is None or anchor.sequence >= self.ledger.trimmed[name]):
                raise self._unprovable(position=name)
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
    def _new_origins(self) -> tuple[Origin, ...]:
        """What the head has come to descend from on other branches since this branch's own last publish."""
        _, anchor, commits = self._located
        for snapshot in self.state.ancestors(self._head) if commits is None else reversed(commits):
            if receipt := Receipt.of(snapshot):
                return (Origin(receipt.ref, receipt.line, receipt.number, receipt.sequence),)
        found = []
        for ref in self._other_refs if anchor is None else ():
            other = Receipts(self._table, ref)
            other._head = self._head
            place, last, _ = other._located
            if last is not None:
                found.append(Origin(ref, last.line, last.number, last.sequence))
            elif place.unknown_to is not None and self.ref != MAIN:  # main seldom comes from a branch
                found.append(Origin(ref, None, 0, place.unknown_to))
        return tuple(found)

    @cached_property
    def _other_refs(self) -> list[str]:
        ledgers = (key for key in self.state.properties if key.startswith(keys.LEDGER_PREFIX))
        return sorted({key.removeprefix(keys.LEDGER_PREFIX) for key in ledgers} - {self.ref})

    @cached_property
    def _inherited(self) -> dict[Origin, Receipts]:
        """The other branches' receipts as they stood where this history left them, newest first."""
        found: dict[Origin, Receipts] = {}
        origins = [*self._new_origins, *self.ledger.origins(self._path)] if self._other_refs else []
        while origins:
            if (origin := origins.pop()) not in found:
                other = found[origin] = Receipts(self._table, origin.ref)
                if origin.line is None:
                    other._located = Place(unknown_to=origin.sequence), None, None
                else:
                    anchor = Receipt(origin.ref, origin.line, origin.number, sequence=origin.sequence)
                    other._located = Place(origin.line, origin.number), anchor, None
                origins += other.ledger.origins(other._path)
        return dict(sorted(found.items(), key=lambda item: -item[0].sequence))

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
