"""The stored form of receipts: who published what, kept beside the snapshots so that expiry can't erase it.

A rollback makes history a tree. The ledger names each unbroken run of publishes a *line* and numbers the publishes
on it, so the place of one receipt says which others lie before it, however many between them were forgotten.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from typing_extensions import Self

from spark_ice.iceberg.state import Snapshot, TableState
from spark_ice.records import keys
from spark_ice.records.model import Json, Record

_KEPT_RECEIPTS = 3
_KEPT_LINES = 200
Value = TypeVar("Value", bound=Record)
_ROW = ("line", "number", "tokens", "positions", "snapshot_id", "sequence", "timestamp_ms")


@dataclass(frozen=True)
class Receipt(Record):
    """`tokens` maps a token's digest to the time at which it is forgotten; `positions` a consumer's name to JSON."""

    ref: str
    line: str
    number: int
    tokens: Mapping[str, int] = field(default_factory=dict)
    positions: Mapping[str, Any] = field(default_factory=dict)
    snapshot_id: int = 0
    sequence: int = 0
    timestamp_ms: int = 0

    @classmethod
    def of(cls, snapshot: Snapshot) -> Receipt | None:
        text = snapshot.summary.get(keys.RECEIPT)
        return cls.parse(text, f"The receipt of snapshot {snapshot.id}").at(snapshot) if text else None

    def at(self, snapshot: Snapshot) -> Receipt:
        return replace(self, snapshot_id=snapshot.id, sequence=snapshot.sequence, timestamp_ms=snapshot.timestamp_ms)

    def position(self, name: str, model: type[Value]) -> Value:
        return model.from_value(self.positions[name], f"The position {name!r} of snapshot {self.snapshot_id}")

    def summary(self) -> dict[str, str]:
        return {keys.RECEIPT: self.text()}

    def _to_fields(self) -> Json:
        """Without what the snapshot itself says."""
        return {key: getattr(self, key) for key in ("ref", "line", "number", "tokens", "positions")}


@dataclass(frozen=True)
class Place:
    """What lies before a snapshot: a line up to a number; or nothing; or, up to `unknown_to`, who knows."""

    line: str | None = None
    number: int = 0
    unknown_to: int | None = None


@dataclass(frozen=True)
class Line:
    after: Place
    first_sequence: int
    last: int


@dataclass(frozen=True)
class Ledger(Record):
    """`trimmed` maps a position's name to its first sequence number, once early values have been forgotten."""

    table: str
    lines: Mapping[str, Line] = field(default_factory=dict)
    receipts: tuple[Receipt, ...] = ()
    trimmed: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, state: TableState, ref: str) -> Ledger:
        found = cls.find(state.properties, keys.LEDGER_PREFIX + ref)
        if found is None or found.table != state.uuid:  # properties get copied to other tables; receipts don't
            return cls(state.uuid)
        return replace(found, receipts=tuple(replace(receipt, ref=ref) for receipt in found.receipts))

    @classmethod
    def _from_fields(cls, fields: Json, what: str) -> Self:
        receipts = [{"ref": "", **dict(zip(_ROW, row, strict=False))} for row in fields["receipts"]]
        return super()._from_fields({**fields, "receipts": receipts}, what)

    def _to_fields(self) -> Json:
        rows = [[getattr(receipt, key) for key in _ROW] for receipt in self.receipts]
        lines = {name: asdict(line) for name, line in self.lines.items()}
        return {"table": self.table, "lines": lines, "receipts": rows, "trimmed": self.trimmed}

    def stands(self, receipt: Receipt, place: Place) -> bool | None:
        """Whether the receipt lies before that place; None if nothing says."""
        while place.line is not None:
            if place.line == receipt.line:
                return receipt.number <= place.number
            if place.line not in self.lines:
                return None
            place = self.lines[place.line].after
        return None if place.unknown_to is not None and receipt.sequence <= place.unknown_to else False

    def next_place(self, after: Place, new_line: str) -> tuple[str, int]:
        if after.line is not None and after.line in self.lines and self.lines[after.line].last == after.number:
            return after.line, after.number + 1
        return new_line, 1

    def adding(self, receipt: Receipt, after: Place) -> Ledger:
        """The ledger with one more receipt, and without the tokens and positions that are no longer needed."""
        line = self.lines.get(receipt.line) or Line(after, receipt.sequence, 0)
        others = [item for item in self.lines.items() if item[0] != receipt.line][-_KEPT_LINES:]
        kept: list[Receipt] = []
        seen: Counter[str] = Counter()
        trimmed = dict(self.trimmed)
        for old in reversed((*self.receipts, receipt)):
            # Only a position that this receipt renews is trimmed: of any other, the newest may be rolled back.
            seen.update(name for name in old.positions if name in receipt.positions)
            positions = {name: value for name, value in old.positions.items() if seen[name] <= _KEPT_RECEIPTS}
            for name in old.positions.keys() - positions.keys():
                trimmed[name] = min(old.sequence, trimmed.get(name, old.sequence))
            tokens = {token: until for token, until in old.tokens.items() if until > receipt.timestamp_ms}
            tokens |= {token: 0 for token, until in old.tokens.items() if not until and self._needs(token, receipt)}
            if positions or tokens or len(kept) < _KEPT_RECEIPTS:
                kept.append(replace(old, tokens=tokens, positions=positions))
        lines = {**dict(others), receipt.line: replace(line, last=receipt.number)}
        return Ledger(self.table, lines, tuple(reversed(kept)), trimmed)

    def _needs(self, token: str, now: Receipt) -> bool:
        """A token's revocation (time 0) is kept for as long as the use that it revokes."""
        return any(receipt.tokens.get(token, 0) > now.timestamp_ms for receipt in self.receipts)
