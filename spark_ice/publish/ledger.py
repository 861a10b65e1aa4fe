"""The stored form of receipts: who published what, kept beside the snapshots so that expiry can't erase it.

A rollback makes history a tree. The ledger names each unbroken run of publishes a *line* and numbers the publishes
on it, so the place of one receipt says which others lie before it, however many between them were forgotten.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from typing_extensions import Self

from spark_ice.iceberg.state import Snapshot, TableState
from spark_ice.records import keys
from spark_ice.records.model import Json, Record

_KEPT_RECEIPTS = 3
_KEPT_LINES = 200
_MOST_IN_SUMMARY = 8
Value = TypeVar("Value", bound=Record)
_ROW = ("line", "number", "tokens", "positions", "snapshot_id", "sequence", "timestamp_ms")


@dataclass(frozen=True)
class Receipt(Record):
    """`tokens` maps a token's digest to the time at which it is forgotten; `positions` a consumer's name to JSON.

    A snapshot's summary lists only a few tokens. Of more it has the count, `unlisted`, and leaves them to the ledger.
    """

    ref: str
    line: str
    number: int
    tokens: Mapping[str, int] = field(default_factory=dict)
    positions: Mapping[str, Any] = field(default_factory=dict)
    snapshot_id: int = 0
    sequence: int = 0
    timestamp_ms: int = 0
    unlisted: int = 0

    @classmethod
    def of(cls, snapshot: Snapshot) -> Receipt | None:
        text = snapshot.summary.get(keys.RECEIPT)
        return cls.parse(text, f"The receipt of snapshot {snapshot.id}").at(snapshot) if text else None

    def at(self, snapshot: Snapshot) -> Receipt:
        return replace(self, snapshot_id=snapshot.id, sequence=snapshot.sequence, timestamp_ms=snapshot.timestamp_ms)

    def position(self, name: str, model: type[Value]) -> Value:
        return model.from_value(self.positions[name], f"The position {name!r} of snapshot {self.snapshot_id}")

    def summary(self) -> dict[str, str]:
        # Counted apart, so that where a use is listed its revocation is too.
        revoked = sum(not until for until in self.tokens.values())
        is_short = max(revoked, len(self.tokens) - revoked) <= _MOST_IN_SUMMARY
        return {keys.RECEIPT: (self if is_short else replace(self, tokens={}, unlisted=len(self.tokens))).text()}

    def _to_fields(self) -> Json:
        """Without what the snapshot itself says."""
        fields = {key: getattr(self, key) for key in ("ref", "line", "number", "tokens", "positions")}
        return {**fields, "unlisted": self.unlisted} if self.unlisted else fields


@dataclass(frozen=True)
class Place:
    """What lies before a snapshot: a line up to a number; or nothing; or, up to `unknown_to`, who knows."""

    line: str | None = None
    number: int = 0
    unknown_to: int | None = None


class Origin(NamedTuple):
    """The last publish of another branch that a history descends from. Without a `line`, any up to `sequence`."""

    ref: str
    line: str | None
    number: int
    sequence: int


@dataclass(frozen=True)
class Line:
    """It has `origins` if the branch was made from another, or moved up to one, just before it began."""

    after: Place
    first_sequence: int
    last: int
    origins: tuple[Origin, ...] = ()


class Bundle(NamedTuple):
    """So many tokens that moved to the side table together, and the time at which the last is forgotten."""

    id: str
    rows: int
    until: int


@dataclass(frozen=True)
class Path:
    """All that lies before a place: each line up to a number, and what the earliest of them came after."""

    numbers: Mapping[str, int]
    start: Place

    def has(self, receipt: Receipt) -> bool | None:
        """Whether the receipt is among that; None if nothing says."""
        if receipt.line in self.numbers:
            return receipt.number <= self.numbers[receipt.line]
        unknown_to = self.start.unknown_to
        return None if self.start.line or (unknown_to is not None and receipt.sequence <= unknown_to) else False


@dataclass(frozen=True)
class Ledger(Record):
    """`trimmed` maps a position's name to its first sequence number, once early values have been forgotten.

    The tokens of `bundles` are older than those of `receipts`, and lie in the table `side`.
    """

    # Version 2 only adds fields, but a release that passed over them would publish their tokens again.
    UPGRADES = (lambda fields: fields,)

    table: str
    lines: Mapping[str, Line] = field(default_factory=dict)
    receipts: tuple[Receipt, ...] = ()
    trimmed: Mapping[str, int] = field(default_factory=dict)
    side: tuple[str, ...] = ()
    bundles: tuple[Bundle, ...] = ()

    @classmethod
    def read(cls, state: TableState, ref: str) -> Ledger:
        text = state.properties.get(keys.LEDGER_PREFIX + ref)
        found = None if text is None else _parsed(text, ref)
        if found is None or found.table != state.uuid:  # properties get copied to other tables; receipts don't
            return cls(state.uuid)
        # The bundles before a lost one go with it, since it may have revoked their tokens.
        lost = {name.strip() for name in state.properties.get(keys.LOST_TOKENS, "").split(",")}
        start = max((at + 1 for at, bundle in enumerate(found.bundles) if bundle.id in lost), default=0)
        return replace(found, bundles=found.bundles[start:])

    @classmethod
    def _from_fields(cls, fields: Json, what: str) -> Self:
        receipts = [{"ref": "", **dict(zip(_ROW, row, strict=False))} for row in fields["receipts"]]
        return super()._from_fields({**fields, "receipts": receipts}, what)

    def _to_fields(self) -> Json:
        rows = [[getattr(receipt, key) for key in _ROW] for receipt in self.receipts]
        lines = {name: {**vars(line), "after": vars(line.after)} for name, line in self.lines.items()}
        lines = {name: {key: item for key, item in line.items() if item != ()} for name, line in lines.items()}
        moved = {"side": self.side, "bundles": self.bundles} if self.bundles else {}
        return {"table": self.table, "lines": lines, "receipts": rows, "trimmed": self.trimmed, **moved}

    def path(self, place: Place) -> Path:
        numbers: dict[str, int] = {}
        while place.line is not None and place.line not in numbers:
            numbers[place.line] = place.number
            if place.line in self.lines:
                place = self.lines[place.line].after
        return Path(numbers, place)

    def origins(self, path: Path) -> list[Origin]:
        """Those of the lines on the path. One of a line that only may be on it does not say where."""
        found: list[Origin] = []
        for name, line in self.lines.items():
            if line.origins and (stands := path.has(Receipt("", name, 1, sequence=line.first_sequence))) is not False:
                found += (origin if stands else origin._replace(line=None) for origin in line.origins)
        return found

    def knows(self, receipt: Receipt) -> bool:
        """Whether that publish was entered here."""
        return receipt.line in self.lines and receipt.number <= self.lines[receipt.line].last

    def last_end(self) -> int:
        """The time at which the last of all its tokens is forgotten."""
        ends = (until for receipt in self.receipts for until in receipt.tokens.values())
        return max([0, *ends, *(bundle.until for bundle in self.bundles)])

    def next_place(self, after: Place, new_line: str) -> tuple[str, int]:
        if after.line is not None and after.line in self.lines and self.lines[after.line].last == after.number:
            return after.line, after.number + 1
        return new_line, 1

    def adding(self, receipt: Receipt, after: Place, origins: tuple[Origin, ...] = ()) -> Ledger:
        """The ledger with one more receipt, and without the tokens and positions that are no longer needed."""
        bundles = tuple(bundle for bundle in self.bundles if bundle.until > receipt.timestamp_ms)
        has_older = bool(bundles or origins or self.origins(self.path(after)))
        receipts = _with_live_tokens((*self.receipts, receipt), receipt.timestamp_ms, after_live=has_older)
        seen: Counter[str] = Counter()
        trimmed = dict(self.trimmed)
        for at, old in reversed([item for item in enumerate(receipts) if item[1].positions]):
            # Only a position that this receipt renews is trimmed: of any other, the newest may be rolled back.
            seen.update(name for name in old.positions if name in receipt.positions)
            positions = {name: value for name, value in old.positions.items() if seen[name] <= _KEPT_RECEIPTS}
            for name in old.positions.keys() - positions.keys():
                trimmed[name] = min(old.sequence, trimmed.get(name, old.sequence))
            receipts[at] = replace(old, positions=positions)
        line = self.lines.get(receipt.line) or Line(after, receipt.sequence, 0, origins)
        # Old tokens stand only by the lines that lead to them, however many rollbacks ago those began.
        has_tokens = has_older or any(old.tokens for old in receipts)
        needed = {*list(self.lines)[-_KEPT_LINES:], *(self.path(after).numbers if has_tokens else ())} - {receipt.line}
        lines = {name: old for name, old in self.lines.items() if name in needed}
        lines[receipt.line] = replace(line, last=receipt.number)
        return Ledger(self.table, lines, _worth_keeping(receipts), trimmed, self.side, bundles)

    def without_tokens(self) -> Ledger:
        return replace(self, receipts=_worth_keeping([replace(receipt, tokens={}) for receipt in self.receipts]))


@functools.lru_cache(maxsize=8)
def _parsed(text: str, ref: str) -> Ledger:
    """A publish reads the same ledger in several versions of its table."""
    found = Ledger.parse(text, f"The table property {keys.LEDGER_PREFIX}{ref}")
    return replace(found, receipts=tuple(replace(receipt, ref=ref) for receipt in found.receipts))


def _with_live_tokens(receipts: Sequence[Receipt], now_ms: int, *, after_live: bool) -> list[Receipt]:
    """A revocation (time 0) is kept for as long as any token before it or beside it, which it may be that of."""
    kept = []
    for receipt in receipts:
        after_live = after_live or any(until > now_ms for until in receipt.tokens.values())
        tokens = {key: until for key, until in receipt.tokens.items() if until > now_ms or (after_live and not until)}
        kept.append(receipt if len(tokens) == len(receipt.tokens) else replace(receipt, tokens=tokens))
    return kept


def _worth_keeping(receipts: Sequence[Receipt]) -> tuple[Receipt, ...]:
    recent = len(receipts) - _KEPT_RECEIPTS
    return tuple(receipt for at, receipt in enumerate(receipts) if receipt.tokens or receipt.positions or at >= recent)
