"""The side table that takes a ledger's tokens, a bundle at a time, so that the table's metadata stays small.

A bundle is written first, and counts only once the publish lands whose ledger names it. What a crashed or beaten job
left is never read. A bundle never changes, and goes only after its last token: so a rollback, a restored metadata file
and a second copy of the table all find theirs, and no job needs to fence another out of the side table.
"""

from __future__ import annotations

import itertools
import logging
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from spark_ice.engine.jvm.small_tables import Rows, SmallTable
from spark_ice.errors import ReceiptUnprovable, SparkIceError
from spark_ice.iceberg.state import TableState, now_ms
from spark_ice.names import display
from spark_ice.publish.ledger import Bundle, Ledger, Receipt
from spark_ice.records import keys
from spark_ice.records.model import digest

log = logging.getLogger(__name__)
MOST_IN_LEDGER = 1000
_CLOCK_SKEW_MS = 86_400_000
_REMEMBERED_TABLES = 16
_OF_RECEIPT = ("line", "number", "snapshot_id", "sequence", "timestamp_ms")
_COLUMNS = {
    "bundle": "string",
    "bundle_until": "long",
    "ordinal": "long",
    "token": "string",
    "until": "long",
    **{name: "string" if name == "line" else "long" for name in _OF_RECEIPT},
}

_whole: dict[str, Mapping[str, Rows]] = {}
"""The bundles that this process has seen whole, by their table's UUID. For threads, an entry is never changed."""


class Owner(Protocol):
    """The table whose tokens these are."""

    state: TableState

    def side_name(self, suffix: str) -> tuple[str, ...]: ...

    def side_table(self, parts: Sequence[str], columns: Mapping[str, str]) -> SmallTable: ...


def archived(table: Owner, ledger: Ledger, ref: str, column: str, values: Collection[object]) -> list[Receipt]:
    """The bundles' receipts, oldest first, with only the tokens whose row has one of the values in that column."""
    bundles = [bundle for bundle in ledger.bundles if bundle.until > now_ms()]
    if not bundles:
        return []
    import pyarrow as pa
    import pyarrow.compute as pc

    rows = pa.concat_tables(_rows(table, ledger, bundles))
    found = rows.filter(pc.is_in(rows[column], pa.array(list(values), rows[column].type)))
    columns = (found[name].to_pylist() for name in ("token", "until", *_OF_RECEIPT))
    receipts = []
    for (line, number, *commit), same in itertools.groupby(zip(*columns, strict=True), key=lambda row: row[2:]):
        receipts.append(Receipt(ref, line, number, {row[0]: row[1] for row in same}, {}, *commit))
    return receipts


def relieved(table: Owner, ledger: Ledger) -> Ledger:
    """The ledger as it is; or, if it has many tokens, naming a new bundle of them that is committed by now."""
    entries = [(receipt, token, until) for receipt in ledger.receipts for token, until in receipt.tokens.items()]
    if len(entries) <= MOST_IN_LEDGER:
        return ledger
    ends = [until for _, _, until in entries]
    # A revocation must last as long as the use that it revokes, which may lie in an earlier bundle.
    bundle = Bundle(uuid.uuid4().hex[:12], len(entries), ledger.last_end() if 0 in ends else max(ends))
    values: dict[str, Sequence[object]] = {
        "bundle": [bundle.id] * bundle.rows,
        "bundle_until": [bundle.until] * bundle.rows,
        "ordinal": list(range(bundle.rows)),
        "token": [token for _, token, _ in entries],
        "until": ends,
        **{name: [getattr(receipt, name) for receipt, _, _ in entries] for name in _OF_RECEIPT},
    }
    side = ledger.side if ledger.bundles else table.side_name(f"_ice_tokens_{digest(table.state.uuid)[:8]}")
    try:
        comment = f"The older tokens of the table with the UUID {table.state.uuid}"
        rows = table.side_table(side, _COLUMNS).append(values, comment, _unforgotten)
    except SparkIceError as failure:
        log.warning(
            "%s tokens stay in the table's metadata, which slows its commits, since %s can't be written: %s",
            *(bundle.rows, display(*side), failure),
        )
        return ledger
    known = _whole.get(ledger.table, {})
    _remember(ledger, {**{old.id: known[old.id] for old in ledger.bundles if old.id in known}, bundle.id: rows})
    return replace(ledger.without_tokens(), side=side, bundles=(*ledger.bundles, bundle))


def _rows(table: Owner, ledger: Ledger, bundles: Sequence[Bundle]) -> list[Rows]:
    known = _whole.get(ledger.table, {})
    if any(bundle.id not in known for bundle in bundles):
        known = _by_bundle(table.side_table(ledger.side, _COLUMNS).read())
        if lost := [b for b in bundles if b.id not in known or known[b.id].num_rows != b.rows]:
            raise ReceiptUnprovable(
                f"Older tokens of the table at {table.state.location} are kept in {display(*ledger.side)}, which is"
                " gone or lacks some of them, so it can't be proved which work is published. Nothing was written."
                " Bring that table back under its name, in the same catalog. Or, to forget those tokens and let their"
                f" work publish again, add {lost[-1].id} to the table property {keys.LOST_TOKENS} (a list with commas)."
            )
        _remember(ledger, {**_whole.get(ledger.table, {}), **{bundle.id: known[bundle.id] for bundle in bundles}})
    return [known[bundle.id] for bundle in bundles]


def _by_bundle(rows: Rows) -> dict[str, Rows]:
    """Each bundle's rows in their order, and each once, however other tools have rewritten the table."""
    import numpy as np

    rows = rows.drop_null()
    if not rows.num_rows:
        return {}
    names = rows["bundle"].combine_chunks().dictionary_encode()
    numbers = names.indices.to_numpy().astype(np.int64)
    _, order = np.unique(numbers << 32 | rows["ordinal"].to_numpy(), return_index=True)
    rows, counts = rows.take(order), np.bincount(numbers[order]).tolist()
    starts = itertools.accumulate(counts, initial=0)
    return {name: rows.slice(at, n) for name, at, n in zip(names.dictionary.to_pylist(), starts, counts, strict=False)}


def _remember(ledger: Ledger, bundles: Mapping[str, Rows]) -> None:
    if ledger.table not in _whole and len(_whole) >= _REMEMBERED_TABLES:
        _whole.clear()
    _whole[ledger.table] = bundles


def _unforgotten(rows: Rows) -> Rows:
    import pyarrow.compute as pc

    return rows.filter(pc.greater(rows["bundle_until"], now_ms() - _CLOCK_SKEW_MS))
